//! Samples on their way through a network: forward to the outputs, and their errors back.
//!
//! Rows do not affect one another here, so a batch can be cut among threads anywhere.

use std::ops::Range;

use super::algebra::{
    Effect, add_multiples, add_transposed_product, combine, padded, product, stride, write_row,
};
use super::layers::{Architecture, Place, Weights};
use super::trainer::Examples;
use super::units::drop_out;
use super::{Activation, Loss};
use crate::matrix::{Buffer, Panels, Samples};
use crate::runtime::Result;
use crate::simd::Real;
use crate::simd::tile::{PANEL, Strided};
use crate::vectorized;

/// Whether the first layer should visit only the non-zeros, which costs several times more for each.
pub fn is_sparse(samples: Samples) -> bool {
    let (mut nonzeros, probes) = (0, (0..samples.n_rows()).step_by(samples.n_rows() / 32 + 1));
    let values = probes.len() * samples.n_features();
    probes.for_each(|row| samples.row(row).for_each_nonzero(|_, _| nonzeros += 1));
    8 * nonzeros < values
}

/// The values of one layer's units, or of the inputs, a row per sample.
struct Stage<Values> {
    width: usize,
    /// The outputs, followed by a 1 unless the layer is the last.
    outputs: Values,
    /// The slopes of the units, until the backward pass makes them the loss's derivatives in their sums.
    deltas: Values,
    stride: usize,
}

pub struct Batch<T> {
    stages: Vec<Stage<Buffer<T>>>,
    /// Each row's non-zero inputs, which then stand in for the first stage.
    entries: Vec<Vec<(u32, T)>>,
    sparse: bool,
    losses: Vec<f64>,
}

/// One thread's rows of a batch.
pub struct Part<'a, T> {
    stages: Vec<Stage<&'a mut [T]>>,
    entries: &'a mut [Vec<(u32, T)>],
    sparse: bool,
    losses: &'a mut [f64],
}

impl<T: Real> Batch<T> {
    pub fn new(places: &[Place], rows: usize, sparse: bool, training: bool) -> Result<Self> {
        let widths = [places[0].fan_in].into_iter().chain(places.iter().map(|place| place.width));
        let stages = widths.enumerate().map(|(index, width)| {
            let stride = stride::<T>(width + usize::from(index < places.len()));
            let buffer = |needed| if needed { Buffer::zeroed(rows * stride) } else { Ok(Buffer::default()) };
            Ok(Stage {
                width,
                outputs: buffer(index > 0 || !sparse)?,
                deltas: buffer(index > 0 && training)?,
                stride,
            })
        });
        Ok(Self {
            stages: stages.collect::<Result<_>>()?,
            entries: vec![Vec::new(); rows],
            sparse,
            losses: vec![0.0; rows],
        })
    }

