//! Builds the tree by splitting at the mean of the feature that varies most.
//!
//! A part is a block of columns, like a leaf. A split compresses each column into two smaller blocks in a
//! second buffer, so every pass is sequential, rows stay in order, and equal rows stay together.
//! Threads share out the stretches of a large part, and the children of a node.

use std::ops::Range;

use fearless_simd::f64x8;

use super::{Child, LEAF, Node, RUN, Ranges, Tree};
use crate::matrix::Buffer;
use crate::neighbors::metric::{LANES, Space, compress, eight};
use crate::runtime::{Job, Result, reserved};
use crate::simd::prelude::*;
use crate::vectorized;

/// Below this many nodes, parts are halved by row. Means alone could peel off one row at a time.
const DEEPEST: usize = 14;
/// Values in a part that is worth sharing between threads, and in each thread's stretch of a large one.
const SHARED: usize = 1 << 15;

struct Part<'a> {
    values: &'a mut [f64],
    spare: &'a mut [f64],
    /// Whether `values` lies in the tree's buffer, and where the block starts in either.
    is_home: bool,
    start: usize,
    len: usize,
    features: Vec<Moments>,
}

/// Of one feature. The range is exact, and the rest only guides the splits.
#[derive(Clone, Copy)]
struct Moments {
    low: f64,
    high: f64,
    count: f64,
    mean: f64,
    variance: f64,
}

impl Moments {
    const EMPTY: Self =
        Self { low: f64::INFINITY, high: f64::NEG_INFINITY, count: 0.0, mean: 0.0, variance: 0.0 };

    fn of<'a>(columns: impl Iterator<Item = &'a [f64]>) -> Vec<Self> {
        let mut features = Vec::with_capacity(columns.size_hint().0);
        vectorized!(|simd| for column in columns {
            features.push(if column.is_empty() { Self::EMPTY } else { Self::of_column(simd, column) });
        });
        features
    }

    #[inline(always)]
    fn of_column<S: Simd>(simd: S, column: &[f64]) -> Self {
        let len = column.len();
        // The last vector overlaps the one before it, which weighs a few values twice.
        let last = match column.last_chunk::<LANES>() {
            Some(whole) => eight(simd, whole),
            None => f64x8::from_fn(simd, |lane| column[lane.min(len - 1)]),
        };
        // Moments about the first value, which an offset does not spoil.
        let (mut low, mut high, mut sum) = (last, last, last - column[0]);
        let mut squares = sum * sum;
        for values in column[..len - 1].as_chunks::<LANES>().0 {
            let values = eight(simd, values);
            let gaps = values - column[0];
            (low, high) =
                (values.simd_lt(low).select(values, low), values.simd_gt(high).select(values, high));
            (sum, squares) = (sum + gaps, squares + gaps * gaps);
        }
        let count = len.next_multiple_of(LANES) as f64;
        let shift = sum.reduce_sum() / count;
        let (mean, variance) = (column[0] + shift, squares.reduce_sum() / count - shift * shift);
        Self { low: low.reduce_min(), high: high.reduce_max(), count, mean, variance }
    }

    /// The features of a part, from those of its stretches.
    fn merge<'a>(n_features: usize, stretches: impl Iterator<Item = &'a Vec<Self>>) -> Vec<Self> {
        let mut features = vec![Self::EMPTY; n_features];
        for stretch in stretches {
            for (a, b) in features.iter_mut().zip(stretch).filter(|(_, b)| b.count > 0.0) {
                let (share, gap) = (b.count / (a.count + b.count), b.mean - a.mean);
                a.variance += share * (b.variance - a.variance + (1.0 - share) * gap * gap);
                (a.low, a.high, a.count, a.mean) =
                    (a.low.min(b.low), a.high.max(b.high), a.count + b.count, a.mean + share * gap);
            }
        }
        features
    }
}

/// Even stretches of a block's rows, each with enough of them to fill many vectors.
fn stretches(len: usize, n_columns: usize) -> Vec<Range<usize>> {
    let count = (len / (SHARED / n_columns).max(16 * LEAF)).max(1);
    (0..count).map(|index| index * len / count..(index + 1) * len / count).collect()
}

