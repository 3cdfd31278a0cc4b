//! Vector code, written once over `fearless_simd` and compiled for each instruction set.
//!
//! Everything that runs inside [`vectorized!`](crate::vectorized) must be `#[inline(always)]`, closures
//! included: a function that is not inlined is compiled without the vector instructions.

mod bytes;
mod dispatch;
mod lane;
pub mod math;
pub mod tile;

pub use bytes::{DotBytes, DotPairs, largest_byte};
pub use dispatch::Path;
pub use fearless_simd::prelude;
pub use lane::{Lane, Mask, Real, TAG_BITS, Vector, lanes, load, splat, store, transpose};
