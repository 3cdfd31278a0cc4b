//! Kernel functions, and their matrices and products in blocks.
//!
//! A [`Kernel`] is a formula over leaves. A [`Plan`] surveys the data and gives an [`Evaluator`], which
//! encodes samples in the cheapest form that is accurate enough and fills blocks of kernel values.
//! [`matrix`], [`Expansion`] and [`Gram`] are its three users.

mod bands;
mod encoding;
mod evaluator;
mod expansion;
mod function;
mod gram;
mod grouped;
mod leaf;
mod local;
mod maps;
mod overlap;
mod pairwise;
mod slabs;
mod stored;
mod survey;
mod symmetry;
mod triangle;

use crate::runtime::Job;
pub use crate::runtime::pieces;

pub use bands::Bands;
pub use evaluator::{Evaluator, Plan};
pub use expansion::{Expansion, Segment, band};
pub use function::{Formula, Kernel, Leaf, Precision};
pub use gram::{Block, Callback, Columns, Gram, Grams, Shape, Single};
pub use grouped::Grouped;
pub use leaf::Window;
pub use local::Locality;
pub use maps::{Map, Rule};
pub use pairwise::matrix;
pub use symmetry::check_gram_matrix;
pub use triangle::Triangle;

/// `0..len` as sample numbers.
pub fn all(len: usize) -> Vec<u32> {
    (0..len as u32).collect()
}

pub fn gather<V: Copy>(values: &[V], indices: &[u32]) -> Vec<V> {
    indices.iter().map(|&index| values[index as usize]).collect()
}

/// Rows per task where each task reads all the columns: whole tiles, and whole vectors for mirroring.
fn band_len(job: Job, n_rows: usize) -> usize {
    (n_rows / (4 * job.threads())).next_multiple_of(48).clamp(48, 192)
}
