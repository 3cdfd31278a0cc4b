//! A whole fit: one machine, or one for each pair of classes, gathered in LIBSVM's layout.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ndarray::{Array2, ArrayView2};

use super::classes::{Class, classes};
use super::formulation::{Formulation, Machine, Points, Start};
use super::model::{Coefficients, linear_weights};
use super::probability::Sigmoid;
use super::solver::{Limits, Policy, Stop, Work, Workspace};
use super::{coefficient_row, pairs};
use crate::kernel::{Callback, Grams, Kernel, gather};
use crate::matrix::Samples;
use crate::runtime::{Flow, Job, Progress, Result};

/// Up to this many distinct samples are solved in float64, to rounding error.
const SMALL: usize = 256;
const FOLDS: usize = 5;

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

pub struct Fit {
    /// By class, then by row.
    pub support: Vec<u32>,
    pub coefficients: Coefficients,
    pub outcomes: Vec<Outcome>,
}

/// For each class of a pair, the members that have a coefficient.
type Support = Vec<Vec<(u32, f64)>>;

/// A machine with the problem that it solves.
pub(super) type Solved<'a> = (Formulation, &'a Points, &'a Machine);

/// What is kept of a pair's machine.
pub(super) struct Pair {
    support: Support,
    intercept: f64,
    sigmoid: Option<Sigmoid>,
    outcome: Outcome,
}

pub(super) struct Training<'a> {
    pub set: &'a TrainingSet<'a>,
    settings: Settings,
    pub grams: Grams<'a>,
    pub classes: Vec<Class>,
    /// The classes of each machine.
    pub problems: Vec<Vec<usize>>,
    pub limits: Limits,
}

pub fn train(job: Job, set: &TrainingSet, settings: Settings, warm: Option<WarmStart>) -> Result<Fit> {
    let training = Training::new(job, set, settings)?;
    training.assemble(training.solve_all(job, warm)?)
}

impl<'a> Source<'a> {
    pub(super) fn grams(self, job: Job, sums_to_zero: bool, try_single: bool) -> Result<Grams<'a>> {
        match self {
            Self::Computed(kernel, samples) => {
                Grams::computed(job, kernel, samples, sums_to_zero, try_single)
            }
            Self::Precomputed(matrix) => Ok(Grams::precomputed(matrix)),
            Self::Callback(callback) => Ok(Grams::callback(callback)),
        }
    }
}

