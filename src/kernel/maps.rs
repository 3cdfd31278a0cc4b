//! Features that are computed from a sample before a leaf sees it. They make the kernels that learn from data.

use std::f64::consts::LOG2_E;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::leaf::{Window, plain_sums, power};
use super::{all, band_len, pieces};
use crate::matrix::{Buffer, Panels, Rows, Samples};
use crate::runtime::{Job, Result};
use crate::simd::math::exp2;
use crate::simd::prelude::*;
use crate::simd::tile::PANEL;
use crate::simd::{lanes, load, splat, store};
use crate::{ensure, vectorized};

/// What becomes of a sample's sums against the anchors.
pub enum Rule {
    /// The dot products themselves.
    Project,
    /// The one feature sum_i height_i exp(-rate_i |x - anchor_i|^2).
    Bumps { heights: Vec<f64>, rates: Vec<f64> },
    /// The mean of the anchors' values, with weights mass_i |x - anchor_i|^-power (Shepard 1968).
    Interpolate { power: f64, masses: Vec<f64>, values: Panels<f64> },
}

impl Rule {
    /// `values` has a row for each anchor.
    pub fn interpolate(power: f64, masses: Vec<f64>, values: ArrayView2<f64>) -> Result<Self> {
        let values = Panels::build(Job::SERIAL, values.ncols(), values.nrows(), |first, panel| {
            for (line, row) in panel.iter_mut().zip(values.slice(s![.., first..]).rows()) {
                line.iter_mut().zip(row).for_each(|(out, &value)| *out = value);
            }
        })?;
        Ok(Self::Interpolate { power, masses, values })
    }
}

pub struct Map {
    anchors: Panels<f64>,
    rule: Rule,
}

/// Maps in the order in which they apply.
pub type Chain = Vec<Arc<Map>>;

impl std::fmt::Debug for Map {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Map({} to {} features)", self.n_inputs(), self.n_outputs())
    }
}

impl Map {
    pub fn new(anchors: ArrayView2<f64>, mut rule: Rule) -> Result<Self> {
        let (len, depth) = anchors.dim();
        let fits = match &rule {
            Rule::Project => true,
            Rule::Bumps { heights, rates } => heights.len() == len && rates.len() == len,
            Rule::Interpolate { masses, values, .. } => {
                masses.len() == len && values.depth() == len && !values.is_empty()
            }
        };
        ensure!(
            fits && len > 0 && depth > 0 && anchors.is_standard_layout(),
            "the kernel's fitted arrays do not match"
        );
        if let Rule::Bumps { heights, rates } = &mut rule {
            [heights, rates].into_iter().for_each(|values| values.resize(len.next_multiple_of(PANEL), 0.0));
        }
        let values = anchors.to_slice().unwrap_or_default();
        Ok(Self {
            anchors: Panels::from_rows(Job::SERIAL, len, depth, |row| &values[row * depth..][..depth])?,
            rule,
        })
    }

    pub fn n_inputs(&self) -> usize {
        self.anchors.depth()
    }

    pub fn n_outputs(&self) -> usize {
        match &self.rule {
            Rule::Project => self.anchors.len(),
            Rule::Bumps { .. } => 1,
            Rule::Interpolate { values, .. } => values.len(),
        }
    }

    fn apply(&self, job: Job, samples: Samples, indices: &[u32]) -> Result<Array2<f64>> {
        let depth = self.n_inputs();
        ensure!(
            samples.n_features() == depth,
            "the kernel expects {depth} features, not {}",
            samples.n_features()
        );
        let mut features = Array2::zeros((indices.len(), self.n_outputs()));
        let band = band_len(job, indices.len());
        let bands = indices.chunks(band).zip(features.axis_chunks_iter_mut(Axis(0), band));
        job.for_each(bands, |(indices, features)| {
            let mut values = Buffer::zeroed(indices.len() * depth)?;
            for (row, &index) in values.chunks_mut(depth).zip(indices) {
                samples.row(index as usize).for_each_nonzero(|feature, value| row[feature] = value);
            }
            let sums = sums_against(job, values, &self.anchors, !matches!(self.rule, Rule::Project))?;
            self.finish(job, sums, features)
        })?;
        Ok(features)
    }

