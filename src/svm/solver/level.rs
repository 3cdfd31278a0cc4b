//! Decomposition and shrinking. A level solves working sets until few of its variables can still violate,
//! then hands those to a smaller level of their own, and applies its net change in one product.

use super::dense::{self, Square};
use super::problem::merged;
use super::rows::KernelRows;
use super::run::{Run, Stop};
use super::selection::{self, Freedom, Scan};
use super::{Extremes, Variables, newton};
use crate::kernel::{all, gather};
use crate::matrix::Buffer;
use crate::runtime::Result;
use crate::simd::Real;
use crate::simd::tile::PANEL;
use crate::svm::knob;

/// The whole problem aims this far under the tolerance, so that the certificate usually passes at once.
const AIM: f64 = 0.9;

pub struct Level<'a, T> {
    pub variables: Variables,
    rows: KernelRows<'a, T>,
    freedom: Freedom,
    /// The last working set.
    working: Vec<u32>,
    square: Buffer<T>,
    size: usize,
    /// How much the objective has fallen.
    gain: f64,
    depth: usize,
}

/// What a level is asked to do.
pub enum Goal<'a> {
    /// Meet the run's tolerance. The callback sees each change to b, by column, and returns the gap below
    /// which the errors in g make further work pointless.
    Whole(&'a mut dyn FnMut(&[u32], &[f64]) -> f64),
    Gap(f64),
}

/// Counts rounds in which neither the gap nor the objective gets anywhere.
struct Patience {
    gap: f64,
    gain: f64,
    idle_rounds: usize,
}

impl<'a, T: Real> Level<'a, T> {
    pub fn new(variables: Variables, rows: KernelRows<'a, T>) -> Self {
        let freedom = Freedom::of(&variables);
        let size = knob("q", 256.0) as usize;
        Self {
            variables,
            rows,
            freedom,
            working: Vec::new(),
            square: Buffer::default(),
            size,
            gain: 0.0,
            depth: 0,
        }
    }

    /// Returns whether the goal was met.
    pub fn solve(&mut self, run: &mut Run, start: Option<&[f64]>, mut goal: Goal) -> Result<bool> {
        let (mut floor, mut patience) = (0.0, Patience { gap: f64::INFINITY, gain: 0.0, idle_rounds: 0 });
        let mut next = start.map(|start| (all(start.len()), start.to_vec()));
        loop {
            if let Some((members, values)) = next {
                let (columns, changes) = self.apply(run, &members, &values)?;
                if let Goal::Whole(observe) = &mut goal {
                    floor = observe(&columns, &changes);
                }
            }
            let scan = self.freedom.scan(run.job, &self.variables.g, self.size)?;
            let gap = Extremes::gap(scan.extremes);
            let target = match goal {
                Goal::Gap(target) => target,
                Goal::Whole(_) => {
                    let allowed = AIM * run.allowed_gap(scan.extremes.map(Extremes::middle));
                    run.note_whole_problem(scan.extremes, allowed);
                    allowed.max(floor)
                }
            };
            if gap <= target || run.must_stop()? || self.is_stalled(&mut patience, gap) {
                return Ok(gap <= target);
            }
            next = Some(self.improve(run, &scan, target)?);
        }
    }

    fn is_stalled(&self, patience: &mut Patience, gap: f64) -> bool {
        patience.idle_rounds += 1;
        if gap < 0.9 * patience.gap || self.gain > (1.0 + 1e-4) * patience.gain {
            *patience = Patience { gap: gap.min(patience.gap), gain: self.gain, idle_rounds: 0 };
        }
        !gap.is_finite() || patience.idle_rounds > 12 + 16 * self.freedom.count_free() / self.size
    }

