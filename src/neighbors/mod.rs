//! Exact nearest neighbours.
//!
//! One float64 function defines each distance, and neighbours are ordered by it, then by row. Cheaper
//! arithmetic only rules rows out, so the choice between the tree, the scan and the inverted index changes
//! the time of a search and never its result.

mod aligner;
mod code;
mod copies;
mod costs;
mod found;
pub mod groups;
mod index;
mod inverted;
mod lazy;
mod metric;
mod ruler;
mod scan;
mod score;
mod search;
mod shortlist;
mod survey;
#[cfg(test)]
mod tests;
mod tree;
pub mod vote;

pub use index::{Algorithm, Index};
pub use metric::{Metric, Sets};
pub use search::{Lists, Search};
