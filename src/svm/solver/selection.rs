//! Scans of all variables: for the worst violators, and for those that can still violate.

use fearless_simd::{f64x8, mask64x8};

use super::{Extremes, Variables};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::vectorized;

/// Variables per byte of a bit set, and per vector.
const BYTE: usize = 8;
/// Variables that one task scans, and the least number worth two threads.
const TASK: usize = 8192;
const SHARED: usize = 4 * TASK;

/// Which variables rise and which fall, as bit sets for each group.
pub struct Freedom {
    groups: Vec<Vec<[u8; 2]>>,
}

/// The best variable of each of many buckets: the worst violator of all, and a spread of the next worst.
#[derive(Default)]
struct Side {
    values: Vec<f64>,
    variables: Vec<f64>,
}

pub struct Scan {
    pub extremes: [Extremes; 2],
    /// For each group, the rising side and the negated falling side.
    sides: Vec<[Side; 2]>,
}

#[inline(always)]
fn gradient_at<S: Simd>(simd: S, g: &[f64], byte: usize) -> f64x8<S> {
    match g[byte * BYTE..].first_chunk() {
        Some(values) => f64x8::load_array_ref(simd, values),
        None => {
            let mut last = [0.0; BYTE];
            last[..g.len() % BYTE].copy_from_slice(&g[byte * BYTE..]);
            f64x8::load_array(simd, last)
        }
    }
}

impl Freedom {
    pub fn of(variables: &Variables) -> Self {
        let n_groups = 1 + usize::from(variables.split < variables.len());
        let mut freedom = Self { groups: vec![vec![[0; 2]; variables.len().div_ceil(BYTE)]; n_groups] };
        (0..variables.len()).for_each(|variable| freedom.update(variables, variable));
        freedom
    }

    #[inline]
    pub fn update(&mut self, variables: &Variables, variable: usize) {
        let (bytes, bit) = (&mut self.groups[variables.group_of(variable)][variable / BYTE], variable % BYTE);
        for (byte, set) in bytes.iter_mut().zip([variables.rises(variable), variables.falls(variable)]) {
            *byte = *byte & !(1 << bit) | u8::from(set) << bit;
        }
    }

    pub fn free(&self) -> Vec<u32> {
        members(
            (0..self.groups[0].len())
                .map(|byte| self.groups.iter().fold(0, |free, group| free | group[byte][0] & group[byte][1])),
        )
    }

    pub fn count_free(&self) -> usize {
        self.groups.iter().flatten().map(|[rises, falls]| (rises & falls).count_ones() as usize).sum()
    }

    /// Finds the extremes, and candidates for a working set of `size`.
    pub fn scan(&self, job: Job, g: &[f64], size: usize) -> Result<Scan> {
        let n_bytes = g.len().div_ceil(BYTE);
        let span = (n_bytes * BYTE / (crate::svm::knob("buckets", 2.0) * size as f64) as usize).max(1);
        let (n_blocks, per_task) = (n_bytes.div_ceil(span), TASK.div_ceil(span * BYTE));
        let mut scan = Scan { extremes: [Extremes::NONE; 2], sides: Vec::new() };
        for (flags, extremes) in self.groups.iter().zip(&mut scan.extremes) {
            let mut winners = vec![[[0.0; BYTE]; 4]; n_blocks];
            job.shared_if(g.len() >= SHARED).for_each(
                winners.chunks_mut(per_task).enumerate(),
                |(task, winners)| {
                    vectorized!(|simd| for (block, winners) in (task * per_task..).zip(winners) {
                        let first = block * span;
                        *winners = best_in_lanes(simd, g, first, &flags[first..n_bytes.min(first + span)]);
                    });
                    Ok(())
                },
            )?;
            let sides = [0, 2].map(|side| Side {
                values: winners.iter().flat_map(|winners| winners[side]).collect(),
                variables: winners.iter().flat_map(|winners| winners[side + 1]).collect(),
            });
            let [rising, falling] = sides.each_ref().map(|side| {
                vectorized!(|simd| {
                    let mut best = f64x8::splat(simd, f64::NEG_INFINITY);
                    for values in side.values.as_chunks().0 {
                        best = best.max(f64x8::load_array_ref(simd, values));
                    }
                    best.reduce_max()
                })
            });
            *extremes = Extremes { rising, falling: -falling };
            scan.sides.push(sides);
        }
        Ok(scan)
    }

