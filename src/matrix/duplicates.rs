//! Finds the rows that are identical, so that one can stand for the others.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::{Row, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::vectorized;

const EMPTY: u32 = u32::MAX;

/// For each sample that has weight, the first such sample that equals it. Others stand for themselves.
///
/// `labelled` holds targets, which must be equal too, and weights.
pub fn representatives(job: Job, samples: Samples, labelled: Option<(&[f64], &[f64])>) -> Result<Vec<u32>> {
    let target = |row: usize| labelled.map_or(0.0, |(targets, _)| targets[row]);
    let has_weight = |row: usize| labelled.is_none_or(|(_, weights)| weights[row] > 0.0);
    let mut hashes = job.collect(samples.n_rows(), |_| 0)?;
    job.for_each(samples.blocks().zip(hashes.chunks_mut(samples.rows_per_task())), |(rows, hashes)| {
        vectorized!(|_| for (row, hash) in rows.zip(hashes) {
            *hash = fingerprint(samples.row(row), target(row));
        });
        Ok(())
    })?;
    let table = job.collect((2 * hashes.len()).next_power_of_two(), |_| AtomicU32::new(EMPTY))?;
    let mut representatives =
        job.collect(hashes.len(), |row| if has_weight(row) { enter(&table, &hashes, row) } else { 0 })?;
    job.for_each(
        samples.blocks().zip(representatives.chunks_mut(samples.rows_per_task())),
        |(rows, slots)| {
            vectorized!(|_| for (row, slot) in rows.zip(slots) {
                let first = if has_weight(row) { table[*slot as usize].load(Relaxed) as usize } else { row };
                let is_repeat = first != row
                    && target(first) == target(row)
                    && equal(samples.row(first), samples.row(row));
                *slot = if is_repeat { first } else { row } as u32;
            });
            Ok(())
        },
    )?;
    Ok(representatives)
}

/// Returns the slot of a row's hash. Each slot ends with the least row of its hash, whichever thread came first.
fn enter(table: &[AtomicU32], hashes: &[u64], row: usize) -> u32 {
    let mut slot = (hashes[row].wrapping_mul(GOLDEN) >> 32) as usize;
    loop {
        slot = (slot + 1) & (table.len() - 1);
        match table[slot].compare_exchange(EMPTY, row as u32, Relaxed, Relaxed) {
            Err(other) if hashes[other as usize] != hashes[row] => continue,
            Err(other) if other as usize > row => drop(table[slot].fetch_min(row as u32, Relaxed)),
            _ => {}
        }
        return slot as u32;
    }
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn mix(value: f64, position: usize) -> u64 {
    // Zeros add nothing, whether stored or not, and whatever their sign.
    let bits = if value == 0.0 { 0 } else { value.to_bits() };
    let product = (bits ^ bits >> 32).wrapping_mul((2 * position as u64 + 1).wrapping_mul(GOLDEN));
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
