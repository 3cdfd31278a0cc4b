//! Samples transposed in groups of 64, as `[panel][feature][64]`: the column side of the tile.

use super::{Buffer, fault_in};
use crate::runtime::{Job, Result};
use crate::simd::tile::{Line, PANEL};
use crate::simd::{Lane, lanes, load, splat, store, transpose};
use crate::vectorized;

/// Values that one task packs.
const TASK: usize = 1 << 15;

pub struct Panels<W> {
    values: Buffer<W>,
    len: usize,
    depth: usize,
}

impl<W: Lane> Panels<W> {
    /// `len` samples of `depth` features each, all zero.
    pub fn zeroed(len: usize, depth: usize) -> Result<Self> {
        Ok(Self { values: Buffer::zeroed(len.next_multiple_of(PANEL).saturating_mul(depth))?, len, depth })
    }

    /// Has `write(first sample, panel)` fill each zeroed panel.
    pub fn build(
        job: Job,
        len: usize,
        depth: usize,
        write: impl Fn(usize, &mut [Line<W>]) + Sync,
    ) -> Result<Self> {
        Self::build_over(job, len, depth, false, write)
    }

    /// As [`Self::build`]. Full panels are not zeroed if `write` overwrites them.
    pub fn build_over(
        job: Job,
        len: usize,
        depth: usize,
        overwrites: bool,
        write: impl Fn(usize, &mut [Line<W>]) + Sync,
    ) -> Result<Self> {
        let size = len.next_multiple_of(PANEL).saturating_mul(depth);
        let mut panels = Self { values: Buffer::unspecified(size)?, len, depth };
        fault_in(job, &mut panels.values)?;
        let depth = depth.max(1);
        let per_task = TASK.div_ceil(PANEL * depth);
        let tasks = panels.values.as_chunks_mut().0.chunks_mut(per_task * depth).enumerate();
        job.for_each(tasks, |(task, lines)| {
            for (index, panel) in lines.chunks_mut(depth).enumerate() {
                let first = (task * per_task + index) * PANEL;
                if !overwrites || first + PANEL > len {
                    panel.fill([W::default(); PANEL]);
                }
                write(first, panel);
            }
            Ok(())
        })?;
        Ok(panels)
    }

    /// Packs `row(0)` to `row(len - 1)`. The last panel is padded with zeros.
    pub fn from_rows<'a>(
        job: Job,
        len: usize,
        depth: usize,
        row: impl Fn(usize) -> &'a [W] + Sync,
    ) -> Result<Self> {
        Self::build_over(job, len, depth, true, |first, panel| {
            let rows: [&[W]; PANEL] =
                std::array::from_fn(|i| if first + i < len { row(first + i) } else { &[] });
            Self::write_rows(&rows[..PANEL.min(len - first)], panel);
        })
    }

    /// Writes up to 64 rows as the first columns of a panel.
    pub fn write_rows(rows: &[&[W]], panel: &mut [Line<W>]) {
        vectorized!(|simd| {
            let lanes = lanes::<_, W>(simd);
            for (group, rows) in rows.chunks(lanes).enumerate() {
                let column = group * lanes;
                let squares = if rows.len() == lanes { panel.len() / lanes } else { 0 };
                for feature in (0..squares).map(|square| square * lanes) {
                    let mut square = [splat(simd, W::default()); 16];
                    for i in 0..lanes {
                        square[i] = load(simd, &rows[i][feature..]);
                    }
                    transpose(&mut square);
                    for i in 0..lanes {
                        store(square[i], &mut panel[feature + i][column..]);
                    }
                }
                for (i, row) in rows.iter().enumerate() {
                    for (line, &value) in panel[squares * lanes..].iter_mut().zip(&row[squares * lanes..]) {
                        line[(column + i) % PANEL] = value;
                    }
                }
            }
        });
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[Line<W>] {
        &self.values.as_chunks().0[index * self.depth..][..self.depth]
    }

    #[inline(always)]
    pub fn panel_mut(&mut self, index: usize) -> &mut [Line<W>] {
        &mut self.values.as_chunks_mut().0[index * self.depth..][..self.depth]
    }

    /// How many of a panel's columns hold samples.
    #[inline(always)]
    pub fn width(&self, index: usize) -> usize {
        PANEL.min(self.len - index * PANEL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tile::{self, Dot, store_all};
    use crate::simd::{Path, Real};

    /// Small whole numbers make every sum exact, so that all paths must agree to the bit.
    fn tiles_match_a_double_loop<T: Real>() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (n_rows, n_columns, depth) in [(1, 1, 1), (5, 17, 15), (6, 64, 16), (13, 65, 17), (9, 127, 35)] {
            let mut random = |n| -> Vec<Vec<T>> {
                (0..n).map(|_| (0..depth).map(|_| T::of(f64::from(rng.i8(-2..3)))).collect()).collect()
            };
            let (rows, columns) = (random(n_rows), random(n_columns));
            let panels = Panels::from_rows(Job::SERIAL, n_columns, depth, |j| &columns[j]).unwrap();
            for (path, index) in
                Path::available().into_iter().flat_map(|path| [(path, 0), (path, (n_columns - 1) / PANEL)])
            {
                let (panel, width) = (panels.panel(index), panels.width(index));
                let mut dense = vec![[T::nan(); PANEL]; n_rows];
                vectorized!(path, |simd| tile::dense(
                    simd,
                    Dot,
                    n_rows,
                    |i| &rows[i],
                    panel,
                    width,
                    |i, j, sums| {
                        store_all(sums, &mut dense[i][j..]);
                    }
                ));
                for (row, dense) in rows.iter().zip(dense) {
                    let nonzeros: Vec<_> =
                        (0..).zip(row.iter().copied()).filter(|entry| entry.1 != T::zero()).collect();
                    let mut sparse = [T::nan(); PANEL];
                    vectorized!(path, |simd| tile::sparse(simd, Dot, &nonzeros, panel, |j, sums| {
                        store_all(sums, &mut sparse[j..]);
                    }));
                    for j in 0..width {
                        let expected: T =
                            row.iter().zip(&columns[index * PANEL + j]).map(|(&x, &z)| x * z).sum();
                        assert_eq!((dense[j], sparse[j]), (expected, expected), "{}", path.name());
                    }
                }
            }
        }
    }

    #[test]
    fn both_types_match_a_double_loop() {
        tiles_match_a_double_loop::<f32>();
        tiles_match_a_double_loop::<f64>();
    }
}
