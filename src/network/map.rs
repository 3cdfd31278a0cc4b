//! The units of a self-organising map, and the samples' distances from them.

use super::algebra::{padded, stride};
use crate::matrix::{Buffer, Row, Samples};
use crate::runtime::{Job, Result, pieces};
use crate::simd::prelude::*;
use crate::simd::tile::{self, Strided};
use crate::simd::{Real, lanes, load, splat, store};
use crate::{ensure, vectorized};

/// The most samples in a block.
pub(super) const BLOCK: usize = 24;
/// Samples per task.
const TASK: usize = 16 * BLOCK;
/// Units per strip: one tile wide.
pub(super) const STRIP: usize = 32;

/// |x|^2 + |z|^2 - 2 x.z has lost half its digits when it is below this share of |x|^2.
pub(super) const CANCELLED: f64 = 1e-8;

pub struct Map {
    pub(super) n_units: usize,
    /// Subtracted from units and samples, since expanded distances lose accuracy far from the origin.
    pub(super) origin: Vec<f64>,
    pub(super) strips: Vec<Strip>,
}

pub(super) struct Strip {
    width: usize,
    /// A row per feature, and a column per unit.
    weights: Buffer<f64>,
    /// The units' squared lengths, padded with infinity so that the padding never wins.
    norms: [f64; STRIP],
}

/// A few centred samples.
pub(super) struct Block {
    values: Buffer<f64>,
    stride: usize,
    pub len: usize,
    pub norms: [f64; BLOCK],
}

/// A block's squared distances from the units, as `[strip][sample][unit]`.
pub(super) struct Distances {
    pub(super) values: Buffer<f64>,
    n_units: usize,
}

impl Map {
    /// `units` has a row of `n_features` weights per unit.
    pub fn new(units: &[f64], n_features: usize) -> Result<Self> {
        let valid = n_features > 0 && !units.is_empty() && units.len().is_multiple_of(n_features);
        ensure!(valid, "a map needs units and features");
        let n_units = units.len() / n_features;
        // The median of a few units, which an outlier does not drag away. Zero decides between two.
        let origin = Vec::from_iter((0..n_features).map(|feature| {
            let (mut values, count) = ([0.0; 5], n_units.min(5));
            (0..count).for_each(|i| values[i] = units[i * n_units / count * n_features + feature]);
            values[..count | 1].sort_unstable_by(f64::total_cmp);
            values[count / 2]
        }));
        let strips = units.chunks(STRIP * n_features).map(|units| {
            let weights = Buffer::zeroed(n_features * STRIP)?;
            let mut strip = Strip { width: units.len() / n_features, weights, norms: [0.0; STRIP] };
            for (feature, row) in strip.weights.chunks_mut(STRIP).enumerate() {
                for (weight, unit) in row.iter_mut().zip(units.chunks(n_features)) {
                    *weight = unit[feature] - origin[feature];
                }
            }
            strip.norms = strip.squared_distances(|_| 0.0);
            check_range(&strip.norms[..strip.width])?;
            Ok(strip)
        });
        let strips: Vec<Strip> = strips.collect::<Result<_>>()?;
        let is_tiny = |strip: &Strip| {
            strip.norms[..strip.width].iter().all(|&norm| norm < f64::MIN_POSITIVE / f64::EPSILON)
        };
        ensure!(
            !strips.iter().all(is_tiny)
                || strips.iter().all(|strip| strip.weights.iter().all(|&weight| weight == 0.0)),
            "The squared distances underflow. Scale the features."
        );
        Ok(Self { n_units, strips, origin })
    }

    pub fn save(&self, units: &mut [f64]) {
        for (strip, units) in self.strips.iter().zip(units.chunks_mut(STRIP * self.origin.len())) {
            for (feature, row) in strip.weights.chunks(STRIP).enumerate() {
                for (weight, unit) in row.iter().zip(units.chunks_exact_mut(self.origin.len())) {
                    unit[feature] = weight + self.origin[feature];
                }
            }
        }
    }

    pub fn n_units(&self) -> usize {
        self.n_units
    }

    /// Writes each sample's nearest unit, and its squared distance from it.
    pub fn winners(&self, job: Job, samples: Samples, units: &mut [i64], squares: &mut [f64]) -> Result<()> {
        let outputs = units.chunks_mut(TASK).zip(squares.chunks_mut(TASK));
        self.compare(job, samples, outputs, |(units, squares), row, distances, sample| {
            let winner = distances.winner(sample);
            (units[row], squares[row]) = (winner as i64, distances.squared(sample, winner));
        })
    }

