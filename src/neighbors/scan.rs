//! The scan: a block of queries against every row, through a code and the tile.
//!
//! The panels are visited in rounds. Each brings the share seen to eight times what it was, spread evenly
//! so that sorted data does no harm, and ends by measuring each query's best rows to tighten its threshold.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use fearless_simd::u16x32;

use super::code::{Code, Kind, Summary, has_squares};
use super::found::Found;
use super::lazy::Lazy;
use super::metric::{Metric, Space};
use super::ruler::{Ruler, has_whole_values};
use super::score::{self, Score};
use super::shortlist::Shortlist;
use crate::matrix::{Buffer, Panels, Samples};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::simd::tile::{self, PANEL, ROWS};
use crate::simd::{lanes, load, store};
use crate::vectorized;

const GROWTH: usize = 8;
/// Words of a row times the panels between two looks at the shortlists' lengths, and at the cancel flag.
const STRETCH: usize = 1 << 13;
/// Measuring every row for so many queries costs no more than building a second filter.
const BORNE_FAILURES: usize = 8;

/// The samples in one code. A panel's last lines hold its rows' terms.
pub struct Filter {
    code: Code,
    panels: Panels<i32>,
    row_error: f64,
    /// Whether every value is a whole number.
    is_whole: bool,
}

impl Filter {
    fn new(job: Job, kind: Kind, space: Space) -> Result<Self> {
        let (code, samples) = (Code::new(kind, space), space.samples);
        // The bits of non-negative floats have the floats' order.
        let (width, row_error) = (code.width(), AtomicU64::new(0));
        let is_whole = AtomicBool::new(true);
        let panels = Panels::build(job, samples.n_rows(), width, |first, panel| {
            let (mut scratch, mut worst) = (vec![0.0; samples.n_features()], 0.0_f64);
            let mut words = vec![0; PANEL.min(samples.n_rows() - first) * width];
            for (row, words) in (first..)
                .map(|index| samples.row(index))
                .take(words.len() / width)
                .zip(words.chunks_mut(width))
            {
                worst = worst.max(code.encode(row, false, &mut scratch, words).error);
                if is_whole.load(Relaxed) && !has_whole_values(row) {
                    is_whole.store(false, Relaxed);
                }
            }
            Panels::write_rows(&words.chunks(width).collect::<Vec<_>>(), panel);
            row_error.fetch_max(worst.to_bits(), Relaxed);
        })?;
        Ok(Self {
            code,
            panels,
            row_error: f64::from_bits(row_error.into_inner()),
            is_whole: is_whole.into_inner(),
        })
    }

    /// Adds the rows of these panels that meet a query's threshold to its shortlist.
    fn sweep(&self, panels: &[usize], block: &mut Block) {
        match (self.code.kind, self.code.metric) {
            (Kind::Shorts, _) => self.sweep_with(score::ShortSquares, panels, block),
            (Kind::Bytes, Metric::Manhattan | Metric::BrayCurtis) => {
                self.sweep_with(score::ByteGaps {}, panels, block)
            }
            (Kind::Bytes, _) => self.sweep_with(score::ByteSquares {}, panels, block),
            (_, Metric::Sets(sets)) => {
                let n_features = self.code.n_features() as i32;
                self.sweep_with(score::SharedBits { sets, n_features }, panels, block);
            }
            (Kind::Bits, _) => self.sweep_with(score::UnequalBits {}, panels, block),
            (Kind::Hashes, _) => self.sweep_with(score::UnequalWords {}, panels, block),
            (_, metric) if has_squares(metric) => self.sweep_with(score::FloatSquares {}, panels, block),
            (_, Metric::Canberra) => self.sweep_with(score::FloatShares {}, panels, block),
            (_, Metric::Chebyshev) => self.sweep_with(score::FloatLargestGap {}, panels, block),
            (_, Metric::Minkowski(power)) => {
                self.sweep_with(score::FloatPowers { power: power as f32 }, panels, block);
            }
            _ => self.sweep_with(score::FloatGaps {}, panels, block),
        }
    }

