//! A time limit on the forms with a nu.
//!
//! Each of their feasible points has a share nu of the samples as support vectors, so the first gradient costs
//! about as much as the whole fit. Where there is no time for that, the model is that of a subsample.

use super::formulation::{Formulation, Machine, Points, Start};
use super::solver::{Limits, Stop, Subsamples, Work, Workspace};
use crate::kernel::{Grams, gather};
use crate::runtime::{Job, Result};

impl Formulation {
    /// As [`Self::train`]. Also returns the points that the machine is about, which may be a subsample.
    pub(super) fn train_in_time(
        self,
        job: Job,
        grams: &Grams,
        points: Points,
        start: Start,
        limits: Limits,
        workspace: &mut Workspace,
    ) -> Result<(Points, Machine)> {
        let (len, mut work) = (points.samples.len(), Work::default());
        let has_nu = !matches!(self, Self::CSvc { .. } | Self::EpsilonSvr { .. });
        if let Some(subsamples) = has_nu.then(|| Subsamples::within(limits, grams, len)).flatten() {
            let mut best = None;
            let has_time = subsamples.grow(&mut work, |size, limits| {
                // A class that the subsample missed could never be predicted.
                let kept = job.filter(len, |at| subsamples.holds(size, at) || at == 0 || at == len - 1)?;
                let part = points.subsample(kept);
                let machine = self.train(job, grams, &part, Start::Cold, limits, workspace)?;
                let (work, is_solved) = (machine.work, machine.stop != Stop::MaxTime);
                if is_solved {
                    best = Some((part, machine));
                }
                Ok((work, is_solved.then_some(0)))
            })?;
            if let Some((part, machine)) = best.filter(|_| !has_time) {
                return Ok((part, Machine { stop: Stop::MaxTime, gap: f64::INFINITY, work, ..machine }));
            }
        }
        let limits = Limits { max_steps: limits.max_steps.saturating_sub(work.steps), ..limits };
        let mut machine = self.train(job, grams, &points, start, limits, workspace)?;
        machine.work += work;
        Ok((points, machine))
    }
}

impl Points {
    fn subsample(&self, kept: Vec<u32>) -> Self {
        Self {
            samples: gather(&self.samples, &kept),
            targets: gather(&self.targets, &kept),
            weights: gather(&self.weights, &kept),
            kept: Some(kept),
        }
    }

    /// Where one of the whole problem's points is among these.
    pub(super) fn position(&self, point: usize) -> Option<usize> {
        self.kept.as_ref().map_or(Some(point), |kept| kept.binary_search(&(point as u32)).ok())
    }
}
