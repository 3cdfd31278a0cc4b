//! Restores a solution after one sample has joined or left, along its exact path (Cauwenberghs and Poggio 2001).
//!
//! The sample's variable moves, and the free ones follow so that their g stay level. A step ends at the first
//! event: the mover is optimal or at its end, a free variable reaches a bound, or another g reaches the level.
//! Events are watched among the variables near the level. Any other that crosses it then moves in its turn.
//! Degenerate paths are left to the level's own descent, which also has the last word on the gap.

use std::collections::HashMap;

use super::dense::Square;
use super::factor::{Factor, dot};
use super::level::{Goal, Level, union};
use super::newton::ActiveSet;
use super::problem::merged;
use super::product::Packed;
use super::run::Run;
use super::{Extremes, Problem};
use crate::kernel::{all, gather};
use crate::runtime::Result;
use crate::simd::tile::PANEL;
use crate::vectorized;

/// The variables at a bound that are watched for events, and the most free ones worth a dense matrix.
const WATCHED: usize = 256;
const MOST_FREE: usize = 4096;
/// Times that all of g is brought up to date, and movers in each, before the descent takes over.
const ROUNDS: usize = 4;
const MOST_MOVERS: usize = 32;
/// Values that are packed together. Larger buffers take fresh huge pages, which can cost more than the path.
const PART: usize = 1 << 17;

/// The free variables' factor, which one path leaves for the next. It names variables by lasting keys.
#[derive(Default)]
pub struct Trail {
    keys: Vec<u64>,
    factor: Factor,
    lift: f64,
}

/// How a problem of one group gets from an earlier solution to its own.
pub enum Route<'a> {
    /// One variable has joined, or has had its bounds closed to zero. There is a key for each variable.
    Path { mover: usize, keys: &'a [u64], trail: &'a mut Trail },
    /// Only these variables, which ascend, may move.
    Within(Vec<u32>),
    /// The warm-started descent, in float64 if `nearby` and otherwise as for a new problem.
    Descent { nearby: bool },
}

