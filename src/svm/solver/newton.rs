//! An active-set method on a working set, for when pair steps crawl.
//!
//! The basis is a set of free variables whose columns are independent. A Newton step makes their g level
//! within each group. Any other violator is then driven to that level, or to a bound, with the basis
//! following so as to stay level (Cauwenberghs and Poggio 2001). If its column depends on the basis, as with
//! duplicates or a linear kernel, the objective is linear along that direction and a bound ends the step.
//!
//! The factor is that of K plus a constant within each group. This changes nothing along directions that
//! keep the sums, and is definite exactly when K is definite along them.

use super::dense::Square;
use super::factor::{Factor, dot};
use super::run::Run;
use super::{Extremes, Variables};
use crate::runtime::Result;
use crate::simd::Real;
use crate::vectorized;

/// Columns that join the first basis in one pass over the factor.
const JOINING: usize = 8;
/// Violators that are driven before all of g is brought up to date again.
const DRIVEN: usize = 8;

/// Roughly the cycles to factorise `free` variables and take a fair number of steps.
pub fn cost(free: usize, len: usize) -> f64 {
    (free as f64).powi(3) / 24.0 + (8 + free / 8) as f64 * step_cost(free) + (free * len) as f64
}

fn step_cost(basis: usize) -> f64 {
    (1500 + 80 * basis + basis * basis / 3) as f64
}

/// Steps until the gap is within `target`, `budget` cycles or `most` steps are spent, or rounding prevents
/// progress. Needs and leaves g up to date, never raises the objective, and returns the number of steps.
pub fn descend<T: Real>(
    run: &mut Run,
    square: Square<T>,
    variables: &mut Variables,
    target: f64,
    budget: f64,
    most: u64,
) -> Result<u64> {
    let (start_b, start_g) = (variables.b.clone(), variables.g.clone());
    let mut method = ActiveSet::new(square, variables);
    let free: Vec<usize> = (0..square.len).filter(|&variable| method.variables.is_free(variable)).collect();
    method.join_all(run, &free)?;
    let (mut steps, mut spent, mut idle) = (0, 0.0, 0);
    let mut may_step = |basis: usize| -> Result<bool> {
        (steps, spent) = (steps + 1, spent + step_cost(basis));
        Ok(steps <= most && spent <= budget && !(steps % 16 == 0 && run.must_stop()?))
    };
    method.level_basis(&mut may_step)?;
    'descent: while idle < 3 {
        method.refresh();
        if !(Extremes::gap(method.variables.extremes()) > target) {
            break;
        }
        idle += 1;
        for (variable, sign) in method.violators(target) {
            loop {
                if !may_step(method.basis.len())? {
                    break 'descent;
                }
                let drive = method.drive(variable, sign, target);
                idle = if drive == Drive::Needless { idle } else { 0 };
                if drive != Drive::Blocked {
                    break;
                }
            }
        }
        // With nothing to drive, what remains is the basis' own rounding error.
        if idle > 0 {
            method.level_basis(&mut may_step)?;
        }
    }
    method.refresh();
    let levels = variables.multipliers();
    let gain = |v: usize| {
        (variables.b[v] - start_b[v]) * (variables.g[v].midpoint(start_g[v]) - levels[variables.group_of(v)])
    };
    if !((0..square.len).map(gain).sum::<f64>() >= 0.0) {
        (variables.b, variables.g) = (start_b, start_g);
    }
    Ok(steps.min(most))
}

/// Finishes a small problem to rounding error. Its steps are not counted. Needs g up to date.
pub fn polish<T: Real>(run: &mut Run, square: Square<T>, variables: &mut Variables) -> Result<()> {
    let reach = variables.b.iter().fold(0.0_f64, |reach, b| reach.max(b.abs()));
    let rounding = 32.0 * T::ROUNDING * reach * square.scale;
    if Extremes::gap(variables.extremes()) > rounding {
        descend(run, square, variables, rounding, f64::INFINITY, 2 * square.len as u64 + 16)?;
    }
    Ok(())
}

#[derive(PartialEq)]
enum Drive {
    /// The variable no longer violates.
    Needless,
    /// A member of the basis reached a bound first, and has left.
    Blocked,
    Done,
}

pub struct ActiveSet<'a, T> {
    pub square: Square<'a, T>,
    pub variables: &'a mut Variables,
    /// The b for which `variables.g` holds.
    current: Vec<f64>,
    pub basis: Vec<usize>,
    pub factor: Factor,
    /// The constant added within each group.
    pub lift: f64,
    /// The variables outside the basis that have moved since g was brought up to date.
    moved: Vec<usize>,
}

