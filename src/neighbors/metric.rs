//! The distances, in parts: a term per feature, a way to join terms, and a function of the total.
//!
//! Feature `f` goes to lane `f % 8`. Each lane joins its terms in order, and then the lanes are joined in
//! order. Nothing is fused, so every processor and every layout of the data gives the same bits.

use std::ops::{Add, Mul};

use fearless_simd::{f64x8, mask64x4, mask64x8};

use crate::matrix::Samples;
use crate::simd::prelude::*;
use crate::simd::{lanes, store};

pub const LANES: usize = 8;

/// Far more than the relative rounding error of a distance.
pub const SLACK: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Euclidean,
    SquaredEuclidean,
    Manhattan,
    Chebyshev,
    /// With a positive power.
    Minkowski(f64),
    Canberra,
    /// The Manhattan distance over the sum of both rows' absolute values.
    BrayCurtis,
    /// Euclidean on the features that are NaN in neither row, scaled up to all features.
    NanEuclidean,
    /// A row of zeros is at distance 1 from every row.
    Cosine,
    /// The share of features that differ.
    Hamming,
    Sets(Sets),
}

/// Distances between the sets of non-zero features.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sets {
    Jaccard,
    Dice,
    SokalSneath,
    RogersTanimoto,
    RussellRao,
    Yule,
}

/// The rows to search among, and how they are measured.
#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub metric: Metric,
    /// What each feature's term is multiplied by, padded to whole vectors. Only for dense samples.
    pub weights: Option<&'a [f64]>,
    pub samples: Samples<'a>,
}

impl Sets {
    /// The distance's numerator and denominator, from counts of features. 0 / 0 stands for 0.
    #[inline(always)]
    pub(super) fn ratio<T: Copy + Add<Output = T> + Mul<Output = T>>(self, counts: [T; 4]) -> (T, T) {
        let [both, left, right, neither] = counts;
        let one = left + right;
        match self {
            Self::Jaccard => (one, one + both),
            Self::Dice => (one, one + both + both),
            Self::SokalSneath => (one + one, one + one + both),
            Self::RogersTanimoto => (one + one, one + one + both + neither),
            Self::RussellRao => (one + neither, one + both + neither),
            Self::Yule => ((left + left) * right, left * right + both * neither),
        }
    }
}

impl Metric {
    /// Whether the distance depends on the features' gaps alone, and grows with each.
    pub fn is_of_gaps(self) -> bool {
        use Metric::*;
        matches!(self, Euclidean | SquaredEuclidean | Manhattan | Chebyshev | Minkowski(_))
    }

    /// Whether each term grows as a value moves away from the query's, so that a box bounds the distance.
    pub fn suits_a_tree(self) -> bool {
        self.is_of_gaps() || self == Self::Canberra
    }

