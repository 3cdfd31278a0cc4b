//! The tile's steps for the scan, each with the score that it makes of a sum.
//!
//! Every code is held in 32-bit words, whether they are bytes, bits or floats. A row's `term` is one more
//! word, such as its squared length.

use crate::simd::prelude::*;
use crate::simd::tile::{Manhattan, Step};
use crate::simd::{DotBytes, math, splat};

pub trait Score: Step<i32> {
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
    UnsharedBits:
        |_, both: i32s, x, z| both + (x & z).count_ones(),
        |both, ones, row_ones| {
            let either = row_ones - both + ones;
            (either - both).to_float::<S::f32s>() / either.max(1).to_float::<S::f32s>()
        };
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
