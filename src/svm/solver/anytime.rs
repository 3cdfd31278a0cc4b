//! A good model when time will run out long before the optimum.
//!
//! The descent takes the worst violators first, and on noisy data those are the wrong labels: stopped early,
//! it can be no better than chance. The optimum of a random subsample is a feasible point that is a good model.
//! So growing subsamples come first, the descent goes on from the last, and the better of the two is kept.
//! A warm start takes the subsample's place.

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
    let Some(subsamples) = Subsamples::within(limits, grams, problem.samples.len()) else {
        return solve(job, grams, problem, start, tolerance, limits, workspace);
    };
    let (deadline, mut work) = (subsamples.deadline, Work::default());
    let is_cold = start.1.is_none() && start.0.iter().all(|&b| b == 0.0);
    let start =
        if is_cold { (subsample_optimum(job, grams, problem, &subsamples, &mut work)?, None) } else { start };
    let mut modest =
        solve(job, grams, problem, start, tolerance, Limits { max_steps: 0, ..limits }, workspace)?;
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

/// Nested random subsamples of a problem's points, each twice the last, up to half of them.
pub struct Subsamples {
    ranks: Vec<u32>,
    limits: Limits,
    deadline: Instant,
}

impl Subsamples {
    /// None unless the time limit could bind.
    pub fn within(limits: Limits, grams: &Grams, len: usize) -> Option<Self> {
        let whole_matrix = (len as f64).powi(2) * grams.double.shape().cost as f64 / 16.0 / SLOW_PACE;
        let deadline = limits
            .deadline
            .filter(|&deadline| len >= 4 * FIRST_SUBSAMPLE && seconds_until(deadline) < whole_matrix)?;
        let mut ranks = all(len);
        fastrand::Rng::with_seed(0).shuffle(&mut ranks);
        Some(Self { ranks, limits, deadline })
    }

    pub fn holds(&self, size: usize, point: usize) -> bool {
        (self.ranks[point] as usize) < size
    }

    /// Doubles the size while there is time for it, and for some rows' product with all points. Returns whether
    /// there is time for the whole problem.
    ///
    /// `solve` returns its work and, unless it failed, how many rows that product would have.
    pub fn grow(
        &self,
        work: &mut Work,
        mut solve: impl FnMut(usize, Limits) -> Result<(Work, Option<usize>)>,
    ) -> Result<bool> {
        let len = self.ranks.len();
        for (turn, halvings) in (1..=(len / FIRST_SUBSAMPLE).ilog2()).rev().enumerate() {
            let (size, started, deadline) =
                (len >> halvings, Instant::now(), (turn > 0).then_some(self.deadline));
            let max_steps = self.limits.max_steps.saturating_sub(work.steps);
            let (spent, support) =
                solve(size, Limits { report_rounds: false, max_steps, deadline, ..self.limits })?;
            *work += spent;
            let Some(support) = support else { return Ok(false) };
            // Twice the samples take about five times as long, and may have twice the support vectors.
            let passes = 2.0 * support as f64 * len as f64 / spent.kernel_values.max(1) as f64;
            let product = passes.min(len as f64 / size as f64);
            if started.elapsed().as_secs_f64() * (5.0 + product / 2.0) > seconds_until(self.deadline) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn seconds_until(deadline: Instant) -> f64 {
    deadline.saturating_duration_since(Instant::now()).as_secs_f64()
}

/// The optimum of the largest subsample that there is time for.
fn subsample_optimum(
    job: Job,
    grams: &Grams,
    problem: &Problem,
    subsamples: &Subsamples,
    work: &mut Work,
) -> Result<Vec<f64>> {
    let variables = &problem.variables;
    let tolerance = Tolerance::Absolute(subsamples.limits.tol.max(ROUGH_SHARE * spread(job, &variables.g)?));
    let (mut b, mut workspace) = (vec![0.0; variables.len()], Workspace::default());
    subsamples.grow(work, |size, limits| {
        let members =
            job.filter(variables.len(), |v| subsamples.holds(size, variables.column[v] as usize))?;
        let (part, columns) = variables.part(job, &members, problem.samples.len())?;
        let part = Problem { samples: gather(&problem.samples, &columns), variables: part, sums: [0.0; 2] };
        let Solution { state, stop, work, .. } =
            solve(job, grams, &part, (gather(&b, &members), None), tolerance, limits, &mut workspace)?;
        if stop != Stop::Converged {
            return Ok((work, None));
        }
        members.iter().zip(&state.b).for_each(|(&member, &value)| b[member as usize] = value);
        Ok((work, Some(state.b.iter().filter(|&&b| b != 0.0).count())))
    })?;
    Ok(b)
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
