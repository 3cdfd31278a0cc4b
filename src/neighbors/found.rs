//! The neighbours of one query so far, and the limit that a new one must meet.

use fearless_simd::{f64x8, mask64x8};

use super::metric::{LANES, Metric, eight, first_lanes};
use crate::simd::prelude::*;
use crate::simd::store;
use crate::vectorized;

/// Up to this length, counting each entry's rank with vectors beats a sort, since it does not branch.
const RANKED: usize = 96;
/// Room past the last entry, for whole vectors.
const SPARE: usize = 4 * LANES;

/// Entries are appended without a branch, and put in order only now and then.
#[derive(Default)]
pub struct Found {
    /// Distances and rows. The rows are floats so that one kind of vector holds both.
    columns: [Vec<f64>; 2],
    spare: [Vec<f64>; 2],
    len: usize,
    /// How many entries survived the last cut.
    kept: usize,
    wanted: Option<usize>,
    limit: f64,
    /// A later row than this must be nearer than the limit, since it would lose a tie.
    last_row: i32,
}

impl Found {
    /// Starts again, for the `wanted` nearest rows, or for all rows, within `limit`.
    pub fn reset(&mut self, wanted: Option<usize>, limit: f64) {
        (self.len, self.kept, self.wanted, self.limit, self.last_row) = (0, 0, wanted, limit, i32::MAX);
    }

