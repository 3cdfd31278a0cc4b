//! Passes over many rows for the methods whose small matrices LAPACK solves. All is in float64.
//!
//! Each fuses a product with the steps around it, which NumPy would run on one thread.

mod affine;
mod hinge;
mod shares;
mod sums;

pub use affine::{Affine, Output};
pub use hinge::{Direction, Hinge};
pub use shares::normalise;
pub use sums::{Sums, sign};

/// Columns per strip: those of the widest tile.
const STRIP: usize = 32;
/// Lanes in the widest vector.
const ALIGNMENT: usize = 8;
