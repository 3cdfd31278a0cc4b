//! Kohonen's online rule (1982): each sample pulls its nearest unit, and that unit's neighbours.
//!
//! The rule is sequential, but need not touch the weights for every sample. When a unit moves to
//! w' = w + h (x - w), its distance from any later sample z follows from distances already known:
//!
//! |z - w'|^2 = (1 - h) |z - w|^2 + h |z - x|^2 - h (1 - h) |x - w|^2.
//!
//! So a block of samples takes one product for its distances and one to move the units, on all threads.

use std::f64::consts::LOG2_E;

use super::algebra::{Effect, padded, product, stride};
use super::map::{BLOCK, Block, CANCELLED, Distances, Map, STRIP, Strip};
use super::share;
use crate::matrix::{Buffer, Panels, Samples};
use crate::runtime::{Job, Result};
use crate::simd::math::exp2;
use crate::simd::prelude::*;
use crate::simd::tile::{PANEL, ROWS, Strided};
use crate::simd::{Real, lanes, load, splat, store};
use crate::{ensure, vectorized};

/// A neighbourhood's factors below this count as zero, so that no product is denormal.
const NEGLIGIBLE: f64 = 1e-16;
/// The number of weights from which a block's products repay sharing them among threads.
const SHARED_WEIGHTS: usize = 1 << 13;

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

/// A block with each sample's squared distances from the later ones.
struct Group {
    block: Block,
    gaps: [[f64; BLOCK]; BLOCK],
}

enum Task<'a> {
    /// Read the samples of the next round.
    Read(&'a mut Group, &'a mut Panels<f64>, &'a [i64]),
    /// Make the last round's moves, and find this round's distances.
    Move(usize, &'a mut Strip, &'a mut [f64]),
}

impl Map {
    /// Presents the samples in `order`. Returns the sum of their squared distances from their winners.
    pub fn learn(
        &mut self,
        job: Job,
        samples: Samples,
        order: &[i64],
        mut schedule: Schedule,
    ) -> Result<f64> {
        let (n_units, depth, columns) = (self.n_units, self.origin.len(), schedule.columns);
        let schedule_fits = n_units.is_multiple_of(columns)
            && schedule.masses.as_ref().is_none_or(|masses| masses.len() == n_units);
        let order_fits =
            order.len() <= samples.n_rows() && order.iter().all(|&row| (row as usize) < samples.n_rows());
        ensure!(
            samples.n_features() == depth && schedule_fits && order_fits,
            "the units do not fit the samples"
        );
        let job = job.shared_if(n_units * depth >= SHARED_WEIGHTS);
        // The distances' upkeep grows with the block, and the passes over the weights get rarer.
        let size = (2 * depth.isqrt()).next_multiple_of(ROWS).min(BLOCK);
        let decay = |[first, last]: [f64; 2]| {
            if first > 0.0 { (last / first).powf(1.0 / order.len() as f64) } else { 1.0 }
        };
        let (mut sigma, mut rate, decays) =
            (schedule.sigma[0], schedule.rate[0], [schedule.sigma, schedule.rate].map(decay));
        let group =
            || Block::new(samples).map(|block| Box::new(Group { block, gaps: [[0.0; BLOCK]; BLOCK] }));
        let (mut groups, mut panel) = ([group()?, group()?, group()?], Panels::zeroed(BLOCK, depth)?);
        let (mut distances, mut grid) = (Distances::new(n_units)?, Grid::new([n_units / columns, columns]));
        let stride = stride::<f64>(n_units + STRIP);
        let (mut pulls, mut kept) =
            (Buffer::<f64>::zeroed(BLOCK * stride)?, vec![[1.0; STRIP]; self.strips.len()]);
        let mut error = 0.0;
        for rows in order.chunks(size).chain([&[][..]; 2]) {
            groups.rotate_left(1);
            let [last, current, next] = &mut groups;
            let strips = self.strips.iter_mut().zip(distances.values.chunks_mut(BLOCK * STRIP)).enumerate();
            let moves = strips.map(|(index, (strip, distances))| Task::Move(index, strip, distances));
            let mut tasks =
                Vec::from_iter([Task::Read(next, &mut panel, rows)].into_iter().chain(moves.rev()));
            job.check()?;
            // Each thread takes the same run of strips in every round, so that they stay in its cache.
            let run = tasks.len().div_ceil(job.threads());
            share(job, tasks.chunks_mut(run), |tasks| {
                tasks.iter_mut().try_for_each(|task| match task {
                    Task::Read(group, panel, rows) => group.read(samples, rows, &self.origin, panel),
                    Task::Move(index, strip, distances) => {
                        strip.pull(
                            &last.block,
                            &kept[*index],
                            Strided { values: &pulls[*index * STRIP..], stride },
                        );
                        strip.compare(&current.block, distances);
                        Ok(())
                    }
                })
            })?;
            let (count, pulls) = (current.block.len, &mut *pulls);
            for (sample, pulls) in pulls.chunks_mut(stride).take(count).enumerate() {
                let winner = distances.winner(sample);
                error += distances.squared(sample, winner);
                grid.neighbourhood(winner, sigma, if schedule.masses.is_some() { 1.0 } else { rate }, pulls);
                for (pull, mass) in pulls.iter_mut().zip(schedule.masses.as_deref_mut().unwrap_or_default()) {
                    *mass += *pull;
                    *pull /= mass.max(f64::MIN_POSITIVE);
                }
                follow(
                    &pulls[..padded::<f64>(n_units)],
                    &current.gaps[sample][..count],
                    sample,
                    &mut distances.values,
                );
                (sigma, rate) = (sigma * decays[0], rate * decays[1]);
            }
            discount(&mut pulls[..count * stride], stride, kept.as_flattened_mut());
        }
        Ok(error)
    }
}

