//! Memory that one solve leaves for the next, since fresh pages cost as much as the values put in them.

use std::sync::{Mutex, PoisonError};

use super::cache::Contents;
use crate::matrix::Buffer;

#[derive(Default)]
pub struct Workspace {
    pub(super) cache: Buffer<u8>,
    pub(super) square: Buffer<u8>,
    /// The float32 rows in `cache`, while they are being kept.
    pub(super) kept: Option<Contents>,
}

impl Workspace {
    /// Runs solves that all have the same matrix, samples and budget, so that they can share cached rows.
    pub fn keeping_rows<R>(&mut self, solves: impl FnOnce(&mut Self) -> R) -> R {
        self.kept = Some(Contents::default());
        let result = solves(self);
        self.kept = None;
        result
    }
}

/// Workspaces for solves on any thread.
#[derive(Default)]
pub struct Workspaces(Mutex<Vec<Workspace>>);

impl Workspaces {
    pub fn lend<R>(&self, work: impl FnOnce(&mut Workspace) -> R) -> R {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut workspace = idle().pop().unwrap_or_default();
        let result = work(&mut workspace);
        idle().push(workspace);
        result
    }
}
