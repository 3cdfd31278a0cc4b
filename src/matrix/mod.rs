//! Views of the caller's samples, and the layouts that the tile reads.

mod buffer;
mod panels;
mod samples;
mod sparse;

pub use buffer::Buffer;
pub use panels::Panels;
pub use samples::{Csr, Row, Samples, Storage};
pub use sparse::SparseRows;
