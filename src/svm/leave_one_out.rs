//! Exact leave-one-out: a refit from the full solution, for each sample whose removal could matter.
//!
//! With the cost C, a solution that stays feasible without a sample stays optimal, and a free variable pins its
//! intercept. A sample's loss can only grow as its weight falls, so one on the wrong side stays there.

use super::formulation::{Formulation, Machine, Points, Start};
use super::solver::{Limits, Stop, Workspace};
use super::storing::Reuse;
use super::train::{Fit, Settings, Training, TrainingSet};
use crate::kernel::{Columns, Window, pieces};
use crate::runtime::{Job, Result};

/// A pair's decision value at a sample, under the fit without that sample.
pub struct HeldOut {
    pub sample: u32,
    pub pair: u32,
    pub decision: f64,
    pub converged: bool,
}

/// The full fit, and the decision values that may differ from its own: in value, or if `signs_only` in sign.
pub fn leave_one_out(
    job: Job,
    set: &TrainingSet,
    settings: Settings,
    signs_only: bool,
) -> Result<(Fit, Vec<HeldOut>)> {
    let (mut training, formulation) = (Training::new(job, set, settings)?, settings.formulation);
    training.store_kernel(job, settings.cache_bytes, Reuse::Refits)?;
    let cache_bytes = training.limits.cache_bytes.min(settings.cache_bytes / job.threads());
    let (grams, limits) = (&training.grams, Limits { report_rounds: false, cache_bytes, ..training.limits });
    let (mut pairs, mut held_out, mut workspace) = (Vec::new(), Vec::new(), Workspace::default());
    for (pair, classes) in training.problems.iter().enumerate() {
        let points = training.points(job, classes)?;
        let full = formulation.train(job, grams, &points, Start::Cold, limits, &mut workspace)?;
        pairs.push(training.finish(
            job,
            (pair, &training.grams),
            (formulation, &points, &full),
            limits,
            &mut workspace,
        )?);
        let (needs_refit, mut cases) = (doubt(formulation, &points, &full, signs_only), Vec::new());
        for (sample, point) in training.members(classes).flatten() {
            let left = points.weights[point] - set.weight(sample as usize);
            if needs_refit(point, left) {
                cases.push((
                    point,
                    left,
                    HeldOut { sample, pair: pair as u32, decision: 0.0, converged: true },
                ));
            }
        }
        // Identical samples of equal weight share a refit.
        cases.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let (columns, strip) = (grams.double.columns(job, &points.samples)?, grams.double.shape().strip);
        let (twins, alone) = (cases.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)), job.shared_if(false));
        job.for_each_with(twins, Workspace::default, |workspace, twins| {
            let (point, mut fewer) = (twins[0].0, points.clone());
            fewer.weights[point] = twins[0].1;
            let limits = Limits { proof_only: true, ..limits };
            let machine = formulation.train(alone, grams, &fewer, Start::From(&full), limits, workspace)?;
            let decision = exact_decision(alone, (&*columns, strip), &machine, points.samples[point])?;
            for (.., case) in twins {
                (case.decision, case.converged) = (decision, machine.stop == Stop::Converged);
            }
            Ok(())
        })?;
        held_out.extend(cases.into_iter().map(|case| case.2));
    }
    Ok((training.assemble(job, pairs)?, held_out))
}

/// Says whether a point needs a refit, given the weight that it has left.
fn doubt(
    formulation: Formulation,
    points: &Points,
    full: &Machine,
    signs_only: bool,
) -> impl Fn(usize, f64) -> bool {
    let bound = formulation.bound();
    let is_free = move |point: usize, weight: f64| {
        let size = full.coefficients[point].abs();
        size > 0.0 && size < bound * weight * (1.0 - 1e-9)
    };
    let is_pinned = (0..points.samples.len()).any(|point| is_free(point, points.weights[point]));
    move |point, left| {
        let squared = match formulation {
            Formulation::CSvc { squared, .. } => squared,
            Formulation::EpsilonSvr { .. } => false,
            // The sums that nu fixes change with every sample.
            _ => return true,
        };
        let is_idle = full.coefficients[point] == 0.0 || (!squared && is_free(point, left));
        let error = full.gap + full.state.as_ref().map_or(0.0, |state| state.errors[point]);
        let is_wrong = formulation.is_classifier() && points.targets[point] * full.decision(point) < -error;
        !(is_pinned && (is_idle || (signs_only && is_wrong)))
    }
}

/// In float64, unlike the solver's own outputs.
fn exact_decision(
    job: Job,
    (columns, strip): (&dyn Columns<f64>, usize),
    machine: &Machine,
    sample: u32,
) -> Result<f64> {
    let (row, mut values, mut sum) = (columns.rows(job, &[sample])?, vec![0.0; strip], 0.0);
    for columns in pieces(0..machine.coefficients.len(), strip) {
        row.fill(Window { rows: 0..1, columns: columns.clone(), out: &mut values, stride: strip })?;
        sum += machine.coefficients[columns].iter().zip(&values).map(|(b, k)| b * k).sum::<f64>();
    }
    Ok(sum / machine.scale + machine.intercept)
}
