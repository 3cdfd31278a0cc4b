//! The variance of all entries, from which `gamma="scale"` follows.

use fearless_simd::f64x8;

use super::{Row, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::prelude::*;
use crate::vectorized;

/// Sums over a row's non-zeros, binned by feature so that dense rows vectorise and give the same bits as CSR.
#[derive(Default)]
struct Bins {
    counts: [f64; 8],
    sums: [f64; 8],
    squares: [f64; 8],
}

impl Bins {
    #[inline(always)]
    fn add(&mut self, bin: usize, value: f64, shift: f64) {
        let shifted = if value == 0.0 { 0.0 } else { value - shift };
        self.counts[bin] += if value == 0.0 { 0.0 } else { 1.0 };
        self.sums[bin] += shifted;
        self.squares[bin] += shifted * shifted;
    }

    #[inline(always)]
    fn of_dense<S: Simd, T: Real>(simd: S, values: &[T], shift: f64) -> Self {
        let ((groups, rest), zero) = (values.as_chunks::<8>(), f64x8::splat(simd, 0.0));
        let (mut counts, mut sums, mut squares) = (zero, zero, zero);
        for group in groups {
            let values = f64x8::load_array(simd, std::array::from_fn(|bin| group[bin].widen()));
            let shifted = values.simd_eq(zero).select(zero, values - shift);
            counts += values.simd_eq(zero).select(zero, zero + 1.0);
            sums += shifted;
            squares += shifted * shifted;
        }
        let mut bins = Self { counts: *counts, sums: *sums, squares: *squares };
        rest.iter().enumerate().for_each(|(bin, value)| bins.add(bin, value.widen(), shift));
        bins
    }
}

/// The sum and the sum of squares of one row's entries, each less `shift`.
#[inline(always)]
fn moments<S: Simd>(simd: S, row: Row, width: f64, shift: f64) -> (f64, f64) {
    let mut bins = Bins::default();
    match row {
        Row::Dense32(values) => bins = Bins::of_dense(simd, values, shift),
        Row::Dense64(values) => bins = Bins::of_dense(simd, values, shift),
        _ => row.for_each_nonzero(|feature, value| bins.add(feature % 8, value, shift)),
    }
    let total = |v: [f64; 8]| ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
    let zeros = width - total(bins.counts);
    (total(bins.sums) - zeros * shift, total(bins.squares) + zeros * shift * shift)
}

impl Samples<'_> {
    /// The variance of all entries, each row counting as often as its weight says.
    pub fn variance(&self, job: Job, weights: &[f64]) -> Result<f64> {
        crate::ensure!(weights.len() == self.n_rows(), "there must be one weight per sample");
        let width = self.n_features() as f64;
        // Near the mean, a shift keeps an offset from cancelling the spread.
        let heaviest = weights.iter().copied().fold(0.0, f64::max);
        let Some(first) = weights.iter().position(|&weight| weight == heaviest) else { return Ok(0.0) };
        let mean_less = |shift| vectorized!(|simd| moments(simd, self.row(first), width, shift).0 / width);
        let rough = mean_less(0.0);
        let shift = rough + mean_less(rough);
        let blocks = job.map(self.blocks(), |rows| {
            let mut totals = [0.0; 3];
            vectorized!(|simd| for row in rows.filter(|&row| weights[row] > 0.0) {
                let (weight, (sum, squares)) =
                    (weights[row] / heaviest, moments(simd, self.row(row), width, shift));
                totals = [totals[0] + weight * width, totals[1] + weight * sum, totals[2] + weight * squares];
            });
            Ok(totals)
        })?;
        let [count, sum, squares] =
            [0, 1, 2].map(|moment| blocks.iter().map(|totals| totals[moment]).sum::<f64>());
        Ok(squares / count - (sum / count).powi(2))
    }
}
