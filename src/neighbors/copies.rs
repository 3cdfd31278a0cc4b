//! Samples of which many are equal: a search runs on the distinct ones, and then names their copies.

use super::found::Found;
use crate::matrix::{OwnedSamples, Samples, representatives};
use crate::runtime::{Job, Result};

/// Rows whose pairs are compared, to judge whether copies are common.
const SURVEYED: usize = 64;
/// A query meets about this share of the rows as ties before measuring them costs more than scanning.
const COMMON: f64 = 1.0 / 200.0;
/// Fewer rows are measured sooner than they are told apart.
const FEW_ROWS: usize = 512;

pub struct Copies {
    /// The first of each group of equal rows, in order.
    distinct: OwnedSamples,
    /// Each group's first row, and for each row the next in its group, or 0 after the last.
    firsts: Vec<u32>,
    next: Vec<u32>,
}

impl Copies {
    /// None unless two rows drawn at random are often equal.
    pub fn find(job: Job, samples: Samples) -> Result<Option<Self>> {
        let n_rows = samples.n_rows();
        if n_rows < FEW_ROWS {
            return Ok(None);
        }
        // One row at random from each stretch, since evenly spaced ones could keep in step with the data.
        let (mut rng, step) = (fastrand::Rng::with_seed(0), n_rows / SURVEYED);
        let rows: [_; SURVEYED] = std::array::from_fn(|index| samples.row(index * step + rng.usize(..step)));
        let pairs: usize =
            (0..SURVEYED).map(|a| rows[..a].iter().filter(|&&row| row == rows[a]).count()).sum();
        if (2 * pairs) as f64 <= COMMON * (SURVEYED * SURVEYED) as f64 {
            return Ok(None);
        }
        let mut next = representatives(job, samples, None)?;
        let firsts = job.filter(n_rows, |row| next[row] as usize == row)?;
        // From the end, each row goes to the front of its group's chain, whose head its first row holds.
        firsts.iter().for_each(|&first| next[first as usize] = 0);
        let mut later_firsts = firsts.iter().rev().peekable();
        for row in (0..n_rows).rev() {
            if later_firsts.next_if(|&&first| first as usize == row).is_none() {
                let first = next[row] as usize;
                next[row] = std::mem::replace(&mut next[first], row as u32);
            }
        }
        Ok(Some(Self { distinct: OwnedSamples::of_rows(job, samples, &firsts)?, firsts, next }))
    }

    pub fn distinct(&self) -> Samples<'_> {
        self.distinct.view()
    }

    /// Replaces the distinct rows in `groups` by the rows that they stand for, in `found`.
    pub fn expand(&self, groups: &mut Found, found: &mut Found) -> Result<()> {
        found.reset(groups.wanted(), groups.limit());
        let (wanted, mut last) = (groups.wanted().unwrap_or(usize::MAX), f64::NAN);
        for (distance, group) in groups.finish(true)? {
            if found.len() >= wanted && distance > last {
                break;
            }
            let next = |&row: &u32| Some(self.next[row as usize]).filter(|&next| next != 0);
            for row in std::iter::successors(Some(self.firsts[group]), next).take(wanted) {
                found.offer(distance, row.into());
            }
            found.tighten_if_due();
            last = distance;
        }
        Ok(())
    }
}
