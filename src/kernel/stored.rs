//! A kernel matrix that is computed once, for many solves on the same samples.

use ndarray::{ArrayViewMut2, Axis};

use super::symmetry::mirror;
use super::{Block, Columns, Gram, Grams, Shape, Window, gather, pieces};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

/// Rows that are encoded together, and rows per block.
const BATCH: usize = 384;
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
        let values = symmetric(job, &*self.double, samples, stride)?;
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

/// Computes the lower triangle, and mirrors it.
fn symmetric(job: Job, gram: &dyn Gram<f64>, samples: &[u32], stride: usize) -> Result<Buffer<f64>> {
    let (len, columns) = (samples.len(), gram.columns(job, samples)?);
    let mut values = Buffer::zeroed(len * stride)?;
    let (strip, height) = (gram.shape().strip, columns.height().max(HEIGHT));
    // Tasks are strips, since columns that are not held are packed anew for each block.
    for (batch, lines) in pieces(0..len, BATCH).zip(values.chunks_mut(BATCH * stride)) {
        let block = columns.rows(job, &samples[batch.clone()])?;
        let mut lines =
            ArrayViewMut2::from_shape((batch.len(), stride), lines).expect("a batch is whole lines");
        let tasks = pieces(0..len, strip)
            .zip(lines.axis_chunks_iter_mut(Axis(1), strip))
            .take(batch.end.div_ceil(strip));
        let scratch = || Buffer::small(height * strip);
        job.for_each_with(tasks, scratch, |out, (columns, mut lines)| {
            for rows in pieces(columns.start.saturating_sub(batch.start)..batch.len(), height) {
                block.fill(Window { rows: rows.clone(), columns: columns.clone(), out, stride: strip })?;
                for (row, values) in rows.zip(out.chunks(strip)) {
                    lines.row_mut(row).iter_mut().zip(values).for_each(|(out, &value)| *out = value);
                }
            }
            Ok(())
        })?;
    }
    mirror(
        job,
        ArrayViewMut2::from_shape((len, stride), &mut values).expect("these are whole lines"),
        PANEL,
    )?;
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
