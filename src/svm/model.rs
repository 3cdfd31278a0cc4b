//! A trained model: decision values, votes and probabilities.

use std::ops::Range;

use ndarray::{Array2, s};

use super::probability::{Sigmoid, couple};
use super::{coefficient_row, pairs};
use crate::ensure;
use crate::kernel::{Expansion, Kernel, Segment, band};
use crate::matrix::Samples;
use crate::runtime::{Job, Result, leave_room, zeros};

/// Multiply-adds per query below which float32 saves less than it costs to set up.
const CHEAP: usize = 4096;

/// In LIBSVM's layout. With one count it is a regression or a one-class model.
pub struct Coefficients {
    /// Support vectors per class.
    pub counts: Vec<usize>,
    /// A column per support vector, and a row for each class other than its own.
    pub values: Array2<f64>,
    /// One per pair.
    pub intercepts: Vec<f64>,
    /// One per pair, or none.
    pub sigmoids: Vec<Sigmoid>,
}

impl Coefficients {
    pub fn check(&self) -> Result<()> {
        let (k, n_pairs) = (self.counts.len(), pairs(self.counts.len()).count().max(1));
        let total = self.counts.iter().fold(0_usize, |total, &count| total.saturating_add(count));
        ensure!(
            k > 0
                && self.values.dim() == ((k - 1).max(1), total)
                && self.intercepts.len() == n_pairs
                && [0, n_pairs].contains(&self.sigmoids.len()),
            "the coefficients, intercepts and counts of support vectors do not match"
        );
        ensure!(
            self.values.fold(true, |finite, value| finite & value.is_finite())
                && self.intercepts.iter().all(|value| value.is_finite()),
            "The dual coefficients or intercepts are not finite. The data may need scaling."
        );
        Ok(())
    }

    /// Corrects intercepts that were found with a linear kernel about `centre`. It uses the very weights that
    /// will predict, so that their rounding errors cancel the offset too.
    pub(super) fn undo_centring(&mut self, centre: &[f64], samples: Samples, support: &[u32]) -> Result<()> {
        let weights = linear_weights(self, samples, support)?;
        for (intercept, weights) in self.intercepts.iter_mut().zip(weights.columns()) {
            *intercept -= weights.iter().zip(centre).map(|(weight, centre)| weight * centre).sum::<f64>();
        }
        Ok(())
    }

    /// Each class's support vectors, and the pair that each row of coefficients serves for them.
    fn classes(&self) -> Vec<(Range<usize>, Vec<usize>)> {
        let mut served = vec![vec![0; self.values.nrows()]; self.counts.len()];
        for (pair, (first, second)) in pairs(self.counts.len()).enumerate() {
            served[first][coefficient_row(first, second)] = pair;
            served[second][coefficient_row(second, first)] = pair;
        }
        let ranges = self.counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end - count..*end)
        });
        ranges.zip(served).collect()
    }
}

/// The linear kernel's weights, a column per pair, for support vectors at the given rows.
fn linear_weights(coefficients: &Coefficients, samples: Samples, support: &[u32]) -> Result<Array2<f64>> {
    let shape = (samples.n_features(), coefficients.intercepts.len());
    let mut weights = Array2::from_shape_vec(shape, zeros(shape.0.saturating_mul(shape.1))?)
        .expect("the length follows from the shape");
    for (vectors, served) in coefficients.classes() {
        for (values, &pair) in coefficients.values.rows().into_iter().zip(&served) {
            let mut weights = weights.column_mut(pair);
            for vector in vectors.clone().filter(|&vector| values[vector] != 0.0) {
                samples
                    .row(support[vector] as usize)
                    .for_each_nonzero(|feature, x| weights[feature] += values[vector] * x);
            }
        }
    }
    Ok(weights)
}

/// What the queries are.
pub enum Basis<'a> {
    /// Samples, to be compared with these support vectors.
    Vectors(&'a Kernel, Samples<'a>),
    /// Rows of kernel values of some width, in which the support vectors have these columns.
    Columns(Vec<u32>, usize),
}

