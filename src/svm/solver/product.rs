//! Weighted sums of a Gram matrix's rows, which update g.
//!
//! A product sums groups of rows in the matrix's own type, and the groups in float64. The groups are the
//! same whether rows are cached or recomputed, and threads split only the columns, so neither changes a bit.

use super::factor::dot;
use super::run::Run;
use crate::kernel::{Bands, Block, Columns, Gram, Shape, Window, gather, pieces};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::simd::tile::{PANEL, store_all};
use crate::simd::{Real, lanes, load, splat};
use crate::vectorized;

pub const GROUP: usize = 24;
/// Rows per pass over the columns, which bounds the time between checks for cancellation.
pub const BATCH: usize = 64 * GROUP;
/// Vector instructions from which a step is worth sharing among threads: a few microseconds.
pub const SHARED_WORK: usize = 1 << 15;

/// Fewer samples' triangle saves less than it costs to set apart.
const LEAST_MIRRORED: usize = 384;

/// Some columns of a Gram matrix, ready for products.
pub struct Packed<'a, T> {
    pub columns: Box<dyn Columns<T> + 'a>,
    pub len: usize,
    pub shape: Shape,
}

pub fn shared<T>(job: Job, shape: Shape, values: usize) -> Job {
    job.shared_if(values.saturating_mul(shape.cost * size_of::<T>()) / 64 >= SHARED_WORK)
}

impl<'a, T: Real> Packed<'a, T> {
    pub fn new(job: Job, gram: &'a dyn Gram<T>, samples: &[u32]) -> Result<Self> {
        let (len, shape) = (samples.len(), gram.shape());
        let columns = gram.columns(shared::<T>(job, shape, 16 * len), samples)?;
        Ok(Self { len, shape: Shape { height: shape.height.max(columns.height()), ..shape }, columns })
    }

    /// Columns per task.
    pub fn width(&self, job: Job) -> usize {
        (self.len / (6 * job.threads())).clamp(1, 2048).next_multiple_of(self.shape.strip)
    }

    /// Subtracts the weighted sum of some samples' rows from `target`.
    pub fn subtract(
        &self,
        run: &mut Run,
        samples: &[u32],
        weights: &[f64],
        target: &mut [f64],
    ) -> Result<()> {
        if self.shape.is_linear {
            for (samples, weights) in samples.chunks(16 * BATCH).zip(weights.chunks(16 * BATCH)) {
                if let Some(sum) = self.columns.combined_rows(run.job.shared_if(false), samples, weights)? {
                    self.subtract_block(run, &*sum, &[T::one()], 1.0, target)?;
                }
            }
            return Ok(());
        }
        let (weights, scale) = scaled(weights);
        for (samples, weights) in samples.chunks(BATCH).zip(weights.chunks(BATCH)) {
            let block = self.columns.rows(shared::<T>(run.job, self.shape, 4 * samples.len()), samples)?;
            self.subtract_block(run, &*block, weights, scale, target)?;
        }
        Ok(())
    }

    fn subtract_block(
        &self,
        run: &mut Run,
        block: &dyn Block<T>,
        weights: &[T],
        scale: f64,
        target: &mut [f64],
    ) -> Result<()> {
        run.work.kernel_values += (weights.len() * self.len) as u64;
        let job = shared::<T>(run.job, self.shape, (weights.len() + 3) * self.len);
        let (stride, width) = (self.shape.strip, self.width(job));
        let height = self.shape.height.next_multiple_of(GROUP).min(weights.len());
        let scratch = || Buffer::<T>::small(height * stride);
        job.for_each_with(target.chunks_mut(width).enumerate(), scratch, |out, (task, target)| {
            for (strip, target) in target.chunks_mut(stride).enumerate() {
                let first = task * width + strip * stride;
                for rows in pieces(0..weights.len(), height) {
                    block.fill(Window {
                        rows: rows.clone(),
                        columns: first..first + target.len(),
                        out,
                        stride,
                    })?;
                    for (lines, weights) in out.chunks(GROUP * stride).zip(weights[rows].chunks(GROUP)) {
                        subtract_group(
                            weights,
                            scale,
                            target,
                            #[inline(always)]
                            |row| &lines[row * stride..],
                        );
                    }
                }
            }
            Ok(())
        })
    }
}