impl Group {
    fn read(
        &mut self,
        samples: Samples,
        rows: &[i64],
        origin: &[f64],
        panel: &mut Panels<f64>,
    ) -> Result<()> {
        self.block.read(samples, rows.iter().map(|&row| row as usize), origin)?;
        let (values, norms) = (self.block.rows(), &self.block.norms);
        Panels::write_rows(
            &Vec::from_iter(values.values.chunks(values.stride).take(padded::<f64>(rows.len()))),
            panel.panel_mut(0),
        );
        let turned = Strided { values: panel.panel(0).as_flattened(), stride: PANEL };
        product(
            values,
            turned,
            [rows.len(), origin.len(), rows.len()],
            (self.gaps.as_flattened_mut(), BLOCK),
            Effect::Set,
        );
        for (sample, gaps) in self.gaps[..rows.len()].iter_mut().enumerate() {
            for (other, gap) in gaps[..rows.len()].iter_mut().enumerate().skip(sample + 1) {
                *gap = norms[sample] + norms[other] - 2.0 * *gap;
                if *gap < CANCELLED * norms[sample] {
                    let pairs = self.block.row(sample).iter().zip(self.block.row(other));
                    *gap = pairs.map(|(x, z)| (x - z).powi(2)).sum();
                }
            }
        }
        Ok(())
    }
}

/// A Gaussian on the grid is the product of one along each side, which saves most exponentials.
struct Grid {
    shape: [usize; 2],
    factors: [Vec<f64>; 2],
}

impl Grid {
    fn new(shape: [usize; 2]) -> Self {
        Self { shape, factors: shape.map(|side| vec![0.0; padded::<f64>(side)]) }
    }

    /// Writes `scale` exp(-d^2 / (2 sigma^2)) for each unit at d from the winner, and then a few zeros.
    fn neighbourhood(&mut self, winner: usize, sigma: f64, scale: f64, pulls: &mut [f64]) {
        #[inline(always)]
        fn gaussian<S: Simd>(simd: S, centre: usize, steepness: f64, out: &mut [f64]) {
            let mut offsets = S::f64s::from_fn(simd, |lane| lane as f64) - centre as f64;
            for out in out.chunks_exact_mut(lanes::<S, f64>(simd)) {
                let factors = exp2::<S, f64>(simd, offsets * offsets * steepness);
                store(factors.simd_lt(NEGLIGIBLE).select(splat(simd, 0.0_f64), factors), out);
                offsets += lanes::<S, f64>(simd) as f64;
            }
        }
        let ([rows, columns], [down, across]) = (self.shape, &mut self.factors);
        let steepness = (-0.5 * LOG2_E / (sigma * sigma)).max(-1e6);
        vectorized!(|simd| {
            let lanes = lanes::<_, f64>(simd);
            gaussian(simd, winner / columns, steepness, down);
            gaussian(simd, winner % columns, steepness, across);
            // Whole vectors spill into the next row, which then overwrites them.
            for (row, factor) in down[..rows].iter().enumerate() {
                for (pulls, across) in
                    pulls[row * columns..].chunks_exact_mut(lanes).zip(across.chunks_exact(lanes))
                {
                    store(load(simd, across) * (factor * scale), pulls);
                }
            }
            pulls[rows * columns..][..padded::<f64>(1)].fill(0.0);
        });
    }
}

/// Brings the later samples' distances up to date with one sample's pulls. `gaps` are theirs from it.
fn follow(pulls: &[f64], gaps: &[f64], sample: usize, distances: &mut [f64]) {
    #[inline(always)]
    fn body<S: Simd>(simd: S, pulls: &[f64], gaps: &[f64], sample: usize, distances: &mut [f64]) {
        let lanes = lanes::<S, f64>(simd);
        for (pulls, distances) in
            pulls.chunks(STRIP).zip(distances.as_chunks_mut::<STRIP>().0.chunks_mut(BLOCK))
        {
            let Some((own, later)) = distances[sample..].split_first_mut() else { return };
            for unit in (0..pulls.len() / lanes).map(|v| v * lanes) {
                let pull = load(simd, &pulls[unit..]);
                let stay = splat(simd, 1.0_f64) - pull;
                // The padding is at infinity, and must stay there although nothing pulls it.
                let shift = -pull * stay * load(simd, &own[unit..]).min(f64::MAX);
                for (distances, &gap) in later.iter_mut().zip(&gaps[sample + 1..]) {
                    let moved = f64::fma::<S>(pull, splat(simd, gap), shift);
                    store(f64::fma::<S>(stay, load(simd, &distances[unit..]), moved), &mut distances[unit..]);
                }
            }
        }
    }
    vectorized!(|simd| body(simd, pulls, gaps, sample, distances));
}

/// Scales each sample's pulls by what the later samples leave of them, and finds what is left of the units.
fn discount(pulls: &mut [f64], stride: usize, kept: &mut [f64]) {
    kept.fill(1.0);
    vectorized!(|_| for pulls in pulls.chunks_exact_mut(stride).rev() {
        for (pull, kept) in pulls.iter_mut().zip(&mut *kept) {
            (*pull, *kept) = (*pull * *kept, (1.0 - *pull) * *kept);
        }
    });
}
