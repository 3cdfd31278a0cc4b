//! K(X, support) @ W for a fixed support and fixed weights, without ever holding the matrix.

use std::ops::Range;

use once_cell::race::OnceBox;

use ndarray::{Array2, ArrayView2};

use super::evaluator::{ColumnSide, Evaluator, Plan, RowSide, Shared};
use super::leaf::Window;
use super::{Kernel, pieces};
use crate::matrix::{Buffer, OwnedSamples, Samples};
use crate::runtime::{Job, Result, leave_room};
use crate::simd::prelude::*;
use crate::simd::{Real, lanes, load, splat};
use crate::{ensure, vectorized};

/// Weights are padded with zeros to multiples of the widest vector.
const ALIGNMENT: usize = 16;
/// Columns summed on their own, so that threads can share a single query without changing its bits.
const SHARE: usize = 8192;
/// Queries per task, and the most outputs that they should have together: pairs of classes can be very many.
const BAND: usize = 192;
const BAND_OUTPUTS: usize = 1 << 20;

/// The weights of consecutive support vectors in some of the outputs.
pub struct Segment {
    pub columns: Range<usize>,
    pub outputs: Vec<usize>,
    /// One row per output.
    pub weights: Array2<f64>,
}

impl Segment {
    /// From a row of weights for each support vector.
    pub fn whole(weights: ArrayView2<f64>) -> Self {
        Self {
            columns: 0..weights.nrows(),
            outputs: (0..weights.ncols()).collect(),
            weights: weights.t().to_owned(),
        }
    }
}

pub struct Expansion {
    kernel: Kernel,
    plan: Plan,
    support: OwnedSamples,
    segments: Vec<Segment>,
    n_outputs: usize,
    /// Built when first needed: for queries off the support's lattice, and on it.
    single: [OnceBox<Prepared<f32>>; 2],
    double: [OnceBox<Prepared<f64>>; 2],
}

struct Prepared<T> {
    evaluator: Evaluator<T>,
    packed: ColumnSide<T>,
    /// Each segment's aligned columns and padded weights.
    weights: Vec<(Range<usize>, Buffer<T>)>,
    /// For each output, the sums of |weight| magnitude and of |weight| magnitude roughness.
    exposure: Vec<(f64, f64)>,
}

impl Expansion {
    /// The segments are in ascending order and do not overlap.
    pub fn new(
        job: Job,
        kernel: Kernel,
        support: Samples,
        segments: Vec<Segment>,
        n_outputs: usize,
    ) -> Result<Self> {
        for Segment { columns, outputs, weights } in &segments {
            let fits = columns.end <= support.n_rows() && outputs.iter().all(|&output| output < n_outputs);
            ensure!(
                fits && weights.dim() == (outputs.len(), columns.len()),
                "the weights do not match the support"
            );
        }
        let covered = segments.last().map_or(0, |segment| segment.columns.end);
        ensure!(covered == support.n_rows(), "the weights do not match the support");
        kernel.check(job, support, "support vectors")?;
        let (plan, support) = (Plan::new(job, &kernel, support)?, OwnedSamples::copy_of(job, support)?);
        Ok(Self {
            kernel,
            plan,
            support,
            segments,
            n_outputs,
            single: Default::default(),
            double: Default::default(),
        })
    }

    pub fn n_outputs(&self) -> usize {
        self.n_outputs
    }

    /// Roughly the multiply-adds per query.
    pub fn cost(&self) -> usize {
        let support = self.support.view();
        support.n_stored()
            + 16 * support.n_rows()
            + self.segments.iter().map(|s| s.weights.len()).sum::<usize>()
    }

    /// Checks the queries, and finds how they can be encoded.
    pub fn admit<'a>(&'a self, job: Job, queries: Samples<'a>) -> Result<Queries<'a>> {
        let (given, expected) = (queries.n_features(), self.support.view().n_features());
        ensure!(given == expected, "X has {given} features, but the model expects {expected}");
        self.kernel.check(job, queries, "X")?;
        Ok(Queries { expansion: self, samples: queries, shared: self.plan.with(job, queries)? })
    }

    /// Writes one row of `n_outputs` values per query, in float64.
    pub fn apply(&self, job: Job, queries: Samples, out: &mut [f64]) -> Result<()> {
        let (queries, rows) = (self.admit(job, queries)?, job.indices(queries.n_rows())?);
        let (exact, band) = (queries.exact(job)?, band(job, rows.len(), self.n_outputs));
        job.for_each(rows.chunks(band).zip(out.chunks_mut(band * self.n_outputs.max(1))), |(rows, out)| {
            exact.values(job, rows, out).map(drop)
        })
    }

    /// As [`Self::apply`] in float32, with a bound on each value's error.
    pub fn estimate(&self, job: Job, queries: Samples, out: &mut [f64], errors: &mut [f64]) -> Result<()> {
        let (queries, rows) = (self.admit(job, queries)?, job.indices(queries.n_rows())?);
        let (fast, band, width) =
            (queries.fast(job)?, band(job, rows.len(), self.n_outputs), self.n_outputs.max(1));
        let bands = rows.chunks(band).zip(out.chunks_mut(band * width)).zip(errors.chunks_mut(band * width));
        job.for_each(bands, |((rows, out), errors)| {
            let bound = fast.values(job, rows, out)?;
            errors.iter_mut().enumerate().for_each(|(at, error)| *error = bound(at / width, at % width));
            Ok(())
        })
    }

