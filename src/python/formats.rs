//! LIBSVM's text.

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::arrays::SamplesArgument;
use super::jobs;
use crate::formats::{self, Layout, Style, Table};

/// Roughly the multiply-adds that take as long as a byte of text does.
const BYTE_COST: usize = 16;

/// The leading numbers (row after row), the samples as CSR, and the `qid`s.
#[pyfunction]
#[pyo3(signature = (text, *, leading, first_index, first_line, threads))]
fn parse_libsvm<'py>(
    py: Python<'py>,
    text: &[u8],
    leading: usize,
    first_index: u32,
    first_line: usize,
    threads: usize,
) -> PyResult<Bound<'py, PyTuple>> {
    let layout = Layout { leading, first_index, first_line };
    let Table { leading, starts, features, values, queries, width } =
        jobs::run(py, threads, BYTE_COST * text.len(), None, |job| formats::parse(job, text, layout))?;
    let samples = (values.into_pyarray(py), features.into_pyarray(py), starts.into_pyarray(py), width);
    (leading.into_pyarray(py), samples, queries.into_pyarray(py)).into_pyobject(py)
}

#[pyfunction]
#[pyo3(signature = (leading, queries, x, *, first_index, as_svm_scale, threads))]
fn format_libsvm<'py>(
    leading: PyReadonlyArray2<'py, f64>,
    queries: PyReadonlyArray1<i64>,
    x: SamplesArgument,
    first_index: u32,
    as_svm_scale: bool,
    threads: usize,
) -> PyResult<Bound<'py, PyBytes>> {
    let (py, leading, queries, x) = (leading.py(), leading.as_array(), queries.as_slice()?, x.view()?);
    let text = jobs::run(py, threads, 16 * BYTE_COST * x.n_stored(), None, |job| {
        formats::write(job, leading, queries, x, Style { first_index, as_svm_scale })
    })?;
    Ok(PyBytes::new(py, &text))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("MAX_LIBSVM_INDEX", formats::MAX_INDEX)?;
    module.add_function(wrap_pyfunction!(parse_libsvm, module)?)?;
    module.add_function(wrap_pyfunction!(format_libsvm, module)?)
}
