//! One call into the core: its threads, and its link to the thread that made the call.
//!
//! All parallel loops go through [`Job`]. Callers cut work into pieces by shape alone, so that the
//! number of threads never changes a result.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::pool::{Loan, occupied};
use super::{Error, Pool, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A finished step of a long job.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// What finished, such as "round" or "pair".
    pub step: &'static str,
    /// The estimated share of the job that is done.
    pub fraction: f64,
    /// What the job is driving down: a gap or a loss.
    pub value: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// End early, with a usable result.
    Stop,
}

/// The caller's side of a job. Its methods run on the calling thread, and an error cancels the job.
pub trait Supervisor: Sync {
    /// Called about fifty times a second.
    fn poll(&self) -> Result<()> {
        Ok(())
    }

    fn wants_progress(&self) -> bool {
        false
    }

    fn progress(&self, _progress: Progress) -> Result<Flow> {
        Ok(Flow::Continue)
    }
}

pub struct Unsupervised;

impl Supervisor for Unsupervised {}

type Report = (Progress, mpsc::Sender<Flow>);

#[derive(Clone, Copy)]
enum Link<'a> {
    Detached,
    SameThread { supervisor: &'a dyn Supervisor, last_poll: &'a Mutex<Option<Instant>> },
    OtherThread { cancelled: &'a AtomicBool, reports: Option<&'a mpsc::Sender<Report>> },
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub(super) pool: Option<&'static Pool>,
    link: Link<'a>,
}

/// Runs `work` in the pool while this thread supervises it, or on this thread if there is no pool.
pub fn run<R: Send>(
    loan: Option<Loan>,
    supervisor: &dyn Supervisor,
    work: impl FnOnce(Job) -> Result<R> + Send,
) -> Result<R> {
    let (mut work, mut result) = (Some(work), Err(Error::Cancelled));
    run_erased(loan.as_ref().map(|loan| loan.0), supervisor, &mut |job| {
        if let Some(work) = work.take() {
            result = work(job);
        }
    })?;
    result
}

fn run_erased(
    pool: Option<&'static Pool>,
    supervisor: &dyn Supervisor,
    work: &mut (dyn FnMut(Job) + Send),
) -> Result<()> {
    let Some(pool) = pool else {
        work(Job { pool: None, link: Link::SameThread { supervisor, last_poll: &Mutex::new(None) } });
        return Ok(());
    };
    let (cancelled, wants_progress) = (&AtomicBool::new(false), supervisor.wants_progress());
    let (sender, reports) = mpsc::channel();
    pool.rearm();
    pool.workers.in_place_scope(|scope| {
        scope.spawn(move |_| {
            let link = Link::OtherThread { cancelled, reports: wants_progress.then_some(&sender) };
            pool.host(|| work(Job { pool: Some(pool), link }));
        });
        supervise(supervisor, reports).inspect_err(|_| cancelled.store(true, Relaxed))
    })
}