    fn prepare<T: Real>(&self, job: Job, shared: Shared) -> Result<Prepared<T>> {
        let (evaluator, support) = (self.plan.evaluator::<T>(shared), self.support.view());
        let indices = job.indices(support.n_rows())?;
        let encoded = evaluator.encode(job, support, &indices)?;
        // With many classes the segments are each too small to check for room, and large together.
        let padded_len = |segment: &Segment| segment.outputs.len() * (segment.columns.len() + 2 * ALIGNMENT);
        leave_room(size_of::<T>() * self.segments.iter().map(padded_len).sum::<usize>())?;
        let (mut weights, mut exposure) = (Vec::new(), job.collect(self.n_outputs, |_| (0.0, 0.0))?);
        for Segment { columns, outputs, weights: given } in &self.segments {
            let aligned = columns.start / ALIGNMENT * ALIGNMENT..columns.end.next_multiple_of(ALIGNMENT);
            let precisions: Vec<_> =
                columns.clone().map(|column| evaluator.precision(&encoded, column)).collect();
            let mut padded = Buffer::zeroed(outputs.len() * aligned.len())?;
            for ((padded, given), &output) in
                padded.chunks_mut(aligned.len().max(1)).zip(given.rows()).zip(outputs)
            {
                let (padded, exposure) =
                    (&mut padded[columns.start - aligned.start..], &mut exposure[output]);
                for ((padded, &weight), precision) in padded.iter_mut().zip(given).zip(&precisions) {
                    *padded = T::of(weight);
                    // The sums add about ten roundings, and a weight outside the type's range is lost.
                    let lost = (padded.widen() - weight).abs() * precision.magnitude;
                    let reach = weight.abs() * precision.magnitude;
                    exposure.0 += reach;
                    exposure.1 += reach * (precision.roughness + 10.0 * T::ROUNDING) + lost;
                }
            }
            weights.push((aligned, padded));
        }
        Ok(Prepared { packed: evaluator.pack(job, &encoded, &indices)?, evaluator, weights, exposure })
    }
}

/// Queries per task. No value depends on it.
pub fn band(job: Job, n_queries: usize, n_outputs: usize) -> usize {
    let most = (BAND_OUTPUTS / n_outputs.max(1)).next_multiple_of(12).clamp(12, BAND);
    n_queries.div_ceil(4 * job.threads()).next_multiple_of(24).max(24).min(most)
}

/// Queries that an expansion has admitted.
pub struct Queries<'a> {
    expansion: &'a Expansion,
    samples: Samples<'a>,
    shared: Shared,
}

impl Queries<'_> {
    pub fn exact(&self, job: Job) -> Result<Product<'_, f64>> {
        self.product(job, &self.expansion.double)
    }

    pub fn fast(&self, job: Job) -> Result<Product<'_, f32>> {
        self.product(job, &self.expansion.single)
    }

    fn product<'b, T: Real>(
        &'b self,
        job: Job,
        slots: &'b [OnceBox<Prepared<T>>; 2],
    ) -> Result<Product<'b, T>> {
        let slot = &slots[usize::from(self.shared.is_lattice_in::<T>())];
        // No lock, which a worker would hold while it takes other tasks, and which a fork could catch.
        let prepared = slot.get_or_try_init(|| self.expansion.prepare(job, self.shared).map(Box::new))?;
        Ok(Product { queries: self, prepared })
    }
}

pub struct Product<'a, T> {
    queries: &'a Queries<'a>,
    prepared: &'a Prepared<T>,
}

