//! A whole fit: one machine, or one for each pair of classes.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ndarray::ArrayView2;

use super::assembly::{Pair, Support};
use super::classes::{Class, classes};
use super::formulation::{Formulation, Points, Start};
use super::model::Coefficients;
use super::solver::{Limits, Policy, Stop, Work, Workspace};
use super::{coefficient_row, pairs};
use crate::kernel::{Callback, Grams, Kernel, Shape};
use crate::matrix::Samples;
use crate::runtime::{Flow, Job, Progress, Result, joined, leave_room};

/// Up to this many distinct samples are solved in float64, to rounding error.
const SMALL: usize = 256;
/// About what is kept for each ordered pair of classes.
const PAIR_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Computed(&'a Kernel, Samples<'a>),
    Precomputed(Samples<'a>),
    Callback(&'a Callback<'a>),
}

pub struct TrainingSet<'a> {
    pub source: Source<'a>,
    /// Class numbers, regression targets, or anything constant for one class.
    pub targets: &'a [f64],
    /// None is negative.
    pub weights: &'a [f64],
    /// One per class, or a single one unless classifying.
    pub class_weights: &'a [f64],
}

impl TrainingSet<'_> {
    pub(super) fn n_classes(&self) -> usize {
        self.class_weights.len()
    }

    pub(super) fn label(&self, sample: usize) -> usize {
        if self.n_classes() == 1 { 0 } else { self.targets[sample] as usize }
    }

    pub(super) fn weight(&self, sample: usize) -> f64 {
        self.weights[sample] * self.class_weights[self.label(sample)]
    }
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub formulation: Formulation,
    pub tol: f64,
    pub shrinking: bool,
    pub policy: Policy,
    pub cache_bytes: usize,
    /// For each pair of classes.
    pub max_steps: u64,
    pub max_time: Option<Duration>,
    /// Seeds the folds on which probabilities are calibrated. None for no probabilities.
    pub probability_seed: Option<u64>,
}

impl Settings {
    /// scikit-learn's defaults.
    pub fn new(formulation: Formulation) -> Self {
        Self {
            formulation,
            tol: 1e-3,
            shrinking: true,
            policy: Policy::Auto,
            cache_bytes: 200 << 20,
            max_steps: u64::MAX,
            max_time: None,
            probability_seed: None,
        }
    }

    /// For one problem on some distinct samples, with the clock started now.
    pub(super) fn limits(&self, n_points: usize) -> Limits {
        Limits {
            tol: self.tol,
            max_steps: self.max_steps,
            deadline: self.max_time.and_then(|time| Instant::now().checked_add(time)),
            cache_bytes: self.cache_bytes,
            shrinking: self.shrinking,
            policy: self.policy,
            polish: n_points <= SMALL,
            report_rounds: false,
            proof_only: false,
        }
    }
}

/// An earlier fit's support and coefficients. Any values are safe: they only guide the start.
pub struct WarmStart<'a> {
    pub support: &'a [u32],
    pub coefficients: ArrayView2<'a, f64>,
    /// That fit's [`Formulation::bound`].
    pub bound: f64,
}

/// How the solve for one pair of classes went.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub gap: f64,
    pub objective: f64,
    pub margin: f64,
    pub stop: Stop,
    pub work: Work,
}

impl Outcome {
    /// A subsample's model has no gap on the whole problem, and is no point from which to go on.
    fn can_resume(&self) -> bool {
        self.stop == Stop::MaxTime && self.gap.is_finite()
    }
}

pub struct Fit {
    /// By class, then by row.
    pub support: Vec<u32>,
    pub coefficients: Coefficients,
    pub outcomes: Vec<Outcome>,
}

pub(super) struct Training<'a> {
    pub set: &'a TrainingSet<'a>,
    pub settings: Settings,
    pub grams: Grams<'a>,
    pub classes: Vec<Class>,
    /// The classes of each machine.
    pub problems: Vec<Vec<usize>>,
    pub limits: Limits,
}

