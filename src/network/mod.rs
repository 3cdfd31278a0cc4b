//! Neural networks: back-propagation, and the classical learning rules.

mod algebra;
mod batch;
mod hopfield;
mod kohonen;
mod layers;
mod loss;
mod map;
mod optimizer;
mod pace;
mod perceptron;
mod shuffle;
mod trainer;
mod units;

pub use hopfield::settle;
pub use kohonen::Schedule;
pub use layers::{Architecture, outputs};
pub use loss::{Loss, Targets};
pub use map::Map;
pub use optimizer::Rule;
pub use perceptron::Perceptron;
pub use shuffle::shuffle;
pub use trainer::{Examples, Measured, Trainer};
pub use units::Activation;

use crate::runtime::{Job, Result};

/// As [`Job::for_each`], for tasks so short that one thread is better off without its queue and checks.
fn share<I>(
    job: Job,
    mut tasks: impl Iterator<Item = I> + Send,
    task: impl Fn(I) -> Result<()> + Sync,
) -> Result<()> {
    if job.threads() == 1 { tasks.try_for_each(task) } else { job.for_each(tasks, task) }
}
