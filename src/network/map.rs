//! Kohonen's self-organising map (1982): each sample pulls its nearest unit, and that unit's neighbours.
//!
//! The online rule is sequential, but need not touch the weights for every sample. When a unit moves to
//! w' = w + h (x - w), its distance from any later sample z follows from distances already known:
//!
//! |z - w'|^2 = (1 - h) |z - w|^2 + h |z - x|^2 - h (1 - h) |x - w|^2.
//!
//! So a block of samples takes one product for its distances and one to move the units, both in the tile.

use std::f64::consts::LOG2_E;

use super::algebra::{add_transposed_product, padded, product, stride, write_row};
use crate::matrix::{Buffer, Panels, Samples};
use crate::runtime::{Job, Result};
use crate::simd::math::exp2;
use crate::simd::prelude::*;
use crate::simd::tile::{PANEL, Strided};
use crate::simd::{Real, lanes, load, splat, store};
use crate::{ensure, vectorized};

/// Samples per block. The distances' upkeep grows with it, and the passes over the weights get rarer.
const BLOCK: usize = 24;
/// Weaker pulls count as none, so that no product is denormal.
const LEAST_PULL: f64 = 1e-30;

pub struct Map {
    n_units: usize,
    /// Subtracted from units and samples, since expanded distances lose accuracy far from the origin.
    origin: Vec<f64>,
    /// A row per feature, and a column per unit.
    weights: Buffer<f64>,
    stride: usize,
    /// The units' squared lengths, padded with infinity so that the padding never wins.
    norms: Vec<f64>,
}

/// How the pull weakens in the course of one call. Each pair is a first and a last value.
pub struct Schedule<'a> {
    /// The grid's units per row.
    pub columns: usize,
    /// The neighbourhood's standard deviation on the grid. At zero only the winner learns.
    pub sigma: [f64; 2],
    pub rate: [f64; 2],
    /// Each unit's summed neighbourhood weights. If given, they replace the rate and make it a running mean.
    pub masses: Option<&'a mut [f64]>,
}

struct Block {
    /// The centred samples.
    values: Buffer<f64>,
    stride: usize,
    norms: [f64; BLOCK],
    /// Squared distances, a row per sample.
    distances: Buffer<f64>,
}

impl Map {
    /// `units` has a row of `n_features` weights per unit.
    pub fn new(units: &[f64], n_features: usize) -> Result<Self> {
        ensure!(
            n_features > 0 && !units.is_empty() && units.len().is_multiple_of(n_features),
            "the units do not fit the samples"
        );
        let n_units = units.len() / n_features;
        let mean = |feature| units[feature..].iter().step_by(n_features).sum::<f64>() / n_units as f64;
        let (origin, stride) = (Vec::from_iter((0..n_features).map(mean)), stride::<f64>(n_units));
        let mut weights = Buffer::zeroed(n_features * stride)?;
        for (feature, row) in weights.chunks_mut(stride).enumerate() {
            for (weight, value) in row.iter_mut().zip(units[feature..].iter().step_by(n_features)) {
                *weight = value - origin[feature];
            }
        }
        let mut map =
            Self { n_units, origin, weights, stride, norms: vec![f64::INFINITY; padded::<f64>(n_units)] };
        map.measure_units();
        Ok(map)
    }

    pub fn save(&self, units: &mut [f64]) {
        for (unit, values) in units.chunks_mut(self.origin.len()).enumerate() {
            for ((value, row), origin) in
                values.iter_mut().zip(self.weights.chunks(self.stride)).zip(&self.origin)
            {
                *value = row[unit] + origin;
            }
        }
    }

    pub fn n_units(&self) -> usize {
        self.n_units
    }

    /// Has `write(squared distances to the units, winner, row of out)` fill each sample's row of `out`.
    pub fn compare(
        &self,
        job: Job,
        samples: Samples,
        out: &mut [f64],
        write: impl Fn(&[f64], usize, &mut [f64]) + Sync,
    ) -> Result<()> {
        ensure!(samples.n_features() == self.origin.len(), "the units do not fit the samples");
        let width = (out.len() / samples.n_rows().max(1)).max(1);
        job.for_each_with(
            out.chunks_mut(4 * BLOCK * width).enumerate(),
            || None,
            |block, (task, out)| {
                let block = match block {
                    Some(block) => block,
                    None => block.insert(self.block(samples.n_rows())?),
                };
                for (index, out) in (4 * task..).zip(out.chunks_mut(BLOCK * width)) {
                    self.read(samples, index * BLOCK..index * BLOCK + out.len() / width, block)?;
                    vectorized!(|simd| for (out, distances) in
                        out.chunks_mut(width).zip(block.distances.chunks(self.stride))
                    {
                        write(&distances[..self.n_units], winner(simd, &distances[..self.norms.len()]), out);
                    });
                }
                Ok(())
            },
        )
    }

