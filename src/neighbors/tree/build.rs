//! Builds the tree by splitting at the mean of the feature that varies most.
//!
//! A part is a block of columns, like a leaf. A split compresses each column into two smaller blocks in a
//! second buffer, so every pass is sequential, rows stay in order, and equal rows stay together.

use fearless_simd::{f64x8, mask64x8};

use super::{Child, LEAF, Node, RUN, Ranges, Tree};
use crate::matrix::{Buffer, Samples};
use crate::neighbors::metric::{LANES, eight, first_lanes};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::vectorized;

/// Below this many nodes, parts are halved by row. Means alone could peel off one row at a time.
const DEEPEST: usize = 14;
/// Values in a part that is worth sharing between threads.
const SHARED: usize = 1 << 15;

struct Part<'a> {
    values: &'a mut [f64],
    spare: &'a mut [f64],
    /// Whether `values` lies in the tree's buffer, and where the block starts in either.
    is_home: bool,
    start: usize,
    len: usize,
    ranges: Vec<[f64; 2]>,
    /// A feature, and a value that some rows exceed and some do not.
    split: Option<(usize, f64)>,
}

impl Tree {
    /// A tree of `len` rows spread evenly over the samples.
    pub fn new(job: Job, samples: Samples, len: usize) -> Result<Self> {
        let (n_features, n_rows) = (samples.n_features(), samples.n_rows());
        let size = len.saturating_mul(n_features + 1);
        // A search reads whole vectors, past the end of the last leaf.
        let (mut values, mut spare) = (Buffer::zeroed(size.saturating_add(RUN))?, Buffer::zeroed(size)?);
        let step = samples.rows_per_task().next_multiple_of(LANES);
        let mut tasks: Vec<Vec<&mut [f64]>> = (0..len.div_ceil(step)).map(|_| vec![]).collect();
        for column in values[..size].chunks_mut(len) {
            tasks.iter_mut().zip(column.chunks_mut(step)).for_each(|(task, piece)| task.push(piece));
        }
        job.for_each(tasks.into_iter().enumerate(), |(task, mut columns)| {
            let mut scratch = vec![0.0; n_features];
            for (slot, index) in (task * step..len).take(step).enumerate() {
                let row = if len == n_rows { index } else { index * n_rows / len };
                let values = samples.row(row).to_dense(&mut scratch);
                columns.iter_mut().zip(values).for_each(|(column, &value)| column[slot] = value);
                columns[n_features][slot] = row as f64;
            }
            Ok(())
        })?;
        let root = Part::new(&mut values[..size], &mut spare, true, 0, len).into_node(job, 0)?;
        Ok(Self { values, root })
    }
}

impl<'a> Part<'a> {
    fn new(values: &'a mut [f64], spare: &'a mut [f64], is_home: bool, start: usize, len: usize) -> Self {
        let n_features = values.len() / len - 1;
        let (mut ranges, mut split, mut widest) = (Vec::with_capacity(n_features), None, 0.0);
        vectorized!(|simd| for (feature, column) in values.chunks_exact(len).take(n_features).enumerate() {
            // The last vector overlaps the one before it, which weighs a few values twice.
            let last = match column.last_chunk::<LANES>() {
                Some(whole) => eight(simd, whole),
                None => f64x8::from_fn(simd, |lane| column[lane.min(len - 1)]),
            };
            // Moments about the first value, which an offset does not spoil.
            let (mut low, mut high, mut sum) = (last, last, last - column[0]);
            let (mut squares, vectors) = (sum * sum, column[..len - 1].as_chunks::<LANES>().0);
            for values in vectors {
                let values = eight(simd, values);
                let gaps = values - column[0];
                (low, high) =
                    (values.simd_lt(low).select(values, low), values.simd_gt(high).select(values, high));
                (sum, squares) = (sum + gaps, squares + gaps * gaps);
            }
            let (low, high) = (low.reduce_min(), high.reduce_max());
            ranges.push([low, high]);
            if len > LEAF && low < high {
                let count = len.next_multiple_of(LANES) as f64;
                let shift = sum.reduce_sum() / count;
                let (mean, spread) = (column[0] + shift, squares.reduce_sum() / count - shift * shift);
                if split.is_none() || spread > widest {
                    let cut = if (low..high).contains(&mean) { mean } else { low };
                    (split, widest) = (Some((feature, cut)), spread);
                }
            }
        });
        Self { values, spare, is_home, start, len, ranges, split }
    }

