//! Decomposition and shrinking. A level hands a part of its variables to a working set, or to a smaller level
//! if the part is too large for one, and applies the net change to every g in one product.

use super::dense::{self, Square};
use super::momentum::Momentum;
use super::problem::merged;
use super::rows::KernelRows;
use super::run::Run;
use super::selection::{self, Freedom, Scan};
use super::{Extremes, Policy, Variables, newton};
use crate::kernel::{all, gather};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::tile::PANEL;
use crate::simd::{Real, TAG_BITS};

/// The whole problem aims this far under the tolerance, so that the certificate usually passes at once.
const AIM: f64 = 0.9;
/// A working set has room for the free variables and this many more, up to a size that suits the L2 cache.
const NEWCOMERS: usize = 128;
const USUAL_SET: usize = 1024;
/// A set that holds everything still in play may be this large, since it then needs no second round.
const LARGEST_SET: usize = 2560;
const _: () = assert!(LARGEST_SET <= 1 << TAG_BITS);
/// The share of the gap to which a part is solved: a working set, a level of the worst violators, and a
/// level or set of all that can still violate.
const SET_SHARE: f64 = 0.3;
const WORST_SHARE: f64 = 0.4;
const ACTIVE_SHARE: f64 = 0.02;
/// Sweeps over its free variables after which the whole problem turns to a level with momentum.
const PLAIN_SWEEPS: usize = 3;

pub struct Level<'a, T> {
    pub variables: Variables,
    pub rows: KernelRows<'a, T>,
    pub freedom: Freedom,
    /// The last working set, and memory for its Gram matrix.
    working: Vec<u32>,
    pub square: &'a mut Buffer<u8>,
    /// How much the objective has fallen.
    gain: f64,
    is_whole: bool,
    momentum: Momentum,
}

/// What a level is asked to do.
pub enum Goal<'a> {
    /// Meet the run's tolerance. The callback sees each change to b, by column, and returns the gap below
    /// which the errors in g make further work pointless.
    Whole(&'a mut dyn FnMut(&[u32], &[f64]) -> f64),
    Gap(f64),
}

/// Some variables, ascending, and their new values.
pub type Change = (Vec<u32>, Vec<f64>);

/// Counts rounds in which neither the gap nor the objective gets anywhere.
struct Patience {
    gap: f64,
    gain: f64,
    idle_rounds: usize,
}

/// How a round divides its work, given the number of free variables.
#[derive(Clone, Copy)]
struct Sizes {
    free: usize,
    set: usize,
    whole: usize,
    /// Whether rows are of the kind that is cached, so that moving a variable again is cheap. The route must not
    /// depend on what the cache really holds, since threads divide it.
    cached: bool,
}

impl<'a, T: Real> Level<'a, T> {
    pub fn new(
        job: Job,
        variables: Variables,
        rows: KernelRows<'a, T>,
        square: &'a mut Buffer<u8>,
    ) -> Result<Self> {
        Ok(Self {
            freedom: Freedom::of(job, &variables)?,
            variables,
            rows,
            working: Vec::new(),
            square,
            gain: 0.0,
            is_whole: true,
            momentum: Momentum::default(),
        })
    }

