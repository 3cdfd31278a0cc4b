//! Posteriors from scores, which are their logarithms up to a term per row.

use std::f64::consts::LOG2_E;

use super::ALIGNMENT;
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::math::exp2;
use crate::simd::prelude::*;
use crate::simd::{lanes, load, store};
use crate::vectorized;

/// Values per task.
const TASK: usize = 1 << 11;

/// Turns each row of `width` scores into shares of one, or into their logarithms.
pub fn normalise(job: Job, scores: &mut [f64], width: usize, as_logarithms: bool) -> Result<()> {
    let tasks = scores.chunks_mut(TASK.next_multiple_of(width));
    job.for_each_with(tasks, Buffer::default, |powers, scores| {
        let powers = powers.at_least(scores.len().next_multiple_of(ALIGNMENT))?;
        // With a constant width, the loops over rows become vector code too.
        vectorized!(|simd| match width {
            2 => normalise_rows(simd, scores, 2, powers, as_logarithms),
            _ => normalise_rows(simd, scores, width, powers, as_logarithms),
        });
        Ok(())
    })
}

#[inline(always)]
fn normalise_rows<S: Simd>(
    simd: S,
    scores: &mut [f64],
    width: usize,
    powers: &mut [f64],
    as_logarithms: bool,
) {
    for row in scores.chunks_exact_mut(width) {
        let greatest = row.iter().fold(f64::NEG_INFINITY, |a, &b| if b > a { b } else { a });
        for score in row {
            // The greatest may be infinite.
            *score = if *score == greatest { 0.0 } else { *score - greatest };
        }
    }
    // All rows together, since one may be shorter than a vector.
    powers[..scores.len()].copy_from_slice(scores);
    for part in powers.chunks_exact_mut(lanes::<S, f64>(simd)) {
        store(exp2::<S, f64>(simd, load(simd, part) * LOG2_E), part);
    }
    let rows = scores.chunks_exact_mut(width).zip(powers.chunks_exact(width));
    if as_logarithms {
        for (row, powers) in rows {
            let logarithm = powers.iter().sum::<f64>().ln();
            row.iter_mut().for_each(|score| *score -= logarithm);
        }
    } else {
        for (row, powers) in rows {
            let total: f64 = powers.iter().sum();
            row.iter_mut().zip(powers).for_each(|(share, power)| *share = power / total);
        }
    }
}
