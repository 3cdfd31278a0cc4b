//! The products of a layer, each compiled once for all its callers.
//!
//! Every sum runs over its terms in order, so the dense and sparse forms give the same bits.

use crate::matrix::Row;
use crate::simd::prelude::*;
use crate::simd::tile::{self, Strided, store_all};
use crate::simd::{Real, Vector, lanes, load, splat, store};
use crate::vectorized;

const CACHE_LINE: usize = 64;

/// `width` rounded up to whole cache lines, and so to whole vectors.
pub fn padded<T>(width: usize) -> usize {
    width.next_multiple_of(CACHE_LINE / size_of::<T>())
}

/// The distance between rows of `width` values.
pub fn stride<T>(width: usize) -> usize {
    // Rows a large power of two apart would compete for a few cache sets.
    let width = padded::<T>(width);
    padded::<T>(width + usize::from((width * size_of::<T>()).is_multiple_of(16 * CACHE_LINE)))
}

/// What a product does to the matrix that receives it.
#[derive(Clone, Copy)]
pub enum Effect<'a, T> {
    Set,
    /// Sets each row to the product's plus this one.
    SetPlus(&'a [T]),
    /// Multiplies value by value.
    Multiply,
}

/// Applies `left right` to `out`.
#[inline(never)]
pub fn product<T: Real>(
    left: Strided<T>,
    right: Strided<T>,
    shape: [usize; 3],
    (out, stride): (&mut [T], usize),
    effect: Effect<T>,
) {
    vectorized!(|simd| tile::product::<_, T, false>(
        simd,
        left,
        right,
        shape,
        #[inline(always)]
        move |row, column, sums| {
            let lanes = lanes::<_, T>(simd);
            let out = &mut out[row * stride + column..][..sums.len() * lanes];
            match effect {
                Effect::Set => store_all(sums, out),
                Effect::SetPlus(offsets) => {
                    let offsets = &offsets[column..][..out.len()];
                    for (v, &sum) in sums.iter().enumerate() {
                        store(sum + load(simd, &offsets[v * lanes..]), &mut out[v * lanes..]);
                    }
                }
                Effect::Multiply => {
                    for (v, &sum) in sums.iter().enumerate() {
                        store(sum * load(simd, &out[v * lanes..]), &mut out[v * lanes..]);
                    }
                }
            }
        }
    ));
}

/// Adds `left' right` to `out`.
#[inline(never)]
pub fn add_transposed_product<T: Real>(
    left: Strided<T>,
    right: Strided<T>,
    shape: [usize; 3],
    (out, stride): (&mut [T], usize),
) {
    vectorized!(|simd| tile::product::<_, T, true>(
        simd,
        left,
        right,
        shape,
        #[inline(always)]
        move |row, column, sums| {
            let lanes = lanes::<_, T>(simd);
            let out = &mut out[row * stride + column..][..sums.len() * lanes];
            for (v, &sum) in sums.iter().enumerate() {
                store(sum + load(simd, &out[v * lanes..]), &mut out[v * lanes..]);
            }
        }
    ));
}

/// Sets `out` to the sum of `value * row(index)` over the entries.
#[inline(always)]
pub fn combine<'a, T: Real>(entries: &[(u32, T)], row: impl Fn(usize) -> &'a [T], out: &mut [T]) {
    out.fill(T::zero());
    let (groups, rest) = entries.as_chunks::<4>();
    vectorized!(|simd| {
        for group in groups {
            let mut terms = [(T::zero(), &[][..]); 4];
            for (term, &(index, value)) in terms.iter_mut().zip(group) {
                *term = (value, row(index as usize));
            }
            add_multiples(simd, terms, out);
        }
        for &(index, value) in rest {
            add_multiples(simd, [(value, row(index as usize))], out);
        }
    });
}

/// Adds `value * row` to `out` for each term.
#[inline(always)]
pub fn add_multiples<S: Simd, T: Real, const N: usize>(simd: S, mut terms: [(T, &[T]); N], out: &mut [T]) {
    let (lanes, width) = (lanes::<S, T>(simd), out.len());
    for (_, row) in &mut terms {
        *row = &row[..width];
    }
    for column in (0..width / lanes).map(|v| v * lanes) {
        let mut sum: Vector<S, T> = load(simd, &out[column..]);
        for (value, row) in terms {
            sum = T::fma(splat(simd, value), load(simd, &row[column..]), sum);
        }
        store(sum, &mut out[column..]);
    }
    // The rest goes through vectors too, so that it is fused exactly when they are.
    for column in width / lanes * lanes..width {
        let mut sum = splat(simd, out[column]);
        for (value, row) in terms {
            sum = T::fma(splat(simd, value), splat(simd, row[column]), sum);
        }
        out[column] = sum[0];
    }
}

/// Writes every feature of a sample to `out`.
#[inline(always)]
pub fn write_row<T: Real>(row: Row, out: &mut [T]) {
    #[inline(always)]
    fn convert<U: Real, T: Real>(values: &[U], out: &mut [T]) {
        for (out, value) in out.iter_mut().zip(values) {
            *out = T::of(value.widen());
        }
    }
    match row {
        Row::Dense32(values) => convert(values, out),
        Row::Dense64(values) => convert(values, out),
        _ => {
            out.fill(T::zero());
            row.for_each_nonzero(|feature, value| out[feature] = T::of(value));
        }
    }
}
