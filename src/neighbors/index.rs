//! What is built from the samples to search them, and the choice between the tree and the scan.
//!
//! Nothing is built until a search needs it, because the best choice depends on the number of queries.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::copies::Copies;
use super::costs::Costs;
use super::found::Found;
use super::inverted::Inverted;
use super::lazy::Lazy;
use super::metric::{LANES, Metric, Space};
use super::scan::{Filters, Scan};
use super::search::{Engine, Search};
use super::tree::{LEAF, Tree};

use crate::ensure;
use crate::matrix::Samples;
use crate::runtime::{Job, Result};

/// So few queries are answered sooner than anything can be built.
const DIRECT_QUERIES: usize = 2;
const PILOT_QUERIES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    Auto,
    Scan,
    /// Where the metric and the storage allow it, and the scan elsewhere.
    Tree,
}

/// Holds no samples: every search must bring the same ones.
pub struct Index {
    metric: Metric,
    weights: Option<Vec<f64>>,
    algorithm: Algorithm,
    shape: (usize, usize),
    filters: Filters,
    inverted: Lazy<Inverted>,
    tree: Lazy<Tree>,
    /// A tree of a few of the rows, which shows how well a whole one would prune.
    pilot: Lazy<Tree>,
    /// If many rows are equal, the distinct ones and their own index.
    distinct: Lazy<Option<Box<(Copies, Index)>>>,
    /// Queries so far, since many small searches repay a tree as one large search does.
    served: AtomicUsize,
}

impl Index {
    /// `weights` multiply the features' terms.
    pub fn new(
        samples: Samples,
        metric: Metric,
        weights: Option<&[f64]>,
        algorithm: Algorithm,
    ) -> Result<Self> {
        let shape = (samples.n_rows(), samples.n_features());
        ensure!(shape.0 > 0 && shape.1 > 0, "there must be at least one sample and one feature");
        if let Metric::Minkowski(power) = metric {
            ensure!(power > 0.0 && power.is_finite(), "p must be finite and positive, not {power}");
        }
        if let Some(weights) = weights {
            ensure!(metric.is_of_gaps() && !samples.is_csr(), "only dense Minkowski distances take weights");
            ensure!(
                weights.len() == shape.1,
                "the metric has {} weights, but X has {} features",
                weights.len(),
                shape.1
            );
            let is_usable = |weight| (0.0..f64::INFINITY).contains(weight);
            ensure!(weights.iter().all(is_usable), "the metric's weights must be finite and not negative");
        }
        let weights = weights.map(|weights| [weights, &[0.0; LANES]].concat());
        let (filters, inverted, tree, pilot, distinct, served) = Default::default();
        Ok(Self { metric, weights, algorithm, shape, filters, inverted, tree, pilot, distinct, served })
    }

    fn is_built(&self) -> bool {
        let has_copies = matches!(self.distinct.get(), Some(Some(distinct)) if distinct.1.is_built());
        self.filters.are_built() || self.tree.get().is_some() || self.inverted.get().is_some() || has_copies
    }

    /// Roughly how many multiply-adds of a search could be shared between threads.
    pub fn cost(&self, samples: Samples, n_queries: usize, k: usize) -> usize {
        let per_query = k.saturating_mul(1 << 10).saturating_add(samples.n_stored() / 4);
        let building = if self.is_built() { 0 } else { 16 * samples.n_stored() };
        per_query.saturating_mul(n_queries.saturating_sub(1)).saturating_add(building)
    }

