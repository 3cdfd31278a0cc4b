//! Views of the caller's samples, and the layouts that the tile reads.

mod buffer;
mod duplicates;
mod pages;
mod panels;
mod postings;
mod rows;
mod samples;
mod sparse;
mod variance;

pub use buffer::Buffer;
pub use duplicates::representatives;
pub use pages::fault_in;
pub use panels::Panels;
pub use postings::{Postings, shared_gap, shared_square};
pub use rows::Rows;
pub use samples::{Csr, OwnedSamples, Row, Samples, Storage, squared_norm};
pub use sparse::SparseRows;
