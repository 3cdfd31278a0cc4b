//! Threads, cancellation, progress and the error type.

mod error;
mod job;
mod memory;
mod pool;
mod sweep;

pub use error::{Error, Result};
pub use job::{Flow, Job, Progress, Supervisor, Unsupervised, run};
pub use memory::{HUGE_PAGE, grow, leave_room, reserved, zeros};
pub use pool::{Pool, shared_time};
pub use sweep::{STRETCH, joined, pieces};
