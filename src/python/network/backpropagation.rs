//! Training and applying a multilayer perceptron, in the float type of its weights.

use numpy::{
    Element, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1,
    PyUntypedArrayMethods,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::network::{self, Activation, Architecture, Examples, Loss, Rule, Targets, Trainer};
use crate::python::arrays::{SamplesArgument, empty_matrix};
use crate::python::jobs;
use crate::simd::Real;

fn activation(name: &str) -> PyResult<Activation> {
    Ok(match name {
        "identity" => Activation::Identity,
        "logistic" => Activation::Logistic,
        "tanh" => Activation::Tanh,
        "relu" => Activation::Relu,
        "leaky_relu" => Activation::LeakyRelu,
        "piecewise_linear" => Activation::PiecewiseLinear,
        "exp" => Activation::Exp,
        "softmax" => Activation::Softmax,
        _ => return Err(PyValueError::new_err(format!("unknown activation {name:?}"))),
    })
}

/// The outputs of a network whose weights and biases are C-ordered and of one float type.
#[pyfunction]
pub fn network_outputs<'py>(
    samples: SamplesArgument,
    layers: Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>,
    hidden: &str,
    output: &str,
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let units = [activation(hidden)?, activation(output)?];
    match layers.first() {
        Some((weights, _)) if weights.is_instance_of::<PyArray2<f32>>() => {
            outputs::<f32>(samples, &layers, units, threads)
        }
        Some(_) => outputs::<f64>(samples, &layers, units, threads),
        None => Err(PyValueError::new_err("the network has no layers")),
    }
}

fn outputs<'py, T: Real + Element>(
    samples: SamplesArgument,
    layers: &[(Bound<'py, PyAny>, Bound<'py, PyAny>)],
    [hidden, output]: [Activation; 2],
    threads: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, samples) = (layers[0].0.py(), samples.view()?);
    let misfit = |layer| {
        PyValueError::new_err(format!("the weights of layer {layer} do not fit its inputs and biases"))
    };
    let arrays: Vec<(PyReadonlyArray2<T>, PyReadonlyArray1<T>)> = (layers.iter().enumerate())
        .map(|(layer, (weights, biases))| {
            weights.extract().ok().zip(biases.extract().ok()).ok_or_else(|| misfit(layer))
        })
        .collect::<PyResult<_>>()?;
    let (mut widths, mut layers) = (vec![samples.n_features()], Vec::new());
    for (layer, (weights, biases)) in arrays.iter().enumerate() {
        if weights.shape() != [widths[layer], biases.len()] || !weights.is_c_contiguous() {
            return Err(misfit(layer));
        }
        widths.push(biases.len());
        layers.push((weights.as_slice()?, biases.as_slice()?));
    }
    let out = empty_matrix::<T>(py, samples.n_rows(), widths[layers.len()])?;
    let architecture = Architecture { widths, hidden, output };
    let (mut borrowed, work) =
        (out.readwrite(), samples.n_rows().saturating_mul(architecture.n_parameters()));
    let values = borrowed.as_slice_mut()?;
    jobs::run(py, threads, work, None, |job| network::outputs(job, &architecture, &layers, samples, values))?;
    Ok(out.into_any())
}

#[derive(FromPyObject)]
enum TargetsArgument<'py> {
    Labels(PyReadonlyArray1<'py, i64>),
    Values(SamplesArgument<'py>),
}

/// Samples, targets, weights and counts.
#[derive(FromPyObject)]
pub struct ExamplesArgument<'py>(
    SamplesArgument<'py>,
    TargetsArgument<'py>,
    Option<PyReadonlyArray1<'py, f64>>,
    Option<PyReadonlyArray1<'py, f64>>,
);

impl ExamplesArgument<'_> {
    fn view(&self) -> PyResult<Examples<'_>> {
        let targets = match &self.1 {
            TargetsArgument::Labels(labels) => Targets::Labels(labels.as_slice()?),
            TargetsArgument::Values(values) => Targets::Values(values.view()?),
        };
        let [weights, counts] =
            [&self.2, &self.3].map(|array| array.as_ref().map(|array| array.as_slice()).transpose());
        Ok(Examples { samples: self.0.view()?, targets, weights: weights?, counts: counts? })
    }
}

enum Either {
    Single(Trainer<f32>),
    Double(Trainer<f64>),
}

macro_rules! either {
    ($value:expr, $trainer:ident => $body:expr) => {
        match $value {
            Either::Single($trainer) => $body,
            Either::Double($trainer) => $body,
        }
    };
}