    /// Moves to `start`, if there is one, and descends. Returns whether the goal was met.
    pub fn solve(&mut self, run: &mut Run, start: Option<&[f64]>, mut goal: Goal) -> Result<bool> {
        let (mut floor, mut patience) = (0.0, Patience { gap: f64::INFINITY, gain: 0.0, idle_rounds: 0 });
        let mut next = None;
        if let Some(start) = start {
            let b = &self.variables.b;
            let moved = run.job.filter(b.len(), |variable| b[variable] != start[variable])?;
            let values = run.job.gather(start, &moved)?;
            next = Some((moved, values));
        }
        loop {
            if let Some(change) = next {
                let (columns, changes) = self.apply(run, change)?;
                if let Goal::Whole(observe) = &mut goal {
                    floor = observe(&columns, &changes);
                }
            }
            let sizes = self.sizes(run);
            let scan = self.freedom.scan(run.job, &self.variables.g, sizes.set)?;
            let gap = Extremes::gap(scan.extremes);
            let target = match goal {
                Goal::Gap(target) => target,
                Goal::Whole(_) => {
                    let allowed = AIM * run.allowed_gap(scan.extremes.map(Extremes::middle));
                    run.note_whole_problem(scan.extremes, allowed);
                    // The floor is only an estimate, so a descent always gets one round.
                    allowed.max(if patience.gap.is_finite() { floor } else { 0.0 })
                }
            };
            // A smaller level is there to do at least one round.
            let may_stop = patience.gap.is_finite() || matches!(goal, Goal::Whole(_));
            if gap <= target
                || (may_stop && run.must_stop()?)
                || self.is_stalled(run, &mut patience, gap, sizes)
            {
                return Ok(gap <= target);
            }
            next = Some(self.improve(run, &scan, target, sizes)?);
        }
    }

    fn sizes(&self, run: &Run) -> Sizes {
        let free = self.freedom.count_free();
        // With cached rows, small sets are cheapest until the steps show that the free variables are coupled.
        let cached = self.rows.favours_small_sets() && run.work.steps < 8 * (free + NEWCOMERS) as u64;
        let coupled = if cached { free / 32 } else { free };
        let set = (NEWCOMERS + coupled).min(USUAL_SET).next_multiple_of(PANEL);
        Sizes { free, set, whole: (2 * NEWCOMERS + coupled * 3 / 2).min(LARGEST_SET), cached }
    }

    fn is_stalled(&self, run: &Run, patience: &mut Patience, gap: f64, sizes: Sizes) -> bool {
        patience.idle_rounds += 1;
        // A round can gain in proportion to the share of the variables that it holds.
        let worthwhile = 0.1 * (sizes.set as f64 / self.variables.len() as f64).min(1.0);
        if gap < 0.9 * patience.gap || self.gain - patience.gain > worthwhile * patience.gain.abs() {
            *patience = Patience { gap: gap.min(patience.gap), gain: self.gain, idle_rounds: 0 };
        }
        !gap.is_finite()
            || patience.idle_rounds > run.limits.policy.patience() * (12 + 16 * sizes.free / sizes.set)
    }

    fn improve(&mut self, run: &mut Run, scan: &Scan, target: f64, sizes: Sizes) -> Result<Change> {
        let (len, gap) = (self.variables.len(), Extremes::gap(scan.extremes));
        if run.limits.policy != Policy::Auto && !run.limits.polish {
            return self.improve_by_policy(run, scan, target);
        }
        if len <= sizes.whole || run.limits.polish {
            return self.solve_set(run, all(len), target, 0.0);
        }
        if run.limits.shrinking {
            let active = self.freedom.active(run.job, &self.variables.g, scan.extremes)?;
            let count = selection::count(&active);
            // Where so many are free, each look at the rest costs nearly as much as finishing without it.
            let goes_straight = sizes.cached && 3 * sizes.free >= count;
            let active_target = if goes_straight { target } else { target.max(ACTIVE_SHARE * gap) };
            if count <= sizes.whole {
                return self.solve_set(run, selection::members(run.job, &active)?, active_target, 0.0);
            } else if 2 * count <= len {
                return self.solve_smaller_level(run, selection::members(run.job, &active)?, active_target);
            }
            // Variables move back and forth before they settle, which costs less among fewer columns.
            let newcomers = sizes.free.max(len / 8);
            if !sizes.cached && (2 * sizes.set + 1..=len / 2).contains(&(sizes.free + newcomers)) {
                let scan = self.freedom.scan(run.job, &self.variables.g, newcomers)?;
                let mut chosen = self.freedom.free_set();
                selection::insert(&mut chosen, &scan.worst(run.job, newcomers, target)?);
                let members = selection::members(run.job, &chosen)?;
                return self.solve_smaller_level(run, members, target.max(WORST_SHARE * gap));
            }
        }
        self.improve_by_set(run, scan, target, sizes)
    }

