//! Threads, cancellation, progress and the error type.

mod error;
mod job;
mod pool;
mod sweep;

pub use error::{Error, Result};
pub use job::{Flow, Job, Progress, Supervisor, Unsupervised, run};
pub use pool::{Pool, shared_time};
pub use sweep::{STRETCH, joined, pieces, reserved};
