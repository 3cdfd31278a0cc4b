//! Rosenblatt's perceptron (1958), one unit per class, each keeping its best weights (Gallant 1990).
//!
//! The pass that trains an epoch also counts the errors of the weights that the epoch began with, so
//! keeping the best costs no second reading of the samples.

use std::hint::black_box;

use super::algebra::add_multiples;
use crate::matrix::{Row, Samples};
use crate::runtime::{Flow, Job, Progress, Result};
use crate::simd::prelude::*;
use crate::simd::{Real, lanes, load, splat};
use crate::{ensure, vectorized};

/// Values read between two looks at Ctrl-C.
const WATCH: usize = 1 << 20;

/// Samples fetched from memory together.
const AHEAD: usize = 32;

pub struct Perceptron<'a> {
    pub samples: Samples<'a>,
    /// The unit that should fire for each sample. Any other number stands for none.
    pub labels: &'a [i64],
    pub weights: &'a [f64],
    pub rate: f64,
    /// The input that the bias multiplies: 1, or 0 for no bias.
    pub bias_input: f64,
    /// Whether a sum of zero is right for a unit that should not fire. For a sign unit it never is.
    pub step_units: bool,
    /// Whether a whole epoch is judged by the weights that it began with.
    pub batch: bool,
    pub keep_best: bool,
    pub max_epochs: usize,
    /// A unit stops after `patience` epochs in a row that lower its least errors by no more than this.
    pub tolerance: f64,
    pub patience: usize,
    /// Shuffles the samples for each epoch.
    pub seed: Option<u64>,
}

/// Each vector of weights ends in the bias.
struct Unit<'a> {
    label: i64,
    current: Vec<f64>,
    at_start: Vec<f64>,
    /// The weight of the samples that `at_start` gets wrong.
    errors: f64,
    kept: &'a mut [f64],
    least_errors: f64,
    idle_epochs: usize,
}

