//! A k-d tree with eight children per node, so that one vector measures all of their boxes.
//!
//! A box's total comes from the same operations as a row's, on gaps that are no wider, so it is a lower
//! bound in floating point too. Canberra's is one within the limit's slack.

mod build;

use fearless_simd::{f64x8, mask64x8};

use super::found::Found;
use super::metric::{LANES, Metric, Space, eight, first_lanes, scaled_norm};
use crate::matrix::{Buffer, Samples};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::vectorized;

/// Rows of a leaf that are measured together.
const RUN: usize = 4 * LANES;

/// Rows per leaf, at most.
pub const LEAF: usize = 2 * RUN;

pub struct Tree {
    /// Leaf after leaf. A leaf holds one column per feature, and then its row numbers, in ascending order.
    values: Buffer<f64>,
    root: Node,
}

struct Node {
    /// For each feature, the children's least and greatest values.
    boxes: Vec<Ranges>,
    children: Vec<Child>,
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct Ranges([[f64; LANES]; 2]);

enum Child {
    Node(Node),
    Leaf {
        start: usize,
        len: usize,
    },
    /// Any number of equal rows, as a leaf.
    Copies {
        start: usize,
        len: usize,
    },
}

/// A metric and its weights.
type Measure<'a> = (Metric, Option<&'a [f64]>);

/// A node whose children are being visited, nearest first.
struct Visit<'a> {
    children: &'a [Child],
    /// NaN for a child that is absent or done.
    totals: [f64; LANES],
}

impl Tree {
    /// Brings together the queries that fall in the same upper nodes, if the tree is too large for the cache.
    pub fn sort(&self, queries: Samples, indices: &mut [usize]) {
        const CACHED_VALUES: usize = 1 << 17;
        if self.values.len() < CACHED_VALUES || indices.len() < LEAF {
            return;
        }
        let mut scratch = vec![0.0; queries.n_features()];
        let levels = (indices.len() / 4).ilog(LANES);
        let mut keyed: Vec<u64> = Vec::with_capacity(indices.len());
        vectorized!(|simd| for &index in &*indices {
            let (query, mut node, mut key) = (queries.row(index).to_dense(&mut scratch), &self.root, 0);
            for level in 0..levels {
                let lane = nearest(simd, node.totals(simd, (Metric::Euclidean, None), query)).1;
                key |= (lane as u64) << (60 - 3 * level);
                let Some(Child::Node(child)) = node.children.get(lane) else { break };
                node = child;
            }
            keyed.push(key | index as u64);
        });
        keyed.sort_unstable();
        indices.iter_mut().zip(keyed).for_each(|(index, key)| *index = key as u32 as usize);
    }

    /// Returns the number of leaves that were read.
    pub fn search(
        &self,
        job: Job,
        Space { metric, weights, .. }: Space,
        queries: Samples,
        indices: &[usize],
        found: &mut [Found],
    ) -> Result<usize> {
        let (mut scratch, mut path) = (vec![0.0; queries.n_features()], vec![]);
        let (mut leaves, mut checked) = (0, 0);
        for (&index, found) in indices.iter().zip(found) {
            let query = queries.row(index).to_dense(&mut scratch);
            // A constant metric takes its branches out of the loops.
            macro_rules! descend {
                ($measure:expr) => {
                    vectorized!(|simd| self.descend(simd, $measure, query, found, &mut path))
                };
            }
            leaves += match (metric, weights) {
                (Metric::Euclidean, None) => descend!((Metric::Euclidean, None)),
                (Metric::Manhattan, None) => descend!((Metric::Manhattan, None)),
                (Metric::Chebyshev, None) => descend!((Metric::Chebyshev, None)),
                measure => descend!(measure),
            };
            if leaves > checked + 1000 {
                job.check()?;
                checked = leaves;
            }
        }
        Ok(leaves)
    }

