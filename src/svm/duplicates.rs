//! Identical rows with identical targets become one variable with their summed weight.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::matrix::{Row, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::vectorized;

/// For each sample that has weight, the first such sample that equals it. Others stand for themselves.
pub fn representatives(job: Job, samples: Samples, targets: &[f64], weights: &[f64]) -> Result<Vec<u32>> {
    let mut hashes = vec![0; samples.n_rows()];
    job.for_each(samples.blocks().zip(hashes.chunks_mut(samples.rows_per_task())), |(rows, hashes)| {
        vectorized!(|_| for (row, hash) in rows.zip(hashes) {
            *hash = fingerprint(samples.row(row), targets[row]);
        });
        Ok(())
    })?;
    let mut first_with = HashMap::<u64, u32, BuildHasherDefault<Unchanged>>::default();
    first_with.reserve(hashes.len());
    let mut representatives: Vec<u32> = (0..)
        .zip(hashes.iter().zip(weights))
        .map(
            |(row, (&hash, &weight))| if weight > 0.0 { *first_with.entry(hash).or_insert(row) } else { row },
        )
        .collect();
    job.for_each(
        samples.blocks().zip(representatives.chunks_mut(samples.rows_per_task())),
        |(rows, firsts)| {
            vectorized!(|_| for (row, first) in rows.zip(firsts) {
                let other = *first as usize;
                if other != row
                    && !(targets[other] == targets[row] && equal(samples.row(other), samples.row(row)))
                {
                    *first = row as u32;
                }
            });
            Ok(())
        },
    )?;
    Ok(representatives)
}

#[inline(always)]
fn mix(value: f64, position: usize) -> u64 {
    // Zeros add nothing, whether stored or not, and whatever their sign.
    let bits = if value == 0.0 { 0 } else { value.to_bits() };
    let product =
        (bits ^ bits >> 32).wrapping_mul((2 * position as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    product ^ product >> 29
}

#[inline(always)]
fn fingerprint(row: Row, target: f64) -> u64 {
    #[inline(always)]
    fn dense<T: Real>(values: &[T]) -> u64 {
        let mut sum = 0_u64;
        for (feature, value) in values.iter().enumerate() {
            sum = sum.wrapping_add(mix(value.widen(), feature + 1));
        }
        sum
    }
    let mut sum = mix(target, 0);
    match row {
        Row::Dense32(values) => sum = sum.wrapping_add(dense(values)),
        Row::Dense64(values) => sum = sum.wrapping_add(dense(values)),
        _ => row.for_each_nonzero(|feature, value| sum = sum.wrapping_add(mix(value, feature + 1))),
    }
    sum
}

#[inline(always)]
fn equal(left: Row, right: Row) -> bool {
    let nonzeros = |row: Row| {
        let mut nonzeros = Vec::new();
        row.for_each_nonzero(|feature, value| nonzeros.push((feature, value)));
        nonzeros
    };
    match (left, right) {
        (Row::Dense32(x), Row::Dense32(z)) => x.iter().zip(z).fold(true, |equal, (x, z)| equal & (x == z)),
        (Row::Dense64(x), Row::Dense64(z)) => x.iter().zip(z).fold(true, |equal, (x, z)| equal & (x == z)),
        _ => left == right || nonzeros(left) == nonzeros(right),
    }
}

/// The keys are hashes already.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytemuck::pod_read_unaligned(bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
