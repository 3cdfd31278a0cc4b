//! Simple passes over long vectors. With millions of rows, these are what would be left on one thread.

use std::ops::Range;

use rayon::prelude::*;

use super::{Job, Result, reserved};

/// Elements per task: some tens of microseconds. Sums are grouped by this, and so not by the threads.
pub const STRETCH: usize = 1 << 14;

/// `range` in consecutive pieces of at most `step`.
pub fn pieces(
    range: Range<usize>,
    step: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator + Clone + Send {
    let end = range.end;
    range.step_by(step).map(move |start| start..end.min(start + step))
}

/// The parts, one after another.
pub fn joined<'a, T: Copy + 'a>(parts: impl Iterator<Item = &'a Vec<T>> + Clone) -> Result<Vec<T>> {
    let mut all = reserved(parts.clone().map(Vec::len).sum())?;
    parts.for_each(|part| all.extend_from_slice(part));
    Ok(all)
}

impl Job<'_> {
    /// `value(0)` to `value(len - 1)`. The threads that write the pages also fault them in.
    pub fn collect<T: Send>(self, len: usize, value: impl Fn(usize) -> T + Sync) -> Result<Vec<T>> {
        let mut values = reserved(len)?;
        match self.pool.filter(|_| len >= 2 * STRETCH) {
            Some(pool) => pool.share(|| {
                (0..len).into_par_iter().with_min_len(STRETCH / 2).map(&value).collect_into_vec(&mut values)
            }),
            None => values.extend((0..len).map(value)),
        }
        Ok(values)
    }

    /// `0..len` as sample numbers.
    pub fn indices(self, len: usize) -> Result<Vec<u32>> {
        self.collect(len, |index| index as u32)
    }

    pub fn copy<T: Copy + Send + Sync>(self, values: &[T]) -> Result<Vec<T>> {
        self.collect(values.len(), |index| values[index])
    }

    pub fn gather<T: Copy + Send + Sync>(self, values: &[T], indices: &[u32]) -> Result<Vec<T>> {
        self.collect(indices.len(), |position| values[indices[position] as usize])
    }

    /// Calls `change(index, value)` on every value.
    pub fn update<T: Send>(self, values: &mut [T], change: impl Fn(usize, &mut T) + Sync) -> Result<()> {
        let task = |(task, values): (usize, &mut [T])| {
            (task * STRETCH..).zip(values).for_each(|(index, value)| change(index, value));
            Ok(())
        };
        if values.len() < 2 * STRETCH {
            return task((0, values));
        }
        self.for_each(values.chunks_mut(STRETCH).enumerate(), task)
    }

    /// Merges, in order, the results of `part` on stretches of `range`. An empty range is one stretch.
    pub fn reduce<R: Send>(
        self,
        range: Range<usize>,
        part: impl Fn(Range<usize>) -> R + Sync,
        merge: impl FnMut(R, R) -> R,
    ) -> Result<R> {
        if range.len() < 2 * STRETCH {
            return Ok(part(range));
        }
        let parts = self.map(pieces(range, STRETCH), |stretch| Ok(part(stretch)))?;
        Ok(parts.into_iter().reduce(merge).expect("a long range has stretches"))
    }

    pub fn sum(self, len: usize, term: impl Fn(usize) -> f64 + Sync) -> Result<f64> {
        self.reduce(0..len, |stretch| stretch.map(&term).sum(), |a, b| a + b)
    }

    /// The indices below `len` that pass `test`, ascending.
    pub fn filter(self, len: usize, test: impl Fn(usize) -> bool + Sync) -> Result<Vec<u32>> {
        let part = |stretch: Range<usize>| {
            let (mut passed, mut count) = (vec![0; stretch.len()], 0);
            for index in stretch {
                passed[count] = index as u32;
                count += usize::from(test(index));
            }
            passed.truncate(count);
            passed.shrink_to_fit();
            passed
        };
        if len < 2 * STRETCH {
            return Ok(part(0..len));
        }
        joined(self.map(pieces(0..len, STRETCH), |stretch| Ok(part(stretch)))?.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::{Error, Pool, Unsupervised, run};

    #[test]
    fn passes_match_plain_loops_on_any_threads() {
        for len in [0, 1, 2 * STRETCH - 1, 2 * STRETCH, 5 * STRETCH + 7] {
            let value = |index: usize| (index as f64).sin();
            let expected: Vec<f64> = (0..len).map(value).collect();
            let sums = [None, Pool::lend(3).unwrap()].map(|pool| {
                run(pool, &Unsupervised, |job| {
                    let mut values = job.collect(len, value)?;
                    assert_eq!(job.copy(&values)?, expected);
                    let positive = job.gather(&values, &job.filter(len, |index| values[index] > 0.0)?)?;
                    assert!(positive.iter().eq(expected.iter().filter(|&&value| value > 0.0)));
                    job.update(&mut values, |index, old| *old += value(index))?;
                    job.sum(len, |index| values[index])
                })
                .unwrap()
            });
            assert_eq!(sums[0], sums[1]);
            assert!((sums[0] - 2.0 * expected.iter().sum::<f64>()).abs() < 1e-9);
        }
    }

    #[test]
    fn too_long_a_vector_is_an_error() {
        assert!(matches!(Job::SERIAL.collect(1 << 59, |_| 0.0), Err(Error::OutOfMemory { .. })));
    }
}
