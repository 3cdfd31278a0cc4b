//! Rosenblatt's perceptron (1958), one unit per class, each keeping its best weights (Gallant 1990).
//!
//! One unit's corrections form a chain, which only one thread can follow. Meanwhile the others count the errors
//! of the weights that the epoch began with, and shuffle the samples for the next.

use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use fearless_simd::f64x8;

use super::algebra::add_multiples;
use crate::matrix::{Buffer, Row, Samples, Storage};
use crate::runtime::{Flow, Job, Progress, Result, pieces};
use crate::simd::Real;
use crate::simd::prelude::*;
use crate::{ensure, vectorized};

/// Values read between two looks at Ctrl-C, and by one task that counts errors.
const WATCH: usize = 1 << 17;

/// Samples fetched from memory together.
const AHEAD: usize = 32;

const LANES: usize = 8;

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
    current: Buffer<f64>,
    at_start: Buffer<f64>,
    /// The weight of the samples that `at_start` gets wrong.
    errors: f64,
    kept: &'a mut [f64],
    least_errors: f64,
    idle_epochs: usize,
}

/// A unit's label, its weights at the start of the epoch, and its weights now.
type Learner<'a> = (i64, &'a [f64], &'a mut [f64]);

enum Task<'a, 'b> {
    /// Units learn independently, so threads may share them in any way.
    Learn(&'a mut [Learner<'b>]),
    Shuffle(&'a mut [u32], &'a mut fastrand::Rng),
    /// Writes each unit's errors on these rows.
    Judge(Range<usize>, &'a mut [f64]),
}

