//! Rows by their class or cluster: which one each has, and what the rows of each add up to.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::matrix::{Buffer, Row, Samples};
use crate::runtime::{Job, Result, STRETCH, pieces};
use crate::simd::Real;
use crate::{ensure, vectorized};

/// The most parts that are summed on their own, and so the most threads.
const PARTS: usize = 64;

/// Writes the place of each label among the distinct `classes`, or -1, and returns how many have none.
///
/// Labels and classes are strings of `width` bytes, whatever they stand for.
pub fn find_labels(
    job: Job,
    labels: &[u8],
    classes: &[u8],
    width: usize,
    places: &mut [i64],
) -> Result<usize> {
    ensure!(width > 0 && labels.len() == places.len() * width, "the labels do not fit their width");
    // Mostly empty, so that the first slot nearly always decides.
    let mut table = job.collect((8 * classes.len() / width).max(256).next_power_of_two(), |_| -1)?;
    for (place, class) in (0..).zip(classes.chunks_exact(width)) {
        let free = slot(&table, classes, class);
        table[free] = place;
    }
    let missing = AtomicUsize::new(0);
    job.for_each(labels.chunks(STRETCH * width).zip(places.chunks_mut(STRETCH)), |(labels, places)| {
        // A constant width turns the hash and the comparison into a few instructions.
        macro_rules! find {
            ($width:expr) => {
                for (label, place) in labels.chunks_exact($width).zip(&mut *places) {
                    *place = table[slot(&table, classes, label)];
                }
            };
        }
        match width {
            1 => find!(1),
            4 => find!(4),
            8 => find!(8),
            _ => find!(width),
        }
        missing.fetch_add(places.iter().filter(|&&place| place < 0).count(), Relaxed);
        Ok(())
    })?;
    Ok(missing.into_inner())
}

/// Where a label's class stands in the hash table, or else the free slot where it would.
#[inline(always)]
fn slot(table: &[i64], classes: &[u8], label: &[u8]) -> usize {
    let hash = label.chunks(8).fold(0, |hash: u64, word| {
        let mut bytes = [0; 8];
        bytes[..word.len()].copy_from_slice(word);
        let word = u64::from_le_bytes(bytes);
        (hash.rotate_left(23) ^ word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    });
    let mut slot = (hash >> (64 - table.len().ilog2())) as usize;
    while table[slot] >= 0 && classes[table[slot] as usize * label.len()..][..label.len()] != *label {
        slot = (slot + 1) & (table.len() - 1);
    }
    slot
}

/// Writes a row per group: the weighted sum of its samples, if they are given, and last its total weight.
pub fn sum_by_group(
    job: Job,
    groups: &[i64],
    samples: Option<Samples>,
    weights: Option<&[f64]>,
    sums: &mut [f64],
) -> Result<()> {
    let (n_rows, n_features) = (groups.len(), samples.map_or(0, |samples| samples.n_features()));
    let lengths = [samples.map(|samples| samples.n_rows()), weights.map(<[f64]>::len)];
    ensure!(lengths.iter().flatten().all(|&len| len == n_rows), "there must be one group per sample");
    ensure!(!sums.is_empty(), "there must be at least one group");
    // The parts' sums are much smaller than the samples, and each has its own cache lines.
    let (width, size) = (n_features + 1, sums.len().next_multiple_of(16));
    let n_parts = (n_rows * width / (8 * size).max(4 * STRETCH)).clamp(1, PARTS);
    let n_parts = n_parts.min((PARTS << 16) / size).max(1);
    let mut parts = Buffer::<f64>::zeroed(n_parts * size)?;
    let tasks = pieces(0..n_rows, n_rows.div_ceil(n_parts).max(1)).zip(parts.chunks_mut(size));
    let n_groups = sums.len() / width;
    job.for_each(tasks, |(rows, part)| {
        #[inline(always)]
        fn add<T: Real>(sums: &mut [f64], weight: f64, values: &[T]) {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value.widen());
        }
        vectorized!(|_| {
            for row in rows {
                let (group, weight) = (groups[row] as usize, weights.map_or(1.0, |weights| weights[row]));
                ensure!(group < n_groups, "a group is out of range");
                let sums = &mut part[group * width..][..width];
                sums[n_features] += weight;
                match samples.map(|samples| samples.row(row)) {
                    Some(Row::Dense32(values)) => add(sums, weight, values),
                    Some(Row::Dense64(values)) => add(sums, weight, values),
                    Some(sparse) => sparse.for_each_nonzero(|feature, value| sums[feature] += weight * value),
                    None => {}
                }
            }
            Ok(())
        })
    })?;
    let parts = &*parts;
    job.update(sums, |index, sum| *sum = parts[index..].iter().step_by(size).sum())
}