    /// Presents the samples in `order`. Returns the sum of their squared distances from their winners.
    pub fn learn(
        &mut self,
        job: Job,
        samples: Samples,
        order: &[i64],
        mut schedule: Schedule,
    ) -> Result<f64> {
        let (depth, span, stride) = (self.origin.len(), self.norms.len(), self.stride);
        let masses_fit = schedule.masses.as_ref().is_none_or(|masses| masses.len() == self.n_units);
        let order_fits = order.iter().all(|&row| (row as usize) < samples.n_rows());
        ensure!(
            samples.n_features() == depth && masses_fit && order_fits && schedule.columns > 0,
            "the units do not fit the samples"
        );
        let places = [0, 1].map(|axis| {
            Vec::from_iter(
                (0..span).map(|unit| [unit / schedule.columns, unit % schedule.columns][axis] as f64),
            )
        });
        let decay = |[first, last]: [f64; 2]| {
            if first > 0.0 { (last / first).powf(1.0 / order.len() as f64) } else { 1.0 }
        };
        let (mut sigma, mut rate, decays) =
            (schedule.sigma[0], schedule.rate[0], [schedule.sigma, schedule.rate].map(decay));
        let (mut block, mut pulls) = (self.block(order.len())?, Buffer::<f64>::zeroed(BLOCK * stride)?);
        let (mut panel, mut dots, mut error) = (Panels::zeroed(BLOCK, depth)?, [0.0; BLOCK * BLOCK], 0.0);
        for rows in order.chunks(BLOCK) {
            job.check()?;
            let count = rows.len();
            self.read(samples, rows.iter().map(|&row| row as usize), &mut block)?;
            let values = Strided { values: &block.values, stride: block.stride };
            Panels::write_rows(&Vec::from_iter(values.values.chunks(block.stride)), panel.panel_mut(0));
            let turned = Strided { values: panel.panel(0).as_flattened(), stride: PANEL };
            product(values, turned, [count, depth, count], (&mut dots, BLOCK), false);
            vectorized!(|simd| for (sample, pulls) in pulls.chunks_mut(stride).take(count).enumerate() {
                let (own, later) = block.distances[sample * stride..count * stride].split_at_mut(stride);
                let winner = winner(simd, &own[..span]);
                error += own[winner].max(0.0);
                let scale = if schedule.masses.is_some() { 1.0 } else { rate };
                neighbourhood(simd, &places, winner, sigma, scale, &mut pulls[..span]);
                pulls[self.n_units..span].fill(0.0);
                for (pull, mass) in pulls.iter_mut().zip(schedule.masses.as_deref_mut().unwrap_or_default()) {
                    *mass += *pull;
                    *pull /= mass.max(LEAST_PULL);
                }
                let apart = |other: usize| {
                    block.norms[sample] + block.norms[other] - 2.0 * dots[sample * BLOCK + other]
                };
                let mut gaps = [0.0; BLOCK];
                for (gap, other) in gaps.iter_mut().zip(sample + 1..count) {
                    *gap = apart(other);
                }
                follow(simd, &pulls[..span], own, &gaps, later);
                (sigma, rate) = (sigma * decays[0], rate * decays[1]);
            });
            self.pull(values, &mut pulls[..count * stride]);
        }
        Ok(error)
    }

    /// Makes a block's moves at once: each sample's pull counts as far as the later ones leave it.
    fn pull(&mut self, values: Strided<f64>, pulls: &mut [f64]) {
        let (mut left, stride) = (vec![1.0; self.norms.len()], self.stride);
        vectorized!(|_| {
            for pulls in pulls.chunks_exact_mut(stride).rev() {
                for (pull, left) in pulls.iter_mut().zip(&mut left) {
                    (*pull, *left) = (*pull * *left, (1.0 - *pull) * *left);
                }
            }
            for weights in self.weights.chunks_exact_mut(stride) {
                weights.iter_mut().zip(&left).for_each(|(weight, left)| *weight *= left);
            }
        });
        let shape = [self.origin.len(), pulls.len() / stride, self.n_units];
        add_transposed_product(values, Strided { values: pulls, stride }, shape, (&mut self.weights, stride));
        self.measure_units();
    }

    fn measure_units(&mut self) {
        self.norms.fill(0.0);
        vectorized!(|_| for weights in self.weights.chunks_exact(self.stride) {
            self.norms.iter_mut().zip(weights).for_each(|(norm, weight)| *norm += weight * weight);
        });
        self.norms[self.n_units..].fill(f64::INFINITY);
    }