/// Compiles the body for each storage, with `$row(index)` as a row of that kind, which takes the choice out of its loops.
macro_rules! with_rows {
    ($samples:expr, |$simd:ident, $row:ident| $body:expr) => {{
        let width = $samples.n_features();
        match ($samples.storage::<f32>(), $samples.storage::<f64>()) {
            (Some(Storage::Dense(all)), _) => with_rows!(@$simd, $row, |i| Row::Dense32(&all[i * width..][..width]), $body),
            (_, Some(Storage::Dense(all))) => with_rows!(@$simd, $row, |i| Row::Dense64(&all[i * width..][..width]), $body),
            (Some(Storage::Sparse(csr)), _) => with_rows!(@$simd, $row, |i| Row::Sparse32(csr.row(i).0, csr.row(i).1), $body),
            (_, Some(Storage::Sparse(csr))) => with_rows!(@$simd, $row, |i| Row::Sparse64(csr.row(i).0, csr.row(i).1), $body),
            (None, None) => unreachable!("samples are float32 or float64"),
        }
    }};
    (@$simd:ident, $row:ident, |$index:ident| $of:expr, $body:expr) => {
        vectorized!(|$simd| {
            let $row = std::convert::identity(#[inline(always)] move |$index: usize| $of);
            $body
        })
    };
}

impl Perceptron<'_> {
    /// Trains the rows of `parameters`. Returns the epochs run, and whether every unit stopped by itself.
    pub fn train(&self, job: Job, parameters: &mut [f64]) -> Result<(usize, bool)> {
        let (n_rows, width) = (self.samples.n_rows(), self.samples.n_features() + 1);
        let fit =
            [self.labels.len(), self.weights.len()] == [n_rows; 2] && parameters.len().is_multiple_of(width);
        ensure!(fit, "the labels, weights or parameters do not fit the samples");
        self.samples.check_finite(job, "X")?;
        let copy = |weights: &[f64]| {
            let mut copy = Buffer::zeroed(weights.len())?;
            copy.copy_from_slice(weights);
            Result::Ok(copy)
        };
        let units = (0..).zip(parameters.chunks_mut(width)).map(|(label, kept)| {
            let (current, at_start) = (copy(kept)?, copy(kept)?);
            Ok(Unit {
                label,
                current,
                at_start,
                errors: 0.0,
                kept,
                least_errors: f64::INFINITY,
                idle_epochs: 0,
            })
        });
        let mut units = units.collect::<Result<Vec<_>>>()?;
        let (mut order, mut rng) = (job.indices(n_rows)?, self.seed.map(fastrand::Rng::with_seed));
        let (mut next_order, mut epochs) = (job.copy(&order)?, 0);
        if let Some(rng) = &mut rng {
            rng.shuffle(&mut order);
        }
        while epochs < self.max_epochs && !units.is_empty() {
            let rng = rng.as_mut().filter(|_| epochs + 1 < self.max_epochs);
            self.epoch(job, &mut units, &order, rng.map(|rng| (&mut next_order[..], rng)))?;
            std::mem::swap(&mut order, &mut next_order);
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
            self.epoch(job, &mut units, &[], None)?;
        }
        Ok((epochs, settled))
    }

    fn epoch(
        &self,
        job: Job,
        units: &mut [Unit],
        order: &[u32],
        next: Option<(&mut [u32], &mut fastrand::Rng)>,
    ) -> Result<()> {
        let (n_rows, n_units) = (self.samples.n_rows(), units.len().max(1));
        // Dense and CSR samples must be judged in the same stretches, for the sums to be the same.
        let step =
            (WATCH / (8 + self.samples.n_features().min(64)) / n_units).max(n_rows.div_ceil(256)).max(1);
        let mut errors = job.collect(n_rows.div_ceil(step) * n_units, |_| 0.0)?;
        let mut learners =
            Vec::from_iter(units.iter_mut().map(|unit| (unit.label, &*unit.at_start, &mut *unit.current)));
        let judged = Vec::from_iter(learners.iter().map(|&(label, at_start, _)| (label, at_start)));
        let tasks = (learners.chunks_mut(n_units.div_ceil(job.threads())).map(Task::Learn))
            .chain(next.map(|(order, rng)| Task::Shuffle(order, rng)))
            .chain(
                pieces(0..n_rows, step)
                    .zip(errors.chunks_mut(n_units))
                    .map(|(rows, errors)| Task::Judge(rows, errors)),
            );
        job.for_each(tasks, |task| {
            match task {
                Task::Learn(learners) => self.learn(job, learners, order)?,
                Task::Shuffle(next, rng) => {
                    next.copy_from_slice(order);
                    rng.shuffle(next);
                }
                Task::Judge(rows, errors) => self.judge(&judged, rows, errors),
            }
            Ok(())
        })?;
        for (index, unit) in units.iter_mut().enumerate() {
            let errors: f64 = errors[index..].iter().step_by(n_units).sum();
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
            // What a blank unit has just learned is yet to be judged.
            let has_begun = is_blank && unit.current.iter().any(|&weight| weight != 0.0);
            unit.idle_epochs = if gained || (has_begun && unit.least_errors.is_infinite()) {
                0
            } else {
                unit.idle_epochs + 1
            };
            unit.errors = errors;
            unit.at_start.copy_from_slice(&unit.current);
        }
        Ok(())
    }

    fn learn(&self, job: Job, learners: &mut [Learner], order: &[u32]) -> Result<()> {
        let per_row = learners.len() * (8 + self.samples.n_stored() / self.samples.n_rows().max(1));
        for rows in order.chunks(WATCH.div_ceil(per_row).next_multiple_of(AHEAD)) {
            job.check()?;
            with_rows!(self.samples, |simd, sample| for rows in rows.chunks(AHEAD) {
                let mut labels = [0; AHEAD];
                for (label, &row) in labels.iter_mut().zip(rows) {
                    *label = self.labels[row as usize];
                    touch(sample(row as usize));
                }
                for (unit, at_start, current) in &mut *learners {
                    let (unit, current) = (*unit, &mut **current);
                    for (row, label) in rows.iter().map(|&row| row as usize).zip(labels) {
                        let sign = select_unpredictable(label == unit, 1.0, -1.0);
                        let margin =
                            sign * sum(simd, sample(row), if self.batch { at_start } else { current });
                        if self.is_wrong(margin, sign) {
                            self.correct(simd, sample(row), self.rate * sign * self.weights[row], current);
                        }
                    }
                }
            });
        }
        Ok(())
    }

    fn judge(&self, units: &[(i64, &[f64])], rows: Range<usize>, errors: &mut [f64]) {
        with_rows!(self.samples, |simd, sample| for rows in pieces(rows, AHEAD) {
            let (labels, weights) = (&self.labels[rows.clone()], &self.weights[rows.clone()]);
            for (&(unit, at_start), errors) in units.iter().zip(&mut *errors) {
                let mut wrong = 0.0;
                for ((row, &label), weight) in rows.clone().zip(labels).zip(weights) {
                    let sign = select_unpredictable(label == unit, 1.0, -1.0);
                    wrong += f64::from(self.is_wrong(sign * sum(simd, sample(row), at_start), sign)) * weight;
                }
                *errors += wrong;
            }
        });
    }

    /// `sign` is 1 if the unit should fire, and otherwise -1.
    #[inline(always)]
    fn is_wrong(&self, margin: f64, sign: f64) -> bool {
        let is_right =
            if self.step_units { (margin > 0.0) | ((margin == 0.0) & (sign < 0.0)) } else { margin > 0.0 };
        !is_right
    }

    #[inline(always)]
    fn correct<S: Simd>(&self, simd: S, values: Row, change: f64, weights: &mut [f64]) {
        let Some((bias, weights)) = weights.split_last_mut() else { return };
        match values {
            Row::Dense64(values) => add_multiples(simd, [(change, values)], weights),
            Row::Dense32(values) => {
                weights.iter_mut().zip(values).for_each(|(weight, value)| *weight += change * value.widen());
            }
            _ => values.for_each_nonzero(
                #[inline(always)]
                |feature, value| weights[feature] += change * value,
            ),
        }
        *bias += change * self.bias_input;
    }
}

