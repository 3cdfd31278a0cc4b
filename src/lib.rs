//! The core of kernelrs. A module uses only those declared above it.

pub mod runtime;

pub mod simd;

pub mod matrix;

pub mod kernel;

pub mod algebra;
pub mod neighbors;
pub mod network;
pub mod svm;

pub mod formats;

#[cfg(feature = "python")]
mod python;
