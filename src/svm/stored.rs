//! A float32 kernel matrix that is computed once, for many solves on the same samples.

use super::train::Training;
use crate::kernel::{Block, Columns, Gram, Shape, Window, gather, pieces};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::tile::PANEL;

/// Vector instructions from which computing a vector of values takes longer than picking them from memory.
const WORTH_STORING: usize = 64;
const BAND: usize = 96;

/// The distinct samples, class after class, so that a pair's columns lie side by side.
struct Stored {
    values: Buffer<f32>,
    stride: usize,
    position_of: Vec<u32>,
}

/// Some samples, by position.
struct Chosen<'a, T>(&'a T, Vec<u32>);

impl Training<'_> {
    /// Stores the matrix if its values are costly and it fits in `bytes`.
    pub(super) fn store_kernel(&mut self, job: Job, bytes: usize) -> Result<()> {
        let samples: Vec<u32> = self.classes.iter().flat_map(|class| &class.distinct).copied().collect();
        let stride = samples.len().next_multiple_of(PANEL);
        let len = samples.len().saturating_mul(stride);
        let Some(single) = &mut self.grams.single else { return Ok(()) };
        let shape = single.gram.shape();
        if shape.cost < WORTH_STORING || len > bytes / size_of::<f32>() {
            return Ok(());
        }
        let (mut values, columns) = (Buffer::zeroed(len)?, single.gram.columns(job, &samples)?);
        job.for_each(samples.chunks(BAND).zip(values.chunks_mut(BAND * stride)), |(rows, out)| {
            let block = columns.rows(job.shared_if(false), rows)?;
            pieces(0..samples.len(), shape.strip).try_for_each(|columns| {
                block.fill(Window { rows: 0..rows.len(), out: &mut out[columns.start..], columns, stride })
            })
        })?;
        drop(columns);
        let mut position_of = vec![0; self.set.targets.len()];
        (0..).zip(&samples).for_each(|(position, &sample)| position_of[sample as usize] = position);
        single.gram = Box::new(Stored { values, stride, position_of });
        Ok(())
    }
}

impl Gram<f32> for Stored {
    fn shape(&self) -> Shape {
        Shape { strip: 512, height: 1, cost: 32, is_linear: false }
    }

    fn columns(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Columns<f32> + '_>> {
        Ok(Box::new(Chosen(self, gather(&self.position_of, samples))))
    }
}

impl Columns<f32> for Chosen<'_, Stored> {
    fn rows(&self, _: Job, samples: &[u32]) -> Result<Box<dyn Block<f32> + '_>> {
        Ok(Box::new(Chosen(self, gather(&self.0.position_of, samples))))
    }
}

impl Block<f32> for Chosen<'_, Chosen<'_, Stored>> {
    fn fill(&self, mut window: Window<f32>) -> Result<()> {
        let Chosen(Chosen(stored, columns), rows) = self;
        let columns = &columns[window.columns.clone()];
        let is_run = columns.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        for (row, line) in window.lines() {
            let source = &stored.values[rows[row] as usize * stored.stride..][..stored.stride];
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
