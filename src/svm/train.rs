//! A whole fit: one machine, or one for each pair of classes.

use std::time::{Duration, Instant};

use ndarray::ArrayView2;

use super::classes::{Class, classes};
use super::formulation::{Formulation, Points};
use super::model::Coefficients;
use super::pairs;
use super::schedule::solve_all;
use super::solver::{Limits, Policy, Stop, Work};
use crate::kernel::{Callback, Grams, Kernel, Shape};
use crate::matrix::Samples;
use crate::runtime::{Job, Result, joined, leave_room};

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
    training.assemble(job, solve_all(job, &training, warm)?)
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
}
