//! The bindings: they borrow arrays, release the GIL and turn errors into exceptions.

mod algebra;
mod arrays;
mod estimate;
mod forks;
mod formats;
mod incremental;
mod jobs;
mod kernel;
mod neighbors;
mod network;
mod selection;
mod svm;
mod triangle;

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::runtime::Error;
use crate::simd::Path;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) => PyValueError::new_err(message),
            Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            Error::Threads(_) => PyRuntimeError::new_err(message),
            Error::Cancelled => PyKeyboardInterrupt::new_err(message),
            Error::Caller(cause) => {
                cause.downcast().map_or_else(|_| PyRuntimeError::new_err(message), |raised| *raised)
            }
        }
    }
}

impl From<PyErr> for Error {
    fn from(raised: PyErr) -> Self {
        Self::Caller(Box::new(raised))
    }
}

/// Never imported: threadpoolctl tells us from other libraries named `_core` by this module's entry point.
#[pymodule]
mod kernelrs_library {}

/// The instruction set in use.
#[pyfunction]
fn simd_path() -> &'static str {
    Path::current().name()
}

/// The instruction sets that `KERNELRS_SIMD` may name on this processor, fastest first.
#[pyfunction]
fn available_simd_paths() -> Vec<&'static str> {
    Path::available().into_iter().map(Path::name).collect()
}

/// The cores that this process may use, within its affinity mask and its container's quota.
#[pyfunction]
fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The seconds that this process has spent inside parallel loops, from which benchmarks find serial shares.
#[pyfunction]
fn shared_seconds() -> f64 {
    crate::runtime::shared_time().as_secs_f64()
}

#[pymodule]
fn _core(module: &Bound<PyModule>) -> PyResult<()> {
    Path::requested()?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(simd_path, module)?)?;
    module.add_function(wrap_pyfunction!(available_simd_paths, module)?)?;
    module.add_function(wrap_pyfunction!(available_cores, module)?)?;
    module.add_function(wrap_pyfunction!(shared_seconds, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::check_finite, module)?)?;
    module.add_function(wrap_pyfunction!(forks::fill_lazy_cells, module)?)?;
    algebra::register(module)?;
    formats::register(module)?;
    triangle::register(module)?;
    kernel::register(module)?;
    module.add_function(wrap_pyfunction!(estimate::estimate_expansion, module)?)?;
    svm::register(module)?;
    selection::register(module)?;
    neighbors::register(module)?;
    network::register(module)?;
    // PyO3 lists every name here, and the stub would have to repeat them.
    module.delattr("__all__")
}
