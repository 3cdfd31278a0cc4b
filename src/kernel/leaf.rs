//! Fills a block with one leaf's values: the tile's sums, then the leaf's function of them.

use std::f64::consts::LOG2_E;
use std::ops::Range;

use super::encoding::{Encoded, Frame, Layout, Values};
use super::function::{Leaf, Measure};
use super::overlap::{Distance, Overlaps};
use crate::matrix::{Buffer, Panels, Postings, Rows};
use crate::runtime::{Job, Result};
use crate::simd::math::{exp2, exp2_each, exp2_minus_one, tanh};
use crate::simd::prelude::*;
use crate::simd::tile::{Dot, Manhattan, PANEL, Step, has_32_registers, store_all};
use crate::simd::{DotBytes, DotPairs, Real, Vector, lanes, load, splat, store};
use crate::vectorized;

/// The column side of a block.
pub struct Packed<T> {
    form: Form<T>,
    terms: Buffer<T>,
}

enum Form<T> {
    Floats(Panels<T>),
    /// Levels less 128, since one side of the instruction is signed.
    Bytes(Panels<i32>),
    Pairs(Panels<i32>),
    Postings(Postings<T>),
    /// Wide samples under a measure to which a lone non-zero contributes.
    Overlaps(Overlaps<T>),
}

/// Some rows and columns of a matrix, and where their values go: a row every `stride` values.
///
/// The columns are a whole strip. Each row may be written up to the end of its last panel.
pub struct Window<'a, T> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub out: &'a mut [T],
    pub stride: usize,
}

impl<T> Window<'_, T> {
    /// Each row's number and values, padding included.
    #[inline(always)]
    pub fn lines(&mut self) -> impl Iterator<Item = (usize, &mut [T])> {
        let width = self.columns.len().next_multiple_of(PANEL);
        self.rows.clone().zip(self.out.chunks_mut(self.stride).map(move |line| &mut line[..width]))
    }
}

#[derive(Clone, Copy)]
struct SquaredDifference<'a>(Option<&'a [f64]>);

impl<T: Real> Step<T> for SquaredDifference<'_> {
    #[inline(always)]
    fn add<S: Simd>(
        self,
        _: S,
        feature: usize,
        sum: Vector<S, T>,
        x: Vector<S, T>,
        z: Vector<S, T>,
    ) -> Vector<S, T> {
        T::fma((x - z) * T::of(self.0.map_or(1.0, |weights| weights[feature])), x - z, sum)
    }
}

#[derive(Clone, Copy)]
struct ChiSquared;

impl<T: Real> Step<T> for ChiSquared {
    #[inline(always)]
    fn add<S: Simd>(
        self,
        _: S,
        _: usize,
        sum: Vector<S, T>,
        x: Vector<S, T>,
        z: Vector<S, T>,
    ) -> Vector<S, T> {
        T::fma(T::divide(x - z, (x + z).max(T::min_positive_value())), x - z, sum)
    }
}

impl Frame {
    pub fn pack<T: Real>(&self, job: Job, encoded: &Encoded<T>, indices: &[u32]) -> Result<Packed<T>> {
        let form = match (&encoded.values, self.layout) {
            (Values::Floats(Rows::Sparse { rows, depth }), Layout::Wide) if self.measure == Measure::Dot => {
                Form::Postings(Postings::new(job, indices.len(), [self.common.len(), *depth], |j| {
                    rows.row(indices[j] as usize)
                })?)
            }
            (Values::Floats(Rows::Sparse { rows, depth }), Layout::Wide) => {
                Form::Overlaps(Overlaps::new(job, self.distance(), rows.select(indices), *depth)?)
            }
            (Values::Floats(rows), _) => Form::Floats(rows.pack(job, indices, |_| ())?),
            (Values::Pairs(rows), _) => Form::Pairs(rows.pack(job, indices, |_| ())?),
            (Values::Bytes(rows, _), _) => Form::Bytes(rows.pack(job, indices, |panel| {
                panel.as_flattened_mut().iter_mut().for_each(|word| *word ^= i32::from_ne_bytes([128; 4]));
            })?),
        };
        let mut terms = Buffer::zeroed(indices.len().next_multiple_of(PANEL))?;
        job.update(&mut terms[..indices.len()], |column, term| {
            *term = encoded.terms[indices[column] as usize]
        })?;
        Ok(Packed { form, terms })
    }

    /// The factor on a distance in the leaf's exponent, to base 2.
    #[inline(always)]
    fn rate(&self) -> f64 {
        match self.leaf {
            Leaf::Rbf { gamma, .. } | Leaf::Laplacian { gamma } | Leaf::Chi2 { gamma } => gamma * LOG2_E,
            _ => 1.0,
        }
    }

