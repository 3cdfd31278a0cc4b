//! Neural networks: back-propagation, and the classical learning rules.

mod algebra;
mod batch;
mod hopfield;
mod layers;
mod loss;
mod map;
mod optimizer;
mod perceptron;
mod trainer;
mod units;

pub use hopfield::settle;
pub use layers::{Architecture, outputs};
pub use loss::{Loss, Targets};
pub use map::{Map, Schedule};
pub use optimizer::Rule;
pub use perceptron::Perceptron;
pub use trainer::{Examples, Measured, Trainer};
pub use units::Activation;
