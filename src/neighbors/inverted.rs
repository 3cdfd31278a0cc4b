//! Sparse samples that are too wide for panels: only the features that a query and a row share are visited.
//!
//! A sum of terms between two rows is their sums from the origin, less a correction for each shared feature.
//! That cancels, so it serves as a score, and the rows that it leaves are measured.

use super::found::Found;
use super::metric::{Metric, SLACK, Sets, Space};
use super::ruler::{Ruler, size, unit_factor};
use super::shortlist::Shortlist;
use crate::matrix::{Postings, Row, Samples, SparseRows};
use crate::runtime::{Job, Result, pieces};
use crate::vectorized;

const STRIP: usize = Postings::<f64>::STRIP;

const JACCARD: Metric = Metric::Sets(Sets::Jaccard);

pub struct Inverted(Vec<Strip>);

struct Strip {
    postings: Postings<f64>,
    /// Each row's total from the origin.
    sizes: Vec<f64>,
}

/// Adds a row's non-zeros, at unit length for the cosine, and returns its total from the origin.
fn push_row(metric: Metric, row: Row, rows: &mut SparseRows<f64>, values: &mut Vec<f64>) -> f64 {
    values.clear();
    row.for_each_nonzero(|_, value| values.push(value));
    let factor = if metric == Metric::Cosine { unit_factor(values) } else { 1.0 };
    row.for_each_nonzero(|feature, value| rows.push(feature, value * factor));
    rows.end_row();
    vectorized!(|simd| size(simd, metric, values, values.len(), factor))
}

impl Inverted {
    pub fn serves(metric: Metric) -> bool {
        metric.is_of_gaps() || matches!(metric, Metric::Cosine | Metric::Hamming | JACCARD)
    }

    pub fn new(job: Job, Space { metric, samples, .. }: Space) -> Result<Self> {
        let strips = job.map(pieces(0..samples.n_rows(), STRIP), |strip| {
            let (mut rows, mut values) = (SparseRows::default(), vec![]);
            let sizes =
                Vec::from_iter(strip.map(|row| push_row(metric, samples.row(row), &mut rows, &mut values)));
            let postings =
                Postings::new(Job::SERIAL, sizes.len(), [0, samples.n_features()], |row| rows.row(row))?;
            Ok(Strip { postings, sizes })
        });
        strips.map(Self)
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
        let (mut ruler, mut list, mut best) = (Ruler::new(space), Shortlist::default(), vec![]);
        let (mut rows, mut values) = (SparseRows::default(), vec![]);
        let (mut sums, mut scores) = (vec![0.0; STRIP], vec![0.0; STRIP]);
        let unit = if metric == Metric::Hamming { space.samples.n_features() as f64 } else { 1.0 };
        let threshold = |limit| (metric.total_limit(limit) * unit) as f32;
        let is_angle = matches!(metric, Metric::Cosine | JACCARD);
        let ceiling = if is_angle { 1.0_f32.next_down() } else { f32::INFINITY };
        for (slot, (&query, found)) in indices.iter().zip(found).enumerate() {
            job.check()?;
            let size = push_row(metric, queries.row(query), &mut rows, &mut values);
            ruler.aim(queries.row(query), false);
            list.reset(usize::MAX, found)?;
            let mut strangers = if is_angle { found.wanted().unwrap_or(usize::MAX) } else { 0 };
            for (index, strip) in self.0.iter().enumerate() {
                let (offset, len) = (index * STRIP, strip.sizes.len());
                strip.score(metric, rows.row(slot), size, &mut sums[..len], &mut scores);
                // Rows that share nothing with the query are at exactly 1, where only the first can win a tie.
                if strangers > 0 && found.limit() >= 1.0 {
                    for row in (0..len).filter(|&row| scores[row] == 1.0).take(strangers) {
                        found.offer(1.0, (offset + row) as f64);
                        strangers -= 1;
                    }
                }
                let gate = threshold(found.limit()).min(ceiling);
                let scores = &scores[..len.next_multiple_of(16)];
                vectorized!(|simd| list.extend(simd, scores, offset, n_rows, gate));
                let is_last = offset + STRIP >= n_rows;
                if is_last || list.is_crowded(found) {
                    list.settle(&mut ruler, found, threshold, is_last, &mut best)?;
                }
            }
        }
        Ok(())
    }
}

impl Strip {
    /// Lower bounds on the totals between a query of this `size` and the rows.
    fn score(&self, metric: Metric, query: &[(u32, f64)], size: f64, sums: &mut [f64], scores: &mut [f32]) {
        let postings = &self.postings;
        match metric {
            Metric::Euclidean | Metric::SquaredEuclidean => {
                postings.sum_shared(query, 0, sums, |x, z| 2.0 * x * z)
            }
            Metric::Cosine => postings.sum_shared(query, 0, sums, |x, z| (x * z).max(f64::MIN_POSITIVE)),
            Metric::Manhattan => {
                postings.sum_shared(query, 0, sums, |x, z| x.abs() + z.abs() - (x - z).abs())
            }
            Metric::Minkowski(power) => postings.sum_shared(query, 0, sums, |x, z| {
                x.abs().powf(power) + z.abs().powf(power) - (x - z).abs().powf(power)
            }),
            Metric::Hamming => postings.sum_shared(query, 0, sums, |x, z| if x == z { 2.0 } else { 1.0 }),
            JACCARD => postings.sum_shared(query, 0, sums, |_, _| 1.0),
            _ => {}
        }
        let rows = scores.iter_mut().zip(&*sums).zip(&self.sizes);
        vectorized!(|_| for ((score, &shared), &other) in rows {
            let bound = match metric {
                // Rounded down far enough that only a row with nothing in common scores 1.
                Metric::Cosine | JACCARD if shared > 0.0 => {
                    let whole = if metric == Metric::Cosine { 1.0 } else { size + other - shared };
                    1.0 - shared / whole - f64::from(f32::EPSILON)
                }
                Metric::Cosine => 1.0,
                JACCARD => (size + other).min(1.0),
                Metric::Chebyshev => (size - other).abs(),
                _ => (size + other) * (1.0 - SLACK) - shared,
            };
            // Overflow proves nothing.
            *score = if bound.abs() < f64::INFINITY { (bound as f32).min(f32::MAX) } else { 0.0 };
        });
    }
}