impl<'a, T: Real> ActiveSet<'a, T> {
    pub fn new(square: Square<'a, T>, variables: &'a mut Variables) -> Self {
        let trace: f64 = (0..square.len).map(|variable| square.row(variable)[variable].widen().abs()).sum();
        let lift = if trace > 0.0 { 0.1 * trace / square.len as f64 } else { 1.0 };
        Self {
            square,
            current: variables.b.clone(),
            variables,
            basis: Vec::new(),
            factor: Factor::default(),
            lift,
            moved: Vec::new(),
        }
    }

    fn entry(&self, row: usize, column: usize) -> f64 {
        let same_group = self.variables.group_of(row) == self.variables.group_of(column);
        self.square.row(row)[column].widen() + if same_group { self.lift } else { 0.0 }
    }

    fn column(&self, variable: usize) -> Vec<f64> {
        self.basis.iter().map(|&member| self.entry(variable, member)).collect()
    }

    /// A variable's column against the basis, solved forward.
    pub fn solved_column(&self, variable: usize) -> Vec<f64> {
        let mut column = self.column(variable);
        self.factor.forward(&mut [&mut column]);
        column
    }

    /// A smaller squared pivot is rounding error.
    fn least_pivot(&self, variable: usize) -> f64 {
        100.0 * T::ROUNDING * self.entry(variable, variable).abs()
    }

    /// Adds a variable to the basis, given its column's forward solution, unless the column is dependent.
    pub fn admit(&mut self, variable: usize, column: &[f64]) -> bool {
        let pivot = self.factor.pivot(column, self.entry(variable, variable));
        let independent = pivot > self.least_pivot(variable);
        if independent {
            let group = self.variables.group_of(variable);
            self.factor.append(column, pivot, [0, 1].map(|other| f64::from(other == group)));
            self.basis.push(variable);
        }
        independent
    }

    /// Brings a variable's solved column up to date, given that of the member that has just been admitted.
    pub fn extend_column(&self, variable: usize, column: &mut Vec<f64>, member: usize, solved: &[f64]) {
        let known = vectorized!(|simd| dot(simd, solved, column));
        column.push((self.entry(variable, member) - known) / self.factor.last_pivot());
    }

    pub fn join_all(&mut self, run: &Run, variables: &[usize]) -> Result<()> {
        variables.chunks(JOINING).try_for_each(|joining| {
            self.join(joining);
            run.job.check()
        })
    }

    fn join(&mut self, joining: &[usize]) {
        let mut columns: Vec<Vec<f64>> = joining.iter().map(|&variable| self.column(variable)).collect();
        self.factor.forward(&mut columns.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>());
        for (position, &variable) in joining.iter().enumerate() {
            let (done, later) = columns.split_at_mut(position + 1);
            let column = &done[position];
            if self.admit(variable, column) {
                for (later, &other) in later.iter_mut().zip(&joining[position + 1..]) {
                    self.extend_column(other, later, variable, column);
                }
            }
        }
    }

    /// The basis' direction d with K d level with the vector whose forward solution is given, and with the
    /// given sum in each group. Also returns the curvature that keeping those sums adds.
    pub fn direction(&self, mut solution: Vec<f64>, sums: [f64; 2]) -> (Vec<f64>, f64) {
        let [first, second] = &self.factor.solved;
        let [a, b, c, x, y] = vectorized!(|simd| [
            dot(simd, first, first),
            dot(simd, first, second),
            dot(simd, second, second),
            dot(simd, first, &solution) - sums[0],
            dot(simd, second, &solution) - sums[1],
        ]);
        // A group without members has a zero vector, and any multiplier will do for it.
        let [a, c] = [a, c].map(|norm| if norm > 0.0 { norm } else { 1.0 });
        let multipliers = [(c * x - b * y) / (a * c - b * b), (a * y - b * x) / (a * c - b * b)];
        for ((value, first), second) in solution.iter_mut().zip(first).zip(second) {
            *value -= multipliers[0] * first + multipliers[1] * second;
        }
        self.factor.backward(&mut solution);
        // However ill-conditioned the solve, the sums must hold.
        let (mut missing, mut largest) = (sums, [None::<usize>; 2]);
        for (position, &member) in self.basis.iter().enumerate() {
            let group = self.variables.group_of(member);
            missing[group] -= solution[position];
            if largest[group].is_none_or(|other| solution[other].abs() < solution[position].abs()) {
                largest[group] = Some(position);
            }
        }
        largest.into_iter().zip(missing).for_each(|(position, missing)| {
            position.into_iter().for_each(|position| solution[position] += missing)
        });
        (solution, multipliers[0] * x + multipliers[1] * y)
    }

