//! How many of its threads a training run should use at the moment.
//!
//! A step of a small network lasts microseconds, so whether sharing it pays depends on how far apart the
//! cores lie and on what else runs on them. The result is the same either way, so the clock may decide.

use std::time::Duration;

/// How long each choice is timed.
const WINDOW: Duration = Duration::from_millis(1);
/// What a window leaves of the other choices' costs, so that each is tried again, the close ones sooner.
const FORGETTING: f64 = 0.995;
/// The most that one window can raise a cost, so that a single interruption changes little.
const SURPRISE: f64 = 1.5;

#[derive(Default)]
pub struct Pace {
    /// The seconds per row, by the number of times that the threads are halved.
    costs: Vec<f64>,
    halvings: usize,
    elapsed: Duration,
    rows: usize,
}

impl Pace {
    pub fn threads(&self, most: usize) -> usize {
        (most.next_power_of_two() >> self.halvings).clamp(1, most.max(1))
    }

    /// Notes the time that some rows took on `self.threads(most)` threads.
    pub fn record(&mut self, most: usize, rows: usize, elapsed: Duration) {
        (self.rows, self.elapsed) = (self.rows + rows, self.elapsed + elapsed);
        if self.elapsed < WINDOW {
            return;
        }
        let cost = std::mem::take(&mut self.elapsed).as_secs_f64() / std::mem::take(&mut self.rows) as f64;
        if self.costs.is_empty() {
            // Hopeful, so that fewer threads get an early trial.
            self.costs.extend(
                (0..=most.next_power_of_two().ilog2())
                    .map(|halvings| cost * 1.02_f64.powi((halvings * halvings) as i32)),
            );
        }
        let measured = cost.min(SURPRISE * self.costs[self.halvings]);
        self.costs.iter_mut().for_each(|cost| *cost *= FORGETTING);
        self.costs[self.halvings] = measured;
        self.halvings =
            (0..self.costs.len()).min_by(|&a, &b| self.costs[a].total_cmp(&self.costs[b])).unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_fastest_choice_as_it_changes() {
        let mut pace = Pace::default();
        for best in [8, 1, 4] {
            let hits = (0..2000).filter(|_| {
                let threads = pace.threads(8);
                pace.record(8, 100, WINDOW * (1 + threads.ilog2().abs_diff(usize::ilog2(best))));
                threads == best
            });
            assert!(hits.count() > 1700, "{best} threads");
        }
    }
}
