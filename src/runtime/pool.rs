//! Private thread pools. rayon's global pool would deadlock in a forked child.
//!
//! A pool serves one job at a time. A job that queued behind another would wait for all of it, and for ever
//! if it came from that job's own callback.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Result;

/// How long an idle worker stays awake. It spans the serial stretch between two rounds of a solver.
const LINGER: Duration = Duration::from_micros(600);

/// Further jobs at one time run on their calling threads, which already fill the cores.
const MOST_AT_ONCE: usize = 4;

pub struct Pool {
    pub(super) workers: rayon::ThreadPool,
    process: u32,
    is_lent: AtomicBool,
    is_hosting: AtomicBool,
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

/// The sole use of a pool.
pub struct Loan(pub(super) &'static Pool);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.is_lent.store(false, Release);
    }
}

impl Pool {
    /// None if the calling thread is to do the work.
    pub fn lend(threads: usize) -> Result<Option<Loan>> {
        static POOLS: Mutex<Vec<&'static Pool>> = Mutex::new(Vec::new());
        if threads < 2 {
            return Ok(None);
        }
        let (mut pools, process) = (POOLS.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
        // A forked child inherits the pools without their threads.
        pools.retain(|pool| pool.process == process);
        let mut alike = pools.iter().filter(|pool| pool.threads() == threads);
        let count = alike.clone().count();
        let free = alike.find(|pool| !pool.is_lent.swap(true, Acquire));
        if free.is_some() || count == MOST_AT_ONCE {
            return Ok(free.map(|&pool| Loan(pool)));
        }
        let workers = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("kernelrs-{index}"))
            .build()?;
        let [is_lent, is_hosting, lingering] = [true, false, false].map(AtomicBool::new);
        let pool = Box::leak(Box::new(Self { workers, process, is_lent, is_hosting, lingering }));
        pools.push(pool);
        Ok(Some(Loan(pool)))
    }

    pub fn threads(&self) -> usize {
        self.workers.current_num_threads()
    }

    /// Runs a whole job on the current worker.
    pub(super) fn host<R>(&self, job: impl FnOnce() -> R) -> R {
        self.is_hosting.store(true, Relaxed);
        let result = occupied(job);
        self.is_hosting.store(false, Relaxed);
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
            while self.is_hosting.load(Relaxed) && idle_since.elapsed() < LINGER {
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
