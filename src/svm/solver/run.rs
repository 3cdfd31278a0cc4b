//! What all the levels of one solve share: its limits, its counts, and its reason to stop.

use std::time::Instant;

use super::{Extremes, Policy};
use crate::runtime::{Error, Flow, Job, Progress, Result};

/// A margin this small, relative to the kernel's scale and the weights, is lost in rounding.
const LEAST_MARGIN: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Converged,
    MaxIter,
    MaxTime,
    Callback,
    /// float64 cannot bring the gap down to the tolerance.
    Stalled,
    /// Variables have grown until their rounding errors drown the gradient.
    Drowned,
}

#[derive(Clone, Copy)]
pub enum Tolerance {
    Absolute(f64),
    /// A share of half the distance between the two groups' multipliers, which is the nu-SVM's margin.
    OfMargin {
        share: f64,
        mean_weight: f64,
    },
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// In the units of the decision function.
    pub tol: f64,
    pub max_steps: u64,
    pub deadline: Option<Instant>,
    pub cache_bytes: usize,
    pub shrinking: bool,
    pub policy: Policy,
    /// Whether to go on to rounding error once the tolerance is met. For small problems.
    pub polish: bool,
    pub report_rounds: bool,
    /// Whether it is enough to prove the gap within the tolerance, without measuring it or the objective exactly.
    pub proof_only: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Pair steps and Newton steps.
    pub steps: u64,
    pub rounds: u64,
    pub kernel_values: u64,
}

impl std::ops::AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.rounds += other.rounds;
        self.kernel_values += other.kernel_values;
    }
}

pub struct Run<'a> {
    pub job: Job<'a>,
    pub limits: Limits,
    pub tolerance: Tolerance,
    pub work: Work,
    pub stop: Option<Stop>,
    /// The largest diagonal entry met so far.
    pub kernel_scale: f64,
    /// The error in g at which nothing can be trusted.
    pub drowning_noise: f64,
    /// The whole problem's first gap, its latest gap and the one aimed at.
    gaps: Option<[f64; 3]>,
}

impl<'a> Run<'a> {
    /// `spread` is that of p.
    pub fn new(job: Job<'a>, limits: Limits, tolerance: Tolerance, spread: f64) -> Self {
        // Where p is constant, the sums bound the variables.
        let drowning_noise = if spread > 0.0 { 1e-3 * spread.max(limits.tol) } else { f64::INFINITY };
        Self {
            drowning_noise,
            job,
            limits,
            tolerance,
            work: Work::default(),
            stop: None,
            kernel_scale: 0.0,
            gaps: None,
        }
    }

    /// The gap that counts as converged, given each group's multiplier.
    pub fn allowed_gap(&self, multipliers: [f64; 2]) -> f64 {
        match self.tolerance {
            Tolerance::Absolute(gap) => gap,
            Tolerance::OfMargin { share, mean_weight } => {
                let margin = (multipliers[1] - multipliers[0]) / 2.0;
                share * margin.max(LEAST_MARGIN * self.kernel_scale * mean_weight)
            }
        }
    }

    pub fn steps_left(&self) -> u64 {
        self.limits.max_steps.saturating_sub(self.work.steps)
    }

    /// Whether to end early. Time does not end a solve before its first round, which makes a usable model.
    pub fn must_stop(&mut self) -> Result<bool> {
        self.job.check()?;
        if self.steps_left() == 0 {
            self.stop.get_or_insert(Stop::MaxIter);
        } else if self.work.steps > 0
            && self.limits.deadline.is_some_and(|deadline| Instant::now() >= deadline)
        {
            self.stop.get_or_insert(Stop::MaxTime);
        }
        Ok(self.stop.is_some())
    }

    /// Runs `part` with the time that is left over `divisor`. Its running out ends only the part.
    pub fn with_share_of_time<R>(&mut self, divisor: u32, part: impl FnOnce(&mut Self) -> R) -> R {
        let deadline = self.limits.deadline;
        self.limits.deadline = deadline.map(|deadline| {
            let now = Instant::now();
            now + deadline.saturating_duration_since(now) / divisor
        });
        let result = part(self);
        self.limits.deadline = deadline;
        self.stop.take_if(|stop| *stop == Stop::MaxTime);
        result
    }

    pub fn note_whole_problem(&mut self, extremes: [Extremes; 2], target: f64) {
        let gap = Extremes::gap(extremes);
        self.gaps = Some([self.gaps.map_or(gap, |gaps| gaps[0].max(gap)), gap, target]);
    }

    pub fn end_round(&mut self) -> Result<()> {
        self.work.rounds += 1;
        if let (true, Some([first, gap, target])) = (self.limits.report_rounds, self.gaps) {
            let fraction =
                if first > gap { (first / gap).ln() / (first / target.min(gap)).ln() } else { 0.0 };
            if self.job.report(Progress { step: "round", fraction, value: gap })? == Flow::Stop {
                self.stop.get_or_insert(Stop::Callback);
            }
        }
        Ok(())
    }
}

pub fn overflow() -> Error {
    Error::Invalid(
        "The dual coefficients or intercepts are not finite. The kernel's values are too large or undefined \
         on this data, which may need scaling."
            .into(),
    )
}
