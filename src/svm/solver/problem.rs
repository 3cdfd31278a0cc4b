//! The problem, and the variables of any part of it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fearless_simd::f64x8;

use crate::runtime::{Job, Result};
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

/// Copies share all but b and g.
#[derive(Clone, Default)]
pub struct Variables {
    pub b: Vec<f64>,
    pub g: Vec<f64>,
    pub lower: Arc<Vec<f64>>,
    pub upper: Arc<Vec<f64>>,
    /// Added to the kernel's diagonal. Empty for none.
    pub shift: Arc<Vec<f64>>,
    /// Each variable's position among the samples. Regression has two variables to a sample. Where there are
    /// as many samples as variables, they are in the same order.
    pub column: Arc<Vec<u32>>,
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

    pub fn set_bounds(&mut self, variable: usize, (lower, upper): (f64, f64)) {
        Arc::make_mut(&mut self.lower)[variable] = lower;
        Arc::make_mut(&mut self.upper)[variable] = upper;
    }

    /// The same variables at another point.
    pub fn at(&self, b: Vec<f64>, g: Vec<f64>) -> Self {
        let Self { lower, upper, shift, column, split, .. } = self;
        Self {
            b,
            g,
            lower: lower.clone(),
            upper: upper.clone(),
            shift: shift.clone(),
            column: column.clone(),
            split: *split,
        }
    }

    /// The variables at `indices`, which ascend. Their columns keep their numbers.
    pub fn subset(&self, job: Job, indices: &[u32]) -> Result<Self> {
        Ok(Self {
            b: job.gather(&self.b, indices)?,
            g: job.gather(&self.g, indices)?,
            lower: job.gather(&self.lower, indices)?.into(),
            upper: job.gather(&self.upper, indices)?.into(),
            shift: job.gather(&self.shift, if self.shift.is_empty() { &[] } else { indices })?.into(),
            column: job.gather(&self.column, indices)?.into(),
            split: indices.partition_point(|&index| (index as usize) < self.split),
        })
    }

    /// As [`Self::subset`] with only the columns in use, numbered from 0. Also returns their old numbers.
    pub fn part(&self, job: Job, indices: &[u32], n_columns: usize) -> Result<(Self, Vec<u32>)> {
        let mut part = self.subset(job, indices)?;
        let mut used = Arc::unwrap_or_clone(std::mem::take(&mut part.column));
        if n_columns < self.len() {
            let numbers = job.collect(n_columns, |_| AtomicU32::new(0))?;
            job.update(&mut used, |_, column| numbers[*column as usize].store(1, Relaxed))?;
            let mut distinct = job.filter(n_columns, |column| numbers[column].load(Relaxed) != 0)?;
            if distinct.len() < used.len() {
                job.update(&mut distinct, |number, column| {
                    numbers[*column as usize].store(number as u32, Relaxed)
                })?;
                job.update(&mut used, |_, column| *column = numbers[*column as usize].load(Relaxed))?;
                part.column = used.into();
                return Ok((part, distinct));
            }
        }
        part.column = job.indices(used.len())?.into();
        Ok((part, used))
    }

    /// Has `subtract` work on a vector with one entry per column, and applies that to g.
    pub fn subtract_by_column(
        &mut self,
        job: Job,
        n_columns: usize,
        subtract: impl FnOnce(&mut [f64]) -> Result<()>,
    ) -> Result<()> {
        if n_columns == self.len() {
            return subtract(&mut self.g);
        }
        let (mut changes, column) = (job.collect(n_columns, |_| 0.0)?, &self.column[..]);
        subtract(&mut changes)?;
        job.update(&mut self.g, |variable, g| *g += changes[column[variable] as usize])
    }

    pub fn extremes(&self) -> [Extremes; 2] {
        self.groups().map(|group| self.summary(group, None).extremes)
    }

    pub fn multipliers(&self) -> [f64; 2] {
        self.groups().map(|group| self.summary(group, None).multiplier())
    }

    pub fn count_free(&self) -> usize {
        self.groups().map(|group| self.summary(group, None).free as usize).iter().sum()
    }

    /// Each group's summary, for a whole problem. Given errors and a sign, each g first moves by its error: away
    /// from violating if the sign is 1, and otherwise towards it.
    pub fn summaries(&self, job: Job, errors: Option<(&[f64], f64)>) -> Result<[Summary; 2]> {
        let [first, second] = self
            .groups()
            .map(|group| job.reduce(group, |stretch| self.summary(stretch, errors), Summary::merged));
        Ok([first?, second?])
    }

    fn summary(&self, range: Range<usize>, errors: Option<(&[f64], f64)>) -> Summary {
        let (b, g) = (&self.b[range.clone()], &self.g[range.clone()]);
        let (lower, upper) = (&self.lower[range.clone()], &self.upper[range.clone()]);
        vectorized!(|simd| {
            let (zero, infinite) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, f64::INFINITY));
            let (mut rising, mut falling, mut free, mut free_sum) = (-infinite, infinite, zero, zero);
            for start in (0..b.len()).step_by(8) {
                // Past the end, zeros make a variable that can neither rise nor fall.
                let (b, g) = (eight(simd, &b[start..]), eight(simd, &g[start..]));
                let rises = b.simd_lt(eight(simd, &upper[start..]));
                let falls = b.simd_gt(eight(simd, &lower[start..]));
                let error = match errors {
                    Some((errors, sign)) => eight(simd, &errors[range.start + start..range.end]) * sign,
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
    }
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub extremes: Extremes,
    free: f64,
    free_sum: f64,
}

impl Summary {
    /// The multiplier of the group's sum: the mean g of its free variables, or else the middle of the
    /// interval in which it may lie.
    pub fn multiplier(self) -> f64 {
        if self.free > 0.0 { self.free_sum / self.free } else { self.extremes.middle() }
    }

    fn merged(self, other: Self) -> Self {
        let (ours, theirs) = (self.extremes, other.extremes);
        Self {
            extremes: Extremes {
                rising: ours.rising.max(theirs.rising),
                falling: ours.falling.min(theirs.falling),
            },
            free: self.free + other.free,
            free_sum: self.free_sum + other.free_sum,
        }
    }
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
pub fn spread(job: Job, values: &[f64]) -> Result<f64> {
    let widen = |(low, high): (f64, f64), (least, most): (f64, f64)| (low.min(least), high.max(most));
    let ends = |stretch| {
        let values: &[f64] = &values[stretch];
        values.iter().map(|&value| (value, value)).fold((f64::INFINITY, f64::NEG_INFINITY), widen)
    };
    let (low, high) = job.reduce(0..values.len(), ends, widen)?;
    Ok(high - low)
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
        let zeros = vec![0.0; self.variables.len()];
        if guess.is_empty() && self.sums == [0.0; 2] {
            return zeros;
        }
        let mut point = self.variables.at(zeros, Vec::new());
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
