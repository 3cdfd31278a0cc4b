//! Features that are computed from a sample before a leaf sees it. They make the kernels that learn from data.

use std::f64::consts::LOG2_E;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2, Axis};

use super::leaf::{Window, plain_sums};
use super::{all, pieces};
use crate::matrix::{Buffer, Panels, Rows, Samples};
use crate::runtime::{Job, Result};
use crate::simd::math::exp2;
use crate::simd::prelude::*;
use crate::simd::tile::PANEL;
use crate::simd::{lanes, load, splat};
use crate::{ensure, vectorized};

/// Samples per task.
const BAND: usize = 48;

/// What becomes of a sample's sums against the anchors.
pub enum Rule {
    /// The dot products themselves.
    Project,
    /// The one feature sum_i height_i exp(-rate_i |x - anchor_i|^2).
    Bumps { heights: Vec<f64>, rates: Vec<f64> },
    /// The mean of the anchors' values, with weights mass_i |x - anchor_i|^-power (Shepard 1968).
    Interpolate { power: f64, masses: Vec<f64>, values: Array2<f64> },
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
                masses.len() == len && values.nrows() == len && values.ncols() > 0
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
            Rule::Interpolate { values, .. } => values.ncols(),
        }
    }

    fn apply(&self, job: Job, samples: Samples, indices: &[u32]) -> Result<Array2<f64>> {
        let (len, depth) = (self.anchors.len(), self.n_inputs());
        ensure!(
            samples.n_features() == depth,
            "the kernel expects {depth} features, not {}",
            samples.n_features()
        );
        let (mut features, stride) =
            (Array2::zeros((indices.len(), self.n_outputs())), len.next_multiple_of(PANEL));
        job.for_each(
            indices.chunks(BAND).zip(features.axis_chunks_iter_mut(Axis(0), BAND)),
            |(indices, mut features)| {
                let (mut values, mut sums) =
                    (Buffer::zeroed(indices.len() * depth)?, Buffer::zeroed(indices.len() * stride)?);
                for (row, &index) in values.chunks_mut(depth).zip(indices) {
                    samples.row(index as usize).for_each_nonzero(|feature, value| row[feature] = value);
                }
                let rows = Rows::Dense { values, depth };
                for columns in pieces(0..len, 16 * PANEL) {
                    let mut window =
                        Window { rows: 0..indices.len(), out: &mut sums[columns.start..], columns, stride };
                    plain_sums(&rows, &self.anchors, !matches!(self.rule, Rule::Project), &mut window);
                    job.check()?;
                }
                for (sums, out) in sums.chunks_mut(stride).zip(features.rows_mut()) {
                    self.finish(sums, out.into_slice().unwrap_or_default());
                }
                Ok(())
            },
        )?;
        Ok(features)
    }

    fn finish(&self, sums: &mut [f64], out: &mut [f64]) {
        match &self.rule {
            Rule::Project => out.copy_from_slice(&sums[..out.len()]),
            Rule::Bumps { heights, rates } => {
                sums[self.anchors.len()..].fill(0.0);
                out[0] = vectorized!(|simd| {
                    let mut total = splat(simd, 0.0_f64);
                    for at in (0..sums.len()).step_by(lanes::<_, f64>(simd)) {
                        let exponent = load(simd, &sums[at..]) * load(simd, &rates[at..]) * -LOG2_E;
                        total += exp2::<_, f64>(simd, exponent) * load(simd, &heights[at..]);
                    }
                    total.reduce_sum()
                });
            }
            Rule::Interpolate { power, masses, values } => {
                let (distances, mut total) = (&sums[..masses.len()], 0.0);
                let nearest = distances.iter().copied().fold(f64::INFINITY, f64::min);
                vectorized!(|_| for ((&distance, mass), values) in
                    distances.iter().zip(masses).zip(values.rows())
                {
                    // Relative to the nearest, so that exact matches share all the weight and nothing overflows.
                    let ratio = if distance == nearest { 1.0 } else { nearest / distance };
                    if ratio > 0.0 {
                        let weight = mass * ratio.powf(power / 2.0);
                        total += weight;
                        for (out, value) in out.iter_mut().zip(values.to_slice().unwrap_or_default()) {
                            *out += weight * value;
                        }
                    }
                });
                out.iter_mut().for_each(|out| *out /= total);
            }
        }
    }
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
