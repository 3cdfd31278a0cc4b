//! Writes whole blocks of a Gram matrix to memory, a band of rows per task.

use ndarray::ArrayViewMut2;

use super::symmetry::{MIRRORED_COST, mirror};
use super::{Columns, Shape, Window, pieces};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

/// Rows with up to about this many values in all are encoded at once, and more by each task for itself.
const ENCODED_AT_ONCE: usize = 1 << 17;

pub struct Bands<'a, T> {
    pub columns: &'a dyn Columns<T>,
    /// The number of columns.
    pub len: usize,
    pub shape: Shape,
    /// A band is a multiple of this many rows.
    pub step: usize,
}

impl<T: Real> Bands<'_, T> {
    /// Writes the rows of `samples` to `out`, one every `stride` values.
    pub fn fill(&self, job: Job, samples: &[u32], out: &mut [T], stride: usize) -> Result<()> {
        self.fill_part(job, samples, false, out, stride)
    }

    /// As [`Self::fill`] for the columns' own samples. Returns about how many values were computed.
    pub fn fill_square(&self, job: Job, samples: &[u32], out: &mut [T], stride: usize) -> Result<usize> {
        let (len, mirrored) = (self.len, self.shape.is_symmetric && self.shape.cost >= MIRRORED_COST);
        self.fill_part(job, samples, mirrored, out, stride)?;
        if mirrored {
            let lines = ArrayViewMut2::from_shape((len, stride), &mut out[..len * stride]);
            mirror(job, lines.expect("these are whole lines"), PANEL)?;
        }
        Ok((len * len) >> u32::from(mirrored))
    }

    /// With `is_lower`, each strip of columns starts at the diagonal.
    fn fill_part(
        &self,
        job: Job,
        samples: &[u32],
        is_lower: bool,
        out: &mut [T],
        stride: usize,
    ) -> Result<()> {
        let height = self.shape.height.max(self.columns.height()).next_multiple_of(self.step);
        let encode = |samples| self.columns.rows(job.shared_if(false), samples);
        let is_small = samples.len().saturating_mul(self.shape.cost) <= ENCODED_AT_ONCE;
        let whole = is_small.then(|| encode(samples)).transpose()?;
        job.for_each(
            pieces(0..samples.len(), height).zip(out.chunks_mut(height * stride)).rev(),
            |(band, out)| {
                let (block, first) = match &whole {
                    Some(block) => (block, 0),
                    None => (&encode(&samples[band.clone()])?, band.start),
                };
                for columns in pieces(0..self.len, self.shape.strip)
                    .take_while(|strip| !is_lower || strip.start < band.end)
                {
                    let start = if is_lower { band.start.max(columns.start) } else { band.start };
                    let out = &mut out[(start - band.start) * stride + columns.start..];
                    // A strip of very wide samples takes long.
                    if whole.is_none() {
                        job.check()?;
                    }
                    block.fill(Window { rows: start - first..band.end - first, columns, out, stride })?;
                }
                Ok(())
            },
        )
    }
}
