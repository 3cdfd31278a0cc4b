//! A good model when time will run out long before the optimum.
//!
//! The descent takes the worst violators first, and on noisy data those are the wrong labels: stopped early,
//! it can be no better than chance. The optimum of a random subsample is a feasible point that is a good model.
//! So growing subsamples come first, the descent goes on from the last, and the better of the two is kept.

use std::time::Instant;

use super::problem::spread;
use super::{Limits, Problem, Solution, State, Stop, Tolerance, Work, Workspace, solve};
use crate::kernel::{Grams, all, gather};
use crate::runtime::{Job, Result};

const FIRST_SUBSAMPLE: usize = 512;
/// Vector instructions per second, understated so that a limit which could bind is seldom missed.
const SLOW_PACE: f64 = 2e8;
/// A subsample is solved until its gap is this share of the spread of p.
const ROUGH_SHARE: f64 = 0.02;

/// As [`solve`] for a problem whose sums are zero.
pub fn solve_in_time(
    job: Job,
    grams: &Grams,
    problem: &Problem,
    start: (Vec<f64>, Option<&State>),
    tolerance: Tolerance,
    limits: Limits,
    workspace: &mut Workspace,
) -> Result<Solution> {
    let len = problem.samples.len();
    let whole_matrix = (len as f64).powi(2) * grams.double.shape().cost as f64 / 16.0 / SLOW_PACE;
    let is_cold = start.1.is_none() && start.0.iter().all(|&b| b == 0.0);
    let may_bind =
        |deadline: &Instant| deadline.saturating_duration_since(Instant::now()).as_secs_f64() < whole_matrix;
    let Some(deadline) = limits.deadline.filter(may_bind).filter(|_| is_cold && len >= 4 * FIRST_SUBSAMPLE)
    else {
        return solve(job, grams, problem, start, tolerance, limits, workspace);
    };
    let (b, mut work) = subsample_optimum(job, grams, problem, limits, deadline)?;
    let mut modest =
        solve(job, grams, problem, (b, None), tolerance, Limits { max_steps: 0, ..limits }, workspace)?;
    work += modest.work;
    if Instant::now() < deadline {
        let limits = Limits { max_steps: limits.max_steps.saturating_sub(work.steps), ..limits };
        let start = (modest.state.b.clone(), Some(&modest.state));
        let further = solve(job, grams, problem, start, tolerance, limits, workspace)?;
        work += further.work;
        if further.stop != Stop::MaxTime || primal(problem, &further) < primal(problem, &modest) {
            return Ok(Solution { work, ..further });
        }
    }
    modest.stop = Stop::MaxTime;
    Ok(Solution { work, ..modest })
}

/// Doubles a subsample while there is time for it, and for its support vectors' product with all samples.
fn subsample_optimum(
    job: Job,
    grams: &Grams,
    problem: &Problem,
    limits: Limits,
    deadline: Instant,
) -> Result<(Vec<f64>, Work)> {
    let (variables, len) = (&problem.variables, problem.samples.len());
    let mut ranks = all(len);
    fastrand::Rng::with_seed(0).shuffle(&mut ranks);
    let tolerance = Tolerance::Absolute(limits.tol.max(ROUGH_SHARE * spread(job, &variables.g)?));
    let (mut b, mut work, mut workspace) =
        (vec![0.0; variables.len()], Work::default(), Workspace::default());
    for size in (0..).map(|doublings| FIRST_SUBSAMPLE << doublings).take_while(|size| 2 * size <= len) {
        let (started, is_first) = (Instant::now(), size == FIRST_SUBSAMPLE);
        let mut members = all(variables.len());
        members.retain(|&member| (ranks[variables.column[member as usize] as usize] as usize) < size);
        let (part, columns) = variables.part(job, &members, len)?;
        let samples = gather(&problem.samples, &columns);
        let part = Problem { samples, variables: part, sums: [0.0; 2] };
        let max_steps = limits.max_steps.saturating_sub(work.steps);
        let limits =
            Limits { report_rounds: false, max_steps, deadline: (!is_first).then_some(deadline), ..limits };
        let solution =
            solve(job, grams, &part, (gather(&b, &members), None), tolerance, limits, &mut workspace)?;
        work += solution.work;
        if solution.stop != Stop::Converged {
            break;
        }
        members.iter().zip(&solution.state.b).for_each(|(&member, &value)| b[member as usize] = value);
        // Twice the samples take about five times as long, and may have twice the support vectors.
        let (seconds, support) = (started.elapsed().as_secs_f64(), b.iter().filter(|&&b| b != 0.0).count());
        let product = seconds
            * (2.0 * support as f64 * len as f64 / solution.work.kernel_values.max(1) as f64)
                .min(len as f64 / size as f64);
        if 5.0 * seconds + product / 2.0 > deadline.saturating_duration_since(Instant::now()).as_secs_f64() {
            break;
        }
    }
    Ok((b, work))
}

/// |w|^2 / 2 plus the weighted losses. Without bounds, the losses alone decide.
fn primal(problem: &Problem, solution: &Solution) -> f64 {
    let variables = &problem.variables;
    let loss = |variable: usize| {
        let excess = variables.g[variable] - solution.state.outputs[variable] - solution.multipliers[0];
        excess.abs() * variables.room(variable, excess).min(1e100)
    };
    solution.squared_norm / 2.0 + (0..variables.len()).map(loss).sum::<f64>()
}
