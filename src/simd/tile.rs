//! The loop under every product: rows broadcast against a panel of columns, summed in registers.
//!
//! A sum runs over the features in order, whatever the tile's shape, so a pair of samples gives the same
//! bits wherever it stands.

use super::prelude::*;
use super::{Lane, Real, Vector, lanes, load, splat, store};
use crate::vectorized;

/// Samples per panel.
pub const PANEL: usize = 64;
/// Rows per full tile: with four vectors of columns, 24 of 32 registers; with two, 12 of 16.
pub const ROWS: usize = 6;

/// More features than this are summed in layers.
pub const DEEP: usize = 1024;
pub const LAYER: usize = 512;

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
    if has_32_registers(simd) {
        sweep::<S, W, 4>(simd, step, n_rows, row, panel, width, finish);
    } else {
        sweep::<S, W, 2>(simd, step, n_rows, row, panel, width, finish);
    }
}

/// The sums of [`dense`] for consecutive rows of more than [`DEEP`] features, a line per row.
///
/// They are formed a layer of features at a time, which stays in the second-level cache while all rows pass
/// over it. Adding up layers also rounds less than one long sum.
pub fn deep<W: Lane>(step: impl Step<W>, rows: &[W], panel: &[Line<W>], width: usize) -> Vec<Line<W>> {
    let depth = panel.len();
    let mut totals = vec![[W::default(); PANEL]; rows.len() / depth];
    vectorized!(|simd| for (first, layer) in (0..).step_by(LAYER).zip(panel.chunks(LAYER)) {
        dense(
            simd,
            Later(first, step),
            totals.len(),
            #[inline(always)]
            |i| &rows[i * depth + first..],
            layer,
            width,
            #[inline(always)]
            |i, j, sums| {
                let lanes = lanes::<_, W>(simd);
                for (totals, &sum) in totals[i][j..].chunks_exact_mut(lanes).zip(sums) {
                    store(load(simd, totals) + sum, totals);
                }
            },
        );
    });
    totals
}

/// The error of a dense sum of this many terms, in roundings, if it grows with the root of their number.
pub fn growth(depth: usize) -> f64 {
    if depth > DEEP {
        (LAYER as f64).sqrt() + (depth as f64 / LAYER as f64).sqrt()
    } else {
        (depth as f64).sqrt()
    }
}

/// A step whose features are counted from some later one.
#[derive(Clone, Copy)]
struct Later<Inner>(usize, Inner);

impl<W: Lane, Inner: Step<W>> Step<W> for Later<Inner> {
    #[inline(always)]
    fn add<S: Simd>(
        self,
        simd: S,
        feature: usize,
        sum: Vector<S, W>,
        x: Vector<S, W>,
        z: Vector<S, W>,
    ) -> Vector<S, W> {
        self.1.add(simd, self.0 + feature, sum, x, z)
    }
}

#[inline(always)]
pub fn has_32_registers<S: Simd>(simd: S) -> bool {
    lanes::<S, f32>(simd) == 16 || cfg!(target_arch = "aarch64")
}

/// Evaluates `$block` for tiles that cover `$n_rows` rows, each of `$R` rows starting at `$first`.
macro_rules! cover_rows {
    ($n_rows:expr, |$first:ident, $R:ident| $block:expr) => {
        let mut $first = 0;
        while $first + ROWS <= $n_rows {
            const $R: usize = ROWS;
            $block;
            $first += $R;
        }
        while $first + 2 <= $n_rows {
            const $R: usize = 2;
            $block;
            $first += $R;
        }
        if $first < $n_rows {
            const $R: usize = 1;
            $block;
        }
    };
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
        let column = part * span;
        cover_rows!(n_rows, |first, R| {
            let rows = first_values::<W, R>(first, &row, panel.len());
            block::<S, W, R, VECTORS>(
                simd,
                step,
                [first, column, panel.len()],
                #[inline(always)]
                |r, feature| rows[r][feature],
                #[inline(always)]
                |feature| &panel[feature][column..],
                &mut finish,
            )
        });
    }
}