enum Decider {
    Expansion(Box<Expansion>),
    Linear(Array2<f64>),
    Given { support: Vec<u32>, width: usize, segments: Vec<Segment> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// Each pair's decision value.
    Pairs,
    /// Each class's votes, plus less than a third of a vote that grows with its summed decision values.
    Scores,
    /// The number of the class with most votes, the first among equals. For one class, whether inside.
    Label,
    Probabilities,
}

pub struct Model {
    decider: Decider,
    n_classes: usize,
    intercepts: Vec<f64>,
    sigmoids: Vec<Sigmoid>,
}

impl Model {
    pub fn new(job: Job, basis: Basis, coefficients: Coefficients) -> Result<Self> {
        coefficients.check()?;
        leave_room(2 * size_of::<f64>() * coefficients.values.len())?;
        let (n_support, n_pairs) = (coefficients.values.ncols(), coefficients.intercepts.len());
        let segments = || {
            let segment = |(columns, outputs): (Range<usize>, _)| Segment {
                weights: coefficients.values.slice(s![.., columns.clone()]).to_owned(),
                columns,
                outputs,
            };
            coefficients.classes().into_iter().map(segment).collect()
        };
        let decider = match basis {
            Basis::Vectors(kernel, vectors) => {
                ensure!(
                    vectors.n_rows() == n_support,
                    "the support vectors and their coefficients do not match"
                );
                // Training centres only data that is narrower than this allows.
                if kernel.is_linear()
                    && (vectors.n_features() * n_pairs <= 1 << 26
                        || vectors.n_features() <= 32 * vectors.n_stored())
                {
                    Decider::Linear(linear_weights(&coefficients, vectors, &job.indices(n_support)?)?)
                } else {
                    Decider::Expansion(Box::new(Expansion::new(
                        job,
                        kernel.clone(),
                        vectors,
                        segments(),
                        n_pairs,
                    )?))
                }
            }
            Basis::Columns(support, width) => {
                let fits =
                    support.len() == n_support && support.iter().all(|&column| (column as usize) < width);
                ensure!(fits, "the support and its coefficients do not match");
                Decider::Given { support, width, segments: segments() }
            }
        };
        let Coefficients { counts, intercepts, sigmoids, .. } = coefficients;
        Ok(Self { decider, n_classes: counts.len(), intercepts, sigmoids })
    }

    /// Values per query.
    pub fn width(&self, output: Output) -> usize {
        match output {
            Output::Pairs => self.intercepts.len(),
            Output::Label => 1,
            Output::Scores | Output::Probabilities => self.n_classes,
        }
    }

    /// Roughly the multiply-adds per query.
    pub fn cost(&self) -> usize {
        64 * self.intercepts.len()
            + match &self.decider {
                Decider::Expansion(expansion) => expansion.cost(),
                Decider::Linear(weights) => 16 * weights.len(),
                Decider::Given { support, width, .. } => 16 * support.len() * self.n_classes + 4 * width,
            }
    }

    /// Writes a row of `width(output)` values for each query.
    pub fn apply(&self, job: Job, queries: Samples, output: Output, out: &mut [f64]) -> Result<()> {
        ensure!(
            output != Output::Probabilities || !self.sigmoids.is_empty(),
            "the model has no probabilities"
        );
        let rows = job.indices(queries.n_rows())?;
        let Decider::Expansion(expansion) = &self.decider else {
            self.check_direct(job, queries)?;
            return self.finish(job, &rows, output, out, |rows, sums| {
                self.direct_sums(queries, rows, sums);
                Ok(())
            });
        };
        let queries = expansion.admit(job, queries)?;
        let exactly = |rows: &[u32], out: &mut [f64]| {
            let exact = queries.exact(job)?;
            self.finish(job, rows, output, out, |rows, sums| exact.values(job, rows, sums).map(drop))
        };
        if output != Output::Label || expansion.cost() < CHEAP {
            return exactly(&rows, out);
        }
        let (fast, n_pairs) = (queries.fast(job)?, self.intercepts.len());
        let band = self.band(job, rows.len())?;
        let doubtful = job.map(rows.chunks(band).zip(out.chunks_mut(band)), |(rows, labels)| {
            let (mut sums, mut doubtful) = (vec![0.0; rows.len() * n_pairs], Vec::new());
            let error = fast.values(job, rows, &mut sums)?;
            for (position, (sums, label)) in sums.chunks(n_pairs).zip(labels).enumerate() {
                match self.sure_label(|pair| (sums[pair] + self.intercepts[pair], error(position, pair))) {
                    Some(sure) => *label = sure as f64,
                    None => doubtful.push(rows[position]),
                }
            }
            Ok(doubtful)
        })?;
        let doubtful = doubtful.concat();
        if !doubtful.is_empty() {
            let mut labels = vec![0.0; doubtful.len()];
            exactly(&doubtful, &mut labels)?;
            doubtful.iter().zip(labels).for_each(|(&row, label)| out[row as usize] = label);
        }
        Ok(())
    }

    /// Queries per task, if each thread has room for their sums by pair and, twice as many, by class.
    fn band(&self, job: Job, n_queries: usize) -> Result<usize> {
        let band = band(job, n_queries, self.intercepts.len());
        leave_room(3 * size_of::<f64>() * self.intercepts.len() * n_queries.min(band * job.threads()))?;
        Ok(band)
    }

    fn check_direct(&self, job: Job, queries: Samples) -> Result<()> {
        let expected = match &self.decider {
            Decider::Linear(weights) => weights.nrows(),
            Decider::Given { width, .. } => *width,
            Decider::Expansion(_) => queries.n_features(),
        };
        ensure!(
            queries.n_features() == expected,
            "X has {} features, but the model expects {expected}",
            queries.n_features()
        );
        queries.check_below(job, "X", f64::INFINITY)
    }