    /// The first `rows` rows, in parts of `size`.
    pub fn parts(&mut self, rows: usize, size: usize) -> impl Iterator<Item = Part<'_, T>> + Send {
        let sparse = self.sparse;
        let mut rest: Vec<_> = (self.stages.iter_mut())
            .map(|stage| Stage {
                width: stage.width,
                outputs: &mut *stage.outputs,
                deltas: &mut *stage.deltas,
                stride: stage.stride,
            })
            .collect();
        self.entries[..rows].chunks_mut(size).zip(self.losses[..rows].chunks_mut(size)).map(
            move |(entries, losses)| {
                let stages = rest.iter_mut().map(|stage| {
                    let front = ..entries.len() * stage.stride;
                    let outputs = stage.outputs.split_off_mut(front).unwrap_or_default();
                    Stage { outputs, deltas: stage.deltas.split_off_mut(front).unwrap_or_default(), ..*stage }
                });
                Part { stages: stages.collect(), entries, sparse, losses }
            },
        )
    }

    /// The weighted losses of some rows, summed.
    pub fn loss(&self, rows: Range<usize>) -> f64 {
        self.losses[rows].iter().sum()
    }

    pub fn is_sparse(&self) -> bool {
        self.sparse
    }

    /// Adds some rows' gradient in the weights from a range of a layer's `inputs` to `out`.
    pub fn add_gradient(
        &self,
        rows: Range<usize>,
        layer: usize,
        inputs: Range<usize>,
        (out, stride): (&mut [T], usize),
    ) {
        let (below, above) = (&self.stages[layer], &self.stages[layer + 1]);
        let deltas = &above.deltas[rows.start * above.stride..];
        if layer > 0 || !self.sparse {
            let left = Strided {
                values: &below.outputs[rows.start * below.stride + inputs.start..],
                stride: below.stride,
            };
            let right = Strided { values: deltas, stride: above.stride };
            return add_transposed_product(
                left,
                right,
                [inputs.len(), rows.len(), above.width],
                (out, stride),
            );
        }
        let width = padded::<T>(above.width);
        vectorized!(
            |simd| for (entries, deltas) in self.entries[rows].iter().zip(deltas.chunks(above.stride)) {
                let [start, end] = [inputs.start, inputs.end]
                    .map(|input| entries.partition_point(|entry| (entry.0 as usize) < input));
                for &(input, value) in &entries[start..end] {
                    add_multiples(
                        simd,
                        [(value, deltas)],
                        &mut out[(input as usize - inputs.start) * stride..][..width],
                    );
                }
            }
        );
    }
}

