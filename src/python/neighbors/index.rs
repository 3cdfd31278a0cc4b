use numpy::{Element, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::matrix::{OwnedSamples, Samples};
use crate::neighbors::{Algorithm, Index, Lists, Metric, Search, Sets};
use crate::python::arrays::{Matrix, SamplesArgument, Vector, empty_matrix, empty_vector};
use crate::python::jobs;
use crate::runtime::{Job, Result};

enum Source {
    /// The caller's array, read in place.
    Dense(Index, Py<PyAny>),
    /// A copy, whose indices need not be checked again on every call.
    Sparse(Index, OwnedSamples),
    Precomputed,
}

/// Finds neighbours among some samples, or among distances that the queries bring.
#[pyclass(frozen, module = "kernelrs._core")]
pub struct NeighborIndex(Source);

#[pymethods]
impl NeighborIndex {
    #[new]
    fn new(
        samples: Bound<PyAny>,
        metric: &str,
        p: f64,
        weights: Option<PyReadonlyArray1<f64>>,
        algorithm: &str,
    ) -> PyResult<Self> {
        let metric = match metric {
            "euclidean" => Metric::Euclidean,
            "sqeuclidean" => Metric::SquaredEuclidean,
            "manhattan" => Metric::Manhattan,
            "chebyshev" => Metric::Chebyshev,
            "minkowski" => Metric::Minkowski(p),
            "cosine" => Metric::Cosine,
            "hamming" => Metric::Hamming,
            "canberra" => Metric::Canberra,
            "braycurtis" => Metric::BrayCurtis,
            "nan_euclidean" => Metric::NanEuclidean,
            "jaccard" => Metric::Sets(Sets::Jaccard),
            "dice" => Metric::Sets(Sets::Dice),
            "sokalsneath" => Metric::Sets(Sets::SokalSneath),
            "rogerstanimoto" => Metric::Sets(Sets::RogersTanimoto),
            "russellrao" => Metric::Sets(Sets::RussellRao),
            "yule" => Metric::Sets(Sets::Yule),
            _ => return Err(PyValueError::new_err(format!("unknown metric {metric:?}"))),
        };
        let algorithm = match algorithm {
            "auto" => Algorithm::Auto,
            "brute" => Algorithm::Scan,
            _ => Algorithm::Tree,
        };
        let argument: SamplesArgument = samples.extract()?;
        let view = argument.view()?;
        let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        let index = Index::new(view, metric, weights, algorithm)?;
        Ok(Self(if samples.is_instance_of::<PyTuple>() {
            Source::Sparse(index, OwnedSamples::copy_of(Job::SERIAL, view)?)
        } else {
            Source::Dense(index, samples.unbind())
        }))
    }

    #[staticmethod]
    fn precomputed() -> Self {
        Self(Source::Precomputed)
    }

    /// Distances and rows, both of shape `(n_queries, k)`.
    fn nearest<'py>(
        &self,
        py: Python<'py>,
        queries: SamplesArgument,
        k: usize,
        own_rows: Option<usize>,
        threads: usize,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Matrix<'py, f64>, Matrix<'py, i64>)> {
        let queries = queries.view()?;
        let n_queries = queries.n_rows();
        let outputs = (empty_matrix(py, n_queries, k)?, empty_matrix(py, n_queries, k)?);
        let (mut distances, mut rows) = (outputs.0.readwrite(), outputs.1.readwrite());
        let (distances, rows) = (distances.as_slice_mut()?, rows.as_slice_mut()?);
        self.run(py, queries, k, threads, progress, |job, search| {
            search.with_own_rows(own_rows).nearest(job, k, distances, rows)
        })?;
        Ok(outputs)
    }

    /// Distances and rows end to end, and how many of them each query has.
    #[allow(clippy::too_many_arguments)]
    fn within<'py>(
        &self,
        py: Python<'py>,
        queries: SamplesArgument,
        radii: PyReadonlyArray1<f64>,
        by_distance: bool,
        own_rows: Option<usize>,
        threads: usize,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<(Vector<'py, f64>, Vector<'py, i64>, Vector<'py, i64>)> {
        const TYPICAL_COUNT: usize = 16;
        let radii = radii.as_slice()?;
        let blocks = self.run(py, queries.view()?, TYPICAL_COUNT, threads, progress, |job, search| {
            search.with_own_rows(own_rows).within(job, radii, by_distance)
        })?;
        Ok((
            join(py, threads, &blocks, |lists| &lists.distances)?,
            join(py, threads, &blocks, |lists| &lists.rows)?,
            join(py, threads, &blocks, |lists| &lists.counts)?,
        ))
    }
}

impl NeighborIndex {
    fn run<R: Send>(
        &self,
        py: Python,
        queries: Samples,
        k: usize,
        threads: usize,
        progress: Option<Py<PyAny>>,
        work: impl FnOnce(Job, Search) -> Result<R> + Send,
    ) -> PyResult<R> {
        let borrowed: SamplesArgument;
        let (index, samples) = match &self.0 {
            Source::Dense(index, array) => {
                borrowed = array.extract(py)?;
                (index, borrowed.view()?)
            }
            Source::Sparse(index, samples) => (index, samples.view()),
            Source::Precomputed => {
                let cost = queries.n_stored().saturating_mul(32);
                return jobs::run(py, threads, cost, progress, |job| work(job, Search::among(queries)));
            }
        };
        let cost = index.cost(samples, queries.n_rows(), k);
        jobs::run(py, threads, cost, progress, |job| work(job, index.plan(job, samples, queries, k)?))
    }
}

fn join<'py, T: Element + Copy>(
    py: Python<'py>,
    threads: usize,
    blocks: &[Lists],
    column: fn(&Lists) -> &[T],
) -> PyResult<Vector<'py, T>> {
    let len = blocks.iter().map(|lists| column(lists).len()).sum();
    let joined = empty_vector::<T>(py, len)?;
    let mut values = joined.readwrite();
    let mut rest = values.as_slice_mut()?;
    let parts = blocks.iter().map(column).filter_map(|part| Some((rest.split_off_mut(..part.len())?, part)));
    jobs::run(py, threads, 8 * len, None, |job| {
        job.for_each(parts, |(out, part)| {
            out.copy_from_slice(part);
            Ok(())
        })
    })?;
    Ok(joined)
}