    fn direct_sums(&self, queries: Samples, rows: &[u32], sums: &mut [f64]) {
        let n_pairs = self.intercepts.len();
        let queries = rows.iter().map(|&row| queries.row(row as usize)).zip(sums.chunks_mut(n_pairs));
        match &self.decider {
            Decider::Linear(weights) => {
                let weights = weights.as_slice().unwrap_or_default();
                crate::vectorized!(|_| for (row, sums) in queries {
                    if let [sum] = sums {
                        let mut total = 0.0;
                        row.for_each_nonzero(|feature, x| total += x * weights[feature]);
                        *sum = total;
                    } else {
                        row.for_each_nonzero(|feature, x| {
                            sums.iter_mut()
                                .zip(&weights[feature * n_pairs..])
                                .for_each(|(sum, weight)| *sum += x * weight);
                        });
                    }
                });
            }
            Decider::Given { support, width, segments } => {
                let mut scratch = vec![0.0; *width];
                for (row, sums) in queries {
                    let values =
                        ndarray::Array1::from(crate::kernel::gather(row.to_dense(&mut scratch), support));
                    for Segment { columns, outputs, weights } in segments {
                        for (weights, &pair) in weights.rows().into_iter().zip(outputs) {
                            sums[pair] += weights.dot(&values.slice(s![columns.clone()]));
                        }
                    }
                }
            }
            Decider::Expansion(_) => {}
        }
    }

    /// Has `sums` add up the pairs' values for bands of rows, and turns them into the output.
    fn finish(
        &self,
        job: Job,
        rows: &[u32],
        output: Output,
        out: &mut [f64],
        sums: impl Fn(&[u32], &mut [f64]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (width, n_pairs) = (self.width(output), self.intercepts.len());
        let band = self.band(job, rows.len())?;
        job.for_each(rows.chunks(band).zip(out.chunks_mut(band * width)), |(rows, out)| {
            let (mut values, mut scratch) = (vec![0.0; rows.len() * n_pairs], Vec::new());
            sums(rows, &mut values)?;
            for (decisions, out) in values.chunks_mut(n_pairs).zip(out.chunks_mut(width)) {
                decisions
                    .iter_mut()
                    .zip(&self.intercepts)
                    .for_each(|(decision, intercept)| *decision += intercept);
                ensure!(
                    decisions.iter().all(|value| value.is_finite()),
                    "The kernel's values are too large or undefined on X."
                );
                self.decide(decisions, output, &mut scratch, out);
            }
            Ok(())
        })
    }

    /// Turns one query's decision values, which are finite, into its output.
    pub fn decide(&self, decisions: &[f64], output: Output, scratch: &mut Vec<f64>, out: &mut [f64]) {
        match output {
            Output::Pairs => out.copy_from_slice(decisions),
            Output::Label => out[0] = self.sure_label(|pair| (decisions[pair], -1.0)).unwrap_or(0) as f64,
            Output::Scores => scores(decisions, scratch, out),
            Output::Probabilities => couple(&self.sigmoids, decisions, scratch, out),
        }
    }

    /// The label, unless it could change within the errors. `decision` gives a pair's value and its error.
    fn sure_label(&self, decision: impl Fn(usize) -> (f64, f64)) -> Option<usize> {
        if self.n_classes <= 2 {
            let (value, error) = decision(0);
            return (value.abs() > error).then_some(usize::from((value > 0.0) == (self.n_classes == 1)));
        }
        // For each class, the votes it has and the votes it could have.
        let mut votes = vec![(0, 0); self.n_classes];
        let mut pair = 0;
        for first in 0..self.n_classes {
            let mut own = votes[first];
            for other in &mut votes[first + 1..] {
                let (value, error) = decision(pair);
                let (sure, first_wins) = (value.abs() > error, value > 0.0);
                for (votes, wins) in [(&mut own, first_wins), (other, !first_wins)] {
                    *votes = (votes.0 + u32::from(sure & wins), votes.1 + u32::from(!sure | wins));
                }
                pair += 1;
            }
            votes[first] = own;
        }
        let rank = |class: usize, votes: u32| (votes, std::cmp::Reverse(class));
        let winner = (0..self.n_classes).max_by_key(|&class| rank(class, votes[class].0))?;
        let beaten =
            |class: usize| class == winner || rank(class, votes[class].1) < rank(winner, votes[winner].0);
        (0..self.n_classes).all(beaten).then_some(winner)
    }
}

fn scores(decisions: &[f64], confidences: &mut Vec<f64>, votes: &mut [f64]) {
    confidences.clear();
    confidences.resize(votes.len(), 0.0);
    votes.fill(0.0);
    for ((first, second), &decision) in pairs(votes.len()).zip(decisions) {
        confidences[first] += decision;
        confidences[second] -= decision;
        votes[if decision < 0.0 { second } else { first }] += 1.0;
    }
    votes.iter_mut().zip(confidences).for_each(|(votes, sum)| *votes += *sum / (3.0 * (sum.abs() + 1.0)));
}
