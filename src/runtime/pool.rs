//! Private thread pools, one per size. rayon's global pool would deadlock in a forked child.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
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

static OPEN_LOOPS: AtomicUsize = AtomicUsize::new(0);
static SHARED_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

/// The time that this process has spent inside parallel loops. What remains of a call ran on one thread.
pub fn shared_time() -> Duration {
    Duration::from_nanos(SHARED_NANOSECONDS.load(Relaxed))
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

    /// Runs a parallel loop. The current thread must be one of the workers.
    pub(super) fn share(&'static self, parallel_loop: impl FnOnce()) {
        self.keep_awake();
        let outermost = (OPEN_LOOPS.fetch_add(1, Relaxed) == 0).then(Instant::now);
        parallel_loop();
        OPEN_LOOPS.fetch_sub(1, Relaxed);
        if let Some(start) = outermost {
            SHARED_NANOSECONDS.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        }
    }

    /// Has idle workers look for tasks instead of sleeping: waking one takes tens of microseconds.
    fn keep_awake(&'static self) {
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
