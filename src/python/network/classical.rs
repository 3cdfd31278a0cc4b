//! The perceptron, the Hopfield network and the self-organising map.

use numpy::{
    PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1, PyReadwriteArray2,
};
use pyo3::prelude::*;

use crate::matrix::Samples;
use crate::network::{self, Map, Perceptron, Schedule};
use crate::python::arrays::{SamplesArgument, Vector, by_rows, by_rows_mut, empty_matrix, empty_vector};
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
    let work = (4 * samples.n_stored() + 32 * samples.n_rows())
        .saturating_mul(parameters.as_array().nrows() * max_epochs.min(patience).min(16));
    let parameters = by_rows_mut(&mut parameters)?;
    jobs::run(py, threads, work, progress, |job| perceptron.train(job, parameters))
}

/// Puts the values in a random order, in place.
#[pyfunction]
pub fn shuffle(mut values: PyReadwriteArray1<i64>, seed: u64, threads: usize) -> PyResult<()> {
    let (py, values) = (values.py(), values.as_slice_mut()?);
    jobs::run(py, threads, 64 * values.len(), None, |job| network::shuffle(job, values, seed))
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
    let (couplings, order) = (by_rows(&couplings)?, order.as_slice()?);
    let (states, fields) = (by_rows_mut(&mut states)?, by_rows_mut(&mut fields)?);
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
        Ok(Self(Map::new(by_rows(&units)?, units.as_array().ncols())?))
    }

    /// Writes a row of weights per unit.
    fn save(&self, mut units: PyReadwriteArray2<f64>) -> PyResult<()> {
        self.0.save(by_rows_mut(&mut units)?);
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

    /// Each sample's nearest unit, and its squared distance from it.
    fn winners<'py>(
        &self,
        py: Python<'py>,
        samples: SamplesArgument,
        threads: usize,
    ) -> PyResult<(Vector<'py, i64>, Vector<'py, f64>)> {
        let samples = samples.view()?;
        let outputs = (empty_vector(py, samples.n_rows())?, empty_vector(py, samples.n_rows())?);
        let (mut units, mut squares) = (outputs.0.readwrite(), outputs.1.readwrite());
        let (units, squares) = (units.as_slice_mut()?, squares.as_slice_mut()?);
        jobs::run(py, threads, self.work(samples), None, |job| self.0.winners(job, samples, units, squares))?;
        Ok(outputs)
    }

    /// Every sample's distance from every unit.
    fn distances<'py>(
        &self,
        py: Python<'py>,
        samples: SamplesArgument,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let samples = samples.view()?;
        let out = empty_matrix(py, samples.n_rows(), self.0.n_units())?;
        let mut borrowed = out.readwrite();
        let values = borrowed.as_slice_mut()?;
        jobs::run(py, threads, self.work(samples), None, |job| self.0.distances(job, samples, values))?;
        Ok(out)
    }
}

impl UnitMap {
    fn work(&self, samples: Samples) -> usize {
        (samples.n_rows() * (samples.n_features() + 8)).saturating_mul(self.0.n_units())
    }
}
