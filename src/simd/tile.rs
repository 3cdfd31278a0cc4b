//! The loop under every product: rows broadcast against a panel of columns, summed in registers.
//!
//! A sum runs over the features in order, whatever the tile's shape, so a pair of samples gives the same
//! bits wherever it stands.

use super::prelude::*;
use super::{Lane, Real, Vector, lanes, load, splat};

/// Samples per panel.
pub const PANEL: usize = 64;
/// Rows per full tile: with four vectors of columns, 24 of 32 registers; with two, 12 of 16.
pub const ROWS: usize = 6;

/// One feature of the samples in a panel.
pub type Line<W> = [W; PANEL];

/// What one feature adds to the sum for a row and a vector of columns.
pub trait Step<W: Lane>: Copy {
    fn add<S: Simd>(
        self,
        simd: S,
        feature: usize,
        sum: Vector<S, W>,
        row: Vector<S, W>,
        column: Vector<S, W>,
    ) -> Vector<S, W>;
}

#[derive(Clone, Copy)]
pub struct Dot;

impl<T: Real> Step<T> for Dot {
    #[inline(always)]
    fn add<S: Simd>(
        self,
        _: S,
        _: usize,
        sum: Vector<S, T>,
        x: Vector<S, T>,
        z: Vector<S, T>,
    ) -> Vector<S, T> {
        T::fma(x, z, sum)
    }
}

#[derive(Clone, Copy)]
pub struct Manhattan;

impl<T: Real> Step<T> for Manhattan {
    #[inline(always)]
    fn add<S: Simd>(
        self,
        _: S,
        _: usize,
        sum: Vector<S, T>,
        x: Vector<S, T>,
        z: Vector<S, T>,
    ) -> Vector<S, T> {
        sum + (x - z).abs()
    }
}

/// Sums `step` over the features for each of `n_rows` rows against the first `width` columns of a panel.
///
/// `finish(row, column, sums)` gets a few adjacent vectors at a time, the first starting at `column`.
/// They may reach past `width`, but not past the panel.
#[inline(always)]
pub fn dense<'a, S: Simd, W: Lane>(
    simd: S,
    step: impl Step<W>,
    n_rows: usize,
    row: impl Fn(usize) -> &'a [W],
    panel: &[Line<W>],
    width: usize,
    finish: impl FnMut(usize, usize, &[Vector<S, W>]),
) {
    let has_32_registers = lanes::<S, f32>(simd) == 16 || cfg!(target_arch = "aarch64");
    if has_32_registers {
        sweep::<S, W, 4>(simd, step, n_rows, row, panel, width, finish);
    } else {
        sweep::<S, W, 2>(simd, step, n_rows, row, panel, width, finish);
    }
}

#[inline(always)]
fn sweep<'a, S: Simd, W: Lane, const VECTORS: usize>(
    simd: S,
    step: impl Step<W>,
    n_rows: usize,
    row: impl Fn(usize) -> &'a [W],
    panel: &[Line<W>],
    width: usize,
    mut finish: impl FnMut(usize, usize, &[Vector<S, W>]),
) {
    let span = VECTORS * lanes::<S, W>(simd);
    for part in 0..(PANEL / span).min(width.div_ceil(span)) {
        let (column, mut first) = (part * span, 0);
        while first + ROWS <= n_rows {
            block::<S, W, ROWS, VECTORS>(simd, step, first, &row, panel, column, &mut finish);
            first += ROWS;
        }
        while first + 2 <= n_rows {
            block::<S, W, 2, VECTORS>(simd, step, first, &row, panel, column, &mut finish);
            first += 2;
        }
        if first < n_rows {
            block::<S, W, 1, VECTORS>(simd, step, first, &row, panel, column, &mut finish);
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the arrays in registers")]
fn block<'a, S: Simd, W: Lane, const R: usize, const VECTORS: usize>(
    simd: S,
    step: impl Step<W>,
    first: usize,
    row: &impl Fn(usize) -> &'a [W],
    panel: &[Line<W>],
    column: usize,
    finish: &mut impl FnMut(usize, usize, &[Vector<S, W>]),
) {
    let zero = splat(simd, W::default());
    let mut rows: [&[W]; R] = [&[]; R];
    for r in 0..R {
        rows[r] = &row(first + r)[..panel.len()];
    }
    let mut sums = [[zero; VECTORS]; R];
    for feature in 0..panel.len() {
        let mut columns = [zero; VECTORS];
        for v in 0..VECTORS {
            columns[v] = load(simd, &panel[feature][column + v * lanes::<S, W>(simd)..]);
        }
        for r in 0..R {
            let value = splat(simd, rows[r][feature]);
            for v in 0..VECTORS {
                sums[r][v] = step.add(simd, feature, sums[r][v], value, columns[v]);
            }
        }
    }
    // Spelled out because a loop around a long `finish` is not unrolled, which sends the sums to memory.
    macro_rules! finish_rows {
        ($($r:literal)*) => {$(
            if let Some(sums) = sums.get($r) {
                finish(first + $r, column, sums);
            }
        )*};
    }
    finish_rows!(0 1 2 3 4 5);
}

/// As [`dense`] for one row given by its non-zeros, for a step to which a zero adds nothing.
///
/// `finish(column, sums)` covers the whole panel.
#[inline(always)]
pub fn sparse<S: Simd, W: Lane>(
    simd: S,
    step: impl Step<W>,
    row: &[(u32, W)],
    panel: &[Line<W>],
    finish: impl FnMut(usize, &[Vector<S, W>]),
) {
    if PANEL / lanes::<S, W>(simd) == 4 {
        gather::<S, W, 4>(simd, step, row, panel, finish);
    } else {
        gather::<S, W, 8>(simd, step, row, panel, finish);
    }
}

#[inline(always)]
fn gather<S: Simd, W: Lane, const VECTORS: usize>(
    simd: S,
    step: impl Step<W>,
    row: &[(u32, W)],
    panel: &[Line<W>],
    mut finish: impl FnMut(usize, &[Vector<S, W>]),
) {
    let lanes = lanes::<S, W>(simd);
    for part in 0..PANEL / (VECTORS * lanes) {
        let column = part * VECTORS * lanes;
        let mut sums = [splat(simd, W::default()); VECTORS];
        for &(feature, value) in row {
            let (line, value) = (&panel[feature as usize], splat(simd, value));
            for (v, sum) in sums.iter_mut().enumerate() {
                *sum = step.add(simd, feature as usize, *sum, value, load(simd, &line[column + v * lanes..]));
            }
        }
        finish(column, &sums);
    }
}

/// Stores adjacent vectors at the start of `out`.
#[inline(always)]
pub fn store_all<S: Simd, V: SimdBase<S>>(vectors: &[V], out: &mut [V::Element]) {
    let out = &mut out[..vectors.len() * V::LEN];
    for (v, vector) in vectors.iter().enumerate() {
        vector.store_slice(&mut out[v * V::LEN..][..V::LEN]);
    }
}