/// Writes the matrix on some samples to `out`, a row every `stride` values.
pub fn write_square<T: Real>(
    run: &mut Run,
    gram: &dyn Gram<T>,
    samples: &[u32],
    out: &mut [T],
    stride: usize,
) -> Result<()> {
    let Packed { columns, len, shape } = Packed::new(run.job, gram, samples)?;
    let (job, bands) =
        (shared::<T>(run.job, shape, len * len / 2), Bands { columns: &*columns, len, shape, step: GROUP });
    run.work.kernel_values += bands.fill_square(job, samples, out, stride)? as u64;
    Ok(())
}

impl Packed<'_, f64> {
    /// As [`Self::subtract`] for the rows of the columns' own samples, from one triangle of a symmetric matrix.
    fn subtract_own(
        &self,
        run: &mut Run,
        samples: &[u32],
        weights: &[f64],
        target: &mut [f64],
    ) -> Result<()> {
        let (stride, height) = (self.shape.strip, self.shape.height.next_multiple_of(GROUP));
        // The mirrored sums are grouped by task, so tasks must not depend on the threads.
        let width = (self.len / 16).clamp(1, 2048).next_multiple_of(stride);
        for batch in pieces(0..self.len, BATCH) {
            let job = shared::<f64>(run.job, self.shape, batch.len() * (self.len - batch.start) / 2);
            let block = self.columns.rows(job, &samples[batch.clone()])?;
            let tasks = target.chunks_mut(width).enumerate().skip(batch.start / width).rev();
            let mirrored = job.map(tasks, |(task, target)| {
                let (mut out, mut mirrored) = (Buffer::small(height * stride), vec![0.0; batch.len()]);
                for (first, target) in (task * width..).step_by(stride).zip(target.chunks_mut(stride)) {
                    let columns = first..first + target.len();
                    for rows in pieces(batch.start..batch.end.min(columns.end), height) {
                        let within = rows.start - batch.start..rows.end - batch.start;
                        block.fill(Window {
                            rows: within.clone(),
                            columns: columns.clone(),
                            out: &mut out,
                            stride,
                        })?;
                        let out = &*out;
                        subtract_group(
                            &weights[rows.clone()],
                            1.0,
                            target,
                            #[inline(always)]
                            |row| &out[row * stride..],
                        );
                        let above = mirrored[within].iter_mut().take(first.saturating_sub(rows.start));
                        vectorized!(|simd| for (sum, line) in above.zip(out.chunks(stride)) {
                            *sum += dot(simd, &weights[columns.clone()], line);
                        });
                    }
                }
                Ok(mirrored)
            })?;
            for sums in mirrored {
                target[batch.clone()].iter_mut().zip(sums).for_each(|(target, sum)| *target -= sum);
            }
        }
        run.work.kernel_values += (self.len * (self.len + stride.min(self.len)) / 2) as u64;
        Ok(())
    }
}

/// The weights over a power of two that brings them within float32's range, and that power.
pub fn scaled<T: Real>(weights: &[f64]) -> (Vec<T>, f64) {
    let largest = weights.iter().fold(f64::MIN_POSITIVE, |largest, weight| weight.abs().max(largest));
    let scale = f64::from_bits(largest.to_bits() >> f64::MANTISSA_BITS << f64::MANTISSA_BITS);
    (weights.iter().map(|weight| T::of(weight / scale)).collect(), scale)
}

