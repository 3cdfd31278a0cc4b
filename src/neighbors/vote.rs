//! Predictions from given neighbours, whichever search found them.

use std::ops::Range;

use crate::ensure;
use crate::runtime::{Job, Result, pieces};

/// Queries per task.
const TASK: usize = 1 << 10;

/// The neighbours of consecutive queries, end to end, and what each one's vote weighs.
#[derive(Clone, Copy)]
pub struct Ballots<'a> {
    starts: &'a [i64],
    rows: &'a [i64],
    weights: Option<&'a [f64]>,
}

impl<'a> Ballots<'a> {
    /// `starts` ends with the total count. Votes weigh 1 unless `weights` is given.
    pub fn new(starts: &'a [i64], rows: &'a [i64], weights: Option<&'a [f64]>) -> Result<Self> {
        let covers_rows = starts.first() == Some(&0) && starts.last() == Some(&(rows.len() as i64));
        ensure!(covers_rows && starts.is_sorted(), "the neighbors' offsets do not match their number");
        ensure!(
            weights.is_none_or(|weights| weights.len() == rows.len()),
            "there must be one weight per neighbor"
        );
        Ok(Self { starts, rows, weights })
    }

    pub fn n_queries(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn n_votes(&self) -> usize {
        self.rows.len()
    }

    fn places(&self, query: usize) -> Range<usize> {
        self.starts[query] as usize..self.starts[query + 1] as usize
    }

    /// Visits the target and the weight of each of a query's neighbours.
    #[inline(always)]
    fn read<'t, T>(
        &self,
        query: usize,
        targets: &'t [T],
        width: usize,
        mut visit: impl FnMut(&'t [T], f64) -> Option<()>,
    ) -> Result<()> {
        for index in self.places(query) {
            let target = (self.rows[index] as usize)
                .checked_mul(width)
                .and_then(|start| targets.get(start..)?.get(..width));
            let weight = self.weights.map_or(1.0, |weights| weights[index]);
            ensure!(
                target.and_then(|target| visit(target, weight)).is_some(),
                "a neighbor or its label is out of range"
            );
        }
        Ok(())
    }

    /// Writes the class with the most votes, or -1 if no vote has weight. A tie goes to the lowest class, or
    /// to that of the earliest neighbour. The time does not grow with the number of classes.
    ///
    /// If `running`, there is a winner after each vote instead, and no weight may be negative.
    pub fn elect(
        &self,
        job: Job,
        (labels, n_classes): (&[i64], usize),
        earliest_wins: bool,
        running: bool,
        mut winners: &mut [i64],
    ) -> Result<()> {
        // Each class's total, and its place in a tie. The last entry stands for no class.
        const UNSEEN: (f64, usize) = (f64::NEG_INFINITY, usize::MAX);
        let better = |tallies: &[(f64, usize)], old: usize, new: usize| {
            let (a, b) = (tallies[old], tallies[new]);
            std::hint::select_unpredictable((b.0 > a.0) | ((b.0 == a.0) & (b.1 < a.1)), new, old)
        };
        let tasks = pieces(0..self.n_queries(), TASK).map(|queries| {
            let votes = (self.starts[queries.end] - self.starts[queries.start]) as usize;
            (
                winners.split_off_mut(..if running { votes } else { queries.len() }).unwrap_or_default(),
                queries,
            )
        });
        let scratch = || (vec![UNSEEN; n_classes + 1], vec![]);
        job.for_each_with(tasks, scratch, |(tallies, voted), (winners, queries)| {
            let mut winners = winners.iter_mut();
            let mut announce = |class: usize| {
                if let Some(winner) = winners.next() {
                    *winner = if class == n_classes { -1 } else { class as i64 };
                }
            };
            for query in queries {
                let mut leader = n_classes;
                self.read(query, labels, 1, |label, weight| {
                    let class = label[0] as usize;
                    let tally = tallies[..n_classes].get_mut(class)?;
                    if weight != 0.0 {
                        let total = std::hint::select_unpredictable(tally.1 == UNSEEN.1, 0.0, tally.0);
                        *tally =
                            (total + weight, tally.1.min(if earliest_wins { voted.len() } else { class }));
                        voted.push(class);
                    }
                    if running {
                        leader = better(tallies, leader, class);
                        announce(leader);
                    }
                    Some(())
                })?;
                if !running {
                    announce(voted.iter().fold(leader, |leader, &class| better(tallies, leader, class)));
                }
                voted.drain(..).for_each(|class| tallies[class] = UNSEEN);
            }
            Ok(())
        })
    }

    /// Writes each class's share of each query's votes. They are NaN if no vote has weight.
    pub fn shares(&self, job: Job, labels: &[i64], n_classes: usize, out: &mut [f64]) -> Result<()> {
        self.average(job, labels, 1, n_classes, out, |label, weight, totals| {
            *totals.get_mut(label[0] as usize)? += weight;
            Some(())
        })
    }

    /// Writes the weighted mean of each query's neighbours' targets. It is NaN if no vote has weight.
    pub fn means(&self, job: Job, targets: &[f64], width: usize, out: &mut [f64]) -> Result<()> {
        self.average(job, targets, width, width, out, |target, weight, totals| {
            totals.iter_mut().zip(target).for_each(|(total, value)| *total += weight * value);
            Some(())
        })
    }

    fn average<T: Sync>(
        &self,
        job: Job,
        targets: &[T],
        width: usize,
        out_width: usize,
        out: &mut [f64],
        add: impl Fn(&[T], f64, &mut [f64]) -> Option<()> + Sync,
    ) -> Result<()> {
        ensure!(out_width > 0, "there must be at least one class or target");
        job.for_each(out.chunks_mut(TASK * out_width).enumerate(), |(task, out)| {
            for (query, totals) in (task * TASK..).zip(out.chunks_mut(out_width)) {
                let (mut whole, unit) = (0.0, self.unit(query));
                totals.fill(0.0);
                self.read(query, targets, width, |target, weight| {
                    whole += weight * unit;
                    add(target, weight * unit, totals)
                })?;
                totals.iter_mut().for_each(|total| *total /= whole);
            }
            Ok(())
        })
    }

    /// A power of two that brings a query's weights to a sum below 1, so that no total overflows.
    fn unit(&self, query: usize) -> f64 {
        const EXPONENT: u64 = f64::INFINITY.to_bits();
        let places = self.places(query);
        let count = places.len().next_power_of_two() as f64;
        let largest =
            self.weights.map_or(1.0, |weights| weights[places].iter().fold(0.0, |a, b| b.abs().max(a)));
        0.5 / count / f64::from_bits(largest.max(f64::MIN_POSITIVE).to_bits() & EXPONENT)
    }
}
