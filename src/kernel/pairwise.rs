//! Whole kernel matrices, right to 1e-5 in float32 and 1e-10 in float64.

use ndarray::{ArrayViewMut2, Axis};

use super::evaluator::{Evaluator, Plan, RowSide};
use super::leaf::Window;
use super::maps::all_through;
use super::symmetry::{MIRRORED_COST, mirror};
use super::{Kernel, band_len, pieces};
use crate::matrix::{Buffer, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;
use crate::{ensure, vectorized};

/// Half of float32's allowance, since two samples share it.
const SMOOTH: f64 = 5e-6;

/// Writes K(x, y) to `out`, which is in C order. Without `y` it is K(x, x), and exactly symmetric.
pub fn matrix<T: Real>(
    job: Job,
    kernel: &Kernel,
    x: Samples,
    y: Option<Samples>,
    out: ArrayViewMut2<T>,
) -> Result<()> {
    kernel.check(job, x, "X")?;
    if let Some(y) = y {
        let (left, right) = (x.n_features(), y.n_features());
        ensure!(left == right, "Incompatible dimension for X and Y matrices: {left} and {right} features");
        kernel.check(job, y, "Y")?;
    }
    // Surveying, encoding and the diagonal would each map the samples anew.
    match kernel.after_its_maps() {
        Some((chain, kernel)) => all_through(chain, job, x, |x| match y {
            Some(y) => all_through(chain, job, y, |y| write(job, &kernel, x, Some(y), out)),
            None => write(job, &kernel, x, None, out),
        }),
        None => write(job, kernel, x, y, out),
    }
}

fn write<T: Real>(
    job: Job,
    kernel: &Kernel,
    x: Samples,
    y: Option<Samples>,
    mut out: ArrayViewMut2<T>,
) -> Result<()> {
    let Some(y) = y else {
        Sides { rows: x, columns: x, symmetric: true }.write(job, kernel, out.view_mut())?;
        out.diag_mut().iter_mut().zip(kernel.diagonal(job, x)?).for_each(|(out, value)| *out = T::of(value));
        return Ok(());
    };
    // Packing many columns for a few rows would cost more than the product.
    if x.n_rows() <= PANEL && y.n_rows() > 4 * PANEL {
        Sides { rows: y, columns: x, symmetric: false }.write(job, kernel, out.reversed_axes())
    } else {
        Sides { rows: x, columns: y, symmetric: false }.write(job, kernel, out)
    }
}

#[derive(Clone, Copy)]
struct Sides<'a> {
    rows: Samples<'a>,
    columns: Samples<'a>,
    symmetric: bool,
}

impl Sides<'_> {
    /// In float32, the few samples that it cannot serve have their rows and columns redone in float64.
    fn write<T: Real>(self, job: Job, kernel: &Kernel, mut out: ArrayViewMut2<T>) -> Result<()> {
        let plan = Plan::new(job, kernel, self.columns)?;
        let shared = if self.symmetric { plan.with_itself() } else { plan.with(job, self.rows)? };
        let (rows, columns) = (job.indices(self.rows.n_rows())?, job.indices(self.columns.n_rows())?);
        let double = plan.evaluator::<f64>(shared);
        let in_double = |sides: Self, rows: &[u32], columns: &[u32], out: ArrayViewMut2<T>| {
            if !rows.is_empty() && !columns.is_empty() {
                sides.scatter(
                    job,
                    &double,
                    rows,
                    (double.encode(job, self.columns, columns)?, columns),
                    out,
                )?;
            }
            Ok(())
        };
        let single = plan.evaluator::<T>(shared);
        if let Some(frame) = single.sole_frame().filter(|frame| frame.suits_slabs(self.rows, self.columns)) {
            let others = (!self.symmetric).then_some(self.columns);
            let roughness = frame.write_by_slabs(job, self.rows, others, out.view_mut())?;
            if size_of::<T>() == 8 || roughness <= SMOOTH {
                return Ok(());
            }
        }
        if const { size_of::<T>() == 8 } {
            return in_double(self, &rows, &columns, out);
        }
        let encoded = single.encode(job, self.columns, &columns)?;
        let mut rough_columns = columns.clone();
        rough_columns.retain(|&column| single.precision(&encoded, column as usize).roughness > SMOOTH);
        if 4 * rough_columns.len() > columns.len() {
            return in_double(self, &rows, &columns, out);
        }
        let rough_rows = self.scatter(job, &single, &rows, (encoded, &columns), out.view_mut())?;
        let patches = Self { symmetric: false, ..self };
        in_double(patches, &rough_rows, &columns, out.view_mut())?;
        in_double(patches, &rows, &rough_columns, out)
    }

    /// Writes the values at the given rows and columns, both ascending. Returns the rows that are rough.
    fn scatter<U: Real, T: Real>(
        self,
        job: Job,
        evaluator: &Evaluator<U>,
        rows: &[u32],
        (encoded, columns): (RowSide<U>, &[u32]),
        mut out: ArrayViewMut2<T>,
    ) -> Result<Vec<u32>> {
        let packed = &evaluator.pack(job, &encoded, &job.indices(columns.len())?)?;
        let all_rows = self.symmetric.then_some(encoded);
        let mirrored = self.symmetric && evaluator.cost() >= MIRRORED_COST;
        let (stride, height, is_whole) =
            (evaluator.strip(256), evaluator.height(), columns.len() == out.ncols());
        // The last bands of a triangle are the longest, so they start first.
        let step = band_len(job, out.nrows());
        let bands = out.axis_chunks_iter_mut(Axis(0), step).enumerate().rev();
        let rough = job.map(bands, |(band, mut out)| {
            let (first, end) = (band * step, band * step + out.nrows());
            let position = |row| rows.partition_point(|&other| (other as usize) < row);
            let rows = &rows[position(first)..position(end)];
            let (encoded, offset) = match &all_rows {
                Some(encoded) => (encoded, first),
                None => (&evaluator.encode(job, self.rows, rows)?, 0),
            };
            let mut block = Buffer::zeroed(height.min(rows.len()) * stride)?;
            let width = if mirrored { end.next_multiple_of(evaluator.strip(1)) } else { usize::MAX };
            for strip in pieces(0..width.min(columns.len()), stride) {
                job.check()?;
                for part in pieces(0..rows.len(), height) {
                    let places = offset + part.start..offset + part.end;
                    let window = Window { rows: places, columns: strip.clone(), out: &mut block, stride };
                    evaluator.fill(encoded, packed, window);
                    for (&row, values) in rows[part].iter().zip(block.chunks(stride)) {
                        let mut line = out.row_mut(row as usize - first);
                        if let Some(line) = line.as_slice_mut().filter(|_| is_whole) {
                            convert(values, &mut line[strip.clone()]);
                        } else {
                            for (&column, value) in columns[strip.clone()].iter().zip(values) {
                                line[column as usize] = T::of(value.widen());
                            }
                        }
                    }
                }
            }
            let is_rough = |&(position, _): &(usize, u32)| {
                evaluator.precision(encoded, offset + position).roughness > SMOOTH
            };
            Ok(rows.iter().copied().enumerate().filter(is_rough).map(|(_, row)| row).collect::<Vec<_>>())
        })?;
        if mirrored {
            mirror(job, out, step)?;
        }
        Ok(rough.into_iter().rev().flatten().collect())
    }
}

fn convert<U: Real, T: Real>(values: &[U], out: &mut [T]) {
    vectorized!(|_| for (out, value) in out.iter_mut().zip(values) {
        *out = T::of(value.widen());
    });
}
