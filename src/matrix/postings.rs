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
    /// For each bucket, its common feature and that one's line.
    of_bucket: Vec<(u32, u32)>,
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
            match lines.of_bucket[strip.bucket(feature)] {
                (common, line) if common == feature => {
                    let line = values[line as usize * strip.width..][..strip.width].as_chunks::<PANEL>().0;
                    for (sums, line) in sums.as_chunks_mut::<PANEL>().0.iter_mut().zip(line) {
                        sums.iter_mut().zip(line).for_each(|(sum, &z)| *sum += x * z);
                    }
                }
                _ => strip.add((feature, x), sums, |x, z| x * z),
            }
        });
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

    fn common_features(&self) -> Lines<T> {
        let mut of_bucket = vec![(u32::MAX, 0); self.starts.len() - 1];
        let common: Vec<_> = (0..of_bucket.len())
            .filter(|&bucket| COMMON * self.entries(bucket).len() >= self.width)
            .collect();
        let mut values = Buffer::small(common.len() * self.width);
        for ((line, bucket), values) in (0..).zip(common).zip(values.chunks_mut(self.width)) {
            // Where features share a bucket, any entry most likely has the common one.
            let feature = self.entries(bucket)[0].feature;
            of_bucket[bucket] = (feature, line);
            self.add((feature, T::one()), values, |_, z| z);
        }
        Lines { of_bucket, values }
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
