//! When to compute the whole kernel matrix before solving.

use super::train::{Source, Training};
use crate::kernel::{Grams, Shape};
use crate::runtime::{Job, Result, joined};

/// Costs are in vector instructions per vector of values. Reading a stored value takes about this much.
pub(super) const READING: usize = 32;
/// The most samples whose matrix is stored for a single fit: 32 MB.
pub(super) const MOST_FOR_ONE_FIT: usize = 2048;

/// What many solves on one matrix are for.
#[derive(Clone, Copy)]
pub enum Reuse {
    /// A few long solves, which do best with their own rows side by side in the solver's cache.
    Path,
    /// Many short solves, none of which would repay filling that cache.
    Refits,
}

impl<'a> Source<'a> {
    /// The matrices for one fit on some samples. A small problem is solved in float64 alone.
    ///
    /// It needs every value, and so does one with about as many features as samples, where most samples are
    /// support vectors. Half the matrix in float64 then costs less than a descent and its certificate.
    pub(super) fn grams_for(
        self,
        job: Job,
        samples: &[u32],
        sums_to_zero: bool,
        is_small: bool,
    ) -> Result<Grams<'a>> {
        let (len, is_computed) = (samples.len(), matches!(self, Self::Computed(..)));
        let pays = |Shape { cost, .. }| {
            is_computed && if is_small { cost >= 2 * READING } else { len <= MOST_FOR_ONE_FIT.min(2 * cost) }
        };
        let mut grams = self.grams(job, sums_to_zero, |shape| !is_small && !pays(shape))?;
        if pays(grams.double.shape()) {
            grams.store(job, samples, READING)?;
        }
        Ok(grams)
    }
}

impl Training<'_> {
    /// Stores the matrix if that pays and it fits in `bytes`, which the solver's cache then lacks.
    pub(super) fn store_kernel(&mut self, job: Job, bytes: usize, reuse: Reuse) -> Result<()> {
        // From where storing pays, and what the solver is told.
        let (least_cost, cost) = match reuse {
            Reuse::Path => (6 * READING, 2 * READING),
            Reuse::Refits => (2 * READING, READING),
        };
        // Class after class, so that a pair's columns lie together.
        let samples = joined(self.classes.iter().map(|class| &class.distinct))?;
        let (shape, needed) = (self.grams.double.shape(), Grams::stored_bytes(samples.len()));
        let is_given = matches!(self.set.source, Source::Precomputed(_));
        if shape.cost >= least_cost && !shape.is_linear && !is_given && needed <= bytes {
            self.grams.store(job, &samples, cost)?;
            self.limits.cache_bytes = self.limits.cache_bytes.min(bytes - needed);
        }
        Ok(())
    }
}
