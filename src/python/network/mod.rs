//! Bindings of the neural networks.

mod backpropagation;
mod classical;

use pyo3::prelude::*;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<classical::UnitMap>()?;
    module.add_function(wrap_pyfunction!(classical::shuffle, module)?)?;
    module.add_function(wrap_pyfunction!(classical::train_perceptron, module)?)?;
    module.add_function(wrap_pyfunction!(classical::settle_hopfield, module)?)?;
    module.add_class::<backpropagation::NetworkTrainer>()?;
    module.add_function(wrap_pyfunction!(backpropagation::network_outputs, module)?)
}
