//! A kernel matrix that is computed once, in float64, for many solves on the same samples.

use std::sync::Arc;

use super::train::Training;
use crate::kernel::{Block, Columns, Gram, Shape, Window, gather, pieces};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

/// Vector instructions from which computing a vector of values takes longer than picking them from memory.
const WORTH_STORING: usize = 192;
/// Costly enough that the solver keeps its own rows side by side.
const SHAPE: Shape = Shape { strip: 512, height: 1, cost: 64, is_linear: false };
const BAND: usize = 96;

/// The distinct samples, class after class, so that a pair's columns lie together.
struct Stored {
    values: Buffer<f64>,
    stride: usize,
    position_of: Vec<u32>,
}

/// Some samples, by position.
struct Chosen<'a, Of>(&'a Of, Vec<u32>);

impl Training<'_> {
    /// Stores the matrix if its values are costly and it fits in `bytes`, which the solver's cache then lacks.
    pub(super) fn store_kernel(&mut self, job: Job, bytes: usize) -> Result<()> {
        let samples: Vec<u32> = self.classes.iter().flat_map(|class| &class.distinct).copied().collect();
        let (shape, stride) = (self.grams.double.shape(), samples.len().next_multiple_of(PANEL));
        let needed = (samples.len() * size_of::<f64>()).saturating_mul(stride);
        if shape.cost < WORTH_STORING || shape.is_linear || needed > bytes {
            return Ok(());
        }
        let values = symmetric(job, &*self.grams.double, &samples, stride)?;
        let mut position_of = vec![0; self.set.targets.len()];
        (0..).zip(&samples).for_each(|(position, &sample)| position_of[sample as usize] = position);
        let stored = Arc::new(Stored { values, stride, position_of });
        // Rounded values are at least as accurate as the computed ones that the error bounds describe.
        self.grams.single.iter_mut().for_each(|single| single.gram = Box::new(stored.clone()));
        self.grams.double = Box::new(stored);
        self.limits.cache_bytes = self.limits.cache_bytes.min(bytes - needed);
        Ok(())
    }
}

/// Computes the upper triangle, and mirrors it.
fn symmetric(job: Job, gram: &dyn Gram<f64>, samples: &[u32], stride: usize) -> Result<Buffer<f64>> {
    let (len, columns) = (samples.len(), gram.columns(job, samples)?);
    let mut values = Buffer::zeroed(len * stride)?;
    job.for_each(pieces(0..len, BAND).zip(values.chunks_mut(BAND * stride)), |(band, out)| {
        let block = columns.rows(job.shared_if(false), &samples[band.clone()])?;
        pieces(0..len, gram.shape().strip).filter(|strip| strip.end > band.start).try_for_each(|columns| {
            block.fill(Window { rows: 0..band.len(), out: &mut out[columns.start..], columns, stride })
        })
    })?;
    let matrix = &mut *values;
    for rows in pieces(0..len, PANEL) {
        for column in 0..rows.end {
            for row in rows.start.max(column + 1)..rows.end {
                matrix[row * stride + column] = matrix[column * stride + row];
            }
        }
        job.check()?;
    }
    Ok(values)
}

impl<T: Real> Gram<T> for Arc<Stored> {
    fn shape(&self) -> Shape {
        SHAPE
    }

    fn columns(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Columns<T> + '_>> {
        Ok(Box::new(Chosen(&**self, gather(&self.position_of, samples))))
    }
}

impl<T: Real> Columns<T> for Chosen<'_, Stored> {
    fn rows(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Block<T> + '_>> {
        Ok(Box::new(Chosen(self, gather(&self.0.position_of, samples))))
    }
}

impl<T: Real> Block<T> for Chosen<'_, Chosen<'_, Stored>> {
    fn fill(&self, mut window: Window<T>) -> Result<()> {
        let Chosen(Chosen(stored, columns), rows) = self;
        let (columns, values) = (&columns[window.columns.clone()], &*stored.values);
        for (row, line) in window.lines() {
            let source = &values[rows[row] as usize * stored.stride..][..stored.stride];
            line.iter_mut().zip(columns).for_each(|(out, &column)| *out = T::of(source[column as usize]));
        }
        Ok(())
    }
}