    #[inline(never)]
    fn sweep_with<Step: Score>(&self, step: Step, panels: &[usize], block: &mut Block) {
        let (depth, span, width) = (self.code.depth(), self.code.span(), self.code.width());
        vectorized!(|simd| for &index in panels {
            let lanes = lanes::<_, f32>(simd);
            let (words, gates, lists) = (&block.words[..], &block.gates[..], &mut block.lists[..]);
            let scores = &mut block.scores.as_chunks_mut::<PANEL>().0[..gates.len()];
            let masks = &mut block.masks[..];
            let (panel, terms) = self.panels.panel(index).split_at(depth);
            masks.fill(0);
            for (part, (panel, terms)) in panel.chunks(span).zip(terms).enumerate() {
                let first = if Step::HAS_SPANS { part * span } else { 0 };
                let query_terms = &block.terms[part * gates.len()..][..gates.len()];
                tile::dense(
                    simd,
                    step,
                    gates.len(),
                    #[inline(always)]
                    |query| &words[query * width + first..],
                    panel,
                    self.panels.width(index),
                    // Everything is stored and sorted out afterwards: a branch here would stall the tile.
                    #[inline(always)]
                    |query, column, sums| {
                        let (term, scores) = (query_terms[query], &mut scores[query]);
                        let masks = &mut masks[(query * PANEL + column) / lanes..][..sums.len()];
                        let threshold = gates[query];
                        for (v, &sum) in sums.iter().enumerate() {
                            let column = column + v * lanes;
                            let mut score = step.score(simd, sum, term, load(simd, &terms[column..]));
                            if first > 0 {
                                score += load(simd, &scores[column..]);
                            }
                            store(score, &mut scores[column..]);
                            masks[v] = score.simd_le(threshold).to_bitmask() as u16;
                        }
                    },
                );
            }
            for (group, masks) in masks.as_chunks::<64>().0.iter().enumerate() {
                let any = |half: &[u16]| u16x32::from_slice(simd, half).simd_ne(0).to_bitmask();
                let mut vectors = any(&masks[..32]) | any(&masks[32..]) << 32;
                while vectors != 0 {
                    let position = (group * 64 + vectors.trailing_zeros() as usize) * lanes;
                    let (query, column) = (position / PANEL, position % PANEL);
                    let (scores, threshold) = (&scores[query][column..][..lanes], gates[query]);
                    lists[query].extend(simd, scores, index * PANEL + column, self.panels.len(), threshold);
                    vectors &= vectors - 1;
                }
            }
        });
    }
}

/// The filters of one set of samples, each built when first needed.
#[derive(Default)]
pub struct Filters {
    first: Lazy<Filter>,
    fallback: Lazy<Filter>,
    /// The queries that the first has ever failed.
    failures: AtomicUsize,
}

impl Filters {
    pub fn are_built(&self) -> bool {
        self.first.get().is_some()
    }
}

/// One search's use of the filters.
pub struct Scan<'a> {
    filters: &'a Filters,
    first: &'a Filter,
    space: Space<'a>,
    /// Queries that the first code has answered and failed, so that a useless one is soon left out.
    outcomes: [AtomicUsize; 2],
}

/// A block of queries in one code.
#[derive(Default)]
pub struct Block {
    words: Vec<i32>,
    /// Each query's threshold, or NaN once the code has failed it, so that nothing passes.
    gates: Vec<f32>,
    /// Span after span, each query's term.
    terms: Vec<i32>,
    lists: Vec<Shortlist>,
    /// One panel's scores, and which lanes of each of their vectors pass.
    scores: Buffer<f32>,
    masks: Vec<u16>,
    best: Vec<i32>,
}

impl<'a> Scan<'a> {
    pub fn new(job: Job, filters: &'a Filters, space: Space<'a>) -> Result<Self> {
        let first = filters.first.get_or_build(|| Filter::new(job, Kind::first(space), space))?;
        Ok(Self { filters, first, space, outcomes: Default::default() })
    }

    /// Queries per block: enough that reading a panel costs little beside its products.
    pub fn block_len(&self) -> usize {
        self.first.code.depth().clamp(8, 64) * ROWS
    }

