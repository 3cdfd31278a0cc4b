//! The neighbours of one query so far, and the limit that a new one must meet.

use std::hint::select_unpredictable;

use fearless_simd::f64x8;

use super::metric::{LANES, Metric, compress, eight};
use crate::runtime::{Error, Result, reserved};
use crate::simd::prelude::*;
use crate::simd::{lanes, load, splat, store};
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
    /// The bytes that could not be had. The entries are then lost, and the hot loops need not care.
    refused: Option<usize>,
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
        let room = 2 * (self.len + SPARE);
        let is_refused =
            |column: &mut Vec<f64>| column.try_reserve_exact(room.saturating_sub(column.len())).is_err();
        if self.len > RANKED && self.columns.iter_mut().any(is_refused) {
            return self.give_up(room);
        }
        self.columns.iter_mut().for_each(|column| column.resize(room, 0.0));
    }

    fn give_up(&mut self, entries: usize) {
        (self.len, self.kept, self.refused) = (0, 0, Some(entries * size_of::<[f64; 2]>()));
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
            let chosen = (chosen >> (v * LANES)) as u8;
            compress(simd, totals, chosen, &mut distances[count..]);
            compress(simd, eight(simd, &rows[v * LANES..]), chosen, &mut kept_rows[count..]);
            count += chosen.count_ones() as usize;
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
    pub fn finish(&mut self, by_distance: bool) -> Result<impl Iterator<Item = (f64, usize)>> {
        let count = self.wanted.map_or(self.len, |wanted| wanted.min(self.len));
        if !by_distance {
            self.columns.swap(0, 1);
            self.arrange(count, true);
            self.columns.swap(0, 1);
        } else if self.kept < self.len || self.len >= RANKED / 2 {
            self.arrange(count, true);
        }
        if let Some(bytes) = self.refused {
            return Err(Error::OutOfMemory { bytes });
        }
        let ([distances, rows], limit) = (&self.columns, self.limit);
        let entries = distances[..count].iter().zip(rows).filter(move |entry| *entry.0 <= limit);
        Ok(entries.map(|(&distance, &row)| (distance, row as u32 as usize)))
    }

    /// Keeps the first `count` entries in the columns' order. The last is in its place, and so are the
    /// others if `fully` or if they are few.
    fn arrange(&mut self, count: usize, fully: bool) {
        self.reserve();
        if self.refused.is_some() {
            return self.len = 0;
        }
        let len = std::mem::replace(&mut self.len, count);
        let [major, minor] = &mut self.columns;
        if count == 1 {
            let mut first = (major[0], minor[0]);
            for (&a, &b) in major[1..len].iter().zip(&minor[1..len]) {
                first = select_unpredictable((a < first.0) | ((a == first.0) & (b < first.1)), (a, b), first);
            }
            return (major[0], minor[0]) = first;
        }
        if len <= RANKED {
            self.spare.iter_mut().for_each(|spare| spare.resize(RANKED + SPARE, 0.0));
            let [new_major, new_minor] = &mut self.spare;
            let in_order = if self.kept < RANKED / 2 { self.kept } else { 0 };
            sort_by_rank([major, minor], in_order, len, [new_major, new_minor]);
            return std::mem::swap(&mut self.columns, &mut self.spare);
        }
        // Maps the bits of a float to an integer of the same order, and back.
        let ordered = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
        let key =
            |(a, b): (&f64, &f64)| i128::from(ordered(a.to_bits() as i64)) << 64 | i128::from(b.to_bits());
        let Ok(mut keys) = reserved(len) else { return self.give_up(len) };
        keys.extend(major[..len].iter().zip(&*minor).map(key));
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

/// Sorts distinct pairs by counting, for each, the pairs before it. The first are `in_order` already.
fn sort_by_rank(columns: [&[f64]; 2], in_order: usize, len: usize, sorted: [&mut [f64]; 2]) {
    #[inline(always)]
    fn body<S: Simd>(
        simd: S,
        [major, minor]: [&[f64]; 2],
        in_order: usize,
        len: usize,
        sorted: [&mut [f64]; 2],
    ) {
        let [new_major, new_minor] = sorted.map(|column| &mut column[..=RANKED]);
        let (lanes, [zero, one]) =
            (lanes::<S, f64>(simd), [S::u64s::splat(simd, 0), S::u64s::splat(simd, 1)]);
        for first in (0..len).step_by(lanes) {
            let (majors, minors) = (load(simd, &major[first..]), load(simd, &minor[first..]));
            let (bits, places) = (majors.to_bits(), S::u64s::from_fn(simd, |lane| (first + lane) as u64));
            let just_below = S::f64s::from_bits(majors.simd_gt(0.0).select(bits - 1, (bits | 1 << 63) + 1));
            let (mut ranks, rivals) = if first + lanes <= in_order { (places, in_order) } else { (zero, 0) };
            for (&a, &b) in major[rivals..len].iter().zip(&minor[rivals..len]) {
                let is_after = minors.simd_gt(b).select(majors, just_below).simd_ge(splat(simd, a));
                ranks += is_after.select(one, zero);
            }
            let ranks = places.simd_lt(len as u64).select(ranks, zero + RANKED as u64);
            for ((&rank, a), b) in
                ranks.as_slice().iter().zip(&major[first..][..lanes]).zip(&minor[first..][..lanes])
            {
                (new_major[rank as usize], new_minor[rank as usize]) = (*a, *b);
            }
        }
    }
    vectorized!(|simd| body(simd, columns, in_order, len, sorted));
}
