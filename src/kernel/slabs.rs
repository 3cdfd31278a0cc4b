//! The matrix of a few samples with very many features.
//!
//! Encoding and packing them whole would take longer than the product, in trips to main memory. So threads
//! take slabs of features, each of which stays in cache from its encoding to its sums.

use ndarray::{ArrayView1, ArrayViewMut2};

use super::encoding::{Frame, Layout};
use super::function::{Leaf, Measure};
use super::leaf::Window;
use super::symmetry::mirror;
use super::{all, pieces};
use crate::matrix::{Buffer, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::{DEEP, LAYER, PANEL, ROWS};
use crate::vectorized;

/// On both sides together. Each part holds a copy of the matrix.
const MOST_SAMPLES: usize = 2048;
/// Runs of slabs that are summed side by side, and the values that they may hold in all.
const MOST_PARTS: usize = 16;
const MOST_VALUES: usize = 1 << 18;
const BAND: usize = 8 * ROWS;

/// Dot products in lines of whole panels, and the squared norms of the rows and of the columns.
struct Sums<T> {
    dots: Buffer<T>,
    norms: [Vec<f64>; 2],
}

impl Frame {
    pub fn suits_slabs(&self, rows: Samples, columns: Samples) -> bool {
        let is_dot = self.measure == Measure::Dot && !matches!(self.leaf, Leaf::Local(_));
        is_dot
            && matches!(self.layout, Layout::Dense)
            && rows.n_features() > DEEP
            && rows.n_rows().min(columns.n_rows()) > 0
            && rows.n_rows() + columns.n_rows() <= MOST_SAMPLES
    }

    /// Writes the matrix of the rows against the columns, or against themselves. Returns its worst roughness.
    pub fn write_by_slabs<T: Real>(
        &self,
        job: Job,
        rows: Samples,
        columns: Option<Samples>,
        mut out: ArrayViewMut2<T>,
    ) -> Result<f64> {
        let (depth, (height, width)) = (rows.n_features(), out.dim());
        let stride = width.next_multiple_of(PANEL);
        let n_parts = (MOST_VALUES / (height * stride)).clamp(1, MOST_PARTS);
        let runs = pieces(0..depth, depth.div_ceil(n_parts).next_multiple_of(LAYER));
        let within = job.shared_if(runs.len() < job.threads());
        let mut parts = job.map(runs, |features| self.sums::<T>(within, rows, columns, features))?;
        let Sums { mut dots, mut norms } = parts.remove(0);
        for part in parts {
            add(&mut dots, &part.dots);
            norms.iter_mut().zip(&part.norms).for_each(|(norms, part)| add(norms, part));
        }
        self.finish(&norms, &mut Window { rows: 0..height, columns: 0..width, out: &mut dots, stride });
        if columns.is_none() {
            let lines = ArrayViewMut2::from_shape((height, stride), &mut dots);
            mirror(job, lines.expect("these are whole lines"), BAND)?;
        }
        for (mut line, values) in out.rows_mut().into_iter().zip(dots.chunks(stride)) {
            line.assign(&ArrayView1::from(&values[..width]));
        }
        let roughness = norms.iter().flatten().map(|&norm| self.precision(norm).roughness.abs());
        Ok(roughness.max_by(f64::total_cmp).unwrap_or(0.0))
    }

    /// Without `columns`, only the lower triangle is complete.
    fn sums<T: Real>(
        &self,
        job: Job,
        rows: Samples,
        columns: Option<Samples>,
        features: std::ops::Range<usize>,
    ) -> Result<Sums<T>> {
        let [height, width] = [rows, columns.unwrap_or(rows)].map(|side| side.n_rows());
        let stride = width.next_multiple_of(PANEL);
        let mut sums =
            Sums { dots: Buffer::zeroed(height * stride)?, norms: [vec![0.0; height], vec![0.0; width]] };
        for slab in pieces(features, LAYER) {
            let encode = |side: Samples| self.encode_slab::<T>(job, side, &all(side.n_rows()), slab.clone());
            let (left, right) = (encode(rows)?, columns.map(encode).transpose()?);
            let right = right.as_ref().unwrap_or(&left);
            let packed = self.pack(job, right, &all(width))?;
            let bands = pieces(0..height, BAND).zip(sums.dots.chunks_mut(BAND * stride)).rev();
            job.for_each(bands, |(rows, out)| {
                let columns = 0..if columns.is_some() { width } else { rows.end };
                left.add_dots(&packed, Window { rows, columns, out, stride });
                Ok(())
            })?;
            add(&mut sums.norms[0], &left.norms);
            add(&mut sums.norms[1], &right.norms);
        }
        Ok(sums)
    }
}

fn add<T: Real>(sums: &mut [T], terms: &[T]) {
    vectorized!(|_| sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term));
}
