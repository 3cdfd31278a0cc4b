//! Rows that a cheap score could not rule out, waiting to be measured.
//!
//! A lower score means a nearer row, roughly. Measuring the best few first tightens the limit, and most of
//! the others then fall away unmeasured.

use super::found::Found;
use super::ruler::Ruler;
use crate::runtime::{Error, Result};
use crate::simd::prelude::*;
use crate::simd::tile::PANEL;
use crate::simd::{lanes, load, splat, store};
use crate::vectorized;

/// A longer list is measured at once, which bounds its memory.
const CROWDED: usize = 2048;

#[derive(Default)]
pub struct Shortlist {
    scores: Vec<f32>,
    rows: Vec<i32>,
    len: usize,
    /// How many measurements may yet be in vain before the score is judged useless.
    patience: usize,
}

impl Shortlist {
    /// Empties the list. One that may grow long gets its room now, since the sweep cannot fail.
    pub fn reset(&mut self, patience: usize, found: &Found) -> Result<()> {
        (self.len, self.patience) = (0, patience);
        if found.wanted() > Some(CROWDED) {
            let room = 2 * (Self::crowd(found) + 2 * CROWDED);
            make_room(&mut self.scores, room).and(make_room(&mut self.rows, room))?;
        }
        Ok(())
    }

