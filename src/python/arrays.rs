//! NumPy arrays in and out, without copies.

use numpy::{
    Element, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2,
};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use super::jobs;
use crate::matrix::Samples;
use crate::runtime::leave_room;

pub type Vector<'py, T> = Bound<'py, PyArray1<T>>;
pub type Matrix<'py, T = f64> = Bound<'py, PyArray2<T>>;

type CsrParts<'py, T> =
    (PyReadonlyArray1<'py, T>, PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, i64>, usize);

/// A C-ordered float array, or a CSR matrix as `(data, indices, indptr, n_features)`.
pub enum SamplesArgument<'py> {
    Dense32(PyReadonlyArray2<'py, f32>),
    Dense64(PyReadonlyArray2<'py, f64>),
    Sparse32(CsrParts<'py, f32>),
    Sparse64(CsrParts<'py, f64>),
}

// A derived extraction would build an error for each variant that it rejects, which one-row calls notice.
impl<'py> FromPyObject<'_, 'py> for SamplesArgument<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyTuple>() {
            object.extract().map(Self::Sparse64).or_else(|_| object.extract().map(Self::Sparse32))
        } else if object.is_instance_of::<PyArray2<f32>>() {
            Ok(Self::Dense32(object.extract()?))
        } else {
            Ok(Self::Dense64(object.extract()?))
        }
    }
}

impl SamplesArgument<'_> {
    pub fn view(&self) -> PyResult<Samples<'_>> {
        Ok(match self {
            Self::Dense32(array) => Samples::dense(array.as_array()),
            Self::Dense64(array) => Samples::dense(array.as_array()),
            Self::Sparse32((values, features, starts, width)) => {
                Samples::csr(starts.as_slice()?, features.as_slice()?, values.as_slice()?, *width)
            }
            Self::Sparse64((values, features, starts, width)) => {
                Samples::csr(starts.as_slice()?, features.as_slice()?, values.as_slice()?, *width)
            }
        }?)
    }
}

/// The values, row after row. `as_slice` would take Fortran order too.
pub fn by_rows<'a>(matrix: &'a PyReadonlyArray2<f64>) -> PyResult<&'a [f64]> {
    matrix.as_array().to_slice().ok_or_else(wrong_order)
}

pub fn by_rows_mut<'a>(matrix: &'a mut PyReadwriteArray2<f64>) -> PyResult<&'a mut [f64]> {
    matrix.as_array_mut().into_slice().ok_or_else(wrong_order)
}

fn wrong_order() -> PyErr {
    PyValueError::new_err("the matrix must be in C order")
}

pub fn empty_vector<T: Element>(py: Python<'_>, len: usize) -> PyResult<Vector<'_, T>> {
    empty_matrix(py, 1, len)?.reshape(len)
}

/// Refuses NaN and infinity, calling the samples `name`.
#[pyfunction]
pub fn check_finite(py: Python, samples: SamplesArgument, name: &str, threads: usize) -> PyResult<()> {
    let samples = samples.view()?;
    // Reading a value from memory takes as long as several multiply-adds in a tile.
    jobs::run(py, threads, 8 * samples.n_stored(), None, |job| samples.check_finite(job, name))
}

/// A matrix from `numpy.empty`, which asks for huge pages and raises `MemoryError` instead of panicking.
pub fn empty_matrix<T: Element>(
    py: Python<'_>,
    rows: usize,
    columns: usize,
) -> PyResult<Bound<'_, PyArray2<T>>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let empty =
        EMPTY.get_or_try_init(py, || py.import("numpy")?.getattr(intern!(py, "empty")).map(Bound::unbind))?;
    let matrix = empty.bind(py).call1(((rows, columns), T::get_dtype(py)))?;
    leave_room(rows * columns * size_of::<T>())?;
    Ok(matrix.cast_into()?)
}
