//! Descends in float32, and proves the result in float64.
//!
//! Every change to b adds to a bound on the error in each g. Only the variables that could be a group's
//! extreme, given that bound, are recomputed from the original input; that makes the gap exact. If it is too
//! wide, the descent goes on from the corrected g, and in float64 once float32 stops helping.

use super::cache::Contents;
use super::level::{Goal, Level};
use super::problem::merged;
use super::rows::{KernelRows, Packed, cache_size};
use super::run::{Limits, Run, Stop, Tolerance, Work, overflow};
use super::{Extremes, Problem, Route, Variables};
use crate::kernel::{Gram, Grams, Single, all, gather};
use crate::matrix::Buffer;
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

/// Memory that one solve leaves for the next, since fresh pages cost as much as the values put in them.
#[derive(Default)]
pub struct Workspace {
    cache: Buffer<u8>,
    square: Buffer<u8>,
    /// The float32 rows in `cache`, while they are being kept.
    kept: Option<Contents>,
}

impl Workspace {
    /// Runs solves that all have the same matrix, samples and budget, so that they can share cached rows.
    pub fn keeping_rows<R>(&mut self, solves: impl FnOnce(&mut Self) -> R) -> R {
        self.kept = Some(Contents::default());
        let result = solves(self);
        self.kept = None;
        result
    }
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
    let mut descent = Descent::new(job, grams, problem, known, tolerance, limits);
    descent.start = Some(start);
    if let Some(single) = &grams.single {
        descent.in_single(single, workspace)?;
    }
    if descent.start.is_some() || !descent.is_over() {
        descent.in_double(workspace)?;
    }
    Ok(descent.into_solution())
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
    let mut descent = Descent::new(job, grams, problem, Some(known), tolerance, limits);
    let mut unknown = all(known.b.len());
    unknown.retain(|&v| known.errors[v as usize] != 0.0);
    if !unknown.is_empty() {
        descent.recompute(&unknown)?;
    }
    let Variables { b, lower, upper, .. } = &descent.variables;
    let mut strays = (0..b.len()).filter(|&v| (b[v] < lower[v]) | (b[v] > upper[v]));
    let route = match route {
        Route::Path { mover, .. } if strays.any(|v| v != mover) => Route::Descent { nearby: false },
        Route::Within(_) if strays.next().is_some() => Route::Descent { nearby: false },
        route => route,
    };
    let mut guess = None;
    if let Route::Descent { nearby: false } = route {
        let (state, start) = (descent.state(), problem.feasible(&known.b));
        let solved =
            solve(job, grams, problem, (start, Some(&state)), tolerance, limits, &mut Workspace::default())?;
        (descent.run.work, guess) = (solved.work, Some(solved.state.b));
    }
    let rows = KernelRows::new(descent.exact, problem.samples.clone(), &mut []);
    let mut level = Level::new(std::mem::take(&mut descent.variables), rows, &mut workspace.square);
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
    if descent.variables.g.iter().all(|g| g.is_finite()) {
        Ok(descent.into_solution())
    } else {
        Err(overflow())
    }
}

struct Descent<'a> {
    run: Run<'a>,
    problem: &'a Problem,
    exact: &'a dyn Gram<f64>,
    variables: Variables,
    errors: Vec<f64>,
    /// Where the next descent moves to first.
    start: Option<Vec<f64>>,
}

impl<'a> Descent<'a> {
    fn new(
        job: Job<'a>,
        grams: &'a Grams,
        problem: &'a Problem,
        known: Option<&State>,
        tolerance: Tolerance,
        limits: Limits,
    ) -> Self {
        let mut variables = problem.variables.clone();
        if let Some(known) = known {
            variables.b.clone_from(&known.b);
            for variable in 0..variables.len() {
                variables.g[variable] -=
                    known.outputs[variable] + variables.shift_of(variable) * known.b[variable];
            }
        }
        let errors = known.map_or_else(|| vec![0.0; variables.len()], |known| known.errors.clone());
        let run = Run::new(job, limits, tolerance, &problem.variables.g);
        Self { run, problem, exact: &*grams.double, variables, errors, start: None }
    }

