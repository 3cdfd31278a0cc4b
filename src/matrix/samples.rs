//! The caller's samples, read in place: dense or CSR, `f32` or `f64`.

use std::ops::Range;

use ndarray::ArrayView2;

use super::Buffer;
use crate::runtime::{Job, Result, pieces, reserved};
use crate::simd::Real;
use crate::{ensure, vectorized};

/// Values that one task of a pass over the samples reads.
const TASK: usize = 1 << 15;

/// Partial sums in a norm: one vector of them.
const SUMS: usize = 8;

/// Sums of squares of values up to this have room to spare.
const LARGEST_VALUE: f64 = 1e140;

/// Compressed rows whose indices are sorted, distinct and in range.
#[derive(Clone, Copy)]
pub struct Csr<'a, T> {
    starts: &'a [i64],
    features: &'a [i32],
    values: &'a [T],
}

#[derive(Clone, Copy)]
pub enum Storage<'a, T> {
    /// Row after row.
    Dense(&'a [T]),
    Sparse(Csr<'a, T>),
}

#[derive(Clone, Copy)]
enum Values<'a> {
    Single(Storage<'a, f32>),
    Double(Storage<'a, f64>),
}

#[derive(Clone, Copy)]
pub struct Samples<'a> {
    values: Values<'a>,
    n_rows: usize,
    n_features: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Row<'a> {
    Dense32(&'a [f32]),
    Dense64(&'a [f64]),
    Sparse32(&'a [i32], &'a [f32]),
    Sparse64(&'a [i32], &'a [f64]),
}

impl<'a, T: Real> Storage<'a, T> {
    fn cast<U: Real>(self) -> Storage<'a, U> {
        match self {
            Self::Dense(values) => Storage::Dense(bytemuck::cast_slice(values)),
            Self::Sparse(Csr { starts, features, values }) => {
                Storage::Sparse(Csr { starts, features, values: bytemuck::cast_slice(values) })
            }
        }
    }

    fn stored(self) -> &'a [T] {
        match self {
            Self::Dense(values) | Self::Sparse(Csr { values, .. }) => values,
        }
    }
}

impl<'a, T> Csr<'a, T> {
    #[inline(always)]
    pub fn row(&self, index: usize) -> (&'a [i32], &'a [T]) {
        let range = self.starts[index] as usize..self.starts[index + 1] as usize;
        (&self.features[range.clone()], &self.values[range])
    }
}

impl<'a> Samples<'a> {
    pub fn dense<T: Real>(array: ArrayView2<'a, T>) -> Result<Self> {
        let values = array.to_slice();
        ensure!(values.is_some(), "the samples must be in C order");
        Self::new(Storage::Dense(values.unwrap_or_default()), array.nrows(), array.ncols())
    }

    pub fn csr<T: Real>(
        starts: &'a [i64],
        features: &'a [i32],
        values: &'a [T],
        n_features: usize,
    ) -> Result<Self> {
        let in_order = starts.first() == Some(&0) && starts.is_sorted();
        let stored = starts.last().map_or(0, |&end| end as usize);
        ensure!(
            in_order && stored <= features.len().min(values.len()),
            "the sparse matrix has an invalid indptr"
        );
        let csr = Csr { starts, features, values: &values[..stored] };
        for index in 0..starts.len() - 1 {
            let row = csr.row(index).0;
            let in_range =
                row.first().is_none_or(|&first| first >= 0 && (row[row.len() - 1] as usize) < n_features);
            ensure!(
                in_range && row.is_sorted_by(|a, b| a < b),
                "row {index} of the sparse matrix has unsorted, repeated or out-of-range indices"
            );
        }
        Self::new(Storage::Sparse(csr), starts.len() - 1, n_features)
    }

    fn new<T: Real>(storage: Storage<'a, T>, n_rows: usize, n_features: usize) -> Result<Self> {
        const LIMIT: usize = i32::MAX as usize;
        ensure!(n_rows.max(n_features) <= LIMIT, "at most {LIMIT} rows and as many features are supported");
        let values =
            if size_of::<T>() == 4 { Values::Single(storage.cast()) } else { Values::Double(storage.cast()) };
        Ok(Self { values, n_rows, n_features })
    }

    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    pub fn n_features(&self) -> usize {
        self.n_features
    }

    /// The number of values in memory: a measure of what a pass costs.
    pub fn n_stored(&self) -> usize {
        match self.values {
            Values::Single(storage) => storage.stored().len(),
            Values::Double(storage) => storage.stored().len(),
        }
    }

    pub fn is_csr(&self) -> bool {
        matches!(self.values, Values::Single(Storage::Sparse(_)) | Values::Double(Storage::Sparse(_)))
    }

    /// The values as they are stored, if their type is `T`.
    pub fn storage<T: Real>(&self) -> Option<Storage<'a, T>> {
        match self.values {
            Values::Single(storage) => (size_of::<T>() == 4).then(|| storage.cast()),
            Values::Double(storage) => (size_of::<T>() == 8).then(|| storage.cast()),
        }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> Row<'a> {
        let dense = index * self.n_features..(index + 1) * self.n_features;
        match self.values {
            Values::Single(Storage::Dense(values)) => Row::Dense32(&values[dense]),
            Values::Double(Storage::Dense(values)) => Row::Dense64(&values[dense]),
            Values::Single(Storage::Sparse(csr)) => Row::Sparse32(csr.row(index).0, csr.row(index).1),
            Values::Double(Storage::Sparse(csr)) => Row::Sparse64(csr.row(index).0, csr.row(index).1),
        }
    }

    /// Consecutive ranges of rows, each a fair task for one thread.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Send + use<> {
        pieces(0..self.n_rows, self.rows_per_task())
    }

    /// It does not depend on the storage, so that sums over blocks have the same bits for dense and CSR.
    pub fn rows_per_task(&self) -> usize {
        TASK.div_ceil(8 + self.n_features.min(1024))
    }

    /// Refuses NaN, infinity, and values whose squares could overflow, calling the samples `name`.
    pub fn check_finite(&self, job: Job, name: &str) -> Result<()> {
        self.check_below(job, name, LARGEST_VALUE)
    }

    /// As [`Self::check_finite`] with another limit, which is infinite where overflow is dealt with.
    pub fn check_below(&self, job: Job, name: &str, limit: f64) -> Result<()> {
        fn check<T: Real>(job: Job, values: &[T], name: &str, limit: T) -> Result<()> {
            job.for_each(values.chunks(4 * TASK), |values| {
                let fit = vectorized!(|_| {
                    let (mut fit, limit) = (true, limit);
                    for value in values {
                        fit &= value.abs() < limit;
                    }
                    fit
                });
                ensure!(fit || !values.iter().any(|value| value.is_nan()), "Input {name} contains NaN.");
                ensure!(
                    fit || values.iter().all(|value| value.is_finite()),
                    "Input {name} contains infinity or a value too large for its type."
                );
                ensure!(fit, "Input {name} contains a value too large to square in float64. Rescale it.");
                Ok(())
            })
        }
        match self.values {
            Values::Single(storage) => check(job, storage.stored(), name, Real::of(limit)),
            Values::Double(storage) => check(job, storage.stored(), name, Real::of(limit)),
        }
    }
}

