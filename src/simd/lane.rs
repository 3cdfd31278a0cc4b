//! The element types of vectors, so that one loop serves `f32`, `f64` and packed bytes.

use fearless_simd::SimdElement;
use fearless_simd::prelude::*;

pub const TAG_BITS: u32 = 12;

pub trait Lane: SimdElement + bytemuck::Pod + Send + Sync {
    /// The widest vector of this type that `S` has.
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
}

pub type Vector<S, T> = <T as Lane>::Vector<S>;
pub type Mask<S, T> = <Vector<S, T> as SimdBase<S>>::Mask;

impl Lane for i32 {
    type Vector<S: Simd> = S::i32s;
}

/// A float type, with the vector operations that only floats have.
pub trait Real: Lane + num_traits::Float {
    const MANTISSA_BITS: u32;
    const EXPONENT_BIAS: f64;
    /// The largest relative error of one rounding.
    const ROUNDING: f64;

    fn of(value: f64) -> Self;
    fn widen(self) -> f64;
    /// `a * b + c`, fused where the processor can.
    fn fma<S: Simd>(a: Vector<S, Self>, b: Vector<S, Self>, c: Vector<S, Self>) -> Vector<S, Self>;
    fn divide<S: Simd>(a: Vector<S, Self>, b: Vector<S, Self>) -> Vector<S, Self>;
    fn root<S: Simd>(a: Vector<S, Self>) -> Vector<S, Self>;
    /// Converts a vector of integers. `f32` needs only the first of the two results.
    fn from_integers<S: Simd>(simd: S, integers: S::i32s) -> [Vector<S, Self>; 2];
    /// A value that is no number, but holds `index` for [`Real::tagged`].
    fn tag(index: usize) -> Self;
    /// Overwrites the low [`TAG_BITS`] of finite values, so that a maximum also tells where it was found.
    fn tagged<S: Simd>(values: Vector<S, Self>, tags: Vector<S, Self>) -> Vector<S, Self>;
    fn index(self) -> usize;
    /// Moves the lowest bits of the mantissa into the exponent.
    fn shift_into_exponent<S: Simd>(a: Vector<S, Self>) -> Vector<S, Self>;
}

macro_rules! real {
    ($float:ident, $vector:ident, |$integers:ident| $from_integers:expr) => {
        impl Lane for $float {
            type Vector<S: Simd> = S::$vector;
        }

        impl Real for $float {
            const MANTISSA_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            const EXPONENT_BIAS: f64 = ($float::MAX_EXP - 1) as f64;
            const ROUNDING: f64 = $float::EPSILON as f64 / 2.0;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn fma<S: Simd>(a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                a.mul_add(b, c)
            }
            #[inline(always)]
            fn divide<S: Simd>(a: S::$vector, b: S::$vector) -> S::$vector {
                a / b
            }
            #[inline(always)]
            fn root<S: Simd>(a: S::$vector) -> S::$vector {
                a.sqrt()
            }
            #[inline(always)]
            fn from_integers<S: Simd>(_: S, $integers: S::i32s) -> [S::$vector; 2] {
                $from_integers
            }
            #[inline(always)]
            fn tag(index: usize) -> Self {
                Self::from_bits(index as _)
            }
            #[inline(always)]
            fn tagged<S: Simd>(values: S::$vector, tags: S::$vector) -> S::$vector {
                S::$vector::from_bits((values.to_bits() & (!0 << TAG_BITS)) | tags.to_bits())
            }
            #[inline(always)]
            fn index(self) -> usize {
                self.to_bits() as usize % (1 << TAG_BITS)
            }
            #[inline(always)]
            fn shift_into_exponent<S: Simd>(a: S::$vector) -> S::$vector {
                S::$vector::from_bits(a.to_bits() << Self::MANTISSA_BITS)
            }
        }
    };
}

real!(f32, f32s, |integers| [S::f32s::float_from(integers); 2]);
real!(f64, f64s, |integers| {
    let (low, high) = integers.widen();
    [S::f64s::float_from(low), S::f64s::float_from(high)]
});

#[inline(always)]
pub const fn lanes<S: Simd, T: Lane>(_: S) -> usize {
    Vector::<S, T>::LEN
}

#[inline(always)]
pub fn splat<S: Simd, T: Lane>(simd: S, value: T) -> Vector<S, T> {
    Vector::<S, T>::splat(simd, value)
}

/// Loads one vector from the start of `values`.
#[inline(always)]
pub fn load<S: Simd, T: Lane>(simd: S, values: &[T]) -> Vector<S, T> {
    Vector::<S, T>::from_slice(simd, &values[..Vector::<S, T>::LEN])
}

/// Stores one vector at the start of `values`.
#[inline(always)]
pub fn store<S: Simd, V: SimdBase<S>>(vector: V, values: &mut [V::Element]) {
    vector.store_slice(&mut values[..V::LEN]);
}

/// Transposes the square formed by the first `LEN` vectors, by repeated perfect shuffles.
#[inline(always)]
pub fn transpose<S: Simd, V: SimdBase<S>>(square: &mut [V; 16]) {
    for _ in 0..V::LEN.ilog2() {
        let before = *square;
        for i in 0..V::LEN / 2 {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + V::LEN / 2]);
        }
    }
}
