//! Elementary functions on vectors, right to a few units in the last place.

use std::f64::consts::{LN_2, LOG2_E};
use std::hint::black_box;

use super::prelude::*;
use super::{Real, Vector, splat};

/// Chebyshev fits of (2^f - 1) / f on [-1/2, 1/2], highest power first.
const SINGLE: [f64; 5] =
    [0.0013381302537320797, 0.009666368515385448, 0.05550381013796457, 0.2402234903802036, LN_2];
const DOUBLE: [f64; 11] = [
    4.4549605981865186e-10,
    7.072585949269223e-09,
    1.0178062445845774e-07,
    1.321544258792169e-06,
    1.525273382983612e-05,
    0.0001540353044173605,
    0.0013333558146416936,
    0.009618129107606888,
    0.0555041086648216,
    0.24022650695910097,
    LN_2,
];

/// Powers within this factor of the denormals count as zero, since their products would be slow on many processors.
const MARGIN_BITS: f64 = 27.0;
const MARGIN: f64 = (1 << MARGIN_BITS as u32) as f64;

/// 2^t = power (MARGIN + fraction slope). The power is zero at the least exponent.
#[derive(Clone, Copy)]
struct Split<V> {
    power: V,
    fraction: V,
    slope: V,
}

#[inline(always)]
fn least_exponent<S: Simd, T: Real>(simd: S) -> Vector<S, T> {
    splat(simd, T::of(MARGIN_BITS - T::EXPONENT_BIAS))
}

/// For exponents from the least up to 0.
#[inline(always)]
fn split<S: Simd, T: Real, const N: usize>(
    simd: S,
    exponents: [Vector<S, T>; N],
) -> [Split<Vector<S, T>>; N] {
    // Adding this rounds t to a whole number and leaves the power's biased exponent in the low bits.
    let magic = splat(simd, T::of(1.5 * (1_u64 << T::MANTISSA_BITS) as f64 + T::EXPONENT_BIAS - MARGIN_BITS));
    let fit: &[f64] = if size_of::<T>() == 4 { &SINGLE } else { &DOUBLE };
    let mut splits = [Split { power: magic, fraction: magic, slope: splat(simd, T::of(fit[0] * MARGIN)) }; N];
    for (split, t) in splits.iter_mut().zip(exponents) {
        let shifted = t + magic;
        (split.power, split.fraction) = (T::shift_into_exponent(shifted), t - (shifted - magic));
    }
    // The compiler would sort an unrolled loop into one long chain per vector, which leaves the multipliers waiting.
    for &coefficient in if N > 1 && size_of::<T>() == 8 { black_box(&fit[1..]) } else { &fit[1..] } {
        for split in &mut splits {
            split.slope = T::fma(split.slope, split.fraction, splat(simd, T::of(coefficient * MARGIN)));
        }
    }
    splits
}

/// 2^t for several vectors of t <= 0. A NaN may give 0.
#[inline(always)]
pub fn exp2_each<S: Simd, T: Real, const N: usize>(simd: S, mut all: [Vector<S, T>; N]) -> [Vector<S, T>; N] {
    for t in &mut all {
        *t = least_exponent::<S, T>(simd).max(*t);
    }
    let splits = split::<S, T, N>(simd, all);
    for (value, Split { power, fraction, slope }) in all.iter_mut().zip(splits) {
        *value = T::fma(slope, fraction, splat(simd, T::of(MARGIN))) * power;
    }
    all
}

/// 2^t for t <= 0. A NaN stays one.
#[inline(always)]
pub fn exp2<S: Simd, T: Real>(simd: S, t: Vector<S, T>) -> Vector<S, T> {
    t.simd_eq(t).select(exp2_each::<S, T, 1>(simd, [t])[0], t)
}

/// 2^t - 1 for t <= 0, without cancellation near 0.
#[inline(always)]
pub fn exp2_minus_one<S: Simd, T: Real>(simd: S, t: Vector<S, T>) -> Vector<S, T> {
    let least = least_exponent::<S, T>(simd);
    let [Split { power, fraction, slope }] = split::<S, T, 1>(simd, [t.simd_lt(least).select(least, t)]);
    T::fma(slope * fraction, power, T::fma(power, splat(simd, T::of(MARGIN)), splat(simd, -T::one())))
}

#[inline(always)]
pub fn tanh<S: Simd, T: Real>(simd: S, x: Vector<S, T>) -> Vector<S, T> {
    let decay = exp2_minus_one::<S, T>(simd, x.abs() * T::of(-2.0 * LOG2_E));
    let negative = T::divide(decay, decay + T::of(2.0));
    let zero = splat(simd, T::zero());
    x.simd_lt(zero).select(negative, zero - negative)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Path;
    use crate::vectorized;

    fn matches_the_standard_library<T: Real>() {
        for path in Path::available() {
            for step in -400..400 {
                let x = T::of(-(f64::from(step) / 65.0).exp2());
                let found = vectorized!(path, |simd| {
                    let v = splat(simd, x);
                    [
                        exp2::<_, T>(simd, v)[0],
                        exp2_minus_one::<_, T>(simd, v)[0],
                        tanh::<_, T>(simd, v * -T::one())[0],
                    ]
                });
                let x = x.widen();
                for (found, expected) in found.into_iter().zip([x.exp2(), (x * LN_2).exp_m1(), -x.tanh()]) {
                    let error = (found.widen() / expected - 1.0).abs();
                    assert!(error < 12.0 * T::ROUNDING, "{} at {x}: {error}", path.name());
                }
            }
            for x in [-1e4, -1e30, f64::NEG_INFINITY] {
                let found = vectorized!(path, |simd| {
                    let v = splat(simd, T::of(x));
                    [exp2::<_, T>(simd, v)[0], tanh::<_, T>(simd, v)[0]]
                });
                assert_eq!(found, [T::zero(), -T::one()]);
            }
        }
    }

    fn overlapped_powers_match_single_ones<T: Real>() {
        for path in Path::available() {
            for step in 0..1200 {
                let exponents = [0.0, -0.001, -0.37, -1.0].map(|slope| T::of(slope * f64::from(step)));
                vectorized!(path, |simd| {
                    let vectors = exponents.map(|t| splat(simd, t));
                    for (power, t) in exp2_each::<_, T, 4>(simd, vectors).into_iter().zip(vectors) {
                        assert_eq!(power[0], exp2::<_, T>(simd, t)[0]);
                        assert!(power[0].is_normal() || power[0] == T::zero());
                    }
                });
            }
            assert!(vectorized!(path, |simd| exp2::<_, T>(simd, splat(simd, T::nan()))[0]).is_nan());
        }
    }

    #[test]
    fn overlapping_changes_no_power_and_none_is_denormal() {
        overlapped_powers_match_single_ones::<f32>();
        overlapped_powers_match_single_ones::<f64>();
    }

    #[test]
    fn both_types_match_the_standard_library() {
        matches_the_standard_library::<f32>();
        matches_the_standard_library::<f64>();
    }
}