impl Level<'_, f64> {
    /// Moves to the feasible point nearest to `guess`, and descends from there.
    pub(super) fn settle(&mut self, run: &mut Run, problem: &Problem, guess: &[f64]) -> Result<()> {
        self.solve(run, Some(&problem.feasible(guess)), Goal::Gap(run.limits.tol)).map(drop)
    }

    pub(super) fn solve_within(&mut self, run: &mut Run, members: Vec<u32>) -> Result<()> {
        let change = self.solve_smaller_level(run, members, run.limits.tol)?;
        self.apply(run, change).map(drop)
    }

    /// Returns whether the path led to the solution.
    pub(super) fn follow(
        &mut self,
        run: &mut Run,
        mover: usize,
        keys: &[u64],
        trail: &mut Trail,
    ) -> Result<bool> {
        let variables = &mut self.variables;
        let bounds = (variables.lower[mover], variables.upper[mover]);
        variables.set_bounds(mover, (variables.b[mover], variables.b[mover]));
        let (extremes, mut level) = (variables.extremes(), variables.multipliers()[0]);
        variables.set_bounds(mover, bounds);
        if Extremes::gap(extremes) > run.limits.tol {
            return Ok(false);
        }
        // The earlier solution's own violations are carried along, and never grow.
        let slack = [extremes[0].rising - level, level - extremes[0].falling].map(|slack| slack.max(0.0));
        let (mut movers, mut parts) = (vec![mover as u32], Vec::new());
        for round in 0..=ROUNDS {
            let variables = &self.variables;
            let has_left = bounds.0 < bounds.1 || variables.b[mover] == 0.0;
            if has_left && Extremes::gap(variables.extremes()) <= run.limits.tol {
                return Ok(true);
            }
            if round > 0 {
                movers = all(variables.len());
                movers.retain(|&v| {
                    let (v, excess) = (v as usize, variables.g[v as usize] - level);
                    (variables.rises(v) & (excess > slack[0] + 1e-12))
                        | (variables.falls(v) & (-excess > slack[1] + 1e-12))
                });
            }
            let free = self.freedom.free();
            if round == ROUNDS || !(1..=MOST_MOVERS).contains(&movers.len()) || free.len() > MOST_FREE {
                break;
            }
            if parts.is_empty() {
                let (gram, samples) = (self.rows.gram, &self.rows.samples);
                let chunks = samples.chunks((PART / gram.shape().cost).max(4 * PANEL));
                parts = chunks
                    .map(|part| Ok((part.len(), Packed::new(run.job, gram, part)?)))
                    .collect::<Result<_>>()?;
            }
            let watched = self.watched(run, &parts, movers[0], level, free.len() + WATCHED)?;
            let members = union(watched, [free, movers.clone()].concat());
            let (mut set, stride) =
                (self.variables.subset(run.job, &members)?, members.len().next_multiple_of(PANEL));
            let values =
                bytemuck::cast_slice_mut(self.square.at_least(members.len() * stride * size_of::<f64>())?);
            self.rows.write_block(run, &set.column, values, stride)?;
            let square = Square::new(values, stride, &set)?;
            let mut path = Path {
                excess: set.g.iter().map(|g| g - level).collect(),
                waiting: members.iter().map(|member| movers.contains(member)).collect(),
                method: ActiveSet::new(square, &mut set),
                level,
            };
            let keys = gather(keys, &members);
            path.take_up(run, std::mem::take(trail), &keys)?;
            for position in 0..members.len() {
                if path.waiting[position] && !path.carry(run, position)? {
                    return Ok(false);
                }
            }
            let ActiveSet { basis, factor, lift, .. } = path.method;
            (*trail, level) =
                (Trail { keys: basis.iter().map(|&v| keys[v]).collect(), factor, lift }, path.level);
            let (variables, samples) = (&mut self.variables, &self.rows.samples);
            let (moved, changes) = merged(members.iter().zip(set.b).map(|(&member, b)| {
                let change = b - std::mem::replace(&mut variables.b[member as usize], b);
                self.freedom.update(variables, member as usize);
                (samples[member as usize], change)
            }));
            subtract(run, &parts, &moved, &changes, &mut variables.g)?;
        }
        // Rounding in the factor may be what went wrong.
        *trail = Trail::default();
        Ok(false)
    }

    /// The variables likeliest to reach the level: those close to it, the more so if they resemble the mover.
    fn watched(
        &self,
        run: &mut Run,
        parts: &Parts,
        mover: u32,
        level: f64,
        count: usize,
    ) -> Result<Vec<u32>> {
        let (mut row, mut order) = (vec![0.0; self.variables.len()], all(self.variables.len()));
        if count < order.len() {
            subtract(run, parts, &[self.rows.samples[mover as usize]], &[1.0], &mut row)?;
            let floor = 0.05 * row[mover as usize].abs() + f64::MIN_POSITIVE;
            for (value, g) in row.iter_mut().zip(&self.variables.g) {
                *value = (g - level).abs() / (value.abs() + floor);
            }
            order.select_nth_unstable_by_key(count, |&v| row[v as usize].to_bits());
            order.truncate(count);
        }
        Ok(order)
    }
}

/// All columns, in runs of the given lengths.
type Parts<'a> = [(usize, Packed<'a, f64>)];

fn subtract(
    run: &mut Run,
    parts: &Parts,
    samples: &[u32],
    weights: &[f64],
    target: &mut [f64],
) -> Result<()> {
    let mut targets = parts.iter().zip(target.chunks_mut(parts[0].0));
    targets.try_for_each(|((_, part), target)| part.subtract(run, samples, weights, target))
}

struct Path<'a> {
    method: ActiveSet<'a, f64>,
    /// Each g less the level.
    excess: Vec<f64>,
    level: f64,
    /// Movers whose turn is to come.
    waiting: Vec<bool>,
}

