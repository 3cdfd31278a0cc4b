//! Solves a working set, whose Gram matrix is at hand: by pair steps, and by Newton steps if those crawl.
//!
//! The two take turns with similar and growing budgets, so neither wastes much more than the other needs.

use super::newton;
use super::run::{Run, Stop, overflow};
use super::smo::Smo;
use super::{Extremes, Variables};
use crate::runtime::Result;
use crate::simd::Real;

use crate::vectorized;

/// Pair steps between checks of the clock.
const STRETCH: u64 = 2048;
/// Turns after which the level takes over again, with a fresh gradient.
const TURNS: u32 = 6;

/// A working set's Gram matrix, shift included. Rows are padded with zeros to whole panels.
#[derive(Clone, Copy)]
pub struct Square<'a, T> {
    values: &'a [T],
    stride: usize,
    pub len: usize,
    /// The largest magnitude on the diagonal, or 1 if that is 0.
    pub scale: f64,
}

impl<'a, T: Real> Square<'a, T> {
    pub fn new(values: &'a mut [T], stride: usize, variables: &Variables) -> Result<Self> {
        let (len, mut scale) = (variables.len(), 0.0_f64);
        for (variable, row) in values.chunks_mut(stride).take(len).enumerate() {
            row[len..].fill(T::zero());
            row[variable] += T::of(variables.shift_of(variable));
            if !row[variable].is_finite() {
                return Err(overflow());
            }
            scale = scale.max(row[variable].widen().abs());
        }
        Ok(Self { values, stride, len, scale: if scale > 0.0 { scale } else { 1.0 } })
    }

    #[inline(always)]
    pub fn row(&self, variable: usize) -> &'a [T] {
        &self.values[variable * self.stride..][..self.stride]
    }

    /// Brings g up to date, in float64, from when b was `before`, and sets `before` to b.
    pub fn catch_up(&self, variables: &mut Variables, before: &mut [f64]) {
        vectorized!(|_| for (variable, before) in before.iter_mut().enumerate() {
            let change = variables.b[variable] - std::mem::replace(before, variables.b[variable]);
            if change != 0.0 {
                for (g, value) in variables.g.iter_mut().zip(self.row(variable)) {
                    *g -= change * value.widen();
                }
            }
        });
    }
}

/// Brings the gap down to `target`, or to `share` of what it is if that is more. Leaves g unspecified.
pub fn solve<T: Real>(
    run: &mut Run,
    square: Square<T>,
    variables: &mut Variables,
    target: f64,
    share: f64,
) -> Result<()> {
    run.kernel_scale = run.kernel_scale.max(square.scale);
    let (mut extremes, mut before) = (variables.extremes(), variables.b.clone());
    let (final_target, target) = (target, target.max(share * Extremes::gap(extremes)));
    let (len, step_cost) = (square.len as u64, (400 + square.len * size_of::<T>() / 5) as f64);
    for turn in 0..TURNS {
        if Extremes::gap(extremes) <= target {
            break;
        }
        let (mut smo, mut taken) = (Smo::new(square, variables, extremes), 0);
        let budget = loop {
            // A gap that one variable dominates falls at once, long before the set has repaid its cost.
            let (aim, allowed) = if turn == 0 && taken == 0 {
                (final_target, 1 + len / 2)
            } else {
                (target, (2 * len).clamp(64, STRETCH))
            };
            let allowed = allowed.min(run.steps_left());
            let steps = smo.descend(square, variables, aim, allowed);
            (run.work.steps, taken) = (run.work.steps + steps, taken + steps);
            if steps < allowed || run.must_stop()? {
                return Ok(());
            }
            let budget = newton::cost(variables.count_free(), square.len) * f64::from(1 << turn);
            if taken > len && taken as f64 * step_cost >= budget {
                break budget;
            }
        };
        square.catch_up(variables, &mut before);
        run.work.steps += newton::descend(run, square, variables, target, 4.0 * budget, run.steps_left())?;
        before.copy_from_slice(&variables.b);
        extremes = variables.extremes();
        check_growth(run, square, variables);
        if run.must_stop()? {
            break;
        }
    }
    Ok(())
}

/// Stops the run once a variable has grown until its rounding errors drown the margin. Returns whether the
/// variables still mean anything: an indefinite matrix can send them far past that point in a few steps.
pub fn check_growth<T: Real>(run: &mut Run, square: Square<T>, variables: &Variables) -> bool {
    let reach = |(variable, b): (usize, &f64)| {
        b.abs() * square.row(variable)[variable].widen().abs().max(1e-6 * square.scale)
    };
    let within =
        |noise: f64| variables.b.iter().enumerate().map(reach).all(|reach| reach * T::ROUNDING <= noise);
    if within(run.drowning_noise) {
        return true;
    }
    run.stop.get_or_insert(Stop::Drowned);
    within(1e3 * run.drowning_noise)
}