    /// Moves the basis by up to `length` times `direction`. Returns the length, and drops a member that blocks.
    pub fn advance(&mut self, direction: &[f64], mut length: f64) -> (f64, bool) {
        let mut blocker = None;
        for (position, (&member, &rate)) in self.basis.iter().zip(direction).enumerate() {
            if rate.abs() * length > self.variables.room(member, rate) {
                (length, blocker) = (self.variables.room(member, rate) / rate.abs(), Some(position));
            }
        }
        for (&member, &rate) in self.basis.iter().zip(direction).filter(|(_, rate)| **rate * length != 0.0) {
            self.variables.advance(member, rate * length);
        }
        if let Some(position) = blocker {
            self.moved.push(self.basis.remove(position));
            self.factor.remove(position);
        }
        (length, blocker.is_some())
    }

    /// Each group's mean g over the basis, or the middle of its extremes if it has no member there.
    fn levels(&self) -> [f64; 2] {
        let mut totals = [(0.0, 0.0); 2];
        for &member in &self.basis {
            let total = &mut totals[self.variables.group_of(member)];
            *total = (total.0 + self.variables.g[member], total.1 + 1.0);
        }
        [0, 1].map(|group| match totals[group] {
            (_, 0.0) => self.variables.extremes()[group].middle(),
            (sum, count) => sum / count,
        })
    }

    fn refresh(&mut self) {
        self.square.catch_up(self.variables, &mut self.current);
        self.moved.clear();
    }

    /// Takes Newton steps until one goes all the way, or `may_step` says no. Needs g up to date.
    fn level_basis(&mut self, mut may_step: impl FnMut(usize) -> Result<bool>) -> Result<()> {
        let levels = self.levels();
        // A step only scales what is left to level, and its length makes up for that.
        let mut remaining = 1.0;
        while may_step(self.basis.len())? {
            let excess = |&member: &usize| self.variables.g[member] - levels[self.variables.group_of(member)];
            let mut solution: Vec<f64> = self.basis.iter().map(excess).collect();
            self.factor.forward(&mut [&mut solution]);
            let (length, blocked) = self.advance(&self.direction(solution, [0.0; 2]).0, remaining);
            remaining -= length;
            if !blocked {
                break;
            }
        }
        Ok(())
    }

    /// The worst few variables outside the basis, each with the sign of its move. Needs g up to date.
    fn violators(&self, target: f64) -> Vec<(usize, f64)> {
        let (levels, variables) = (self.levels(), &*self.variables);
        let mut outside = vec![true; variables.len()];
        self.basis.iter().for_each(|&member| outside[member] = false);
        let mut violators: Vec<(usize, f64)> = (0..variables.len())
            .map(|variable| (variable, variables.g[variable] - levels[variables.group_of(variable)]))
            .filter(|&(variable, excess)| {
                outside[variable] && 2.0 * excess.abs() > target && variables.room(variable, excess) > 0.0
            })
            .collect();
        violators.sort_unstable_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        violators.into_iter().take(DRIVEN).map(|(variable, excess)| (variable, excess.signum())).collect()
    }

    /// A variable's true g, which `variables.g` lags behind.
    fn gradient(&self, variable: usize) -> f64 {
        let row = self.square.row(variable);
        let lag = |&other: &usize| (self.variables.b[other] - self.current[other]) * row[other].widen();
        self.variables.g[variable] - self.basis.iter().chain(&self.moved).map(lag).sum::<f64>()
    }

    fn drive(&mut self, variable: usize, sign: f64, target: f64) -> Drive {
        let group = self.variables.group_of(variable);
        let partner = self.basis.iter().find(|&&member| self.variables.group_of(member) == group);
        let excess = partner.map(|&partner| sign * (self.gradient(variable) - self.gradient(partner)));
        if excess.is_some_and(|excess| !(4.0 * excess > target)) {
            return Drive::Needless;
        }
        let column = self.solved_column(variable);
        if let Some(excess) = excess {
            let sums = [0, 1].map(|other| -sign * f64::from(other == group));
            let (direction, extra) = self.direction(column.iter().map(|value| -sign * value).collect(), sums);
            let pivot = self.factor.pivot(&column, self.entry(variable, variable));
            let curvature = (pivot + extra).max(self.least_pivot(variable));
            let (length, blocked) =
                self.advance(&direction, (excess / curvature).min(self.variables.room(variable, sign)));
            if length > 0.0 {
                self.variables.advance(variable, sign * length);
            }
            if !self.moved.contains(&variable) {
                self.moved.push(variable);
            }
            if blocked {
                return Drive::Blocked;
            }
        }
        // A group's first member joins without moving, even at a bound: it sets the level for the next.
        if (excess.is_none() || self.variables.is_free(variable)) && self.admit(variable, &column) {
            self.moved.retain(|&other| other != variable);
        }
        Drive::Done
    }
}
