//! A time limit on the forms with a nu.
//!
//! Each of their feasible points has a share nu of the samples as support vectors, so the first gradient costs
//! about as much as the whole fit. Where there is no time for that, the model is that of a subsample.

use super::formulation::{Formulation, Machine, Points, Start};
use super::solver::{Limits, Stop, Subsamples, Work, Workspace};
use crate::kernel::{Grams, gather};
use crate::runtime::{Job, Result};

impl Formulation {
    /// As [`Self::train`]. Also returns the points, of which those left out have lost their weight.
    pub(super) fn train_in_time(
        self,
        job: Job,
        grams: &Grams,
        mut points: Points,
        start: Start,
        limits: Limits,
        workspace: &mut Workspace,
    ) -> Result<(Points, Machine)> {
        let (len, mut work) = (points.samples.len(), Work::default());
        let has_nu = !matches!(self, Self::CSvc { .. } | Self::EpsilonSvr { .. });
        let Some(subsamples) = has_nu.then(|| Subsamples::within(limits, grams, len)).flatten() else {
            let machine = self.train(job, grams, &points, start, limits, workspace)?;
            return Ok((points, machine));
        };
        // A class that the subsample missed could never be predicted.
        let holds =
            |size: usize, point: usize| subsamples.holds(size, point) || point == 0 || point == len - 1;
        let mut best = vec![0.0; len];
        let size = subsamples.grow(&mut work, |size, limits| {
            let kept = job.filter(len, |point| holds(size, point))?;
            let (samples, targets) = (gather(&points.samples, &kept), gather(&points.targets, &kept));
            let part = Points { samples, targets, weights: gather(&points.weights, &kept) };
            let machine = self.train(job, grams, &part, Start::Cold, limits, workspace)?;
            if machine.stop == Stop::MaxTime {
                return Ok((machine.work, None));
            }
            kept.iter().zip(&machine.coefficients).for_each(|(&point, &value)| best[point as usize] = value);
            Ok((machine.work, Some(machine.coefficients.iter().filter(|&&value| value != 0.0).count())))
        })?;
        let limits = Limits { max_steps: limits.max_steps.saturating_sub(work.steps), ..limits };
        let mut machine = match size {
            None => self.train(job, grams, &points, start, limits, workspace)?,
            Some(size) => {
                job.update(&mut points.weights, |point, weight| *weight *= f64::from(holds(size, point)))?;
                let (start, limits) = (
                    Start::Guess { coefficients: &best, bound: self.bound() },
                    Limits { deadline: None, ..limits },
                );
                let machine = self.train(job, grams, &points, start, limits, workspace)?;
                Machine { stop: Stop::MaxTime, gap: f64::INFINITY, ..machine }
            }
        };
        machine.work += work;
        Ok((points, machine))
    }
}