    pub fn search(
        &self,
        job: Job,
        queries: Samples,
        indices: &[usize],
        found: &mut [Found],
        block: &mut Block,
    ) -> Result<()> {
        let mut open: Vec<_> = indices.iter().copied().zip(found).collect();
        let Some(kind) = self.first.code.fallback() else {
            return self.pass(job, self.first, true, queries, &mut open, block);
        };
        let [answered, failed] = &self.outcomes;
        if failed.load(Relaxed) <= 2 * answered.load(Relaxed) + ROWS {
            self.pass(job, self.first, false, queries, &mut open, block)?;
            answered.fetch_add(indices.len() - open.len(), Relaxed);
            failed.fetch_add(open.len(), Relaxed);
        }
        if open.is_empty() {
            return Ok(());
        }
        if self.filters.failures.fetch_add(open.len(), Relaxed) + open.len() <= BORNE_FAILURES {
            return self.pass(job, self.first, true, queries, &mut open, block);
        }
        let build = || Filter::new(job.shared_if(false), kind, self.space);
        self.pass(job, self.filters.fallback.get_or_build_alone(job, build)?, true, queries, &mut open, block)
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
        let (code, n_rows) = (&filter.code, self.space.samples.n_rows());
        let wanted = open[0].1.wanted();
        // About as many measurements as cost one pass through the next filter.
        let patience = if must_answer { usize::MAX } else { n_rows / 24 + 4 * wanted.unwrap_or(0) + 128 };
        let threshold = |summary: Summary, limit| code.threshold(summary, filter.row_error, limit);

        block.words.clear();
        block.words.resize(open.len() * code.width(), 0);
        block.lists.resize_with(open.len().max(block.lists.len()), Shortlist::default);
        block.scores.at_least(open.len() * PANEL)?;
        let n_vectors = open.len() * PANEL / vectorized!(|simd| lanes::<_, f32>(simd));
        block.masks.resize(n_vectors.next_multiple_of(64), 0);
        block.gates.clear();
        let (mut summaries, mut scratch) = (vec![], vec![0.0; self.space.samples.n_features()]);
        for (slot, (query, found)) in open.iter().enumerate() {
            let words = &mut block.words[slot * code.width()..][..code.width()];
            let summary = code.encode(queries.row(*query), true, &mut scratch, words);
            block.gates.push(threshold(summary, found.limit()));
            block.lists[slot].reset(patience, found)?;
            summaries.push((summary, filter.is_whole && has_whole_values(queries.row(*query))));
        }

        block.terms.clear();
        for term in code.depth()..code.width() {
            block.terms.extend(block.words[term..].iter().step_by(code.width()));
        }

        let mut ruler = Ruler::new(self.space);
        let (n_panels, stretch_len) = (n_rows.div_ceil(PANEL), (STRETCH / code.depth()).clamp(1, 32));
        let first_round = wanted.map_or(n_panels, |wanted| (2 * wanted).div_ceil(PANEL).max(3));
        let rounds = (n_panels / first_round).max(1).ilog(GROWTH);
        for round in 0..=rounds {
            let stride = GROWTH.pow(rounds - round);
            let is_new = |index: &usize| round == 0 || !index.is_multiple_of(GROWTH * stride);
            let panels: Vec<usize> = (0..n_panels).step_by(stride).filter(is_new).collect();
            for (stretch, indices) in panels.chunks(stretch_len).enumerate() {
                job.check()?;
                filter.sweep(indices, block);
                let ends_round = (stretch + 1) * stretch_len >= panels.len();
                for (slot, (query, found)) in open.iter_mut().enumerate() {
                    let (list, gate) = (&mut block.lists[slot], &mut block.gates[slot]);
                    if list.len() == 0 || !(ends_round || list.is_crowded(found)) {
                        continue;
                    }
                    if list.len() * code.depth() > STRETCH {
                        job.check()?;
                    }
                    let (summary, is_whole) = summaries[slot];
                    ruler.aim(queries.row(*query), is_whole);
                    let threshold = |limit| threshold(summary, limit);
                    let is_last = ends_round && round == rounds;
                    let goes_on = list.settle(&mut ruler, found, threshold, is_last, &mut block.best)?;
                    if !goes_on {
                        list.reset(0, found)?;
                    }
                    *gate = if goes_on { threshold(found.limit()) } else { f32::NAN };
                }
            }
        }
        let mut gates = block.gates.iter();
        open.retain(|_| gates.next().is_some_and(|gate| gate.is_nan()));
        open.iter_mut().for_each(|(_, found)| found.restart());
        Ok(())
    }
}