    fn crowd(found: &Found) -> usize {
        CROWDED + 8 * found.wanted().unwrap_or(0)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_crowded(&self, found: &Found) -> bool {
        self.len > Self::crowd(found)
    }

    /// Adds those of consecutive rows, up to `end`, whose score is within the threshold.
    #[inline(always)]
    pub fn extend<S: Simd>(&mut self, simd: S, scores: &[f32], first: usize, end: usize, threshold: f32) {
        if self.len + scores.len() + PANEL > self.scores.len() {
            self.grow(scores.len());
        }
        let (lanes, mut len) = (lanes::<S, f32>(simd), self.len);
        let (kept_scores, kept_rows) = (&mut self.scores[..], &mut self.rows[..]);
        let mut rows = S::i32s::from_fn(simd, |lane| lane as i32) + first as i32;
        for scores in scores.chunks_exact(lanes) {
            let scores = load(simd, scores);
            let chosen = scores.simd_le(threshold) & rows.simd_lt(end as i32);
            store(scores.compress(chosen), &mut kept_scores[len..]);
            store(rows.compress(chosen), &mut kept_rows[len..]);
            len += chosen.to_bitmask().count_ones() as usize;
            rows += lanes as i32;
        }
        self.len = len;
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        self.scores.resize(2 * (self.len + more + PANEL), 0.0);
        self.rows.resize(self.scores.len(), 0);
    }

    /// Measures the most promising rows, and the rest too if this is the `last` call or they are many.
    ///
    /// `threshold` gives the highest score that a row within a limit can have. Returns false, with the
    /// search unfinished, when patience runs out.
    pub fn settle(
        &mut self,
        ruler: &mut Ruler,
        found: &mut Found,
        threshold: impl Fn(f64) -> f32,
        last: bool,
        best: &mut Vec<i32>,
    ) -> Result<bool> {
        if let Some(wanted) = found.wanted() {
            make_room(best, self.rows.len())?;
            best.resize(best.len().max(self.rows.len()), 0);
            let prune = |list: &mut Self, ruler: &Ruler, found: &Found, best: &mut [i32]| {
                let later = ruler.below(found.limit()).map_or(f32::NAN, &threshold);
                list.sift(f32::NAN, [threshold(found.limit()), later], found.last_row(), best)
            };
            // So many are likely to be ties, which would all make the cut.
            if self.len > 8 * wanted + 32 && found.last_row() < i32::MAX {
                prune(self, ruler, found, best);
            }
            let cut = if self.len > wanted + wanted / 4 { self.cut(wanted) } else { f32::INFINITY };
            let count = self.sift(cut, [f32::INFINITY; 2], 0, best);
            if !measure(ruler, &best[..count], found, &mut self.patience) {
                return Ok(false);
            }
            found.tighten();
            prune(self, ruler, found, best);
        }
        if !last && self.len < CROWDED.min(self.patience) {
            return Ok(true);
        }
        let len = std::mem::take(&mut self.len);
        Ok(measure(ruler, &self.rows[..len], found, &mut self.patience))
    }

    /// Moves the rows with scores up to `cut` to `best`, and counts them. Drops the rows above their
    /// threshold: the first up to `last_row`, and the second after it.
    fn sift(&mut self, cut: f32, thresholds: [f32; 2], last_row: i32, best: &mut [i32]) -> usize {
        self.scores[self.len..][..16].fill(f32::NAN);
        vectorized!(|simd| {
            let (all_scores, all_rows, best) = (&mut self.scores[..], &mut self.rows[..], best);
            let [cut, earlier, later] =
                [splat(simd, cut), splat(simd, thresholds[0]), splat(simd, thresholds[1])];
            let (last_row, mut moved, mut kept) = (splat(simd, last_row), 0, 0);
            for first in (0..self.len).step_by(lanes::<_, f32>(simd)) {
                let (scores, rows) = (load(simd, &all_scores[first..]), load(simd, &all_rows[first..]));
                let moves = scores.simd_le(cut);
                let stays = scores.simd_le(rows.simd_gt(last_row).select(later, earlier)) & !moves;
                store(rows.compress(moves), &mut best[moved..]);
                store(scores.compress(stays), &mut all_scores[kept..]);
                store(rows.compress(stays), &mut all_rows[kept..]);
                moved += moves.to_bitmask().count_ones() as usize;
                kept += stays.to_bitmask().count_ones() as usize;
            }
            self.len = kept;
            moved
        })
    }

    /// A score that the `wanted` lowest meet, and few more.
    fn cut(&mut self, wanted: usize) -> f32 {
        self.scores[self.len..][..16].fill(f32::NAN);
        let all = &self.scores[..self.len.next_multiple_of(16)];
        vectorized!(|simd| {
            let (mut low, mut high) = (splat(simd, f32::MAX), splat(simd, f32::MIN));
            for scores in all.chunks_exact(lanes::<_, f32>(simd)) {
                let scores = load(simd, scores);
                low = scores.simd_lt(low).select(scores, low);
                high = scores.simd_gt(high).select(scores, high);
            }
            let (mut low, mut high) = (low.reduce_min(), high.reduce_max());
            let (mut below, mut above) = (0, self.len);
            // Interpolation on the counts, kept away from the ends. Ties and outliers may exhaust the steps.
            for _ in 0..24 {
                let share = (wanted + wanted / 8 - below.min(wanted)) as f32 / (above - below) as f32;
                let middle = low + (high - low) * (0.2 + 0.6 * share.min(1.0));
                let mut count = 0;
                for scores in all.chunks_exact(lanes::<_, f32>(simd)) {
                    count += load(simd, scores).simd_le(middle).to_bitmask().count_ones() as usize;
                }
                if !(low < middle && middle < high) || (wanted..=wanted + wanted / 4 + 1).contains(&count) {
                    return if count < wanted { high } else { middle };
                }
                (low, below, high, above) =
                    if count < wanted { (middle, count, high, above) } else { (low, below, middle, count) };
            }
            high
        })
    }
}

fn make_room<T>(values: &mut Vec<T>, room: usize) -> Result<()> {
    let bytes = room * size_of::<T>();
    values.try_reserve_exact(room.saturating_sub(values.len())).map_err(|_| Error::OutOfMemory { bytes })
}

/// Gives up as soon as the rate of rows measured in vain would exhaust `patience`.
fn measure(ruler: &mut Ruler, rows: &[i32], found: &mut Found, patience: &mut usize) -> bool {
    let mut waiting = rows.len();
    for rows in rows.chunks(PANEL) {
        found.tighten_if_due();
        let in_vain = ruler.measure(rows, found);
        if in_vain * waiting > patience.saturating_mul(rows.len()) {
            return false;
        }
        *patience -= in_vain;
        waiting -= rows.len();
    }
    true
}