/// A matrix whose row i starts at `values[i * stride]`.
#[derive(Clone, Copy)]
pub struct Strided<'a, W> {
    pub values: &'a [W],
    pub stride: usize,
}

/// The product of `left`, or of its transpose, and `right`, both read in place.
///
/// `finish` is as in [`dense`]. The tile narrows to fit `width`, which it rounds up to whole vectors.
#[inline(always)]
pub fn product<S: Simd, T: Real, const TRANSPOSED: bool>(
    simd: S,
    left: Strided<T>,
    right: Strided<T>,
    [n_rows, depth, width]: [usize; 3],
    mut finish: impl FnMut(usize, usize, &[Vector<S, T>]),
) {
    let (lanes, mut column) = (lanes::<S, T>(simd), 0);
    while column < width {
        let shape = [n_rows, column, depth];
        column += match (width - column).div_ceil(lanes) {
            1 => strip::<S, T, TRANSPOSED, 1>(simd, left, right, shape, &mut finish),
            // Five go as three and two, since a single vector leaves the multipliers waiting.
            3 | 5 if has_32_registers(simd) => {
                strip::<S, T, TRANSPOSED, 3>(simd, left, right, shape, &mut finish)
            }
            4.. if has_32_registers(simd) => {
                strip::<S, T, TRANSPOSED, 4>(simd, left, right, shape, &mut finish)
            }
            _ => strip::<S, T, TRANSPOSED, 2>(simd, left, right, shape, &mut finish),
        };
    }
}

/// Returns the number of columns done.
#[inline(always)]
fn strip<S: Simd, T: Real, const TRANSPOSED: bool, const VECTORS: usize>(
    simd: S,
    left: Strided<T>,
    right: Strided<T>,
    [n_rows, column, depth]: [usize; 3],
    finish: &mut impl FnMut(usize, usize, &[Vector<S, T>]),
) -> usize {
    let span = VECTORS * lanes::<S, T>(simd);
    cover_rows!(n_rows, |first, R| {
        let rows = match TRANSPOSED {
            true => [&[][..]; R],
            false => first_values::<T, R>(first, &|i| &left.values[i * left.stride..], depth),
        };
        block::<S, T, R, VECTORS>(
            simd,
            Dot,
            [first, column, depth],
            #[inline(always)]
            |r, k| if TRANSPOSED { left.values[k * left.stride + first..][..R][r] } else { rows[r][k] },
            #[inline(always)]
            |k| &right.values[k * right.stride + column..][..span],
            finish,
        )
    });
    span
}

/// `R` rows cut to one length, which spares the inner loop its bounds checks.
#[inline(always)]
fn first_values<'a, W, const R: usize>(
    first: usize,
    row: &impl Fn(usize) -> &'a [W],
    depth: usize,
) -> [&'a [W]; R] {
    let mut rows: [&[W]; R] = [&[]; R];
    for (r, values) in rows.iter_mut().enumerate() {
        *values = &row(first + r)[..depth];
    }
    rows
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the arrays in registers")]
fn block<'a, S: Simd, W: Lane, const R: usize, const VECTORS: usize>(
    simd: S,
    step: impl Step<W>,
    [first, column, depth]: [usize; 3],
    value: impl Fn(usize, usize) -> W,
    line: impl Fn(usize) -> &'a [W],
    finish: &mut impl FnMut(usize, usize, &[Vector<S, W>]),
) {
    let zero = splat(simd, W::default());
    let mut sums = [[zero; VECTORS]; R];
    for feature in 0..depth {
        let (line, mut columns) = (line(feature), [zero; VECTORS]);
        for v in 0..VECTORS {
            columns[v] = load(simd, &line[v * lanes::<S, W>(simd)..]);
        }
        for r in 0..R {
            let value = splat(simd, value(r, feature));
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