/// A network in training, with its optimiser's averages and its buffers.
#[pyclass(module = "kernelrs._core")]
pub struct NetworkTrainer {
    trainer: Either,
    threads: usize,
}

#[pymethods]
impl NetworkTrainer {
    /// `state` is as for `load`, and sets the float type.
    #[new]
    fn new(
        widths: Vec<usize>,
        hidden: &str,
        output: &str,
        loss: &str,
        alpha: f64,
        state: &Bound<PyAny>,
        threads: usize,
    ) -> PyResult<Self> {
        let architecture = Architecture { widths, hidden: activation(hidden)?, output: activation(output)? };
        let loss = match loss {
            "squared_error" => Loss::Squared,
            "log_loss" => Loss::Log,
            "poisson" => Loss::Poisson,
            _ => return Err(PyValueError::new_err(format!("unknown loss {loss:?}"))),
        };
        let trainer = match state.is_instance_of::<PyArray1<f32>>() {
            true => Either::Single(Trainer::new(architecture, loss, alpha)?),
            false => Either::Double(Trainer::new(architecture, loss, alpha)?),
        };
        let mut new = Self { trainer, threads };
        new.load(state)?;
        Ok(new)
    }

    /// Reads each layer's weights and biases in turn, then up to two running averages of the same length.
    fn load(&mut self, state: &Bound<PyAny>) -> PyResult<()> {
        Ok(
            either!(&mut self.trainer, trainer => trainer.load(state.extract::<PyReadonlyArray1<_>>()?.as_slice()?))?,
        )
    }

    /// Fills `state` with as much as fits of what `load` reads.
    fn save(&self, state: &Bound<PyAny>) -> PyResult<()> {
        either!(&self.trainer, trainer => trainer.save(state.extract::<PyReadwriteArray1<_>>()?.as_slice_mut()?));
        Ok(())
    }

    /// The number of updates made.
    #[getter]
    fn steps(&self) -> u64 {
        either!(&self.trainer, trainer => trainer.steps)
    }

    #[setter]
    fn set_steps(&mut self, steps: u64) {
        either!(&mut self.trainer, trainer => trainer.steps = steps);
    }

    fn drop_out(&mut self, rate: f64, seed: u64) {
        either!(&mut self.trainer, trainer => trainer.dropout = Some((rate, seed)));
    }

    /// Returns the mean error, the mean penalty and the number of rows reached within `seconds`.
    ///
    /// `rule` is ("adam", rate, beta_1, beta_2, epsilon), or ("momentum" or "nesterov", rate, momentum, 0, 0).
    fn epoch(
        &mut self,
        py: Python,
        examples: ExamplesArgument,
        order: PyReadonlyArray1<i64>,
        batch_size: usize,
        rule: (String, f64, f64, f64, f64),
        seconds: f64,
    ) -> PyResult<(f64, f64, usize)> {
        let (examples, order) = (examples.view()?, order.as_slice()?);
        let rule = match rule {
            (name, rate, beta_1, beta_2, epsilon) if name == "adam" => {
                Rule::Adam { rate, beta_1, beta_2, epsilon }
            }
            (name, rate, momentum, ..) => Rule::Momentum { rate, momentum, nesterov: name == "nesterov" },
        };
        let deadline = jobs::deadline_in(seconds);
        let measured = either!(&mut self.trainer, trainer => {
            let threads = if trainer.useful_threads(batch_size) > 1 { self.threads } else { 1 };
            let work = order.len().saturating_mul(trainer.n_parameters());
            jobs::run(py, threads, work, None, |job| trainer.epoch(job, &examples, order, batch_size, rule, deadline))
        })?;
        Ok((measured.error, measured.penalty, measured.rows))
    }

    /// Returns the error and the penalty on the given rows, and fills `gradient` with that of their sum.
    #[pyo3(signature = (examples, rows, gradient=None))]
    fn measure(
        &mut self,
        py: Python,
        examples: ExamplesArgument,
        rows: PyReadonlyArray1<i64>,
        mut gradient: Option<PyReadwriteArray1<f64>>,
    ) -> PyResult<(f64, f64)> {
        let (examples, rows) = (examples.view()?, rows.as_slice()?);
        let gradient = gradient.as_mut().map(|gradient| gradient.as_slice_mut()).transpose()?;
        let measured = either!(&mut self.trainer, trainer => {
            let work = rows.len().saturating_mul(trainer.n_parameters());
            jobs::run(py, self.threads, work, None, |job| trainer.measure(job, &examples, rows, gradient))
        })?;
        Ok((measured.error, measured.penalty))
    }
}
