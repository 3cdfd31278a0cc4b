//! One step of back-propagation, on several threads. The shapes alone fix the order of every sum.
//!
//! Threads can share signals: first the samples, which they take forward and back, and then the weights, whose
//! gradient each sums over all samples. For a small network it is cheaper to share gradients: each share of the
//! samples gets its own, and these are added in order. Both ways give the same bits.

use super::{Examples, Trainer};
use crate::network::algebra::combine;
use crate::network::batch::{Batch, Part, Turned};
use crate::network::layers::{Architecture, Place, Weights};
use crate::network::optimizer::{Rule, State};
use crate::network::{Loss, share};
use crate::runtime::{Job, Result, pieces};
use crate::simd::Real;
use crate::simd::tile::ROWS;

/// Larger batches go in slabs of this many rows, which keeps them in cache and bounds the memory.
pub const SLAB: usize = 256;
/// The multiply-adds, as samples times parameters, that repay handing one task to another thread.
const TASK: usize = 1 << 17;
/// The most parameters of a small network: its weights and a gradient fit in the second-level cache.
const SMALL: usize = 1 << 17;
/// The fewest rows in a share that has its own gradient, and the most such shares.
const SHARE_ROWS: usize = 16 * ROWS;
const SHARES: usize = 64;

/// What follows the forward pass.
#[derive(Clone, Copy)]
pub enum Then {
    Nothing,
    AddGradient,
    /// Adds the gradient, and descends along the sum, scaled so.
    Update(Rule, f64),
}

/// Where a descent finds the gradient.
#[derive(Clone, Copy)]
enum Source {
    /// The first batch's `rows`, summed `size` at a time.
    Signals { rows: usize, size: usize },
    /// This many partial gradients.
    Partials(usize),
}

/// What the threads read while they take samples forward and back.
struct Network<'a, T> {
    architecture: &'a Architecture,
    loss: Loss,
    places: &'a [Place],
    parameters: &'a [T],
    dropout: Option<(f64, u64)>,
    goes_back: bool,
}

/// Borrows the fields one by one, which leaves the buffers free.
macro_rules! network {
    ($trainer:ident, $then:expr) => {
        Network {
            architecture: &$trainer.architecture,
            loss: $trainer.loss,
            places: &$trainer.places,
            parameters: &$trainer.planes[0],
            dropout: $trainer.dropout,
            goes_back: !matches!($then, Then::Nothing),
        }
    };
}

impl<T: Real> Network<'_, T> {
    /// `first` is the number of rows that came before these, since the dropout's seed last moved on.
    fn propagate(
        &self,
        mut part: Part<T>,
        turned: &mut Turned<T>,
        examples: &Examples,
        rows: &[i64],
        first: usize,
    ) {
        let dropout = self.dropout.map(|(rate, seed)| (rate, seed.wrapping_add(first as u64)));
        let weights = |layer: usize| Weights::Padded(&self.parameters[self.places[layer].range()]);
        part.gather(examples.samples, rows.iter().map(|&row| row as usize));
        part.forward(self.architecture, &weights, None, dropout);
        part.compare(self.loss, self.architecture.output, examples, rows);
        if self.goes_back {
            part.backward(self.places, self.parameters, turned);
        }
    }
}

/// The length of even pieces of at most a slab.
fn slab_len(rows: usize) -> usize {
    rows.div_ceil(rows.div_ceil(SLAB).max(1)).max(1)
}

impl<T: Real> Trainer<T> {
    /// The threads that a step on `batch_size` samples can keep busy.
    pub fn useful_threads(&self, batch_size: usize) -> usize {
        let (len, shares) = (Self::work(self.planes[0].len()), self.n_shares(batch_size));
        // Non-zeros are added straight to the gradient, so their sum cannot be grouped as shares group it.
        let may_share_signals = shares == 1 || !self.layout.1;
        let by_signals =
            if may_share_signals { (batch_size.min(SLAB) * len / (2 * TASK)).min(SHARES) } else { 1 };
        shares.min(batch_size * len / TASK).max(by_signals).max(1)
    }

    /// So many multiply-adds, counted in float32's.
    fn work(multiply_adds: usize) -> usize {
        multiply_adds * size_of::<T>() / size_of::<f32>()
    }

    fn n_shares(&self, rows: usize) -> usize {
        // With sparse samples, a partial gradient soon costs more to add than to find.
        let most_parameters = if self.layout.1 { SMALL.min(32 * rows) } else { SMALL };
        // A power of two suits most numbers of cores.
        if self.planes[0].len() <= most_parameters {
            1 << (rows / SHARE_ROWS).clamp(1, SHARES).ilog2()
        } else {
            1
        }
    }

    fn share_len(&self, rows: usize) -> usize {
        match self.n_shares(rows) {
            1 => slab_len(rows),
            shares => rows.div_ceil(shares).next_multiple_of(ROWS),
        }
    }

    /// Returns the sum of the rows' weighted losses. An update comes after the last of them.
    pub(super) fn pass(&mut self, job: Job, examples: &Examples, rows: &[i64], then: Then) -> Result<f64> {
        let threads = self.pace.threads(job.threads().min(self.useful_threads(rows.len())));
        let (job, shares) = (job.shared_if(threads > 1), self.n_shares(rows.len()));
        let by_signals = shares == 1 || threads > shares;
        while self.turned.len() < threads {
            self.turned.push(Turned::new(&self.places)?);
        }
        while self.batches.len() < if by_signals { 1 } else { threads } {
            self.batches.push(Batch::new(&self.places, self.layout.0, self.layout.1, true)?);
        }
        let error = match by_signals {
            true => self.share_signals(job, threads, examples, rows, then),
            false => self.share_gradients(job, threads, examples, rows, then),
        };
        self.dropout = self.dropout.map(|(rate, seed)| (rate, seed.wrapping_add(rows.len() as u64)));
        error
    }

