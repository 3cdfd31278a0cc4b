//! K(X, X) @ V from the lower triangle alone, for iterative eigensolvers.
//!
//! Each square tile serves two blocks of the result. Round r takes the tiles (i, j) with i + j = r modulo
//! the number of blocks, so a round touches each block once and the sums have one order for any threads.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, Axis};

use super::evaluator::{ColumnSide, Evaluator, Plan, RowSide};
use super::leaf::Window;
use super::{Kernel, pieces};
use crate::matrix::{Buffer, Samples, Storage};
use crate::runtime::{Error, Job, Result};
use crate::simd::prelude::*;
use crate::simd::{Real, lanes, load, splat, store};
use crate::{ensure, vectorized};

/// A tile of this side stays in the second-level cache between its two products.
const SIDE: usize = 192;
/// Vectors are multiplied in groups of this many.
const GROUP: usize = 16;
/// Cheaper values are computed again sooner than they are stored and read back.
const STORED_COST: usize = 24;

type Line = [f64; GROUP];

struct Source {
    evaluator: Evaluator<f64>,
    rows: RowSide<f64>,
    columns: ColumnSide<f64>,
}

pub struct Triangle {
    tiling: Tiling,
    /// The first tiles, row by row.
    stored: Buffer<f64>,
    /// Computes the others.
    source: Option<Source>,
}

#[derive(Clone, Copy)]
struct Tiling {
    size: usize,
    side: usize,
}

impl Tiling {
    fn n_blocks(self) -> usize {
        self.size.div_ceil(self.side)
    }

    fn n_tiles(self) -> usize {
        self.n_blocks() * (self.n_blocks() + 1) / 2
    }

    fn area(self) -> usize {
        self.side * self.side
    }

    fn span(self, block: usize) -> Range<usize> {
        block * self.side..self.size.min((block + 1) * self.side)
    }

    fn store(
        self,
        job: Job,
        n_tiles: usize,
        fill: impl Fn(usize, usize, &mut [f64]) + Sync,
    ) -> Result<Buffer<f64>> {
        let mut stored = Buffer::zeroed(n_tiles * self.area())?;
        let tiles = (0..self.n_blocks()).flat_map(|i| (0..=i).map(move |j| (i, j)));
        job.for_each(tiles.zip(stored.chunks_mut(self.area())), |((i, j), tile)| {
            fill(i, j, tile);
            Ok(())
        })?;
        Ok(stored)
    }
}

impl Source {
    fn fill(&self, tiling: Tiling, i: usize, j: usize, tile: &mut [f64]) {
        let (height, stride) = (self.evaluator.height(), tiling.side);
        for (rows, out) in pieces(tiling.span(i), height).zip(tile.chunks_mut(height * stride)) {
            self.evaluator.fill(
                &self.rows,
                &self.columns,
                Window { rows, columns: tiling.span(j), out, stride },
            );
        }
    }
}

impl Triangle {
    /// Keeps up to `cache_bytes` of tiles, if that saves a good part of the work.
    pub fn of_kernel(job: Job, kernel: &Kernel, samples: Samples, cache_bytes: usize) -> Result<Self> {
        kernel.check(job, samples, "X")?;
        let (plan, indices) = (Plan::new(job, kernel, samples)?, job.indices(samples.n_rows())?);
        let evaluator = plan.evaluator::<f64>(plan.with_itself());
        let rows = evaluator.encode(job, samples, &indices)?;
        let tiling = Tiling { size: indices.len(), side: evaluator.strip(SIDE) };
        let affordable = tiling.n_tiles().min(cache_bytes / (size_of::<f64>() * tiling.area()));
        let pays = evaluator.cost() >= STORED_COST && 8 * affordable >= tiling.n_tiles();
        let source = Source { columns: evaluator.pack(job, &rows, &indices)?, evaluator, rows };
        let stored = tiling
            .store(job, if pays { affordable } else { 0 }, |i, j, tile| source.fill(tiling, i, j, tile))?;
        Ok(Self { tiling, stored, source: Some(source) })
    }

    /// The symmetric part of a dense square matrix.
    pub fn of_matrix(job: Job, matrix: Samples) -> Result<Self> {
        ensure!(matrix.n_rows() == matrix.n_features(), "the matrix must be square");
        let tiling = Tiling { size: matrix.n_rows(), side: SIDE };
        let stored = match (matrix.storage::<f32>(), matrix.storage::<f64>()) {
            (Some(Storage::Dense(values)), _) => symmetric_part(job, tiling, values),
            (_, Some(Storage::Dense(values))) => symmetric_part(job, tiling, values),
            _ => Err(Error::Invalid("the matrix must be dense".into())),
        }?;
        Ok(Self { tiling, stored, source: None })
    }

    pub fn size(&self) -> usize {
        self.tiling.size
    }

    /// The mean number of multiply-adds that a product spends on computing one value of the matrix.
    pub fn cost(&self) -> f64 {
        let stored = (self.stored.len() / self.tiling.area()) as f64 / self.tiling.n_tiles() as f64;
        self.source.as_ref().map_or(0.0, |source| source.evaluator.cost() as f64 * (1.0 - stored))
    }