impl<'a> Training<'a> {
    pub fn new(job: Job, set: &'a TrainingSet<'a>, settings: Settings) -> Result<Self> {
        let classes = classes(job, set, settings.formulation)?;
        let problems: Vec<Vec<usize>> = if set.n_classes() == 1 {
            vec![vec![0]]
        } else {
            pairs(set.n_classes()).map(|(i, j)| vec![i, j]).collect()
        };
        let limits = Limits {
            cache_bytes: settings.cache_bytes / job.threads().min(problems.len()),
            report_rounds: problems.len() == 1,
            ..settings.limits(classes.iter().map(|class| class.distinct.len()).sum())
        };
        let grams = set.source.grams(job, settings.formulation.sums_to_zero(), !limits.polish)?;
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
            let is_pending =
                |pair: &Option<Pair>| pair.as_ref().is_none_or(|pair| pair.outcome.stop == Stop::MaxTime);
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

    fn summed_weights(&self, len: usize, members: impl Iterator<Item = (u32, usize)>) -> Vec<f64> {
        let mut weights = vec![0.0; len];
        members.for_each(|(sample, point)| weights[point] += self.set.weight(sample as usize));
        weights
    }

    pub fn points(&self, classes: &[usize]) -> Points {
        let samples: Vec<u32> =
            classes.iter().flat_map(|&class| &self.classes[class].distinct).copied().collect();
        let mut targets = gather(self.set.targets, &samples);
        if self.settings.formulation.is_classifier() {
            targets
                .iter_mut()
                .for_each(|target| *target = if *target as usize == classes[0] { 1.0 } else { -1.0 });
        }
        let weights = self.summed_weights(samples.len(), self.members(classes).flatten());
        Points { samples, targets, weights }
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
        let points = self.points(classes);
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
        let machine = formulation.train(job, &self.grams, &points, start, limits, workspace)?;
        self.finish(job, index, (formulation, &points, &machine), limits, workspace)
    }

    /// Calibrates a machine, if that is wanted, and keeps what a model needs of it.
    pub fn finish(
        &self,
        job: Job,
        index: usize,
        solved: Solved,
        limits: Limits,
        workspace: &mut Workspace,
    ) -> Result<Pair> {
        let (formulation, _, &Machine { intercept, gap, objective, margin, stop, work, .. }) = solved;
        let classes = &self.problems[index];
        let mut outcome = Outcome { gap, objective, margin, stop, work };
        let seed = self
            .settings
            .probability_seed
            .filter(|_| formulation.is_classifier())
            .map(|seed| seed.wrapping_add(index as u64));
        let calibration = seed.map(|seed| self.calibrate(job, classes, solved, seed, limits, workspace));
        let (sigmoid, timed_out) = calibration.transpose()?.unzip();
        if stop == Stop::Converged && timed_out == Some(true) {
            outcome.stop = Stop::MaxTime;
        }
        Ok(Pair { support: self.shares(classes, solved), intercept, sigmoid, outcome })
    }

    /// Hands each point's coefficient back to its identical members: in turn, each up to its own bound, or in
    /// proportion to their weights where the loss is squared and that is the only optimum.
    fn shares(&self, classes: &[usize], (formulation, points, machine): Solved) -> Support {
        let mut left: Vec<f64> = machine.coefficients.iter().map(|coefficient| coefficient.abs()).collect();
        let mut share = |(sample, point): (u32, usize)| {
            let (whole, weight) = (machine.coefficients[point], self.set.weight(sample as usize));
            if left[point] <= 1e-12 * whole.abs() {
                return None;
            }
            let most = match formulation {
                Formulation::CSvc { squared: true, .. } => whole.abs() * (weight / points.weights[point]),
                _ => formulation.bound() * weight,
            };
            let taken = if left[point] >= most * (1.0 - 1e-11) { most } else { left[point] };
            left[point] -= taken;
            Some((sample, taken.copysign(whole) / machine.scale))
        };
        self.members(classes).map(|members| members.filter_map(&mut share).collect()).collect()
    }

    /// Fits a sigmoid to decision values from stratified folds. Each fold starts from the full solution, with
    /// its held-out members as variables of no weight, whose gradient is then their decision value.
    /// Also returns whether time ran out.
    fn calibrate(
        &self,
        job: Job,
        classes: &[usize],
        (formulation, points, full): Solved,
        seed: u64,
        limits: Limits,
        workspace: &mut Workspace,
    ) -> Result<(Sigmoid, bool)> {
        if full.state.is_none() {
            return Ok((Sigmoid::CERTAIN, false));
        }
        let (mut rng, mut members) = (fastrand::Rng::with_seed(seed), Vec::new());
        for class in self.members(classes) {
            let first = members.len();
            members.extend(class);
            rng.shuffle(&mut members[first..]);
        }
        // A callback's stop leaves the folds one round each.
        let deadline = if full.stop == Stop::Callback { Some(Instant::now()) } else { limits.deadline };
        let limits = Limits { report_rounds: false, deadline, ..limits };
        let folds = (0..FOLDS).map(|fold| {
            let kept = members
                .iter()
                .enumerate()
                .filter(|(position, _)| position % FOLDS != fold)
                .map(|(_, &member)| member);
            let points =
                Points { weights: self.summed_weights(points.samples.len(), kept), ..points.clone() };
            formulation.train(job, &self.grams, &points, Start::From(full), limits, workspace)
        });
        let folds = folds.collect::<Result<Vec<_>>>()?;
        let decisions: Vec<f64> = members
            .iter()
            .enumerate()
            .map(|(position, &(_, point))| folds[position % FOLDS].decision(point))
            .collect();
        let (first, second) = decisions.split_at(self.classes[classes[0]].members.len());
        Ok((Sigmoid::fit(first, second), folds.iter().any(|fold| fold.stop == Stop::MaxTime)))
    }

    pub fn assemble(&self, solved: Vec<Pair>) -> Result<Fit> {
        let mut position_of = vec![u32::MAX; self.set.targets.len()];
        solved
            .iter()
            .flat_map(|pair| pair.support.iter().flatten())
            .for_each(|&(sample, _)| position_of[sample as usize] = 0);
        let (mut support, mut counts) = (Vec::new(), Vec::new());
        for class in &self.classes {
            let before = support.len();
            support.extend(class.members.iter().filter(|&&sample| position_of[sample as usize] == 0));
            counts.push(support.len() - before);
        }
        (0..).zip(&support).for_each(|(position, &sample)| position_of[sample as usize] = position);
        let mut values = Array2::zeros(((self.set.n_classes() - 1).max(1), support.len()));
        for (classes, pair) in self.problems.iter().zip(&solved) {
            for ((&class, &other), support) in classes.iter().zip(classes.iter().rev()).zip(&pair.support) {
                let mut row = values.row_mut(coefficient_row(class, other));
                support.iter().for_each(|&(sample, coefficient)| {
                    row[position_of[sample as usize] as usize] = coefficient
                });
            }
        }
        let intercepts = solved.iter().map(|pair| pair.intercept).collect();
        let sigmoids = solved.iter().filter_map(|pair| pair.sigmoid).collect();
        let mut coefficients = Coefficients { counts, values, intercepts, sigmoids };
        if let (Some(centre), Source::Computed(_, samples)) = (&self.grams.centre, self.set.source) {
            // From the very weights that will predict, so that their rounding errors cancel the offset too.
            let weights = linear_weights(&coefficients, samples, &support);
            for (intercept, weights) in coefficients.intercepts.iter_mut().zip(weights.columns()) {
                *intercept -= weights.iter().zip(centre).map(|(weight, centre)| weight * centre).sum::<f64>();
            }
        }
        coefficients.check()?;
        Ok(Fit { support, coefficients, outcomes: solved.iter().map(|pair| pair.outcome).collect() })
    }
}
