//! Back-propagation (Rumelhart, Hinton and Williams 1986), an epoch at a time.

mod step;

use std::ops::Range;
use std::time::Instant;

use self::step::{SLAB, Then};
use super::batch::{Batch, Turned, is_sparse};
use super::layers::{Architecture, Place};
use super::optimizer::Rule;
use super::pace::Pace;
use super::{Activation, Loss, Targets};
use crate::ensure;
use crate::matrix::{Buffer, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::ROWS;

/// The samples times the parameters between two looks at the clock and at Ctrl-C.
const WATCH: usize = 1 << 22;

#[derive(Clone, Copy)]
pub struct Examples<'a> {
    pub samples: Samples<'a>,
    pub targets: Targets<'a>,
    /// What each sample's loss is multiplied by.
    pub weights: Option<&'a [f64]>,
    /// What each sample adds to the divisor of its batch's loss.
    pub counts: Option<&'a [f64]>,
}

/// The two terms of the objective, averaged over the `rows` that were reached.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measured {
    pub error: f64,
    pub penalty: f64,
    pub rows: usize,
}

/// Rows of one layer's weights, fixed by the shapes alone.
struct Block {
    layer: usize,
    inputs: Range<usize>,
    values: Range<usize>,
    /// The sum of the squared weights before the last update.
    squares: f64,
}

pub struct Trainer<T> {
    architecture: Architecture,
    loss: Loss,
    alpha: f64,
    places: Vec<Place>,
    blocks: Vec<Block>,
    /// The weights, the optimiser's two running averages, and a gradient that is zero between steps.
    planes: [Buffer<T>; 4],
    /// Each thread's buffers, made when first needed. Threads that share a slab all use the first batch.
    batches: Vec<Batch<T>>,
    turned: Vec<Turned<T>>,
    /// The rows that a batch has room for, and whether it holds only their non-zeros.
    layout: (usize, bool),
    /// The gradient of each share of a step, when they are summed apart.
    partials: Buffer<T>,
    pace: Pace,
    /// The dropout rate, and the seed of the next sample.
    pub dropout: Option<(f64, u64)>,
    /// Updates made so far.
    pub steps: u64,
}

impl<T: Real> Trainer<T> {
    /// A network of zeros, whose objective is (sum of weighted losses + alpha |W|^2 / 2) / sum of counts.
    pub fn new(architecture: Architecture, loss: Loss, alpha: f64) -> Result<Self> {
        let places = architecture.places::<T>()?;
        let len = places.iter().fold(0_usize, |len, place| len.saturating_add(place.len()));
        let plane = || Buffer::zeroed(len);
        let (planes, mut blocks) = ([plane()?, plane()?, plane()?, plane()?], Vec::new());
        for (layer, place) in places.iter().enumerate() {
            // Enough blocks to balance the threads, each tall enough to reuse the deltas that it reads.
            let rows =
                ((len / 64).max(1024) / place.stride).clamp(2 * ROWS, 16 * ROWS).next_multiple_of(ROWS);
            blocks.extend((0..=place.fan_in).step_by(rows).map(|first| {
                let inputs = first..(first + rows).min(place.fan_in + 1);
                let values = place.start + first * place.stride..place.start + inputs.end * place.stride;
                Block { layer, inputs, values, squares: 0.0 }
            }));
        }
        Ok(Self {
            architecture,
            loss,
            alpha,
            places,
            blocks,
            planes,
            batches: Vec::new(),
            layout: (0, false),
            partials: Buffer::default(),
            turned: Vec::new(),
            pace: Pace::default(),
            dropout: None,
            steps: 0,
        })
    }

    pub fn n_parameters(&self) -> usize {
        self.architecture.n_parameters()
    }