    fn block(&self, n_rows: usize) -> Result<Block> {
        let (rows, stride) = (BLOCK.min(n_rows), stride::<f64>(self.origin.len()));
        Ok(Block {
            values: Buffer::zeroed(rows * stride)?,
            stride,
            norms: [0.0; BLOCK],
            distances: Buffer::zeroed(rows * self.stride)?,
        })
    }

    /// Fills the block with the given samples and their distances from the units.
    fn read(
        &self,
        samples: Samples,
        rows: impl ExactSizeIterator<Item = usize>,
        block: &mut Block,
    ) -> Result<()> {
        let (count, depth) = (rows.len(), self.origin.len());
        vectorized!(|simd| for ((row, values), norm) in
            rows.zip(block.values.chunks_mut(block.stride)).zip(&mut block.norms)
        {
            write_row(samples.row(row), &mut values[..depth]);
            values.iter_mut().zip(&self.origin).for_each(|(value, origin)| *value -= origin);
            let mut squares = splat(simd, 0.0_f64);
            for values in values.chunks_exact(lanes::<_, f64>(simd)) {
                squares += load(simd, values) * load(simd, values);
            }
            *norm = squares.reduce_sum();
        });
        let in_range = |norms: &[f64]| norms.iter().all(|&norm| norm < f64::MAX / 4.0);
        if !(in_range(&block.norms[..count]) && in_range(&self.norms[..self.n_units])) {
            samples.check_finite(Job::SERIAL, "X")?;
            ensure!(false, "The squared distances overflow. Scale the features.");
        }
        let (left, right) = (
            Strided { values: &block.values, stride: block.stride },
            Strided { values: &self.weights, stride: self.stride },
        );
        product(left, right, [count, depth, self.norms.len()], (&mut block.distances, self.stride), false);
        vectorized!(|_| for (distances, norm) in
            block.distances.chunks_mut(self.stride).zip(&block.norms[..count])
        {
            for (distance, unit_norm) in distances.iter_mut().zip(&self.norms) {
                *distance = norm + unit_norm - 2.0 * *distance;
            }
        });
        Ok(())
    }
}

/// The first position of the least distance.
#[inline(always)]
fn winner<S: Simd>(simd: S, distances: &[f64]) -> usize {
    let lanes = lanes::<S, f64>(simd);
    let (mut least, mut found) = (splat(simd, f64::INFINITY), splat(simd, 0.0_f64));
    let mut places = S::f64s::from_fn(simd, |lane| lane as f64);
    for distances in distances.chunks_exact(lanes) {
        let distances = load(simd, distances);
        found = distances.simd_lt(least).select(places, found);
        (least, places) = (least.min(distances), places + lanes as f64);
    }
    least.simd_eq(least.reduce_min()).select(found, places).reduce_min() as usize
}

/// Writes `scale` exp(-d^2 / (2 sigma^2)) for each unit, d being its distance from the winner on the grid.
#[inline(always)]
fn neighbourhood<S: Simd>(
    simd: S,
    places: &[Vec<f64>; 2],
    winner: usize,
    sigma: f64,
    scale: f64,
    pulls: &mut [f64],
) {
    let (lanes, steepness) = (lanes::<S, f64>(simd), (-0.5 * LOG2_E / (sigma * sigma)).max(-1e6));
    for unit in (0..pulls.len() / lanes).map(|v| v * lanes) {
        let down = load(simd, &places[0][unit..]) - places[0][winner];
        let across = load(simd, &places[1][unit..]) - places[1][winner];
        let pull = exp2::<S, f64>(simd, (down * down + across * across) * steepness);
        store(pull.simd_lt(LEAST_PULL).select(splat(simd, 0.0_f64), pull) * scale, &mut pulls[unit..]);
    }
}

/// Brings the later samples' distances up to date with one sample's pulls. `gaps` are theirs from it.
#[inline(always)]
fn follow<S: Simd>(simd: S, pulls: &[f64], own: &[f64], gaps: &[f64], later: &mut [f64]) {
    let lanes = lanes::<S, f64>(simd);
    for unit in (0..pulls.len() / lanes).map(|v| v * lanes) {
        let pull = load(simd, &pulls[unit..]);
        if pull.simd_gt(0.0).any_true() {
            let stay = splat(simd, 1.0_f64) - pull;
            // The padding is at infinity, and must stay there although nothing pulls it.
            let shift = pull * stay * load(simd, &own[unit..]).min(f64::MAX) * -1.0;
            for (distances, &gap) in later.chunks_exact_mut(own.len()).zip(gaps) {
                let moved = f64::fma::<S>(pull, splat(simd, gap), shift);
                store(f64::fma::<S>(stay, load(simd, &distances[unit..]), moved), &mut distances[unit..]);
            }
        }
    }
}
