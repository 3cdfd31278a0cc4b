//! Cheap stand-ins for rows, and what their scores prove about distances.
//!
//! Every code gives a lower bound. Clipping a value to a window never widens a gap, so it costs nothing in
//! the proof, and rounding moves a row by a known `error`, so the triangle inequality covers it.

use super::metric::Metric;
use super::ruler::{size, unit_factor};
use crate::matrix::{Row, Samples};
use crate::simd::tile::PANEL;
use crate::simd::{Path, largest_byte};
use crate::vectorized;

/// With more features, the sums of bytes could overflow.
const MOST_BYTES: usize = 1 << 15;
/// Rows that are looked at to place the window.
const SURVEYED: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bytes,
    Floats,
    /// Whether each value differs from the origin's, or for a norm, whether it reaches 1.
    Bits,
    Hashes,
}

impl Kind {
    /// The cheapest code that is likely to serve.
    pub fn first(metric: Metric, samples: Samples) -> Self {
        let mut is_binary = metric.suits_a_tree() && metric != Metric::Chebyshev;
        survey(metric, samples, PANEL, |values, _| {
            is_binary = is_binary && values.iter().all(|&value| (value == 0.0) | (value == 1.0));
        });
        match metric {
            Metric::Hamming | Metric::Jaccard => Self::Bits,
            _ if is_binary => Self::Bits,
            Metric::Chebyshev | Metric::Minkowski(_) => Self::Floats,
            _ if samples.n_features() > MOST_BYTES => Self::Floats,
            _ => Self::Bytes,
        }
    }
}

/// A value is coded as (value - origin) scale, with an origin per feature.
pub struct Code {
    pub kind: Kind,
    pub metric: Metric,
    origin: Vec<f64>,
    scale: f64,
}

/// What is known about a coded row, beside its words.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// For the score.
    pub term: i32,
    /// A query's share of the coded distance, which its scores leave out.
    offset: f64,
    /// How far rounding moved the row.
    pub error: f64,
}

impl Code {
    pub fn new(kind: Kind, metric: Metric, samples: Samples) -> Self {
        let mut origin = vec![0.0; samples.n_features()];
        let scale = match kind {
            Kind::Bytes => f64::from(largest_byte(Path::current())) / window(metric, samples, &mut origin),
            Kind::Floats => {
                let width = window(metric, samples, &mut origin);
                medians(metric, samples, &mut origin);
                width.recip()
            }
            // Any column of two values is then coded exactly.
            Kind::Bits if metric == Metric::Hamming => {
                origin = samples.row(0).to_dense(&mut origin).to_vec();
                1.0
            }
            Kind::Bits | Kind::Hashes => 1.0,
        };
        Self { kind, metric, origin, scale }
    }

    /// The code for the queries that this one fails.
    pub fn fallback(&self) -> Option<Kind> {
        match (self.kind, self.metric) {
            (Kind::Floats | Kind::Hashes, _) | (_, Metric::Jaccard) => None,
            (_, Metric::Hamming) => Some(Kind::Hashes),
            _ => Some(Kind::Floats),
        }
    }

    /// Words per row.
    pub fn depth(&self) -> usize {
        self.origin.len().div_ceil(match self.kind {
            Kind::Bytes => 4,
            Kind::Bits => 32,
            Kind::Floats | Kind::Hashes => 1,
        })
    }

    /// Bounds the relative error of a float32 sum over the features, and of the rounding of its inputs.
    fn float_error(&self) -> f64 {
        (self.origin.len() + 32) as f64 * f64::from(f32::EPSILON)
    }

