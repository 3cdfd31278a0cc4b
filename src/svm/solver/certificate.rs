//! Descends in float32, and proves the result in float64.
//!
//! Every change to b adds to a bound on the error in each g. Only the variables that could be a group's
//! extreme, given that bound, are recomputed from the original input; that makes the gap exact. If it is too
//! wide, the descent goes on from the corrected g, and in float64 once float32 stops helping.

use super::level::{Goal, Level};
use super::problem::{Summary, merged, spread};
use super::product::subtract_exactly;
use super::rows::{KernelRows, cache_size};
use super::run::{Limits, Run, Stop, Tolerance, Work, overflow};
use super::{Extremes, Problem, Route, Variables, Workspace};
use crate::kernel::{Gram, Grams, Single, all};
use crate::runtime::{Job, Result};
use crate::simd::Real;

/// Up to this many support vectors, or under this tolerance, all are recomputed. That makes the objective exact.
const FEW_SUPPORT_VECTORS: usize = 1024;
const TIGHT_TOLERANCE: f64 = 1e-4;
/// Roundings in the sum of a group of rows, and in its weights.
const SUM_ROUGHNESS: f64 = 6.0 * <f32 as Real>::ROUNDING;
/// Descents in one precision that may fail to halve the gap.
const FAILURES: u32 = 2;

/// A point from which another problem on the same variables can start.
#[derive(Clone)]
pub struct State {
    pub b: Vec<f64>,
    /// K b, without the shift.
    pub outputs: Vec<f64>,
    /// Bounds on the errors in the outputs.
    pub errors: Vec<f64>,
}

pub struct Solution {
    pub state: State,
    pub multipliers: [f64; 2],
    pub extremes: [Extremes; 2],
    pub objective: f64,
    /// b'Kb, shift included.
    pub squared_norm: f64,
    pub kernel_scale: f64,
    pub stop: Stop,
    pub work: Work,
}

/// Solves from the feasible point `start`. Knowing K b at a nearby point saves computing it there.
pub fn solve(
    job: Job,
    grams: &Grams,
    problem: &Problem,
    (start, known): (Vec<f64>, Option<&State>),
    tolerance: Tolerance,
    limits: Limits,
    workspace: &mut Workspace,
) -> Result<Solution> {
    let begin = || Descent::new(job, grams, problem, known, tolerance, limits);
    let (mut descent, mut first_move) = (begin()?, Some(&start[..]));
    if let Some(single) = &grams.single {
        descent.in_single(single, first_move.take(), workspace)?;
        if descent.is_over()? {
            return descent.into_solution();
        }
        descent.recompute_all()?;
        // Where float32 was mere noise, the start is the better place to go on from.
        if !(descent.objective()? <= 0.0 || start.iter().any(|&b| b != 0.0)) {
            (descent, first_move) = (Descent { run: descent.run, ..begin()? }, Some(&start[..]));
        }
    }
    if first_move.is_some() || !descent.is_over()? {
        descent.in_double(first_move, workspace)?;
    }
    descent.into_solution()
}

/// Solves from the solution of a problem that differs in a few variables, and leaves every output exact.
/// The outputs of `known` are exact too, unless they have an error, in which case they are computed here.
pub fn resume(
    job: Job,
    grams: &Grams,
    problem: &Problem,
    known: &State,
    route: Route,
    limits: Limits,
    workspace: &mut Workspace,
) -> Result<Solution> {
    let tolerance = Tolerance::Absolute(limits.tol);
    let mut descent = Descent::new(job, grams, problem, Some(known), tolerance, limits)?;
    let mut unknown = all(known.b.len());
    unknown.retain(|&v| known.errors[v as usize] != 0.0);
    descent.recompute(&unknown)?;
    let Variables { b, lower, upper, .. } = &descent.variables;
    let mut strays = (0..b.len()).filter(|&v| (b[v] < lower[v]) | (b[v] > upper[v]));
    let route = match route {
        Route::Path { mover, .. } if strays.any(|v| v != mover) => Route::Descent { nearby: false },
        Route::Within(_) if strays.next().is_some() => Route::Descent { nearby: false },
        route => route,
    };
    let mut guess = None;
    if let Route::Descent { nearby: false } = route {
        let state = State::of(job, problem, descent.variables.clone(), descent.errors.clone())?;
        let start = problem.feasible(&known.b);
        let solved =
            solve(job, grams, problem, (start, Some(&state)), tolerance, limits, &mut Workspace::default())?;
        (descent.run.work, guess) = (solved.work, Some(solved.state.b));
    }
    let rows = KernelRows::new(descent.exact, problem.samples.clone(), &mut []);
    let mut level = Level::new(job, std::mem::take(&mut descent.variables), rows, &mut workspace.square)?;
    let run = &mut descent.run;
    let arrived = match route {
        Route::Path { mover, keys, trail } => level.follow(run, mover, keys, trail)?,
        Route::Within(members) => members.is_empty() || level.solve_within(run, members).map(|()| true)?,
        Route::Descent { .. } => false,
    };
    if !arrived {
        let guess = guess.unwrap_or_else(|| level.variables.b.clone());
        level.settle(run, problem, &guess)?;
    }
    descent.variables = level.variables;
    descent.check_finite()?;
    descent.into_solution()
}

