//! The normal equations of least squares, gathered a band of rows at a time.

use std::ops::Range;

use ndarray::ArrayView2;

use super::STRIP;
use crate::matrix::Buffer;
use crate::runtime::{Job, Result, pieces};
use crate::simd::tile::{self, Strided};
use crate::simd::{lanes, load, store};
use crate::{ensure, vectorized};

/// The side of a task's block of the sums, which stays in the second-level cache.
const SIDE: usize = 6 * STRIP;
/// Rows per product, so that two strips stay in the first.
const DEPTH: usize = 96;
/// A task takes this many rows for each block that there is, so that few blocks still make many tasks.
const PART: usize = 8 * DEPTH;
/// Rows of the sums that one task adds up or copies.
const LINES: usize = 16;

/// The target for one class against the rest.
#[inline(always)]
pub fn sign(is_own_class: bool) -> f64 {
    f64::from(2 * i32::from(is_own_class) - 1)
}

/// Takes a row of the band and the number of a target, and writes that target and the following ones.
type Targets<'a> = &'a (dyn Fn(usize, usize, &mut [f64]) + Sync);

/// Z'W [Z, T] for features F, targets T, weights W and Z = [F - shift, 1].
pub struct Sums {
    shift: Vec<f64>,
    n_targets: usize,
    /// Only the upper triangle counts.
    values: Buffer<f64>,
}

impl Sums {
    pub fn new(shift: Vec<f64>, n_targets: usize) -> Result<Self> {
        let size = shift.len() + 1;
        Ok(Self { shift, n_targets, values: Buffer::zeroed(size.saturating_mul(size + n_targets))? })
    }

    pub fn shape(&self) -> (usize, usize) {
        (self.shift.len() + 1, self.shift.len() + 1 + self.n_targets)
    }

    pub fn clear(&mut self) {
        self.values.fill(0.0);
    }

    /// Adds some rows of a band of F, each with a weight, which may be negative.
    pub fn add(
        &mut self,
        job: Job,
        band: ArrayView2<f64>,
        rows: &[(usize, f64)],
        targets: Targets,
    ) -> Result<()> {
        ensure!(
            band.ncols() == self.shift.len() && band.is_standard_layout(),
            "the band does not match the sums"
        );
        let ((size, width), features) = (self.shape(), band.to_slice().unwrap_or_default());
        let design = Design { features, shift: &self.shift, targets };
        let blocks: Vec<_> = pieces(0..size, SIDE)
            .flat_map(|left| pieces(left.start..width, SIDE).map(move |right| (left.clone(), right)))
            .collect();
        let parts: Vec<_> = rows.chunks(PART * blocks.len()).collect();
        let partials = job.map(0..blocks.len() * parts.len(), |task| {
            let (left, right) = &blocks[task / parts.len()];
            design.block(parts[task % parts.len()], left, right)
        })?;
        job.for_each(pieces(0..size, LINES).zip(self.values.chunks_mut(LINES * width)), |(lines, sums)| {
            for ((left, right), partials) in blocks.iter().zip(partials.chunks(parts.len().max(1))) {
                let stride = right.len().next_multiple_of(STRIP);
                for partial in partials.iter().filter(|_| left.contains(&lines.start)) {
                    let partial = partial[(lines.start - left.start) * stride..].chunks(stride);
                    for (sums, partial) in sums.chunks_mut(width).zip(partial) {
                        sums[right.clone()].iter_mut().zip(partial).for_each(|(sum, part)| *sum += part);
                    }
                }
            }
            Ok(())
        })
    }

    /// Writes all the sums, in C order.
    pub fn write(&self, job: Job, out: &mut [f64]) -> Result<()> {
        let ((size, width), values) = (self.shape(), &*self.values);
        job.for_each(pieces(0..size, LINES).zip(out.chunks_mut(LINES * width)), |(lines, out)| {
            out.copy_from_slice(&values[lines.start * width..lines.end * width]);
            for column in 0..lines.end {
                for line in lines.start.max(column + 1)..lines.end {
                    out[(line - lines.start) * width + column] = values[column * width + line];
                }
            }
            Ok(())
        })
    }
}