    /// Prepares a search for about `k` neighbours of each query.
    pub fn plan<'a>(
        &'a self,
        job: Job,
        samples: Samples<'a>,
        queries: Samples<'a>,
        k: usize,
    ) -> Result<Search<'a>> {
        let (n_rows, n_features) = self.shape;
        ensure!((samples.n_rows(), samples.n_features()) == self.shape, "the training samples changed shape");
        let width = queries.n_features();
        ensure!(width == n_features, "X has {width} features, but the training samples have {n_features}");
        let space = Space { metric: self.metric, weights: self.weights.as_deref(), samples };
        if self.metric == Metric::NanEuclidean {
            return Ok(Search::new(Engine::Direct(space), queries, n_rows));
        }
        queries.check_finite(job, "X")?;
        let before = self.served.fetch_add(queries.n_rows(), Relaxed);
        let is_direct = match self.algorithm {
            Algorithm::Tree => false,
            Algorithm::Auto if Costs::are_too_few_to_filter(self.shape) && !samples.is_csr() => true,
            _ => before + queries.n_rows() <= DIRECT_QUERIES,
        };
        if is_direct {
            return Ok(Search::new(Engine::Direct(space), queries, n_rows));
        }
        let has_copies = self.distinct.get().is_some_and(Option::is_some);
        if !has_copies && self.prefers_the_tree(job, space, queries, k, before)? {
            let tree = self.tree.get_or_build(|| Tree::new(job, space, n_rows))?;
            return Ok(Search::new(Engine::Tree(tree, space), queries, n_rows));
        }
        // Only the tree knows equal rows. The other engines would measure each, whenever they tie for last.
        if let Some(distinct) = self.distinct.get_or_build(|| self.find_distinct(job, space))? {
            let (copies, index) = &**distinct;
            return Ok(index.plan(job, copies.distinct(), queries, k)?.with_copies(copies, n_rows));
        }
        // Bytes for every feature would take more memory and time than the non-zeros alone.
        let engine = if n_features > 16 * samples.n_stored() / n_rows + 256 && Inverted::serves(self.metric) {
            Engine::Inverted(self.inverted.get_or_build(|| Inverted::new(job, space))?, space)
        } else {
            Engine::Scan(Scan::new(job, &self.filters, space)?)
        };
        Ok(Search::new(engine, queries, n_rows))
    }

    fn find_distinct(&self, job: Job, space: Space) -> Result<Option<Box<(Copies, Self)>>> {
        let Some(copies) = Copies::find(job, space.samples)? else { return Ok(None) };
        let weights = space.weights.map(|weights| &weights[..self.shape.1]);
        let index = Self::new(copies.distinct(), self.metric, weights, self.algorithm)?;
        index.distinct.get_or_build(|| Ok(None))?;
        Ok(Some(Box::new((copies, index))))
    }

    /// `before` queries have been served already.
    fn prefers_the_tree(
        &self,
        job: Job,
        space: Space,
        queries: Samples,
        k: usize,
        before: usize,
    ) -> Result<bool> {
        if self.algorithm == Algorithm::Scan || !self.metric.suits_a_tree() || space.samples.is_csr() {
            return Ok(false);
        }
        if self.algorithm == Algorithm::Tree {
            return Ok(true);
        }
        let (n_rows, n_queries) = (self.shape.0, queries.n_rows());

        // A stream of small searches reconsiders only when the number served has doubled.
        if self.is_built()
            && n_queries < PILOT_QUERIES
            && (before + 1).ilog2() == (before + n_queries + 1).ilog2()
        {
            return Ok(self.tree.get().is_some());
        }
        let costs = Costs::new(self.metric, self.shape, k, n_queries);
        let head_start = if self.filters.are_built() { 0.0 } else { costs.scan_build }
            - if self.tree.get().is_some() { 0.0 } else { costs.tree_build };
        let affordable = costs.leaves_within(costs.scan_query + head_start / (before + n_queries) as f64);
        // A query reads the leaves that hold its neighbours, and seldom more than those around them.
        let fewest = 1.0 + 2.0 * k as f64 / LEAF as f64;
        if affordable < fewest || affordable > fewest * (self.shape.1 as f64).exp2() {
            return Ok(affordable >= fewest);
        }
        let len = (n_rows / 16).max(n_rows.min(8 * LEAF));
        let pilot = if len == n_rows { &self.tree } else { &self.pilot };
        let pilot = pilot.get_or_build(|| Tree::new(job, space, len))?;
        let count = n_queries.clamp(1, PILOT_QUERIES);
        let indices: Vec<_> = (0..n_queries).step_by((n_queries / count).max(1)).take(count).collect();
        let mut found: Vec<Found> = indices.iter().map(|_| Found::default()).collect();
        found.iter_mut().for_each(|found| found.reset(Some(k.clamp(1, len)), f64::INFINITY));
        let read = pilot.search(job, space, queries, &indices, &mut found)? as f64 / count as f64;
        // The leaves read are a power of the leaves there are: near 0 if boxes prune, and 1 if they do not.
        // Unless it is 1, the power falls as a tree grows.
        let power = (read.ln() / (1.5 * len as f64 / LEAF as f64 + 1.0).ln()).min(1.0);
        let growth = 0.55 * power.powi(2) + 0.45 * power.powi(16);
        Ok(read * (n_rows as f64 / len as f64).powf(growth) < affordable)
    }
}
