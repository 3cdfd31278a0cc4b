//! A value whose building can fail or be cancelled, and is then tried again.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use once_cell::race::OnceBox;

use crate::runtime::{Job, Result};

pub struct Lazy<T> {
    value: OnceBox<T>,
    /// The process in which it is being built, or 0. A forked child would wait for a lock for ever.
    builder: AtomicU32,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceBox::new(), builder: AtomicU32::new(0) }
    }
}

impl<T> Lazy<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Racing callers each build it.
    pub fn get_or_build(&self, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.value.get_or_try_init(|| build().map(Box::new))
    }

    /// Racing callers wait for one of them, whose `build` must stay on its thread.
    pub fn get_or_build_alone(&self, job: Job, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        let process = std::process::id();
        while self.builder.swap(process, SeqCst) == process {
            if let Some(value) = self.get() {
                return Ok(value);
            }
            job.check()?;
            std::thread::sleep(Duration::from_micros(100));
        }
        self.get_or_build(build).inspect_err(|_| self.builder.store(0, SeqCst))
    }
}