/// A copy of some samples that outlives the call.
pub struct OwnedSamples {
    /// Empty for dense samples.
    starts: Vec<i64>,
    features: Vec<i32>,
    bytes: Buffer<u8>,
    is_single: bool,
    n_rows: usize,
    n_features: usize,
}

impl OwnedSamples {
    pub fn copy_of(job: Job, samples: Samples) -> Result<Self> {
        fn parts<T: Real>(storage: Storage<'_, T>) -> (&[i64], &[i32], &[u8]) {
            match storage {
                Storage::Dense(values) => (&[], &[], bytemuck::cast_slice(values)),
                Storage::Sparse(csr) => (csr.starts, csr.features, bytemuck::cast_slice(csr.values)),
            }
        }
        let (is_single, (starts, features, source)) = match samples.values {
            Values::Single(storage) => (true, parts(storage)),
            Values::Double(storage) => (false, parts(storage)),
        };
        let mut bytes = Buffer::zeroed(source.len())?;
        job.for_each(bytes.chunks_mut(64 * TASK).zip(source.chunks(64 * TASK)), |(copy, source)| {
            copy.copy_from_slice(source);
            Ok(())
        })?;
        let Samples { n_rows, n_features, .. } = samples;
        Ok(Self {
            starts: starts.to_vec(),
            features: features.to_vec(),
            bytes,
            is_single,
            n_rows,
            n_features,
        })
    }

    /// A copy of the given rows alone.
    pub fn of_rows(job: Job, samples: Samples, rows: &[u32]) -> Result<Self> {
        let parts = |&row: &u32| -> (&[i32], &[u8]) {
            match samples.row(row as usize) {
                Row::Dense32(values) => (&[], bytemuck::cast_slice(values)),
                Row::Dense64(values) => (&[], bytemuck::cast_slice(values)),
                Row::Sparse32(features, values) => (features, bytemuck::cast_slice(values)),
                Row::Sparse64(features, values) => (features, bytemuck::cast_slice(values)),
            }
        };
        let (mut starts, mut features) = (vec![], vec![]);
        if samples.is_csr() {
            (starts, features) =
                (reserved(rows.len() + 1)?, reserved(rows.iter().map(|row| parts(row).0.len()).sum())?);
            starts.push(0);
            for row in rows {
                features.extend_from_slice(parts(row).0);
                starts.push(features.len() as i64);
            }
        }
        let len = |rows: &[u32]| rows.iter().map(|row| parts(row).1.len()).sum();
        let mut bytes = Buffer::zeroed(len(rows))?;
        let mut rest = &mut *bytes;
        let tasks = rows
            .chunks(samples.rows_per_task())
            .map(|rows| (rows, rest.split_off_mut(..len(rows)).unwrap_or_default()));
        job.for_each(tasks, |(rows, mut copy)| {
            for (_, values) in rows.iter().map(parts) {
                copy.split_off_mut(..values.len()).unwrap_or_default().copy_from_slice(values);
            }
            Ok(())
        })?;
        let is_single = matches!(samples.values, Values::Single(_));
        Ok(Self { starts, features, bytes, is_single, n_rows: rows.len(), n_features: samples.n_features })
    }

