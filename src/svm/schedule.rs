//! The order in which a fit's pairs of classes are solved, and the time and the start that each gets.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::assembly::{Pair, Support};
use super::class_blocks::ClassBlocks;
use super::coefficient_row;
use super::formulation::Start;
use super::solver::{Limits, Stop, Work, Workspace};
use super::train::{Training, WarmStart};
use crate::kernel::Grams;
use crate::matrix::Buffer;
use crate::runtime::{Flow, Job, Progress, Result};

struct Schedule<'a> {
    training: &'a Training<'a>,
    warm: Option<WarmStart<'a>>,
    /// Each sample's position in the warm start's support.
    position_of: Vec<u32>,
    finished: AtomicUsize,
    /// By a callback.
    stopped: AtomicBool,
}

/// A subsample's model has no gap on the whole problem, and is no point from which to go on.
fn is_pending(pair: &Option<Pair>) -> bool {
    pair.as_ref().is_none_or(|pair| pair.outcome.stop == Stop::MaxTime && pair.outcome.gap.is_finite())
}

/// Pairs run side by side, and threads that run out of pairs join in on the last ones.
///
/// Under a time limit each pair first gets a fair share, so that none goes untrained, and those that need
/// more resume with what is left.
pub(super) fn solve_all(job: Job, training: &Training, warm: Option<WarmStart>) -> Result<Vec<Pair>> {
    let mut position_of = vec![u32::MAX; if warm.is_some() { training.set.targets.len() } else { 0 }];
    for (position, &sample) in (0..).zip(warm.as_ref().map_or(&[][..], |warm| warm.support)) {
        position_of.get_mut(sample as usize).into_iter().for_each(|slot| *slot = position);
    }
    let warm = warm.map(|warm| WarmStart { coefficients: warm.coefficients.reborrow(), ..warm });
    let schedule = Schedule { training, warm, position_of, finished: 0.into(), stopped: false.into() };
    let mut solved: Vec<Option<Pair>> = training.problems.iter().map(|_| None).collect();
    let pilots = training.pilots();
    schedule.pass(job, &mut solved, &|index| pilots.contains(&index), None)?;
    let blocks = training.class_blocks(job, &solved)?;
    schedule.pass(job, &mut solved, &|index| !pilots.contains(&index), blocks.as_ref())?;
    while solved.iter().any(is_pending) && schedule.has_time() {
        schedule.pass(job, &mut solved, &|_| true, blocks.as_ref())?;
    }
    Ok(solved.into_iter().flatten().collect())
}

impl Schedule<'_> {
    fn has_time(&self) -> bool {
        !self.stopped.load(Relaxed)
            && self.training.limits.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    /// Gives a turn to each pending pair that is `chosen`.
    fn pass(
        &self,
        job: Job,
        solved: &mut [Option<Pair>],
        chosen: &dyn Fn(usize) -> bool,
        blocks: Option<&ClassBlocks>,
    ) -> Result<()> {
        let (training, whole) = (self.training, self.training.limits);
        let mut pending: Vec<_> =
            solved.iter_mut().enumerate().filter(|(_, pair)| is_pending(pair)).collect();
        let count = pending.len();
        pending.retain(|&(index, _)| chosen(index));
        let cache_bytes = whole
            .cache_bytes
            .saturating_sub(blocks.map_or(0, |blocks| blocks.bytes().div_ceil(job.threads())));
        let scratch = <(Workspace, Buffer<f64>)>::default;
        job.for_each_with(
            pending.into_iter().enumerate(),
            scratch,
            |(workspace, memory), (turn, (index, slot))| {
                let (now, share) = (Instant::now(), (job.threads() as f64 / (count - turn) as f64).min(1.0));
                let deadline = whole
                    .deadline
                    .map(|deadline| now + deadline.saturating_duration_since(now).mul_f64(share));
                let deadline = if self.stopped.load(Relaxed) { Some(now) } else { deadline };
                let (guess, earlier) = match slot.take() {
                    Some(pair) => {
                        (Some((pair.support, training.settings.formulation.bound())), pair.outcome.work)
                    }
                    None => (self.warm_support(&training.problems[index]), Work::default()),
                };
                let max_steps = whole.max_steps.saturating_sub(earlier.steps);
                let limits = Limits { deadline, max_steps, cache_bytes, ..whole };
                let stored = match blocks {
                    Some(blocks) if self.has_time() => blocks.pair(job, index, memory)?,
                    _ => None,
                };
                let grams = stored.as_ref().unwrap_or(&training.grams);
                let pair = slot.insert(training.solve(job, (index, grams), guess, limits, workspace)?);
                pair.outcome.work += earlier;
                self.report(job, pair)
            },
        )
    }

    fn report(&self, job: Job, Pair { outcome, .. }: &mut Pair) -> Result<()> {
        let stopped = self.stopped.load(Relaxed);
        if stopped && outcome.stop == Stop::MaxTime {
            outcome.stop = Stop::Callback;
        } else if !stopped && outcome.stop != Stop::MaxTime {
            let fraction =
                (self.finished.fetch_add(1, Relaxed) + 1) as f64 / self.training.problems.len() as f64;
            let progress = Progress { step: "pair", fraction, value: outcome.gap };
            self.stopped
                .fetch_or(outcome.stop == Stop::Callback || job.report(progress)? == Flow::Stop, Relaxed);
        }
        Ok(())
    }

    fn warm_support(&self, classes: &[usize]) -> Option<(Support, f64)> {
        let WarmStart { coefficients, bound, .. } = self.warm.as_ref()?;
        let support = classes.iter().zip(classes.iter().rev()).map(|(&class, &other)| {
            let row = coefficient_row(class, other);
            let known = |&sample: &u32| {
                Some((sample, *coefficients.get((row, self.position_of[sample as usize] as usize))?))
            };
            let members = self.training.classes[class].members.iter();
            members.filter_map(known).filter(|known| known.1.is_finite()).collect()
        });
        Some((support.collect(), *bound))
    }
}

impl Training<'_> {
    fn solve(
        &self,
        job: Job,
        (index, grams): (usize, &Grams),
        guess: Option<(Support, f64)>,
        limits: Limits,
        workspace: &mut Workspace,
    ) -> Result<Pair> {
        let (formulation, classes) = (self.settings.formulation, &self.problems[index]);
        let points = self.points(job, classes)?;
        let guess = guess.map(|(guess, bound)| {
            let mut coefficients = vec![0.0; points.samples.len()];
            for (members, known) in self.members(classes).zip(guess) {
                let mut known = known.iter().peekable();
                members.for_each(|(sample, point)| {
                    coefficients[point] +=
                        known.next_if(|known| known.0 == sample).map_or(0.0, |known| known.1)
                });
            }
            (coefficients, bound)
        });
        let start = guess
            .as_ref()
            .map_or(Start::Cold, |(coefficients, bound)| Start::Guess { coefficients, bound: *bound });
        let (points, machine) = formulation.train_in_time(job, grams, points, start, limits, workspace)?;
        self.finish(job, (index, grams), (formulation, &points, &machine), limits, workspace)
    }
}
