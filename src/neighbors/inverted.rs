//! Sparse samples that are too wide for panels: only the features that a query and a row share are visited.
//!
//! A sum of terms between two rows is their sums from the origin, less a correction for each shared feature.
//! That cancels, so it serves as a score, and the rows that it leaves are measured. Sums of whole numbers do not
//! round, and the cosine of a wide angle has no other terms, so these give the ruler's own bits without it.

use std::ops::Range;

use super::aligner::Aligner;
use super::found::Found;
use super::metric::{LANES, Metric, SLACK, Sets, Space, eight};
use super::ruler::{NEAR, Ruler, has_whole_values, size, unit_factor};
use super::shortlist::Shortlist;
use crate::matrix::{Buffer, Postings, Row, Samples, SparseRows, shared_gap, shared_square};
use crate::runtime::{Job, Result, pieces};
use crate::simd::prelude::*;
use crate::vectorized;

const STRIP: usize = Postings::<f64>::STRIP;

const JACCARD: Metric = Metric::Sets(Sets::Jaccard);
/// Two whole totals below this, and their correction, are exact in float64.
const LARGEST_WHOLE: f64 = (1_u64 << 50) as f64;

pub struct Inverted {
    strips: Vec<Strip>,
    is_exact: bool,
}

struct Strip {
    postings: Postings<f64>,
    /// Each row's total from the origin.
    sizes: Vec<f64>,
}

/// A row as the index holds it.
#[derive(Default)]
struct Terms {
    /// At unit length and lane after lane, for the cosine.
    nonzeros: Vec<(u32, f64)>,
    /// The total from the origin.
    size: f64,
    /// Whether sums with other such rows give the distance itself.
    is_exact: bool,
}

#[derive(Default)]
struct Reader {
    values: Vec<f64>,
    aligner: Aligner,
}

impl Reader {
    fn read(&mut self, metric: Metric, row: Row, terms: &mut Terms) {
        terms.nonzeros.clear();
        if metric == Metric::Cosine {
            self.aligner.aim(row);
            let factor = unit_factor(self.aligner.query());
            terms.nonzeros.extend(self.aligner.by_lane().map(|(feature, value)| (feature, value * factor)));
        } else {
            row.for_each_nonzero(|feature, value| terms.nonzeros.push((feature as u32, value)));
            self.values.clear();
            self.values.extend(terms.nonzeros.iter().map(|nonzero| nonzero.1));
            terms.size = vectorized!(|simd| size(simd, metric, &self.values, self.values.len(), 1.0));
        }
        terms.is_exact = match metric {
            Metric::Euclidean | Metric::SquaredEuclidean | Metric::Manhattan => {
                terms.size < LARGEST_WHOLE && has_whole_values(row)
            }
            _ => matches!(metric, Metric::Cosine | Metric::Hamming | JACCARD),
        };
    }
}

impl Inverted {
    pub fn serves(metric: Metric) -> bool {
        metric.is_of_gaps() || matches!(metric, Metric::Cosine | Metric::Hamming | JACCARD)
    }

    pub fn new(job: Job, Space { metric, samples, .. }: Space) -> Result<Self> {
        let strips = job.map(pieces(0..samples.n_rows(), STRIP), |strip| {
            let (mut reader, mut terms) = (Reader::default(), Terms::default());
            let (mut rows, mut is_exact) = (SparseRows::default(), true);
            let sizes = Vec::from_iter(strip.map(|row| {
                reader.read(metric, samples.row(row), &mut terms);
                rows.push_row(&terms.nonzeros);
                is_exact &= terms.is_exact;
                terms.size
            }));
            let postings =
                Postings::new(Job::SERIAL, sizes.len(), [0, samples.n_features()], |row| rows.row(row))?;
            Ok((Strip { postings, sizes }, is_exact))
        })?;
        let is_exact = strips.iter().all(|strip| strip.1);
        Ok(Self { strips: strips.into_iter().map(|strip| strip.0).collect(), is_exact })
    }

