//! The tile's steps for the scan, each with the score that it makes of a sum.
//!
//! Every code is held in 32-bit words, whether they are bytes, bits or floats. A row's `term` is one more
//! word, such as its squared length.

#[cfg(target_arch = "x86_64")]
use fearless_simd::{i32x8, u16x16, x86::Avx2};

use super::metric::Sets;
use crate::simd::prelude::*;
use crate::simd::tile::{Manhattan, Step};
use crate::simd::{DotBytes, math, splat};

pub trait Score: Step<i32> {
    /// Whether a row has several spans, whose scores are added.
    const HAS_SPANS: bool = false;

    fn score<S: Simd>(self, _: S, sum: S::i32s, query_term: i32, row_terms: S::i32s) -> S::f32s;
}

macro_rules! scores {
    ($($(#[$doc:meta])* $name:ident $(($field:ident))?:
        |$simd:pat_param, $sum:ident: $lanes:ident, $x:ident, $z:ident| $add:expr,
        |$total:ident, $query:pat_param, $row:pat_param| $score:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: f32)? }

        impl Step<i32> for $name {
            #[inline(always)]
            fn add<S: Simd>(self, $simd: S, _: usize, sum: S::i32s, x: S::i32s, z: S::i32s) -> S::i32s {
                let Self { $($field)? } = self;
                let ($sum, $x, $z): (S::$lanes, S::$lanes, S::$lanes) = (sum.bitcast(), x.bitcast(), z.bitcast());
                let sum: S::$lanes = $add;
                sum.bitcast()
            }
        }

        impl Score for $name {
            #[inline(always)]
            fn score<S: Simd>(self, _: S, sum: S::i32s, $query: i32, $row: S::i32s) -> S::f32s {
                let $total: S::$lanes = sum.bitcast();
                $score
            }
        }
    )*};
}

scores! {
    ByteSquares:
        |simd, sum: i32s, x, z| DotBytes.add(simd, 0, sum, x, z),
        |dot, _, half_squares| (half_squares - dot).to_float();
    /// |x - z| = 2 max(x, z) - x - z, and a dot product with ones adds up a word's bytes.
    ByteGaps:
        |simd, sum: i32s, x, z| {
            let larger = x.bitcast::<S::u8s>().max(z.bitcast::<S::u8s>());
            DotBytes.add(simd, 0, sum, larger.bitcast(), splat(simd, 0x0101_0101))
        },
        |larger, _, sums| (larger + larger - sums).to_float();
    /// Gaps, since dot products would cancel on just the data that bytes fail.
    FloatSquares:
        |_, sum: f32s, x, z| (x - z).mul_add(x - z, sum),
        |sum, _, _| sum;
    FloatGaps:
        |simd, sum: f32s, x, z| Step::<f32>::add(Manhattan, simd, 0, sum, x, z),
        |sum, _, _| sum;
    /// The constant keeps 0 / 0 and denormals away, and can only lower a term.
    FloatShares:
        |_, sum: f32s, x, z| sum + (x - z).abs() / (x.abs() + z.abs() + 1e-30),
        |sum, _, _| sum;
    FloatLargestGap:
        // Floats without a sign have the order of their bits, whose maximum is one instruction.
        |_, largest: f32s, x, z| largest.bitcast::<S::i32s>().max((x - z).abs().bitcast::<S::i32s>()).bitcast(),
        |largest, _, _| largest;
    /// Gaps above 1 count as 1.
    FloatPowers(power):
        |simd, sum: f32s, x, z| {
            sum + math::exp2::<S, f32>(simd, (log2_from_below::<S>((x - z).abs()) * power).min(0.0))
        },
        |sum, _, _| sum;
    UnequalWords:
        |_, count: i32s, x, z| x.simd_eq(z).select(count, count + 1),
        |count, _, _| count.to_float();
    UnequalBits:
        |_, count: i32s, x, z| count + (x ^ z).count_ones(),
        |count, _, _| count.to_float();
}

/// Half the squared distance of bytes, in two 16-bit sums per word, which spares AVX2 half its multiplies.
///
/// The sums may wrap around. The true ones are not negative, so that can only lower the score.
#[derive(Clone, Copy)]
pub struct ShortSquares;

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn pair_sums_avx2(simd: Avx2, x: &[i32], z: &[i32]) -> u16x16<Avx2> {
        let (x, z) = (i32x8::from_slice(simd, x), i32x8::from_slice(simd, z));
        std::arch::x86_64::_mm256_maddubs_epi16(x.into(), z.into()).simd_into(simd)
    }
);

/// The products of 7-bit bytes, added in adjacent pairs.
#[inline(always)]
fn pair_sums<S: Simd>(simd: S, x: S::i32s, z: S::i32s) -> S::u16s {
    #[cfg(target_arch = "x86_64")]
    if let (8, Some(avx2)) = (S::i32s::LEN, simd.level().as_avx2()) {
        return S::u16s::from_slice(simd, pair_sums_avx2(avx2, x.as_slice(), z.as_slice()).as_slice());
    }
    let _ = simd;
    let (x, z): (S::u16s, S::u16s) = (x.bitcast(), z.bitcast());
    (x & 0xff) * (z & 0xff) + (x >> 8) * (z >> 8)
}

impl Step<i32> for ShortSquares {
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, _: usize, sum: S::i32s, x: S::i32s, z: S::i32s) -> S::i32s {
        (sum.bitcast::<S::u16s>() + pair_sums(simd, x, z)).bitcast()
    }
}

impl Score for ShortSquares {
    const HAS_SPANS: bool = true;

    #[inline(always)]
    fn score<S: Simd>(self, simd: S, dots: S::i32s, query: i32, rows: S::i32s) -> S::f32s {
        let halves = splat(simd, query).bitcast::<S::u16s>() + rows.bitcast::<S::u16s>();
        let pairs: S::u32s = (halves - dots.bitcast::<S::u16s>()).bitcast();
        ((pairs & 0xffff) + (pairs >> 16)).bitcast::<S::i32s>().to_float()
    }
}

#[derive(Clone, Copy)]
pub struct SharedBits {
    pub sets: Sets,
    pub n_features: i32,
}

impl Step<i32> for SharedBits {
    #[inline(always)]
    fn add<S: Simd>(self, _: S, _: usize, both: S::i32s, x: S::i32s, z: S::i32s) -> S::i32s {
        both + (x & z).count_ones()
    }
}

impl Score for SharedBits {
    #[inline(always)]
    fn score<S: Simd>(self, simd: S, both: S::i32s, ones: i32, row_ones: S::i32s) -> S::f32s {
        let (left, right) = (splat(simd, ones) - both, row_ones - both);
        let neither = splat(simd, self.n_features - ones) - right;
        let counts: [S::f32s; 4] = [both.to_float(), left.to_float(), right.to_float(), neither.to_float()];
        let (above, below) = self.sets.ratio(counts);
        above / below.max(1.0)
    }
}

/// Within 0.002 of log2(x), and never above it by more than rounding. A normal `x` is 2^e (1 + m).
#[inline(always)]
fn log2_from_below<S: Simd>(x: S::f32s) -> S::f32s {
    let bits: S::i32s = x.bitcast();
    let exponent = ((bits >> 23) - 127).to_float::<S::f32s>();
    let m = ((bits & 0x007f_ffff) | 0x3f80_0000).bitcast::<S::f32s>() - 1.0;
    // The chord, and a cubic that bends it: the tangent of (log2(1 + m) - m) / (m (1 - m)) at 1/2.
    let bend = m * -0.1528 + 0.4162;
    exponent + m + (m - m * m) * bend
}