/// Cuts each of a block's columns into pieces of these lengths, and groups the pieces by their rows.
fn cut_across(mut block: &mut [f64], lengths: impl Iterator<Item = usize> + Clone) -> Vec<Vec<&mut [f64]>> {
    let mut groups = Vec::from_iter(lengths.clone().map(|_| vec![]));
    while !block.is_empty() {
        for (group, len) in groups.iter_mut().zip(lengths.clone()) {
            group.extend(block.split_off_mut(..len));
        }
    }
    groups
}

impl Tree {
    /// A tree of `len` rows spread evenly over the samples.
    pub fn new(job: Job, space: Space, len: usize) -> Result<Self> {
        let (samples, n_features, n_rows) =
            (space.samples, space.samples.n_features(), space.samples.n_rows());
        let size = len.saturating_mul(n_features + 1);
        // A search reads whole vectors, past the end of the last leaf.
        let (mut values, mut spare) = (Buffer::zeroed(size.saturating_add(RUN))?, Buffer::zeroed(size)?);
        let stretches = stretches(len, n_features + 1);
        let columns = cut_across(&mut values[..size], stretches.iter().map(Range::len));
        let moments = job.map(stretches.iter().cloned().zip(columns), |(stretch, mut columns)| {
            let mut scratch = vec![0.0; n_features];
            for (slot, index) in stretch.enumerate() {
                let row = if len == n_rows { index } else { index * n_rows / len };
                let values = samples.row(row).to_dense(&mut scratch);
                columns.iter_mut().zip(values).for_each(|(column, &value)| column[slot] = value);
                columns[n_features][slot] = row as f64;
            }
            Ok(Moments::of(columns[..n_features].iter().map(|column| &**column)))
        })?;
        let features = Moments::merge(n_features, moments.iter());
        let scales = (0..n_features)
            .map(|feature| space.weights.map_or(1.0, |weights| space.metric.root(weights[feature]).powi(2)));
        let root =
            Part { values: &mut values[..size], spare: &mut spare, is_home: true, start: 0, len, features };
        let root = root.into_node(job, &Vec::from_iter(scales), 0)?;
        Ok(Self { values, root })
    }
}

