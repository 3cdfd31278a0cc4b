//! Keeps a forked child from waiting for a thread that it does not have.
//!
//! PyO3, rust-numpy and rayon fill some statics on first use, under locks that they hold without the GIL. A child
//! forked at that moment would find the lock held for ever, so all are filled at import.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::PyTypeInfo;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::PySequence;

use super::arrays::empty_vector;
use crate::simd::Path;

/// It imports NumPy, which the package alone does not.
#[pyfunction]
#[pyo3(pass_module)]
pub fn fill_lazy_cells(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    Path::current();
    crossbeam_epoch::default_collector();
    PanicException::type_object(py);
    PySequence::type_object(py);
    numpy::npyffi::is_numpy_2(py);
    empty_vector::<f64>(py, 0)?.try_readonly()?;
    // An array that owns a Vec, a NumPy boolean as an argument, and an argument that is refused.
    PyArray1::from_vec(py, vec![true]).get_item(0)?.extract::<bool>()?;
    module.call_method1("crc32", (py.None(),)).ok();
    Ok(())
}
