//! Owned samples, row after row: the broadcast side of the tile.

use std::ops::Range;

use super::{Buffer, Panels, SparseRows};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::simd::tile::{self, Line, PANEL, Step};
use crate::simd::{Lane, Real, Vector, lanes, load};
use crate::vectorized;

pub enum Rows<W> {
    Dense { values: Buffer<W>, depth: usize },
    Sparse { rows: SparseRows<W>, depth: usize },
}

impl<W: Lane> Rows<W> {
    pub fn select(&self, indices: &[u32]) -> Result<Self> {
        Ok(match *self {
            Self::Dense { ref values, depth } => {
                let mut chosen = Buffer::unspecified(indices.len() * depth)?;
                for (row, &index) in chosen.chunks_exact_mut(depth).zip(indices) {
                    row.copy_from_slice(&values[index as usize * depth..][..depth]);
                }
                Self::Dense { values: chosen, depth }
            }
            Self::Sparse { ref rows, depth } => Self::Sparse { rows: rows.select(indices), depth },
        })
    }

    /// Packs the rows at `indices`, passing each panel to `adjust` while it is in cache.
    pub fn pack(
        &self,
        job: Job,
        indices: &[u32],
        adjust: impl Fn(&mut [Line<W>]) + Sync,
    ) -> Result<Panels<W>> {
        let (&Self::Dense { depth, .. } | &Self::Sparse { depth, .. }) = self;
        Panels::build_over(job, indices.len(), depth, matches!(self, Self::Dense { .. }), |first, panel| {
            let indices = &indices[first..indices.len().min(first + PANEL)];
            match self {
                Self::Dense { values, .. } => {
                    let (values, mut rows): (&[W], [&[W]; PANEL]) = (values, [&[]; PANEL]);
                    for (row, &index) in rows.iter_mut().zip(indices) {
                        *row = &values[index as usize * depth..][..depth];
                    }
                    Panels::write_rows(&rows[..indices.len()], panel);
                }
                Self::Sparse { rows, .. } => {
                    for (column, &index) in indices.iter().enumerate() {
                        for &(feature, value) in rows.row(index as usize) {
                            panel[feature as usize][column] = value;
                        }
                    }
                }
            }
            adjust(panel);
        })
    }

    /// Runs the tile on some rows and columns; `finish` gets positions counted from the start of both.
    ///
    /// The columns start at a panel. Sparse rows need a step to which a zero adds nothing.
    #[inline(always)]
    pub fn tiles<S: Simd>(
        &self,
        simd: S,
        step: impl Step<W>,
        rows: Range<usize>,
        panels: &Panels<W>,
        columns: Range<usize>,
        mut finish: impl FnMut(usize, usize, &[Vector<S, W>]),
    ) {
        for start in columns.clone().step_by(PANEL) {
            let (panel, offset) = (panels.panel(start / PANEL), start - columns.start);
            match self {
                &Self::Dense { ref values, depth } if depth > tile::DEEP => {
                    let (values, width) =
                        (&values[rows.start * depth..rows.end * depth], PANEL.min(columns.end - start));
                    let (sums, lanes) = (tile::deep(step, values, panel, width), lanes::<S, W>(simd));
                    for (i, line) in sums.iter().enumerate() {
                        for j in (0..width).step_by(4 * lanes) {
                            let mut vectors = [load(simd, line); 4];
                            for (v, vector) in vectors.iter_mut().enumerate() {
                                *vector = load(simd, &line[j + v * lanes..]);
                            }
                            finish(i, offset + j, &vectors);
                        }
                    }
                }
                &Self::Dense { ref values, depth } => {
                    let values = &values[rows.start * depth..];
                    tile::dense(
                        simd,
                        step,
                        rows.len(),
                        #[inline(always)]
                        |i| &values[i * depth..],
                        panel,
                        columns.end - start,
                        #[inline(always)]
                        |i, j, sums| finish(i, offset + j, sums),
                    );
                }
                Self::Sparse { rows: sparse, .. } => {
                    for i in 0..rows.len() {
                        tile::sparse(
                            simd,
                            step,
                            sparse.row(rows.start + i),
                            panel,
                            #[inline(always)]
                            |j, sums| finish(i, offset + j, sums),
                        );
                    }
                }
            }
        }
    }
}

impl<T: Real> Rows<T> {
    /// The weighted sum of the rows, as one row.
    pub fn combined(&self, weights: &[f64]) -> Self {
        match *self {
            Self::Dense { ref values, depth } => {
                let mut sum = Buffer::small(depth);
                vectorized!(|_| for (row, &weight) in values.chunks_exact(depth).zip(weights) {
                    for (sum, &value) in sum.iter_mut().zip(row) {
                        *sum += T::of(weight) * value;
                    }
                });
                Self::Dense { values: sum, depth }
            }
            Self::Sparse { ref rows, depth } => {
                let scaled =
                    |(row, &weight)| rows.row(row).iter().map(move |&(k, value)| (k, T::of(weight) * value));
                let entries = weights.iter().enumerate().flat_map(scaled);
                // Sorting is for features that far outnumber the non-zeros.
                if depth <= 64 * (0..weights.len()).map(|row| rows.row(row).len()).sum::<usize>() {
                    let mut sum = Buffer::small(depth);
                    let values = &mut *sum;
                    entries.for_each(|(feature, value)| values[feature as usize] += value);
                    return Self::Dense { values: sum, depth };
                }
                let mut entries: Vec<_> = entries.collect();
                entries.sort_by_key(|entry| entry.0);
                let mut sum = SparseRows::default();
                for run in entries.chunk_by(|a, b| a.0 == b.0) {
                    sum.push(run[0].0 as usize, run.iter().map(|entry| entry.1).sum());
                }
                sum.end_row();
                Self::Sparse { rows: sum, depth }
            }
        }
    }
}
