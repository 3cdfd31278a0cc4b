//! The distances, in parts: a term per feature, a way to join terms, and a function of the total.
//!
//! Feature `f` goes to lane `f % 8`. Each lane joins its terms in order, and then the lanes are joined in
//! order. Nothing is fused, so every processor and every layout of the data gives the same bits.

use fearless_simd::f64x8;

use crate::simd::prelude::*;

pub const LANES: usize = 8;

/// Far more than the relative rounding error of a distance.
pub const SLACK: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Euclidean,
    SquaredEuclidean,
    Manhattan,
    Chebyshev,
    /// With a power of at least 1.
    Minkowski(f64),
    /// A row of zeros is at distance 1 from every row.
    Cosine,
    /// The share of features that differ.
    Hamming,
    /// On the sets of non-zero features.
    Jaccard,
}

impl Metric {
    /// Whether the distance grows with each feature's gap, so that a box bounds it.
    pub fn suits_a_tree(self) -> bool {
        !matches!(self, Self::Cosine | Self::Hamming | Self::Jaccard)
    }

    #[inline(always)]
    pub(super) fn term<S: Simd>(self, simd: S, gap: f64x8<S>) -> f64x8<S> {
        let (zero, one) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0));
        match self {
            Self::Euclidean | Self::SquaredEuclidean | Self::Cosine => gap * gap,
            Self::Manhattan | Self::Chebyshev => gap.abs(),
            Self::Minkowski(power) if power <= 16.0 && power == f64::from(power as u8) => {
                let mut product = gap;
                for _ in 1..power as u8 {
                    product *= gap;
                }
                product.abs()
            }
            Self::Minkowski(power) => f64x8::load_array(simd, powers(gap.abs().to_array(), power)),
            Self::Hamming | Self::Jaccard => gap.simd_eq(zero).select(zero, one),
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
            Self::Minkowski(power) => total.powf(power.recip()),
            _ => total,
        }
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