    /// Reads the parameters, layer by layer with the biases as a last row, then any running averages.
    pub fn load(&mut self, mut values: &[T]) -> Result<()> {
        let planes = values.len() / self.n_parameters();
        ensure!(
            planes <= 3 && planes * self.n_parameters() == values.len(),
            "the parameters do not fit the network"
        );
        for plane in &mut self.planes[..planes] {
            for row in self.places.iter().flat_map(|place| place.rows()) {
                plane[row.clone()].copy_from_slice(values.split_off(..row.len()).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Writes as much as fits of what [`Self::load`] reads.
    pub fn save(&self, out: &mut [T]) {
        for (plane, mut out) in self.planes.iter().zip(out.chunks_exact_mut(self.n_parameters())) {
            for row in self.places.iter().flat_map(|place| place.rows()) {
                out.split_off_mut(..row.len()).unwrap_or_default().copy_from_slice(&plane[row]);
            }
        }
    }

    /// Takes a step for each batch of `order`, or for as many as start before the deadline.
    pub fn epoch(
        &mut self,
        job: Job,
        examples: &Examples,
        order: &[i64],
        batch_size: usize,
        rule: Rule,
        deadline: Option<Instant>,
    ) -> Result<Measured> {
        self.prepare(job, examples, order, batch_size)?;
        let most = job.threads().min(self.useful_threads(batch_size));
        let (mut total, mut watched) = (Measured::default(), (0, Instant::now()));
        for rows in order.chunks(batch_size.max(1)) {
            let count = examples.count(rows);
            if count > 0.0 {
                self.steps += 1;
                let error =
                    self.pass(job, examples, rows, Then::Update(rule.at_step(self.steps), 1.0 / count))?;
                let squares: f64 = self.blocks.iter().map(|block| block.squares).sum();
                total.error += error / count * rows.len() as f64;
                total.penalty += 0.5 * self.alpha * squares / count * rows.len() as f64;
            }
            total.rows += rows.len();
            if (total.rows - watched.0) * self.planes[0].len() > WATCH {
                let now = Instant::now();
                self.pace.record(most, total.rows - watched.0, now - watched.1);
                watched = (total.rows, now);
                job.check()?;
                if deadline.is_some_and(|deadline| now > deadline) {
                    break;
                }
            }
        }
        let rows = total.rows.max(1) as f64;
        Ok(Measured { error: total.error / rows, penalty: total.penalty / rows, ..total })
    }

    /// The objective on the given rows, without dropout. Its gradient is laid out as [`Self::load`] reads.
    pub fn measure(
        &mut self,
        job: Job,
        examples: &Examples,
        rows: &[i64],
        mut gradient: Option<&mut [f64]>,
    ) -> Result<Measured> {
        self.prepare(job, examples, rows, rows.len())?;
        let dropout = self.dropout.take();
        let error = self.pass(
            job,
            examples,
            rows,
            if gradient.is_some() { Then::AddGradient } else { Then::Nothing },
        );
        self.dropout = dropout;
        let (count, mut squares) = (examples.count(rows), 0.0);
        let [weights, _, _, sums] = &mut self.planes;
        for place in &self.places {
            for (input, row) in place.rows().enumerate() {
                let (weights, alpha) =
                    (&weights[row.clone()], if input < place.fan_in { self.alpha } else { 0.0 });
                squares += alpha * weights.iter().map(|weight| weight.widen().powi(2)).sum::<f64>();
                let out = gradient.as_mut().and_then(|gradient| gradient.split_off_mut(..row.len()));
                for ((out, sum), weight) in
                    out.unwrap_or_default().iter_mut().zip(&mut sums[row]).zip(weights)
                {
                    *out = (std::mem::take(sum).widen() + alpha * weight.widen()) / count;
                }
            }
        }
        Ok(Measured { error: error? / count, penalty: 0.5 * squares / count, rows: rows.len() })
    }

    /// Checks the examples against the network, and makes room for a batch of them.
    fn prepare(&mut self, job: Job, examples: &Examples, rows: &[i64], batch_size: usize) -> Result<()> {
        let (n_rows, width) = (examples.samples.n_rows(), self.places[self.places.len() - 1].width);
        let below = |values: &[i64], limit| {
            let all = |range: Range<usize>| {
                values[range].iter().fold(true, |all, &value| all & ((value as usize) < limit))
            };
            job.reduce(0..values.len(), all, |a, b| a & b)
        };
        let targets_fit = match examples.targets {
            Targets::Labels(labels) => labels.len() == n_rows && below(labels, width)?,
            Targets::Values(values) => {
                (values.n_rows(), values.n_features()) == (n_rows, width)
                    && self.architecture.output != Activation::Softmax
            }
        };
        let weights_fit =
            [examples.weights, examples.counts].iter().flatten().all(|weights| weights.len() == n_rows);
        ensure!(
            examples.samples.n_features() == self.places[0].fan_in,
            "the samples do not fit the first layer's weights"
        );
        ensure!(targets_fit, "the targets do not fit the network's {width} outputs");
        ensure!(weights_fit && below(rows, n_rows)?, "the weights or the order do not fit the samples");
        let room = batch_size.clamp(1, SLAB);
        if self.layout.0 < room {
            self.layout = (room, is_sparse(examples.samples));
            self.batches.clear();
        }
        Ok(())
    }
}

impl Examples<'_> {
    fn count(&self, rows: &[i64]) -> f64 {
        self.counts.map_or(rows.len() as f64, |counts| rows.iter().map(|&row| counts[row as usize]).sum())
    }
}
