//! An inverted index, for dot products of sparse samples that are too wide for dense panels.

use std::sync::OnceLock;

use super::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;
use crate::vectorized;

/// A feature that one in this many columns has is read sooner as a dense line, zeros and all.
const COMMON: usize = 12;

/// The non-zeros of up to [`Postings::STRIP`] columns, grouped by the low bits of their feature.
///
/// Hashing keeps the table in proportion to the non-zeros, however many features there are.
struct Strip<T> {
    starts: Vec<usize>,
    entries: Vec<Entry<T>>,
    /// The columns, in whole panels.
    width: usize,
    lines: OnceLock<Lines<T>>,
}

/// The common features of a strip. In text, a few words make most of the products.
struct Lines<T> {
    /// Ascending, one for each line.
    features: Vec<u32>,
    values: Buffer<T>,
}

#[derive(Clone, Copy, Default)]
struct Entry<T> {
    feature: u32,
    column: u32,
    value: T,
}

pub struct Postings<T> {
    strips: Vec<Strip<T>>,
}

impl<T: Real> Postings<T> {
    /// Columns per strip: their sums stay in the first-level cache.
    pub const STRIP: usize = 1024;

    /// Indexes `column(0)` to `column(len - 1)`.
    pub fn new<'a>(
        job: Job,
        len: usize,
        n_features: usize,
        column: impl Fn(usize) -> &'a [(u32, T)] + Sync,
    ) -> Result<Self> {
        let strips = job.map((0..len).step_by(Self::STRIP), |first| {
            let columns: Vec<_> = (first..len.min(first + Self::STRIP)).map(&column).collect();
            Ok(Strip::new(&columns, n_features))
        })?;
        Ok(Self { strips })
    }

    /// For each column of one strip, sums `term(row's value, column's value)` over the features that both have,
    /// in order.
    pub fn sum_shared(&self, row: &[(u32, T)], strip: usize, sums: &mut [T], term: impl Fn(T, T) -> T) {
        sums.fill(T::zero());
        row.iter().for_each(|&nonzero| self.strips[strip].add(nonzero, sums, &term));
    }

    /// As [`Self::sum_shared`] for products, with the same bits. `sums` holds whole panels.
    pub fn dots(&self, row: &[(u32, T)], strip: usize, sums: &mut [T]) {
        let strip = &self.strips[strip];
        let lines = strip.lines.get_or_init(|| strip.common_features());
        let values = &*lines.values;
        sums.fill(T::zero());
        vectorized!(|_| for &(feature, x) in row {
            match strip.is_crowded(strip.bucket(feature)).then(|| lines.features.binary_search(&feature)) {
                Some(Ok(line)) => {
                    let line = values[line * strip.width..][..strip.width].as_chunks::<PANEL>().0;
                    for (sums, line) in sums.as_chunks_mut::<PANEL>().0.iter_mut().zip(line) {
                        sums.iter_mut().zip(line).for_each(|(sum, &z)| *sum += x * z);
                    }
                }
                _ => strip.add((feature, x), sums, |x, z| x * z),
            }
        });
    }

    /// As [`Self::dots`] for a row that has every feature.
    pub fn dense_dots(&self, row: &[T], strip: usize, sums: &mut [T]) {
        sums.fill(T::zero());
        for entry in &self.strips[strip].entries {
            sums[entry.column as usize] += row[entry.feature as usize] * entry.value;
        }
    }
}

impl<T: Real> Strip<T> {
    #[inline(always)]
    fn bucket(&self, feature: u32) -> usize {
        feature as usize & (self.starts.len() - 2)
    }

    #[inline(always)]
    fn entries(&self, bucket: usize) -> &[Entry<T>] {
        &self.entries[self.starts[bucket]..self.starts[bucket + 1]]
    }

    #[inline(always)]
    fn add(&self, (feature, value): (u32, T), sums: &mut [T], term: impl Fn(T, T) -> T) {
        for entry in self.entries(self.bucket(feature)) {
            if entry.feature == feature {
                sums[entry.column as usize] += term(value, entry.value);
            }
        }
    }

    #[inline(always)]
    fn is_crowded(&self, bucket: usize) -> bool {
        COMMON * self.entries(bucket).len() >= self.width
    }

    fn common_features(&self) -> Lines<T> {
        // Where features share a bucket, any entry most likely has the common one.
        let crowded = (0..self.starts.len() - 1).filter(|&bucket| self.is_crowded(bucket));
        let mut features: Vec<u32> = crowded.map(|bucket| self.entries(bucket)[0].feature).collect();
        features.sort_unstable();
        let mut values = Buffer::small(features.len() * self.width);
        for (&feature, values) in features.iter().zip(values.chunks_mut(self.width)) {
            self.add((feature, T::one()), values, |_, z| z);
        }
        Lines { features, values }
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
        Self { starts, entries, width: columns.len().next_multiple_of(PANEL), lines: OnceLock::new() }
    }
}
