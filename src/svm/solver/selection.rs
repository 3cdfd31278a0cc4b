//! Scans of all variables: for the worst violators, and for those that can still violate.

use fearless_simd::{f64x8, mask64x8};

use super::problem::eight;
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

impl Freedom {
    pub fn of(variables: &Variables) -> Self {
        let n_groups = 1 + usize::from(variables.split < variables.len());
        let mut freedom = Self { groups: vec![vec![[0; 2]; variables.len().div_ceil(BYTE)]; n_groups] };
        vectorized!(|simd| for (flags, group) in freedom.groups.iter_mut().zip(variables.groups()) {
            for (byte, flags) in
                flags[..group.end.div_ceil(BYTE)].iter_mut().enumerate().skip(group.start / BYTE)
            {
                let (start, end) = (byte * BYTE, group.end);
                let (b, in_group) =
                    (eight(simd, &variables.b[start..end]), u8::MAX << group.start.saturating_sub(start));
                let rises = b.simd_lt(eight(simd, &variables.upper[start..end]));
                let falls = b.simd_gt(eight(simd, &variables.lower[start..end]));
                *flags = [rises.to_bitmask() as u8 & in_group, falls.to_bitmask() as u8 & in_group];
            }
        });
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
        let span = (n_bytes * BYTE / (2 * size)).max(1);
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
                values: winners.iter().map(|winners| winners[side]).collect::<Vec<_>>().into_flattened(),
                variables: winners
                    .iter()
                    .map(|winners| winners[side + 1])
                    .collect::<Vec<_>>()
                    .into_flattened(),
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

    /// A bit set of the variables that are free, or that violate.
    pub fn active(&self, job: Job, g: &[f64], extremes: [Extremes; 2]) -> Result<Vec<u8>> {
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
                        let g = eight(simd, &g[byte * BYTE..]);
                        let (high, low) = (g.simd_ge(falling).to_bitmask(), g.simd_le(rising).to_bitmask());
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
        let g = eight(simd, &g[byte * BYTE..]);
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
    let mut members = Vec::with_capacity(2 * bit_set.size_hint().0);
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
        let (mut worst, mut keys) =
            (Vec::with_capacity(count), Vec::<u64>::with_capacity(self.sides[0][0].values.len()));
        for (sides, ends) in violating() {
            let scale = (ends.rising - ends.falling).recip();
            for (side, best) in sides.iter().zip([ends.rising, -ends.falling]) {
                // The bits of a float that is not negative sort as it does.
                let key = |(&value, &variable): (&f64, &f64)| {
                    u64::from((((best - value) * scale) as f32).to_bits()) << 32 | u64::from(variable as u32)
                };
                let candidates =
                    side.values.iter().zip(&side.variables).filter(|(value, _)| value.is_finite());
                keys.clear();
                keys.extend(candidates.map(key));
                if keys.len() > per_side {
                    keys.select_nth_unstable(per_side);
                }
                worst.extend(keys.iter().take(per_side).map(|&key| key as u32));
            }
        }
        worst
    }
}