    fn gap(&self) -> f64 {
        Extremes::gap(self.variables.extremes())
    }

    fn has_converged(&self) -> bool {
        self.gap() <= self.run.allowed_gap(self.variables.multipliers())
    }

    fn is_over(&self) -> bool {
        self.run.stop.is_some() || self.has_converged()
    }

    fn objective(&self) -> f64 {
        let terms = self.variables.b.iter().zip(&self.variables.g).zip(&self.problem.variables.g);
        -terms.map(|((b, g), p)| b * g.midpoint(*p)).sum::<f64>()
    }

    /// Alternates descents with checks until one passes or they stop helping.
    fn alternate<T: Real>(
        &mut self,
        gram: &dyn Gram<T>,
        workspace: &mut Workspace,
        mut descend: impl FnMut(&mut Self, &mut Level<T>) -> Result<bool>,
        check: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let samples = self.problem.samples.clone();
        let memory = workspace
            .cache
            .at_least(cache_size(gram, samples.len(), self.run.limits.cache_bytes) * size_of::<T>())?;
        let rows = KernelRows::new(
            gram,
            samples,
            if memory.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(memory) },
        );
        let mut level = Level::new(std::mem::take(&mut self.variables), rows, &mut workspace.square);
        level.rows.swap_cache_contents(&mut workspace.kept);
        let (mut best, mut failures) = (f64::INFINITY, 0);
        loop {
            let met_goal = descend(self, &mut level)?;
            self.variables = std::mem::take(&mut level.variables);

            check(self)?;
            let gap = self.gap();
            failures += u32::from(!(met_goal && gap < best / 2.0));
            best = best.min(gap);
            if self.is_over() || failures == FAILURES {
                level.rows.swap_cache_contents(&mut workspace.kept);
                return Ok(());
            }
            level.variables = std::mem::take(&mut self.variables);
        }
    }

    fn in_single(&mut self, single: &Single, workspace: &mut Workspace) -> Result<()> {
        let precisions = gather(&single.precisions, &self.problem.samples);
        let (fallback, first_errors) = (self.start.clone(), self.errors.clone());
        let origin = (self.variables.b.clone(), self.variables.g.clone());
        let descend = |descent: &mut Self, level: &mut Level<f32>| {
            let (mut reach, mut rough_reach, mut variance) = (0.0, 0.0, 0.0);
            let mut observe = |columns: &[u32], changes: &[f64]| {
                for (&column, change) in columns.iter().zip(changes) {
                    let precision = precisions[column as usize];
                    let (moved, roughness) =
                        (change.abs() * precision.magnitude, precision.roughness + SUM_ROUGHNESS);
                    reach += moved;
                    rough_reach += moved * roughness;
                    variance += (moved * precision.magnitude * roughness).powi(2);
                }
                variance.sqrt()
            };
            let met_goal = level.solve(&mut descent.run, descent.start.take(), Goal::Whole(&mut observe))?;
            for (error, &column) in descent.errors.iter_mut().zip(&level.variables.column) {
                let precision = precisions[column as usize];
                *error += precision.magnitude * (precision.roughness * reach + rough_reach);
            }
            Ok(met_goal)
        };
        self.alternate(&*single.gram, workspace, descend, Self::settle_doubts)?;
        self.run.stop.take_if(|stop| *stop == Stop::Drowned);
        if !self.is_over() {
            self.recompute(&all(self.variables.len()))?;
            // Where float32 was mere noise, the start is the better place to go on from.
            if !(self.objective() <= 0.0 || fallback.iter().flatten().any(|&b| b != 0.0)) {
                (self.variables.b, self.variables.g) = origin;
                (self.start, self.errors) = (fallback, first_errors);
            }
        }
        Ok(())
    }

    fn in_double(&mut self, workspace: &mut Workspace) -> Result<()> {
        // These rows overwrite any that were being kept.
        workspace.kept = None;
        let descend = |descent: &mut Self, level: &mut Level<f64>| {
            level.solve(&mut descent.run, descent.start.take(), Goal::Whole(&mut |_, _| 0.0))
        };
        self.alternate(self.exact, workspace, descend, |descent| {
            descent.recompute(&all(descent.variables.len())).map(drop)
        })?;
        if self.variables.g.iter().all(|g| g.is_finite()) { Ok(()) } else { Err(overflow()) }
    }

    /// Recomputes every g that could be an extreme. If the bound fails on any of them, recomputes all.
    fn settle_doubts(&mut self) -> Result<()> {
        let (variables, errors) = (&self.variables, &self.errors);
        let Limits { tol, proof_only, .. } = self.run.limits;
        let thresholds = if proof_only {
            // Only a variable that could be further than allowed from the other end can break the proof.
            let (widened, allowed) = (
                errors.iter().map(|error| -error).collect::<Vec<_>>(),
                self.run.allowed_gap(variables.multipliers()),
            );
            let widest = variables.sure_extremes(&widened);
            widest.map(|ends| Extremes { rising: ends.falling + allowed, falling: ends.rising - allowed })
        } else {
            variables.sure_extremes(errors)
        };
        let is_few = variables.b.iter().filter(|&&b| b != 0.0).count() <= FEW_SUPPORT_VECTORS;
        let all_support = !proof_only && (is_few || tol < TIGHT_TOLERANCE);
        let mut doubtful = all(variables.len());
        doubtful.retain(|&v| {
            let v = v as usize;
            let (g, ends) = (variables.g[v], thresholds[variables.group_of(v)]);
            let could_matter = (variables.rises(v) & !(g + errors[v] < ends.rising))
                | (variables.falls(v) & !(g - errors[v] > ends.falling));
            (errors[v] != 0.0) & (could_matter | (all_support & (variables.b[v] != 0.0)))
        });
        if !self.recompute(&doubtful)? {
            self.recompute(&all(self.variables.len()))?;
        }
        Ok(())
    }

    /// Computes g afresh for some variables, in float64. Returns whether each was within its bound.
    fn recompute(&mut self, members: &[u32]) -> Result<bool> {
        let (variables, samples) = (&mut self.variables, &self.problem.samples);
        let support = variables.column.iter().zip(&variables.b).filter(|(_, b)| **b != 0.0);
        let (support, weights) = merged(support.map(|(&column, &b)| (column, b)));
        let (support, mut within_bounds) = (gather(samples, &support), true);
        // In parts, so that no float64 copy of the data is ever whole.
        for members in members.chunks((1 << 24) / self.exact.shape().cost.clamp(1, 1 << 12)) {
            let mut part = self.problem.variables.subset(members);
            let columns = gather(samples, &part.renumber_columns(samples.len()));
            let packed = Packed::new(self.run.job, self.exact, &columns)?;
            part.subtract_by_column(columns.len(), |target| {
                packed.subtract(&mut self.run, &support, &weights, target)
            })?;
            for (member, g) in members.iter().map(|&member| member as usize).zip(part.g) {
                let g = g - variables.shift_of(member) * variables.b[member];
                within_bounds &= (g - variables.g[member]).abs() <= self.errors[member];
                (variables.g[member], self.errors[member]) = (g, 0.0);
            }
        }
        Ok(within_bounds)
    }

    fn state(&self) -> State {
        let variables = &self.variables;
        let output =
            |v: usize| self.problem.variables.g[v] - variables.g[v] - variables.shift_of(v) * variables.b[v];
        State {
            b: variables.b.clone(),
            outputs: (0..variables.len()).map(output).collect(),
            errors: self.errors.clone(),
        }
    }

    fn into_solution(self) -> Solution {
        let stop = match self.run.stop {
            Some(Stop::MaxIter) => Stop::MaxIter,
            _ if self.has_converged() => Stop::Converged,
            stop => stop.unwrap_or(Stop::Stalled),
        };
        let (variables, objective) = (&self.variables, self.objective());
        let shifted = |v: usize| self.problem.variables.g[v] - variables.g[v];
        let squared_norm = (0..variables.len()).map(|v| variables.b[v] * shifted(v)).sum();
        Solution {
            multipliers: variables.multipliers(),
            extremes: variables.extremes(),
            objective,
            squared_norm,
            kernel_scale: self.run.kernel_scale,
            stop,
            work: self.run.work,
            state: self.state(),
        }
    }
}
