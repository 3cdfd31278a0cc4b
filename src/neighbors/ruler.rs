//! The exact distance from one query to rows of the samples.

use std::hint::black_box;

use fearless_simd::f64x8;

use super::aligner::Aligner;
use super::found::Found;
use super::metric::{LANES, Metric, Sets, Space, eight, first_lanes, scaled_norm};
use crate::matrix::{Row, Samples, Storage};
use crate::runtime::{Job, Result, pieces};
use crate::simd::Real;
use crate::simd::prelude::*;
use crate::simd::tile::PANEL;
use crate::vectorized;

/// A cosine distance below this comes from differences, and any other from products.
pub const NEAR: f64 = 0.25;

pub struct Ruler<'a> {
    space: Space<'a>,
    /// For sparse rows so wide that spreading them out would take longer.
    aligner: Option<Aligner>,
    /// The query, if there is no aligner.
    values: Vec<f64>,
    /// Zeros, into which each sparse row is spread in turn.
    spread: Vec<f64>,
    factor: f64,
    is_whole: bool,
}

impl<'a> Ruler<'a> {
    pub fn new(space: Space<'a>) -> Self {
        let (is_csr, width) = (space.samples.is_csr(), space.samples.n_features());
        let aligns = is_csr && width > 128 + 32 * space.samples.n_stored() / space.samples.n_rows();
        let values = vec![0.0; if aligns { 0 } else { width + LANES }];
        let spread = if is_csr { values.clone() } else { vec![] };
        Self { space, aligner: aligns.then(Aligner::default), values, spread, factor: 1.0, is_whole: false }
    }

    /// `is_whole` promises that the query and the samples hold whole numbers only.
    pub fn aim(&mut self, query: Row, is_whole: bool) {
        self.is_whole = is_whole && self.space.weights.is_none();
        let n_features = self.space.samples.n_features();
        vectorized!(|_| match (&mut self.aligner, query) {
            (Some(aligner), _) => aligner.aim(query),
            (None, Row::Dense64(values)) => self.values[..n_features].copy_from_slice(values),
            _ => drop(query.to_dense(&mut self.values[..n_features])),
        });
        if self.space.metric == Metric::Cosine {
            self.factor = unit_factor(self.aligner.as_ref().map_or(&self.values, Aligner::query));
        }
    }

    /// A limit that every distance below `distance` meets, or None if there can be no such distance.
    pub fn below(&self, distance: f64) -> Option<f64> {
        let (is_whole, n_features) =
            (self.is_whole && distance < 1e6, self.space.samples.n_features() as f64);
        (distance > 0.0).then(|| match self.space.metric {
            Metric::Euclidean if is_whole => (distance * distance - 0.99).sqrt(),
            Metric::SquaredEuclidean | Metric::Manhattan | Metric::Chebyshev if is_whole => distance - 1.0,
            Metric::Hamming | Metric::Sets(Sets::RussellRao) => distance - 0.5 / n_features,
            Metric::Sets(Sets::Yule) => distance,
            // Fractions whose denominators are at most twice the number of features.
            Metric::Sets(_) => distance - 0.2 / (n_features * n_features),
            _ => distance,
        })
    }

    /// Offers each of the rows to `found`, and returns how many of them lie beyond its limit.
    pub fn measure(&mut self, rows: &[i32], found: &mut Found) -> usize {
        match (self.space.samples.storage::<f32>(), self.space.samples.storage::<f64>()) {
            (Some(storage), _) => self.measure_in(storage, rows, found),
            (_, Some(storage)) => self.measure_in(storage, rows, found),
            _ => 0,
        }
    }

    /// Measures every row, a stretch at a time so that all the queries find it in the cache.
    pub fn measure_all(
        &mut self,
        job: Job,
        queries: Samples,
        indices: &[usize],
        found: &mut [Found],
    ) -> Result<()> {
        const STEP: usize = 256;
        for stretch in pieces(0..self.space.samples.n_rows(), STEP) {
            let rows: [i32; STEP] = std::array::from_fn(|i| (stretch.start + i) as i32);
            for (&query, found) in indices.iter().zip(&mut *found) {
                self.aim(queries.row(query), false);
                self.measure(&rows[..stretch.len()], found);
                found.tighten_if_due();
            }
            job.check()?;
        }
        Ok(())
    }

