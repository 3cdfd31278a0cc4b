//! Pair steps with second-order selection (Fan, Chen and Lin 2005) on a working set, vectorised.

use super::dense::Square;
use super::{Extremes, Variables};
use crate::matrix::Buffer;
use crate::simd::prelude::*;
use crate::simd::{Real, Vector, lanes, load, splat, store};
use crate::vectorized;

/// Added to the g of a variable that cannot move, in units of the gap. Infinity could not carry a tag.
const BARRED: f64 = 1e30;
/// Steps in one group before the other gets its turn.
const TURN: u64 = 32;

/// Vectors over the working set. g is held about its group's middle, in units of the first gap, where
/// float32 resolves it however large it is.
pub struct Smo<T> {
    g: Buffer<T>,
    half_diagonal: Buffer<T>,
    tags: Buffer<T>,
    /// For each group: what bars a variable from rising, and from falling.
    bars: Vec<[Buffer<T>; 2]>,
    unit: f64,
}

impl<T: Real> Smo<T> {
    pub fn new(square: Square<T>, variables: &Variables, extremes: [Extremes; 2]) -> Self {
        let (unit, middles) = (Extremes::gap(extremes), extremes.map(Extremes::middle));
        let filled = |value: f64| {
            let mut buffer = Buffer::small(square.len.next_multiple_of(32));
            buffer.fill(T::of(value));
            buffer
        };
        let n_groups = 1 + usize::from(variables.split < variables.len());
        let bars = (0..n_groups).map(|_| [filled(-BARRED), filled(BARRED)]).collect();
        let mut smo = Self { g: filled(0.0), half_diagonal: filled(0.0), tags: filled(0.0), bars, unit };
        for variable in 0..square.len {
            let g = (variables.g[variable] - middles[variables.group_of(variable)]) / unit;
            smo.g[variable] = T::of(g.clamp(-BARRED.sqrt(), BARRED.sqrt()));
            smo.half_diagonal[variable] = square.row(variable)[variable] * T::of(0.5);
            smo.tags[variable] = T::tag(variable);
            let [rising, falling] = &mut smo.bars[variables.group_of(variable)];
            set_bars(variables, variable, rising, falling);
        }
        smo
    }

    /// Takes up to `most` steps, changing b but not g in `variables`. Returns how many: fewer if the gap has
    /// come down to `target`.
    pub fn descend(&mut self, square: Square<T>, variables: &mut Variables, target: f64, most: u64) -> u64 {
        let (n_groups, mut taken, mut settled) = (self.bars.len(), 0, 0);
        let turn = if n_groups == 1 { most } else { TURN };
        for group in (0..n_groups).cycle() {
            if taken == most || settled == n_groups {
                break;
            }
            let allowed = turn.min(most - taken);
            let steps =
                vectorized!(|simd| self.steps(simd, square, variables, group, target / self.unit, allowed));
            // A step in one group can unsettle the other.
            settled = if steps == 0 { settled + 1 } else { usize::from(steps < allowed) };
            taken += steps;
        }
        taken
    }

    #[inline(always)]
    fn steps<S: Simd>(
        &mut self,
        simd: S,
        square: Square<T>,
        variables: &mut Variables,
        group: usize,
        target: f64,
        most: u64,
    ) -> u64 {
        let (len, lanes) = (self.g.len(), lanes::<S, T>(simd));
        let (g, half_diagonal, tags) = (&mut self.g[..len], &self.half_diagonal[..len], &self.tags[..len]);
        let [rising, falling] = &mut self.bars[group];
        let (rising, falling) = (&mut rising[..len], &mut falling[..len]);
        let (zero, lowest) = (splat(simd, T::zero()), splat(simd, T::min_value()));
        // Two vectors a turn halve the chain of maxima.
        macro_rules! sweep {
            ($range:expr, |$at:ident, $half:ident| $body:block) => {
                let mut start = $range.start;
                while start + 2 * lanes <= $range.end.min(len) {
                    for $half in 0..2 {
                        let $at = start + $half * lanes;
                        $body
                    }
                    start += 2 * lanes;
                }
            };
        }
        let members = variables.groups()[group].clone();
        let members = members.start / 32 * 32..members.end.next_multiple_of(32);
        let (mut i, mut j, mut change) = (0, 0, zero);
        for taken in 0..=most {
            let (row_i, row_j) = (&square.row(i)[..len], &square.row(j)[..len]);
            let mut highest: [Vector<S, T>; 2] = [lowest; 2];
            macro_rules! updated {
                ($at:ident) => {{
                    let difference = load(simd, &row_j[$at..]) - load(simd, &row_i[$at..]);
                    let updated = T::fma(difference, change, load(simd, &g[$at..]));
                    store(updated, &mut g[$at..]);
                    updated
                }};
            }
            sweep!(members, |at, half| {
                let rises = updated!(at) + load(simd, &rising[at..]);
                highest[half] = highest[half].max(T::tagged(rises, load(simd, &tags[at..])));
            });
            sweep!(if group == 0 { members.end..len } else { 0..members.start }, |at, _half| {
                updated!(at);
            });
            i = highest[0].max(highest[1]).reduce_max().index().min(square.len - 1);
            if taken == most {
                break;
            }
            let (row_i, top, half_i) = (&square.row(i)[..len], g[i] + rising[i], half_diagonal[i]);
            let least_curvature =
                (half_i.abs() * T::of(4.0 * T::ROUNDING)).max(T::of(square.scale * T::ROUNDING.powi(2)));
            let (mut best, mut widest) = ([zero; 2], [zero; 2]);
            sweep!(members, |at, half| {
                let gap = (splat(simd, top) - (load(simd, &g[at..]) + load(simd, &falling[at..]))).max(zero);
                let curvature = (load(simd, &half_diagonal[at..]) + half_i - load(simd, &row_i[at..]))
                    .max(least_curvature);
                let gain = T::divide(gap * gap * least_curvature, curvature);
                best[half] = best[half].max(T::tagged(gain, load(simd, &tags[at..])));
                widest[half] = widest[half].max(gap);
            });
            j = best[0].max(best[1]).reduce_max().index().min(square.len - 1);
            let (gap, widest) = ((top - g[j] - falling[j]).widen(), widest[0].max(widest[1]).reduce_max());
            if !(widest.widen() > target && gap > 0.0) {
                return taken;
            }
            let curvature = 2.0 * (half_diagonal[j] + half_i - row_i[j]).max(least_curvature).widen();
            let step = (gap * self.unit / curvature).min(variables.room(i, 1.0)).min(variables.room(j, -1.0));
            change = splat(simd, T::of(step / self.unit));
            for (variable, step) in [(i, step), (j, -step)] {
                variables.advance(variable, step);
                set_bars(variables, variable, rising, falling);
            }
        }
        most
    }
}

#[inline(always)]
fn set_bars<T: Real>(variables: &Variables, variable: usize, rising: &mut [T], falling: &mut [T]) {
    rising[variable] = T::of(if variables.rises(variable) { 0.0 } else { -BARRED });
    falling[variable] = T::of(if variables.falls(variable) { 0.0 } else { BARRED });
}