    /// Writes a row per sample, of its distances from all units.
    pub fn distances(&self, job: Job, samples: Samples, out: &mut [f64]) -> Result<()> {
        self.compare(job, samples, out.chunks_mut(TASK * self.n_units), |out, row, distances, sample| {
            let out = &mut out[row * self.n_units..][..self.n_units];
            out.iter_mut().enumerate().for_each(|(unit, out)| *out = distances.squared(sample, unit));
            out.iter_mut().for_each(|out| *out = out.sqrt());
        })
    }

    /// Calls `write(task's output, row within it, distances, sample within them)` for each sample.
    fn compare<Output>(
        &self,
        job: Job,
        samples: Samples,
        outputs: impl Iterator<Item = Output> + Send,
        write: impl Fn(&mut Output, usize, &Distances, usize) + Sync,
    ) -> Result<()> {
        ensure!(samples.n_features() == self.origin.len(), "the units do not fit the samples");
        job.for_each_with(
            pieces(0..samples.n_rows(), TASK).zip(outputs),
            || None,
            |scratch, (task, mut output)| {
                let (block, distances) = match scratch {
                    Some(scratch) => scratch,
                    None => scratch.insert((Block::new(samples)?, Distances::new(self.n_units)?)),
                };
                for rows in pieces(task.clone(), BLOCK) {
                    block.read(samples, rows.clone(), &self.origin)?;
                    for (strip, distances) in
                        self.strips.iter().zip(distances.values.chunks_mut(BLOCK * STRIP))
                    {
                        strip.compare(block, distances);
                    }
                    rows.enumerate()
                        .for_each(|(sample, row)| write(&mut output, row - task.start, distances, sample));
                }
                Ok(())
            },
        )
    }
}

impl Strip {
    /// Writes a row of squared distances for each sample.
    pub fn compare(&self, block: &Block, distances: &mut [f64]) {
        let (weights, norms) = (Strided { values: &self.weights, stride: STRIP }, self.norms);
        let shape = [block.len, self.weights.len() / STRIP, padded::<f64>(self.width)];
        let cancelled = vectorized!(|simd| {
            let mut cancelled = 0_u32;
            tile::product::<_, f64, false>(
                simd,
                block.rows(),
                weights,
                shape,
                #[inline(always)]
                |sample, first, dots| {
                    let mut least = splat(simd, f64::INFINITY);
                    for (v, &dots) in dots.iter().enumerate() {
                        let unit = first + v * lanes::<_, f64>(simd);
                        let squares = load(simd, &norms[unit..]) + block.norms[sample] - dots * 2.0;
                        store(squares, &mut distances[sample * STRIP + unit..]);
                        least = least.min(squares);
                    }
                    cancelled |=
                        u32::from(least.simd_lt(CANCELLED * block.norms[sample]).any_true()) << sample;
                },
            );
            cancelled
        });
        for sample in (0..block.len).filter(|sample| cancelled >> sample & 1 == 1) {
            distances[sample * STRIP..][..STRIP]
                .copy_from_slice(&self.squared_distances(|feature| block.row(sample)[feature]));
        }
    }

    /// Multiplies each unit by its value in `kept`, and adds its column of `pulls` times the samples.
    pub fn pull(&mut self, block: &Block, kept: &[f64; STRIP], pulls: Strided<f64>) {
        let (shape, weights) = ([self.weights.len() / STRIP, block.len, self.width], &mut *self.weights);
        vectorized!(|simd| tile::product::<_, f64, true>(
            simd,
            block.rows(),
            pulls,
            shape,
            #[inline(always)]
            move |feature, first, sums| {
                let (lanes, span) = (lanes::<_, f64>(simd), sums.len() * lanes::<_, f64>(simd));
                let (weights, kept) =
                    (&mut weights[feature * STRIP + first..][..span], &kept[first..][..span]);
                for (v, &sums) in sums.iter().enumerate() {
                    let moved =
                        load(simd, &weights[v * lanes..]).mul_add(load(simd, &kept[v * lanes..]), sums);
                    store(moved, &mut weights[v * lanes..]);
                }
            }
        ));
        self.norms = self.squared_distances(|_| 0.0);
    }