    fn divide(self, job: Job, feature: usize, cut: f64) -> Result<[Self; 2]> {
        let Self { values, spare, is_home, start, len, .. } = self;
        let keys = &values[feature * len..][..len];
        let n_left = vectorized!(|_| keys.iter().map(|&key| usize::from(key <= cut)).sum::<usize>());
        let middle = n_left * (values.len() / len);
        let (left, right) = spare.split_at_mut(middle);
        job.check()?;
        gather(values, keys, cut, true, left);
        gather(values, keys, cut, false, right);
        let (left_spare, right_spare) = values.split_at_mut(middle);
        Ok([
            Self::new(left, left_spare, !is_home, start, n_left),
            Self::new(right, right_spare, !is_home, start + middle, len - n_left),
        ])
    }

    fn into_node(self, job: Job, depth: usize) -> Result<Node> {
        let (n_features, job) = (self.ranges.len(), job.shared_if(self.values.len() >= SHARED));
        let mut parts = Vec::with_capacity(LANES);
        parts.push(self);
        while parts.len() < LANES {
            let splits = parts.iter().enumerate().filter_map(|(index, part)| Some((index, part.split?)));
            let Some((index, (mut feature, mut cut))) = splits.max_by_key(|&(index, _)| parts[index].len)
            else {
                break;
            };
            let part = parts.swap_remove(index);
            if depth >= DEEPEST {
                (feature, cut) = (n_features, part.values[n_features * part.len + part.len / 2]);
            }
            parts.extend(part.divide(job, feature, cut)?);
        }
        let mut boxes = vec![Ranges::default(); n_features];
        for (lane, part) in parts.iter().enumerate() {
            for (Ranges([low, high]), range) in boxes.iter_mut().zip(&part.ranges) {
                [low[lane], high[lane]] = *range;
            }
        }
        Ok(Node { boxes, children: job.map(parts.into_iter(), |part| part.into_child(job, depth + 1))? })
    }

    fn into_child(self, job: Job, depth: usize) -> Result<Child> {
        if self.split.is_some() {
            return self.into_node(job, depth).map(Child::Node);
        }
        let Self { values, spare, is_home, start, len, .. } = self;
        if !is_home {
            spare.copy_from_slice(values);
        }
        Ok(if len > LEAF { Child::Copies { start, len } } else { Child::Leaf { start, len } })
    }
}

/// Writes, column after column, the rows whose key is at most `cut` (`left`), or the others.
fn gather(values: &[f64], keys: &[f64], cut: f64, left: bool, out: &mut [f64]) {
    vectorized!(|simd| {
        let (keys, cut, mut rest) = (keys, f64x8::splat(simd, cut), out);
        let (len, flip) = (keys.len(), mask64x8::splat(simd, !left));
        for column in values.chunks_exact(len) {
            for (keys, values) in keys.as_chunks::<LANES>().0.iter().zip(column.as_chunks::<LANES>().0) {
                rest = put(eight(simd, values), eight(simd, keys).simd_le(cut) ^ flip, rest);
            }
            // The last vector overlaps the one before it.
            let chosen = eight(simd, &keys[len - LANES..]).simd_le(cut) ^ flip;
            let is_new = !first_lanes(simd, LANES - len % LANES);
            rest = put(eight(simd, &column[len - LANES..]), chosen & is_new, rest);
        }
    });
}

/// Writes the chosen values at the start of `out`, and returns what follows them.
#[inline(always)]
fn put<S: Simd>(values: f64x8<S>, chosen: mask64x8<S>, out: &mut [f64]) -> &mut [f64] {
    #[cold]
    fn put_last(values: [f64; LANES], out: &mut [f64]) {
        out.copy_from_slice(&values[..out.len()]);
    }
    match out.first_chunk_mut() {
        Some(whole) => values.compress(chosen).store_array(whole),
        None => put_last(values.compress(chosen).to_array(), out),
    }
    &mut out[chosen.to_bitmask().count_ones() as usize..]
}
