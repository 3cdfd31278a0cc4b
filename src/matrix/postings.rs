//! An inverted index, for dot products of sparse samples that are too wide for dense panels.

use std::hint::black_box;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Buffer, Panels, SparseRows};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::{self, Dot, PANEL, store_all};
use crate::vectorized;

const AHEAD: usize = 64;
/// From this many columns of a strip, a feature is added sooner by vectors, zeros and all.
const FREQUENT: usize = 160;

/// The non-zeros of up to [`Postings::STRIP`] columns, grouped by the low bits of their feature.
///
/// Hashing keeps the table in proportion to the non-zeros, however many features there are.
struct Strip<T> {
    starts: Vec<usize>,
    entries: Vec<Entry<T>>,
    /// The frequent features once more, with a value for every column.
    lines: FxHashMap<u32, Buffer<T>>,
}

#[derive(Clone, Copy, Default)]
struct Entry<T> {
    feature: u32,
    column: u32,
    value: T,
}

pub struct Postings<T> {
    /// The first features, which are common. In text, a few words make most of the products.
    common: Panels<T>,
    strips: Vec<Strip<T>>,
}

impl<T: Real> Postings<T> {
    /// Columns per strip: their sums stay in the first-level cache.
    pub const STRIP: usize = 1024;

    /// Indexes `column(0)` to `column(len - 1)`. The features below `n_common` are held dense, zeros and all.
    pub fn new<'a>(
        job: Job,
        len: usize,
        [n_common, n_features]: [usize; 2],
        column: impl Fn(usize) -> &'a [(u32, T)] + Sync,
    ) -> Result<Self> {
        let strips = job.map((0..len).step_by(Self::STRIP), |first| {
            let columns = (first..len.min(first + Self::STRIP)).map(|index| split(column(index), n_common).1);
            Ok(Strip::new(&Vec::from_iter(columns), n_features))
        })?;
        let common = Panels::build(job, len, n_common, |first, panel| {
            for index in first..len.min(first + PANEL) {
                for &(feature, value) in split(column(index), n_common).0 {
                    panel[feature as usize][index - first] = value;
                }
            }
        })?;
        Ok(Self { common, strips })
    }

    /// For each column of one strip, adds `term(row's value, column's value)` for the features that both have,
    /// in the row's order. No feature may be common, and then the columns' own order does not matter.
    pub fn add_shared(&self, row: &[(u32, T)], strip: usize, sums: &mut [T], term: impl Fn(T, T) -> T) {
        self.strips[strip].add(row, sums, term);
    }

    /// Writes the dot products of some rows with the columns of one strip, in whole panels and a row every `stride`.
    pub fn dots(
        &self,
        (all, rows): (&SparseRows<T>, Range<usize>),
        columns: Range<usize>,
        out: &mut [T],
        stride: usize,
    ) {
        let rows = Vec::from_iter(rows.map(|row| split(all.row(row), self.common.depth())));
        vectorized!(|simd| for start in columns.clone().step_by(PANEL) {
            let panel = self.common.panel(start / PANEL);
            for ((common, _), line) in rows.iter().zip(out.chunks_mut(stride)) {
                tile::sparse(
                    simd,
                    Dot,
                    common,
                    panel,
                    #[inline(always)]
                    |column, sums| store_all(sums, &mut line[start - columns.start + column..]),
                );
            }
        });
        let strip = &self.strips[columns.start / Self::STRIP];
        for ((_, rare), line) in rows.iter().zip(out.chunks_mut(stride)) {
            strip.add(rare, line, |x, z| x * z);
        }
    }

    /// As [`Self::dots`] for one row that has every feature.
    pub fn dense_dots(&self, row: &[T], columns: Range<usize>, sums: &mut [T]) {
        let common = Vec::from_iter((0..).zip(row[..self.common.depth()].iter().copied()));
        vectorized!(|simd| for (start, sums) in columns.clone().step_by(PANEL).zip(sums.chunks_mut(PANEL)) {
            tile::sparse(
                simd,
                Dot,
                &common,
                self.common.panel(start / PANEL),
                #[inline(always)]
                |column, found| store_all(found, &mut sums[column..]),
            );
        });
        for entry in &self.strips[columns.start / Self::STRIP].entries {
            sums[entry.column as usize] += row[entry.feature as usize] * entry.value;
        }
    }
}

