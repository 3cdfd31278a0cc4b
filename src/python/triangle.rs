//! A symmetric matrix as an operator.

use numpy::{PyArray2, PyArrayMethods, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{SamplesArgument, empty_matrix};
use super::jobs;
use super::kernel::Kernel;
use crate::kernel;

/// Multiplies a symmetric matrix into vectors, holding at most its lower triangle.
#[pyclass(frozen, module = "kernelrs._core")]
struct Triangle(kernel::Triangle);

#[pymethods]
impl Triangle {
    #[staticmethod]
    #[pyo3(signature = (kernel, x, *, cache_bytes, threads))]
    fn of_kernel(
        py: Python,
        kernel: &Kernel,
        x: SamplesArgument,
        cache_bytes: usize,
        threads: usize,
    ) -> PyResult<Self> {
        let x = x.view()?;
        jobs::run(py, threads, x.n_rows().saturating_mul(x.n_stored()), None, |job| {
            kernel::Triangle::of_kernel(job, &kernel.0, x, cache_bytes).map(Self)
        })
    }

    #[staticmethod]
    #[pyo3(signature = (matrix, *, threads))]
    fn of_matrix(py: Python, matrix: SamplesArgument, threads: usize) -> PyResult<Self> {
        let matrix = matrix.view()?;
        jobs::run(py, threads, 16 * matrix.n_stored(), None, |job| {
            kernel::Triangle::of_matrix(job, matrix).map(Self)
        })
    }

    /// The multiply-adds that each product spends on computing one value of the matrix.
    #[getter]
    fn cost(&self) -> f64 {
        self.0.cost()
    }

    /// `vectors @ matrix`.
    #[pyo3(signature = (vectors, *, threads))]
    fn multiply<'py>(
        &self,
        py: Python<'py>,
        vectors: PyReadonlyArray2<f64>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let vectors = vectors.as_array();
        let products = empty_matrix(py, vectors.nrows(), vectors.ncols())?;
        let mut borrowed = products.readwrite();
        let out = borrowed.as_array_mut();
        let work = vectors.len().saturating_mul(self.0.size());
        jobs::run(py, threads, work, None, |job| self.0.multiply(job, vectors, out))?;
        Ok(products)
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Triangle>()
}