impl Perceptron<'_> {
    /// Trains the rows of `parameters`. Returns the epochs run, and whether every unit stopped by itself.
    pub fn train(&self, job: Job, parameters: &mut [f64]) -> Result<(usize, bool)> {
        let (n_rows, width) = (self.samples.n_rows(), self.samples.n_features() + 1);
        let fit =
            [self.labels.len(), self.weights.len()] == [n_rows; 2] && parameters.len().is_multiple_of(width);
        ensure!(fit, "the labels, weights or parameters do not fit the samples");
        self.samples.check_finite(job, "X")?;
        let mut units: Vec<_> = (0..)
            .zip(parameters.chunks_mut(width))
            .map(|(label, kept)| Unit {
                label,
                current: kept.to_vec(),
                at_start: kept.to_vec(),
                errors: 0.0,
                kept,
                least_errors: f64::INFINITY,
                idle_epochs: 0,
            })
            .collect();
        let (mut order, mut rng) = (Vec::from_iter(0..n_rows), self.seed.map(fastrand::Rng::with_seed));
        let mut epochs = 0;
        while epochs < self.max_epochs && !units.is_empty() {
            if let Some(rng) = &mut rng {
                rng.shuffle(&mut order);
            }
            self.epoch(job, &mut units, &order, self.rate)?;
            epochs += 1;
            let value = units.iter().map(|unit| unit.errors).sum();
            units.retain(|unit| unit.errors > 0.0 && unit.idle_epochs < self.patience);
            let fraction = epochs as f64 / self.max_epochs as f64;
            if job.report(Progress { step: "epoch", fraction, value })? == Flow::Stop {
                break;
            }
        }
        let settled = units.is_empty() || epochs < self.max_epochs;
        if self.keep_best {
            // The last weights have not been judged yet.
            self.epoch(job, &mut units, &Vec::from_iter(0..n_rows), 0.0)?;
        }
        Ok((epochs, settled))
    }

    /// Units learn independently, so threads may share them in any way.
    fn epoch(&self, job: Job, units: &mut [Unit], order: &[usize], rate: f64) -> Result<()> {
        let per_task = units.len().div_ceil(job.threads()).max(1);
        let per_check = WATCH.div_ceil(per_task * (8 + self.samples.n_stored() / order.len().max(1)));
        job.for_each(units.chunks_mut(per_task), |units| {
            // Counted here, since neighbouring threads' units may share a cache line.
            let (mut errors, mut scratch) = (vec![0.0; units.len()], vec![0.0; self.samples.n_features()]);
            for rows in order.chunks(per_check) {
                job.check()?;
                vectorized!(|simd| for rows in rows.chunks(AHEAD) {
                    self.touch(rows);
                    for &row in rows {
                        let values = match self.samples.row(row) {
                            dense @ Row::Dense32(_) => Row::Dense64(dense.to_dense(&mut scratch)),
                            values => values,
                        };
                        for (unit, errors) in units.iter_mut().zip(&mut errors) {
                            *errors += self.present(simd, unit, row, values, rate);
                        }
                    }
                });
            }
            for (unit, errors) in units.iter_mut().zip(errors) {
                // Step units that never fire can make few errors, but zero weights say nothing of any class.
                let is_blank = errors > 0.0 && unit.at_start.iter().all(|&weight| weight == 0.0);
                let improved = errors < unit.least_errors && !is_blank;
                let gained = improved && errors < unit.least_errors - self.tolerance;
                if improved {
                    unit.least_errors = errors;
                }
                if improved || !self.keep_best {
                    unit.kept.copy_from_slice(if self.keep_best { &unit.at_start } else { &unit.current });
                }
                ensure!(
                    unit.current.iter().all(|weight| weight.is_finite()),
                    "The weights overflowed. Lower eta0, or scale the features."
                );
                unit.idle_epochs = if gained { 0 } else { unit.idle_epochs + 1 };
                unit.errors = errors;
                unit.at_start.copy_from_slice(&unit.current);
            }
            Ok(())
        })
    }

    /// Reads the ends of the samples, so that their cache misses overlap. In training, each would wait for a
    /// branch that cannot be predicted.
    #[inline(always)]
    fn touch(&self, rows: &[usize]) {
        fn ends<T: Copy>(values: &[T]) {
            black_box([values.first().copied(), values.last().copied()]);
        }
        for &row in rows {
            black_box((self.labels[row], self.weights[row]));
            match self.samples.row(row) {
                Row::Dense32(values) => ends(values),
                Row::Dense64(values) => ends(values),
                Row::Sparse32(features, values) => {
                    ends(features);
                    ends(values);
                }
                Row::Sparse64(features, values) => {
                    ends(features);
                    ends(values);
                }
            }
        }
    }

    /// Corrects the unit if it gets the sample wrong. Returns the sample's weight if `at_start` does.
    #[inline(always)]
    fn present<S: Simd>(&self, simd: S, unit: &mut Unit, row: usize, values: Row, rate: f64) -> f64 {
        let (bias, both) = (unit.current.len() - 1, [&unit.at_start[..], &unit.current[..]]);
        let sums = match values {
            Row::Sparse32(features, values) => sparse_sums(features, values, both),
            Row::Sparse64(features, values) => sparse_sums(features, values, both),
            Row::Dense64(values) => dense_sums(simd, values, both),
            Row::Dense32(_) => unreachable!("widened by the caller"),
        };
        let sign = if self.labels[row] == unit.label { 1.0 } else { -1.0 };
        let is_wrong = |which: usize| {
            let margin = sign * (sums[which] + both[which][bias]);
            !((margin > 0.0) | ((margin == 0.0) & self.step_units & (sign < 0.0)))
        };
        let (was_wrong, is_wrong) = (is_wrong(0), is_wrong(usize::from(!self.batch)));
        if is_wrong {
            let change = rate * sign * self.weights[row];
            match values {
                Row::Dense64(values) => add_multiples(simd, [(change, values)], &mut unit.current[..bias]),
                _ => values.for_each_nonzero(|feature, value| unit.current[feature] += change * value),
            }
            unit.current[bias] += change * self.bias_input;
        }
        f64::from(was_wrong) * self.weights[row]
    }
}

#[inline(always)]
fn dense_sums<S: Simd>(simd: S, values: &[f64], [first, second]: [&[f64]; 2]) -> [f64; 2] {
    let (lanes, first, second) = (lanes::<S, f64>(simd), &first[..values.len()], &second[..values.len()]);
    let (whole, mut vectors) = (values.len() / lanes, [splat(simd, 0.0_f64); 2]);
    for start in (0..whole).map(|v| v * lanes) {
        let values = load(simd, &values[start..]);
        vectors[0] = f64::fma::<S>(values, load(simd, &first[start..]), vectors[0]);
        vectors[1] = f64::fma::<S>(values, load(simd, &second[start..]), vectors[1]);
    }
    let mut sums = [vectors[0].reduce_sum(), vectors[1].reduce_sum()];
    for feature in whole * lanes..values.len() {
        sums = [sums[0] + values[feature] * first[feature], sums[1] + values[feature] * second[feature]];
    }
    sums
}

#[inline(always)]
fn sparse_sums<T: Real>(features: &[i32], values: &[T], [first, second]: [&[f64]; 2]) -> [f64; 2] {
    features.iter().zip(values).fold([0.0; 2], |sums, (&feature, value)| {
        [
            sums[0] + value.widen() * first[feature as usize],
            sums[1] + value.widen() * second[feature as usize],
        ]
    })
}
