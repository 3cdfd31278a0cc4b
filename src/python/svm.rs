//! Training and applying support vector machines.

use std::time::Duration;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, ToPyArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arrays::{SamplesArgument, Vector, empty_matrix};
use super::jobs;
use super::kernel::Kernel;
use crate::runtime::{Result, leave_room};
use crate::svm::solver::{Policy, Stop};
use crate::svm::{
    self, Basis, Coefficients, Outcome, Output, Settings, Sigmoid, Source, TrainingSet, WarmStart,
};

/// One of the kinds of SVM, with its own parameters. They are checked in Python.
#[pyclass(frozen, module = "kernelrs._core")]
pub struct Formulation(pub svm::Formulation);

#[pymethods]
impl Formulation {
    #[staticmethod]
    fn c_svc(c: f64, squared: bool) -> Self {
        Self(svm::Formulation::CSvc { c, squared })
    }

    #[staticmethod]
    fn nu_svc(nu: f64) -> Self {
        Self(svm::Formulation::NuSvc { nu })
    }

    #[staticmethod]
    fn epsilon_svr(c: f64, epsilon: f64) -> Self {
        Self(svm::Formulation::EpsilonSvr { c, epsilon })
    }

    #[staticmethod]
    fn nu_svr(c: f64, nu: f64) -> Self {
        Self(svm::Formulation::NuSvr { c, nu })
    }

    #[staticmethod]
    fn one_class(nu: f64) -> Self {
        Self(svm::Formulation::OneClass { nu })
    }

    #[staticmethod]
    fn ball(nu: f64) -> Self {
        Self(svm::Formulation::Ball { nu })
    }

    /// The bound on a coefficient, per unit of weight. A warm start names that of the earlier fit.
    #[getter]
    fn bound(&self) -> f64 {
        self.0.bound()
    }
}

/// A formulation and the settings of its solver.
#[pyclass(frozen, module = "kernelrs._core")]
pub struct SvmTrainer(pub Settings);

#[pymethods]
impl SvmTrainer {
    #[new]
    #[pyo3(signature = (formulation, *, tol, shrinking, cache_megabytes, max_iter, max_time, probability_seed, solver="auto"))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        formulation: &Formulation,
        tol: f64,
        shrinking: bool,
        cache_megabytes: f64,
        max_iter: Option<u64>,
        max_time: Option<f64>,
        probability_seed: Option<u64>,
        solver: &str,
    ) -> PyResult<Self> {
        let policy = match solver {
            "auto" => Policy::Auto,
            "smo" => Policy::Smo,
            "chunking" => Policy::Chunking,
            "osuna" => Policy::Osuna,
            "svmlight" => Policy::SvmLight,
            _ => return Err(PyValueError::new_err(format!("unknown solver {solver:?}"))),
        };
        Ok(Self(Settings {
            policy,
            formulation: formulation.0,
            tol,
            shrinking,
            cache_bytes: (cache_megabytes * f64::from(1 << 20)) as usize,
            max_steps: max_iter.unwrap_or(u64::MAX),
            max_time: max_time.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            probability_seed,
        }))
    }

    /// `kernel` is a `Kernel` on the samples `x`, None if `x` is their kernel matrix, or a function that
    /// takes two vectors of row numbers and returns their block, in which case `x` is None.
    #[pyo3(signature = (kernel, x, targets, weights, *, class_weights, warm_start, threads, progress))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn train(
        &self,
        kernel: &Bound<PyAny>,
        x: Option<SamplesArgument>,
        targets: PyReadonlyArray1<f64>,
        weights: PyReadonlyArray1<f64>,
        class_weights: Vec<f64>,
        warm_start: Option<(PyReadonlyArray1<u32>, PyReadonlyArray2<f64>, f64)>,
        threads: usize,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<SvmFit> {
        let (targets, weights) = (targets.as_slice()?, weights.as_slice()?);
        let warm = match &warm_start {
            Some((support, values, bound)) => Some(WarmStart {
                support: support.as_slice()?,
                coefficients: values.as_array(),
                bound: *bound,
            }),
            None => None,
        };
        let py = kernel.py();
        with_source(kernel, x.as_ref(), targets.len(), threads, |source, threads, work| {
            let set = TrainingSet { source, targets, weights, class_weights: &class_weights };
            // However small a pair of classes is, setting it up takes some microseconds.
            let work = work.saturating_add(class_weights.len().saturating_pow(2).saturating_mul(1 << 14));
            jobs::run(py, threads, work, progress, |job| svm::train(job, &set, self.0, warm).map(SvmFit))
        })
    }
}

