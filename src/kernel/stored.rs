//! A kernel matrix that is computed once, for many solves on the same samples.

use super::{Block, Columns, Gram, Grams, Shape, Window, fill_square, gather};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

/// Rows per task.
const HEIGHT: usize = 96;

/// Some samples' matrix, in their order.
struct Stored<T> {
    values: Buffer<T>,
    stride: usize,
    position_of: Vec<u32>,
    cost: usize,
}

/// Some samples, by position.
struct Chosen<'a, Of>(&'a Of, Vec<u32>);

impl Grams<'_> {
    /// The bytes that [`Self::store`] takes at most.
    pub fn stored_bytes(len: usize) -> usize {
        (len * (size_of::<f64>() + size_of::<f32>())).saturating_mul(len.next_multiple_of(PANEL))
    }

    /// Computes the matrix on `samples`, which are then the only ones to ask for. It claims the given cost.
    pub fn store(&mut self, job: Job, samples: &[u32], cost: usize) -> Result<()> {
        let stride = samples.len().next_multiple_of(PANEL);
        let values = square(job, &*self.double, samples, stride)?;
        let mut position_of = vec![0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
        (0..).zip(samples).for_each(|(position, &sample)| position_of[sample as usize] = position);
        if let Some(single) = &mut self.single {
            // Rounded values are at least as accurate as the computed ones that the error bounds describe.
            let (mut rounded, exact) = (Buffer::zeroed(values.len())?, &*values);
            job.update(&mut rounded, |index, rounded| *rounded = exact[index] as f32)?;
            single.gram =
                Box::new(Stored { values: rounded, stride, position_of: position_of.clone(), cost });
        }
        self.double = Box::new(Stored { values, stride, position_of, cost });
        Ok(())
    }
}

fn square(job: Job, gram: &dyn Gram<f64>, samples: &[u32], stride: usize) -> Result<Buffer<f64>> {
    let (columns, mut values) = (gram.columns(job, samples)?, Buffer::zeroed(samples.len() * stride)?);
    let shape = Shape { height: columns.height().max(HEIGHT), ..gram.shape() };
    fill_square(job, &*columns.rows(job, samples)?, shape, &mut values, stride)?;
    Ok(values)
}

impl<T: Real> Gram<T> for Stored<T> {
    fn shape(&self) -> Shape {
        Shape { strip: 512, height: 1, cost: self.cost, is_linear: false, is_symmetric: true }
    }

    fn columns(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>> {
        Ok(Box::new(Chosen(self, gather(&self.position_of, samples))))
    }
}

impl<T: Real> Columns<T> for Chosen<'_, Stored<T>> {
    fn rows(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>> {
        Ok(Box::new(Chosen(self, gather(&self.0.position_of, samples))))
    }
}

impl<T: Real> Block<T> for Chosen<'_, Chosen<'_, Stored<T>>> {
    fn fill(&self, mut window: Window<T>) -> Result<()> {
        let Chosen(Chosen(stored, columns), rows) = self;
        let (columns, values) = (&columns[window.columns.clone()], &*stored.values);
        let is_run = columns.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        for (row, line) in window.lines() {
            let source = &values[rows[row] as usize * stored.stride..][..stored.stride];
            match columns.first() {
                Some(&first) if is_run => {
                    line[..columns.len()].copy_from_slice(&source[first as usize..][..columns.len()])
                }
                _ => line.iter_mut().zip(columns).for_each(|(out, &column)| *out = source[column as usize]),
            }
        }
        Ok(())
    }
}