    /// Fills `words`. `scratch` has room for one dense row.
    pub fn encode(&self, row: Row, is_query: bool, scratch: &mut [f64], words: &mut [i32]) -> Summary {
        vectorized!(|simd| {
            let values = row.to_dense(scratch);
            let factor = if self.metric == Metric::Cosine { unit_factor(values) } else { 1.0 };
            let scaled =
                values.iter().zip(&self.origin).map(|(x, origin)| (x * factor - origin) * self.scale);
            match self.kind {
                Kind::Bytes => self.encode_bytes(scaled, is_query, bytemuck::cast_slice_mut(words)),
                Kind::Floats => {
                    let floats: &mut [f32] = bytemuck::cast_slice_mut(words);
                    for (float, value) in floats.iter_mut().zip(scaled) {
                        *float = clip(value, -1e14, 1e14) as f32;
                    }
                    // A row near the query is about as long, so the query's error stands for both.
                    let length = match self.metric {
                        _ if !is_query => 0.0,
                        Metric::Manhattan | Metric::Minkowski(..2.0) => {
                            size(simd, Metric::Manhattan, floats, floats.len(), 1.0)
                        }
                        _ => size(simd, Metric::Euclidean, floats, floats.len(), 1.0).sqrt(),
                    };
                    Summary { error: 1.01 * f64::from(f32::EPSILON) * length, ..Summary::default() }
                }
                Kind::Bits if self.metric.suits_a_tree() => {
                    // Where two bits differ, the values are 1 or more apart, unless one lies between 0 and 1.
                    pack_bits(values, &self.origin, words, |value, _| value >= 1.0);
                    let between: usize = values.iter().map(|&x| usize::from((x > 0.0) & (x < 1.0))).sum();
                    Summary { error: between as f64, ..Summary::default() }
                }
                Kind::Bits => {
                    pack_bits(values, &self.origin, words, |value, origin| value != origin);
                    Summary {
                        term: words.iter().map(|word| word.count_ones() as i32).sum(),
                        ..Summary::default()
                    }
                }
                Kind::Hashes => {
                    for (word, value) in words.iter_mut().zip(values) {
                        // Adding zero turns -0.0 into 0.0.
                        let bits = (value + 0.0).to_bits();
                        *word = (bits >> 32) as i32 ^ (bits as i32).wrapping_mul(0x2545_f491);
                    }
                    Summary::default()
                }
            }
        })
    }

    #[inline(always)]
    fn encode_bytes(&self, scaled: impl Iterator<Item = f64>, is_query: bool, bytes: &mut [u8]) -> Summary {
        // Adding this leaves a value in the low bits, in 256ths. Sums of integers can then be vectorised.
        const FIXED_POINT: f64 = 1.5 * (1_u64 << 44) as f64;
        let top = f64::from(largest_byte(Path::current()));
        // The dot product reads the samples' bytes as signed.
        let flip = if is_query || !has_squares(self.metric) { 0 } else { 0x80 };
        let (mut sum, mut squares, mut misses, mut squared_misses) = (0, 0, 0, 0);
        for (byte, value) in bytes.iter_mut().zip(scaled) {
            let fine = (clip(value, 0.0, top) + FIXED_POINT).to_bits() as i32;
            let level = (fine + 128) >> 8;
            let miss = fine - (level << 8);
            *byte = level as u8 ^ flip;
            sum += level;
            squares += level * level;
            misses += miss.abs();
            squared_misses += miss * miss;
        }
        let n_features = self.origin.len() as f64;
        if has_squares(self.metric) {
            let error = (f64::from(squared_misses).sqrt() + n_features.sqrt()) / 256.0;
            Summary { term: squares / 2, offset: f64::from(squares - 256 * sum), error }
        } else {
            Summary { term: sum, offset: f64::from(-sum), error: (f64::from(misses) + n_features) / 256.0 }
        }
    }

    /// The highest score of any row within `limit` of the query. No row's error exceeds `row_error`.
    pub fn threshold(&self, query: Summary, row_error: f64, limit: f64) -> f32 {
        if self.kind == Kind::Bits && self.metric.suits_a_tree() {
            return (self.metric.total_limit(limit) + query.error + row_error) as f32;
        }
        let reach = match self.metric {
            Metric::SquaredEuclidean => self.metric.cover(limit).sqrt(),
            Metric::Cosine => (2.0 * self.metric.cover(limit)).sqrt(),
            Metric::Hamming => self.metric.cover(limit) * self.origin.len() as f64,
            _ => self.metric.cover(limit),
        };
        let slack = if self.kind == Kind::Bytes { 1.0 } else { 1.0 + self.float_error() };
        let reach = (reach * self.scale + query.error + row_error) * slack;
        let score = match self.metric {
            Metric::Minkowski(power) => reach.powf(power) * slack,
            metric if has_squares(metric) && self.kind == Kind::Bytes => (reach * reach - query.offset) / 2.0,
            metric if has_squares(metric) => reach * reach * slack,
            _ => reach - query.offset,
        };
        // The constant covers float32's underflow.
        (score + 1e-30) as f32
    }
}