impl<T: Real> Product<'_, T> {
    /// Writes the outputs of some queries. Returns a bound on the error, by position among them and output.
    pub fn values(
        &self,
        job: Job,
        rows: &[u32],
        out: &mut [f64],
    ) -> Result<impl Fn(usize, usize) -> f64 + use<'_, T>> {
        let (evaluator, expansion) = (&self.prepared.evaluator, self.queries.expansion);
        let encoded = evaluator.encode(job.shared_if(false), self.queries.samples, rows)?;
        let shares = pieces(0..expansion.support.view().n_rows(), SHARE);
        let job = job.shared_if(self.queries.samples.n_rows() <= BAND * job.threads());
        let shares = job.map(shares, |columns| self.partial_sums(&encoded, rows.len(), columns))?;
        for (row, out) in out.chunks_mut(expansion.n_outputs.max(1)).enumerate() {
            out.fill(0.0);
            for (Segment { outputs, .. }, sums) in shares.iter().flatten() {
                outputs
                    .iter()
                    .zip(&sums[row * outputs.len()..])
                    .for_each(|(&output, sum)| out[output] += sum);
            }
        }
        let precisions: Vec<_> = (0..rows.len()).map(|row| evaluator.precision(&encoded, row)).collect();
        let underflow = expansion.support.view().n_rows() as f64 * T::min_positive_value().widen();
        Ok(move |row: usize, output: usize| {
            let (precision, (reach, rough_reach)) = (precisions[row], self.prepared.exposure[output]);
            precision.magnitude * (precision.roughness * reach + rough_reach) + underflow
        })
    }

    /// The segments that meet some columns, each with a row of sums per query for its own outputs.
    fn partial_sums(
        &self,
        encoded: &RowSide<T>,
        n_rows: usize,
        columns: Range<usize>,
    ) -> Result<Vec<(&Segment, Vec<f64>)>> {
        let (Prepared { evaluator, packed, weights, .. }, segments) =
            (self.prepared, &self.queries.expansion.segments);
        let meeting = |columns: &Range<usize>| {
            let first = segments.partition_point(|segment| segment.columns.end <= columns.start);
            first..segments.partition_point(|segment| segment.columns.start < columns.end).max(first)
        };
        let (stride, height, met) = (evaluator.strip(256), evaluator.height(), meeting(&columns));
        let mut block = Buffer::zeroed(height.min(n_rows) * stride)?;
        let mut sums: Vec<_> = segments[met.clone()]
            .iter()
            .map(|segment| (segment, vec![0.0; n_rows * segment.outputs.len()]))
            .collect();
        for strip in pieces(columns, stride) {
            let present = meeting(&strip);
            for rows in pieces(0..n_rows, height) {
                let window = Window { rows: rows.clone(), columns: strip.clone(), out: &mut block, stride };
                evaluator.fill(encoded, packed, window);
                // Padding may hold anything, and its zero weights would not silence a NaN.
                for line in block.chunks_mut(stride).take(if strip.len() < stride { rows.len() } else { 0 }) {
                    line[strip.len()..strip.len().next_multiple_of(ALIGNMENT)].fill(T::zero());
                }
                for ((segment, sums), (aligned, weights)) in
                    sums[present.start - met.start..].iter_mut().zip(&weights[present.clone()])
                {
                    let span = aligned.start.max(strip.start)..aligned.end.min(strip.start + stride);
                    let values =
                        Lines { values: &block[span.start - strip.start..], stride, count: rows.len() };
                    let weights = &weights[weights.len().min(span.start - aligned.start)..];
                    let weights =
                        Lines { values: weights, stride: aligned.len(), count: segment.outputs.len() };
                    let (n_outputs, sums) = (weights.count, &mut sums[rows.start * weights.count..]);
                    vectorized!(|simd| add_dots(
                        simd,
                        values,
                        weights,
                        span.len(),
                        #[inline(always)]
                        |row, output, dot| sums[row * n_outputs + output] += dot
                    ));
                }
            }
        }
        Ok(sums)
    }
}

#[derive(Clone, Copy)]
struct Lines<'a, T> {
    values: &'a [T],
    stride: usize,
    count: usize,
}

/// Passes `add` the dot product of every line on the left with every line on the right.
#[inline(always)]
fn add_dots<S: Simd, T: Real>(
    simd: S,
    left: Lines<T>,
    right: Lines<T>,
    len: usize,
    mut add: impl FnMut(usize, usize, f64),
) {
    let (whole_left, whole_right) = (left.count / 4 * 4, right.count / 3 * 3);
    for i in (0..whole_left).step_by(4) {
        for j in (0..whole_right).step_by(3) {
            dots::<S, T, 4, 3>(simd, (left, i), (right, j), len, &mut add);
        }
        for j in whole_right..right.count {
            dots::<S, T, 4, 1>(simd, (left, i), (right, j), len, &mut add);
        }
    }
    for i in whole_left..left.count {
        for j in 0..right.count {
            dots::<S, T, 1, 1>(simd, (left, i), (right, j), len, &mut add);
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the arrays in registers")]
fn dots<S: Simd, T: Real, const I: usize, const J: usize>(
    simd: S,
    (left, first_left): (Lines<T>, usize),
    (right, first_right): (Lines<T>, usize),
    len: usize,
    add: &mut impl FnMut(usize, usize, f64),
) {
    let (mut xs, mut zs): ([&[T]; I], [&[T]; J]) = ([&[]; I], [&[]; J]);
    for i in 0..I {
        xs[i] = &left.values[(first_left + i) * left.stride..][..len];
    }
    for j in 0..J {
        zs[j] = &right.values[(first_right + j) * right.stride..][..len];
    }
    let lanes = lanes::<S, T>(simd);
    let (mut sums, mut start) = ([[splat(simd, T::zero()); J]; I], 0);
    while start + lanes <= len {
        for i in 0..I {
            for j in 0..J {
                sums[i][j] = T::fma(load(simd, &xs[i][start..]), load(simd, &zs[j][start..]), sums[i][j]);
            }
        }
        start += lanes;
    }
    let mut totals = [[T::zero(); J]; I];
    for i in 0..I {
        for j in 0..J {
            totals[i][j] = sums[i][j].reduce_sum();
        }
    }
    for i in 0..I {
        for j in 0..J {
            add(first_left + i, first_right + j, totals[i][j].widen());
        }
    }
}