    fn improve_by_set(&mut self, run: &mut Run, scan: &Scan, target: f64, sizes: Sizes) -> Result<Change> {
        let is_beyond = |sets: usize| !sizes.cached && sizes.free > sets * sizes.set;
        if is_beyond(1) {
            self.momentum.visits += sizes.set;
            if self.is_whole && self.momentum.visits >= PLAIN_SWEEPS * sizes.free {
                // Momentum would void the bounds on the errors in g. A smaller level's g is thrown away.
                self.momentum.visits = 0;
                let target = target.max(ACTIVE_SHARE * Extremes::gap(scan.extremes));
                return self.solve_smaller_level(run, all(self.variables.len()), target);
            } else if !self.is_whole
                && self.momentum.visits >= sizes.free + sizes.set
                && let Some((gain, repair)) = self.momentum.push(&mut self.variables)
            {
                (self.gain, self.freedom) = (self.gain + gain, Freedom::of(run.job, &self.variables)?);
                return Ok(repair);
            }
        }
        let mut kept = std::mem::take(&mut self.working);
        kept.retain(|&member| self.variables.is_free(member as usize));
        // Variables that are hardly coupled settle at once, and keeping them would only crowd out violators.
        let most_kept = if sizes.cached || is_beyond(2) { sizes.set / 4 } else { sizes.set * 3 / 4 };
        if kept.len() > most_kept {
            fastrand::Rng::with_seed(run.work.rounds).shuffle(&mut kept);
            kept.truncate(most_kept);
        }
        if is_beyond(2) {
            kept = union(kept, self.neighbourhood(run, scan, sizes.set / 2)?);
        }
        let worst = scan.worst(run.job, sizes.set - kept.len(), target)?;
        self.working = union(kept, worst);
        self.solve_set(run, self.working.clone(), target, SET_SHARE)
    }

    /// The free variables nearest to the worst of them. Near samples are coupled most, and settle only together.
    fn neighbourhood(&mut self, run: &mut Run, scan: &Scan, count: usize) -> Result<Vec<u32>> {
        let (variables, free, middles) =
            (&self.variables, self.freedom.free(), scan.extremes.map(Extremes::middle));
        let violation = |v: u32| (variables.g[v as usize] - middles[variables.group_of(v as usize)]).abs();
        let worst = free.iter().copied().max_by(|&a, &b| violation(a).total_cmp(&violation(b)));
        let mut distances = vec![0.0; self.rows.samples.len()];
        self.rows.subtract(run, &gather(&variables.column, worst.as_slice()), &[1.0], &mut distances)?;
        let mut ranked =
            Vec::from_iter(free.iter().map(|&v| (distances[variables.column[v as usize] as usize], v)));
        ranked.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
        Ok(ranked[..count].iter().map(|&(_, v)| v).collect())
    }

    fn improve_by_policy(&mut self, run: &mut Run, scan: &Scan, target: f64) -> Result<Change> {
        let (policy, gap) = (run.limits.policy, Extremes::gap(scan.extremes));
        if run.limits.shrinking && policy != Policy::Chunking {
            let active = self.freedom.active(run.job, &self.variables.g, scan.extremes)?;
            if (PANEL..=self.variables.len() / 2).contains(&selection::count(&active)) {
                let members = selection::members(run.job, &active)?;
                return self.solve_smaller_level(run, members, target.max(ACTIVE_SHARE * gap));
            }
        }
        self.working = union(policy.select(&self.variables, std::mem::take(&mut self.working)), Vec::new());
        if policy != Policy::Chunking {
            return self.solve_set(run, self.working.clone(), target, 0.0);
        }
        // A chunk outgrows any dense matrix, so it is a problem for the usual route.
        run.limits.policy = Policy::Auto;
        let change = self.solve_smaller_level(run, self.working.clone(), target);
        run.limits.policy = policy;
        change
    }

