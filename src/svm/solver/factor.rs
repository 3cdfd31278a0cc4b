//! A Cholesky factor R'R that gains and loses one variable at a time.

use crate::simd::prelude::*;
use crate::simd::{load, store};
use crate::vectorized;

/// Row k holds R[k, k..]: the diagonal first, so that appending a column is a push on every row.
#[derive(Default)]
pub struct Factor {
    rows: Vec<Vec<f64>>,
    /// Right-hand sides that are kept solved: R' solved = the vector whose entries were appended.
    pub solved: [Vec<f64>; 2],
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[f64], right: &[f64]) -> f64 {
    let (lanes, right) = (S::f64s::LEN, &right[..left.len()]);
    let (mut sums, mut start) = ([S::f64s::splat(simd, 0.0); 4], 0);
    while start + 4 * lanes <= left.len() {
        for sum in &mut sums {
            *sum = load(simd, &left[start..]).mul_add(load(simd, &right[start..]), *sum);
            start += lanes;
        }
    }
    while start + lanes <= left.len() {
        sums[0] = load(simd, &left[start..]).mul_add(load(simd, &right[start..]), sums[0]);
        start += lanes;
    }
    let rest: f64 = left[start..].iter().zip(&right[start..]).map(|(x, z)| x * z).sum();
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum() + rest
}

/// Rows of the factor that are applied in one pass over a vector.
const BLOCK: usize = 4;

/// Forward substitution within the triangle at the start of some rows.
#[inline(always)]
fn solve_head(head: &mut [f64], rows: &[Vec<f64>]) {
    for (k, row) in rows.iter().enumerate() {
        head[k] /= row[0];
        for later in k + 1..head.len() {
            head[later] -= head[k] * row[later - k];
        }
    }
}

/// Subtracts from `target` each factor times the end of its row.
#[inline(always)]
fn subtract<S: Simd>(simd: S, target: &mut [f64], factors: &[f64], rows: &[Vec<f64>; BLOCK]) {
    let (lanes, len, mut start) = (S::f64s::LEN, target.len(), 0);
    let terms: [(f64, &[f64]); BLOCK] = std::array::from_fn(|k| (-factors[k], &rows[k][BLOCK - k..][..len]));
    while start + lanes <= len {
        let mut sum = load(simd, &target[start..]);
        for (factor, values) in terms {
            sum = load(simd, &values[start..]).mul_add(factor, sum);
        }
        store(sum, &mut target[start..]);
        start += lanes;
    }
    for at in start..len {
        target[at] += terms.iter().map(|(factor, values)| factor * values[at]).sum::<f64>();
    }
}

impl Factor {
    /// Solves R' x = `vector` in place, for several vectors in one pass over the factor.
    pub fn forward(&self, vectors: &mut [&mut [f64]]) {
        let (len, (blocks, last)) = (self.rows.len(), self.rows.as_chunks::<BLOCK>());
        vectorized!(|simd| {
            for (first, rows) in (0..).step_by(BLOCK).zip(blocks) {
                for vector in vectors.iter_mut() {
                    let (head, rest) = vector[first..len].split_at_mut(BLOCK);
                    solve_head(head, rows);
                    subtract(simd, rest, head, rows);
                }
            }
            for vector in vectors.iter_mut() {
                solve_head(&mut vector[len - last.len()..len], last);
            }
        });
    }

    /// Solves R x = `vector` in place.
    pub fn backward(&self, vector: &mut [f64]) {
        vectorized!(|simd| for (k, row) in self.rows.iter().enumerate().rev() {
            vector[k] = (vector[k] - dot(simd, &row[1..], &vector[k + 1..])) / row[0];
        });
    }

    /// The square of the pivot that a column would get, given its forward solution and its diagonal entry.
    pub fn pivot(&self, column: &[f64], diagonal: f64) -> f64 {
        diagonal - vectorized!(|simd| dot(simd, column, column))
    }

    pub fn last_pivot(&self) -> f64 {
        self.rows.last().map_or(1.0, |row| row[0])
    }

    /// Appends a column, given its forward solution, its squared pivot and its entries of the kept sides.
    pub fn append(&mut self, column: &[f64], squared_pivot: f64, entries: [f64; 2]) {
        let pivot = squared_pivot.sqrt();
        for (solved, entry) in self.solved.iter_mut().zip(entries) {
            let known = vectorized!(|simd| dot(simd, column, solved));
            solved.push((entry - known) / pivot);
        }
        self.rows.iter_mut().zip(column).for_each(|(row, &value)| row.push(value));
        self.rows.push(vec![pivot]);
    }

    /// Removes a variable, rotating its row into those below it.
    pub fn remove(&mut self, position: usize) {
        for (k, row) in self.rows[..position].iter_mut().enumerate() {
            row.remove(position - k);
        }
        let mut spare = self.rows.remove(position);
        let mut spare_solved = self.solved.each_mut().map(|solved| solved.remove(position));
        vectorized!(|_| for (offset, row) in self.rows[position..].iter_mut().enumerate() {
            let spare = &mut spare[offset + 1..];
            let length = (row[0] * row[0] + spare[0] * spare[0]).sqrt();
            let (cos, sin) = (row[0] / length, spare[0] / length);
            let rotate = |kept: &mut f64, spare: &mut f64| {
                (*kept, *spare) = (cos * *kept + sin * *spare, cos * *spare - sin * *kept)
            };
            for (kept, spare) in row.iter_mut().zip(spare) {
                rotate(kept, spare);
            }
            for (solved, spare) in self.solved.iter_mut().zip(&mut spare_solved) {
                rotate(&mut solved[position + offset], spare);
            }
        });
    }
}
