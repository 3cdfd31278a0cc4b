//! A uniform shuffle on all threads (Sanders 1998): each value goes to a random bucket, and each bucket is shuffled.

use fastrand::Rng;

use crate::matrix::Buffer;
use crate::runtime::{Job, Result};

/// Values in a bucket that stays in the second-level cache.
const BUCKET: usize = 1 << 15;

pub fn shuffle(job: Job, values: &mut [i64], seed: u64) -> Result<()> {
    shuffle_in(job, values, seed, (values.len() / BUCKET).clamp(1, 512))
}

fn shuffle_in(job: Job, mut values: &mut [i64], seed: u64, n_buckets: usize) -> Result<()> {
    let (mut seeds, step) = (Rng::with_seed(seed), values.len().div_ceil(n_buckets).max(1));
    let mut dealt = Buffer::<i64>::zeroed(values.len())?;
    let tasks = values.chunks(step).zip(dealt.chunks_mut(step)).map(|pair| (pair, seeds.fork()));
    let bounds = job.map(tasks, |((values, dealt), mut rng)| {
        // The same draws twice: once to count, and once to deal from the buckets' ends down to their starts.
        let (mut bounds, mut again) = (vec![0; n_buckets + 1], rng.clone());
        values.iter().for_each(|_| bounds[rng.usize(..n_buckets)] += 1);
        (1..=n_buckets).for_each(|bucket| bounds[bucket] += bounds[bucket - 1]);
        for &value in values {
            let place = &mut bounds[again.usize(..n_buckets)];
            *place -= 1;
            dealt[*place] = value;
        }
        Ok(bounds)
    })?;
    let pieces = |bucket: usize| {
        dealt.chunks(step).zip(&bounds).map(move |(dealt, at)| &dealt[at[bucket]..at[bucket + 1]])
    };
    let tasks = (0..n_buckets).map(|bucket| {
        let len = pieces(bucket).map(<[i64]>::len).sum();
        (bucket, values.split_off_mut(..len).unwrap_or_default(), seeds.fork())
    });
    job.for_each(tasks, |(bucket, out, mut rng)| {
        let mut rest = &mut *out;
        pieces(bucket)
            .for_each(|piece| rest.split_off_mut(..piece.len()).unwrap_or_default().copy_from_slice(piece));
        rng.shuffle(out);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_order_is_equally_likely() {
        let mut counts = HashMap::new();
        for seed in 0..24_000 {
            let mut values = [0, 1, 2, 3];
            shuffle_in(Job::SERIAL, &mut values, seed, 3).unwrap();
            *counts.entry(values).or_insert(0) += 1;
        }
        assert_eq!(counts.len(), 24);
        assert!(counts.values().all(|count| (870..1130).contains(count)), "{counts:?}");
    }
}
