//! Cheap stand-ins for rows, and what their scores prove about distances.
//!
//! Every code gives a lower bound. Clipping a value to a window never widens a gap, so it costs nothing in
//! the proof, and rounding moves a row by a known `error`, so the triangle inequality covers it.

use super::metric::{Metric, Space};
use super::ruler::{size, unit_factor};
use super::survey::{clip, medians, survey, window};
use crate::matrix::Row;
use crate::simd::tile::PANEL;
use crate::simd::{Path, largest_byte};
use crate::vectorized;

/// With more features, the sums of bytes could overflow.
const MOST_BYTES: usize = 1 << 15;
/// The most words that go into one 16-bit sum.
const SPAN: usize = 52;
/// What such a sum should come to for two rows drawn at random, so that few wrap around.
const USUAL_SUM: f64 = 24_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bytes,
    /// Bytes for 16-bit sums, where the processor has no dot product of whole bytes.
    Shorts,
    Floats,
    /// Whether each value differs from the origin's, or for a norm, whether it reaches 1.
    Bits,
    Hashes,
}

impl Kind {
    /// The cheapest code that is likely to serve.
    pub fn first(space: Space) -> Self {
        let metric = space.metric;
        let mut is_binary = metric.is_of_gaps() && metric != Metric::Chebyshev && space.weights.is_none();
        survey(space, PANEL, |values, _| {
            is_binary = is_binary && values.iter().all(|&value| (value == 0.0) | (value == 1.0));
        });
        match metric {
            Metric::Hamming | Metric::Sets(_) => Self::Bits,
            _ if is_binary => Self::Bits,
            Metric::Chebyshev | Metric::Minkowski(_) | Metric::Canberra => Self::Floats,
            _ if space.samples.n_features() > MOST_BYTES => Self::Floats,
            _ if has_squares(metric) && largest_byte(Path::current()) < u8::MAX => Self::Shorts,
            _ => Self::Bytes,
        }
    }
}

/// A value is coded as (value - origin) scale stretch, with an origin and a stretch per feature.
pub struct Code {
    pub kind: Kind,
    pub metric: Metric,
    origin: Vec<f64>,
    /// They stand in for the metric's weights.
    stretches: Vec<f64>,
    scale: f64,
    /// The largest byte.
    top: f64,
}

/// What is known about a coded row, beside its words.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// A query's share of the coded distance, which its scores leave out.
    offset: f64,
    /// How far rounding moved the row.
    pub error: f64,
    /// The sum of a query's absolute values, for Bray-Curtis.
    size: f64,
}

impl Code {
    pub fn new(kind: Kind, space: Space) -> Self {
        let (metric, n_features) = (space.metric, space.samples.n_features());
        let stretch = |feature| space.weights.map_or(1.0, |weights| metric.root(weights[feature]));
        let (origin, stretches) = (vec![0.0; n_features], Vec::from_iter((0..n_features).map(stretch)));
        let top = largest_byte(Path::current()).into();
        let mut code = Self { kind, metric, origin, stretches, scale: 1.0, top };
        if matches!(kind, Kind::Bytes | Kind::Shorts | Kind::Floats) {
            code.scale = window(space, &code.stretches, &mut code.origin).recip();
        }
        match kind {
            Kind::Bytes => code.scale *= code.top,
            Kind::Shorts => {
                code.top = code.top.min((USUAL_SUM / code.usual_sum(space)).sqrt().floor());
                code.scale *= code.top;
            }
            Kind::Floats if metric == Metric::Canberra => code.origin.fill(0.0),
            Kind::Floats => medians(space, &mut code.origin),
            // Any column of two values is then coded exactly.
            Kind::Bits if metric == Metric::Hamming => {
                code.origin = space.samples.row(0).to_dense(&mut code.origin).to_vec();
            }
            Kind::Bits | Kind::Hashes => {}
        }
        code
    }

    /// The mean 16-bit sum between surveyed rows in the span where it is largest, while the top is 1.
    fn usual_sum(&self, space: Space) -> f64 {
        let (mut last, mut count) = (vec![0.0; self.origin.len()], -1.0_f64);
        let mut squares = last.clone();
        survey(space, PANEL / 2, |values, factor| {
            for ((value, last), square) in self.scaled(values, factor).zip(&mut last).zip(&mut squares) {
                let gap = std::mem::replace(last, clip(value, 0.0, 1.0)) - *last;
                *square += if count < 0.0 { 0.0 } else { gap * gap };
            }
            count += 1.0;
        });
        let spans = squares.chunks(4 * self.span()).map(|squares| squares.iter().sum());
        spans.fold(0.0, f64::max) / 4.0 / count.max(1.0)
    }

