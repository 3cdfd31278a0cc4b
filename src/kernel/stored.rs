//! A kernel matrix that is computed once, for many solves on the same samples.

use std::ops::Deref;

use super::{Bands, Block, Columns, Gram, Grams, Shape, Single, Window};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;
use crate::vectorized;

/// Columns in more runs than this are picked one by one.
const MOST_RUNS: usize = 8;
/// Rows per task.
pub(super) const HEIGHT: usize = 96;

/// Some samples' matrix, a row every `stride` values.
pub(super) struct Stored<Values, Position> {
    pub values: Values,
    pub stride: usize,
    pub position_of: Position,
    pub cost: usize,
}

/// Some samples, by position.
struct Chosen<Of>(Vec<u32>, Of);

struct Matrix<'a, Held> {
    values: &'a [Held],
    stride: usize,
    position_of: &'a (dyn Fn(u32) -> u32 + Sync),
}

impl Grams<'_> {
    /// The bytes that [`Self::store`] takes at most.
    pub fn stored_bytes(len: usize) -> usize {
        (len * (size_of::<f64>() + size_of::<f32>())).saturating_mul(len.next_multiple_of(PANEL))
    }

    /// Computes the matrix on `samples`, which are then the only ones to ask for. It claims the given cost.
    pub fn store(&mut self, job: Job, samples: &[u32], cost: usize) -> Result<()> {
        let stride = samples.len().next_multiple_of(PANEL);
        let values = square(job, self.double.shape(), &*self.double.columns(job, samples)?, samples)?;
        let mut positions = vec![0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(samples).for_each(|(position, &sample)| positions[sample as usize] = position);
        let position_of = move |sample: u32| positions[sample as usize];
        if let Some(single) = &mut self.single {
            let (mut rounded, exact) = (Buffer::zeroed(values.len())?, &*values);
            job.update(&mut rounded, |index, rounded| *rounded = exact[index] as f32)?;
            *single =
                single.reading(Stored { values: rounded, stride, position_of: position_of.clone(), cost });
        }
        self.double = Box::new(Stored { values, stride, position_of, cost });
        Ok(())
    }
}

impl Single<'_> {
    /// Rounded values are at least as accurate as the computed ones that the error bounds describe.
    pub(super) fn reading<'a>(&self, rounded: impl Gram<f32> + 'a) -> Single<'a> {
        Single { gram: Box::new(rounded), precisions: self.precisions.clone() }
    }
}

/// The matrix on the columns' own samples, with rows padded to whole panels.
pub(super) fn square(
    job: Job,
    shape: Shape,
    columns: &dyn Columns<f64>,
    samples: &[u32],
) -> Result<Buffer<f64>> {
    let stride = samples.len().next_multiple_of(PANEL);
    let mut values = Buffer::zeroed(samples.len() * stride)?;
    Bands { columns, len: samples.len(), shape, step: HEIGHT }.fill_square(
        job,
        samples,
        &mut values,
        stride,
    )?;
    Ok(values)
}

impl<T: Real, Held: Real, Values, Position> Gram<T> for Stored<Values, Position>
where
    Values: Deref<Target = [Held]> + Sync,
    Position: Fn(u32) -> u32 + Sync,
{
    fn shape(&self) -> Shape {
        Shape { strip: 512, height: 1, cost: self.cost, is_linear: false, is_symmetric: true }
    }

    fn columns(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>> {
        let matrix = Matrix { values: &self.values, stride: self.stride, position_of: &self.position_of };
        Ok(Box::new(Chosen(matrix.positions(samples), matrix)))
    }
}

impl<Held> Matrix<'_, Held> {
    fn positions(&self, samples: &[u32]) -> Vec<u32> {
        samples.iter().map(|&sample| (self.position_of)(sample)).collect()
    }
}

impl<T: Real, Held: Real> Columns<T> for Chosen<Matrix<'_, Held>> {
    fn rows(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>> {
        Ok(Box::new(Chosen(self.1.positions(samples), self)))
    }
}

impl<T: Real, Held: Real> Block<T> for Chosen<&Chosen<Matrix<'_, Held>>> {
    fn fill(&self, mut window: Window<T>) -> Result<()> {
        let Chosen(rows, Chosen(columns, Matrix { values, stride, .. })) = self;
        let columns = &columns[window.columns.clone()];
        let runs = Vec::from_iter(columns.chunk_by(|a, b| a + 1 == *b).take(MOST_RUNS + 1));
        vectorized!(|_| for (row, mut line) in window.lines() {
            let source = &values[rows[row] as usize * stride..][..*stride];
            if runs.len() > MOST_RUNS {
                line.iter_mut()
                    .zip(columns)
                    .for_each(|(out, &column)| *out = T::of(source[column as usize].widen()));
                continue;
            }
            for run in &runs {
                let part;
                (part, line) = line.split_at_mut(run.len());
                part.iter_mut()
                    .zip(&source[run[0] as usize..])
                    .for_each(|(out, value)| *out = T::of(value.widen()));
            }
        });
        Ok(())
    }
}