/// Reads the ends of a sample, so that cache misses overlap. In training, each would wait for a branch that
/// cannot be predicted.
#[inline(always)]
fn touch(row: Row) {
    #[inline(always)]
    fn ends<T: Copy>(values: &[T]) {
        if let [first, .., last] = values {
            black_box((*first, *last));
        }
    }
    match row {
        Row::Dense32(values) | Row::Sparse32(_, values) => ends(values),
        Row::Dense64(values) | Row::Sparse64(_, values) => ends(values),
    }
    if let Row::Sparse32(features, _) | Row::Sparse64(features, _) = row {
        ends(features);
    }
}

#[inline(always)]
fn sum<S: Simd>(simd: S, row: Row, weights: &[f64]) -> f64 {
    let dot = match row {
        Row::Dense32(values) => dense_sum(simd, values, weights),
        Row::Dense64(values) => dense_sum(simd, values, weights),
        Row::Sparse32(features, values) => sparse_sum(simd, features, values, weights),
        Row::Sparse64(features, values) => sparse_sum(simd, features, values, weights),
    };
    dot + weights[weights.len() - 1]
}

// Both sums give feature k to lane k mod `LANES`, so that dense and CSR samples fall on the same side of zero.
#[inline(always)]
fn dense_sum<S: Simd, T: Real>(simd: S, values: &[T], weights: &[f64]) -> f64 {
    let ((values, last_values), (weights, last_weights)) =
        (values.as_chunks::<LANES>(), weights[..values.len()].as_chunks::<LANES>());
    let mut sums = f64x8::splat(simd, 0.0);
    for (values, weights) in values.iter().zip(weights) {
        sums += f64x8::from_fn(simd, |lane| values[lane].widen()) * f64x8::from_slice(simd, weights);
    }
    let rest =
        last_values.iter().zip(last_weights).fold(0.0, |sum, (value, weight)| sum + value.widen() * weight);
    sums.reduce_sum() + rest
}

#[inline(always)]
fn sparse_sum<S: Simd, T: Real>(simd: S, features: &[i32], values: &[T], weights: &[f64]) -> f64 {
    let (mut sums, whole) = ([0.0; LANES + 1], (weights.len() - 1) / LANES * LANES);
    for (feature, value) in features.iter().map(|&feature| feature as usize).zip(values) {
        sums[select_unpredictable(feature < whole, feature % LANES, LANES)] +=
            value.widen() * weights[feature];
    }
    f64x8::from_fn(simd, |lane| sums[lane]).reduce_sum() + sums[LANES]
}