    /// What a sample's squared norm contributes to the leaf's function.
    #[inline(always)]
    pub fn term(&self, norm: f64) -> f64 {
        match self.leaf {
            Leaf::Rbf { .. } | Leaf::Kmod { .. } if self.measure == Measure::Dot => -self.rate() * norm,
            Leaf::Cosine if norm > 0.0 => norm.sqrt().recip(),
            Leaf::Tanimoto => norm,
            _ => 0.0,
        }
    }

    pub fn fill<T: Real>(&self, rows: &Encoded<T>, columns: &Packed<T>, window: &mut Window<T>) {
        if let (Leaf::Local(locality), Values::Floats(Rows::Dense { values, .. }), Form::Floats(panels)) =
            (&self.leaf, &rows.values, &columns.form)
        {
            return locality.fill(values, panels, window);
        }
        let unit =
            if let Layout::Bytes { lattice, .. } = self.layout { lattice.step * lattice.step } else { 1.0 };
        let decay =
            self.decay(unit, &rows.terms[window.rows.start..], &columns.terms[window.columns.start..]);
        // Each fused kernel is compiled for every layout, so only the one that nearly everybody uses is.
        // Sixteen registers cannot hold both the sums and enough powers to hide their latency.
        let fused = matches!(self.leaf, Leaf::Rbf { .. })
            && self.measure == Measure::Dot
            && vectorized!(|simd| has_32_registers(simd));
        match (&rows.values, &columns.form) {
            (Values::Floats(rows), Form::Floats(panels)) if fused => {
                return float_sums(Dot, decay, rows, panels, window);
            }
            (Values::Bytes(rows, sums), Form::Bytes(panels)) if fused => {
                return whole_sums(DotBytes, decay, rows, Some(sums), panels, window);
            }
            (Values::Pairs(rows), Form::Pairs(panels)) if fused => {
                return whole_sums(DotPairs, decay, rows, None, panels, window);
            }
            (Values::Floats(rows), Form::Floats(panels)) => match self.measure {
                Measure::Dot => float_sums(Dot, Unchanged, rows, panels, window),
                // Only float64 takes direct differences, and the test spares compiling them twice.
                Measure::SquaredDistance if const { size_of::<T>() == 8 } => {
                    float_sums(SquaredDifference(self.leaf.weights()), Unchanged, rows, panels, window);
                }
                Measure::Manhattan => float_sums(Manhattan, Unchanged, rows, panels, window),
                _ => float_sums(ChiSquared, Unchanged, rows, panels, window),
            },
            (Values::Bytes(rows, sums), Form::Bytes(panels)) => {
                whole_sums(DotBytes, Unchanged, rows, Some(sums), panels, window);
            }
            (Values::Pairs(rows), Form::Pairs(panels)) => {
                whole_sums(DotPairs, Unchanged, rows, None, panels, window)
            }
            (Values::Floats(Rows::Sparse { rows, .. }), Form::Postings(postings)) => {
                postings.dots((rows, window.rows.clone()), window.columns.clone(), window.out, window.stride);
            }
            (&Values::Floats(Rows::Dense { ref values, depth }), Form::Postings(postings)) => {
                let columns = window.columns.clone();
                for (row, line) in window.lines() {
                    postings.dense_dots(&values[row * depth..][..depth], columns.clone(), line);
                }
            }
            (Values::Floats(Rows::Sparse { rows, .. }), Form::Overlaps(overlaps)) => {
                overlaps.fill(self.distance(), rows, window);
            }
            _ => unreachable!("one frame encodes both sides"),
        }
        self.apply(decay, unit, window);
    }

    fn decay<'a, T: Real>(&self, unit: f64, row_terms: &'a [T], column_terms: &'a [T]) -> Decay<'a, T> {
        let slope = T::of(self.rate() * if self.measure == Measure::Dot { 2.0 * unit } else { -1.0 });
        Decay { slope, row_terms, column_terms }
    }

    /// Turns dot products of floats into the leaf's values, given the squared norms of the rows and the columns.
    pub(super) fn finish<T: Real>(&self, norms: &[Vec<f64>; 2], window: &mut Window<T>) {
        let [rows, mut columns] =
            norms.each_ref().map(|norms| Vec::from_iter(norms.iter().map(|&norm| T::of(self.term(norm)))));
        columns.resize(window.stride, T::zero());
        self.apply(self.decay(1.0, &rows, &columns), 1.0, window);
    }

    fn apply<T: Real>(&self, decay: Decay<T>, unit: f64, window: &mut Window<T>) {
        vectorized!(|simd| self.apply_function(simd, decay, unit, window));
    }