impl State {
    fn of(job: Job, problem: &Problem, variables: Variables, errors: Vec<f64>) -> Result<Self> {
        let (Variables { b, g: mut outputs, .. }, whole) = (variables, &problem.variables);
        job.update(&mut outputs, |v, g| *g = whole.g[v] - *g - whole.shift_of(v) * b[v])?;
        Ok(Self { b, outputs, errors })
    }
}

struct Descent<'a> {
    run: Run<'a>,
    problem: &'a Problem,
    exact: &'a dyn Gram<f64>,
    variables: Variables,
    errors: Vec<f64>,
}

impl<'a> Descent<'a> {
    fn new(
        job: Job<'a>,
        grams: &'a Grams,
        problem: &'a Problem,
        known: Option<&State>,
        tolerance: Tolerance,
        limits: Limits,
    ) -> Result<Self> {
        let (whole, zeros) = (&problem.variables, || job.collect(problem.variables.len(), |_| 0.0));
        let (b, g, errors) = match known {
            None => (zeros()?, job.copy(&whole.g)?, zeros()?),
            Some(State { b, outputs, errors }) => {
                let g = job.collect(b.len(), |v| whole.g[v] - (outputs[v] + whole.shift_of(v) * b[v]))?;
                (job.copy(b)?, g, job.copy(errors)?)
            }
        };
        let run = Run::new(job, limits, tolerance, spread(job, &whole.g)?);
        Ok(Self { run, problem, exact: &*grams.double, variables: whole.at(b, g), errors })
    }

    fn summaries(&self) -> Result<[Summary; 2]> {
        self.variables.summaries(self.run.job, None)
    }

    fn is_optimal(&self, groups: [Summary; 2]) -> bool {
        Extremes::gap(groups.map(|group| group.extremes))
            <= self.run.allowed_gap(groups.map(Summary::multiplier))
    }

    fn is_over(&self) -> Result<bool> {
        Ok(self.run.stop.is_some() || self.is_optimal(self.summaries()?))
    }

    fn objective(&self) -> Result<f64> {
        let (Variables { b, g, .. }, p) = (&self.variables, &self.problem.variables.g);
        Ok(-self.run.job.sum(b.len(), |v| b[v] * g[v].midpoint(p[v]))?)
    }

    fn check_finite(&self) -> Result<()> {
        let g = &self.variables.g;
        if self.run.job.filter(g.len(), |v| !g[v].is_finite())?.is_empty() { Ok(()) } else { Err(overflow()) }
    }