    fn share_signals(
        &mut self,
        job: Job,
        threads: usize,
        examples: &Examples,
        rows: &[i64],
        then: Then,
    ) -> Result<f64> {
        let (mut error, share_len) = (0.0, self.share_len(rows.len()));
        let step = if rows.len() <= SLAB { SLAB } else { share_len };
        for (first, slab) in (0..).step_by(step).zip(rows.chunks(step)) {
            let (network, size) = (network!(self, then), slab.len().div_ceil(threads).next_multiple_of(ROWS));
            let tasks = self.batches[0].parts(slab.len(), size).zip(slab.chunks(size)).zip(&mut self.turned);
            share(job, tasks.enumerate(), |(index, ((part, rows), turned))| {
                network.propagate(part, turned, examples, rows, first + index * size);
                Ok(())
            })?;
            pieces(0..slab.len(), share_len).for_each(|rows| error += self.batches[0].loss(rows));
            let is_last = first + step >= rows.len();
            let then = if matches!(then, Then::Update(..)) && !is_last { Then::AddGradient } else { then };
            self.descend(job, threads, Source::Signals { rows: slab.len(), size: share_len }, then)?;
            if !is_last {
                job.check()?;
            }
        }
        Ok(error)
    }

    fn share_gradients(
        &mut self,
        job: Job,
        threads: usize,
        examples: &Examples,
        rows: &[i64],
        then: Then,
    ) -> Result<f64> {
        let (network, len) = (network!(self, then), self.planes[0].len());
        let size = self.share_len(rows.len());
        let (shares, mut errors) = (rows.len().div_ceil(size), [0.0; SHARES]);
        let run = shares.div_ceil(threads);
        let outputs = self.partials.at_least(shares * len)?.chunks_mut(run * len).zip(errors.chunks_mut(run));
        let tasks = outputs.zip(self.batches.iter_mut().zip(&mut self.turned)).enumerate();
        share(job, tasks, |(task, ((partials, errors), (batch, turned)))| {
            for (index, (partial, error)) in (task * run..).zip(partials.chunks_mut(len).zip(errors)) {
                let own = &rows[index * size..rows.len().min((index + 1) * size)];
                let step = slab_len(own.len());
                partial.fill(T::zero());
                for (first, slab) in (index * size..).step_by(step).zip(own.chunks(step)) {
                    for part in batch.parts(slab.len(), slab.len()) {
                        network.propagate(part, turned, examples, slab, first);
                    }
                    *error += batch.loss(0..slab.len());
                    for (layer, place) in network.places.iter().enumerate().filter(|_| network.goes_back) {
                        let out = (&mut partial[place.range()], place.stride);
                        batch.add_gradient(0..slab.len(), layer, 0..place.fan_in + 1, out);
                    }
                    if rows.len() > SLAB {
                        job.check()?;
                    }
                }
            }
            Ok(())
        })?;
        let threads = threads.min(Self::work(shares * len) / (TASK / 8)).max(1);
        self.descend(job.shared_if(threads > 1), threads, Source::Partials(shares), then)?;
        Ok(errors.iter().sum())
    }

    /// Each thread takes one run of blocks, the same at every step, so that its averages stay in its cache.
    fn descend(&mut self, job: Job, threads: usize, source: Source, then: Then) -> Result<()> {
        if matches!(then, Then::Nothing) {
            return Ok(());
        }
        let (batch, len) = (&self.batches[0], self.planes[0].len());
        let (mut rest, mut blocks) = (self.planes.each_mut().map(|plane| &mut **plane), &mut *self.blocks);
        let tasks = (1..=threads).filter_map(|thread| {
            let end = thread * len.div_ceil(threads);
            let count = blocks.partition_point(|block| block.values.start + block.values.len() / 2 < end);
            let run = blocks.split_off_mut(..count)?;
            let len = run.last()?.values.end - run[0].values.start;
            Some((run, rest.each_mut().map(|plane| plane.split_off_mut(..len).unwrap_or_default())))
        });
        share(job, tasks, |(run, mut planes)| {
            // Finding a range among a sample's non-zeros takes a search, so sparse inputs go in one piece.
            let scattered = run.partition_point(|block| block.layer == 0 && batch.is_sparse());
            if let (Source::Signals { rows, .. }, 1..) = (source, scattered) {
                let inputs = run[0].inputs.start..run[scattered - 1].inputs.end;
                batch.add_gradient(0..rows, 0, inputs, (planes[3], self.places[0].stride));
            }
            for (index, block) in run.iter_mut().enumerate() {
                let place = self.places[block.layer];
                let [weights, mean, square, gradient] = planes
                    .each_mut()
                    .map(|plane| plane.split_off_mut(..block.values.len()).unwrap_or_default());
                match source {
                    Source::Signals { .. } if index < scattered => {}
                    Source::Signals { rows, size } => {
                        for rows in pieces(0..rows, size) {
                            batch.add_gradient(
                                rows,
                                block.layer,
                                block.inputs.clone(),
                                (gradient, place.stride),
                            );
                        }
                    }
                    Source::Partials(shares) => {
                        let ones: [_; SHARES] = std::array::from_fn(|share| (share as u32, T::one()));
                        let partials = &self.partials[block.values.start..];
                        combine(
                            &ones[..shares],
                            #[inline(always)]
                            |share| &partials[share * len..],
                            gradient,
                        );
                    }
                }
                if let Then::Update(rule, scale) = then {
                    let penalised = (place.fan_in - block.inputs.start) * place.stride;
                    block.squares =
                        rule.update(State { weights, gradient, mean, square }, scale, self.alpha, penalised);
                }
            }
            Ok(())
        })
    }
}