    fn distance(&self) -> Distance<'_> {
        Distance(self.measure, self.leaf.weights())
    }

    #[inline(always)]
    fn apply_function<S: Simd, T: Real>(&self, simd: S, decay: Decay<T>, unit: f64, window: &mut Window<T>) {
        let (zero, one) = (splat(simd, T::zero()), splat(simd, T::one()));
        macro_rules! constant {
            ($value:expr) => {
                splat(simd, T::of($value))
            };
        }
        macro_rules! map {
            (|$sum:ident, $row:pat_param, $column:pat_param| $value:expr) => {
                for ((_, line), &row_term) in window.lines().zip(decay.row_terms) {
                    let $row = splat(simd, row_term);
                    let lanes = lanes::<S, T>(simd);
                    for (out, terms) in
                        line.chunks_exact_mut(lanes).zip(decay.column_terms.chunks_exact(lanes))
                    {
                        let ($sum, $column) = (load(simd, out), load(simd, terms));
                        store($value, out);
                    }
                }
            };
        }
        match self.leaf {
            Leaf::Local(_) => {}
            Leaf::Linear if unit == 1.0 => {}
            Leaf::Linear | Leaf::AdditiveChi2 => {
                let factor = constant!(if self.measure == Measure::Dot { unit } else { -1.0 });
                map!(|sum, _, _| sum * factor);
            }
            Leaf::Rbf { .. } | Leaf::Laplacian { .. } | Leaf::Chi2 { .. } => {
                let lanes = lanes::<S, T>(simd);
                for ((_, line), &row) in window.lines().zip(decay.row_terms) {
                    let terms = decay.column_terms.chunks_exact(4 * lanes);
                    for (out, terms) in line.chunks_exact_mut(4 * lanes).zip(terms) {
                        let mut exponents = [zero; 4];
                        for (v, exponent) in exponents.iter_mut().enumerate() {
                            let (sum, column) =
                                (load(simd, &out[v * lanes..]), load(simd, &terms[v * lanes..]));
                            *exponent = decay.exponent(simd, sum, splat(simd, row), column);
                        }
                        store_all(&exp2_each::<S, T, 4>(simd, exponents), out);
                    }
                }
            }
            Leaf::Kmod { gamma, sigma } => {
                // With u = gamma / (r^2 + sigma^2): exp(u - u0) expm1(-u) / expm1(-u0), which cannot overflow.
                let (width, peak) = (sigma * sigma, gamma / (sigma * sigma));
                let (rate, scale) = (constant!(-peak * LOG2_E), constant!((-peak).exp_m1().recip()));
                let (inverse_width, far) = (constant!(-width.recip()), splat(simd, T::max_value().sqrt()));
                map!(|sum, row, column| {
                    let ratio = far.min(decay.exponent(simd, sum, row, column) * inverse_width);
                    let exponent = T::divide(rate, ratio + one);
                    exp2::<S, T>(simd, exponent * ratio) * exp2_minus_one::<S, T>(simd, exponent) * scale
                });
            }
            Leaf::Sigmoid { gamma, coef0 } => {
                let (gamma, coef0) = (constant!(gamma * unit), constant!(coef0));
                map!(|sum, _, _| tanh::<S, T>(simd, T::fma(sum, gamma, coef0)));
            }
            Leaf::Polynomial { gamma, coef0, degree } => {
                let (gamma, coef0) = (constant!(gamma * unit), constant!(coef0));
                let whole = degree as u32;
                if f64::from(whole) == degree {
                    map!(|sum, _, _| power(T::fma(sum, gamma, coef0), whole, one));
                } else {
                    map!(|sum, _, _| T::fma(sum, gamma, coef0));
                    let values = window.lines().flat_map(|(_, line)| line);
                    values.for_each(|value| *value = value.powf(T::of(degree)));
                }
            }
            Leaf::Cosine => map!(|sum, row, column| sum * constant!(unit) * (row * column)),
            Leaf::Tanimoto => map!(|sum, row, column| {
                let dot = sum * constant!(unit);
                (row + column).simd_eq(zero).select(one, T::divide(dot, row + column - dot))
            }),
        }
    }
}

#[inline(always)]
pub(super) fn power<V: Copy + std::ops::Mul<Output = V>>(base: V, exponent: u32, one: V) -> V {
    match exponent {
        2 => base * base,
        3 => base * base * base,
        _ => {
            let mut result = one;
            for bit in (0..u32::BITS - exponent.leading_zeros()).rev() {
                result = if exponent >> bit & 1 == 1 { result * result * base } else { result * result };
            }
            result
        }
    }
}

/// What is done to a vector of sums while it is still in a register.
trait Finish<T: Real>: Copy {
    fn apply<S: Simd>(self, simd: S, sums: Vector<S, T>, row: usize, column: usize) -> Vector<S, T>;
}

