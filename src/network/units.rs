//! What units do to their summed inputs.

use std::f64::consts::LOG2_E;

use crate::simd::math::{exp2, tanh};
use crate::simd::prelude::*;
use crate::simd::{Real, Vector, lanes, load, splat, store};
use crate::vectorized;

/// The slope of the leaky rectifier below zero.
const LEAK: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Logistic,
    Tanh,
    Relu,
    LeakyRelu,
    /// The identity between -1 and 1, and constant outside.
    PiecewiseLinear,
    /// For outputs only, as is `Softmax`.
    Exp,
    Softmax,
}

impl Activation {
    /// Replaces rows of sums by the units' outputs, and fills `slopes`, unless empty, with the derivatives.
    ///
    /// Comparisons stand in for `max` and `min`, which could turn a diverged NaN into a number.
    #[inline(never)]
    pub fn apply<T: Real>(self, values: &mut [T], stride: usize, width: usize, slopes: &mut [T]) {
        vectorized!(|simd| {
            let (zero, one) = (splat(simd, T::zero()), splat(simd, T::one()));
            macro_rules! each {
                (|$sum:ident| $output_and_slope:expr) => {{
                    let lanes = lanes::<_, T>(simd);
                    let mut slopes = slopes.chunks_exact_mut(lanes);
                    for values in values.chunks_exact_mut(lanes) {
                        let $sum = load(simd, values);
                        let (output, slope) = $output_and_slope;
                        store(output, values);
                        if let Some(slopes) = slopes.next() {
                            store(slope, slopes);
                        }
                    }
                }};
            }
            match self {
                Self::Identity => slopes.fill(T::one()),
                Self::Logistic => each!(|z| {
                    let decay = exp2::<_, T>(simd, z.abs() * T::of(-LOG2_E));
                    let output = T::divide(z.simd_lt(zero).select(decay, one), one + decay);
                    (output, output * (one - output))
                }),
                Self::Tanh => each!(|z| {
                    let output = tanh::<_, T>(simd, z);
                    (output, one - output * output)
                }),
                Self::Relu => each!(|z| (z.simd_le(zero).select(zero, z), z.simd_le(zero).select(zero, one))),
                Self::LeakyRelu => each!(|z| {
                    let slope = z.simd_le(zero).select(splat(simd, T::of(LEAK)), one);
                    (z * slope, slope)
                }),
                Self::PiecewiseLinear => each!(|z| {
                    let (saturated, sign) = (z.abs().simd_ge(one), z.simd_lt(zero).select(zero - one, one));
                    (saturated.select(sign, z), saturated.select(zero, one))
                }),
                Self::Exp => each!(|z| {
                    let decay = exp2::<_, T>(simd, z.abs() * T::of(-LOG2_E));
                    let output = z.simd_lt(zero).select(decay, T::divide(one, decay));
                    (output, output)
                }),
                Self::Softmax => softmax(simd, values, stride, width),
            }
        });
    }
}

/// Each pass covers all rows, so that the processor can overlap one row's long chain with the next's.
#[inline(always)]
fn softmax<S: Simd, T: Real>(simd: S, values: &mut [T], stride: usize, width: usize) {
    let (lanes, nothing) = (lanes::<S, T>(simd), splat(simd, T::neg_infinity()));
    let last = (width - 1) / lanes * lanes;
    let is_unit = Vector::<S, T>::from_fn(simd, |lane| T::of(lane as f64))
        .simd_lt(splat(simd, T::of((width - last) as f64)));
    for row in values.chunks_exact_mut(stride) {
        let mut largest = is_unit.select(load(simd, &row[last..]), nothing);
        store(largest, &mut row[last..]);
        for sums in row[..last].chunks_exact(lanes) {
            largest = largest.max(load(simd, sums));
        }
        let largest = largest.reduce_max();
        row[last + lanes..].fill(T::neg_infinity());
        for sums in row[..last + lanes].chunks_exact_mut(lanes) {
            store((load(simd, sums) - largest) * T::of(LOG2_E), sums);
        }
    }
    for exponents in values.chunks_exact_mut(lanes) {
        store(exp2::<S, T>(simd, load(simd, exponents)), exponents);
    }
    for row in values.chunks_exact_mut(stride) {
        let mut total = splat(simd, T::zero());
        for powers in row[..last + lanes].chunks_exact(lanes) {
            total += load(simd, powers);
        }
        let share = total.reduce_sum().recip();
        for powers in row[..last + lanes].chunks_exact_mut(lanes) {
            store(load(simd, powers) * share, powers);
        }
    }
}

/// Silences each unit of a row with probability `rate`, and scales up the others to keep the mean.
///
/// The draws are a hash of `seed` and the unit, so they do not depend on which thread makes them.
pub fn drop_out<T: Real>(rate: f64, seed: u64, outputs: &mut [T], slopes: &mut [T]) {
    let (threshold, gain) = ((rate * f64::from(u32::MAX)) as u32, T::of(1.0 / (1.0 - rate)));
    let key = fastrand::Rng::with_seed(seed).u64(..);
    vectorized!(|_| for (unit, (output, slope)) in outputs.iter_mut().zip(slopes).enumerate() {
        let mut draw = (unit as u32).wrapping_add(key as u32).wrapping_mul(0x9e37_79b1) ^ (key >> 32) as u32;
        for multiplier in [0x85eb_ca6b, 0xc2b2_ae35] {
            draw = (draw ^ (draw >> 15)).wrapping_mul(multiplier);
        }
        let factor = if draw < threshold { T::zero() } else { gain };
        (*output, *slope) = (*output * factor, *slope * factor);
    });
}
