//! Several fits on one training set and kernel, each starting from the last (DeCoste and Wagstaff 2000).

use super::classes::check_weights;
use super::formulation::{Formulation, Machine, Points, Start};
use super::solver::{Limits, Stop, Workspace, Workspaces};
use super::storing::Reuse;
use super::train::{Fit, Settings, Training, TrainingSet};
use crate::ensure;
use crate::runtime::{Job, Result};

/// Fewer solves may never ask for most of the kernel matrix.
const LEAST_TO_STORE: usize = 3;

/// One fit for each formulation, which replaces that of `settings`. Neighbours should be alike, C ascending.
///
/// The kernel must be positive semidefinite, or the optimum would depend on the start. Each fit is proved to
/// meet the tolerance, but its gap and objective are only as exact as float32.
pub fn train_path(
    job: Job,
    set: &TrainingSet,
    settings: Settings,
    formulations: &[Formulation],
    workspaces: &Workspaces,
) -> Result<Vec<Fit>> {
    let kind = std::mem::discriminant(&settings.formulation);
    ensure!(
        formulations.iter().all(|other| std::mem::discriminant(other) == kind),
        "a path has one kind of SVM"
    );
    let mut training = Training::new(job, set, settings)?;
    formulations.iter().try_for_each(|&formulation| check_weights(formulation, set, &training.classes))?;
    if formulations.len() >= LEAST_TO_STORE {
        training.store_kernel(job, settings.cache_bytes, Reuse::Path)?;
    }
    let paths = job.map(training.problems.iter().enumerate(), |(index, classes)| {
        let solve_all = |workspace: &mut Workspace| {
            let (points, limits) =
                (training.points(job, classes)?, Limits { proof_only: true, ..training.limits });
            let (mut last, mut pairs) = (None::<(Formulation, Machine)>, Vec::new());
            for &formulation in formulations {
                let seed = last.take().filter(|last| last.1.stop == Stop::Converged);
                let seed = seed.map(|(earlier, machine)| rescaled(machine, &points, earlier, formulation));
                let start = seed.as_ref().map_or(Start::Cold, Start::From);
                let machine = formulation.train(job, &training.grams, &points, start, limits, workspace)?;
                pairs.push(training.finish(
                    job,
                    (index, &training.grams),
                    (formulation, &points, &machine),
                    limits,
                    workspace,
                )?);
                last = Some((formulation, machine));
            }
            Ok(pairs.into_iter())
        };
        workspaces.lend(|workspace| workspace.keeping_rows(solve_all))
    });
    let mut paths = paths?;
    formulations
        .iter()
        .map(|_| training.assemble(job, paths.iter_mut().filter_map(Iterator::next).collect()))
        .collect()
}

fn rescaled(mut machine: Machine, points: &Points, from: Formulation, to: Formulation) -> Machine {
    let ratio = to.follow_ratio(points, &machine.coefficients, from.bound());
    if let Some((state, ratio)) = machine.state.as_mut().zip(ratio) {
        for values in [&mut state.b, &mut state.outputs, &mut state.errors] {
            values.iter_mut().for_each(|value| *value *= ratio);
        }
    }
    machine
}
