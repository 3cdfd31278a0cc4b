//! Support vector machines: five formulations of one dual problem, and the models that they give.

mod assembly;
mod class_blocks;
mod classes;
mod formulation;
mod incremental;
mod leave_one_out;
mod model;
mod path;
mod probability;
mod radius;
mod schedule;
pub mod solver;
mod storing;
mod subsample;
mod train;

pub use formulation::Formulation;
pub use incremental::{Ledger, Members, Updater};
pub use leave_one_out::{HeldOut, leave_one_out};
pub use model::{Basis, Coefficients, Model, Output};
pub use path::train_path;
pub use probability::Sigmoid;
pub use radius::enclosing_ball;
pub use solver::Workspaces;
pub use train::{Fit, Outcome, Settings, Source, TrainingSet, WarmStart, train};

/// The class pairs in LIBSVM's order. A positive decision value votes for the first of a pair.
pub fn pairs(n_classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..n_classes).flat_map(move |first| (first + 1..n_classes).map(move |second| (first, second)))
}

/// The row of a coefficient matrix in which a sample of `class` has its coefficient against `other`.
fn coefficient_row(class: usize, other: usize) -> usize {
    other - usize::from(other > class)
}
