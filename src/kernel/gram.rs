//! The kernel matrix of a training set, as a solver sees it: any rows against any columns, on demand.

use std::sync::Arc;

use super::evaluator::{ColumnSide, Evaluator, Plan, RowSide};
use super::leaf::Window;
use super::{Kernel, Precision, all, check_gram_matrix};
use crate::ensure;
use crate::matrix::{Row, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

/// float32 is worth trying if kernel values are this accurate on average, and this accurate at worst.
const MEAN_ROUGHNESS: f64 = 5e-5;
const WORST_ROUGHNESS: f64 = 5e-2;

/// The largest entries of a given matrix for which float32 neither overflows nor loses digits.
const SINGLE_RANGE: std::ops::Range<f64> = 1e-15..1e15;

/// More values than this are not copied to float64, but packed a strip at a time, for this many rows at once.
const MOST_PACKED: usize = 1 << 23;
const STREAMED_HEIGHT: usize = 384;

/// The blocks that a Gram matrix likes to be asked for.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Whole panels. A window's columns start at a multiple of this, and are no more than this.
    pub strip: usize,
    /// The least number of rows worth asking for.
    pub height: usize,
    /// Vector instructions per vector of values.
    pub cost: usize,
    /// Whether [`Columns::combined_rows`] works.
    pub is_linear: bool,
    /// Whether a value may stand for its mirror image. A caller's matrix is only nearly symmetric.
    pub is_symmetric: bool,
}

pub trait Gram<T>: Sync {
    fn shape(&self) -> Shape;
    fn columns(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>>;
}

pub trait Columns<T>: Sync + Send {
    fn rows(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>>;

    /// The least number of rows worth asking for, where that is more than the matrix's own.
    fn height(&self) -> usize {
        1
    }

    /// The weighted sum of some rows as a single row, if the kernel is linear.
    fn combined_rows(
        &self,
        _: Job,
        _samples: &[u32],
        _weights: &[f64],
    ) -> Result<Option<Box<dyn Block<T> + '_>>> {
        Ok(None)
    }
}

/// Chosen rows against chosen columns, both numbered by position. A value's bits do not depend on either.
pub trait Block<T>: Sync {
    fn fill(&self, window: Window<T>) -> Result<()>;
}

/// One matrix in float64, and in float32 where that is accurate enough to be of use.
pub struct Grams<'a> {
    pub double: Box<dyn Gram<f64> + 'a>,
    pub single: Option<Single<'a>>,
    /// What was subtracted from the samples of a linear kernel.
    pub centre: Option<Vec<f64>>,
}

pub struct Single<'a> {
    pub gram: Box<dyn Gram<f32> + 'a>,
    /// One per sample.
    pub precisions: Arc<Vec<Precision>>,
}

impl<'a> Grams<'a> {
    /// A linear kernel is centred if `sums_to_zero` promises that of the weights in every product.
    pub fn computed(
        job: Job,
        kernel: &Kernel,
        samples: Samples<'a>,
        sums_to_zero: bool,
        wants_single: &dyn Fn(Shape) -> bool,
    ) -> Result<Self> {
        let (plan, is_linear) = (Plan::new(job, kernel, samples)?, kernel.is_linear());
        let evaluator =
            if is_linear { plan.linear(sums_to_zero) } else { plan.evaluator(plan.with_itself()) };
        let centre = evaluator.centre().filter(|_| is_linear).map(<[f64]>::to_vec);
        // Mapped features cost too much to compute each time, and wide samples are mostly zeros.
        let store = (kernel.is_mapped() || evaluator.is_wide())
            .then(|| evaluator.encode(job, samples, &all(samples.n_rows())))
            .transpose()?;
        let double = Box::new(Computed { evaluator, samples, store, is_linear });
        let single =
            if !is_linear && wants_single(double.shape()) { Single::new(job, &plan, samples)? } else { None };
        Ok(Self { double, single, centre })
    }

    /// A square matrix, checked and read in place.
    pub fn precomputed(job: Job, matrix: Samples<'a>, wants_single: &dyn Fn(Shape) -> bool) -> Result<Self> {
        let largest = check_gram_matrix(job, matrix)?;
        let double: Box<dyn Gram<f64>> = Box::new(Given::Matrix(matrix));
        let single = (wants_single(double.shape()) && SINGLE_RANGE.contains(&largest)).then(|| {
            let precision = Precision { magnitude: largest.sqrt(), roughness: <f32 as Real>::ROUNDING };
            Single {
                gram: Box::new(Given::Matrix(matrix)),
                precisions: vec![precision; matrix.n_rows()].into(),
            }
        });
        Ok(Self { double, single, centre: None })
    }

    pub fn callback(callback: &'a Callback<'a>) -> Self {
        Self { double: Box::new(Given::Callback(callback)), single: None, centre: None }
    }
}

impl<'a> Single<'a> {
    fn new(job: Job, plan: &Plan, samples: Samples<'a>) -> Result<Option<Self>> {
        let (evaluator, len) = (plan.evaluator::<f32>(plan.with_itself()), samples.n_rows());
        let store = evaluator.encode(job, samples, &job.indices(len)?)?;
        let precisions = job.collect(len, |row| evaluator.precision(&store, row))?;
        let capped = |roughness: f64| if roughness <= WORST_ROUGHNESS { roughness } else { f64::INFINITY };
        let usable = job.sum(len, |row| capped(precisions[row].roughness))? <= MEAN_ROUGHNESS * len as f64;
        let gram = Box::new(Computed { evaluator, samples, store: Some(store), is_linear: false });
        Ok(usable.then_some(Self { gram, precisions: precisions.into() }))
    }
}