/// A band of [Z, T].
struct Design<'a> {
    features: &'a [f64],
    shift: &'a [f64],
    targets: Targets<'a>,
}

impl Design<'_> {
    /// The weighted products of two ranges of columns, in lines of whole strips.
    fn block(&self, rows: &[(usize, f64)], left: &Range<usize>, right: &Range<usize>) -> Result<Buffer<f64>> {
        let (stride, area) = (right.len().next_multiple_of(STRIP), DEPTH.min(rows.len()) * STRIP);
        let mut sums = Buffer::zeroed(left.len() * stride)?;
        let [mut weighted, mut plain] =
            [left, right].map(|side| Buffer::small(side.len().div_ceil(STRIP) * area));
        for rows in rows.chunks(DEPTH) {
            self.pack(rows, right, &mut plain);
            if left.start == right.start {
                weighted.copy_from_slice(&plain[..left.len().div_ceil(STRIP) * area]);
            } else {
                self.pack(rows, left, &mut weighted);
            }
            vectorized!(|_| for strip in weighted.chunks_mut(area) {
                for (line, &(_, weight)) in strip.as_chunks_mut::<STRIP>().0.iter_mut().zip(rows) {
                    line.iter_mut().for_each(|value| *value *= weight);
                }
            });
            let sums = &mut *sums;
            vectorized!(
                |simd| for (columns, plain) in pieces(0..right.len(), STRIP).zip(plain.chunks(area)) {
                    let upper = 0..left.len().min(right.start + columns.end - left.start);
                    for (lines, weighted) in pieces(upper, STRIP).zip(weighted.chunks(area)) {
                        let sums = &mut sums[lines.start * stride + columns.start..];
                        tile::product::<_, f64, true>(
                            simd,
                            Strided { values: weighted, stride: STRIP },
                            Strided { values: plain, stride: STRIP },
                            [lines.len(), rows.len(), columns.len()],
                            #[inline(always)]
                            |line, column, products| {
                                for (v, &product) in products.iter().enumerate() {
                                    let sum = &mut sums[line * stride + column + v * lanes::<_, f64>(simd)..];
                                    store(load(simd, sum) + product, sum);
                                }
                            },
                        );
                    }
                }
            );
        }
        Ok(sums)
    }

    /// Writes some columns as `[strip][row][column]`.
    fn pack(&self, rows: &[(usize, f64)], columns: &Range<usize>, out: &mut [f64]) {
        let (n_features, out) = (self.shift.len(), out.as_chunks_mut::<STRIP>().0);
        let depth = out.len() / columns.len().div_ceil(STRIP);
        let features = columns.start.min(n_features)..columns.end.min(n_features);
        let (shifts, last_shifts) = self.shift[features.clone()].as_chunks::<STRIP>();
        vectorized!(|_| for (position, &(row, _)) in rows.iter().enumerate() {
            let (values, last) = self.features[row * n_features..][features.clone()].as_chunks::<STRIP>();
            for (strip, (values, shifts)) in values.iter().zip(shifts).enumerate() {
                subtract(values, shifts, &mut out[strip * depth + position]);
            }
            if !last.is_empty() {
                subtract(last, last_shifts, &mut out[shifts.len() * depth + position]);
            }
        });
        for (strip, lines) in pieces(columns.clone(), STRIP).zip(out.chunks_mut(depth)).skip(shifts.len()) {
            let first = strip.start.max(n_features + 1);
            for (line, &(row, _)) in lines.iter_mut().zip(rows) {
                if strip.contains(&n_features) {
                    line[n_features - strip.start] = 1.0;
                }
                if first < strip.end {
                    (self.targets)(row, first - n_features - 1, &mut line[first - strip.start..strip.len()]);
                }
            }
        }
    }
}

#[inline(always)]
fn subtract(values: &[f64], shifts: &[f64], out: &mut [f64]) {
    for ((out, value), shift) in out.iter_mut().zip(values).zip(shifts) {
        *out = value - shift;
    }
}