pub fn train(job: Job, set: &TrainingSet, settings: Settings, warm: Option<WarmStart>) -> Result<Fit> {
    let training = Training::new(job, set, settings)?;
    training.assemble(job, training.solve_all(job, warm)?)
}

impl<'a> Source<'a> {
    /// `wants_single` sees the float64 matrix, and says whether to try float32 too.
    pub(super) fn grams(
        self,
        job: Job,
        sums_to_zero: bool,
        wants_single: impl Fn(Shape) -> bool,
    ) -> Result<Grams<'a>> {
        match self {
            Self::Computed(kernel, samples) => {
                Grams::computed(job, kernel, samples, sums_to_zero, &wants_single)
            }
            Self::Precomputed(matrix) => Grams::precomputed(job, matrix, &wants_single),
            Self::Callback(callback) => Ok(Grams::callback(callback)),
        }
    }
}

impl<'a> Training<'a> {
    pub fn new(job: Job, set: &'a TrainingSet<'a>, settings: Settings) -> Result<Self> {
        leave_room(set.n_classes().saturating_pow(2).saturating_mul(PAIR_BYTES))?;
        let classes = classes(job, set, settings.formulation)?;
        let problems: Vec<Vec<usize>> = if set.n_classes() == 1 {
            vec![vec![0]]
        } else {
            pairs(set.n_classes()).map(|(i, j)| vec![i, j]).collect()
        };
        let samples = joined(classes.iter().map(|class| &class.distinct))?;
        let limits = Limits {
            cache_bytes: settings.cache_bytes / job.threads().min(problems.len()),
            report_rounds: problems.len() == 1,
            proof_only: false,
            ..settings.limits(samples.len())
        };
        let grams =
            set.source.grams_for(job, &samples, settings.formulation.sums_to_zero(), limits.polish)?;
        Ok(Self { set, settings, grams, classes, problems, limits })
    }