/// Reads the `kernel` and `x` of `SvmTrainer.train`. `run` also gets the threads that it may use, and the work.
pub fn with_source<R>(
    kernel: &Bound<PyAny>,
    x: Option<&SamplesArgument>,
    n_samples: usize,
    threads: usize,
    run: impl FnOnce(Source, usize, usize) -> PyResult<R>,
) -> PyResult<R> {
    let function = kernel.as_unbound();
    let callback = |rows: &[u32], columns: &[u32]| -> Result<Vec<f64>> {
        Ok(Python::attach(|py| {
            let block = function.bind(py).call1((rows.to_pyarray(py), columns.to_pyarray(py)))?;
            PyResult::Ok(block.extract::<PyReadonlyArray2<f64>>()?.as_array().iter().copied().collect())
        })?)
    };
    // A Python kernel runs on the calling thread alone.
    let (source, threads, stored) = match x.map(SamplesArgument::view).transpose()? {
        None => (Source::Callback(&callback), 1, 0),
        Some(x) if kernel.is_none() => (Source::Precomputed(x), threads, 0),
        Some(x) => (Source::Computed(&kernel.cast::<Kernel>()?.get().0, x), threads, x.n_stored()),
    };
    run(source, threads, n_samples.saturating_mul(stored + 16 * n_samples))
}

/// A trained SVM in LIBSVM's layout and signs. Vectors have one entry per pair of classes.
#[pyclass(frozen, module = "kernelrs._core")]
pub struct SvmFit(pub svm::Fit);

impl SvmFit {
    fn per_pair<'py, T: numpy::Element>(
        &self,
        py: Python<'py>,
        value: impl Fn(&Outcome) -> T,
    ) -> Vector<'py, T> {
        PyArray1::from_iter(py, self.0.outcomes.iter().map(value))
    }
}

#[pymethods]
impl SvmFit {
    #[getter]
    fn support<'py>(&self, py: Python<'py>) -> Vector<'py, i32> {
        PyArray1::from_iter(py, self.0.support.iter().map(|&sample| sample as i32))
    }

    #[getter]
    fn counts<'py>(&self, py: Python<'py>) -> Vector<'py, i32> {
        PyArray1::from_iter(py, self.0.coefficients.counts.iter().map(|&count| count as i32))
    }

    #[getter]
    fn coefficients<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let values = &self.0.coefficients.values;
        let copy = empty_matrix(py, values.nrows(), values.ncols())?;
        copy.readwrite().as_array_mut().assign(values);
        Ok(copy)
    }

    #[getter]
    fn intercepts<'py>(&self, py: Python<'py>) -> Vector<'py, f64> {
        self.0.coefficients.intercepts.to_pyarray(py)
    }

    /// A row of A and a row of B, both empty without probabilities.
    #[getter]
    fn sigmoids<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray2<f64>> {
        let sigmoids = &self.0.coefficients.sigmoids;
        ndarray::Array2::from_shape_fn((2, sigmoids.len()), |(row, pair)| {
            [sigmoids[pair].a, sigmoids[pair].b][row]
        })
        .into_pyarray(py)
    }

    #[getter]
    fn gaps<'py>(&self, py: Python<'py>) -> Vector<'py, f64> {
        self.per_pair(py, |outcome| outcome.gap)
    }

    #[getter]
    fn objectives<'py>(&self, py: Python<'py>) -> Vector<'py, f64> {
        self.per_pair(py, |outcome| outcome.objective)
    }

    #[getter]
    fn margins<'py>(&self, py: Python<'py>) -> Vector<'py, f64> {
        self.per_pair(py, |outcome| outcome.margin)
    }

    #[getter]
    fn steps<'py>(&self, py: Python<'py>) -> Vector<'py, i32> {
        self.per_pair(py, |outcome| outcome.work.steps.try_into().unwrap_or(i32::MAX))
    }

    /// Over all pairs.
    #[getter]
    fn kernel_values(&self) -> u64 {
        self.0.outcomes.iter().map(|outcome| outcome.work.kernel_values).sum()
    }

    /// Why the first pair that did not converge stopped, or None.
    #[getter]
    fn early_stop(&self) -> Option<&'static str> {
        self.0.outcomes.iter().find_map(|outcome| match outcome.stop {
            Stop::Converged => None,
            Stop::MaxIter => Some("max_iter"),
            Stop::MaxTime => Some("max_time"),
            Stop::Callback => Some("callback"),
            Stop::Stalled | Stop::Drowned => Some("stalled"),
        })
    }
}

