//! LIBSVM's text, delimited tables, and the checksum of a model file.

use std::io::Write;

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::arrays::SamplesArgument;
use super::jobs;
use crate::ensure;
use crate::formats::{self, Body, Layout, Numbers, Style, Table};
use crate::runtime::Result;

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
    let blocks = jobs::run(py, threads, 16 * BYTE_COST * x.n_stored(), None, |job| {
        formats::write(job, leading, queries, x, Style { first_index, as_svm_scale })
    })?;
    let length = blocks.iter().map(Vec::len).sum();
    PyBytes::new_with(py, length, |mut text| Ok(blocks.iter().try_for_each(|block| text.write_all(block))?))
}

/// The text, the byte at which its rows start, the delimiter and the header's cells.
type BodyParts<'a> = (&'a str, usize, u8, Vec<String>);

/// Each row's line, the values (row after row) and which columns are numeric. None for an irregular table.
#[pyfunction]
#[pyo3(signature = (body, *, mark, missing, threads))]
fn table_numbers<'py>(
    py: Python<'py>,
    body: BodyParts,
    mark: u8,
    missing: Vec<String>,
    threads: usize,
) -> PyResult<Option<Bound<'py, PyTuple>>> {
    let body = as_body(&body)?;
    let found =
        jobs::run(py, threads, BYTE_COST * body.text.len(), None, |job| body.numbers(job, mark, &missing))?;
    found
        .map(|Numbers { lines, values, is_numeric }| {
            (lines.into_pyarray(py), values.into_pyarray(py), is_numeric).into_pyobject(py)
        })
        .transpose()
}

/// For each of the columns, its distinct cells and each row's position among them.
#[pyfunction]
#[pyo3(signature = (body, columns, *, threads))]
fn table_words<'py>(
    py: Python<'py>,
    body: BodyParts,
    columns: Vec<usize>,
    threads: usize,
) -> PyResult<Vec<Bound<'py, PyTuple>>> {
    let body = as_body(&body)?;
    let found = jobs::run(py, threads, BYTE_COST * body.text.len(), None, |job| {
        ensure!(columns.iter().all(|&column| column < body.width), "a column is out of range");
        body.words(job, &columns)
    })?;
    found.into_iter().map(|(distinct, codes)| (distinct, codes.into_pyarray(py)).into_pyobject(py)).collect()
}

fn as_body<'a>((text, start, delimiter, header): &'a BodyParts) -> Result<Body<'a>> {
    let is_valid = text.is_char_boundary(*start) && delimiter.is_ascii() && !header.is_empty();
    ensure!(is_valid, "a table needs a start, an ASCII delimiter and a column");
    Ok(Body { text: &text[*start..], delimiter: *delimiter, width: header.len(), header })
}

/// zlib's CRC-32 of the parts, one after another, at several times its speed.
#[pyfunction]
fn crc32(py: Python, parts: Vec<PyReadonlyArray1<u8>>) -> PyResult<u32> {
    let parts = parts.iter().map(PyReadonlyArray1::as_slice).collect::<std::result::Result<Vec<_>, _>>()?;
    let mut hasher = crc32fast::Hasher::new();
    py.detach(|| parts.iter().for_each(|part| hasher.update(part)));
    Ok(hasher.finalize())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("MAX_LIBSVM_INDEX", formats::MAX_INDEX)?;
    module.add_function(wrap_pyfunction!(crc32, module)?)?;
    module.add_function(wrap_pyfunction!(parse_libsvm, module)?)?;
    module.add_function(wrap_pyfunction!(table_numbers, module)?)?;
    module.add_function(wrap_pyfunction!(table_words, module)?)?;
    module.add_function(wrap_pyfunction!(format_libsvm, module)?)
}