pub fn has_squares(metric: Metric) -> bool {
    matches!(metric, Metric::Euclidean | Metric::SquaredEuclidean | Metric::Cosine)
}

#[inline(always)]
fn pack_bits(values: &[f64], origin: &[f64], words: &mut [i32], is_set: impl Fn(f64, f64) -> bool) {
    for ((word, values), origin) in words.iter_mut().zip(values.chunks(32)).zip(origin.chunks(32)) {
        *word = 0;
        for (bit, (&value, &origin)) in values.iter().zip(origin).enumerate() {
            *word |= i32::from(is_set(value, origin)) << bit;
        }
    }
}

/// As `clamp`, in a form that is vectorised and lets no NaN through.
#[inline(always)]
fn clip(value: f64, low: f64, high: f64) -> f64 {
    let value = if value > low { value } else { low };
    if value < high { value } else { high }
}

/// Visits `count` rows spread over the samples, each with the factor that the metric scales it by.
fn survey(metric: Metric, samples: Samples, count: usize, mut visit: impl FnMut(&[f64], f64)) {
    let (mut scratch, count) = (vec![0.0; samples.n_features()], count.min(samples.n_rows()));
    for index in 0..count {
        let values = samples.row(index * samples.n_rows() / count).to_dense(&mut scratch);
        visit(values, if metric == Metric::Cosine { unit_factor(values) } else { 1.0 });
    }
}

/// Writes where each feature's window starts, and returns the width that all of them share.
///
/// Each feature's least and greatest value are left out, so that one outlier does not coarsen the grid.
fn window(metric: Metric, samples: Samples, starts: &mut [f64]) -> f64 {
    let n_features = starts.len();
    let [mut least, mut low] = [(); 2].map(|()| vec![f64::MAX; n_features]);
    let [mut greatest, mut high] = [(); 2].map(|()| vec![f64::MIN; n_features]);
    survey(metric, samples, SURVEYED, |values, factor| {
        let (lows, highs) = (least.iter_mut().zip(&mut low), greatest.iter_mut().zip(&mut high));
        vectorized!(
            |_| for ((value, (least, low)), (greatest, high)) in values.iter().zip(lows).zip(highs) {
                let value = value * factor;
                (*low, *high) = (clip(value, *least, *low), -clip(-value, -*greatest, -*high));
                (*least, *greatest) = (least.min(value), greatest.max(value));
            }
        );
    });
    let widest = |low: &[f64], high: &[f64]| low.iter().zip(high).map(|(a, b)| b - a).fold(0.0, f64::max);
    let trimmed = widest(&low, &high);
    let width = clip(if trimmed > 0.0 { trimmed } else { widest(&least, &greatest) }, 1e-100, 1e100);
    for (feature, start) in starts.iter_mut().enumerate() {
        // A least value that recurs is a floor, such as zero, and should be coded exactly.
        let is_floor = least[feature] == low[feature] || samples.n_rows() < 3;
        *start =
            if is_floor { least[feature] } else { low[feature] / 2.0 + high[feature] / 2.0 - width / 2.0 };
    }
    width
}

/// Rough medians: floats are most precise near the origin.
fn medians(metric: Metric, samples: Samples, medians: &mut [f64]) {
    const COUNT: usize = 15;
    let (mut columns, mut count) = (vec![[0.0; COUNT]; medians.len()], 0);
    survey(metric, samples, COUNT, |values, factor| {
        columns.iter_mut().zip(values).for_each(|(column, value)| column[count] = value * factor);
        count += 1;
    });
    for (median, column) in medians.iter_mut().zip(&mut columns) {
        *median = *column[..count].select_nth_unstable_by(count / 2, f64::total_cmp).1;
    }
}
