//! Writes a sparse query and a sparse row as two short dense ones, in which every feature keeps its lane and
//! its order. Their distance then has the bits of the whole rows'.
//!
//! A merge would wait for each comparison before the next. Here each of the row's features finds its rank in
//! the query's lane on its own, and the query's values then move back by the row's features before them.

use fearless_simd::{i32x8, i32x16};

use super::metric::LANES;
use crate::matrix::Row;
use crate::simd::Real;
use crate::simd::prelude::*;

/// Features that are compared at once.
const BLOCK: usize = 16;

#[derive(Default)]
pub struct Aligner {
    /// The query's features, lane after lane. Each lane ends in whole blocks of `i32::MAX`.
    features: Vec<i32>,
    starts: [usize; LANES],
    counts: [i32; LANES],
    /// The query's values, by rank and lane.
    values: Vec<[f64; LANES]>,
    /// By rank and lane, how many of the row's own features come before that of the query, or else 0.
    shifts: Vec<[i32; LANES]>,
    aligned: [Vec<[f64; LANES]>; 2],
    /// How many vectors of them are in use. The rest are zeros.
    len: usize,
}

impl Aligner {
    pub fn aim(&mut self, query: Row) {
        self.counts = [0; LANES];
        query.for_each_nonzero(|feature, _| self.counts[feature % LANES] += 1);
        self.features.clear();
        for (start, count) in self.starts.iter_mut().zip(self.counts) {
            *start = self.features.len();
            self.features.resize(*start + (count as usize + 1).next_multiple_of(BLOCK), i32::MAX);
        }
        let (depth, mut ranks) = (self.counts.into_iter().max().unwrap_or(0) as usize, [0; LANES]);
        self.values.clear();
        self.values.resize(depth, [0.0; LANES]);
        self.shifts.resize(depth + 1, [0; LANES]);
        query.for_each_nonzero(|feature, value| {
            let lane = feature % LANES;
            self.features[self.starts[lane] + ranks[lane]] = feature as i32;
            self.values[ranks[lane]][lane] = value;
            ranks[lane] += 1;
        });
    }

    /// The query alone.
    pub fn query(&self) -> &[f64] {
        self.values.as_flattened()
    }

    /// The query's non-zeros, lane after lane.
    pub fn by_lane(&self) -> impl Iterator<Item = (u32, f64)> {
        (0..LANES).flat_map(move |lane| {
            let features = &self.features[self.starts[lane]..][..self.counts[lane] as usize];
            features.iter().zip(&self.values).map(move |(&feature, values)| (feature as u32, values[lane]))
        })
    }

    /// The query, and the row with these ascending features.
    #[inline(always)]
    pub fn align<S: Simd, T: Real>(&mut self, simd: S, features: &[i32], values: &[T]) -> [&[f64]; 2] {
        for aligned in &mut self.aligned {
            aligned[..self.len].fill([0.0; LANES]);
            aligned.resize(aligned.len().max(self.shifts.len() + features.len()), [0.0; LANES]);
        }
        let [x, z] = self.aligned.each_mut().map(|aligned| &mut aligned[..]);
        let (known, shifts) = (&self.features[..], &mut self.shifts[..]);
        let (mut blocks, mut own) = (self.starts, [0; LANES]);
        for (&feature, value) in features.iter().zip(values) {
            let lane = feature as usize % LANES;
            while known[blocks[lane] + BLOCK - 1] < feature {
                blocks[lane] += BLOCK;
            }
            let earlier = i32x16::from_slice(simd, &known[blocks[lane]..][..BLOCK]).simd_lt(feature);
            let place = blocks[lane] + earlier.to_bitmask().count_ones() as usize;
            let rank = place - self.starts[lane];
            z[rank + own[lane] as usize][lane] = value.widen();
            own[lane] += i32::from(known[place] != feature);
            shifts[rank][lane] = own[lane];
        }
        let mut shift = i32x8::splat(simd, 0);
        for (rank, (values, shifts)) in self.values.iter().zip(&mut *shifts).enumerate() {
            shift = shift.max(i32x8::load_array(simd, std::mem::take(shifts)));
            for (lane, place) in (shift + rank as i32).to_array().into_iter().enumerate() {
                x[place as usize][lane] = values[lane];
            }
        }
        shifts[self.values.len()] = [0; LANES];
        self.len = (0..LANES).map(|lane| self.counts[lane] + own[lane]).max().unwrap_or(0) as usize;
        [x[..self.len].as_flattened(), z[..self.len].as_flattened()]
    }
}