    /// Pairs run side by side, and threads that run out of pairs join in on the last ones.
    ///
    /// Under a time limit each pair first gets a fair share, so that none goes untrained, and those that need
    /// more resume with what is left.
    fn solve_all(&self, job: Job, warm: Option<WarmStart>) -> Result<Vec<Pair>> {
        let problems = &self.problems;
        let mut position_of = vec![u32::MAX; if warm.is_some() { self.set.targets.len() } else { 0 }];
        for (position, &sample) in (0..).zip(warm.as_ref().map_or(&[][..], |warm| warm.support)) {
            position_of.get_mut(sample as usize).into_iter().for_each(|slot| *slot = position);
        }
        let warm_support = |classes: &[usize]| {
            let coefficients = warm.as_ref()?.coefficients;
            let support = classes.iter().zip(classes.iter().rev()).map(|(&class, &other)| {
                let row = coefficient_row(class, other);
                let known = |&sample: &u32| {
                    Some((sample, *coefficients.get((row, position_of[sample as usize] as usize))?))
                };
                self.classes[class]
                    .members
                    .iter()
                    .filter_map(known)
                    .filter(|known| known.1.is_finite())
                    .collect()
            });
            Some((support.collect(), warm.as_ref()?.bound))
        };
        let (finished, stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
        let mut solved: Vec<Option<Pair>> = problems.iter().map(|_| None).collect();
        loop {
            let is_pending = |pair: &Option<Pair>| pair.as_ref().is_none_or(|pair| pair.outcome.can_resume());
            let pending: Vec<_> =
                solved.iter_mut().enumerate().filter(|(_, pair)| is_pending(pair)).collect();
            let count = pending.len();
            job.for_each_with(
                pending.into_iter().enumerate(),
                Workspace::default,
                |workspace, (turn, (index, slot))| {
                    let (now, share) =
                        (Instant::now(), (job.threads() as f64 / (count - turn) as f64).min(1.0));
                    let deadline = self
                        .limits
                        .deadline
                        .map(|deadline| now + deadline.saturating_duration_since(now).mul_f64(share));
                    let deadline = if stopped.load(Relaxed) { Some(now) } else { deadline };
                    let (guess, earlier) = match slot.take() {
                        Some(pair) => {
                            (Some((pair.support, self.settings.formulation.bound())), pair.outcome.work)
                        }
                        None => (warm_support(&problems[index]), Work::default()),
                    };
                    let limits = Limits {
                        deadline,
                        max_steps: self.limits.max_steps.saturating_sub(earlier.steps),
                        ..self.limits
                    };
                    let pair = slot.insert(self.solve(job, index, guess, limits, workspace)?);
                    pair.outcome.work += earlier;
                    if stopped.load(Relaxed) && pair.outcome.stop == Stop::MaxTime {
                        pair.outcome.stop = Stop::Callback;
                    } else if pair.outcome.stop != Stop::MaxTime && !stopped.load(Relaxed) {
                        let fraction = (finished.fetch_add(1, Relaxed) + 1) as f64 / problems.len() as f64;
                        let progress = Progress { step: "pair", fraction, value: pair.outcome.gap };
                        stopped.fetch_or(
                            pair.outcome.stop == Stop::Callback || job.report(progress)? == Flow::Stop,
                            Relaxed,
                        );
                    }
                    Ok(())
                },
            )?;
            if !solved.iter().any(is_pending)
                || stopped.load(Relaxed)
                || self.limits.deadline.is_none_or(|deadline| Instant::now() >= deadline)
            {
                return Ok(solved.into_iter().flatten().collect());
            }
        }
    }

    /// Each member of the classes with the position of its point, class after class.
    pub fn members<'b>(
        &'b self,
        classes: &'b [usize],
    ) -> impl Iterator<Item = impl Iterator<Item = (u32, usize)>> {
        classes.iter().scan(0, |offset, &class| {
            let (class, first) = (&self.classes[class], *offset);
            *offset += class.distinct.len();
            Some(
                class
                    .members
                    .iter()
                    .zip(&class.points)
                    .map(move |(&sample, &point)| (sample, first + point as usize)),
            )
        })
    }

    /// As [`Self::members`] for those whose point passes a test.
    pub fn members_where(
        &self,
        job: Job,
        classes: &[usize],
        test: impl Fn(u32, usize) -> bool + Sync,
    ) -> Result<Vec<Vec<(u32, usize)>>> {
        let mut first = 0;
        let chosen = classes.iter().map(|&class| {
            let Class { members, points, distinct, .. } = &self.classes[class];
            let member = move |member: usize| (members[member], first + points[member] as usize);
            first += distinct.len();
            let chosen = job.filter(members.len(), |index| test(member(index).0, member(index).1))?;
            job.collect(chosen.len(), |index| member(chosen[index] as usize))
        });
        chosen.collect()
    }

    pub fn points(&self, job: Job, classes: &[usize]) -> Result<Points> {
        let samples = joined(classes.iter().map(|&class| &self.classes[class].distinct))?;
        let positives = self.classes[classes[0]].distinct.len();
        let targets = match self.settings.formulation.is_classifier() {
            true => job.collect(samples.len(), |point| if point < positives { 1.0 } else { -1.0 }),
            false => job.gather(self.set.targets, &samples),
        }?;
        let mut weights = job.collect(samples.len(), |point| self.set.weight(samples[point] as usize))?;
        let repeats = self.members_where(job, classes, |sample, point| samples[point] != sample)?;
        for (sample, point) in repeats.into_iter().flatten() {
            weights[point] += self.set.weight(sample as usize);
        }
        Ok(Points { samples, targets, weights, kept: None })
    }

    fn solve(
        &self,
        job: Job,
        index: usize,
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
        let (points, machine) =
            formulation.train_in_time(job, &self.grams, points, start, limits, workspace)?;
        self.finish(job, index, (formulation, &points, &machine), limits, workspace)
    }
}