impl Path<'_> {
    /// Makes the basis the free variables, keeping what it can of an earlier factor.
    fn take_up(&mut self, run: &Run, Trail { keys: known, factor, lift }: Trail, keys: &[u64]) -> Result<()> {
        let method = &mut self.method;
        let is_free = |v: &usize| method.variables.is_free(*v) && !self.waiting[*v];
        let mut missing: HashMap<u64, usize> =
            (0..keys.len()).filter(is_free).map(|v| (keys[v], v)).collect();
        if !known.is_empty() {
            (method.factor, method.lift) = (factor, lift);
        }
        for key in known {
            match missing.remove(&key) {
                Some(variable) => method.basis.push(variable),
                None => method.factor.remove(method.basis.len()),
            }
        }
        let mut missing: Vec<usize> = missing.into_values().collect();
        missing.sort_unstable();
        method.join_all(run, &missing)
    }

    /// Carries one variable to its optimum, or to zero if its bounds are closed. Returns whether it got there.
    fn carry(&mut self, run: &mut Run, mover: usize) -> Result<bool> {
        let (square, variables) = (self.method.square, &*self.method.variables);
        let leaves = variables.lower[mover] == variables.upper[mover];
        let sign = if leaves { -variables.b[mover].signum() } else { self.excess[mover].signum() };
        let (mut dependent, mut column) = (Vec::new(), self.method.solved_column(mover));
        for _ in 0..4 * square.len + 16 {
            if run.must_stop()? {
                break;
            }
            run.work.steps += 1;
            let method = &mut self.method;
            let mut outside = vec![true; square.len];
            method.basis.iter().for_each(|&member| outside[member] = false);
            // Without a basis nothing can balance the mover, and only the level moves.
            let (mut direction, mut rates, mut level_rate) = (Vec::new(), vec![-sign; square.len], sign);
            let (mut length, mut least_rate, moves) = (f64::INFINITY, 0.0, !method.basis.is_empty());
            if moves {
                direction =
                    method.direction(column.iter().map(|value| -sign * value).collect(), [-sign, 0.0]).0;
                let mut spread = vec![0.0; square.len];
                method.basis.iter().zip(&direction).for_each(|(&member, &rate)| spread[member] = rate);
                spread[mover] = sign;
                let first = method.basis[0];
                vectorized!(|simd| {
                    level_rate = -dot(simd, &spread, square.row(first));
                    for (v, rate) in rates.iter_mut().enumerate() {
                        *rate =
                            if outside[v] { -dot(simd, &spread, square.row(v)) - level_rate } else { 0.0 };
                    }
                });
                least_rate = 1e-13 * square.scale * spread.iter().map(|rate| rate.abs()).sum::<f64>();
                length = method.variables.room(mover, sign);
            }
            if !leaves && -sign * rates[mover] > least_rate {
                length = length.min((-self.excess[mover] / rates[mover]).max(0.0));
            }
            let mut joiner = None;
            for (v, &rate) in
                rates.iter().enumerate().filter(|&(v, rate)| rate.abs() > least_rate && !self.waiting[v])
            {
                let reach = (-self.excess[v] / rate).max(0.0);
                if reach < length && method.variables.room(v, rate) > 0.0 && !dependent.contains(&v) {
                    (length, joiner) = (reach, Some(v));
                }
            }
            if !length.is_finite() {
                break;
            }
            let (length, blocked) = method.advance(&direction, length);
            if moves && length > 0.0 {
                method.variables.advance(mover, sign * length);
            }
            self.excess.iter_mut().zip(&rates).for_each(|(excess, rate)| *excess += length * rate);
            self.level += length * level_rate;
            match joiner {
                _ if leaves && method.variables.b[mover] == 0.0 => return Ok(true),
                _ if blocked => (dependent, column) = (Vec::new(), method.solved_column(mover)),
                Some(v) => {
                    let solved = method.solved_column(v);
                    if method.admit(v, &solved) {
                        method.extend_column(mover, &mut column, v, &solved);
                    } else {
                        dependent.push(v);
                    }
                }
                None => {
                    if method.variables.is_free(mover) {
                        method.admit(mover, &column);
                    }
                    self.waiting[mover] = false;
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