impl<T: Real> Part<'_, T> {
    pub fn gather(&mut self, samples: Samples, rows: impl Iterator<Item = usize>) {
        let Stage { width, ref mut outputs, stride, .. } = self.stages[0];
        vectorized!(|_| for (index, row) in rows.enumerate() {
            if self.sparse {
                let entries = &mut self.entries[index];
                entries.clear();
                samples
                    .row(row)
                    .for_each_nonzero(|feature, value| entries.push((feature as u32, T::of(value))));
                entries.push((width as u32, T::one()));
            } else {
                write_row(samples.row(row), &mut outputs[index * stride..][..width]);
                outputs[index * stride + width] = T::one();
            }
        });
    }

    /// Returns false if some input may not be finite. `inputs` stand in for gathered dense ones.
    ///
    /// `dropout` holds its rate and the first row's seed. Each later row takes the next seed.
    pub fn forward<'w>(
        &mut self,
        architecture: &Architecture,
        weights: &dyn Fn(usize) -> Weights<'w, T>,
        mut inputs: Option<Strided<T>>,
        dropout: Option<(f64, u64)>,
    ) -> bool {
        let (n_layers, mut finite) = (self.stages.len() - 1, true);
        for layer in 0..n_layers {
            let [below, above, ..] = &mut self.stages[layer..] else { break };
            let (width, stride) = (above.width, above.stride);
            let place = Place::new::<T>(0, below.width, width);
            match weights(layer) {
                Weights::Padded(values) if layer > 0 || !self.sparse => product(
                    inputs.take().unwrap_or(Strided { values: below.outputs, stride: below.stride }),
                    Strided { values, stride: place.stride },
                    [self.entries.len(), below.width, width],
                    (above.outputs, stride),
                    Effect::SetPlus(&values[below.width * place.stride..]),
                ),
                weights => {
                    let span = weights.row(place, 0).len().min(stride);
                    for (index, (entries, sums)) in
                        self.entries.iter_mut().zip(above.outputs.chunks_mut(stride)).enumerate()
                    {
                        if layer > 0 {
                            let inputs = &below.outputs[index * below.stride..][..=below.width];
                            entries.clear();
                            entries.extend(
                                (0..).zip(inputs.iter().copied()).filter(|entry| entry.1 != T::zero()),
                            );
                        }
                        combine(
                            entries,
                            #[inline(always)]
                            |input| weights.row(place, input),
                            &mut sums[..span],
                        );
                    }
                }
            }
            if layer == 0 {
                // NaN or infinity in an input spoils every sum that it enters.
                finite = above.outputs.iter().step_by(stride).all(|sum| sum.is_finite());
            }
            if layer + 1 == n_layers {
                architecture.output.apply(above.outputs, stride, width, &mut []);
                break;
            }
            architecture.hidden.apply(above.outputs, stride, width, above.deltas);
            if let Some((rate, seed)) = dropout {
                for (row, (outputs, slopes)) in
                    (0..).zip(above.outputs.chunks_mut(stride).zip(above.deltas.chunks_mut(stride)))
                {
                    drop_out(rate, seed.wrapping_add(row) ^ (layer as u64) << 48, outputs, slopes);
                }
            }
            above.outputs.chunks_exact_mut(stride).for_each(|outputs| outputs[width] = T::one());
        }
        finite
    }

    pub fn outputs(&self) -> impl Iterator<Item = &[T]> {
        let last = &self.stages[self.stages.len() - 1];
        last.outputs.chunks_exact(last.stride).map(|outputs| &outputs[..last.width])
    }

    /// Compares the outputs with the targets of the given samples.
    pub fn compare(&mut self, loss: Loss, unit: Activation, examples: &Examples, rows: &[i64]) {
        let Some(last) = self.stages.last_mut() else { return };
        let values = last.outputs.chunks_exact(last.stride).zip(last.deltas.chunks_exact_mut(last.stride));
        // Softmax pads with zeros, so its rows can go as whole vectors.
        let width = if unit == Activation::Softmax { padded::<T>(last.width) } else { last.width };
        vectorized!(
            |_| for (((outputs, deltas), weighted), &row) in values.zip(&mut *self.losses).zip(rows) {
                let weight = examples.weights.map_or(1.0, |weights| weights[row as usize]);
                let target = (examples.targets, row as usize);
                if weight == 0.0 {
                    // Its error may be infinite.
                    *weighted = 0.0;
                    deltas[..width].fill(T::zero());
                    continue;
                }
                *weighted = weight
                    * loss.compare(unit, &outputs[..width], target, T::of(weight), &mut deltas[..width]);
            }
        );
    }

    pub fn backward(&mut self, places: &[Place], parameters: &[T], turned: &mut Turned<T>) {
        for (layer, place) in places.iter().enumerate().skip(1).rev() {
            let [below, above, ..] = &mut self.stages[layer..] else { return };
            for first in (0..place.fan_in).step_by(PANEL) {
                let count = PANEL.min(place.fan_in - first);
                product(
                    Strided { values: above.deltas, stride: above.stride },
                    turned.panel(&parameters[place.start + first * place.stride..], *place, count),
                    [self.entries.len(), above.width, count],
                    (&mut below.deltas[first..], below.stride),
                    Effect::Multiply,
                );
            }
        }
    }
}

/// Room for a panel of transposed weights. Each thread turns its own, which costs less than sharing them.
pub struct Turned<T> {
    panel: Panels<T>,
    zeros: Buffer<T>,
}

impl<T: Real> Turned<T> {
    pub fn new(places: &[Place]) -> Result<Self> {
        let depth = places[1..].iter().map(|place| place.stride).max().unwrap_or(0);
        Ok(Self { panel: Panels::zeroed(PANEL, depth)?, zeros: Buffer::zeroed(depth)? })
    }

    /// The transpose of the first `count` rows of `weights`, padded with zeros to whole vectors.
    fn panel(&mut self, weights: &[T], place: Place, count: usize) -> Strided<'_, T> {
        let mut rows = [&*self.zeros; PANEL];
        for (row, weights) in rows[..count].iter_mut().zip(weights.chunks_exact(place.stride)) {
            *row = weights;
        }
        let lines = &mut self.panel.panel_mut(0)[..place.stride];
        Panels::write_rows(&rows[..padded::<T>(count)], lines);
        Strided { values: lines.as_flattened(), stride: PANEL }
    }
}
