//! The problem, and the variables of any part of it.

use std::ops::Range;

use fearless_simd::f64x8;

use crate::kernel::gather;
use crate::runtime::Result;
use crate::simd::prelude::*;
use crate::vectorized;

/// A value this near a bound, relative to the sizes involved, is a rounding error away from it.
pub const CRUMB: f64 = 1e-13;

pub struct Problem {
    /// The distinct samples that the variables stand for.
    pub samples: Vec<u32>,
    /// With b = 0 and so g = p.
    pub variables: Variables,
    /// What each group's variables must sum to.
    pub sums: [f64; 2],
}

#[derive(Clone, Default)]
pub struct Variables {
    pub b: Vec<f64>,
    pub g: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// Added to the kernel's diagonal. Empty for none.
    pub shift: Vec<f64>,
    /// Each variable's position among the samples. Regression has two variables to a sample.
    pub column: Vec<u32>,
    /// Where the second group starts: the length, if there is one group.
    pub split: usize,
}

/// The largest g that rises and the least g that falls, in one group.
#[derive(Clone, Copy, Debug)]
pub struct Extremes {
    pub rising: f64,
    pub falling: f64,
}

impl Extremes {
    pub const NONE: Self = Self { rising: f64::NEG_INFINITY, falling: f64::INFINITY };

    pub fn gap(groups: [Self; 2]) -> f64 {
        groups.iter().fold(0.0, |gap, group| (group.rising - group.falling).max(gap))
    }

    /// The middle of the two, or the one that exists.
    pub fn middle(self) -> f64 {
        match (self.rising.is_finite(), self.falling.is_finite()) {
            (true, true) => self.rising.midpoint(self.falling),
            (true, false) => self.rising,
            (false, true) => self.falling,
            (false, false) => 0.0,
        }
    }
}

impl Variables {
    pub fn len(&self) -> usize {
        self.b.len()
    }

    pub fn is_empty(&self) -> bool {
        self.b.is_empty()
    }

    pub fn groups(&self) -> [Range<usize>; 2] {
        [0..self.split, self.split..self.len()]
    }

    #[inline(always)]
    pub fn group_of(&self, variable: usize) -> usize {
        usize::from(variable >= self.split)
    }

    #[inline(always)]
    pub fn rises(&self, variable: usize) -> bool {
        self.b[variable] < self.upper[variable]
    }

    #[inline(always)]
    pub fn falls(&self, variable: usize) -> bool {
        self.b[variable] > self.lower[variable]
    }

    #[inline(always)]
    pub fn is_free(&self, variable: usize) -> bool {
        self.rises(variable) & self.falls(variable)
    }

    #[inline(always)]
    pub fn shift_of(&self, variable: usize) -> f64 {
        self.shift.get(variable).copied().unwrap_or(0.0)
    }

    /// How far a variable can go in the direction of `sign`.
    #[inline(always)]
    pub fn room(&self, variable: usize, sign: f64) -> f64 {
        if sign > 0.0 {
            self.upper[variable] - self.b[variable]
        } else {
            self.b[variable] - self.lower[variable]
        }
    }

    /// Adds to a variable, leaving it exactly on a bound that it reaches.
    #[inline(always)]
    pub fn advance(&mut self, variable: usize, change: f64) {
        let (value, bound) =
            (self.b[variable], if change > 0.0 { self.upper[variable] } else { self.lower[variable] });
        let reaches = change.abs() + CRUMB * (change.abs() + value.abs()) >= (bound - value).abs();
        self.b[variable] = if reaches { bound } else { value + change };
    }

    /// The variables at `indices`, which ascend.
    pub fn subset(&self, indices: &[u32]) -> Self {
        Self {
            b: gather(&self.b, indices),
            g: gather(&self.g, indices),
            lower: gather(&self.lower, indices),
            upper: gather(&self.upper, indices),
            shift: if self.shift.is_empty() { Vec::new() } else { gather(&self.shift, indices) },
            column: gather(&self.column, indices),
            split: indices.partition_point(|&index| (index as usize) < self.split),
        }
    }

    /// Renumbers the columns from 0 in order of first use, and returns their old numbers.
    pub fn renumber_columns(&mut self, n_columns: usize) -> Vec<u32> {
        let (mut new_number, mut old_numbers) = (vec![u32::MAX; n_columns], Vec::with_capacity(self.len()));
        for column in &mut self.column {
            if new_number[*column as usize] == u32::MAX {
                new_number[*column as usize] = old_numbers.len() as u32;
                old_numbers.push(*column);
            }
            *column = new_number[*column as usize];
        }
        old_numbers
    }

    /// Has `subtract` work on a vector with one entry per column, and applies that to g.
    ///
    /// Columns are numbered in order of first use, so they are the variables if there are as many.
    pub fn subtract_by_column(
        &mut self,
        n_columns: usize,
        subtract: impl FnOnce(&mut [f64]) -> Result<()>,
    ) -> Result<()> {
        if n_columns == self.len() {
            return subtract(&mut self.g);
        }
        let mut changes = vec![0.0; n_columns];
        subtract(&mut changes)?;
        self.g.iter_mut().zip(&self.column).for_each(|(g, &column)| *g += changes[column as usize]);
        Ok(())
    }