    fn measure_in<T: Real>(&mut self, storage: Storage<T>, rows: &[i32], found: &mut Found) -> usize {
        if let Storage::Dense(values) = storage {
            fetch(values, self.space.samples.n_features(), rows);
        }
        vectorized!(|simd| {
            let mut beyond = 0;
            let Space { metric, weights, samples } = self.space;
            let (factor, width, storage) = (self.factor, samples.n_features(), storage);
            for &row in rows {
                let distance = match (storage, &mut self.aligner) {
                    (Storage::Dense(values), _) => {
                        let pair = Pair { x: &self.values, z: &values[row as usize * width..], len: width };
                        match weights {
                            Some(weights) => pair.weighted_distance(simd, metric, weights),
                            None => pair.distance(simd, metric, factor, width),
                        }
                    }
                    (Storage::Sparse(csr), None) => {
                        let ((features, values), z) = (csr.row(row as usize), &mut self.spread[..]);
                        features
                            .iter()
                            .zip(values)
                            .for_each(|(&feature, value)| z[feature as usize] = value.widen());
                        let distance =
                            Pair { x: &self.values, z, len: width }.distance(simd, metric, factor, width);
                        features.iter().for_each(|&feature| z[feature as usize] = 0.0);
                        distance
                    }
                    (Storage::Sparse(csr), Some(aligner)) => {
                        let (features, values) = csr.row(row as usize);
                        let [x, z] = aligner.align(simd, features, values);
                        Pair { x, z, len: x.len() }.distance(simd, metric, factor, width)
                    }
                };
                found.offer(distance, row.into());
                beyond += usize::from(distance > found.limit());
            }
            beyond
        })
    }
}

/// Reads the first cache lines of scattered rows, so that their misses overlap.
fn fetch<T: Real>(values: &[T], width: usize, rows: &[i32]) {
    const CACHED_BYTES: usize = 4 << 20;
    let (line, is_run) = (64 / size_of::<T>(), rows.len() > PANEL);
    if size_of_val(values) > CACHED_BYTES && !is_run {
        for &row in rows {
            for &value in values[row as usize * width..][..width].iter().step_by(line).take(16) {
                black_box(value);
            }
        }
    }
}

pub fn has_whole_values(row: Row) -> bool {
    fn all<T: Real>(values: &[T]) -> bool {
        vectorized!(|_| values.iter().fold(true, |all, &value| all & (value.trunc() == value)))
    }
    match row {
        Row::Dense32(values) | Row::Sparse32(_, values) => all(values),
        Row::Dense64(values) | Row::Sparse64(_, values) => all(values),
    }
}

/// The first `len` values of two rows. The slices may go on, which speeds up the last vector.
#[derive(Clone, Copy)]
struct Pair<'a, X, Z> {
    x: &'a [X],
    z: &'a [Z],
    len: usize,
}

