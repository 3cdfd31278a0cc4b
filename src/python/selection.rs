//! What model selection asks of the SVM solver: paths, leave-one-out and the enclosing ball.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;

use super::arrays::{SamplesArgument, Vector};
use super::jobs;
use super::kernel::Kernel;
use super::svm::{Formulation, SvmFit, SvmTrainer};
use crate::runtime::{self, Error, Pool, Result, Supervisor};
use crate::svm::{self, Source, TrainingSet, Workspaces};

/// A kernel on samples, or None and their kernel matrix.
#[derive(FromPyObject)]
struct SourceArgument<'py>(Option<Bound<'py, Kernel>>, SamplesArgument<'py>);

impl SourceArgument<'_> {
    fn view(&self) -> PyResult<Source<'_>> {
        let x = self.1.view()?;
        Ok(self.0.as_ref().map_or(Source::Precomputed(x), |kernel| Source::Computed(&kernel.get().0, x)))
    }
}

/// A source, its targets, its weights and its classes' weights.
#[derive(FromPyObject)]
struct SetArgument<'py>(
    SourceArgument<'py>,
    PyReadonlyArray1<'py, f64>,
    PyReadonlyArray1<'py, f64>,
    Vec<f64>,
);

impl SetArgument<'_> {
    fn view(&self) -> PyResult<TrainingSet<'_>> {
        let (targets, weights) = (self.1.as_slice()?, self.2.as_slice()?);
        Ok(TrainingSet { source: self.0.view()?, targets, weights, class_weights: &self.3 })
    }
}

/// Trains paths, from any number of threads at once, until it is cancelled or its time is up.
#[pyclass(frozen, module = "kernelrs._core")]
struct SvmPaths {
    workspaces: Workspaces,
    cancelled: AtomicBool,
    deadline: Option<Instant>,
}

/// Only the main thread sees signals, and the others would wait for the GIL in vain.
struct Watch<'a> {
    paths: &'a SvmPaths,
    takes_signals: bool,
}

impl Supervisor for Watch<'_> {
    fn poll(&self) -> Result<()> {
        if self.paths.cancelled.load(Relaxed) {
            Err(Error::Cancelled)
        } else if self.paths.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(PyTimeoutError::new_err("the time for the search is up").into())
        } else if self.takes_signals {
            jobs::take_signals()
        } else {
            Ok(())
        }
    }
}

#[pymethods]
impl SvmPaths {
    #[new]
    fn new(seconds: f64) -> Self {
        let deadline = jobs::deadline_in(seconds);
        Self { workspaces: Workspaces::default(), cancelled: AtomicBool::new(false), deadline }
    }

    fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// One fit per formulation. `threads` is None in a worker, which is then the only thread.
    #[pyo3(signature = (trainer, formulations, training_set, *, threads))]
    fn train(
        &self,
        py: Python,
        trainer: &SvmTrainer,
        formulations: Vec<Bound<Formulation>>,
        training_set: SetArgument,
        threads: Option<usize>,
    ) -> PyResult<Vec<SvmFit>> {
        let formulations: Vec<_> = formulations.iter().map(|formulation| formulation.get().0).collect();
        let (set, watch) = (training_set.view()?, Watch { paths: self, takes_signals: threads.is_some() });
        let pool = Pool::lend(threads.unwrap_or(1))?;
        let fits = py.detach(|| {
            runtime::run(pool, &watch, |job| {
                svm::train_path(job, &set, trainer.0, &formulations, &self.workspaces)
            })
        })?;
        Ok(fits.into_iter().map(SvmFit).collect())
    }
}

type Changes<'py> = (Vector<'py, u32>, Vector<'py, u32>, Vector<'py, f64>);

/// The full fit; the samples, pairs and decision values that leaving out changes; whether all refits converged.
#[pyfunction]
#[pyo3(signature = (trainer, training_set, *, signs_only, threads))]
fn svm_leave_one_out<'py>(
    py: Python<'py>,
    trainer: &SvmTrainer,
    training_set: SetArgument,
    signs_only: bool,
    threads: usize,
) -> PyResult<(SvmFit, Changes<'py>, bool)> {
    let set = training_set.view()?;
    let work = set.targets.len().saturating_pow(3);
    let (fit, cases) =
        jobs::run(py, threads, work, None, |job| svm::leave_one_out(job, &set, trainer.0, signs_only))?;
    let changes = (
        PyArray1::from_iter(py, cases.iter().map(|case| case.sample)),
        PyArray1::from_iter(py, cases.iter().map(|case| case.pair)),
        PyArray1::from_iter(py, cases.iter().map(|case| case.decision)),
    );
    Ok((SvmFit(fit), changes, cases.iter().all(|case| case.converged)))
}

/// The squared radius of the smallest ball in feature space, and the weights that give its centre.
#[pyfunction]
#[pyo3(signature = (trainer, source, diagonal, shift, *, threads))]
fn enclosing_ball<'py>(
    py: Python<'py>,
    trainer: &SvmTrainer,
    source: SourceArgument,
    diagonal: PyReadonlyArray1<f64>,
    shift: PyReadonlyArray1<f64>,
    threads: usize,
) -> PyResult<(f64, Vector<'py, f64>)> {
    let (source, diagonal, shift) = (source.view()?, diagonal.as_slice()?, shift.as_slice()?);
    let work = diagonal.len().saturating_pow(2).saturating_mul(16);
    let (squared_radius, weights) = jobs::run(py, threads, work, None, |job| {
        svm::enclosing_ball(job, source, diagonal, shift, trainer.0)
    })?;
    Ok((squared_radius, weights.into_pyarray(py)))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(svm_leave_one_out, module)?)?;
    module.add_function(wrap_pyfunction!(enclosing_ball, module)?)?;
    module.add_class::<SvmPaths>()
}