    fn finish(&self, job: Job, mut sums: Buffer<f64>, mut features: ArrayViewMut2<f64>) -> Result<()> {
        let (len, stride) = (self.anchors.len(), sums.len() / features.nrows());
        match &self.rule {
            Rule::Project => {}
            Rule::Bumps { heights, rates } => vectorized!(|simd| for sums in sums.chunks_mut(stride) {
                sums[len..].fill(0.0);
                let mut total = splat(simd, 0.0_f64);
                for at in (0..stride).step_by(lanes::<_, f64>(simd)) {
                    let exponent = load(simd, &sums[at..]) * load(simd, &rates[at..]) * -LOG2_E;
                    total += exp2::<_, f64>(simd, exponent) * load(simd, &heights[at..]);
                }
                sums[0] = total.reduce_sum();
            }),
            Rule::Interpolate { power, masses, values } => {
                let mut shares = Buffer::zeroed(features.nrows() * len)?;
                for (shares, distances) in shares.chunks_mut(len).zip(sums.chunks_mut(stride)) {
                    write_shares(distances, *power, masses, shares);
                }
                sums = sums_against(job, shares, values, false)?;
            }
        }
        let (width, stride) = (features.ncols(), sums.len() / features.nrows());
        for (out, sums) in features.rows_mut().into_iter().zip(sums.chunks(stride)) {
            out.into_slice().unwrap_or_default().copy_from_slice(&sums[..width]);
        }
        Ok(())
    }
}

/// Dot products or squared distances, in a line of whole panels for each of the consecutive rows.
fn sums_against(job: Job, values: Buffer<f64>, panels: &Panels<f64>, distances: bool) -> Result<Buffer<f64>> {
    let (n_rows, stride) = (values.len() / panels.depth(), panels.len().next_multiple_of(PANEL));
    let (rows, mut sums) = (Rows::Dense { values, depth: panels.depth() }, Buffer::zeroed(n_rows * stride)?);
    for columns in pieces(0..panels.len(), 16 * PANEL) {
        let mut window = Window { rows: 0..n_rows, out: &mut sums[columns.start..], columns, stride };
        plain_sums(&rows, panels, distances, &mut window);
        job.check()?;
    }
    Ok(sums)
}

/// Weights that sum to 1, from a line of squared distances, which it overwrites.
fn write_shares(line: &mut [f64], exponent: f64, masses: &[f64], shares: &mut [f64]) {
    let nearest = line[..masses.len()].iter().copied().fold(f64::INFINITY, f64::min);
    let whole = (f64::from(exponent as u32) == exponent).then_some(exponent as u32);
    vectorized!(|simd| for values in line.chunks_exact_mut(lanes::<_, f64>(simd)) {
        // Relative to the nearest, so that exact matches share all the weight and nothing overflows.
        let (distances, one) = (load(simd, values), splat(simd, 1.0_f64));
        let ratios = distances.simd_le(nearest).select(one, splat(simd, nearest) / distances).sqrt();
        store(
            whole.map_or(
                ratios,
                #[inline(always)]
                |whole| power(ratios, whole, one),
            ),
            values,
        );
    });
    for ((share, &ratio), mass) in shares.iter_mut().zip(&*line).zip(masses) {
        *share = mass * if whole.is_some() { ratio } else { ratio.powf(exponent) };
    }
    // Negligible shares could make denormal products, which are slow.
    let total: f64 = shares.iter().sum();
    shares.iter_mut().for_each(|share| *share = if *share < 1e-100 * total { 0.0 } else { *share / total });
}

/// Hands `consume` the features that a chain makes of some samples, and their numbers among those features.
pub(super) fn through<R>(
    chain: &[Arc<Map>],
    job: Job,
    samples: Samples,
    indices: &[u32],
    consume: impl FnOnce(Samples, &[u32]) -> Result<R>,
) -> Result<R> {
    let Some((first, rest)) = chain.split_first() else { return consume(samples, indices) };
    let (mut features, rows) = (first.apply(job, samples, indices)?, all(indices.len()));
    for map in rest {
        features = map.apply(job, Samples::dense(features.view())?, &rows)?;
    }
    consume(Samples::dense(features.view())?, &rows)
}

/// As [`through`], for all the samples.
pub(super) fn all_through<R>(
    chain: &[Arc<Map>],
    job: Job,
    samples: Samples,
    consume: impl FnOnce(Samples) -> Result<R>,
) -> Result<R> {
    let rows = all(if chain.is_empty() { 0 } else { samples.n_rows() });
    through(chain, job, samples, &rows, |features, _| consume(features))
}