    /// Multiplies the matrix into each row of `vectors`. `out` has the same shape.
    pub fn multiply(&self, job: Job, vectors: ArrayView2<f64>, mut out: ArrayViewMut2<f64>) -> Result<()> {
        let Tiling { size, side } = self.tiling;
        ensure!(vectors.ncols() == size && vectors.nrows() > 0, "the vectors do not match the matrix");
        // Both sides are laid out as [block][group][sample][vector].
        let (n_blocks, block_len) = (self.tiling.n_blocks(), vectors.nrows().div_ceil(GROUP) * side * GROUP);
        let start = |vector: usize| vector / GROUP * side * GROUP + vector % GROUP;
        let mut input = Buffer::zeroed(n_blocks * block_len)?;
        let mut sums = Buffer::zeroed(n_blocks * block_len)?;
        job.for_each(
            vectors.axis_chunks_iter(Axis(1), side).zip(input.chunks_mut(block_len)),
            |(given, block)| {
                for (vector, values) in given.rows().into_iter().enumerate() {
                    block[start(vector)..]
                        .iter_mut()
                        .step_by(GROUP)
                        .zip(values)
                        .for_each(|(to, from)| *to = *from);
                }
                Ok(())
            },
        )?;
        let inputs: Vec<&[f64]> = input.chunks(block_len).collect();
        for round in 0..n_blocks {
            let mut blocks: Vec<_> = sums.chunks_mut(block_len).map(Some).collect();
            let tiles = (0..n_blocks).map(|i| (i, (round + n_blocks - i) % n_blocks)).filter(|(i, j)| j <= i);
            let tasks = tiles.map(|(i, j)| (i, j, blocks[i].take(), blocks[j].take()));
            job.for_each_with(tasks, Buffer::default, |scratch, (i, j, row_sums, column_sums)| {
                let tile = self.tile(i, j, scratch)?;
                if let Some(sums) = row_sums {
                    add_product::<false>(tile, side, self.tiling.span(j).len(), inputs[j], sums);
                }
                if let Some(sums) = column_sums {
                    add_product::<true>(tile, side, self.tiling.span(i).len(), inputs[i], sums);
                }
                Ok(())
            })?;
        }
        job.for_each(
            out.axis_chunks_iter_mut(Axis(1), side).zip(sums.chunks(block_len)),
            |(mut out, block)| {
                for (vector, values) in out.rows_mut().into_iter().enumerate() {
                    block[start(vector)..]
                        .iter()
                        .step_by(GROUP)
                        .zip(values)
                        .for_each(|(from, to)| *to = *from);
                }
                Ok(())
            },
        )
    }

    fn tile<'a>(&'a self, i: usize, j: usize, scratch: &'a mut Buffer<f64>) -> Result<&'a [f64]> {
        let area = self.tiling.area();
        let start = (i * (i + 1) / 2 + j) * area;
        match &self.source {
            Some(source) if start >= self.stored.len() => {
                let tile = scratch.at_least(area)?;
                source.fill(self.tiling, i, j, tile);
                Ok(tile)
            }
            _ => Ok(&self.stored[start..][..area]),
        }
    }
}

fn symmetric_part<T: Real>(job: Job, tiling: Tiling, values: &[T]) -> Result<Buffer<f64>> {
    let at = |row: usize, column: usize| values[row * tiling.size + column].widen();
    tiling.store(job, tiling.n_tiles(), |i, j, tile| {
        for (row, line) in tiling.span(i).zip(tile.chunks_mut(tiling.side)) {
            for (column, value) in tiling.span(j).zip(line) {
                *value = at(row, column).midpoint(at(column, row));
            }
        }
    })
}

/// Adds the product of the tile, or of its transpose, with the first `depth` samples of each group.
/// What lies past the matrix's edge reaches only the sums past that edge.
fn add_product<const TRANSPOSED: bool>(
    tile: &[f64],
    side: usize,
    depth: usize,
    input: &[f64],
    sums: &mut [f64],
) {
    let (input, sums): (&[Line], &mut [Line]) = (input.as_chunks().0, sums.as_chunks_mut().0);
    vectorized!(|simd| for (input, sums) in input.chunks(side).zip(sums.chunks_mut(side)) {
        if lanes::<_, f64>(simd) == 8 || cfg!(target_arch = "aarch64") {
            sweep::<_, 8, TRANSPOSED>(simd, tile, side, &input[..depth], sums);
        } else {
            sweep::<_, 4, TRANSPOSED>(simd, tile, side, &input[..depth], sums);
        }
    });
}

/// Holds `R` samples' sums for two vector registers of the group at a time.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the arrays in registers")]
fn sweep<S: Simd, const R: usize, const TRANSPOSED: bool>(
    simd: S,
    tile: &[f64],
    side: usize,
    input: &[Line],
    sums: &mut [Line],
) {
    let lanes = lanes::<S, f64>(simd);
    for (part, sums) in sums.as_chunks_mut::<R>().0.iter_mut().enumerate() {
        let mut rows: [&[f64]; R] = [&[]; R];
        for r in 0..R {
            rows[r] = &tile[(part * R + r) * side..][..input.len()];
        }
        for pair in 0..GROUP / (2 * lanes) {
            let offsets = [2 * pair * lanes, (2 * pair + 1) * lanes];
            let mut totals = [[splat(simd, 0.0_f64); 2]; R];
            for k in 0..input.len() {
                let line = [load(simd, &input[k][offsets[0]..]), load(simd, &input[k][offsets[1]..])];
                let across = if TRANSPOSED { &tile[k * side + part * R..][..R] } else { &[] };
                for r in 0..R {
                    let value = splat(simd, if TRANSPOSED { across[r] } else { rows[r][k] });
                    for v in 0..2 {
                        totals[r][v] = f64::fma::<S>(value, line[v], totals[r][v]);
                    }
                }
            }
            for r in 0..R {
                for v in 0..2 {
                    let sum = &mut sums[r][offsets[v]..];
                    store(load(simd, sum) + totals[r][v], sum);
                }
            }
        }
    }
}