    /// New values for some of the variables.
    fn improve(&mut self, run: &mut Run, scan: &Scan, target: f64) -> Result<(Vec<u32>, Vec<f64>)> {
        let (len, gap) = (self.variables.len(), Extremes::gap(scan.extremes));
        let free = self.freedom.count_free();
        let whole = (knob("whole", 256.0) as usize + (knob("wfree", 1.5) * free as f64) as usize).min(knob("wmax", 2560.0) as usize);
        self.size = (knob("q", 128.0) as usize + (knob("grow", 1.0) * free as f64) as usize).min(knob("qmax", 1024.0) as usize).next_multiple_of(PANEL);
let trace = |what: &str, count: usize, run: &Run| {
            if knob("trace", 0.0) > 0.0 {
                eprintln!(
                    "{}{what} {count} of {len} free {free} gap {gap:.2e} steps {} values {}M",
                    "  ".repeat(self.depth),
                    run.work.steps,
                    run.work.kernel_values / 1000000
                );
            }
        };
        if len <= whole || run.limits.polish {
            trace("all", len, run);
            return self.solve_set(run, all(len), target, 0.0);
        }
        if run.limits.shrinking {
            let active =
                self.freedom.active(run.job, &self.variables.g, scan.extremes, knob("slack", 0.0) * gap)?;
            let count = selection::count(&active);
            let target = target.max(gap / knob("child", 50.0));
            if count <= whole {
                trace("active", count, run);
                return self.solve_set(run, selection::members(active.into_iter()), target, 0.0);
            } else if count as f64 <= knob("shrink", 0.5) * len as f64 {
                trace("child", count, run);
                return self.solve_smaller_level(run, selection::members(active.into_iter()), target);
            }
        }
        if run.limits.shrinking && knob("ratio", 8.0) > 0.0 {
    let newcomers = ((len as f64 / knob("ratio", 8.0)) as usize).max((knob("perfree", 1.0) * free as f64) as usize);
    if (free + newcomers) as f64 <= knob("most", 0.5) * len as f64 && free + newcomers > knob("least", 2.0) as usize * self.size {
        let mut members = self.freedom.free();
        members.extend(self.freedom.scan(run.job, &self.variables.g, (newcomers as f64 * knob("spread", 1.0)) as usize)?.worst(newcomers, target));
        members.sort_unstable();
        members.dedup();
        trace("rank", members.len(), run);
        return self.solve_smaller_level(run, members, target.max(gap * knob("rshare", 0.4)));
    }
}

        let mut members = std::mem::take(&mut self.working);
        members.retain(|&member| self.variables.is_free(member as usize));
        let kept = (self.size as f64 * knob("keep", 0.75)) as usize;
        if members.len() > kept {
            fastrand::Rng::with_seed(run.work.rounds).shuffle(&mut members);
            members.truncate(kept);
        }
        members.extend(scan.worst(self.size - members.len(), target));
        members.sort_unstable();
        members.dedup();
        trace("set", members.len(), run);
        self.working.clone_from(&members);
        self.solve_set(run, members, target, knob("inner", 0.3))
    }

    fn solve_set(
        &mut self,
        run: &mut Run,
        members: Vec<u32>,
        target: f64,
        share: f64,
    ) -> Result<(Vec<u32>, Vec<f64>)> {
        let (mut set, stride) = (self.variables.subset(&members), members.len().next_multiple_of(PANEL));
        let values = self.square.at_least(members.len() * stride)?;
        self.rows.write_block(run, &set.column, values, stride)?;
        let square = Square::new(values, stride, &set)?;
        let start = run.limits.polish.then(|| set.clone());
        dense::solve(run, square, &mut set, target, share)?;
        if let (Some(Variables { mut b, g, .. }), None) = (start, run.stop) {
            set.g = g;
            square.catch_up(&mut set, &mut b);
            newton::polish(run, square, &mut set)?;
        }
        if dense::drowned(square, &set) {
            run.stop.get_or_insert(Stop::Unbounded);
        }
        run.end_round()?;
        Ok((members, set.b))
    }

    fn solve_smaller_level(
        &mut self,
        run: &mut Run,
        members: Vec<u32>,
        target: f64,
    ) -> Result<(Vec<u32>, Vec<f64>)> {
        let mut variables = self.variables.subset(&members);
        let kept = variables.renumber_columns(self.rows.samples.len());
        let freedom = Freedom::of(&variables);
        let mut likely = gather(&variables.column, &freedom.free());
        likely.sort_unstable();
        likely.dedup();
        let rows = self.rows.subset(run.job, &kept, &likely)?;
        let square = std::mem::take(&mut self.square);
        let mut smaller = Self {
            variables,
            rows,
            freedom,
            working: Vec::new(),
            square,
            size: self.size,
            gain: 0.0,
            depth: self.depth + 1,
        };
        smaller.solve(run, None, Goal::Gap(target))?;
        (self.square, self.size) = (smaller.square, smaller.size);
        Ok((members, smaller.variables.b))
    }

    /// Sets some variables and updates every g. Returns the columns that changed, and by how much.
    fn apply(&mut self, run: &mut Run, members: &[u32], values: &[f64]) -> Result<(Vec<u32>, Vec<f64>)> {
        let variables = &mut self.variables;
        // The variable, its change and its g before.
        let mut moves = Vec::new();
        for (member, &value) in members.iter().map(|&member| member as usize).zip(values) {
            let change = value - std::mem::replace(&mut variables.b[member], value);
            if change != 0.0 {
                moves.push((member, change, variables.g[member]));
                variables.g[member] -= variables.shift_of(member) * change;
                self.freedom.update(variables, member);
            }
        }
        let by_column = moves.iter().map(|&(member, change, _)| (variables.column[member], change));
        let (columns, changes) = merged(by_column);
        variables.subtract_by_column(self.rows.samples.len(), |target| {
            self.rows.subtract(run, &columns, &changes, target)
        })?;
        self.gain += moves
            .iter()
            .map(|&(member, change, before)| change * before.midpoint(variables.g[member]))
            .sum::<f64>()
            .max(0.0);
        Ok((columns, changes))
    }
}
