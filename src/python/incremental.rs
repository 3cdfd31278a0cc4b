//! Updating a support vector classifier as samples join and leave.

use std::sync::Mutex;

use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Matrix, SamplesArgument};
use super::jobs;
use super::svm::{SvmFit, SvmTrainer, with_source};
use crate::svm::{Ledger, Members, Updater};

/// Holds the factorisations that one model's updates share. It is never saved.
#[pyclass(frozen, module = "kernelrs._core")]
pub struct SvmUpdater(Mutex<Updater>);

#[pymethods]
impl SvmUpdater {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// `kernel` and `x` are as in `SvmTrainer.train`. The ledger is every sample's coefficients and decision
    /// values (NaN if it has just joined), and the intercepts. Returns the model and the new ledger.
    #[pyo3(signature = (trainer, kernel, x, labels, weights, keys, *, ledger, movable, threads))]
    #[allow(clippy::too_many_arguments, clippy::type_complexity, reason = "they are keywords in Python")]
    fn update<'py>(
        &self,
        trainer: &SvmTrainer,
        kernel: &Bound<'py, PyAny>,
        x: Option<SamplesArgument>,
        labels: PyReadonlyArray1<u32>,
        weights: PyReadonlyArray1<f64>,
        keys: PyReadonlyArray1<u64>,
        ledger: (PyReadonlyArray2<f64>, PyReadonlyArray2<f64>, Vec<f64>),
        movable: Option<PyReadonlyArray1<bool>>,
        threads: usize,
    ) -> PyResult<(SvmFit, (Matrix<'py>, Matrix<'py>, Vec<f64>))> {
        let (labels, weights, keys) = (labels.as_slice()?, weights.as_slice()?, keys.as_slice()?);
        let movable = movable.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        let mut ledger = Ledger {
            coefficients: ledger.0.as_array().to_owned(),
            decisions: ledger.1.as_array().to_owned(),
            intercepts: ledger.2,
        };
        // Taken out, so that an update that fails leaves nothing behind.
        let (py, mut updater) =
            (kernel.py(), self.0.lock().map(|mut held| std::mem::take(&mut *held)).unwrap_or_default());
        let fit = with_source(kernel, x.as_ref(), labels.len(), threads, |source, threads, work| {
            let members = Members { source, labels, weights, keys, movable };
            jobs::run(py, threads, work, None, |job| updater.update(job, trainer.0, &members, &mut ledger))
        })?;
        if let Ok(mut held) = self.0.lock() {
            *held = updater;
        }
        let Ledger { coefficients, decisions, intercepts } = ledger;
        Ok((SvmFit(fit), (coefficients.into_pyarray(py), decisions.into_pyarray(py), intercepts)))
    }
}
