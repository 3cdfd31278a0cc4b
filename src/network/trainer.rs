//! Back-propagation (Rumelhart, Hinton and Williams 1986), an epoch at a time.
//!
//! A step has two phases. In the first, threads share the samples, and take them forward and back. In the
//! second they share the weights, and each sums its weights' gradient over all samples and updates them.
//! No sum is ever split among threads, so their number does not change the network.

use std::ops::Range;
use std::time::Instant;

use super::batch::{Batch, Turned, is_sparse};
use super::layers::{Architecture, Place, Weights};
use super::optimizer::{Rule, State};
use super::pace::Pace;
use super::{Activation, Loss, Targets, share};
use crate::ensure;
use crate::matrix::{Buffer, Samples};
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::ROWS;

/// Larger batches go in slabs of this many rows, which keeps them in cache and bounds the memory.
const SLAB: usize = 256;
/// The samples times the parameters that repay handing a share of a step to another thread.
const SHARE: usize = 1 << 18;
/// The same product between two looks at the clock and at Ctrl-C.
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

/// What follows the forward pass.
#[derive(Clone, Copy)]
enum Then {
    Nothing,
    AddGradient,
    /// Adds the gradient, and descends along the sum, scaled so.
    Update(Rule, f64),
}

pub struct Trainer<T> {
    architecture: Architecture,
    loss: Loss,
    alpha: f64,
    places: Vec<Place>,
    blocks: Vec<Block>,
    /// The weights, the optimiser's two running averages, and a gradient that is zero between steps.
    planes: [Buffer<T>; 4],
    batch: Option<(Batch<T>, usize)>,
    turned: Vec<Turned<T>>,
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
            batch: None,
            turned: Vec::new(),
            pace: Pace::default(),
            dropout: None,
            steps: 0,
        })
    }

    pub fn n_parameters(&self) -> usize {
        self.architecture.n_parameters()
    }

    /// The threads that a step on `batch_size` samples can keep busy.
    pub fn useful_threads(&self, batch_size: usize) -> usize {
        (batch_size.min(SLAB) * self.planes[0].len() / SHARE).max(1)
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
        self.prepare(examples, order, batch_size)?;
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
        self.prepare(examples, rows, rows.len())?;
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
    fn prepare(&mut self, examples: &Examples, rows: &[i64], batch_size: usize) -> Result<()> {
        let (n_rows, width) = (examples.samples.n_rows(), self.places[self.places.len() - 1].width);
        let below =
            |values: &[i64], limit| values.iter().fold(true, |all, &value| all & ((value as usize) < limit));
        let targets_fit = match examples.targets {
            Targets::Labels(labels) => labels.len() == n_rows && below(labels, width),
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
        ensure!(weights_fit && below(rows, n_rows), "the weights or the order do not fit the samples");
        let room = batch_size.clamp(1, SLAB);
        if self.batch.as_ref().is_none_or(|batch| batch.1 < room) {
            self.batch = Some((Batch::new(&self.places, room, is_sparse(examples.samples), true)?, room));
        }
        Ok(())
    }

    /// Returns the sum of the rows' weighted losses. An update comes after the last slab.
    fn pass(&mut self, job: Job, examples: &Examples, rows: &[i64], then: Then) -> Result<f64> {
        let (mut error, slabs) = (0.0, rows.len().div_ceil(SLAB));
        for (slab, rows) in rows.chunks(rows.len().div_ceil(slabs.max(1)).max(1)).enumerate() {
            let threads = self.pace.threads(job.threads().min(self.useful_threads(rows.len())));
            error += self.propagate(job, threads, examples, rows, !matches!(then, Then::Nothing))?;
            match then {
                Then::Nothing => {}
                Then::Update(rule, scale) if slab + 1 == slabs => {
                    self.descend(job, threads, rows.len(), Some((rule, scale)))?
                }
                _ => self.descend(job, threads, rows.len(), None)?,
            }
            if slab + 1 < slabs {
                job.check()?;
            }
        }
        Ok(error)
    }

    fn propagate(
        &mut self,
        job: Job,
        threads: usize,
        examples: &Examples,
        rows: &[i64],
        back: bool,
    ) -> Result<f64> {
        while self.turned.len() < threads {
            self.turned.push(Turned::new(&self.places)?);
        }
        let Some((batch, _)) = &mut self.batch else { return Ok(0.0) };
        let (size, parameters) = (rows.len().div_ceil(threads).next_multiple_of(ROWS), &*self.planes[0]);
        let tasks = batch.parts(rows.len(), size).zip(rows.chunks(size)).zip(&mut self.turned).enumerate();
        share(job.shared_if(threads > 1), tasks, |(index, ((mut part, rows), turned))| {
            let dropout = self.dropout.map(|(rate, seed)| (rate, seed.wrapping_add((index * size) as u64)));
            part.gather(examples.samples, rows.iter().map(|&row| row as usize));
            part.forward(
                &self.architecture,
                &|layer| Weights::Padded(&parameters[self.places[layer].range()]),
                None,
                dropout,
            );
            part.compare(self.loss, self.architecture.output, examples, rows);
            if back {
                part.backward(&self.places, parameters, turned);
            }
            Ok(())
        })?;
        self.dropout = self.dropout.map(|(rate, seed)| (rate, seed.wrapping_add(rows.len() as u64)));
        Ok(batch.loss(rows.len()))
    }

    /// Each thread takes one run of blocks, the same at every step, so that its averages stay in its cache.
    fn descend(&mut self, job: Job, threads: usize, rows: usize, update: Option<(Rule, f64)>) -> Result<()> {
        let Some((batch, _)) = &self.batch else { return Ok(()) };
        let fair_share = self.planes[0].len().div_ceil(threads);
        let (mut rest, mut blocks) = (self.planes.each_mut().map(|plane| &mut **plane), &mut *self.blocks);
        let tasks = (1..=threads).filter_map(|thread| {
            let count = blocks
                .partition_point(|block| block.values.start + block.values.len() / 2 < thread * fair_share);
            let run = blocks.split_off_mut(..count)?;
            let len = run.last()?.values.end - run[0].values.start;
            Some((run, rest.each_mut().map(|plane| plane.split_off_mut(..len).unwrap_or_default())))
        });
        share(job.shared_if(threads > 1), tasks, |(run, mut planes)| {
            // Finding a range among a sample's non-zeros takes a search, so sparse inputs go in one piece.
            let scattered = run.partition_point(|block| block.layer == 0 && batch.is_sparse());
            if scattered > 0 {
                let inputs = run[0].inputs.start..run[scattered - 1].inputs.end;
                batch.add_gradient(rows, 0, inputs, (planes[3], self.places[0].stride));
            }
            for (index, block) in run.iter_mut().enumerate() {
                let place = self.places[block.layer];
                let [weights, mean, square, gradient] = planes
                    .each_mut()
                    .map(|plane| plane.split_off_mut(..block.values.len()).unwrap_or_default());
                if index >= scattered {
                    batch.add_gradient(rows, block.layer, block.inputs.clone(), (gradient, place.stride));
                }
                if let Some((rule, scale)) = update {
                    let penalised = (place.fan_in - block.inputs.start) * place.stride;
                    block.squares =
                        rule.update(State { weights, gradient, mean, square }, scale, self.alpha, penalised);
                }
            }
            Ok(())
        })
    }
}

impl Examples<'_> {
    fn count(&self, rows: &[i64]) -> f64 {
        self.counts.map_or(rows.len() as f64, |counts| rows.iter().map(|&row| counts[row as usize]).sum())
    }
}