    #[inline(always)]
    pub(super) fn term<S: Simd>(self, simd: S, x: f64x8<S>, z: f64x8<S>) -> f64x8<S> {
        let (zero, one, gap) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0), x - z);
        match self {
            Self::Euclidean | Self::SquaredEuclidean | Self::Cosine => gap * gap,
            Self::Manhattan | Self::Chebyshev | Self::BrayCurtis => gap.abs(),
            Self::Canberra => gap.simd_eq(zero).select(zero, gap.abs() / (x.abs() + z.abs())),
            Self::NanEuclidean => gap.simd_eq(gap).select(gap * gap, zero),
            Self::Minkowski(0.5) => gap.abs().sqrt(),
            Self::Minkowski(power) if power <= 16.0 && power == f64::from(power as u8) => {
                let mut product = gap;
                for _ in 1..power as u8 {
                    product *= gap;
                }
                product.abs()
            }
            Self::Minkowski(power) => f64x8::load_array(simd, powers(gap.abs().to_array(), power)),
            Self::Hamming | Self::Sets(_) => gap.simd_eq(zero).select(zero, one),
        }
    }

    #[inline(always)]
    pub(super) fn join<S: Simd>(self, a: f64x8<S>, b: f64x8<S>) -> f64x8<S> {
        if matches!(self, Self::Chebyshev) { a.max(b) } else { a + b }
    }

    /// The distance whose terms have this total.
    #[inline(always)]
    pub(super) fn root(self, total: f64) -> f64 {
        match self {
            Self::Euclidean => total.sqrt(),
            Self::Minkowski(power) => nth_root(total, power),
            _ => total,
        }
    }

    /// The power, if a total of such powers may have underflowed or overflowed. [`scaled_norm`] then serves.
    #[inline(always)]
    pub(super) fn out_of_range(self, total: f64) -> Option<f64> {
        let Self::Minkowski(power) = self else { return None };
        (!(1e-280..f64::INFINITY).contains(&total)).then_some(power)
    }

    /// No row whose computed distance is at most `limit` is truly farther than this, underflow included.
    #[inline(always)]
    pub(super) fn cover(self, limit: f64) -> f64 {
        limit * (1.0 + SLACK) + self.root(1e-300)
    }

    /// The total of the terms stays within this for every row whose distance is at most `limit`.
    #[inline(always)]
    pub(super) fn total_limit(self, limit: f64) -> f64 {
        match self {
            Self::Euclidean => self.cover(limit).powi(2),
            Self::Minkowski(power) => self.cover(limit).powf(power),
            _ => self.cover(limit),
        }
    }
}

/// A Minkowski distance from gaps relative to the widest, whose powers stay in range.
#[cold]
pub(super) fn scaled_norm(
    power: f64,
    weights: Option<&[f64]>,
    len: usize,
    gap: impl Fn(usize) -> f64,
) -> f64 {
    let size = |at: usize| gap(at).abs() * weights.map_or(1.0, |weights| nth_root(weights[at], power));
    let widest = (0..len).map(size).fold(0.0, f64::max);
    if widest == 0.0 || widest.is_infinite() {
        return widest;
    }
    let mut lanes = [0.0; LANES];
    (0..len).for_each(|at| lanes[at % LANES] += (size(at) / widest).powf(power));
    widest * nth_root(lanes.iter().sum(), power)
}

/// Inlined, its division is done ahead for every metric, on bytes that may read as a slow denormal.
#[inline(never)]
fn nth_root(total: f64, power: f64) -> f64 {
    total.powf(power.recip())
}

#[inline(never)]
fn powers(bases: [f64; LANES], power: f64) -> [f64; LANES] {
    bases.map(|base| if base == 0.0 { 0.0 } else { base.powf(power) })
}

/// Which lanes are among the first `count`.
#[inline(always)]
pub fn first_lanes<S: Simd>(simd: S, count: usize) -> <f64x8<S> as SimdBase<S>>::Mask {
    SimdMask::from_bitmask(simd, (1 << count.min(LANES)) - 1)
}

#[inline(always)]
pub fn eight<S: Simd>(simd: S, values: &[f64]) -> f64x8<S> {
    f64x8::from_slice(simd, &values[..LANES])
}

/// Writes the values whose bits are set at the start of `out`, and spoils the rest of its first eight.
#[inline(always)]
pub fn compress<S: Simd>(simd: S, values: f64x8<S>, chosen: u8, out: &mut [f64]) {
    if lanes::<S, f64>(simd) == LANES {
        return store(values.compress(mask64x8::from_bitmask(simd, chosen.into())), out);
    }
    // Joining two halves in memory needs no branch.
    let ((low, high), out) = (values.split(), &mut out[..LANES]);
    store(low.compress(mask64x4::from_bitmask(simd, (chosen & 15).into())), out);
    let high = high.compress(mask64x4::from_bitmask(simd, (chosen >> 4).into()));
    store(high, &mut out[(chosen & 15).count_ones() as usize..]);
}
