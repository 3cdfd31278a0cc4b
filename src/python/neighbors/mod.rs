//! Neighbour searches and votes.

mod groups;
mod index;
mod vote;

use pyo3::prelude::*;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<index::NeighborIndex>()?;
    module.add_function(wrap_pyfunction!(groups::find_labels, module)?)?;
    module.add_function(wrap_pyfunction!(groups::sum_by_group, module)?)?;
    module.add_function(wrap_pyfunction!(vote::vote_winners, module)?)?;
    module.add_function(wrap_pyfunction!(vote::vote_shares, module)?)?;
    module.add_function(wrap_pyfunction!(vote::vote_means, module)?)
}