impl<X: Real, Z: Real> Pair<'_, X, Z> {
    #[inline(always)]
    fn distance<S: Simd>(self, simd: S, metric: Metric, x_factor: f64, n_features: usize) -> f64 {
        macro_rules! total {
            ($metric:expr, |$x:ident, $z:ident| $term:expr) => {
                self.total(
                    simd,
                    $metric,
                    #[inline(always)]
                    |$x, $z, _| $term,
                )
            };
        }
        let (zero, width) = (f64x8::splat(simd, 0.0), n_features as f64);
        match metric {
            Metric::Euclidean => total!(Metric::Euclidean, |x, z| (x - z) * (x - z)).sqrt(),
            Metric::Manhattan => total!(Metric::Manhattan, |x, z| (x - z).abs()),
            Metric::Chebyshev => total!(Metric::Chebyshev, |x, z| (x - z).abs()),
            Metric::Canberra => total!(metric, |x, z| Metric::Canberra.term(simd, x, z)),
            Metric::BrayCurtis => {
                let sizes = total!(metric, |x, z| x.abs() + z.abs());
                if sizes > 0.0 { total!(metric, |x, z| (x - z).abs()) / sizes } else { 0.0 }
            }
            Metric::NanEuclidean => {
                let present = width - total!(metric, |x, z| (x - z).simd_eq(x - z).select(zero, zero + 1.0));
                let squares = total!(metric, |x, z| Metric::NanEuclidean.term(simd, x, z));
                if present > 0.0 { (squares * (width / present)).sqrt() } else { f64::INFINITY }
            }
            Metric::Cosine => {
                let z_factor = unit_factor_on(simd, self.z, self.len);
                let near = total!(metric, |x, z| metric.term(simd, x * x_factor, z * z_factor)) / 2.0;
                // The difference is exact for equal rows, and the product for rows that share no feature.
                if near < NEAR && x_factor != 0.0 {
                    return near;
                }
                (1.0 - total!(metric, |x, z| (x * x_factor) * (z * z_factor))).min(2.0)
            }
            Metric::Hamming => total!(metric, |x, z| metric.term(simd, x, z)) / width,
            Metric::Sets(sets) => {
                let either = total!(metric, |x, z| metric.term(simd, x.abs().max(z.abs()), zero));
                let both = total!(metric, |x, z| metric.term(simd, x.abs().min(z.abs()), zero));
                // The others need only the sum of the two rows' own features.
                let left = if sets == Sets::Yule {
                    total!(metric, |x, _z| metric.term(simd, x, zero))
                } else {
                    both
                };
                let (above, below) = sets.ratio([both, left - both, either - left, width - either]);
                above / below.max(1.0)
            }
            _ => self.root(metric, None, total!(metric, |x, z| metric.term(simd, x, z))),
        }
    }

    #[inline(always)]
    fn weighted_distance<S: Simd>(self, simd: S, metric: Metric, weights: &[f64]) -> f64 {
        self.root(
            metric,
            Some(weights),
            self.total(
                simd,
                metric,
                #[inline(always)]
                |x, z, first| metric.term(simd, x, z) * eight(simd, &weights[first..]),
            ),
        )
    }

    #[inline(always)]
    fn root(self, metric: Metric, weights: Option<&[f64]>, total: f64) -> f64 {
        match metric.out_of_range(total) {
            Some(power) => {
                scaled_norm(power, weights, self.len, |at| self.x[at].widen() - self.z[at].widen())
            }
            None => metric.root(total),
        }
    }

    /// `term` takes a vector of each row, and its first feature.
    #[inline(always)]
    fn total<S: Simd>(
        self,
        simd: S,
        metric: Metric,
        term: impl Fn(f64x8<S>, f64x8<S>, usize) -> f64x8<S>,
    ) -> f64 {
        let (x, z) = (self.x[..self.len].as_chunks().0, self.z[..self.len].as_chunks().0);
        let mut lanes = f64x8::splat(simd, 0.0);
        for (v, (x, z)) in x.iter().zip(z).enumerate() {
            lanes = metric.join(lanes, term(widen(simd, x), widen(simd, z), v * LANES));
        }
        if !self.len.is_multiple_of(LANES) {
            lanes = metric.join(
                lanes,
                term(tail(simd, self.x, self.len), tail(simd, self.z, self.len), x.len() * LANES),
            );
        }
        let [a, b, c, d, e, f, g, h] = lanes.to_array();
        if metric == Metric::Chebyshev { lanes.reduce_max() } else { a + b + c + d + e + f + g + h }
    }
}

#[inline(always)]
fn widen<S: Simd, T: Real>(simd: S, values: &[T; LANES]) -> f64x8<S> {
    f64x8::from_fn(simd, |lane| values[lane].widen())
}

/// The last, partial vector of the first `len` values.
#[inline(always)]
fn tail<S: Simd, T: Real>(simd: S, values: &[T], len: usize) -> f64x8<S> {
    let rest = &values[len / LANES * LANES..];
    let padded = match rest.first_chunk() {
        Some(whole) => widen(simd, whole),
        None => f64x8::from_fn(simd, |lane| rest.get(lane).map_or(0.0, |value| value.widen())),
    };
    first_lanes(simd, len % LANES).select(padded, f64x8::splat(simd, 0.0))
}

/// The total of the metric's terms between the origin and the first `len` values, times `factor`.
#[inline(always)]
pub fn size<S: Simd, T: Real>(simd: S, metric: Metric, values: &[T], len: usize, factor: f64) -> f64 {
    Pair { x: values, z: values, len }.total(
        simd,
        metric,
        #[inline(always)]
        |x, _, _| metric.term(simd, x * factor, f64x8::splat(simd, 0.0)),
    )
}

/// What scales a row to length 1, or 0 for a row of zeros.
pub fn unit_factor(values: &[f64]) -> f64 {
    vectorized!(|simd| unit_factor_on(simd, values, values.len()))
}

#[inline(always)]
fn unit_factor_on<S: Simd, T: Real>(simd: S, values: &[T], len: usize) -> f64 {
    let squares = size(simd, Metric::Euclidean, values, len, 1.0);
    if (1e-280..1e280).contains(&squares) {
        return squares.sqrt().recip();
    }
    let rescale = if squares < 1.0 { 1e200 } else { 1e-200 };
    let factor = rescale / size(simd, Metric::Euclidean, values, len, rescale).sqrt();
    if factor.is_finite() { factor } else { 0.0 }
}