    pub fn search(
        &self,
        job: Job,
        space: Space,
        queries: Samples,
        indices: &[usize],
        found: &mut [Found],
    ) -> Result<()> {
        let (metric, n_rows) = (space.metric, space.samples.n_rows());
        let (mut ruler, mut reader, mut best) = (Ruler::new(space), Reader::default(), vec![]);
        let (mut sums, mut spare) = (Buffer::small(STRIP), Buffer::small(STRIP));
        let (mut scores, threshold) = (Buffer::small(STRIP), |limit| metric.total_limit(limit) as f32);
        let mut open = Vec::with_capacity(indices.len());
        for (&index, found) in indices.iter().zip(found) {
            let (mut query, mut list) = (Terms::default(), Shortlist::default());
            reader.read(metric, queries.row(index), &mut query);
            list.reset(usize::MAX, found)?;
            open.push((index, query, list, found));
        }
        // All the queries find a strip in the cache.
        for (offset, strip) in (0..).step_by(STRIP).zip(&self.strips) {
            let (len, is_last) = (strip.sizes.len(), offset + STRIP >= n_rows);
            job.check()?;
            for (index, query, list, found) in &mut open {
                strip.sum_shared(metric, &query.nonzeros, &mut sums[..len], &mut spare[..len]);
                if self.is_exact && query.is_exact {
                    strip.finish_distances(space, query.size, &mut sums);
                    let least = if metric == Metric::Cosine { NEAR + SLACK } else { 0.0 };
                    offer_from(least, &sums, offset..offset + len, found);
                    if metric != Metric::Cosine {
                        continue;
                    }
                    vectorized!(|_| for (score, &distance) in scores.iter_mut().zip(&*sums) {
                        *score = if distance < least { distance as f32 - f32::EPSILON } else { f32::NAN };
                    });
                } else {
                    strip.score(metric, query.size, &sums, &mut scores);
                }
                let (scores, gate) = (&scores[..len.next_multiple_of(16)], threshold(found.limit()));
                vectorized!(|simd| list.extend(simd, scores, offset, n_rows, gate));
                if (is_last && list.len() > 0) || list.is_crowded(found) {
                    job.check()?;
                    ruler.aim(queries.row(*index), false);
                    list.settle(&mut ruler, found, threshold, is_last, &mut best)?;
                }
            }
        }
        Ok(())
    }
}

impl Strip {
    /// Each row's correction, or its cosine. `spare` holds zeros, before and after.
    fn sum_shared(&self, metric: Metric, query: &[(u32, f64)], sums: &mut [f64], spare: &mut [f64]) {
        let postings = &self.postings;
        sums.fill(0.0);
        match metric {
            Metric::Euclidean | Metric::SquaredEuclidean => {
                postings.add_shared(query, 0, sums, shared_square)
            }
            Metric::Manhattan => postings.add_shared(query, 0, sums, shared_gap),
            Metric::Minkowski(power) => postings.add_shared(query, 0, sums, |x, z| {
                x.abs().powf(power) + z.abs().powf(power) - (x - z).abs().powf(power)
            }),
            Metric::Hamming => postings.add_shared(query, 0, sums, |x, z| if x == z { 2.0 } else { 1.0 }),
            JACCARD => postings.add_shared(query, 0, sums, |_, _| 1.0),
            Metric::Cosine => {
                for lane in query.chunk_by(|a, b| a.0 as usize % LANES == b.0 as usize % LANES) {
                    postings.add_shared(lane, 0, spare, |x, z| x * z);
                    vectorized!(|_| for (sum, lane) in sums.iter_mut().zip(&mut *spare) {
                        *sum += std::mem::take(lane);
                    });
                }
            }
            _ => {}
        }
    }

    /// Turns exact sums into distances from a query of this `size`.
    fn finish_distances(&self, Space { metric, samples, .. }: Space, size: f64, sums: &mut [f64]) {
        let width = samples.n_features() as f64;
        macro_rules! each {
            (|$shared:ident, $apart:pat_param| $distance:expr) => {
                vectorized!(|_| for (sum, other) in sums.iter_mut().zip(&self.sizes) {
                    let ($shared, $apart) = (*sum, size + other);
                    *sum = $distance;
                })
            };
        }
        match metric {
            Metric::Cosine => each!(|shared, _| (1.0 - shared).min(2.0)),
            Metric::Euclidean => each!(|shared, apart| (apart - shared).sqrt()),
            Metric::Hamming => each!(|shared, apart| (apart - shared) / width),
            JACCARD => each!(|shared, apart| (apart - 2.0 * shared) / (apart - shared).max(1.0)),
            _ => each!(|shared, apart| apart - shared),
        }
    }

    /// Lower bounds on the totals between a query of this `size` and the rows.
    fn score(&self, metric: Metric, size: f64, sums: &[f64], scores: &mut [f32]) {
        let rows = scores.iter_mut().zip(sums).zip(&self.sizes);
        vectorized!(|_| for ((score, &shared), &other) in rows {
            let bound = match metric {
                Metric::Chebyshev => (size - other).abs(),
                _ => (size + other) * (1.0 - SLACK) - shared,
            };
            // Overflow proves nothing.
            *score = if bound.abs() < f64::INFINITY { (bound as f32).min(f32::MAX) } else { 0.0 };
        });
    }
}

/// Offers the rows that are at `least` or further and can still count, given a strip of their distances.
fn offer_from(least: f64, distances: &[f64], rows: Range<usize>, found: &mut Found) {
    vectorized!(|simd| for block in pieces(rows.clone(), 64) {
        let distances = &distances[block.start - rows.start..][..64];
        let wins_ties = block.start <= found.last_row() as usize;
        let most = if wins_ties { found.limit() } else { found.limit().next_down() };
        let mut chosen = 0;
        for first in (0..64).step_by(LANES) {
            let distances = eight(simd, &distances[first..]);
            chosen |= (distances.simd_ge(least) & distances.simd_le(most)).to_bitmask() << first;
        }
        chosen &= u64::MAX >> (64 - block.len());
        while chosen != 0 {
            let at = chosen.trailing_zeros() as usize;
            found.offer(distances[at], (block.start + at) as f64);
            chosen &= chosen - 1;
        }
        found.tighten_if_due();
    });
}
