//! The kernel matrix of a training set, as a solver sees it: any rows against any columns, on demand.

use super::evaluator::{ColumnSide, Evaluator, Plan, RowSide};
use super::leaf::Window;
use super::{Kernel, Precision, all};
use crate::ensure;
use crate::matrix::{Row, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

/// float32 is worth trying if kernel values are this accurate on average, and this accurate at worst.
const MEAN_ROUGHNESS: f64 = 5e-5;
const WORST_ROUGHNESS: f64 = 5e-2;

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
}

pub trait Gram<T>: Sync {
    fn shape(&self) -> Shape;
    fn columns(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>>;
}

pub trait Columns<T>: Sync + Send {
    fn rows(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>>;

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
    pub precisions: Vec<Precision>,
}

impl<'a> Grams<'a> {
    /// A linear kernel is centred if `sums_to_zero` promises that of the weights in every product.
    pub fn computed(
        job: Job,
        kernel: &Kernel,
        samples: Samples<'a>,
        sums_to_zero: bool,
        try_single: bool,
    ) -> Result<Self> {
        let (plan, is_linear) = (Plan::new(job, kernel, samples)?, kernel.is_linear());
        let evaluator =
            if is_linear { plan.linear(sums_to_zero) } else { plan.evaluator(plan.with_itself()) };
        let centre = evaluator.centre().filter(|_| is_linear).map(<[f64]>::to_vec);
        // Mapped features cost too much to compute each time.
        let store =
            kernel.is_mapped().then(|| evaluator.encode(job, samples, &all(samples.n_rows()))).transpose()?;
        let double = Box::new(Computed { evaluator, samples, store, is_linear });
        let single = if try_single && !is_linear { Single::new(job, &plan, samples)? } else { None };
        Ok(Self { double, single, centre })
    }

    /// A square matrix, read in place.
    pub fn precomputed(matrix: Samples<'a>) -> Self {
        Self { double: Box::new(Given::Matrix(matrix)), single: None, centre: None }
    }

    pub fn callback(callback: &'a Callback<'a>) -> Self {
        Self { double: Box::new(Given::Callback(callback)), single: None, centre: None }
    }
}

impl<'a> Single<'a> {
    fn new(job: Job, plan: &Plan, samples: Samples<'a>) -> Result<Option<Self>> {
        const TASK: usize = 4096;
        let evaluator = plan.evaluator::<f32>(plan.with_itself());
        let store = evaluator.encode(job, samples, &all(samples.n_rows()))?;
        let mut precisions = vec![Precision::default(); samples.n_rows()];
        job.for_each(precisions.chunks_mut(TASK).enumerate(), |(task, precisions)| {
            precisions
                .iter_mut()
                .zip(task * TASK..)
                .for_each(|(out, row)| *out = evaluator.precision(&store, row));
            Ok(())
        })?;
        let mean =
            precisions.iter().map(|precision| precision.roughness).sum::<f64>() / precisions.len() as f64;
        let usable = mean <= MEAN_ROUGHNESS
            && precisions.iter().all(|precision| precision.roughness <= WORST_ROUGHNESS);
        let gram = Box::new(Computed { evaluator, samples, store: Some(store), is_linear: false });
        Ok(usable.then_some(Self { gram, precisions }))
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
    packed: ColumnSide<T>,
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
        Shape { strip, height: 1, cost, is_linear: self.is_linear }
    }

    fn columns(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>> {
        let packed = match &self.store {
            Some(store) => self.evaluator.pack(job, store, samples)?,
            None => self.evaluator.encode_and_pack(job, self.samples, samples)?,
        };
        Ok(Box::new(ComputedColumns { gram: self, packed }))
    }
}

impl<T: Real> Columns<T> for ComputedColumns<'_, T> {
    fn rows(&self, job: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>> {
        Ok(Box::new(ComputedBlock { columns: self, rows: self.gram.encoded(job, samples)? }))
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
        self.columns.gram.evaluator.fill(&self.rows, &self.columns.packed, window);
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

impl Gram<f64> for Given<'_> {
    fn shape(&self) -> Shape {
        match self {
            Self::Matrix(_) => Shape { strip: 1024, height: 1, cost: 16, is_linear: false },
            Self::Callback(_) => Shape { strip: 4096, height: 256, cost: 256, is_linear: false },
        }
    }

    fn columns(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Columns<f64> + '_>> {
        Ok(Box::new(GivenColumns { source: *self, samples: samples.to_vec() }))
    }
}

impl Columns<f64> for GivenColumns<'_> {
    fn rows(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Block<f64> + '_>> {
        Ok(Box::new(GivenBlock { columns: self, samples: samples.to_vec() }))
    }
}

impl Block<f64> for GivenBlock<'_> {
    fn fill(&self, mut window: Window<f64>) -> Result<()> {
        fn pick<T: Real>(row: &[T], columns: &[u32], line: &mut [f64]) {
            line.iter_mut().zip(columns).for_each(|(out, &column)| *out = row[column as usize].widen());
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
                    line[..values.len()].copy_from_slice(values);
                }
            }
        }
        Ok(())
    }
}
