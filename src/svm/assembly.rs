//! From solved machines to a model: calibration, each sample's coefficient, and LIBSVM's layout.

use std::time::Instant;

use ndarray::Array2;

use super::coefficient_row;
use super::formulation::{Formulation, Machine, Points, Start};
use super::model::Coefficients;
use super::probability::Sigmoid;
use super::solver::{Limits, Stop, Workspace};
use super::train::{Fit, Outcome, Source, Training};
use crate::kernel::Grams;
use crate::runtime::{Job, Result};

const FOLDS: usize = 5;

/// For each class of a pair, the members that have a coefficient.
pub type Support = Vec<Vec<(u32, f64)>>;

/// A machine with the problem that it solves.
pub type Solved<'a> = (Formulation, &'a Points, &'a Machine);

/// What is kept of a pair's machine.
pub struct Pair {
    pub support: Support,
    intercept: f64,
    sigmoid: Option<Sigmoid>,
    pub outcome: Outcome,
}

impl Training<'_> {
    /// Calibrates a machine, if that is wanted, and keeps what a model needs of it.
    pub fn finish(
        &self,
        job: Job,
        (index, grams): (usize, &Grams),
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
        let calibration =
            seed.map(|seed| self.calibrate(job, (classes, grams), solved, seed, limits, workspace));
        let (sigmoid, timed_out) = calibration.transpose()?.unzip();
        if stop == Stop::Converged && timed_out == Some(true) {
            outcome.stop = Stop::MaxTime;
        }
        Ok(Pair { support: self.shares(job, classes, solved)?, intercept, sigmoid, outcome })
    }

    /// Hands each point's coefficient back to its identical members: in turn, each up to its own bound, or in
    /// proportion to their weights where the loss is squared and that is the only optimum.
    fn shares(&self, job: Job, classes: &[usize], (formulation, points, machine): Solved) -> Result<Support> {
        let supporting = |point| points.position(point).filter(|&point| machine.coefficients[point] != 0.0);
        let members = self.members_where(job, classes, |_, point| supporting(point).is_some())?;
        let mut left = job.collect(points.samples.len(), |point| machine.coefficients[point].abs())?;
        let mut share = |(sample, point): (u32, usize)| {
            let point = supporting(point)?;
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
        Ok(members.into_iter().map(|members| members.into_iter().filter_map(&mut share).collect()).collect())
    }

    /// Fits a sigmoid to decision values from stratified folds. Each fold starts from the full solution, with
    /// its held-out members as variables of no weight, whose gradient is then their decision value.
    /// Also returns whether time ran out.
    fn calibrate(
        &self,
        job: Job,
        (classes, grams): (&[usize], &Grams),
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
            let class = class.filter_map(|(sample, point)| Some((sample, points.position(point)?)));
            members.extend(class.filter(|&(_, point)| points.weights[point] > 0.0));
            rng.shuffle(&mut members[first..]);
        }
        // A callback's stop leaves the folds one round each.
        let deadline = if full.stop == Stop::Callback { Some(Instant::now()) } else { limits.deadline };
        let limits = Limits { report_rounds: false, proof_only: true, deadline, ..limits };
        let folds = (0..FOLDS).map(|fold| {
            let mut weights = vec![0.0; points.samples.len()];
            for (_, &(sample, point)) in
                members.iter().enumerate().filter(|(position, _)| position % FOLDS != fold)
            {
                weights[point] += self.set.weight(sample as usize);
            }
            let points = Points { weights, ..points.clone() };
            formulation.train(job, grams, &points, Start::From(full), limits, workspace)
        });
        let folds = folds.collect::<Result<Vec<_>>>()?;
        let decisions: Vec<f64> = members
            .iter()
            .enumerate()
            .map(|(position, &(_, point))| folds[position % FOLDS].decision(point))
            .collect();
        let (first, second) =
            decisions.split_at(members.partition_point(|&(_, point)| points.targets[point] > 0.0));
        Ok((Sigmoid::fit(first, second), folds.iter().any(|fold| fold.stop == Stop::MaxTime)))
    }

    pub fn assemble(&self, job: Job, solved: Vec<Pair>) -> Result<Fit> {
        // Zeros cost nothing until they are touched, and only the support vectors' are.
        let mut position_of = vec![0; self.set.targets.len()];
        let mut by_class = vec![Vec::new(); self.classes.len()];
        for &(sample, _) in solved.iter().flat_map(|pair| pair.support.iter().flatten()) {
            if std::mem::replace(&mut position_of[sample as usize], 1_u32) == 0 {
                by_class[self.set.label(sample as usize)].push(sample);
            }
        }
        by_class.iter_mut().for_each(|samples| samples.sort_unstable());
        let (support, counts) = (by_class.concat(), by_class.iter().map(Vec::len).collect());
        (0..).zip(&support).for_each(|(position, &sample)| position_of[sample as usize] = position);
        let shape = ((self.set.n_classes() - 1).max(1), support.len());
        let mut by_row = vec![Vec::new(); shape.0];
        for (classes, pair) in self.problems.iter().zip(&solved) {
            for ((&class, &other), support) in classes.iter().zip(classes.iter().rev()).zip(&pair.support) {
                by_row[coefficient_row(class, other)].push(support);
            }
        }
        let mut values = job.collect(shape.0 * shape.1, |_| 0.0)?;
        job.for_each(values.chunks_mut(shape.1.max(1)).zip(by_row), |(row, supports)| {
            for &(sample, coefficient) in supports.into_iter().flatten() {
                row[position_of[sample as usize] as usize] = coefficient;
            }
            Ok(())
        })?;
        let values = Array2::from_shape_vec(shape, values).expect("the length follows from the shape");
        let intercepts = solved.iter().map(|pair| pair.intercept).collect();
        let sigmoids = solved.iter().filter_map(|pair| pair.sigmoid).collect();
        let mut coefficients = Coefficients { counts, values, intercepts, sigmoids };
        if let (Some(centre), Source::Computed(_, samples)) = (&self.grams.centre, self.set.source) {
            coefficients.undo_centring(centre, samples, &support)?;
        }
        coefficients.check()?;
        Ok(Fit { support, coefficients, outcomes: solved.iter().map(|pair| pair.outcome).collect() })
    }
}
