use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::neighbors::groups;
use crate::python::arrays::{SamplesArgument, empty_matrix, empty_vector};
use crate::python::jobs;

/// Each label's place among the classes, or -1, and how many have none. Both come as `width` bytes each.
#[pyfunction]
pub fn find_labels<'py>(
    py: Python<'py>,
    labels: PyReadonlyArray1<u8>,
    classes: PyReadonlyArray1<u8>,
    width: usize,
    threads: usize,
) -> PyResult<(Bound<'py, PyArray1<i64>>, usize)> {
    let (labels, classes) = (labels.as_slice()?, classes.as_slice()?);
    let places = empty_vector(py, labels.len() / width.max(1))?;
    let mut borrowed = places.readwrite();
    let out = borrowed.as_slice_mut()?;
    let missing = jobs::run(py, threads, 32 * out.len(), None, |job| {
        groups::find_labels(job, labels, classes, width, out)
    })?;
    Ok((places, missing))
}

/// A row per group: the weighted sum of its samples, if they are given, and last its total weight.
#[pyfunction]
pub fn sum_by_group<'py>(
    py: Python<'py>,
    groups: PyReadonlyArray1<i64>,
    n_groups: usize,
    samples: Option<SamplesArgument>,
    weights: Option<PyReadonlyArray1<f64>>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (groups, weights) =
        (groups.as_slice()?, weights.as_ref().map(|weights| weights.as_slice()).transpose()?);
    let samples = samples.as_ref().map(SamplesArgument::view).transpose()?;
    let sums = empty_matrix(py, n_groups, samples.map_or(0, |samples| samples.n_features()) + 1)?;
    let mut borrowed = sums.readwrite();
    let (out, work) =
        (borrowed.as_slice_mut()?, 32 * groups.len() + 8 * samples.map_or(0, |samples| samples.n_stored()));
    jobs::run(py, threads, work, None, |job| groups::sum_by_group(job, groups, samples, weights, out))?;
    Ok(sums)
}
