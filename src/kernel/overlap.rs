//! Distances between wide, sparse samples, from the features that they share.
//!
//! A distance is the two samples' distances from the origin, less a correction for each shared feature. Where
//! that cancels, the two lists of non-zeros are merged instead.

use super::function::Measure;
use super::leaf::Window;
use crate::matrix::{Postings, SparseRows, shared_gap, shared_square};
use crate::runtime::{Job, Result};
use crate::simd::Real;

const STRIP: usize = Postings::<f64>::STRIP;
/// A difference that keeps this share of its terms has lost ten bits at most, which leaves a kernel value
/// within about 1e-12.
const LEAST_SHARE: f64 = 1.0 / 1024.0;

/// A measure other than the dot product, and the weights on the squares of a squared distance.
#[derive(Clone, Copy)]
pub struct Distance<'a>(pub Measure, pub Option<&'a [f64]>);

/// The columns of a block.
pub struct Overlaps<T> {
    lists: SparseRows<T>,
    postings: Postings<f64>,
    /// Distances from the origin.
    sizes: Vec<f64>,
}

impl<T: Real> Overlaps<T> {
    pub fn new(job: Job, distance: Distance, lists: SparseRows<T>, n_features: usize) -> Result<Self> {
        let (mut scaled, mut row) = (SparseRows::default(), Vec::new());
        let sizes = Vec::from_iter((0..lists.n_rows()).map(|column| {
            let size = distance.scale(lists.row(column), &mut row);
            scaled.push_row(&row);
            size
        }));
        let postings = Postings::new(job, sizes.len(), [0, n_features], |column| scaled.row(column))?;
        Ok(Self { lists, postings, sizes })
    }

    pub fn fill(&self, distance: Distance, rows: &SparseRows<T>, window: &mut Window<T>) {
        let (columns, mut scaled, mut shared) = (window.columns.clone(), Vec::new(), [0.0; STRIP]);
        let (postings, strip) = (&self.postings, columns.start / STRIP);
        for (row, line) in window.lines() {
            let size = distance.scale(rows.row(row), &mut scaled);
            shared.fill(0.0);
            // Each term gives the same bits with its arguments swapped.
            match distance.0 {
                Measure::Manhattan => postings.add_shared(&scaled, strip, &mut shared, shared_gap),
                Measure::ChiSquared => postings.add_shared(&scaled, strip, &mut shared, |x, z| {
                    4.0 * x.min(z) * (x.max(z) / (x + z).max(f64::MIN_POSITIVE))
                }),
                _ => postings.add_shared(&scaled, strip, &mut shared, shared_square),
            }
            line[columns.len()..].fill(T::zero());
            for ((out, shared), column) in line.iter_mut().zip(&shared).zip(columns.clone()) {
                let apart = size + self.sizes[column];
                let is_accurate = (LEAST_SHARE * apart..f64::INFINITY).contains(&(apart - shared));
                *out = T::of(match is_accurate {
                    true => apart - shared,
                    false => distance.merged(rows.row(row), self.lists.row(column)),
                });
            }
        }
    }
}

impl Distance<'_> {
    /// Writes a row's values times the roots of their weights, and returns its distance from the origin.
    fn scale<T: Real>(self, row: &[(u32, T)], out: &mut Vec<(u32, f64)>) -> f64 {
        let root = |feature: u32| self.1.map_or(1.0, |weights| weights[feature as usize].sqrt());
        out.clear();
        out.extend(row.iter().map(|&(feature, value)| (feature, value.widen() * root(feature))));
        out.iter().map(|&(_, x)| if self.0 == Measure::SquaredDistance { x * x } else { x.abs() }).sum()
    }

    fn merged<T: Real>(self, mut left: &[(u32, T)], mut right: &[(u32, T)]) -> f64 {
        let mut sum = 0.0;
        while let Some(feature) = left.first().into_iter().chain(right.first()).map(|entry| entry.0).min() {
            let take = |list: &mut &[(u32, T)]| match list.split_first() {
                Some((&(first, value), rest)) if first == feature => {
                    *list = rest;
                    value.widen()
                }
                _ => 0.0,
            };
            let (x, z) = (take(&mut left), take(&mut right));
            sum += match self.0 {
                Measure::Manhattan => (x - z).abs(),
                Measure::ChiSquared => (x - z) / (x + z).max(f64::MIN_POSITIVE) * (x - z),
                _ => (x - z) * self.1.map_or(1.0, |weights| weights[feature as usize]) * (x - z),
            };
        }
        sum
    }
}
