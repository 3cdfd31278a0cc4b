//! Symmetric matrices: checking one that the caller supplies, and completing one from its lower triangle.

use ndarray::ArrayViewMut2;

use super::pieces;
use crate::matrix::{Samples, Storage};
use crate::runtime::{Error, Job, Result};
use crate::simd::prelude::*;
use crate::simd::tile::PANEL;
use crate::simd::{Real, lanes, load, splat, store, transpose};
use crate::{ensure, vectorized};

/// Asymmetry allowed, relative to the largest entry: what float32 arithmetic may leave.
const ASYMMETRY: f64 = 1e-4;
/// Cheaper values are computed twice sooner than they are mirrored.
pub const MIRRORED_COST: usize = 64;

/// Refuses a matrix unless it is dense, square, finite and symmetric. Returns its largest magnitude.
pub fn check_gram_matrix(job: Job, matrix: Samples) -> Result<f64> {
    let (rows, columns) = (matrix.n_rows(), matrix.n_features());
    ensure!(
        rows == columns,
        "Precomputed matrix must be a square matrix. Input is a {rows}x{columns} matrix."
    );
    let (largest, asymmetry) = match (matrix.storage::<f32>(), matrix.storage::<f64>()) {
        (Some(Storage::Dense(values)), _) => extremes(job, values, rows)?,
        (_, Some(Storage::Dense(values))) => extremes(job, values, rows)?,
        _ => return Err(Error::Invalid("Sparse precomputed kernels are not supported.".into())),
    };
    if !asymmetry.is_finite() {
        matrix.check_below(job, "X", f64::INFINITY)?;
    }
    ensure!(
        asymmetry <= ASYMMETRY * largest,
        "A kernel matrix must be symmetric, but K[i, j] and K[j, i] differ by up to {asymmetry:.3e}. \
         (K + K.T) / 2 is the nearest symmetric matrix."
    );
    Ok(largest)
}

/// The largest entry and the largest asymmetry, which is infinite if any entry is not finite.
fn extremes<T: Real>(job: Job, values: &[T], size: usize) -> Result<(f64, f64)> {
    let bands = job.map(pieces(0..size, 4 * PANEL).rev(), |band| {
        Ok(vectorized!(|simd| {
            let (lanes, zero) = (lanes::<_, T>(simd), splat(simd, T::zero()));
            // Zero times NaN or infinity is NaN, which a sum keeps and a maximum may drop.
            let (mut largest, mut asymmetry, mut poison) = (zero, zero, zero);
            let whole = band.end / lanes * lanes;
            for columns in pieces(0..whole, 4 * PANEL) {
                for row in (band.start..whole).step_by(lanes) {
                    for column in columns.clone().step_by(lanes) {
                        let mut square = [zero; 16];
                        for i in 0..lanes {
                            square[i] = load(simd, &values[(column + i) * size + row..]);
                        }
                        transpose(&mut square);
                        for i in 0..lanes {
                            let value = load(simd, &values[(row + i) * size + column..]);
                            largest = largest.max(value.abs());
                            asymmetry = asymmetry.max((value - square[i]).abs());
                            poison += (value - square[i]) * zero;
                        }
                    }
                }
            }
            let (mut largest, mut asymmetry) = (largest.reduce_max(), asymmetry.reduce_max());
            let mut poison = poison.reduce_sum();
            for row in whole..band.end {
                for column in 0..=row {
                    let (value, mirrored) = (values[row * size + column], values[column * size + row]);
                    (largest, asymmetry) =
                        (largest.max(value.abs()), asymmetry.max((value - mirrored).abs()));
                    poison += (value - mirrored) * T::zero();
                }
            }
            (largest.widen(), if poison.is_nan() { f64::INFINITY } else { asymmetry.widen() })
        }))
    })?;
    Ok(bands.into_iter().fold((0.0, 0.0), |all: (f64, f64), band| (all.0.max(band.0), all.1.max(band.1))))
}

/// Copies what lies left of the bands' diagonal blocks to the right of them.
///
/// A band is `step` rows, in whole vectors. Rows may be padded.
pub fn mirror<T: Real>(job: Job, out: ArrayViewMut2<T>, step: usize) -> Result<()> {
    let (size, stride) = out.dim();
    let (mut lower, mut upper): (Vec<&[T]>, Vec<&mut [T]>) = (Vec::new(), Vec::new());
    for (row, line) in out.into_slice().unwrap_or_default().chunks_mut(stride.max(1)).enumerate() {
        let (left, right) = line.split_at_mut(size.min((row / step + 1) * step));
        lower.push(left);
        upper.push(right);
    }
    job.for_each(upper.chunks_mut(step).enumerate(), |(band, targets)| {
        let sources = &lower[size.min((band + 1) * step)..];
        vectorized!(|simd| {
            let lanes = lanes::<_, T>(simd);
            let squares = sources.len() / lanes * lanes;
            for columns in pieces(0..squares, PANEL) {
                for row in (0..step).step_by(lanes) {
                    for column in columns.clone().step_by(lanes) {
                        let mut square = [splat(simd, T::zero()); 16];
                        for i in 0..lanes {
                            square[i] = load(simd, &sources[column + i][band * step + row..]);
                        }
                        transpose(&mut square);
                        for i in 0..lanes {
                            store(square[i], &mut targets[row + i][column..]);
                        }
                    }
                }
            }
            for (column, source) in sources.iter().enumerate().skip(squares) {
                for (target, &value) in targets.iter_mut().zip(&source[band * step..]) {
                    target[column] = value;
                }
            }
        });
        Ok(())
    })
}
