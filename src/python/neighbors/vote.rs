use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::neighbors::vote::Ballots;
use crate::python::arrays::{by_rows, empty_matrix, empty_vector};
use crate::python::jobs;

/// A vote reads a target from anywhere in memory, which costs as much as this many multiply-adds.
const VOTE: usize = 64;

/// Where each query's neighbours start, their rows, and their weights.
#[derive(FromPyObject)]
pub struct BallotsArgument<'py>(
    PyReadonlyArray1<'py, i64>,
    PyReadonlyArray1<'py, i64>,
    Option<PyReadonlyArray1<'py, f64>>,
);

impl BallotsArgument<'_> {
    fn view(&self) -> PyResult<Ballots<'_>> {
        let weights = self.2.as_ref().map(|weights| weights.as_slice()).transpose()?;
        Ok(Ballots::new(self.0.as_slice()?, self.1.as_slice()?, weights)?)
    }
}

/// Each query's class, or -1 if none of its votes has weight. If `running`, the class after each vote.
#[pyfunction]
pub fn vote_winners<'py>(
    py: Python<'py>,
    ballots: BallotsArgument,
    labels: PyReadonlyArray1<i64>,
    n_classes: usize,
    earliest_wins: bool,
    running: bool,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let (ballots, labels) = (ballots.view()?, labels.as_slice()?);
    let winners = empty_vector(py, if running { ballots.n_votes() } else { ballots.n_queries() })?;
    let mut borrowed = winners.readwrite();
    let out = borrowed.as_slice_mut()?;
    jobs::run(py, threads, VOTE * ballots.n_votes(), None, |job| {
        ballots.elect(job, (labels, n_classes), earliest_wins, running, out)
    })?;
    Ok(winners)
}

/// Each class's share of each query's votes, or NaN if none of them has weight.
#[pyfunction]
pub fn vote_shares<'py>(
    py: Python<'py>,
    ballots: BallotsArgument,
    labels: PyReadonlyArray1<i64>,
    n_classes: usize,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (ballots, labels) = (ballots.view()?, labels.as_slice()?);
    let shares = empty_matrix(py, ballots.n_queries(), n_classes)?;
    let mut borrowed = shares.readwrite();
    let out = borrowed.as_slice_mut()?;
    jobs::run(py, threads, VOTE * ballots.n_votes(), None, |job| {
        ballots.shares(job, labels, n_classes, out)
    })?;
    Ok(shares)
}

/// The weighted mean of each query's neighbours' targets, or NaN if none of them has weight.
#[pyfunction]
pub fn vote_means<'py>(
    py: Python<'py>,
    ballots: BallotsArgument,
    targets: PyReadonlyArray2<f64>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (ballots, width, targets) = (ballots.view()?, targets.as_array().ncols(), by_rows(&targets)?);
    let means = empty_matrix(py, ballots.n_queries(), width)?;
    let mut borrowed = means.readwrite();
    let out = borrowed.as_slice_mut()?;
    jobs::run(py, threads, VOTE * ballots.n_votes(), None, |job| ballots.means(job, targets, width, out))?;
    Ok(means)
}
