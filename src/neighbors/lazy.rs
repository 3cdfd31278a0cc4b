//! A value whose building can fail or be cancelled, and is then tried again.

use std::sync::{Mutex, OnceLock};

use crate::runtime::Result;

pub struct Lazy<T> {
    value: OnceLock<T>,
    builder: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), builder: Mutex::new(()) }
    }
}

impl<T> Lazy<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Racing callers each build it: a worker that waits for its helpers may take up the other's job.
    pub fn get_or_build(&self, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        match self.get() {
            Some(value) => Ok(value),
            None => build().map(|value| self.value.get_or_init(|| value)),
        }
    }

    /// Racing callers wait for one of them, whose `build` must stay on its thread.
    pub fn get_or_build_alone(&self, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _turn = self.get().is_none().then(|| self.builder.lock());
        self.get_or_build(build)
    }
}
