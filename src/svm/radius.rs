//! The smallest ball around some samples in feature space: R^2 = max p'diag(K) - p'Kp, p on the simplex.

use super::solver::{Limits, Problem, Tolerance, Variables, Workspace, solve};
use super::train::{Settings, Source};
use crate::ensure;
use crate::kernel::all;
use crate::runtime::{Job, Result};

/// R^2 and p, for the kernel with `shift` added to its `diagonal`. The tolerance is relative to that sum.
pub fn enclosing_ball(
    job: Job,
    source: Source,
    diagonal: &[f64],
    shift: &[f64],
    settings: Settings,
) -> Result<(f64, Vec<f64>)> {
    let len = diagonal.len();
    ensure!(len > 0 && shift.len() == len, "the diagonal and its shift do not match");
    source.check(job, len)?;
    let g: Vec<f64> = diagonal.iter().zip(shift).map(|(value, shift)| value.midpoint(*shift)).collect();
    let tol = settings.tol * g.iter().fold(0.0, |largest, value| value.max(largest));
    let limits = Limits { tol, ..settings.limits(len) };
    let (b, lower, upper) = (vec![0.0; len], vec![0.0; len].into(), vec![1.0; len].into());
    let variables =
        Variables { b, g, lower, upper, shift: shift.to_vec().into(), column: all(len).into(), split: len };
    let problem = Problem { samples: all(len), variables, sums: [1.0, 0.0] };
    let (grams, start) =
        (source.grams_for(job, &problem.samples, false, limits.polish)?, (problem.feasible(&[]), None));
    let ball =
        solve(job, &grams, &problem, start, Tolerance::Absolute(tol), limits, &mut Workspace::default())?;
    Ok(((-2.0 * ball.objective).max(0.0), ball.state.b))
}
