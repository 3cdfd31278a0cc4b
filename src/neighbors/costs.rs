//! Rough times of the scan and the tree, in nanoseconds on one core. Only their ratios matter.

use super::metric::Metric;
use super::tree::LEAF;
use crate::simd::lanes;
use crate::vectorized;

pub struct Costs {
    pub scan_build: f64,
    pub scan_query: f64,
    pub tree_build: f64,
    tree_query: f64,
    per_leaf: f64,
}

impl Costs {
    pub fn new(metric: Metric, (n_rows, n_features): (usize, usize), k: usize, n_queries: usize) -> Self {
        let (n, d, k) = (n_rows as f64, n_features as f64, k.max(1) as f64);
        let narrowness = 16.0 / vectorized!(|simd| lanes::<_, f32>(simd)) as f64;
        let (scanned_value, leaf_value) = match metric {
            Metric::Manhattan => (0.003, 4.5),
            Metric::Chebyshev => (0.012, 4.5),
            Metric::Canberra => (0.08, 20.0),
            Metric::Minkowski(power) => {
                (0.2, if power.fract() == 0.0 || power == 0.5 { 15.0 } else { 600.0 })
            }
            _ => (0.0025, 4.5),
        };
        // With few queries the scan waits for memory, and so does a tree that outgrows the cache.
        let per_row = (0.042 + d * scanned_value) * narrowness + (0.1 + 0.02 * d) / n_queries.max(1) as f64;
        let misses = 1.0 + (n * d / 3e6).min(1.5);
        Self {
            scan_build: n * (17.0 + 0.4 * d),
            scan_query: n * per_row + (k + 2.0) * (10.0 + 14.0 * (1.0 + n / (3.0 * k)).log2()),
            tree_build: 1.15 * n * (d + 1.0) * (1.0 + n / LEAF as f64).log2() * narrowness.sqrt(),
            tree_query: 60.0 + 35.0 * k,
            per_leaf: (45.0 + d * leaf_value * narrowness.sqrt()) * misses,
        }
    }

    /// Whether measuring all the rows takes less time than coding a query and keeping its shortlist.
    pub fn are_too_few_to_filter((n_rows, n_features): (usize, usize)) -> bool {
        let (n, d) = (n_rows as f64, n_features as f64);
        n * (4.0 + 0.1 * d) < 120.0 + 0.6 * d
    }

    /// How many leaves a query can read in this time.
    pub fn leaves_within(&self, time: f64) -> f64 {
        (time - self.tree_query) / self.per_leaf
    }
}
