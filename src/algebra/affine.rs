//! Groups of affine functions of z = x - origin, or of z and its squares.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndarray::{ArrayView2, ArrayView3, s};

use super::{ALIGNMENT, STRIP};
use crate::matrix::{Buffer, Row, Samples};
use crate::runtime::{Job, Result, pieces};
use crate::simd::prelude::*;
use crate::simd::tile::{self, ROWS, Strided};
use crate::simd::{Real, lanes, load, splat, store};
use crate::{ensure, vectorized};

/// Rows that share one reading of the weights.
const HEIGHT: usize = 8 * ROWS;
/// Values that stay in the first-level cache.
const CACHED: usize = 2048;
/// The least multiply-adds in a task.
const TASK: usize = 1 << 18;
/// So few functions would leave most of a tile idle, and are plain dot products.
const FEW: usize = 2;
/// After meeting a value beyond this, or NaN, a pass leaves the verdict on the samples to `check_finite`.
const SUSPECT: f64 = 1e100;

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// Every function, group after group.
    Values,
    /// Each group's sum of squares.
    SquaredLengths,
}

/// The weights of some functions, without the inputs at either end that none of them uses. So a triangular
/// matrix costs half of a full one.
struct Strip {
    columns: Range<usize>,
    inputs: Range<usize>,
    start: usize,
}

pub struct Affine {
    origin: Vec<f64>,
    depth: usize,
    /// Functions in each group, and that number in whole vectors.
    width: usize,
    stride: usize,
    groups: Vec<Vec<Strip>>,
    /// As `[strip][input][column]`, or as `[function][input]` if there are no strips.
    weights: Buffer<f64>,
    offsets: Buffer<f64>,
}

impl Affine {
    /// `weights` is `[group][function][input]`, and has twice as many inputs as `origin` to use the squares.
    pub fn new(weights: ArrayView3<f64>, offsets: ArrayView2<f64>, origin: Vec<f64>) -> Result<Self> {
        let (n_groups, width, depth) = weights.dim();
        ensure!(
            depth > 0
                && [origin.len(), 2 * origin.len()].contains(&depth)
                && offsets.dim() == (n_groups, width),
            "the model's weights, offsets and origin do not match in shape"
        );
        let (stride, mut len, mut groups) = (width.max(1).next_multiple_of(ALIGNMENT), 0, Vec::new());
        let is_plain = n_groups == 1 && (1..=FEW).contains(&width) && depth == origin.len();
        for group in weights.outer_iter() {
            let strips = pieces(0..if is_plain { 0 } else { stride }, STRIP).map(|columns| {
                let own = group.slice(s![columns.start..width.min(columns.end), ..]);
                let is_used = |&input: &usize| own.column(input).iter().any(|&weight| weight != 0.0);
                let end = (0..depth).rfind(is_used).map_or(0, |last| last + 1);
                let strip = Strip { columns, inputs: (0..end).find(is_used).unwrap_or(0)..end, start: len };
                len += strip.inputs.len() * strip.columns.len();
                strip
            });
            groups.push(strips.collect::<Vec<_>>());
        }
        let mut packed = Buffer::zeroed(if is_plain { weights.len() } else { len })?;
        let mut padded = Buffer::zeroed(n_groups * stride)?;
        if is_plain {
            packed.iter_mut().zip(&weights).for_each(|(to, from)| *to = *from);
        }
        for (group, strips) in groups.iter().enumerate() {
            padded[group * stride..].iter_mut().zip(offsets.row(group)).for_each(|(to, from)| *to = *from);
            for Strip { columns, inputs, start } in strips {
                let own = weights.slice(s![group, columns.start..width.min(columns.end), inputs.clone()]);
                for (line, given) in packed[*start..].chunks_mut(columns.len()).zip(own.columns()) {
                    line.iter_mut().zip(given).for_each(|(to, from)| *to = *from);
                }
            }
        }
        Ok(Self { origin, depth, width, stride, groups, weights: packed, offsets: padded })
    }

    pub fn n_outputs(&self, output: Output) -> usize {
        self.groups.len() * if output == Output::Values { self.width } else { 1 }
    }

    /// Roughly the multiply-adds per row.
    pub fn cost(&self) -> usize {
        self.weights.len() + 8 * (self.depth + self.offsets.len())
    }

    /// Writes a row of `n_outputs` values for each sample. Refuses samples that are not finite.
    pub fn apply(&self, job: Job, samples: Samples, output: Output, out: &mut [f64]) -> Result<()> {
        let (given, expected) = (samples.n_features(), self.origin.len());
        ensure!(given == expected, "X has {given} features, but the model expects {expected}");
        let n_outputs = self.n_outputs(output);
        if n_outputs == 0 {
            return samples.check_finite(job, "X");
        }
        let height = if self.offsets.len() > STRIP { HEIGHT } else { CACHED / self.depth / ROWS * ROWS };
        let height = height.clamp(ROWS, HEIGHT).min(samples.n_rows().max(1));
        let (band, is_sound) = (height * TASK.div_ceil(height * self.cost()), AtomicBool::new(true));
        let bands = pieces(0..samples.n_rows(), band).zip(out.chunks_mut(band * n_outputs));
        job.for_each_with(bands, <[Buffer<f64>; 2]>::default, |[inputs, values], (rows, out)| {
            if self.groups[0].is_empty() {
                if !self.dots(samples, rows, inputs.at_least(expected)?, output, out) {
                    is_sound.store(false, Relaxed);
                }
                return Ok(());
            }
            let inputs = inputs.at_least(height * self.depth + expected)?;
            let values = values.at_least(height * self.stride)?;
            for (rows, out) in pieces(rows, height).zip(out.chunks_mut(height * n_outputs)) {
                if !self.stage(samples, rows.clone(), inputs) {
                    is_sound.store(false, Relaxed);
                }
                self.evaluate(inputs, &mut values[..rows.len() * self.stride], output, out);
            }
            Ok(())
        })?;
        if is_sound.into_inner() { Ok(()) } else { samples.check_finite(job, "X") }
    }