/// Applies a trained SVM. It is frozen, and safe to share among threads.
#[pyclass(frozen, module = "kernelrs._core")]
pub struct SvmModel(pub svm::Model);

#[pymethods]
impl SvmModel {
    /// `basis` is a kernel with its support vectors, or else the support vectors' columns in rows of kernel
    /// values with the width of those rows. The rest is as in `SvmFit`.
    #[new]
    #[pyo3(signature = (basis, counts, coefficients, intercepts, sigmoids, *, threads))]
    fn new(
        basis: (Bound<PyAny>, Bound<PyAny>),
        counts: Vec<usize>,
        coefficients: PyReadonlyArray2<f64>,
        intercepts: Vec<f64>,
        sigmoids: [Vec<f64>; 2],
        threads: usize,
    ) -> PyResult<Self> {
        let sigmoids = sigmoids[0].iter().zip(&sigmoids[1]).map(|(&a, &b)| Sigmoid { a, b }).collect();
        leave_room(size_of::<f64>() * coefficients.as_array().len())?;
        let values = coefficients.as_array().as_standard_layout().into_owned();
        let (coefficients, py) = (Coefficients { counts, values, intercepts, sigmoids }, basis.0.py());
        let vectors: SamplesArgument;
        let (basis, work) = if let Ok(kernel) = basis.0.cast::<Kernel>() {
            vectors = basis.1.extract()?;
            let vectors = vectors.view()?;
            (Basis::Vectors(&kernel.get().0, vectors), 16 * vectors.n_stored())
        } else {
            (Basis::Columns(basis.0.extract()?, basis.1.extract()?), 0)
        };
        jobs::run(py, threads, work, None, |job| svm::Model::new(job, basis, coefficients).map(Self))
    }

    /// One row per query. `output` is "pairs", "scores", "label" or "probabilities".
    #[pyo3(signature = (x, output, threads))]
    fn apply<'py>(
        &self,
        py: Python<'py>,
        x: SamplesArgument,
        output: &str,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let output = output_named(output)?;
        let x = x.view()?;
        let values = empty_matrix(py, x.n_rows(), self.0.width(output))?;
        let mut borrowed = values.readwrite();
        let out = borrowed.as_slice_mut()?;
        let work = self.0.cost().saturating_mul(x.n_rows() + 1);
        jobs::run(py, threads, work, None, |job| self.0.apply(job, x, output, out))?;
        Ok(values)
    }

    /// As `apply`, from the pairs' decision values. `output` is "scores" or "label".
    fn decide<'py>(
        &self,
        decisions: PyReadonlyArray2<'py, f64>,
        output: &str,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let (py, output, decisions) = (decisions.py(), output_named(output)?, decisions.as_array());
        if decisions.ncols() != self.0.width(Output::Pairs) || output == Output::Probabilities {
            return Err(PyValueError::new_err("the decision values do not match the model"));
        }
        let (values, mut scratch) = (empty_matrix(py, decisions.nrows(), self.0.width(output))?, Vec::new());
        let mut borrowed = values.readwrite();
        for (row, out) in
            decisions.rows().into_iter().zip(borrowed.as_slice_mut()?.chunks_mut(self.0.width(output)))
        {
            self.0.decide(&row.to_vec(), output, &mut scratch, out);
        }
        Ok(values)
    }
}

fn output_named(name: &str) -> PyResult<Output> {
    match name {
        "pairs" => Ok(Output::Pairs),
        "scores" => Ok(Output::Scores),
        "label" => Ok(Output::Label),
        "probabilities" => Ok(Output::Probabilities),
        _ => Err(PyValueError::new_err(format!("unknown output {name:?}"))),
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Formulation>()?;
    module.add_class::<SvmTrainer>()?;
    module.add_class::<SvmFit>()?;
    module.add_class::<super::incremental::SvmUpdater>()?;
    module.add_class::<SvmModel>()
}