#[derive(Clone, Copy)]
struct Unchanged;

impl<T: Real> Finish<T> for Unchanged {
    #[inline(always)]
    fn apply<S: Simd>(self, _: S, sums: Vector<S, T>, _: usize, _: usize) -> Vector<S, T> {
        sums
    }
}

/// 2 to the power of minus a distance. Rows and columns count from the window's corner.
#[derive(Clone, Copy)]
struct Decay<'a, T> {
    slope: T,
    row_terms: &'a [T],
    column_terms: &'a [T],
}

impl<T: Real> Decay<'_, T> {
    /// Minus the rate times the distance, which rounding could leave above zero.
    #[inline(always)]
    fn exponent<S: Simd>(
        self,
        simd: S,
        sums: Vector<S, T>,
        row: Vector<S, T>,
        column: Vector<S, T>,
    ) -> Vector<S, T> {
        splat(simd, T::zero()).min(T::fma(sums, splat(simd, self.slope), row + column))
    }
}

impl<T: Real> Finish<T> for Decay<'_, T> {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, sums: Vector<S, T>, row: usize, column: usize) -> Vector<S, T> {
        let (row, column) = (splat(simd, self.row_terms[row]), load(simd, &self.column_terms[column..]));
        exp2_each::<S, T, 1>(simd, [self.exponent(simd, sums, row, column)])[0]
    }
}

impl<T: Real> Encoded<T> {
    /// Adds plain dot products of floats to the window.
    pub(super) fn add_dots(&self, columns: &Packed<T>, window: Window<T>) {
        let (Values::Floats(rows), Form::Floats(panels)) = (&self.values, &columns.form) else {
            unreachable!("only dense floats come in slabs")
        };
        let Window { out, stride, .. } = window;
        vectorized!(|simd| rows.tiles(
            simd,
            Dot,
            window.rows.clone(),
            panels,
            window.columns.clone(),
            #[inline(always)]
            move |i, j, sums| {
                for (out, &sum) in out[i * stride + j..].chunks_exact_mut(lanes::<_, T>(simd)).zip(sums) {
                    store(load(simd, out) + sum, out);
                }
            }
        ));
    }
}

/// Dot products, or squared distances from direct differences.
pub(super) fn plain_sums(rows: &Rows<f64>, panels: &Panels<f64>, distances: bool, window: &mut Window<f64>) {
    if distances {
        float_sums(SquaredDifference(None), Unchanged, rows, panels, window);
    } else {
        float_sums(Dot, Unchanged, rows, panels, window);
    }
}

fn float_sums<T: Real>(
    step: impl Step<T>,
    finish: impl Finish<T>,
    rows: &Rows<T>,
    panels: &Panels<T>,
    window: &mut Window<T>,
) {
    let (stride, out) = (window.stride, &mut *window.out);
    vectorized!(|simd| rows.tiles(
        simd,
        step,
        window.rows.clone(),
        panels,
        window.columns.clone(),
        #[inline(always)]
        move |i, j, sums| {
            let lanes = lanes::<_, T>(simd);
            let out = &mut out[i * stride + j..][..sums.len() * lanes];
            for (v, &sum) in sums.iter().enumerate() {
                store(finish.apply(simd, sum, i, j + v * lanes), &mut out[v * lanes..]);
            }
        }
    ));
}

/// The rows' sums of levels make up for what was subtracted from the panels.
fn whole_sums<T: Real>(
    step: impl Step<i32>,
    finish: impl Finish<T>,
    rows: &Rows<i32>,
    level_sums: Option<&[i32]>,
    panels: &Panels<i32>,
    window: &mut Window<T>,
) {
    let (stride, out) = (window.stride, &mut *window.out);
    let level_sums = level_sums.map(|sums| &sums[window.rows.start..]);
    vectorized!(|simd| rows.tiles(
        simd,
        step,
        window.rows.clone(),
        panels,
        window.columns.clone(),
        #[inline(always)]
        move |i, j, sums| {
            let (lanes, float_lanes, correction) =
                (lanes::<_, i32>(simd), lanes::<_, T>(simd), level_sums.map_or(0, |sums| 128 * sums[i]));
            let out = &mut out[i * stride + j..][..sums.len() * lanes];
            for (v, &sum) in sums.iter().enumerate() {
                let dots = T::from_integers::<_>(simd, sum + correction);
                for (half, &dots) in dots.iter().enumerate().take(lanes / float_lanes) {
                    let at = v * lanes + half * float_lanes;
                    store(finish.apply(simd, dots, i, j + at), &mut out[at..]);
                }
            }
        }
    ));
}