impl Part<'_> {
    fn can_split(&self) -> bool {
        self.len > LEAF && self.features.iter().any(|feature| feature.low < feature.high)
    }

    /// A feature, and a value that some rows exceed and some do not. `scales` multiply the variances.
    fn split(&self, scales: &[f64]) -> (usize, f64) {
        let varied = self.features.iter().enumerate().filter(|(_, feature)| feature.low < feature.high);
        let spread = |&(index, feature): &(usize, &Moments)| feature.variance * scales[index];
        let widest = varied.reduce(|a, b| if spread(&b) > spread(&a) { b } else { a });
        let (index, &Moments { low, high, mean, .. }) =
            widest.expect("a part that can split has a varied feature");
        (index, if (low..high).contains(&mean) { mean } else { low })
    }

    fn divide(self, job: Job, feature: usize, cut: f64) -> Result<[Self; 2]> {
        let Self { values, spare, is_home, start, len, .. } = self;
        let (keys, n_columns) = (&values[feature * len..][..len], values.len() / len);
        let count =
            |keys: &[f64]| vectorized!(|_| keys.iter().map(|&key| usize::from(key <= cut)).sum::<usize>());
        let (n_left, features);
        if values.len() < 2 * SHARED {
            n_left = count(keys);
            let (left, right) = spare.split_at_mut(n_left * n_columns);
            features = [(true, left), (false, right)].map(|(is_left, side)| {
                gather(values, keys, cut, is_left, side);
                Moments::of(side.chunks(side.len() / n_columns).take(n_columns - 1))
            });
        } else {
            let stretches = stretches(len, n_columns);
            let counts = job.map(stretches.iter(), |rows| Ok(count(&keys[rows.clone()])))?;
            n_left = counts.iter().sum();
            let (left, right) = spare.split_at_mut(n_left * n_columns);
            let left = cut_across(left, counts.iter().copied());
            let right =
                cut_across(right, stretches.iter().zip(&counts).map(|(rows, count)| rows.len() - count));
            let moments = job.map(stretches.iter().zip(left).zip(right), |((rows, left), right)| {
                Ok([(true, left), (false, right)].map(|(is_left, mut side)| {
                    for (column, piece) in values.chunks(len).zip(&mut side) {
                        gather(&column[rows.clone()], &keys[rows.clone()], cut, is_left, piece);
                    }
                    Moments::of(side[..n_columns - 1].iter().map(|piece| &**piece))
                }))
            })?;
            features =
                [0, 1].map(|side| Moments::merge(n_columns - 1, moments.iter().map(|sides| &sides[side])));
        }
        let (middle, is_home, [left_features, features]) = (n_left * n_columns, !is_home, features);
        let ((left, right), (left_spare, right_spare)) =
            (spare.split_at_mut(middle), values.split_at_mut(middle));
        Ok([
            Self { values: left, spare: left_spare, is_home, start, len: n_left, features: left_features },
            Self {
                values: right,
                spare: right_spare,
                is_home,
                start: start + middle,
                len: len - n_left,
                features,
            },
        ])
    }

    fn into_node(self, job: Job, scales: &[f64], depth: usize) -> Result<Node> {
        let (n_features, job) = (self.features.len(), job.shared_if(self.values.len() >= SHARED));
        let mut parts = Vec::with_capacity(LANES);
        parts.push(self);
        while parts.len() < LANES {
            let open = (0..parts.len()).filter(|&index| parts[index].can_split());
            let Some(index) = open.max_by_key(|&index| parts[index].len) else { break };
            let part = parts.swap_remove(index);
            let (feature, cut) = match depth {
                ..DEEPEST => part.split(scales),
                _ => (n_features, part.values[n_features * part.len + part.len / 2]),
            };
            parts.extend(part.divide(job, feature, cut)?);
        }
        let mut boxes = reserved(n_features)?;
        boxes.resize(n_features, Ranges::default());
        for (lane, part) in parts.iter().enumerate() {
            for (Ranges([low, high]), feature) in boxes.iter_mut().zip(&part.features) {
                (low[lane], high[lane]) = (feature.low, feature.high);
            }
        }
        let children = job.map(parts.into_iter(), |part| part.into_child(job, scales, depth + 1))?;
        Ok(Node { boxes, children })
    }

    fn into_child(self, job: Job, scales: &[f64], depth: usize) -> Result<Child> {
        if self.can_split() {
            return self.into_node(job, scales, depth).map(Child::Node);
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
        let (len, flip) = (keys.len(), if left { 0 } else { u8::MAX });
        for column in values.chunks_exact(len) {
            for (keys, values) in keys.as_chunks::<LANES>().0.iter().zip(column.as_chunks::<LANES>().0) {
                let chosen = eight(simd, keys).simd_le(cut).to_bitmask() as u8 ^ flip;
                rest = put(simd, eight(simd, values), chosen, rest);
            }
            // The last vector overlaps the one before it.
            let chosen = eight(simd, &keys[len - LANES..]).simd_le(cut).to_bitmask() as u8 ^ flip;
            rest = put(simd, eight(simd, &column[len - LANES..]), chosen & !(u8::MAX >> (len % LANES)), rest);
        }
    });
}

/// Writes the chosen values at the start of `out`, and returns what follows them.
#[inline(always)]
fn put<S: Simd>(simd: S, values: f64x8<S>, chosen: u8, out: &mut [f64]) -> &mut [f64] {
    #[cold]
    fn put_last(values: [f64; LANES], out: &mut [f64]) {
        out.copy_from_slice(&values[..out.len()]);
    }
    if out.len() >= LANES {
        compress(simd, values, chosen, out);
    } else {
        let mut last = [0.0; LANES];
        compress(simd, values, chosen, &mut last);
        put_last(last, out);
    }
    &mut out[chosen.count_ones() as usize..]
}