/// Each line holds whole panels.
pub fn subtract_group<'a, T: Real>(
    weights: &[T],
    scale: f64,
    target: &mut [f64],
    line: impl Fn(usize) -> &'a [T],
) {
    #[inline(always)]
    fn span<'a, S: Simd, T: Real, const VECTORS: usize>(
        simd: S,
        (weights, scale): (&[T], f64),
        target: &mut [f64],
        line: impl Fn(usize) -> &'a [T],
    ) {
        let lanes = lanes::<S, T>(simd);
        let (mut sums, mut totals) = ([splat(simd, T::zero()); VECTORS], [T::zero(); 2 * PANEL]);
        for (row, &weight) in weights.iter().enumerate() {
            let values = &line(row)[..VECTORS * lanes];
            for (v, sum) in sums.iter_mut().enumerate() {
                *sum = T::fma(load(simd, &values[v * lanes..]), splat(simd, weight), *sum);
            }
        }
        store_all(&sums, &mut totals);
        for (target, total) in target.iter_mut().zip(&totals) {
            *target -= scale * total.widen();
        }
    }
    // Eight sums hide the latency of a multiply-add, but may be wider than the last panel.
    vectorized!(|simd| {
        let width = 8 * lanes::<_, T>(simd);
        for (first, target) in (0..).step_by(width).zip(target.chunks_mut(width)) {
            if width <= PANEL || target.len() > PANEL {
                span::<_, T, 8>(
                    simd,
                    (weights, scale),
                    target,
                    #[inline(always)]
                    |row| &line(row)[first..],
                );
            } else {
                span::<_, T, 4>(
                    simd,
                    (weights, scale),
                    target,
                    #[inline(always)]
                    |row| &line(row)[first..],
                );
            }
        }
    });
}

/// Subtracts the weighted sum of some rows, which ascend, from some columns. Both are positions in `samples`.
///
/// Where most support vectors are in doubt, the rows are largely the columns, and symmetry saves half the values.
pub fn subtract_exactly(
    run: &mut Run,
    gram: &dyn Gram<f64>,
    samples: &[u32],
    (rows, weights): (&[u32], &[f64]),
    columns: &[u32],
    target: &mut [f64],
) -> Result<()> {
    let (job, shape) = (run.job, gram.shape());
    let least = LEAST_MIRRORED.max(2 * shape.strip);
    let (mut own_columns, mut own_rows) = (Vec::new(), Vec::new());
    // Marking costs a search per column, which only a product with many rows repays.
    if shape.is_symmetric && !shape.is_linear && rows.len() >= least && columns.len() <= 4 * rows.len() {
        let found =
            (0..).zip(columns).filter_map(|(at, column)| Some((at, rows.binary_search(column).ok()? as u32)));
        (own_columns, own_rows) = found.unzip();
    }
    let samples_of = |positions: &[u32], chosen: &[u32]| gather(samples, &gather(positions, chosen));
    if own_rows.len() < least {
        let packed = Packed::new(job, gram, &job.gather(samples, columns)?)?;
        return packed.subtract(run, &gather(samples, rows), weights, target);
    }
    let (own, mut sums) = (samples_of(rows, &own_rows), gather(target, &own_columns));
    let (other_rows, other_columns) =
        (complement(rows.len(), &own_rows), complement(columns.len(), &own_columns));
    let packed = Packed::new(job, gram, &own)?;
    packed.subtract_own(run, &own, &gather(weights, &own_rows), &mut sums)?;
    packed.subtract(run, &samples_of(rows, &other_rows), &gather(weights, &other_rows), &mut sums)?;
    let mut rest = gather(target, &other_columns);
    if !rest.is_empty() {
        let packed = Packed::new(job, gram, &samples_of(columns, &other_columns))?;
        packed.subtract(run, &gather(samples, rows), weights, &mut rest)?;
    }
    let results = own_columns.into_iter().zip(sums).chain(other_columns.into_iter().zip(rest));
    results.for_each(|(column, value)| target[column as usize] = value);
    Ok(())
}

fn complement(len: usize, members: &[u32]) -> Vec<u32> {
    let mut is_member = vec![false; len];
    members.iter().for_each(|&member| is_member[member as usize] = true);
    (0..len as u32).filter(|&index| !is_member[index as usize]).collect()
}
