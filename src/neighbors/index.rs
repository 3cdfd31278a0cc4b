//! What is built from the samples to search them, and the choice between the tree and the scan.
//!
//! Nothing is built until a search needs it, because the best choice depends on the number of queries.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::found::Found;
use super::inverted::Inverted;
use super::metric::Metric;
use super::ruler::is_sparse;
use super::scan::{Filters, Scan};
use super::search::{Engine, Search};
use super::tree::{LEAF, Tree};
use crate::ensure;
use crate::matrix::Samples;
use crate::runtime::{Job, Result};
use crate::simd::lanes;
use crate::vectorized;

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
    algorithm: Algorithm,
    shape: (usize, usize),
    filters: Filters,
    inverted: Lazy<Inverted>,
    tree: Lazy<Tree>,
    /// A tree of a few of the rows, which shows how well a whole one would prune.
    pilot: Lazy<Tree>,
    /// Queries so far, since many small searches repay a tree as one large search does.
    served: AtomicUsize,
}

impl Index {
    pub fn new(samples: Samples, metric: Metric, algorithm: Algorithm) -> Result<Self> {
        let shape = (samples.n_rows(), samples.n_features());
        ensure!(shape.0 > 0 && shape.1 > 0, "there must be at least one sample and one feature");
        if let Metric::Minkowski(power) = metric {
            ensure!((1.0..f64::INFINITY).contains(&power), "p must be finite and at least 1, not {power}");
        }
        let (filters, inverted, tree, pilot, served) = Default::default();
        Ok(Self { metric, algorithm, shape, filters, inverted, tree, pilot, served })
    }

    /// Roughly how many multiply-adds of a search could be shared between threads.
    pub fn cost(&self, samples: Samples, n_queries: usize, k: usize) -> usize {
        let is_built = self.filters.are_built() || self.tree.get().is_some() || self.inverted.get().is_some();
        let per_query = k.saturating_mul(1 << 10).saturating_add(samples.n_stored() / 4);
        let building = if is_built { 0 } else { 16 * samples.n_stored() };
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
        let (metric, (n_rows, n_features)) = (self.metric, self.shape);
        ensure!((samples.n_rows(), samples.n_features()) == self.shape, "the training samples changed shape");
        let width = queries.n_features();
        ensure!(width == n_features, "X has {width} features, but the training samples have {n_features}");
        queries.check_finite(job, "X")?;
        // Bytes for every feature would take more memory and time than the non-zeros alone.
        let engine = if n_features > 32 * samples.n_stored() / n_rows + 64 {
            Engine::Inverted(self.inverted.get_or_build(|| Inverted::new(job, metric, samples))?, samples)
        } else if self.prefers_the_tree(job, samples, queries, k)? {
            Engine::Tree(self.tree.get_or_build(|| Tree::new(job, samples, n_rows))?, metric)
        } else {
            Engine::Scan(Scan::new(job, &self.filters, metric, samples)?)
        };
        Ok(Search::new(engine, queries, n_rows))
    }

    fn prefers_the_tree(&self, job: Job, samples: Samples, queries: Samples, k: usize) -> Result<bool> {
        if self.algorithm == Algorithm::Scan || !self.metric.suits_a_tree() || is_sparse(samples) {
            return Ok(false);
        }
        if self.algorithm == Algorithm::Tree {
            return Ok(true);
        }
        let (n_rows, n_queries) = (self.shape.0, queries.n_rows());
        let before = self.served.fetch_add(n_queries, Relaxed);
        let costs = Costs::new(self.metric, self.shape, k, n_queries);
        let served = (before + n_queries) as f64;
        let scan = if self.filters.are_built() { 0.0 } else { costs.scan_build } + served * costs.scan_query;
        let tree = |leaves| if self.tree.get().is_some() { 0.0 } else { costs.tree_build } + served * costs.tree_query(leaves);
        // Small searches ask the pilot again only when the number served has doubled.
        if n_queries < PILOT_QUERIES && (before + 1).ilog2() == (before + n_queries + 1).ilog2() {
            return Ok(self.tree.get().is_some());
        }
        if tree((self.shape.1 + 2 * k / LEAF) as f64) > scan {
            return Ok(false);
        }
        let len = (n_rows / 16).max(n_rows.min(8 * LEAF));
        let pilot = self.pilot.get_or_build(|| Tree::new(job, samples, len))?;
        let mut found: Vec<Found> = (0..n_queries.min(PILOT_QUERIES)).map(|_| Found::default()).collect();
        found.iter_mut().for_each(|found| found.reset(Some(k.clamp(1, len)), f64::INFINITY));
        let count = found.len();
        let rows = (0..count).map(|index| index * n_queries / count);
        let read = pilot.search(job, self.metric, queries, rows, &mut found)? as f64 / count as f64;
        // The leaves read grow as a power of the leaves there are: near 0 if boxes prune, 1 if they do not.
        let power = (read.ln() / (1.5 * len as f64 / LEAF as f64 + 1.0).ln()).min(1.0);
        let leaves = read * (n_rows as f64 / len as f64).powf(power * power);
        Ok(tree(leaves) < scan)
    }
}

const PILOT_QUERIES: usize = 16;

/// Rough times in nanoseconds. Only their ratios matter.
struct Costs {
    scan_build: f64,
    scan_query: f64,
    tree_build: f64,
    per_query: f64,
    per_leaf: f64,
}

impl Costs {
    fn new(metric: Metric, (n_rows, n_features): (usize, usize), k: usize, n_queries: usize) -> Self {
        let (n, d, k) = (n_rows as f64, n_features as f64, k as f64);
        let narrowness = 16.0 / vectorized!(|simd| lanes::<_, f32>(simd)) as f64;
        let (per_value, per_term) = match metric {
            Metric::Manhattan => (0.003, 1.0),
            Metric::Chebyshev => (0.016, 1.0),
            Metric::Minkowski(power) => (0.1, if power.fract() == 0.0 { 2.0 } else { 100.0 }),
            _ => (0.002, 1.0),
        };
        // With few queries, the scan waits for memory.
        let per_row = (0.03 + d * per_value) * narrowness + (0.1 + 0.02 * d) / n_queries as f64;
        Self {
            scan_build: n * (15.0 + 0.4 * d),
            scan_query: 500.0 + 80.0 * k + n * per_row,
            tree_build: n * (d + 1.0) * (1.0 + n / LEAF as f64).log2() * 0.35 * narrowness,
            per_query: 100.0 + 20.0 * k,
            per_leaf: 25.0 + 3.0 * d * per_term * narrowness,
        }
    }

    fn tree_query(&self, leaves: f64) -> f64 {
        self.per_query + leaves * self.per_leaf
    }
}

/// A value whose building can fail or be cancelled, and is then tried again.
pub struct Lazy<T> {
    value: OnceLock<T>,
    builder: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), builder: Mutex::new(()) }
    }
}

impl<T> Lazy<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Racing callers each build it: a worker that waits for its helpers may take up the other's job.
    pub fn get_or_build(&self, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        match self.get() {
            Some(value) => Ok(value),
            None => build().map(|value| self.value.get_or_init(|| value)),
        }
    }

    /// Racing callers wait for one of them, whose `build` must stay on its thread.
    pub fn get_or_build_alone(&self, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _turn = self.get().is_none().then(|| self.builder.lock());
        self.get_or_build(build)
    }
}
