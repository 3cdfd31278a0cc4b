//! Neural networks: back-propagation, and the classical learning rules.

mod algebra;
mod batch;
mod layers;
mod loss;
mod optimizer;
mod trainer;
mod units;

pub use layers::{Architecture, outputs};
pub use loss::{Loss, Targets};
pub use optimizer::Rule;
pub use trainer::{Examples, Measured, Trainer};
pub use units::Activation;
