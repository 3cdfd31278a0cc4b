//! Rows by their class or cluster: which one each has, and what the rows of each add up to.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::matrix::{Buffer, Row, Samples};
use crate::runtime::{Job, Result, STRETCH, leave_room, pieces};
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
    // Whole words hash and compare three times as fast as slices.
    match width {
        1 => look_up(job, labels, classes, width, places, bytemuck::pod_read_unaligned::<u8>),
        4 => look_up(job, labels, classes, width, places, bytemuck::pod_read_unaligned::<u32>),
        8 => look_up(job, labels, classes, width, places, bytemuck::pod_read_unaligned::<u64>),
        _ => look_up(job, labels, classes, width, places, |label| label),
    }
}

fn look_up<'a, Key: Hash + Eq + Sync>(
    job: Job,
    labels: &'a [u8],
    classes: &'a [u8],
    width: usize,
    places: &mut [i64],
    key: impl Fn(&'a [u8]) -> Key + Sync,
) -> Result<usize> {
    leave_room(4 * (classes.len() / width) * size_of::<(Key, i64)>())?;
    let table: FxHashMap<Key, i64> = classes.chunks_exact(width).map(&key).zip(0..).collect();
    let missing =
        job.map(labels.chunks(STRETCH * width).zip(places.chunks_mut(STRETCH)), |(labels, places)| {
            for (label, place) in labels.chunks_exact(width).zip(&mut *places) {
                *place = table.get(&key(label)).copied().unwrap_or(-1);
            }
            Ok(places.iter().filter(|&&place| place < 0).count())
        })?;
    Ok(missing.into_iter().sum())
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
