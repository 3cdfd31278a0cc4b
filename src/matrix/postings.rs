//! An inverted index, for dot products of sparse samples that are too wide for dense panels.

use crate::runtime::{Job, Result};
use crate::simd::Real;

/// The non-zeros of up to [`Postings::STRIP`] columns, grouped by the low bits of their feature.
///
/// Hashing keeps the table in proportion to the non-zeros, however many features there are.
struct Strip<T> {
    starts: Vec<usize>,
    entries: Vec<Entry<T>>,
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
        let Strip { starts, entries } = &self.strips[strip];
        sums.fill(T::zero());
        for &(feature, value) in row {
            let bucket = feature as usize & (starts.len() - 2);
            for entry in &entries[starts[bucket]..starts[bucket + 1]] {
                if entry.feature == feature {
                    sums[entry.column as usize] += term(value, entry.value);
                }
            }
        }
    }
}

impl<T: Real> Strip<T> {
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
        Self { starts, entries }
    }
}