    /// Forgets the entries, but not the limit that they proved.
    pub fn restart(&mut self) {
        self.reset(self.wanted, self.limit);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn wanted(&self) -> Option<usize> {
        self.wanted
    }

    pub fn limit(&self) -> f64 {
        self.limit
    }

    pub fn last_row(&self) -> i32 {
        self.last_row
    }

    #[inline(always)]
    fn reserve(&mut self) {
        if self.len + SPARE > self.columns[0].len() {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.columns.iter_mut().for_each(|column| column.resize(2 * (self.len + SPARE), 0.0));
    }

    #[inline(always)]
    pub fn offer(&mut self, distance: f64, row: f64) {
        self.reserve();
        (self.columns[0][self.len], self.columns[1][self.len]) = (distance, row);
        self.len +=
            usize::from((distance < self.limit) | ((distance == self.limit) & (row <= self.last_row.into())));
    }

    /// Appends the rows whose bits are set in `chosen`, given the totals of their terms.
    #[inline(always)]
    pub fn append<S: Simd>(
        &mut self,
        simd: S,
        metric: Metric,
        totals: [f64x8<S>; 4],
        rows: &[f64],
        chosen: u64,
    ) {
        self.reserve();
        let [distances, kept_rows] = &mut self.columns;
        let (distances, kept_rows) =
            (&mut distances[self.len..][..SPARE], &mut kept_rows[self.len..][..SPARE]);
        let mut count = 0;
        for (v, totals) in totals.into_iter().enumerate() {
            let (bits, rows) = (chosen >> (v * LANES), eight(simd, &rows[v * LANES..]));
            let chosen = mask64x8::from_bitmask(simd, bits);
            store(totals.compress(chosen), &mut distances[count..]);
            store(rows.compress(chosen), &mut kept_rows[count..]);
            count += (bits as u8).count_ones() as usize;
        }
        if metric == Metric::Euclidean {
            for totals in distances.as_chunks_mut::<LANES>().0.iter_mut().take(count.div_ceil(LANES)) {
                store(eight(simd, totals).sqrt(), totals);
            }
        } else {
            distances[..count].iter_mut().for_each(|total| *total = metric.root(*total));
        }
        self.len += count;
    }

    /// Tightens the limit if enough entries have come to repay the work.
    #[inline(always)]
    pub fn tighten_if_due(&mut self) {
        let patience = if self.kept < RANKED / 2 { self.kept / 4 } else { self.kept };
        if self.len > self.kept + patience {
            self.tighten();
        }
    }

    /// Keeps the wanted number of entries, if there are so many, and lowers the limit to the last of them.
    pub fn tighten(&mut self) {
        if let Some(wanted) = self.wanted.filter(|&wanted| wanted <= self.len && self.kept < self.len) {
            self.arrange(wanted, false);
            (self.kept, self.limit) = (wanted, self.columns[0][wanted - 1]);
            self.last_row = self.columns[1][wanted - 1] as i32;
        }
    }

    /// The answer, in order of distance and row, or of row alone.
    pub fn finish(&mut self, by_distance: bool) -> impl Iterator<Item = (f64, usize)> {
        let count = self.wanted.map_or(self.len, |wanted| wanted.min(self.len));
        if !by_distance {
            self.columns.swap(0, 1);
            self.arrange(count, true);
            self.columns.swap(0, 1);
        } else if self.kept < self.len || self.len >= RANKED / 2 {
            self.arrange(count, true);
        }
        let ([distances, rows], limit) = (&self.columns, self.limit);
        let entries = distances[..count].iter().zip(rows);
        entries
            .filter(move |entry| *entry.0 <= limit)
            .map(|(&distance, &row)| (distance, row as u32 as usize))
    }

    /// Keeps the first `count` entries in the columns' order. The last is in its place, and so are the
    /// others if `fully` or if they are few.
    fn arrange(&mut self, count: usize, fully: bool) {
        self.reserve();
        let len = std::mem::replace(&mut self.len, count);
        let [major, minor] = &mut self.columns;
        if len <= RANKED {
            self.spare.iter_mut().for_each(|spare| spare.resize(RANKED + SPARE, 0.0));
            let [new_major, new_minor] = &mut self.spare;
            sort_by_rank([major, minor], len, [new_major, new_minor]);
            return std::mem::swap(&mut self.columns, &mut self.spare);
        }
        // Maps the bits of a float to an integer of the same order, and back.
        let ordered = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
        let key =
            |(a, b): (&f64, &f64)| i128::from(ordered(a.to_bits() as i64)) << 64 | i128::from(b.to_bits());
        let mut keys: Vec<i128> = major[..len].iter().zip(&*minor).map(key).collect();
        if count < len || !fully {
            keys.select_nth_unstable(count - 1);
        }
        if fully || count < RANKED / 2 {
            keys[..count].sort_unstable();
        }
        for ((a, b), &key) in major.iter_mut().zip(minor).zip(&keys[..count]) {
            (*a, *b) = (f64::from_bits(ordered((key >> 64) as i64) as u64), f64::from_bits(key as u64));
        }
    }
}

/// Sorts distinct pairs by counting, for each, the pairs before it.
#[inline(always)]
fn sort_by_rank(columns: [&[f64]; 2], len: usize, sorted: [&mut [f64]; 2]) {
    vectorized!(|simd| {
        let ([major, minor], len) = (columns, len);
        let [new_major, new_minor] = sorted.map(|column| &mut column[..=RANKED]);
        for first in (0..len).step_by(LANES) {
            let (majors, minors) = (eight(simd, &major[first..]), eight(simd, &minor[first..]));
            let bits = majors.to_bits();
            let just_below = f64x8::from_bits(majors.simd_gt(0.0).select(bits - 1, (bits | 1 << 63) + 1));
            let mut ranks = f64x8::splat(simd, 0.0);
            for (&a, &b) in major[..len].iter().zip(&minor[..len]) {
                let is_after = minors.simd_gt(b).select(majors, just_below).simd_ge(a);
                ranks = is_after.select(ranks + 1.0, ranks);
            }
            // Adding 2^52 leaves a whole number in the low bits.
            let ranks = first_lanes(simd, len - first).select(ranks, f64x8::splat(simd, RANKED as f64));
            let ranks = (ranks + (1_u64 << 52) as f64).to_bits().to_array();
            for ((rank, a), b) in
                ranks.into_iter().zip(&major[first..][..LANES]).zip(&minor[first..][..LANES])
            {
                (new_major[rank as u8 as usize], new_minor[rank as u8 as usize]) = (*a, *b);
            }
        }
    });
}
