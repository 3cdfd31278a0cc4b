//! The 8-bit dot product: the one step that needs each processor's own instructions.

use super::Path;
use super::prelude::*;
use super::tile::Step;

/// Each lane holds four bytes: unsigned in the row, at most [`largest_byte`], and signed in the panel.
#[derive(Clone, Copy)]
pub struct DotBytes;

/// Each lane holds two signed 16-bit values: half the pace of [`DotBytes`], for rows that it cannot take.
#[derive(Clone, Copy)]
pub struct DotPairs;

impl Step<i32> for DotPairs {
    #[inline(always)]
    fn add<S: Simd>(self, _: S, _feature: usize, sum: S::i32s, row: S::i32s, column: S::i32s) -> S::i32s {
        sum + row.bitcast::<S::i16s>().pairwise_dot_product(column.bitcast::<S::i16s>())
    }
}

/// AVX2 adds pairs of products in 16 bits, which only 7-bit rows cannot saturate.
pub fn largest_byte(path: Path) -> u8 {
    match path {
        #[cfg(target_arch = "x86_64")]
        Path::Avx2(_) => 127,
        _ => 255,
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{i32x8, i32x16, kernel, prelude::*, x86::Avx2, x86::Avx512};

    kernel!(
        #[inline(always)]
        pub fn avx512(simd: Avx512, sum: &[i32], row: &[i32], column: &[i32]) -> i32x16<Avx512> {
            let (row, column) = (i32x16::from_slice(simd, row), i32x16::from_slice(simd, column));
            _mm512_dpbusd_epi32(i32x16::from_slice(simd, sum).into(), row.into(), column.into())
                .simd_into(simd)
        }
    );

    kernel!(
        #[inline(always)]
        pub fn avx2(simd: Avx2, row: &[i32], column: &[i32]) -> i32x8<Avx2> {
            let (row, column) = (i32x8::from_slice(simd, row), i32x8::from_slice(simd, column));
            _mm256_madd_epi16(_mm256_maddubs_epi16(row.into(), column.into()), _mm256_set1_epi16(1))
                .simd_into(simd)
        }
    );
}

impl Step<i32> for DotBytes {
    #[inline(always)]
    fn add<S: Simd>(self, simd: S, _feature: usize, sum: S::i32s, row: S::i32s, column: S::i32s) -> S::i32s {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = simd.level().as_avx512() {
            let sum = x86::avx512(avx512, sum.as_slice(), row.as_slice(), column.as_slice());
            return S::i32s::from_slice(simd, sum.as_slice());
        } else if let Some(avx2) = simd.level().as_avx2() {
            return sum
                + S::i32s::from_slice(simd, x86::avx2(avx2, row.as_slice(), column.as_slice()).as_slice());
        }
        let _ = simd;
        let (row, column): (S::u16s, S::i16s) = (row.bitcast(), column.bitcast());
        let even = (row & 0xff).bitcast::<S::i16s>().pairwise_dot_product((column << 8) >> 8);
        let odd = (row >> 8).bitcast::<S::i16s>().pairwise_dot_product(column >> 8);
        sum + even + odd
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::splat;
    use crate::vectorized;

    #[test]
    fn extreme_bytes_do_not_saturate() {
        for path in Path::available() {
            let top = largest_byte(path);
            for (row, column) in
                [([top; 4], [-128_i8; 4]), ([top; 4], [127; 4]), ([1, top, 0, 7], [-3, 100, 9, -128])]
            {
                let words = (i32::from_le_bytes(row), i32::from_le_bytes(column.map(|byte| byte as u8)));
                let found = vectorized!(path, |simd| {
                    DotBytes.add(simd, 0, splat(simd, 5), splat(simd, words.0), splat(simd, words.1))[1]
                });
                let expected: i32 = row.iter().zip(column).map(|(&a, b)| i32::from(a) * i32::from(b)).sum();
                assert_eq!(found, 5 + expected, "{}", path.name());
            }
        }
    }
}
