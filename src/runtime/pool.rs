//! Private thread pools, one per size. rayon's global pool would deadlock in a forked child.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Result;

/// How long an idle worker stays awake. It spans the serial stretch between two rounds of a solver.
const LINGER: Duration = Duration::from_micros(600);

pub struct Pool {
    pub(super) workers: rayon::ThreadPool,
    process: u32,
    running_jobs: AtomicUsize,
    lingering: AtomicBool,
}

thread_local! {
    static OCCUPIED: Cell<bool> = const { Cell::new(false) };
}

impl Pool {
    pub fn with_threads(threads: usize) -> Result<&'static Self> {
        static POOLS: Mutex<Vec<&'static Pool>> = Mutex::new(Vec::new());
        let (threads, process) = (threads.max(1), std::process::id());
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        // A forked child inherits the pools without their threads.
        pools.retain(|pool| pool.process == process);
        if let Some(pool) = pools.iter().find(|pool| pool.threads() == threads) {
            return Ok(pool);
        }
        let workers = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("kernelrs-{index}"))
            .build()?;
        let pool = Self { workers, process, running_jobs: AtomicUsize::new(0), lingering: false.into() };
        pools.push(Box::leak(Box::new(pool)));
        Ok(pools[pools.len() - 1])
    }

    pub fn threads(&self) -> usize {
        self.workers.current_num_threads()
    }

    /// Runs a whole job on the current worker.
    pub(super) fn host<R>(&self, job: impl FnOnce() -> R) -> R {
        self.running_jobs.fetch_add(1, Relaxed);
        let result = occupied(job);
        self.running_jobs.fetch_sub(1, Relaxed);
        result
    }

    /// Has idle workers look for tasks instead of sleeping: waking one takes tens of microseconds.
    pub(super) fn keep_awake(&'static self) {
        if !self.lingering.load(Relaxed) && !self.lingering.swap(true, Relaxed) {
            self.workers.spawn_broadcast(|_| self.linger());
        }
    }

    fn linger(&self) {
        // A worker that is waiting inside a task must go back to it promptly.
        if OCCUPIED.get() {
            return;
        }
        occupied(|| {
            let mut idle_since = Instant::now();
            while self.running_jobs.load(Relaxed) > 0 && idle_since.elapsed() < LINGER {
                match rayon::yield_now() {
                    Some(rayon::Yield::Executed) => idle_since = Instant::now(),
                    _ => std::thread::yield_now(),
                }
            }
        });
        self.lingering.store(false, Relaxed);
    }

    /// Lets the next parallel step of a new job wake the workers again.
    pub(super) fn rearm(&self) {
        self.lingering.store(false, Relaxed);
    }
}

pub(super) fn occupied<R>(task: impl FnOnce() -> R) -> R {
    let before = OCCUPIED.replace(true);
    let result = task();
    OCCUPIED.set(before);
    result
}
