//! Runs the core without the GIL, while the calling thread takes signals and reports progress.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::runtime::{self, Flow, Job, Pool, Progress, Result, Supervisor};

/// Fewer multiply-adds than this take less time than handing a job to the pool.
const SMALL_JOB: usize = 1 << 21;

/// The progress callback takes `(step, fraction, value)` and returns whether to stop.
struct Interpreter(Option<Py<PyAny>>);

impl Supervisor for Interpreter {
    fn poll(&self) -> Result<()> {
        take_signals()
    }

    fn wants_progress(&self) -> bool {
        self.0.is_some()
    }

    fn progress(&self, Progress { step, fraction, value }: Progress) -> Result<Flow> {
        let Some(callback) = &self.0 else { return Ok(Flow::Continue) };
        let stop = Python::attach(|py| callback.call1(py, (step, fraction, value))?.is_truthy(py))?;
        Ok(if stop { Flow::Stop } else { Flow::Continue })
    }
}

pub fn take_signals() -> Result<()> {
    Ok(Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))?)
}

/// None if that is too far off to tell.
pub fn deadline_in(seconds: f64) -> Option<Instant> {
    Instant::now().checked_add(Duration::try_from_secs_f64(seconds.max(0.0)).ok()?)
}

/// Runs a job of roughly `multiply_adds` operations, on the calling thread if it is small.
pub fn run<R: Send>(
    py: Python,
    threads: usize,
    multiply_adds: usize,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(Job) -> Result<R> + Send,
) -> PyResult<R> {
    // The pools' lock is taken under the GIL, so that no fork can catch it held.
    let pool = Pool::lend(if multiply_adds < SMALL_JOB { 1 } else { threads })?;
    let supervisor = Interpreter(progress);
    Ok(py.detach(|| runtime::run(pool, &supervisor, work))?)
}