    pub fn extremes(&self) -> [Extremes; 2] {
        self.summaries(None).map(|summary| summary.extremes)
    }

    /// What the extremes are at least, if each g may be off by its error.
    pub fn sure_extremes(&self, errors: &[f64]) -> [Extremes; 2] {
        self.summaries(Some(errors)).map(|summary| summary.extremes)
    }

    /// The multiplier of each group's sum: the mean g of its free variables, or else the middle of the
    /// interval in which it may lie.
    pub fn multipliers(&self) -> [f64; 2] {
        self.summaries(None).map(
            |Summary { extremes, free, free_sum }| {
                if free > 0.0 { free_sum / free } else { extremes.middle() }
            },
        )
    }

    pub fn count_free(&self) -> usize {
        self.summaries(None).iter().map(|summary| summary.free as usize).sum()
    }

    fn summaries(&self, errors: Option<&[f64]>) -> [Summary; 2] {
        self.groups().map(|group| {
            vectorized!(|simd| {
                let (zero, infinite) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, f64::INFINITY));
                let (mut rising, mut falling, mut free, mut free_sum) = (-infinite, infinite, zero, zero);
                for start in group.clone().step_by(8) {
                    // Past the end, zeros make a variable that can neither rise nor fall.
                    let (b, g) =
                        (eight(simd, &self.b[start..group.end]), eight(simd, &self.g[start..group.end]));
                    let rises = b.simd_lt(eight(simd, &self.upper[start..group.end]));
                    let falls = b.simd_gt(eight(simd, &self.lower[start..group.end]));
                    let error = match errors {
                        Some(errors) => eight(simd, &errors[start..group.end]),
                        None => zero,
                    };
                    rising = rises.select(g - error, -infinite).max(rising);
                    falling = falls.select(g + error, infinite).min(falling);
                    free += (rises & falls).select(zero + 1.0, zero);
                    free_sum += (rises & falls).select(g, zero);
                }
                let extremes = Extremes { rising: rising.reduce_max(), falling: falling.reduce_min() };
                Summary { extremes, free: free.reduce_sum(), free_sum: free_sum.reduce_sum() }
            })
        })
    }
}

struct Summary {
    extremes: Extremes,
    free: f64,
    free_sum: f64,
}

/// The first eight values, with zeros for any that are missing.
#[inline(always)]
pub fn eight<S: Simd>(simd: S, values: &[f64]) -> f64x8<S> {
    match values.first_chunk() {
        Some(values) => f64x8::load_array_ref(simd, values),
        None => {
            let mut padded = [0.0; 8];
            padded.iter_mut().zip(values).for_each(|(padded, value)| *padded = *value);
            f64x8::load_array(simd, padded)
        }
    }
}

/// The largest value less the least.
pub fn spread(values: &[f64]) -> f64 {
    let (low, high) =
        values.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &p| (low.min(p), high.max(p)));
    high - low
}

/// The columns in ascending order with their summed weights, less those that cancel.
pub fn merged(weights: impl Iterator<Item = (u32, f64)>) -> (Vec<u32>, Vec<f64>) {
    let mut weights: Vec<_> = weights.collect();
    weights.sort_by_key(|weight| weight.0);
    let mut merged = (Vec::with_capacity(weights.len()), Vec::with_capacity(weights.len()));
    let sums = weights
        .chunk_by(|a, b| a.0 == b.0)
        .map(|run| (run[0].0, run.iter().map(|weight| weight.1).sum::<f64>()));
    merged.extend(sums.filter(|sum| sum.1 != 0.0));
    merged
}

impl Problem {
    /// A feasible point near `guess`.
    pub fn feasible(&self, guess: &[f64]) -> Vec<f64> {
        let mut point = self.variables.clone();
        for (variable, &guess) in guess.iter().enumerate().filter(|(_, guess)| **guess != 0.0) {
            point.advance(variable, guess);
        }
        for (group, sum) in point.groups().into_iter().zip(self.sums) {
            let size = sum.abs() + point.b[group.clone()].iter().map(|b| b.abs()).sum::<f64>();
            let mut missing = sum - point.b[group.clone()].iter().sum::<f64>();
            // Free variables give way first, then the other support vectors, then the rest.
            for pass in 0..3 {
                for variable in group.clone() {
                    if missing.abs() <= CRUMB * size {
                        break;
                    }
                    if pass == 2 || point.is_free(variable) || (pass == 1 && point.b[variable] != 0.0) {
                        let before = point.b[variable];
                        point.advance(variable, missing);
                        missing -= point.b[variable] - before;
                    }
                }
            }
        }
        point.b
    }
}