    /// Alternates descents with checks until one passes or they stop helping.
    fn alternate<T: Real>(
        &mut self,
        gram: &dyn Gram<T>,
        workspace: &mut Workspace,
        mut descend: impl FnMut(&mut Self, &mut Level<T>) -> Result<bool>,
        check: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (job, samples) = (self.run.job, self.run.job.copy(&self.problem.samples)?);
        let bytes = cache_size(gram, samples.len(), self.run.limits.cache_bytes) * size_of::<T>();
        let memory = workspace.cache.reserve(bytes)?;
        let rows = KernelRows::new(
            gram,
            samples,
            if memory.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(memory) },
        );
        let mut level = Level::new(job, std::mem::take(&mut self.variables), rows, &mut workspace.square)?;
        level.rows.swap_cache_contents(&mut workspace.kept);
        let (mut best, mut failures) = (f64::INFINITY, 0);
        let mut rounds = || loop {
            let met_goal = descend(self, &mut level)?;
            self.variables = std::mem::take(&mut level.variables);
            check(self)?;
            let groups = self.summaries()?;
            let gap = Extremes::gap(groups.map(|group| group.extremes));
            failures += u32::from(!(met_goal && gap < best / 2.0));
            best = best.min(gap);
            if self.run.stop.is_some() || self.is_optimal(groups) || failures == FAILURES {
                return Ok(());
            }
            level.variables = std::mem::take(&mut self.variables);
        };
        let outcome = rounds();
        level.rows.swap_cache_contents(&mut workspace.kept);
        // An error may have left a smaller level's use of the cache uncounted.
        let touched = if outcome.is_ok() { level.rows.cache_touched() * size_of::<T>() } else { bytes };
        drop(level);
        workspace.cache.note_touched(touched);
        outcome
    }

    fn in_single(
        &mut self,
        single: &Single,
        mut start: Option<&[f64]>,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let samples = &self.problem.samples;
        let precision_of = |column: u32| single.precisions[samples[column as usize] as usize];
        let descend = |descent: &mut Self, level: &mut Level<f32>| {
            let (mut reach, mut rough_reach, mut variance) = (0.0, 0.0, 0.0);
            let mut observe = |columns: &[u32], changes: &[f64]| {
                for (&column, change) in columns.iter().zip(changes) {
                    let precision = precision_of(column);
                    let (moved, roughness) =
                        (change.abs() * precision.magnitude, precision.roughness + SUM_ROUGHNESS);
                    reach += moved;
                    rough_reach += moved * roughness;
                    variance += (moved * precision.magnitude * roughness).powi(2);
                }
                variance.sqrt()
            };
            let met_goal = level.solve(&mut descent.run, start.take(), Goal::Whole(&mut observe))?;
            let column = &level.variables.column[..];
            descent.run.job.update(&mut descent.errors, |variable, error| {
                let precision = precision_of(column[variable]);
                *error += precision.magnitude * (precision.roughness * reach + rough_reach);
            })?;
            Ok(met_goal)
        };
        self.alternate(&*single.gram, workspace, descend, Self::settle_doubts)?;
        self.run.stop.take_if(|stop| *stop == Stop::Drowned);
        Ok(())
    }

    fn in_double(&mut self, mut start: Option<&[f64]>, workspace: &mut Workspace) -> Result<()> {
        // These rows overwrite any that were being kept.
        workspace.kept = None;
        let descend = |descent: &mut Self, level: &mut Level<f64>| {
            level.solve(&mut descent.run, start.take(), Goal::Whole(&mut |_, _| 0.0))
        };
        self.alternate(self.exact, workspace, descend, Self::recompute_all)?;
        self.check_finite()
    }

    /// Recomputes every g that could be an extreme. If the bound fails on any of them, recomputes all.
    fn settle_doubts(&mut self) -> Result<()> {
        let (job, variables, errors) = (self.run.job, &self.variables, &self.errors[..]);
        let Limits { tol, proof_only, .. } = self.run.limits;
        let thresholds = if proof_only {
            // Only a variable that could be further than allowed from the other end can break the proof.
            let allowed = self.run.allowed_gap(self.summaries()?.map(Summary::multiplier));
            let widest = variables.summaries(job, Some((errors, -1.0)))?.map(|group| group.extremes);
            widest.map(|ends| Extremes { rising: ends.falling + allowed, falling: ends.rising - allowed })
        } else {
            variables.summaries(job, Some((errors, 1.0)))?.map(|group| group.extremes)
        };
        let all_support =
            !proof_only && (tol < TIGHT_TOLERANCE || self.support()?.len() <= FEW_SUPPORT_VECTORS);
        let doubtful = job.filter(variables.len(), |v| {
            let (g, ends) = (variables.g[v], thresholds[variables.group_of(v)]);
            let could_matter = (variables.rises(v) & !(g + errors[v] < ends.rising))
                | (variables.falls(v) & !(g - errors[v] > ends.falling));
            (errors[v] != 0.0) & (could_matter | (all_support & (variables.b[v] != 0.0)))
        })?;
        if !self.recompute(&doubtful)? {
            self.recompute_all()?;
        }
        Ok(())
    }

    fn support(&self) -> Result<Vec<u32>> {
        let b = &self.variables.b;
        self.run.job.filter(b.len(), |variable| b[variable] != 0.0)
    }

    fn recompute_all(&mut self) -> Result<()> {
        self.recompute(&self.run.job.indices(self.variables.len())?).map(drop)
    }

    /// Computes g afresh for some variables, in float64. Returns whether each was within its bound.
    fn recompute(&mut self, members: &[u32]) -> Result<bool> {
        if members.is_empty() {
            return Ok(true);
        }
        let (job, support) = (self.run.job, self.support()?);
        let (variables, samples) = (&mut self.variables, &self.problem.samples);
        let (support, weights) =
            merged(support.iter().map(|&v| (variables.column[v as usize], variables.b[v as usize])));
        let (mut part, columns) = self.problem.variables.part(job, members, samples.len())?;
        part.subtract_by_column(job, columns.len(), |target| {
            subtract_exactly(&mut self.run, self.exact, samples, (&support, &weights), &columns, target)
        })?;
        let mut within_bounds = true;
        for (member, g) in members.iter().map(|&member| member as usize).zip(part.g) {
            let g = g - variables.shift_of(member) * variables.b[member];
            within_bounds &= (g - variables.g[member]).abs() <= self.errors[member];
            (variables.g[member], self.errors[member]) = (g, 0.0);
        }
        Ok(within_bounds)
    }

    fn into_solution(self) -> Result<Solution> {
        let groups = self.summaries()?;
        let stop = match self.run.stop {
            Some(Stop::MaxIter) => Stop::MaxIter,
            _ if self.is_optimal(groups) => Stop::Converged,
            stop => stop.unwrap_or(Stop::Stalled),
        };
        let (Variables { b, g, .. }, p) = (&self.variables, &self.problem.variables.g);
        Ok(Solution {
            multipliers: groups.map(Summary::multiplier),
            extremes: groups.map(|group| group.extremes),
            objective: self.objective()?,
            squared_norm: self.run.job.sum(b.len(), |v| b[v] * (p[v] - g[v]))?,
            kernel_scale: self.run.kernel_scale,
            stop,
            work: self.run.work,
            state: State::of(self.run.job, self.problem, self.variables, self.errors)?,
        })
    }
}
