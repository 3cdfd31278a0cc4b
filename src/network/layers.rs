//! The shape of a multilayer perceptron, its weights, and prediction.
//!
//! A layer's biases are the last row of its weights, and get their gradient from a constant last input of 1.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Activation;
use super::algebra::stride;
use super::batch::{Batch, is_sparse};
use crate::ensure;
use crate::matrix::{Buffer, Samples, Storage};
use crate::runtime::{Job, Result, STRETCH};
use crate::simd::Real;
use crate::simd::tile::{ROWS, Strided};

#[derive(Clone)]
pub struct Architecture {
    /// The number of inputs, then of units in each layer.
    pub widths: Vec<usize>,
    pub hidden: Activation,
    pub output: Activation,
}

/// Where a layer lies among the padded parameters.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: usize,
    pub fan_in: usize,
    pub width: usize,
    pub stride: usize,
}

#[derive(Clone, Copy)]
pub enum Weights<'a, T> {
    /// Rows of whole vectors, the biases included, as the tile needs them.
    Padded(&'a [T]),
    /// The caller's weights and biases, for calls too small to repay a copy.
    InPlace(&'a [T], &'a [T]),
}

impl Architecture {
    pub fn places<T>(&self) -> Result<Vec<Place>> {
        let valid = self.widths.len() > 1 && self.widths.iter().all(|width| (1..1 << 31).contains(width));
        ensure!(valid, "a network needs inputs, outputs and from 1 to 2**31 - 1 units in each layer");
        let mut end = 0_usize;
        let places = self.widths.array_windows().map(|&[inputs, outputs]| {
            let place = Place::new::<T>(end, inputs, outputs);
            end = end.saturating_add(place.len());
            place
        });
        Ok(places.collect())
    }

    pub fn n_parameters(&self) -> usize {
        self.widths.array_windows().map(|[inputs, outputs]| (inputs + 1) * outputs).sum()
    }
}

impl Place {
    pub fn new<T>(start: usize, fan_in: usize, width: usize) -> Self {
        Self { start, fan_in, width, stride: stride::<T>(width) }
    }

    pub fn len(self) -> usize {
        (self.fan_in + 1) * self.stride
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len()
    }

    /// Each row's values among the padded parameters.
    pub fn rows(self) -> impl Iterator<Item = Range<usize>> {
        self.range().step_by(self.stride).map(move |start| start..start + self.width)
    }
}

impl<'a, T> Weights<'a, T> {
    #[inline(always)]
    pub fn row(self, place: Place, index: usize) -> &'a [T] {
        match self {
            Self::Padded(values) => &values[index * place.stride..][..place.stride],
            Self::InPlace(_, biases) if index == place.fan_in => biases,
            Self::InPlace(weights, _) => &weights[index * place.width..][..place.width],
        }
    }
}

/// Writes the network's outputs for all samples, given each layer's weights and biases.
pub fn outputs<T: Real>(
    job: Job,
    architecture: &Architecture,
    layers: &[(&[T], &[T])],
    samples: Samples,
    out: &mut [T],
) -> Result<()> {
    /// Fewer rows than this do not repay padding the weights.
    const FEW_ROWS: usize = 6;
    const TASK_ROWS: usize = 96;

    let places = architecture.places::<T>()?;
    let (n_rows, width) = (samples.n_rows(), places[places.len() - 1].width);
    ensure!(samples.n_features() == places[0].fan_in, "the samples do not fit the first layer's weights");

    let sparse = n_rows < FEW_ROWS || is_sparse(samples);
    let in_place = |layer| n_rows < FEW_ROWS || (layer == 0 && sparse);
    let given = |layer: usize| Weights::InPlace(layers[layer].0, layers[layer].1);
    let mut padded = Vec::new();
    for (layer, &place) in places.iter().enumerate() {
        let mut values = if in_place(layer) { Buffer::default() } else { Buffer::zeroed(place.len())? };
        let step = STRETCH.div_ceil(place.stride);
        job.for_each(values.chunks_mut(step * place.stride).enumerate(), |(task, rows)| {
            for (index, row) in (task * step..).zip(rows.chunks_exact_mut(place.stride)) {
                row[..place.width].copy_from_slice(given(layer).row(place, index));
            }
            Ok(())
        })?;
        padded.push(values);
    }
    let weights = |layer| if in_place(layer) { given(layer) } else { Weights::Padded(&padded[layer]) };
    // As many tasks for each thread. Rows do not affect one another, so the cuts change nothing.
    let n_tasks = n_rows.div_ceil(TASK_ROWS).next_multiple_of(job.threads());
    let step = n_rows.div_ceil(n_tasks.max(1)).max(1).next_multiple_of(ROWS);
    let suspect = AtomicBool::new(false);
    job.for_each_with(
        out.chunks_mut(step * width).enumerate(),
        || None,
        |batch, (task, out)| {
            let batch = match batch {
                Some(batch) => batch,
                None => batch.insert(Batch::new(&places, step.min(n_rows), sparse, false)?),
            };
            let rows = out.len() / width;
            for mut part in batch.parts(rows, rows) {
                let (first, stride) = (task * step, samples.n_features());
                let inputs = match samples.storage() {
                    Some(Storage::Dense(values)) if !sparse => {
                        Some(Strided { values: &values[first * stride..], stride })
                    }
                    _ => {
                        part.gather(samples, first..first + rows);
                        None
                    }
                };
                if !part.forward(architecture, &weights, inputs, None) {
                    suspect.store(true, Relaxed);
                }
                for (out, outputs) in out.chunks_exact_mut(width).zip(part.outputs()) {
                    out.copy_from_slice(outputs);
                }
            }
            Ok(())
        },
    )?;
    if suspect.into_inner() { samples.check_finite(job, "X") } else { Ok(()) }
}