/// Returns when the job drops its end of the channel.
fn supervise(supervisor: &dyn Supervisor, reports: mpsc::Receiver<Report>) -> Result<()> {
    loop {
        match reports.recv_timeout(POLL_INTERVAL) {
            Ok((progress, reply)) => drop(reply.send(supervisor.progress(progress)?)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        supervisor.poll()?;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Job<'_> {
    /// A job on the current thread that nobody watches.
    pub const SERIAL: Job<'static> = Job { pool: None, link: Link::Detached };

    pub fn threads(self) -> usize {
        self.pool.map_or(1, Pool::threads)
    }

    /// The same job, kept on the current thread unless a step is large enough to share.
    pub fn shared_if(self, large_enough: bool) -> Self {
        Self { pool: self.pool.filter(|_| large_enough), ..self }
    }

    /// Fails once the job is cancelled. Long serial loops call this every millisecond or so.
    pub fn check(self) -> Result<()> {
        match self.link {
            Link::OtherThread { cancelled, .. } if cancelled.load(Relaxed) => Err(Error::Cancelled),
            Link::SameThread { supervisor, last_poll } => {
                let now = Instant::now();
                if now - *lock(last_poll).get_or_insert(now) < POLL_INTERVAL {
                    return Ok(());
                }
                *lock(last_poll) = Some(now);
                supervisor.poll()
            }
            _ => Ok(()),
        }
    }

    /// Tells the caller, if it listens, and waits for its answer.
    pub fn report(self, progress: Progress) -> Result<Flow> {
        match self.link {
            Link::SameThread { supervisor, .. } if supervisor.wants_progress() => {
                supervisor.progress(progress)
            }
            Link::OtherThread { reports: Some(reports), .. } => {
                let (reply, answer) = mpsc::channel();
                reports.send((progress, reply)).map_err(|_| Error::Cancelled)?;
                answer.recv().map_err(|_| Error::Cancelled)
            }
            _ => Ok(Flow::Continue),
        }
    }

    /// Runs `task` on every item, in any order, checking for cancellation before each.
    pub fn for_each<I>(
        self,
        items: impl Iterator<Item = I> + Send,
        task: impl Fn(I) -> Result<()> + Sync,
    ) -> Result<()> {
        self.for_each_with(items, || (), |(), item| task(item))
    }

    /// As [`Self::for_each`], with scratch space that each thread makes once.
    pub fn for_each_with<I, Scratch>(
        self,
        items: impl Iterator<Item = I> + Send,
        scratch: impl Fn() -> Scratch + Sync,
        task: impl Fn(&mut Scratch, I) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = self.threads().min(items.size_hint().1.unwrap_or(usize::MAX));
        let (queue, failure) = (Mutex::new(Some(items)), Mutex::new(None));
        let next = || lock(&queue).as_mut()?.next();
        self.on_threads(threads, &|| {
            let mut space = None;
            while let Some(item) = next() {
                if let Err(error) = self.check().and_then(|()| task(space.get_or_insert_with(&scratch), item))
                {
                    *lock(&queue) = None;
                    lock(&failure).get_or_insert(error);
                }
            }
        });
        lock(&failure).take().map_or(Ok(()), Err)
    }

    /// The results of `task` on every item, in the items' order.
    pub fn map<I, R: Send>(
        self,
        items: impl ExactSizeIterator<Item = I> + Send,
        task: impl Fn(I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let mut results: Vec<Option<R>> = std::iter::repeat_with(|| None).take(items.len()).collect();
        self.for_each(items.zip(&mut results), |(item, result)| {
            *result = Some(task(item)?);
            Ok(())
        })?;
        Ok(results.into_iter().flatten().collect())
    }

    fn on_threads(self, threads: usize, drain: &(dyn Fn() + Sync)) {
        match self.pool {
            Some(pool) if threads > 1 => pool.share(|| {
                pool.workers.in_place_scope(|scope| {
                    for _ in 1..threads {
                        scope.spawn(|_| occupied(drain));
                    }
                    drain();
                });
            }),
            _ => drain(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_keeps_order_in_nested_loops() {
        for threads in [1, 2, 5] {
            let pool = Pool::lend(threads).unwrap();
            let sums = run(pool, &Unsupervised, |job| {
                job.map(0..40_usize, |i| Ok(job.map(0..i, Ok)?.iter().sum::<usize>()))
            });
            assert_eq!(sums.unwrap(), (0..40).map(|i| (0..i).sum()).collect::<Vec<usize>>());
        }
    }

    #[test]
    fn the_supervisors_error_ends_an_endless_job() {
        struct Impatient;
        impl Supervisor for Impatient {
            fn poll(&self) -> Result<()> {
                Err(Error::Invalid("enough".into()))
            }
        }
        for pool in [None, Pool::lend(2).unwrap()] {
            let result = run(pool, &Impatient, |job| job.for_each(std::iter::repeat(()), Ok));
            assert_eq!(result.unwrap_err().to_string(), "enough");
        }
    }

    #[test]
    fn reports_are_answered_on_the_calling_thread() {
        struct StopsAtHalf(std::thread::ThreadId);
        impl Supervisor for StopsAtHalf {
            fn wants_progress(&self) -> bool {
                true
            }
            fn progress(&self, progress: Progress) -> Result<Flow> {
                assert_eq!(std::thread::current().id(), self.0);
                Ok(if progress.fraction < 0.5 { Flow::Continue } else { Flow::Stop })
            }
        }
        let flows = run(Pool::lend(2).unwrap(), &StopsAtHalf(std::thread::current().id()), |job| {
            job.map([0.1, 0.9].into_iter(), |fraction| {
                job.report(Progress { step: "", fraction, value: 0.0 })
            })
        });
        assert_eq!(flows.unwrap(), [Flow::Continue, Flow::Stop]);
    }
}