    /// The units' from a point, by direct differences, padded with infinity.
    fn squared_distances(&self, point: impl Fn(usize) -> f64) -> [f64; STRIP] {
        let mut squares = vectorized!(|_| {
            let mut squares = [0.0; STRIP];
            for (feature, weights) in self.weights.as_chunks::<STRIP>().0.iter().enumerate() {
                let value = point(feature);
                squares = std::array::from_fn(|unit| squares[unit] + (weights[unit] - value).powi(2));
            }
            squares
        });
        squares[self.width..].fill(f64::INFINITY);
        squares
    }
}

impl Block {
    pub fn new(samples: Samples) -> Result<Self> {
        let stride = stride::<f64>(samples.n_features());
        Ok(Self {
            values: Buffer::zeroed(BLOCK.min(samples.n_rows()) * stride)?,
            stride,
            len: 0,
            norms: [0.0; BLOCK],
        })
    }

    pub fn rows(&self) -> Strided<'_, f64> {
        Strided { values: &self.values, stride: self.stride }
    }

    #[inline(always)]
    pub fn row(&self, sample: usize) -> &[f64] {
        &self.values[sample * self.stride..][..self.stride]
    }

    pub fn read(
        &mut self,
        samples: Samples,
        rows: impl ExactSizeIterator<Item = usize>,
        origin: &[f64],
    ) -> Result<()> {
        self.len = rows.len();
        vectorized!(|simd| {
            for (row, values) in rows.zip(self.values.chunks_mut(self.stride)) {
                match samples.row(row) {
                    Row::Dense32(row) => centre(row, origin, values),
                    Row::Dense64(row) => centre(row, origin, values),
                    sparse => {
                        values.iter_mut().zip(origin).for_each(|(value, origin)| *value = 0.0 - origin);
                        sparse.for_each_nonzero(|feature, value| values[feature] = value - origin[feature]);
                    }
                }
            }
            // A pass of its own, since a vector cannot be loaded from narrower stores that are still on their way.
            for (values, norm) in self.values.chunks(self.stride).zip(&mut self.norms[..self.len]) {
                let mut squares = splat(simd, 0.0_f64);
                for values in values.chunks_exact(lanes::<_, f64>(simd)) {
                    squares += load(simd, values) * load(simd, values);
                }
                *norm = squares.reduce_sum();
            }
        });
        check_range(&self.norms[..self.len])
            .or_else(|error| samples.check_finite(Job::SERIAL, "X").and(Err(error)))
    }
}

impl Distances {
    pub(super) fn new(n_units: usize) -> Result<Self> {
        Ok(Self { values: Buffer::zeroed(n_units.next_multiple_of(STRIP) * BLOCK)?, n_units })
    }

    #[inline(always)]
    pub(super) fn place(sample: usize, unit: usize) -> usize {
        (unit / STRIP * BLOCK + sample) * STRIP + unit % STRIP
    }

    #[inline(always)]
    pub fn squared(&self, sample: usize, unit: usize) -> f64 {
        self.values[Self::place(sample, unit)].max(0.0)
    }

    /// The first of the nearest units.
    pub fn winner(&self, sample: usize) -> usize {
        #[inline(always)]
        fn search<S: Simd>(simd: S, values: &[f64], sample: usize, n_units: usize) -> usize {
            let lanes = lanes::<S, f64>(simd);
            let (mut least, mut found) = (splat(simd, f64::INFINITY), splat(simd, 0.0_f64));
            let mut units = S::f64s::from_fn(simd, |lane| lane as f64);
            for v in 0..n_units.div_ceil(lanes) {
                let distances = load(simd, &values[Distances::place(sample, v * lanes)..]);
                found = distances.simd_lt(least).select(units, found);
                (least, units) = (least.min(distances), units + lanes as f64);
            }
            least.simd_eq(least.reduce_min()).select(found, units).reduce_min() as usize
        }
        vectorized!(|simd| search(simd, &self.values, sample, self.n_units))
    }
}

#[inline(always)]
fn centre<T: Real>(row: &[T], origin: &[f64], out: &mut [f64]) {
    out.iter_mut()
        .zip(row.iter().zip(origin))
        .for_each(|(out, (value, origin))| *out = value.widen() - origin);
}

fn check_range(norms: &[f64]) -> Result<()> {
    ensure!(
        norms.iter().all(|&norm| norm < f64::MAX / 16.0),
        "The squared distances overflow. Scale the features."
    );
    Ok(())
}
