//! A k-d tree with eight children per node, so that one vector measures all of their boxes.
//!
//! A box's total comes from the same operations as a row's, on gaps that are no wider, so it is a lower
//! bound in floating point too.

mod build;

use fearless_simd::f64x8;

use super::found::Found;
use super::metric::{LANES, Metric, eight, first_lanes};
use crate::matrix::{Buffer, Samples};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::vectorized;

/// Rows per leaf, at most.
pub const LEAF: usize = 32;

pub struct Tree {
    /// Leaf after leaf. A leaf holds one column per feature, and then its row numbers, in ascending order.
    values: Buffer<f64>,
    root: Node,
}

struct Node {
    /// For each feature, the children's least and greatest values.
    boxes: Vec<[[f64; LANES]; 2]>,
    children: Vec<Child>,
}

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

/// A node whose children are being visited, nearest first.
struct Visit<'a> {
    children: &'a [Child],
    /// NaN for a child that is absent or done.
    totals: [f64; LANES],
}

impl Tree {
    /// Returns the number of leaves that were read.
    pub fn search(
        &self,
        job: Job,
        metric: Metric,
        queries: Samples,
        rows: impl Iterator<Item = usize>,
        found: &mut [Found],
    ) -> Result<usize> {
        let (mut scratch, mut path) = (vec![0.0; queries.n_features()], vec![]);
        let (mut leaves, mut checked) = (0, 0);
        for (row, found) in rows.zip(found) {
            let query = queries.row(row).to_dense(&mut scratch);
            leaves += match metric {
                Metric::Euclidean => {
                    vectorized!(|simd| self.descend(simd, Metric::Euclidean, query, found, &mut path))
                }
                _ => vectorized!(|simd| self.descend(simd, metric, query, found, &mut path)),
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
        metric: Metric,
        query: &[f64],
        found: &mut Found,
        path: &mut Vec<Visit<'a>>,
    ) -> usize {
        let (mut limit, mut leaves) = (metric.total_limit(found.limit()), 0);
        let (values, nan) = (&self.values[..], f64x8::splat(simd, f64::NAN));
        let (mut children, mut totals) = (&self.root.children[..], self.root.totals(simd, metric, query));
        loop {
            let open = totals.simd_le(limit);
            if !open.any_true() {
                let Some(parent) = path.pop() else { return leaves };
                (children, totals) = (parent.children, f64x8::load_array(simd, parent.totals));
                continue;
            }
            let least = open.select(totals, f64x8::splat(simd, f64::INFINITY)).reduce_min();
            let lane = totals.simd_eq(least).to_bitmask().trailing_zeros();
            totals = <f64x8<S> as SimdBase<S>>::Mask::from_bitmask(simd, 1 << lane).select(nan, totals);
            let before = found.len();
            match children[lane as usize] {
                Child::Node(ref node) => {
                    path.push(Visit { children, totals: totals.to_array() });
                    (children, totals) = (&node.children, node.totals(simd, metric, query));
                    continue;
                }
                Child::Leaf { start, len } => {
                    let leaf = &values[start..];
                    let totals = fold::<S, { LEAF / LANES }>(
                        simd,
                        metric,
                        query.len(),
                        #[inline(always)]
                        |feature, v| {
                            eight(simd, &leaf[feature * len..][..LEAF][v * LANES..]) - query[feature]
                        },
                    );
                    let (rows, present) = (&leaf[query.len() * len..][..LEAF], (1_u64 << len) - 1);
                    for (v, totals) in totals.into_iter().enumerate() {
                        let chosen =
                            totals.simd_le(limit) & SimdMask::from_bitmask(simd, present >> (v * LANES));
                        found.append(totals, eight(simd, &rows[v * LANES..]), chosen);
                    }
                    found.take_roots(simd, metric, before);
                }
                Child::Copies { start, len } => {
                    let (rows, distance) = (&values[start + query.len() * len..][..len], metric.root(least));
                    rows.iter()
                        .take(found.wanted().unwrap_or(len))
                        .for_each(|&row| found.offer(distance, row));
                }
            }
            leaves += 1;
            found.tighten_if_due();
            limit = metric.total_limit(found.limit());
        }
    }
}

impl Node {
    #[inline(always)]
    fn totals<S: Simd>(&self, simd: S, metric: Metric, query: &[f64]) -> f64x8<S> {
        let boxes = &self.boxes[..query.len()];
        let [totals] = fold(
            simd,
            metric,
            query.len(),
            #[inline(always)]
            |feature, _| {
                let ([low, high], value) = (&boxes[feature], f64x8::splat(simd, query[feature]));
                value.max(eight(simd, low)).min(eight(simd, high)) - value
            },
        );
        first_lanes(simd, self.children.len()).select(totals, f64x8::splat(simd, f64::NAN))
    }
}

/// The totals of `N` vectors of rows, given `gap(feature, vector)`, in the order that defines the metric.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the arrays in registers")]
fn fold<S: Simd, const N: usize>(
    simd: S,
    metric: Metric,
    n_features: usize,
    gap: impl Fn(usize, usize) -> f64x8<S>,
) -> [f64x8<S>; N] {
    let mut totals = [f64x8::splat(simd, 0.0); N];
    for lane in 0..n_features.min(LANES) {
        let (mut sums, mut feature) = (totals, lane + LANES);
        for v in 0..N {
            sums[v] = metric.term(simd, gap(lane, v));
        }
        while feature < n_features {
            for v in 0..N {
                sums[v] = metric.join(sums[v], metric.term(simd, gap(feature, v)));
            }
            feature += LANES;
        }
        for v in 0..N {
            totals[v] = metric.join(totals[v], sums[v]);
        }
    }
    totals
}