    #[inline(always)]
    fn scaled(&self, values: &[f64], factor: f64) -> impl Iterator<Item = f64> {
        let features = values.iter().zip(self.origin.iter().zip(&self.stretches));
        features.map(move |(x, (origin, stretch))| (x * factor - origin) * (self.scale * stretch))
    }

    /// The code for the queries that this one fails.
    pub fn fallback(&self) -> Option<Kind> {
        match (self.kind, self.metric) {
            (Kind::Floats | Kind::Hashes, _) | (_, Metric::Sets(_)) => None,
            (_, Metric::Hamming) => Some(Kind::Hashes),
            _ => Some(Kind::Floats),
        }
    }

    /// Words per row, without its terms.
    pub fn depth(&self) -> usize {
        self.origin.len().div_ceil(match self.kind {
            Kind::Bytes | Kind::Shorts => 4,
            Kind::Bits => 32,
            Kind::Floats | Kind::Hashes => 1,
        })
    }

    /// Words per span. Each span has a term, which follows the last word.
    pub fn span(&self) -> usize {
        let depth = self.depth();
        if self.kind == Kind::Shorts { depth.div_ceil(depth.div_ceil(SPAN)) } else { depth }
    }

    /// Words and terms per row.
    pub fn width(&self) -> usize {
        self.depth() + self.depth().div_ceil(self.span())
    }

    pub fn n_features(&self) -> usize {
        self.origin.len()
    }

    /// Bounds the relative error of a float32 sum over the features, and of the rounding of its inputs.
    fn float_error(&self) -> f64 {
        (self.origin.len() + 32) as f64 * f64::from(f32::EPSILON)
    }

    /// Fills `words`, which must be zero, with the words and terms. `scratch` has room for one dense row.
    pub fn encode(&self, row: Row, is_query: bool, scratch: &mut [f64], words: &mut [i32]) -> Summary {
        let (words, terms) = words.split_at_mut(self.depth());
        vectorized!(|simd| {
            let values = row.to_dense(scratch);
            let factor = if self.metric == Metric::Cosine { unit_factor(values) } else { 1.0 };
            let scaled = self.scaled(values, factor);
            let mut summary = match self.kind {
                Kind::Bytes | Kind::Shorts => self.encode_bytes(scaled, is_query, words, terms),
                Kind::Floats => {
                    let floats: &mut [f32] = bytemuck::cast_slice_mut(words);
                    for (float, value) in floats.iter_mut().zip(scaled) {
                        *float = clip(value, -1e14, 1e14) as f32;
                    }
                    // A row near the query is about as long, so the query's error stands for both.
                    let length = match self.metric {
                        _ if !is_query => 0.0,
                        Metric::Minkowski(..1.0) => size(simd, self.metric, floats, floats.len(), 1.0),
                        Metric::Manhattan | Metric::BrayCurtis | Metric::Minkowski(..2.0) => {
                            size(simd, Metric::Manhattan, floats, floats.len(), 1.0)
                        }
                        _ => size(simd, Metric::Euclidean, floats, floats.len(), 1.0).sqrt(),
                    };
                    let rounding = 1.01 * f64::from(f32::EPSILON);
                    let share = if let Metric::Minkowski(power @ ..1.0) = self.metric {
                        rounding.powf(power)
                    } else {
                        rounding
                    };
                    Summary { error: share * length, ..Summary::default() }
                }
                Kind::Bits if self.metric.is_of_gaps() => {
                    // Where two bits differ, the values are 1 or more apart, unless one lies between 0 and 1.
                    pack_bits(values, &self.origin, words, |value, _| value >= 1.0);
                    let between: usize = values.iter().map(|&x| usize::from((x > 0.0) & (x < 1.0))).sum();
                    Summary { error: between as f64, ..Summary::default() }
                }
                Kind::Bits => {
                    pack_bits(values, &self.origin, words, |value, origin| value != origin);
                    terms[0] = words.iter().map(|word| word.count_ones() as i32).sum();
                    Summary::default()
                }
                Kind::Hashes => {
                    for (word, value) in words.iter_mut().zip(values) {
                        // Adding zero turns -0.0 into 0.0.
                        let bits = (value + 0.0).to_bits();
                        *word = (bits >> 32) as i32 ^ (bits as i32).wrapping_mul(0x2545_f491);
                    }
                    Summary::default()
                }
            };
            if is_query && self.metric == Metric::BrayCurtis {
                summary.size = size(simd, Metric::Manhattan, values, values.len(), 1.0);
            }
            summary
        })
    }