    /// A bit set of the variables that are free, or that violate or come within `slack` of it.
    pub fn active(&self, job: Job, g: &[f64], extremes: [Extremes; 2], slack: f64) -> Result<Vec<u8>> {
        let mut active = vec![0; g.len().div_ceil(BYTE)];
        job.shared_if(g.len() >= SHARED).for_each(
            active.chunks_mut(TASK / BYTE).enumerate(),
            |(task, active)| {
                vectorized!(|simd| for (flags, Extremes { rising, falling }) in
                    self.groups.iter().zip(extremes)
                {
                    let first = task * TASK / BYTE;
                    for ((byte, active), [rises, falls]) in
                        (first..).zip(active.iter_mut()).zip(&flags[first..])
                    {
                        let g = gradient_at(simd, g, byte);
                        let (high, low) =
                            (g.simd_ge(falling - slack).to_bitmask(), g.simd_le(rising + slack).to_bitmask());
                        *active |= rises & high as u8 | falls & low as u8;
                    }
                });
                Ok(())
            },
        )?;
        Ok(active)
    }
}

/// Each lane's largest rising g and its variable, then the same for the negated falling g.
#[inline(always)]
fn best_in_lanes<S: Simd>(simd: S, g: &[f64], first: usize, flags: &[[u8; 2]]) -> [[f64; BYTE]; 4] {
    let none = f64x8::splat(simd, f64::NEG_INFINITY);
    let mut variables =
        f64x8::load_array(simd, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]) + (first * BYTE) as f64;
    let (mut best, mut found) = ([none; 2], [variables; 2]);
    for (byte, flags) in (first..).zip(flags) {
        let g = gradient_at(simd, g, byte);
        for (side, values) in [g, -g].into_iter().enumerate() {
            let values = mask64x8::from_bitmask(simd, flags[side].into()).select(values, none);
            found[side] = values.simd_gt(best[side]).select(variables, found[side]);
            best[side] = values.max(best[side]);
        }
        variables += BYTE as f64;
    }
    [*best[0], *found[0], *best[1], *found[1]]
}

pub fn count(bit_set: &[u8]) -> usize {
    vectorized!(|_| bit_set.iter().map(|byte| byte.count_ones() as usize).sum())
}

pub fn members(bit_set: impl Iterator<Item = u8>) -> Vec<u32> {
    let mut members = Vec::new();
    for (first, mut byte) in (0..).step_by(BYTE).zip(bit_set) {
        while byte != 0 {
            members.push(first + byte.trailing_zeros());
            byte &= byte - 1;
        }
    }
    members
}

impl Scan {
    /// Up to `count` variables, taken evenly from both ends of each group that violates by more than `target`.
    pub fn worst(&self, count: usize, target: f64) -> Vec<u32> {
        let violating =
            || self.sides.iter().zip(self.extremes).filter(|(_, ends)| ends.rising - ends.falling > target);
        let per_side = (count / (2 * violating().count().max(1))).max(1);
        let mut worst = Vec::with_capacity(count);
        for (sides, ends) in violating() {
            let scale = (ends.rising - ends.falling).recip();
            for (side, best) in sides.iter().zip([ends.rising, -ends.falling]) {
                // The bits of a float that is not negative sort as it does.
                let key = |(&value, &variable): (&f64, &f64)| {
                    u64::from((((best - value) * scale) as f32).to_bits()) << 32 | u64::from(variable as u32)
                };
                let candidates =
                    side.values.iter().zip(&side.variables).filter(|(value, _)| value.is_finite());
                let mut keys: Vec<u64> = candidates.map(key).collect();
                if keys.len() > per_side {
                    keys.select_nth_unstable(per_side);
                }
                worst.extend(keys.iter().take(per_side).map(|&key| key as u32));
            }
        }
        worst
    }
}
