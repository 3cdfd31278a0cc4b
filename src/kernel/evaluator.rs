//! A whole kernel, fitted to some data and a float type.

use std::marker::PhantomData;

use super::encoding::{Encoded, Frame, Layout};
use super::function::{Formula, Kernel, Precision};
use super::leaf::{Packed, Window};
use super::maps::{Chain, all_through, through};
use super::survey::{Lattice, Survey};
use crate::matrix::{Buffer, Postings, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;
use crate::vectorized;

/// A kernel and a survey of the samples that will be its columns.
pub struct Plan {
    kernel: Kernel,
    surveys: Vec<Survey>,
}

/// The lattice, if any, that both sides of a product lie on.
#[derive(Clone, Copy)]
pub struct Shared(Option<Lattice>);

impl Shared {
    pub fn is_lattice_in<T: Real>(self) -> bool {
        self.0.is_some_and(|lattice| lattice.is_exact_in::<T>())
    }
}

impl Plan {
    pub fn new(job: Job, kernel: &Kernel, columns: Samples) -> Result<Self> {
        let surveys = kernel.leaves.iter().zip(&kernel.maps).map(|(leaf, chain)| {
            let survey =
                all_through(chain, job, columns, |columns| Survey::of(job, columns, leaf.weights()))?;
            // Only unmapped rows are ever tested against a lattice.
            Ok(Survey { lattice: survey.lattice.filter(|_| chain.is_empty()), ..survey })
        });
        Ok(Self { kernel: kernel.clone(), surveys: surveys.collect::<Result<_>>()? })
    }

    /// For rows taken from the surveyed samples.
    pub fn with_itself(&self) -> Shared {
        Shared(self.surveys.iter().find_map(|survey| survey.lattice))
    }

    pub fn with(&self, job: Job, rows: Samples) -> Result<Shared> {
        Ok(Shared(self.with_itself().0.map_or(Ok(None), |lattice| lattice.extended_to(job, rows))?))
    }

    pub fn evaluator<T: Real>(&self, shared: Shared) -> Evaluator<T> {
        self.frames(shared, false)
    }

    /// The linear kernel in a form whose rows can be added together, so off any lattice.
    ///
    /// Centring serves only for products whose weights sum to zero, and shifts each by a constant.
    pub fn linear(&self, may_centre: bool) -> Evaluator<f64> {
        self.frames(Shared(None), may_centre)
    }

    fn frames<T: Real>(&self, shared: Shared, centre_dots: bool) -> Evaluator<T> {
        let frames = self.kernel.leaves.iter().zip(&self.surveys).map(|(leaf, survey)| {
            Frame::choose::<T>(leaf, survey, survey.lattice.and(shared.0), centre_dots)
        });
        Evaluator {
            formula: self.kernel.formula.clone(),
            frames: frames.collect(),
            maps: self.kernel.maps.clone(),
            float: PhantomData,
        }
    }
}

pub struct Evaluator<T> {
    formula: Formula,
    frames: Vec<Frame>,
    maps: Vec<Chain>,
    float: PhantomData<T>,
}

/// Samples encoded for each leaf.
pub struct RowSide<T>(Vec<Encoded<T>>);

/// Samples packed for each leaf.
pub struct ColumnSide<T>(Vec<Packed<T>>);

impl<T: Real> RowSide<T> {
    pub fn select(&self, indices: &[u32]) -> Result<Self> {
        self.0.iter().map(|encoded| encoded.select(indices)).collect::<Result<_>>().map(Self)
    }

    /// For the linear kernel: the weighted sum of the rows, as one row.
    pub fn combined(&self, weights: &[f64]) -> Option<Self> {
        self.0[0].combined(weights).map(|row| Self(vec![row]))
    }
}

impl<T: Real> Evaluator<T> {
    pub fn encode(&self, job: Job, samples: Samples, indices: &[u32]) -> Result<RowSide<T>> {
        self.frames
            .iter()
            .zip(&self.maps)
            .map(|(frame, chain)| {
                through(chain, job, samples, indices, |samples, indices| frame.encode(job, samples, indices))
            })
            .collect::<Result<_>>()
            .map(RowSide)
    }

    pub fn pack(&self, job: Job, rows: &RowSide<T>, indices: &[u32]) -> Result<ColumnSide<T>> {
        let packed =
            self.frames.iter().zip(&rows.0).map(|(frame, encoded)| frame.pack(job, encoded, indices));
        packed.collect::<Result<_>>().map(ColumnSide)
    }

    pub fn encode_and_pack(&self, job: Job, samples: Samples, indices: &[u32]) -> Result<ColumnSide<T>> {
        self.pack(job, &self.encode(job, samples, indices)?, &job.indices(indices.len())?)
    }

    #[inline]
    pub fn precision(&self, rows: &RowSide<T>, row: usize) -> Precision {
        self.formula.precision(T::ROUNDING, &|leaf| self.frames[leaf].precision(rows.0[leaf].norms[row]))
    }

    /// Vector instructions per vector of kernel values.
    pub fn cost(&self) -> usize {
        self.frames.iter().map(|frame| 12 + frame.cost as usize).sum()
    }

    pub fn is_wide(&self) -> bool {
        self.frames.iter().any(|frame| matches!(frame.layout, Layout::Wide))
    }

    /// The width of a block: `wanted`, in whole panels, unless an inverted index dictates it.
    pub fn strip(&self, wanted: usize) -> usize {
        if self.is_wide() { Postings::<T>::STRIP } else { wanted.next_multiple_of(PANEL) }
    }

    /// The rows that a block should have: many if a panel is costly to fetch, and otherwise so few that
    /// the block stays in the first-level cache.
    pub fn height(&self) -> usize {
        if self.cost() > 100 { 96 } else { 12 }
    }

    /// What was subtracted from the samples, for a kernel of one leaf.
    pub fn centre(&self) -> Option<&[f64]> {
        self.frames[0].centre.as_deref()
    }

    /// The frame, if the kernel is one leaf on the samples as they are.
    pub(super) fn sole_frame(&self) -> Option<&Frame> {
        (matches!(self.formula, Formula::Leaf(_)) && self.maps[0].is_empty()).then(|| &self.frames[0])
    }

    pub fn fill(&self, rows: &RowSide<T>, columns: &ColumnSide<T>, mut window: Window<T>) {
        self.evaluate(&self.formula, rows, columns, &mut window);
    }

    fn evaluate(
        &self,
        formula: &Formula,
        rows: &RowSide<T>,
        columns: &ColumnSide<T>,
        window: &mut Window<T>,
    ) {
        match formula {
            &Formula::Leaf(leaf) => self.frames[leaf].fill(&rows.0[leaf], &columns.0[leaf], window),
            Formula::Scaled(factor, inner) => {
                self.evaluate(inner, rows, columns, window);
                vectorized!(|_| for (_, line) in window.lines() {
                    line.iter_mut().for_each(|value| *value *= T::of(*factor));
                });
            }
            Formula::Sum(left, right) | Formula::Product(left, right) => {
                let stride = window.columns.len().next_multiple_of(PANEL);
                let out = &mut Buffer::small(window.rows.len() * stride);
                let mut other =
                    Window { rows: window.rows.clone(), columns: window.columns.clone(), out, stride };
                self.evaluate(left, rows, columns, window);
                self.evaluate(right, rows, columns, &mut other);
                let is_sum = matches!(formula, Formula::Sum(..));
                vectorized!(|_| for ((_, line), (_, other)) in window.lines().zip(other.lines()) {
                    for (value, &other) in line.iter_mut().zip(&*other) {
                        *value = if is_sum { *value + other } else { *value * other };
                    }
                });
            }
        }
    }
}