/// What a shared feature takes from two rows' squared distances from the origin.
pub fn shared_square(x: f64, z: f64) -> f64 {
    2.0 * (x * z)
}

/// The same for their Manhattan distances.
pub fn shared_gap(x: f64, z: f64) -> f64 {
    x.abs() + z.abs() - (x - z).abs()
}

type Nonzeros<'a, T> = &'a [(u32, T)];

/// A row's common features, and the rest.
fn split<T>(row: Nonzeros<T>, n_common: usize) -> (Nonzeros<T>, Nonzeros<T>) {
    row.split_at(row.partition_point(|entry| (entry.0 as usize) < n_common))
}

/// `value` is a copy: a load under the condition would keep the loop scalar wherever there are no masks.
#[inline(always)]
fn add_line<T: Real>(value: T, line: &[T], sums: &mut [T], term: impl Fn(T, T) -> T) {
    for (sum, &other) in sums.iter_mut().zip(line) {
        *sum += if other != T::zero() { term(value, other) } else { T::zero() };
    }
}

impl<T: Real> Strip<T> {
    #[inline(always)]
    fn bucket(&self, feature: u32) -> usize {
        feature as usize & (self.starts.len() - 2)
    }

    /// Each step of a look-up is taken for many features in turn, so that their cache misses overlap.
    #[inline(always)]
    fn add(&self, row: Nonzeros<T>, sums: &mut [T], term: impl Fn(T, T) -> T) {
        for row in row.chunks(AHEAD) {
            let (mut found, mut count) = ([(0, 0, (0, T::zero())); AHEAD], 0);
            for &nonzero in row {
                let bucket = self.bucket(nonzero.0);
                let (start, end) = (self.starts[bucket], self.starts[bucket + 1]);
                found[count % AHEAD] = (start, end, nonzero);
                count += usize::from(start < end);
            }
            for &(start, ..) in &found[..count] {
                black_box(self.entries[start].feature);
            }
            for &(start, end, (feature, value)) in &found[..count] {
                if let Some(line) = (end - start >= FREQUENT).then(|| self.lines.get(&feature)).flatten() {
                    vectorized!(|_| add_line(value, line, sums, &term));
                    continue;
                }
                for entry in self.entries[start..end].iter().filter(|entry| entry.feature == feature) {
                    sums[entry.column as usize] += term(value, entry.value);
                }
            }
        }
    }

    fn new(columns: &[&[(u32, T)]], n_features: usize) -> Self {
        let n_entries: usize = columns.iter().map(|column| column.len()).sum();
        let buckets = n_features.min(2 * n_entries).next_power_of_two();
        let mut starts = vec![0; buckets + 1];
        for &(feature, _) in columns.iter().copied().flatten() {
            starts[feature as usize & (buckets - 1)] += 1;
        }
        for bucket in 1..=buckets {
            starts[bucket] += starts[bucket - 1];
        }
        let mut entries = vec![Entry::default(); n_entries];
        for (column, nonzeros) in columns.iter().enumerate().rev() {
            for &(feature, value) in *nonzeros {
                let start = &mut starts[feature as usize & (buckets - 1)];
                *start -= 1;
                entries[*start] = Entry { feature, column: column as u32, value };
            }
        }
        let mut lines = FxHashMap::default();
        for &[start, end] in starts.array_windows().filter(|[start, end]| end - start >= FREQUENT) {
            let bucket = &mut entries[start..end];
            bucket.sort_by_key(|entry| entry.feature);
            for run in bucket.chunk_by(|a, b| a.feature == b.feature).filter(|run| run.len() >= FREQUENT) {
                let line = lines.entry(run[0].feature).or_insert(Buffer::small(columns.len()));
                run.iter().for_each(|entry| line[entry.column as usize] = entry.value);
            }
        }
        Self { starts, entries, lines }
    }
}