    #[inline(always)]
    fn encode_bytes(
        &self,
        scaled: impl Iterator<Item = f64>,
        is_query: bool,
        words: &mut [i32],
        terms: &mut [i32],
    ) -> Summary {
        // Adding this leaves a value in the low bits, in 256ths. Sums of integers can then be vectorised.
        const FIXED_POINT: f64 = 1.5 * (1_u64 << 44) as f64;
        let (top, bytes): (_, &mut [u8]) = (self.top, bytemuck::cast_slice_mut(words));
        // The dot product reads the samples' bytes as signed.
        let flip = if !is_query && self.kind == Kind::Bytes && has_squares(self.metric) { 0x80 } else { 0 };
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
        if !has_squares(self.metric) {
            terms[0] = sum;
            return Summary {
                offset: f64::from(-sum),
                error: (f64::from(misses) + n_features) / 256.0,
                size: 0.0,
            };
        }
        let error = (f64::from(squared_misses).sqrt() + n_features.sqrt()) / 256.0;
        if self.kind == Kind::Bytes {
            terms[0] = squares / 2;
            return Summary { offset: f64::from(squares - 256 * sum), error, size: 0.0 };
        }
        for (term, words) in terms.iter_mut().zip(words.chunks(self.span())) {
            let (mut low, mut high) = (0, 0);
            for word in words {
                let square = |byte: i32| (word >> (8 * byte) & 0xff).pow(2);
                (low, high) = (low + square(0) + square(1), high + square(2) + square(3));
            }
            // Rounded up, since a sum of -1 would wrap to the top. The offset gives it back.
            *term = ((low + 1) / 2) & 0xffff | ((high + 1) / 2) << 16;
        }
        Summary { offset: -4.0 * terms.len() as f64, error, size: 0.0 }
    }

    /// The highest score of any row within `limit` of the query. No row's error exceeds `row_error`.
    pub fn threshold(&self, query: Summary, row_error: f64, limit: f64) -> f32 {
        if self.kind == Kind::Bits && self.metric.is_of_gaps() {
            return (self.metric.total_limit(limit) + query.error + row_error) as f32;
        }
        let (limit, n_features) = (self.metric.cover(limit), self.origin.len() as f64);
        let has_bytes = matches!(self.kind, Kind::Bytes | Kind::Shorts);
        let slack = if has_bytes { 1.0 } else { 1.0 + self.float_error() };
        let reach = |distance: f64| (distance * self.scale + query.error + row_error) * slack;
        let squared =
            |reach: f64| if has_bytes { (reach * reach - query.offset) / 2.0 } else { reach * reach * slack };
        let score = match self.metric {
            Metric::Euclidean => squared(reach(limit)),
            Metric::SquaredEuclidean => squared(reach(limit.sqrt())),
            Metric::Cosine => squared(reach((2.0 * limit).sqrt())),
            // The total obeys the triangle inequality, and its root does not. A gap of 0 scores as a denormal.
            Metric::Minkowski(power @ ..1.0) => {
                let denormals = n_features * f64::from(f32::MIN_POSITIVE).powf(power);
                ((limit * self.scale).powf(power) + query.error + 2.0 * denormals) * slack * slack
            }
            Metric::Minkowski(power) => reach(limit).powf(power) * slack,
            Metric::Canberra => limit * slack + self.float_error(),
            // A row's size is at most the query's plus their Manhattan distance.
            Metric::BrayCurtis if limit < 1.0 => {
                reach(2.0 * query.size * limit / (1.0 - limit)) - query.offset
            }
            Metric::BrayCurtis => f64::INFINITY,
            Metric::Hamming => reach(limit * n_features),
            _ => reach(limit) - query.offset,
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
