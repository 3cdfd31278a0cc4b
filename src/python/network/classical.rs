//! The perceptron, the Hopfield network and the self-organising map.

use numpy::{
    PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1, PyReadwriteArray2,
};
use pyo3::prelude::*;

use crate::matrix::Samples;
use crate::network::{self, Distances, Map, Perceptron, Schedule};
use crate::python::arrays::{SamplesArgument, empty_matrix};
use crate::python::jobs;

/// Trains one unit per row of `parameters`, in place. Returns the epochs run and whether all units stopped.
#[pyfunction]
#[pyo3(signature = (samples, labels, weights, parameters, *, rate, fit_intercept, step_units, batch, keep_best, max_epochs, tolerance, patience, seed, threads, progress))]
#[allow(clippy::too_many_arguments, reason = "Python passes them by name")]
pub fn train_perceptron(
    py: Python,
    samples: SamplesArgument,
    labels: PyReadonlyArray1<i64>,
    weights: PyReadonlyArray1<f64>,
    mut parameters: PyReadwriteArray2<f64>,
    rate: f64,
    fit_intercept: bool,
    step_units: bool,
    batch: bool,
    keep_best: bool,
    max_epochs: usize,
    tolerance: f64,
    patience: usize,
    seed: Option<u64>,
    threads: usize,
    progress: Option<Py<PyAny>>,
) -> PyResult<(usize, bool)> {
    let (samples, labels, weights) = (samples.view()?, labels.as_slice()?, weights.as_slice()?);
    let bias_input = f64::from(fit_intercept);
    let perceptron = Perceptron {
        samples,
        labels,
        weights,
        rate,
        bias_input,
        step_units,
        batch,
        keep_best,
        max_epochs,
        tolerance,
        patience,
        seed,
    };
    let work =
        samples.n_stored().saturating_mul(parameters.as_array().nrows() * max_epochs.min(patience).min(16));
    let parameters = parameters.as_slice_mut()?;
    jobs::run(py, threads, work, progress, |job| perceptron.train(job, parameters))
}

/// Brings `states` to fixed points in place, given their `fields`, visiting the units in `order`.
#[pyfunction]
pub fn settle_hopfield(
    py: Python,
    couplings: PyReadonlyArray2<f64>,
    order: PyReadonlyArray1<i64>,
    mut states: PyReadwriteArray2<f64>,
    mut fields: PyReadwriteArray2<f64>,
    threads: usize,
) -> PyResult<()> {
    let (couplings, order) = (couplings.as_slice()?, order.as_slice()?);
    let (states, fields) = (states.as_slice_mut()?, fields.as_slice_mut()?);
    jobs::run(py, threads, states.len().saturating_mul(order.len()), None, |job| {
        network::settle(job, couplings, order, states, fields)
    })
}

/// The units of a self-organising map, laid out for the tile.
#[pyclass(module = "kernelrs._core")]
pub struct UnitMap(Map);

#[pymethods]
impl UnitMap {
    #[new]
    fn new(units: PyReadonlyArray2<f64>) -> PyResult<Self> {
        Ok(Self(Map::new(units.as_slice()?, units.as_array().ncols())?))
    }

    /// Writes a row of weights per unit.
    fn save(&self, mut units: PyReadwriteArray2<f64>) -> PyResult<()> {
        self.0.save(units.as_slice_mut()?);
        Ok(())
    }

    /// One pass of the online rule. Returns the summed squared distances of the samples from their winners.
    #[allow(clippy::too_many_arguments, reason = "they are the schedule's fields")]
    fn learn(
        &mut self,
        samples: SamplesArgument,
        order: PyReadonlyArray1<i64>,
        columns: usize,
        sigma: [f64; 2],
        rate: [f64; 2],
        mut masses: Option<PyReadwriteArray1<f64>>,
        threads: usize,
    ) -> PyResult<f64> {
        let masses = masses.as_mut().map(|masses| masses.as_slice_mut()).transpose()?;
        let (py, samples, order) = (order.py(), samples.view()?, order.as_slice()?);
        jobs::run(py, threads, self.work(samples), None, |job| {
            self.0.learn(job, samples, order, Schedule { columns, sigma, rate, masses })
        })
    }

    /// A row per sample: its nearest unit, and its squared distance from it.
    fn winners<'py>(
        &self,
        py: Python<'py>,
        samples: SamplesArgument,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        self.compare(py, samples, 2, threads, |distances, sample, out| {
            let winner = distances.winner(sample);
            out.copy_from_slice(&[winner as f64, distances.squared(sample, winner)]);
        })
    }

    /// Every sample's distance from every unit.
    fn distances<'py>(
        &self,
        py: Python<'py>,
        samples: SamplesArgument,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        self.compare(py, samples, self.0.n_units(), threads, |distances, sample, out| {
            out.iter_mut().enumerate().for_each(|(unit, out)| *out = distances.squared(sample, unit));
            out.iter_mut().for_each(|out| *out = out.sqrt());
        })
    }
}

impl UnitMap {
    fn work(&self, samples: Samples) -> usize {
        (samples.n_rows() * (samples.n_features() + 8)).saturating_mul(self.0.n_units())
    }

    fn compare<'py>(
        &self,
        py: Python<'py>,
        samples: SamplesArgument,
        width: usize,
        threads: usize,
        write: impl Fn(&Distances, usize, &mut [f64]) + Sync + Send,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let samples = samples.view()?;
        let out = empty_matrix(py, samples.n_rows(), width)?;

        let mut borrowed = out.readwrite();
        let values = borrowed.as_slice_mut()?;
        jobs::run(py, threads, self.work(samples), None, |job| self.0.compare(job, samples, values, write))?;
        Ok(out)
    }
}
