//! The scan: a block of queries against every row, through a code and the tile.
//!
//! The panels are visited in rounds. Each round brings the share seen to four times what it was, spread evenly
//! so that sorted data does no harm, and ends by measuring each query's best rows to tighten its threshold.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::code::{Code, Kind, Summary, has_squares};
use super::found::Found;
use super::index::Lazy;
use super::metric::Metric;
use super::ruler::Ruler;
use super::score::{self, Score};
use super::shortlist::Shortlist;
use crate::matrix::{Buffer, Panels, Samples};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::simd::tile::{self, PANEL, ROWS};
use crate::simd::{lanes, load, store};
use crate::vectorized;

const GROWTH: usize = 4;
/// Panels between two looks at the shortlists' lengths, and at the cancel flag.
const STRETCH: usize = 32;

/// The samples in one code. A panel's last line holds its rows' terms.
pub struct Filter {
    code: Code,
    panels: Panels<i32>,
    row_error: f64,
}

impl Filter {
    fn new(job: Job, kind: Kind, metric: Metric, samples: Samples) -> Result<Self> {
        let code = Code::new(kind, metric, samples);
        // The bits of non-negative floats have the floats' order.
        let (depth, row_error) = (code.depth(), AtomicU64::new(0));
        let panels = Panels::build(job, samples.n_rows(), depth + 1, |first, panel| {
            let (mut scratch, mut worst) = (vec![0.0; samples.n_features()], 0.0_f64);
            let mut words = vec![0; PANEL.min(samples.n_rows() - first) * depth];
            for (column, words) in words.chunks_mut(depth).enumerate() {
                let summary = code.encode(samples.row(first + column), false, &mut scratch, words);
                (panel[depth][column], worst) = (summary.term, worst.max(summary.error));
            }
            Panels::write_rows(&words.chunks(depth).collect::<Vec<_>>(), &mut panel[..depth]);
            row_error.fetch_max(worst.to_bits(), Relaxed);
        })?;
        Ok(Self { code, panels, row_error: f64::from_bits(row_error.into_inner()) })
    }

    /// Adds the rows of these panels that meet a query's threshold to its shortlist.
    fn sweep(&self, panels: &[usize], block: &mut Block) {
        match (self.code.kind, self.code.metric) {
            (Kind::Bytes, Metric::Manhattan) => self.sweep_with(score::ByteGaps {}, panels, block),
            (Kind::Bytes, _) => self.sweep_with(score::ByteSquares {}, panels, block),
            (Kind::Bits, Metric::Jaccard) => self.sweep_with(score::UnsharedBits {}, panels, block),
            (Kind::Bits, _) => self.sweep_with(score::UnequalBits {}, panels, block),
            (Kind::Hashes, _) => self.sweep_with(score::UnequalWords {}, panels, block),
            (_, metric) if has_squares(metric) => self.sweep_with(score::FloatSquares {}, panels, block),
            (_, Metric::Chebyshev) => self.sweep_with(score::FloatLargestGap {}, panels, block),
            (_, Metric::Minkowski(power)) => {
                self.sweep_with(score::FloatPowers { power: power as f32 }, panels, block);
            }
            _ => self.sweep_with(score::FloatGaps {}, panels, block),
        }
    }

    #[inline(never)]
    fn sweep_with(&self, step: impl Score, panels: &[usize], block: &mut Block) {
        let (depth, words, gates) = (self.code.depth(), &block.words[..], &block.gates[..]);
        let (spilled, owners) = (&mut block.spilled[..], &mut block.owners[..]);
        vectorized!(|simd| for &index in panels {
            let (panel, terms) = self.panels.panel(index).split_at(depth);
            let (lanes, terms) = (lanes::<_, f32>(simd), &terms[0]);
            let (mut count, mut span) = (0, 0);
            tile::dense(
                simd,
                step,
                gates.len(),
                #[inline(always)]
                |query| &words[query * depth..],
                panel,
                self.panels.width(index),
                // Scores are always stored, and kept only if one passes: a branch here would stall the tile.
                #[inline(always)]
                |query, column, sums| {
                    span = sums.len() * lanes;
                    let (slot, Gate { term, threshold }) =
                        (&mut spilled[count * span..][..span], gates[query]);
                    let mut least = step.score(simd, sums[0], term, load(simd, &terms[column..]));
                    for (v, &sum) in sums.iter().enumerate() {
                        let scores = step.score(simd, sum, term, load(simd, &terms[column + v * lanes..]));
                        store(scores, &mut slot[v * lanes..]);
                        least = least.min(scores);
                    }
                    owners[count] = (query * PANEL + column) as u32;
                    count += usize::from(least.simd_le(threshold).any_true());
                },
            );
            for (slot, &owner) in owners[..count].iter().enumerate() {
                let (query, first) = (owner as usize / PANEL, index * PANEL + owner as usize % PANEL);
                let scores = &spilled[slot * span..][..span];
                block.lists[query].extend(simd, scores, first, self.panels.len(), gates[query].threshold);
            }
        });
    }
}

/// The filters of one set of samples, each built when first needed.
#[derive(Default)]
pub struct Filters([Lazy<Filter>; 2]);

impl Filters {
    pub fn are_built(&self) -> bool {
        self.0[0].get().is_some()
    }
}

/// One search's use of the filters.
pub struct Scan<'a> {
    filters: &'a Filters,
    ladder: &'static [Kind],
    metric: Metric,
    samples: Samples<'a>,
    /// Queries that the first code has answered and failed, so that a useless one is soon left out.
    outcomes: [AtomicUsize; 2],
}

