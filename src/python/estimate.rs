//! Kernel expansions in float32, with bounds on their errors.

use numpy::{PyArrayMethods, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Matrix, SamplesArgument, empty_matrix};
use super::jobs;
use super::kernel::Kernel;
use crate::kernel::{Expansion, Segment};

/// `K(x, support) @ weights` at float32's speed, and how far each value may be from the true one.
#[pyfunction]
#[pyo3(signature = (kernel, support, weights, x, *, threads))]
pub fn estimate_expansion<'py>(
    py: Python<'py>,
    kernel: &Kernel,
    support: SamplesArgument,
    weights: PyReadonlyArray2<f64>,
    x: SamplesArgument,
    threads: usize,
) -> PyResult<(Matrix<'py>, Matrix<'py>)> {
    let (support, x, weights) = (support.view()?, x.view()?, weights.as_array());
    let (values, errors) =
        (empty_matrix(py, x.n_rows(), weights.ncols())?, empty_matrix(py, x.n_rows(), weights.ncols())?);
    let mut borrowed = (values.readwrite(), errors.readwrite());
    let out = (borrowed.0.as_slice_mut()?, borrowed.1.as_slice_mut()?);
    jobs::run(py, threads, support.n_stored().saturating_mul(x.n_rows()), None, |job| {
        let expansion =
            Expansion::new(job, kernel.0.clone(), support, vec![Segment::whole(weights)], weights.ncols())?;
        expansion.estimate(job, x, out.0, out.1)
    })?;
    Ok((values, errors))
}