    #[inline(always)]
    fn descend<'a, S: Simd>(
        &'a self,
        simd: S,
        measure @ (metric, weights): Measure,
        query: &[f64],
        found: &mut Found,
        path: &mut Vec<Visit<'a>>,
    ) -> usize {
        let (mut limit, mut leaves) = (metric.total_limit(found.limit()), 0);
        let (values, nan) = (&self.values[..], f64x8::splat(simd, f64::NAN));
        let (mut children, mut totals) = (&self.root.children[..], self.root.totals(simd, measure, query));
        // For the row at the start of a leaf's columns.
        let rescued = |total: f64, columns: &[f64], len: usize| {
            let power = metric.out_of_range(total)?;
            Some(scaled_norm(power, weights, query.len(), |feature| query[feature] - columns[feature * len]))
        };
        loop {
            if !totals.simd_le(limit).any_true() {
                let Some(parent) = path.pop() else { return leaves };
                (children, totals) = (parent.children, f64x8::load_array(simd, parent.totals));
                continue;
            }
            let (least, lane) = nearest(simd, totals);
            totals = mask64x8::from_bitmask(simd, 1 << lane).select(nan, totals);
            match children[lane] {
                Child::Node(ref node) => {
                    path.push(Visit { children, totals: totals.to_array() });
                    (children, totals) = (&node.children, node.totals(simd, measure, query));
                    continue;
                }
                Child::Leaf { start, len } => {
                    for first in (0..len).step_by(RUN) {
                        let run = &values[start + first..];
                        let totals = fold::<S, { RUN / LANES }>(
                            simd,
                            measure,
                            query,
                            #[inline(always)]
                            |feature, v| eight(simd, &run[feature * len..][..RUN][v * LANES..]),
                        );
                        let mut chosen = 0;
                        for (v, totals) in totals.into_iter().enumerate() {
                            chosen |= totals.simd_le(limit).to_bitmask() << (v * LANES);
                        }
                        chosen &= (1 << RUN.min(len - first)) - 1;
                        if chosen != 0 {
                            if let Metric::Minkowski(_) = metric {
                                for (at, total) in totals.iter().flat_map(|v| v.to_array()).enumerate() {
                                    if chosen >> at & 1 == 1
                                        && let Some(distance) = rescued(total, &run[at..], len)
                                    {
                                        found.offer(distance, run[query.len() * len + at]);
                                        chosen ^= 1 << at;
                                    }
                                }
                            }
                            found.append(simd, metric, totals, &run[query.len() * len..], chosen);
                            found.tighten_if_due();
                            limit = metric.total_limit(found.limit());
                        }
                    }
                }
                Child::Copies { start, len } => {
                    let rows = &values[start + query.len() * len..][..len];
                    let distance = rescued(least, &values[start..], len).unwrap_or(metric.root(least));
                    rows.iter()
                        .take(found.wanted().unwrap_or(len))
                        .for_each(|&row| found.offer(distance, row));
                    found.tighten_if_due();
                    limit = metric.total_limit(found.limit());
                }
            }
            leaves += 1;
        }
    }
}

impl Node {
    #[inline(always)]
    fn totals<S: Simd>(&self, simd: S, measure: Measure, query: &[f64]) -> f64x8<S> {
        let boxes = &self.boxes[..query.len()];
        let [totals] = fold(
            simd,
            measure,
            query,
            #[inline(always)]
            |feature, _| {
                let ([low, high], value) = (&boxes[feature].0, f64x8::splat(simd, query[feature]));
                value.max(eight(simd, low)).min(eight(simd, high))
            },
        );
        first_lanes(simd, self.children.len()).select(totals, f64x8::splat(simd, f64::NAN))
    }
}

/// The least total that is not NaN, and its lane.
#[inline(always)]
fn nearest<S: Simd>(simd: S, totals: f64x8<S>) -> (f64, usize) {
    let infinity = f64x8::splat(simd, f64::INFINITY);
    let least = totals.simd_lt(infinity).select(totals, infinity).reduce_min();
    (least, totals.simd_eq(least).to_bitmask().trailing_zeros() as usize)
}

/// The totals of `N` vectors of rows, given `values(feature, vector)`, in the order that defines the metric.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the arrays in registers")]
fn fold<S: Simd, const N: usize>(
    simd: S,
    (metric, weights): Measure,
    query: &[f64],
    values: impl Fn(usize, usize) -> f64x8<S>,
) -> [f64x8<S>; N] {
    macro_rules! term {
        ($feature:expr, $v:expr) => {{
            let term = metric.term(simd, values($feature, $v), f64x8::splat(simd, query[$feature]));
            match weights.map(|weights| weights[$feature]) {
                None => term,
                // The term may have overflowed.
                Some(0.0) => f64x8::splat(simd, 0.0),
                Some(weight) => term * weight,
            }
        }};
    }
    let n_features = query.len();
    let mut totals = [f64x8::splat(simd, 0.0); N];
    for lane in 0..n_features.min(LANES) {
        let (mut sums, mut feature) = (totals, lane + LANES);
        for v in 0..N {
            sums[v] = term!(lane, v);
        }
        while feature < n_features {
            for v in 0..N {
                sums[v] = metric.join(sums[v], term!(feature, v));
            }
            feature += LANES;
        }
        for v in 0..N {
            totals[v] = metric.join(totals[v], sums[v]);
        }
    }
    totals
}
