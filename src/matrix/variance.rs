//! The variance of all entries, from which `gamma="scale"` follows.

use super::{Row, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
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
    fn add_dense<T: Real>(&mut self, values: &[T], shift: f64) {
        let (groups, rest) = values.as_chunks::<8>();
        let mut last = [T::zero(); 8];
        for (bin, last) in last.iter_mut().enumerate() {
            *last = rest.get(bin).copied().unwrap_or_default();
        }
        for group in groups.iter().chain([&last]) {
            for (bin, value) in group.iter().enumerate() {
                self.add(bin, value.widen(), shift);
            }
        }
    }
}

/// The sum and the sum of squares of one row's entries, each less `shift`.
#[inline(always)]
fn moments(row: Row, width: f64, shift: f64) -> (f64, f64) {
    let mut bins = Bins::default();
    match row {
        Row::Dense32(values) => bins.add_dense(values, shift),
        Row::Dense64(values) => bins.add_dense(values, shift),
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
        let rough = moments(self.row(first), width, 0.0).0 / width;
        let shift = rough + moments(self.row(first), width, rough).0 / width;
        let blocks = job.map(self.blocks(), |rows| {
            let mut totals = [0.0; 3];
            vectorized!(|_| for row in rows.filter(|&row| weights[row] > 0.0) {
                let (weight, (sum, squares)) =
                    (weights[row] / heaviest, moments(self.row(row), width, shift));
                totals = [totals[0] + weight * width, totals[1] + weight * sum, totals[2] + weight * squares];
            });
            Ok(totals)
        })?;
        let [count, sum, squares] =
            [0, 1, 2].map(|moment| blocks.iter().map(|totals| totals[moment]).sum::<f64>());
        Ok(squares / count - (sum / count).powi(2))
    }
}
