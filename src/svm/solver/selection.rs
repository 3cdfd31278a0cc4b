//! Scans of all variables: for the worst violators, and for those that can still violate.

use fearless_simd::{f64x8, mask64x8};

use super::problem::eight;
use super::{Extremes, Variables};
use crate::runtime::{Job, Result, joined};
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

/// The best variable of each of eight buckets: its rising g and its number, then the same for the negated
/// falling g. Over many buckets, that is the worst violator of all, and a spread of the next worst.
type Winners = [[f64; BYTE]; 4];

pub struct Scan {
    pub extremes: [Extremes; 2],
    groups: Vec<Vec<Winners>>,
}

impl Freedom {
    pub fn of(job: Job, variables: &Variables) -> Result<Self> {
        let n_groups = 1 + usize::from(variables.split < variables.len());
        let mut freedom = Self { groups: vec![vec![[0; 2]; variables.len().div_ceil(BYTE)]; n_groups] };
        let (b, lower, upper) = (&variables.b[..], &variables.lower[..], &variables.upper[..]);
        for (flags, group) in freedom.groups.iter_mut().zip(variables.groups()) {
            let bytes = group.start / BYTE..group.end.div_ceil(BYTE);
            let tasks = (bytes.start..).step_by(TASK / BYTE).zip(flags[bytes].chunks_mut(TASK / BYTE));
            job.shared_if(group.len() >= SHARED).for_each(tasks, |(first, flags)| {
                vectorized!(|simd| for (byte, flags) in (first..).zip(flags) {
                    let (start, end) = (byte * BYTE, group.end);
                    let (b, in_group) =
                        (eight(simd, &b[start..end]), u8::MAX << group.start.saturating_sub(start));
                    let rises = b.simd_lt(eight(simd, &upper[start..end]));
                    let falls = b.simd_gt(eight(simd, &lower[start..end]));
                    *flags = [rises.to_bitmask() as u8 & in_group, falls.to_bitmask() as u8 & in_group];
                });
                Ok(())
            })?;
        }
        Ok(freedom)
    }

    #[inline]
    pub fn update(&mut self, variables: &Variables, variable: usize) {
        let (bytes, bit) = (&mut self.groups[variables.group_of(variable)][variable / BYTE], variable % BYTE);
        for (byte, set) in bytes.iter_mut().zip([variables.rises(variable), variables.falls(variable)]) {
            *byte = *byte & !(1 << bit) | u8::from(set) << bit;
        }
    }

    pub fn free_set(&self) -> Vec<u8> {
        let mut free = vec![0; self.groups[0].len()];
        for flags in &self.groups {
            free.iter_mut().zip(flags).for_each(|(free, [rises, falls])| *free |= rises & falls);
        }
        free
    }

    pub fn free(&self) -> Vec<u32> {
        members_from(0, &self.free_set())
    }

    pub fn count_free(&self) -> usize {
        count(&self.free_set())
    }

    /// Finds the extremes, and candidates for a working set of `size`.
    pub fn scan(&self, job: Job, g: &[f64], size: usize) -> Result<Scan> {
        let (n_bytes, job) = (g.len().div_ceil(BYTE), job.shared_if(g.len() >= SHARED));
        let span = (n_bytes * BYTE / (2 * size)).max(1);
        let (n_blocks, per_task) = (n_bytes.div_ceil(span), TASK.div_ceil(span * BYTE));
        let mut scan = Scan { extremes: [Extremes::NONE; 2], groups: Vec::new() };
        for (flags, extremes) in self.groups.iter().zip(&mut scan.extremes) {
            let mut winners = job.collect(n_blocks, |_| Winners::default())?;
            let ends = job.map(winners.chunks_mut(per_task).enumerate(), |(task, winners)| {
                Ok(vectorized!(|simd| {
                    let mut ends = [f64x8::splat(simd, f64::NEG_INFINITY); 2];
                    for (block, winners) in (task * per_task..).zip(winners) {
                        let first = block * span;
                        *winners = best_in_lanes(simd, g, first, &flags[first..n_bytes.min(first + span)]);
                        ends[0] = ends[0].max(f64x8::load_array_ref(simd, &winners[0]));
                        ends[1] = ends[1].max(f64x8::load_array_ref(simd, &winners[2]));
                    }
                    [ends[0].reduce_max(), ends[1].reduce_max()]
                }))
            })?;
            for [rising, falling] in ends {
                *extremes =
                    Extremes { rising: extremes.rising.max(rising), falling: extremes.falling.min(-falling) };
            }
            scan.groups.push(winners);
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

#[inline(always)]
fn best_in_lanes<S: Simd>(simd: S, g: &[f64], first: usize, flags: &[[u8; 2]]) -> Winners {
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
    let (words, rest) = bit_set.as_chunks();
    let in_words: usize =
        vectorized!(|_| words.iter().map(|&word| u64::from_le_bytes(word).count_ones() as usize).sum());
    in_words + rest.iter().map(|byte| byte.count_ones() as usize).sum::<usize>()
}

pub fn insert(bit_set: &mut [u8], members: &[u32]) {
    members.iter().for_each(|&member| bit_set[member as usize / BYTE] |= 1 << (member as usize % BYTE));
}

pub fn members(job: Job, bit_set: &[u8]) -> Result<Vec<u32>> {
    let tasks = bit_set.chunks(SHARED / BYTE).enumerate();
    joined(job.map(tasks, |(task, bit_set)| Ok(members_from(task * SHARED, bit_set)))?.iter())
}

fn members_from(first: usize, bit_set: &[u8]) -> Vec<u32> {
    let mut members = Vec::with_capacity(count(bit_set));
    for (first, bytes) in (first..).step_by(64).zip(bit_set.chunks(8)) {
        let mut word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        while word != 0 {
            members.push(first as u32 + word.trailing_zeros());
            word &= word - 1;
        }
    }
    members
}

impl Scan {
    /// Up to `count` variables, taken evenly from both ends of each group that violates by more than `target`.
    pub fn worst(&self, job: Job, count: usize, target: f64) -> Result<Vec<u32>> {
        let violating =
            self.groups.iter().zip(self.extremes).filter(|(_, ends)| ends.rising - ends.falling > target);
        let sides: Vec<_> = violating
            .flat_map(|(winners, ends)| {
                let scale = (ends.rising - ends.falling).recip();
                [(winners, 0, ends.rising, scale), (winners, 2, -ends.falling, scale)]
            })
            .collect();
        let per_side = (count / sides.len().max(1)).max(1);
        let worst =
            job.shared_if(count >= TASK / 2).map(sides.into_iter(), |(winners, side, best, scale)| {
                let mut keys = Vec::<u64>::with_capacity(BYTE * winners.len());
                for winners in winners {
                    let candidates =
                        winners[side].iter().zip(winners[side + 1]).filter(|(value, _)| value.is_finite());
                    // The bits of a float that is not negative sort as it does.
                    keys.extend(candidates.map(|(value, variable)| {
                        u64::from((((best - value) * scale) as f32).to_bits()) << 32
                            | u64::from(variable as u32)
                    }));
                }
                if keys.len() > per_side {
                    keys.select_nth_unstable(per_side);
                }
                Ok(keys.iter().take(per_side).map(|&key| key as u32).collect())
            })?;
        joined(worst.iter())
    }
}