    fn solve_set(&mut self, run: &mut Run, members: Vec<u32>, target: f64, share: f64) -> Result<Change> {
        let (mut set, stride) =
            (self.variables.subset(run.job, &members)?, members.len().next_multiple_of(PANEL));
        let values = bytemuck::cast_slice_mut(self.square.at_least(members.len() * stride * size_of::<T>())?);
        self.rows.write_block(run, &set.column, values, stride)?;
        let square = Square::new(values, stride, &set)?;
        let start = run.limits.polish.then(|| set.clone());
        dense::solve(run, square, &mut set, target, share)?;
        if let (Some(Variables { mut b, g, .. }), None) = (start, run.stop) {
            set.g = g;
            square.catch_up(&mut set, &mut b);
            newton::polish(run, square, &mut set)?;
        }
        if !dense::check_growth(run, square, &set) {
            set.b = gather(&self.variables.b, &members);
        }
        run.end_round()?;
        Ok((members, set.b))
    }

    pub fn solve_smaller_level(&mut self, run: &mut Run, members: Vec<u32>, target: f64) -> Result<Change> {
        let job = run.job;
        let (variables, kept) = self.variables.part(job, &members, self.rows.samples.len())?;
        let freedom = Freedom::of(job, &variables)?;
        let likely = union(gather(&variables.column, &freedom.free()), Vec::new());
        let repayment = (self.variables.len() / variables.len()).min(8) as u32;
        let rows = self.rows.subset(job, &kept, &likely)?;
        let mut smaller = Level {
            variables,
            rows,
            freedom,
            working: Vec::new(),
            square: self.square,
            gain: 0.0,
            is_whole: false,
            momentum: Momentum::default(),
        };
        // Applying its change here can take several times as long as finding it, and must fit the time too.
        run.with_share_of_time(1 + repayment, |run| smaller.solve(run, None, Goal::Gap(target)))?;
        let (after, touched) = (std::mem::take(&mut smaller.variables.b), smaller.rows.cache_touched());
        drop(smaller);
        self.rows.note_cache_lent(touched);
        let before = &self.variables.b;
        let moved = job.filter(after.len(), |index| after[index] != before[members[index] as usize])?;
        Ok((job.gather(&members, &moved)?, job.gather(&after, &moved)?))
    }

    /// Sets some variables and updates every g. Returns the columns that changed, and by how much.
    pub fn apply(&mut self, run: &mut Run, (members, values): Change) -> Result<(Vec<u32>, Vec<f64>)> {
        let variables = &mut self.variables;
        // The variable, its change and its g before.
        let mut moves = Vec::with_capacity(members.len().min(LARGEST_SET));
        for (member, value) in members.into_iter().map(|member| member as usize).zip(values) {
            let change = value - std::mem::replace(&mut variables.b[member], value);
            if change != 0.0 {
                moves.push((member, change, variables.g[member]));
                variables.g[member] -= variables.shift_of(member) * change;
                self.freedom.update(variables, member);
            }
        }
        let (columns, changes) =
            merged(moves.iter().map(|&(member, change, _)| (variables.column[member], change)));
        variables.subtract_by_column(run.job, self.rows.samples.len(), |target| {
            self.rows.subtract(run, &columns, &changes, target)
        })?;
        let gains =
            moves.iter().map(|&(member, change, before)| change * before.midpoint(variables.g[member]));
        self.gain += gains.sum::<f64>();
        Ok((columns, changes))
    }
}

pub fn union(mut members: Vec<u32>, others: Vec<u32>) -> Vec<u32> {
    members.extend(others);
    members.sort_unstable();
    members.dedup();
    members
}