#[derive(Clone, Copy)]
struct Gate {
    term: i32,
    /// NaN once the code has failed this query, so that nothing passes.
    threshold: f32,
}

/// A block of queries in one code.
#[derive(Default)]
pub struct Block {
    words: Vec<i32>,
    gates: Vec<Gate>,
    lists: Vec<Shortlist>,
    /// One panel's runs of scores that hold a candidate, and the query and column of each.
    spilled: Buffer<f32>,
    owners: Vec<u32>,
    best: Vec<i32>,
}

impl<'a> Scan<'a> {
    pub fn new(job: Job, filters: &'a Filters, metric: Metric, samples: Samples<'a>) -> Result<Self> {
        let ladder = Kind::ladder(metric, samples.n_features());
        filters.0[0].get_or_build(|| Filter::new(job, ladder[0], metric, samples))?;
        Ok(Self { filters, ladder, metric, samples, outcomes: Default::default() })
    }

    /// Queries per block: enough that reading a panel costs little beside its products.
    pub fn block_len(&self) -> usize {
        self.ladder[0].depth(self.samples.n_features()).clamp(8, 64) * ROWS
    }

    pub fn search(
        &self,
        job: Job,
        queries: Samples,
        first: usize,
        found: &mut [Found],
        block: &mut Block,
    ) -> Result<()> {
        let mut open: Vec<_> = (first..).zip(found).collect();
        for (rung, &kind) in self.ladder.iter().enumerate() {
            let [answered, failed] = &self.outcomes;
            let is_last = rung + 1 == self.ladder.len();
            if open.is_empty() || !is_last && failed.load(Relaxed) > 2 * answered.load(Relaxed) + ROWS {
                continue;
            }
            let build = || Filter::new(job.shared_if(false), kind, self.metric, self.samples);
            let before = open.len();
            self.pass(
                job,
                self.filters.0[rung].get_or_build_alone(build)?,
                is_last,
                queries,
                &mut open,
                block,
            )?;
            if !is_last {
                answered.fetch_add(before - open.len(), Relaxed);
                failed.fetch_add(open.len(), Relaxed);
            }
        }
        Ok(())
    }

    /// Answers the open queries through one filter, and leaves open those for which it is too weak.
    fn pass(
        &self,
        job: Job,
        filter: &Filter,
        must_answer: bool,
        queries: Samples,
        open: &mut Vec<(usize, &mut Found)>,
        block: &mut Block,
    ) -> Result<()> {
        let (code, n_rows) = (&filter.code, self.samples.n_rows());
        let wanted = open[0].1.wanted();
        // About as many measurements as cost one pass through the next filter.
        let patience = if must_answer { usize::MAX } else { n_rows / 24 + 4 * wanted.unwrap_or(0) + 128 };
        let threshold = |summary: Summary, limit| code.threshold(summary, filter.row_error, limit);

        block.words.clear();
        block.words.resize(open.len() * code.depth(), 0);
        block.lists.resize_with(open.len().max(block.lists.len()), Shortlist::default);
        block.spilled.at_least(open.len() * PANEL)?;
        block.owners.resize(open.len() * PANEL / 8, 0);
        block.gates.clear();
        let (mut summaries, mut scratch) = (vec![], vec![0.0; self.samples.n_features()]);
        for (slot, (query, found)) in open.iter().enumerate() {
            let words = &mut block.words[slot * code.depth()..][..code.depth()];
            let summary = code.encode(queries.row(*query), true, &mut scratch, words);
            block.gates.push(Gate { term: summary.term, threshold: threshold(summary, found.limit()) });
            block.lists[slot].reset(patience);
            summaries.push(summary);
        }

        let mut ruler = Ruler::new(self.metric, self.samples);
        let n_panels = n_rows.div_ceil(PANEL);
        let first_round = wanted.map_or(n_panels, |wanted| (2 * wanted).div_ceil(PANEL).max(3));
        let rounds = (n_panels / first_round).max(1).ilog(GROWTH);
        for round in 0..=rounds {
            let stride = GROWTH.pow(rounds - round);
            let is_new = |index: &usize| round == 0 || !index.is_multiple_of(GROWTH * stride);
            let panels: Vec<usize> = (0..n_panels).step_by(stride).filter(is_new).collect();
            for (stretch, indices) in panels.chunks(STRETCH).enumerate() {
                job.check()?;
                filter.sweep(indices, block);
                let ends_round = (stretch + 1) * STRETCH >= panels.len();
                for (slot, (query, found)) in open.iter_mut().enumerate() {
                    let (list, gate) = (&mut block.lists[slot], &mut block.gates[slot]);
                    if list.is_empty() || !(ends_round || list.is_crowded(found)) {
                        continue;
                    }
                    if list.is_crowded(found) {
                        job.check()?;
                    }
                    ruler.aim(queries.row(*query));
                    let threshold = |limit| threshold(summaries[slot], limit);
                    let is_last = ends_round && round == rounds;
                    let goes_on = list.settle(&mut ruler, found, threshold, is_last, &mut block.best);
                    gate.threshold = if goes_on { threshold(found.limit()) } else { f32::NAN };
                }
            }
        }
        let mut gates = block.gates.iter();
        open.retain(|_| gates.next().is_some_and(|gate| gate.threshold.is_nan()));
        open.iter_mut().for_each(|(_, found)| found.restart());
        Ok(())
    }
}
