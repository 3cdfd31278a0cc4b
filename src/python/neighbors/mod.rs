//! Neighbour searches and votes.

mod groups;
mod index;
mod vote;

use numpy::{Element, PyArray1, PyArrayMethods};
use pyo3::prelude::*;

use super::arrays::empty_matrix;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<index::NeighborIndex>()?;
    module.add_function(wrap_pyfunction!(groups::find_labels, module)?)?;
    module.add_function(wrap_pyfunction!(groups::sum_by_group, module)?)?;
    module.add_function(wrap_pyfunction!(vote::vote_winners, module)?)?;
    module.add_function(wrap_pyfunction!(vote::vote_shares, module)?)?;
    module.add_function(wrap_pyfunction!(vote::vote_means, module)?)
}

pub fn empty_vector<T: Element>(py: Python<'_>, len: usize) -> PyResult<Bound<'_, PyArray1<T>>> {
    empty_matrix(py, 1, len)?.reshape(len)
}