    pub fn view(&self) -> Samples<'_> {
        let values =
            if self.is_single { Values::Single(self.storage()) } else { Values::Double(self.storage()) };
        Samples { values, n_rows: self.n_rows, n_features: self.n_features }
    }

    fn storage<T: Real>(&self) -> Storage<'_, T> {
        let values = bytemuck::cast_slice(&self.bytes);
        if self.starts.is_empty() {
            return Storage::Dense(values);
        }
        Storage::Sparse(Csr { starts: &self.starts, features: &self.features, values })
    }
}

/// In float64, with feature k in the sum k mod `SUMS`.
#[inline(always)]
pub fn squared_norm<T: Real>(values: &[T]) -> f64 {
    let (groups, rest) = values.as_chunks::<SUMS>();
    let square = |value: &T| value.widen() * value.widen();
    if groups.is_empty() {
        return rest.iter().fold(0.0, |sum, value| sum + square(value));
    }
    let mut sums = [0.0; SUMS];
    for group in groups {
        for lane in 0..SUMS {
            sums[lane] += square(&group[lane]);
        }
    }
    sums.iter_mut().zip(rest).for_each(|(sum, value)| *sum += square(value));
    sums.iter().sum()
}

impl<'a> Row<'a> {
    /// Every feature's value, in place if the row is dense `f64` and otherwise written to `scratch`.
    #[inline(always)]
    pub fn to_dense<'b>(self, scratch: &'b mut [f64]) -> &'b [f64]
    where
        'a: 'b,
    {
        if let Self::Dense64(values) = self { values } else { self.slab(0, scratch) }
    }

    /// As [`Self::to_dense`], for as many features from `first` on as `scratch` holds.
    #[inline(always)]
    pub fn slab<'b>(self, first: usize, scratch: &'b mut [f64]) -> &'b [f64]
    where
        'a: 'b,
    {
        #[inline(always)]
        fn spread<T: Real>(features: &[i32], values: &[T], first: usize, scratch: &mut [f64]) {
            let start = if first == 0 { 0 } else { features.partition_point(|&at| (at as usize) < first) };
            scratch.fill(0.0);
            for (&feature, value) in features[start..].iter().zip(&values[start..]) {
                let Some(slot) = scratch.get_mut(feature as usize - first) else { break };
                // A stored -0 reads as the zero that is not stored.
                *slot = value.widen() + 0.0;
            }
        }
        match self {
            Self::Dense64(values) => return &values[first..values.len().min(first + scratch.len())],
            Self::Dense32(values) => {
                scratch.iter_mut().zip(&values[first..]).for_each(|(wide, &value)| *wide = value.into());
            }
            Self::Sparse32(features, values) => spread(features, values, first, scratch),
            Self::Sparse64(features, values) => spread(features, values, first, scratch),
        }
        scratch
    }

    /// The same bits for any storage.
    #[inline(always)]
    pub fn squared_norm(self) -> f64 {
        match self {
            Self::Dense32(values) => squared_norm(values),
            Self::Dense64(values) => squared_norm(values),
            _ => {
                let mut sums = [0.0; SUMS];
                self.for_each_nonzero(|feature, value| sums[feature % SUMS] += value * value);
                sums.iter().sum()
            }
        }
    }

    /// Visits the non-zero values in order of feature, skipping stored zeros too.
    #[inline(always)]
    pub fn for_each_nonzero(self, mut visit: impl FnMut(usize, f64)) {
        #[inline(always)]
        fn dense<T: Real>(values: &[T], visit: &mut impl FnMut(usize, f64)) {
            for (group, values) in values.chunks(64).enumerate() {
                // A bit mask, built by vector compares, spares a branch per value.
                let mut nonzero = 0_u64;
                for (bit, &value) in values.iter().enumerate() {
                    nonzero |= u64::from(value != T::zero()) << bit;
                }
                while nonzero != 0 {
                    let bit = nonzero.trailing_zeros() as usize;
                    visit(group * 64 + bit, values[bit].widen());
                    nonzero &= nonzero - 1;
                }
            }
        }
        #[inline(always)]
        fn sparse<T: Real>(features: &[i32], values: &[T], visit: &mut impl FnMut(usize, f64)) {
            for (&feature, &value) in features.iter().zip(values) {
                if value != T::zero() {
                    visit(feature as usize, value.widen());
                }
            }
        }
        match self {
            Self::Dense32(values) => dense(values, &mut visit),
            Self::Dense64(values) => dense(values, &mut visit),
            Self::Sparse32(features, values) => sparse(features, values, &mut visit),
            Self::Sparse64(features, values) => sparse(features, values, &mut visit),
        }
    }
}