struct Computed<'a, T> {
    evaluator: Evaluator<T>,
    samples: Samples<'a>,
    /// All samples, encoded. Without it they are encoded as needed, which spares a float64 copy.
    store: Option<RowSide<T>>,
    is_linear: bool,
}

struct ComputedColumns<'a, T> {
    gram: &'a Computed<'a, T>,
    packed: Packing<T>,
}

enum Packing<T> {
    Held(ColumnSide<T>),
    Streamed(Vec<u32>),
}

struct ComputedBlock<'a, T> {
    columns: &'a ComputedColumns<'a, T>,
    rows: RowSide<T>,
}

impl<T: Real> Computed<'_, T> {
    fn encoded(&self, job: Job, samples: &[u32]) -> Result<RowSide<T>> {
        match &self.store {
            Some(store) => store.select(samples),
            None => self.evaluator.encode(job, self.samples, samples),
        }
    }
}

impl<T: Real> Gram<T> for Computed<'_, T> {
    fn shape(&self) -> Shape {
        let cost = self.evaluator.cost();
        let strip = self.evaluator.strip(if cost > 64 { PANEL } else { 512 / size_of::<T>() });
        Shape { strip, height: 1, cost, is_linear: self.is_linear, is_symmetric: true }
    }

    fn columns(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>> {
        let packed = match &self.store {
            Some(store) => Packing::Held(self.evaluator.pack(job, store, samples)?),
            None if samples.len() * self.samples.n_features() > MOST_PACKED => {
                Packing::Streamed(job.copy(samples)?)
            }
            None => Packing::Held(self.evaluator.encode_and_pack(job, self.samples, samples)?),
        };
        Ok(Box::new(ComputedColumns { gram: self, packed }))
    }
}

impl<T: Real> Columns<T> for ComputedColumns<'_, T> {
    fn rows(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>> {
        Ok(Box::new(ComputedBlock { columns: self, rows: self.gram.encoded(job, samples)? }))
    }

    fn height(&self) -> usize {
        if matches!(self.packed, Packing::Streamed(_)) { STREAMED_HEIGHT } else { 1 }
    }

    fn combined_rows(
        &self,
        job: Job,
        samples: &[u32],
        weights: &[f64],
    ) -> Result<Option<Box<dyn Block<T> + '_>>> {
        let row = if self.gram.is_linear { self.gram.encoded(job, samples)?.combined(weights) } else { None };
        Ok(row.map(|rows| Box::new(ComputedBlock { columns: self, rows }) as _))
    }
}

impl<T: Real> Block<T> for ComputedBlock<'_, T> {
    fn fill(&self, window: Window<T>) -> Result<()> {
        let Computed { evaluator, samples, .. } = self.columns.gram;
        match &self.columns.packed {
            Packing::Held(packed) => evaluator.fill(&self.rows, packed, window),
            Packing::Streamed(columns) => {
                let strip =
                    evaluator.encode_and_pack(Job::SERIAL, *samples, &columns[window.columns.clone()])?;
                evaluator.fill(&self.rows, &strip, Window { columns: 0..window.columns.len(), ..window });
            }
        }
        Ok(())
    }
}

/// Returns the values for some rows and columns, row after row.
pub type Callback<'a> = dyn Fn(&[u32], &[u32]) -> Result<Vec<f64>> + Sync + 'a;

#[derive(Clone, Copy)]
enum Given<'a> {
    Matrix(Samples<'a>),
    Callback(&'a Callback<'a>),
}

struct GivenColumns<'a> {
    source: Given<'a>,
    samples: Vec<u32>,
}

struct GivenBlock<'a> {
    columns: &'a GivenColumns<'a>,
    samples: Vec<u32>,
}

impl<T: Real> Gram<T> for Given<'_> {
    fn shape(&self) -> Shape {
        match self {
            // Scattered values come from main memory, which a cache of compact rows spares.
            Self::Matrix(_) => {
                Shape { strip: 1024, height: 1, cost: 64, is_linear: false, is_symmetric: false }
            }
            Self::Callback(_) => {
                Shape { strip: 4096, height: 256, cost: 256, is_linear: false, is_symmetric: false }
            }
        }
    }

    fn columns(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>> {
        Ok(Box::new(GivenColumns { source: *self, samples: samples.to_vec() }))
    }
}

impl<T: Real> Columns<T> for GivenColumns<'_> {
    fn rows(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>> {
        Ok(Box::new(GivenBlock { columns: self, samples: samples.to_vec() }))
    }
}

impl<T: Real> Block<T> for GivenBlock<'_> {
    fn fill(&self, mut window: Window<T>) -> Result<()> {
        fn pick<T: Real>(row: &[impl Real], columns: &[u32], line: &mut [T]) {
            line.iter_mut()
                .zip(columns)
                .for_each(|(out, &column)| *out = T::of(row[column as usize].widen()));
        }
        let (rows, columns) =
            (&self.samples[window.rows.clone()], &self.columns.samples[window.columns.clone()]);
        match self.columns.source {
            Given::Matrix(matrix) => {
                for ((_, line), &row) in window.lines().zip(rows) {
                    match matrix.row(row as usize) {
                        Row::Dense32(row) => pick(row, columns, line),
                        Row::Dense64(row) => pick(row, columns, line),
                        _ => unreachable!("a checked Gram matrix is dense"),
                    }
                }
            }
            Given::Callback(callback) => {
                let values = callback(rows, columns)?;
                ensure!(
                    values.len() == rows.len() * columns.len(),
                    "the kernel returned a block of the wrong size"
                );
                for ((_, line), values) in window.lines().zip(values.chunks(columns.len())) {
                    line.iter_mut().zip(values).for_each(|(out, &value)| *out = T::of(value));
                }
            }
        }
        Ok(())
    }
}