    /// Evaluates a few functions row by row, and returns whether no result is suspect.
    fn dots(
        &self,
        samples: Samples,
        rows: Range<usize>,
        spare: &mut [f64],
        output: Output,
        out: &mut [f64],
    ) -> bool {
        let (origin, weights, offsets) = (&self.origin[..], &*self.weights, &*self.offsets);
        let (n_outputs, mut is_sound) = (self.n_outputs(output), true);
        out.fill(0.0);
        vectorized!(|simd| for (function, weights) in weights.chunks(origin.len()).enumerate() {
            // The first of two classes scores zero, but some function must look at the rows.
            let is_constant = function + 1 < self.width && weights.iter().all(|&weight| weight == 0.0);
            for (row, out) in rows.clone().zip(out.chunks_exact_mut(n_outputs)) {
                let product = match samples.row(row) {
                    _ if is_constant => 0.0,
                    Row::Dense32(values) => dot(simd, values, origin, weights),
                    row => dot(simd, row.to_dense(spare), origin, weights),
                };
                is_sound &= product.abs() < SUSPECT;
                match output {
                    Output::Values => out[function] = product + offsets[function],
                    Output::SquaredLengths => out[0] += (product + offsets[function]).powi(2),
                }
            }
        });
        is_sound
    }

    /// Writes the rows' inputs, and returns whether no value is suspect. `inputs` ends with a spare row.
    fn stage(&self, samples: Samples, rows: Range<usize>, inputs: &mut [f64]) -> bool {
        let (origin, mut is_sound) = (&self.origin[..], true);
        let (inputs, spare) = inputs.split_at_mut(inputs.len() - origin.len());
        vectorized!(|_| for (row, line) in rows.zip(inputs.chunks_mut(self.depth)) {
            let (line, squares) = line.split_at_mut(origin.len());
            is_sound &= match samples.row(row) {
                Row::Dense32(values) => centre(values, origin, line),
                row => centre(row.to_dense(spare), origin, line),
            };
            for (square, value) in squares.iter_mut().zip(&*line) {
                *square = value * value;
            }
        });
        is_sound
    }

    fn evaluate(&self, inputs: &[f64], values: &mut [f64], output: Output, out: &mut [f64]) {
        let (stride, n_rows, n_outputs) = (self.stride, values.len() / self.stride, self.n_outputs(output));
        vectorized!(|simd| for (group, strips) in self.groups.iter().enumerate() {
            let (lanes, offsets) = (lanes::<_, f64>(simd), &self.offsets[group * stride..][..stride]);
            for strip in strips {
                tile::product::<_, f64, false>(
                    simd,
                    Strided { values: &inputs[strip.inputs.start..], stride: self.depth },
                    Strided { values: &self.weights[strip.start..], stride: strip.columns.len() },
                    [n_rows, strip.inputs.len(), strip.columns.len()],
                    #[inline(always)]
                    |row, column, sums| {
                        for (v, &sum) in sums.iter().enumerate() {
                            let column = strip.columns.start + column + v * lanes;
                            store(sum + load(simd, &offsets[column..]), &mut values[row * stride + column..]);
                        }
                    },
                );
            }
            for (line, out) in values.chunks_exact(stride).zip(out.chunks_exact_mut(n_outputs)) {
                if output == Output::Values {
                    out[group * self.width..][..self.width].copy_from_slice(&line[..self.width]);
                } else {
                    let mut total = splat(simd, 0.0_f64);
                    for part in line.chunks_exact(lanes) {
                        let part = load(simd, part);
                        total = part.mul_add(part, total);
                    }
                    out[group] = total.reduce_sum();
                }
            }
        });
    }
}

#[inline(always)]
fn centre<T: Real>(values: &[T], origin: &[f64], line: &mut [f64]) -> bool {
    let mut is_sound = true;
    for ((moved, value), origin) in line.iter_mut().zip(values).zip(origin) {
        is_sound &= value.abs() < T::of(SUSPECT);
        *moved = value.widen() - origin;
    }
    is_sound
}

/// (values - origin) . weights
#[inline(always)]
fn dot<S: Simd, T: Real>(simd: S, values: &[T], origin: &[f64], weights: &[f64]) -> f64 {
    let (lanes, zero) = (lanes::<S, f64>(simd), splat(simd, 0.0_f64));
    let (origin, weights, mut sums, mut start) =
        (&origin[..values.len()], &weights[..values.len()], [zero; 2], 0);
    while start + lanes <= values.len() {
        let mut wide = [0.0; ALIGNMENT];
        for (wide, value) in wide.iter_mut().zip(&values[start..][..lanes]) {
            *wide = value.widen();
        }
        let moved = load(simd, &wide) - load(simd, &origin[start..]);
        // Two chains, so that each addition need not wait for the last.
        sums = [sums[1], f64::fma::<S>(moved, load(simd, &weights[start..]), sums[0])];
        start += lanes;
    }
    let rest = (start..values.len()).map(|index| (values[index].widen() - origin[index]) * weights[index]);
    (sums[0] + sums[1]).reduce_sum() + rest.sum::<f64>()
}
