//! What the choice of an encoding needs to know about some samples.
//!
//! It depends on their values and never on their storage, so dense and CSR input give the same bits.

use crate::matrix::{Buffer, Samples};
use crate::runtime::{Job, Result};
use crate::simd::prelude::*;
use crate::simd::{Path, lanes, largest_byte, load, splat};
use crate::vectorized;

/// Rows from which the centre, the density and a lattice are estimated: enough for this many values.
const PROBES: [usize; 2] = [12, 128];
const PROBED_VALUES: usize = 1 << 15;
/// Dense panels hold every zero, so data that is both this wide and this sparse gets an inverted index.
const WIDE: usize = 512;
const WIDE_DENSITY: f64 = 1.0 / 32.0;
/// Bytes gain nothing on fewer features, and their sums could overflow on more.
const LATTICE_FEATURES: std::ops::RangeInclusive<usize> = 12..=32_000;
const LATTICE_GLANCE: usize = 2048;
/// A lattice is of use only if it is as close as float32 would be.
const LOOSEST_LATTICE: f64 = 2.0 * f32::EPSILON as f64;

/// Values of the form `low + step * q` for a byte q: pixels, counts, binary features.
#[derive(Clone, Copy, Debug)]
pub struct Lattice {
    pub low: f64,
    pub step: f64,
    /// The highest q allowed.
    top: u8,
    /// The largest distance of a value from the lattice, relative to its distance from `low`.
    pub residual: f64,
}

pub struct Survey {
    pub n_features: usize,
    /// None for wide, sparse samples.
    pub centre: Option<Vec<f64>>,
    /// For wide, sparse samples, the features that many rows have, ascending.
    pub common: Vec<u32>,
    /// The mean number of non-zeros in a row.
    pub nonzeros: f64,
    /// The mean number of words in which a row leaves the lattice's lowest value.
    pub busy_words: f64,
    pub lattice: Option<Lattice>,
    pub about_zero: Spread,
    pub about_centre: Spread,
}

/// Squared, weighted norms of the rows.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub mean: f64,
    pub largest: f64,
}

impl Spread {
    #[inline(always)]
    fn merge(&mut self, mean: f64, largest: f64) {
        self.mean += mean;
        self.largest = if largest > self.largest { largest } else { self.largest };
    }
}

impl Survey {
    pub fn of(job: Job, samples: Samples, weights: Option<&[f64]>) -> Result<Self> {
        let (n_rows, n_features) = (samples.n_rows(), samples.n_features());
        let count = (PROBED_VALUES / n_features.max(1)).clamp(PROBES[0], PROBES[1]).min(n_rows);
        let probes = || (0..count).map(|probe| samples.row(probe * n_rows / count));
        let mut nonzeros = 0_usize;
        vectorized!(|_| for row in probes() {
            row.for_each_nonzero(|_, _| nonzeros += 1);
        });
        let mut survey = Self {
            n_features,
            centre: None,
            common: Vec::new(),
            nonzeros: nonzeros as f64 / count.max(1) as f64,
            busy_words: 0.0,
            lattice: None,
            about_zero: Spread::default(),
            about_centre: Spread::default(),
        };
        if n_features <= WIDE || survey.nonzeros >= WIDE_DENSITY * n_features as f64 {
            let (mut scratch, mut values) = (vec![0.0; n_features], Buffer::unspecified(count * n_features)?);
            vectorized!(|_| for (row, values) in probes().zip(values.chunks_mut(n_features.max(1))) {
                values.copy_from_slice(row.to_dense(&mut scratch));
            });
            survey.centre = Some(vectorized!(|_| centre(&values, n_features)));
            if count > 0 && weights.is_none() && LATTICE_FEATURES.contains(&n_features) {
                survey.lattice = Lattice::guess(&values);
            }
            if let Some(lattice @ Lattice { low, .. }) = survey.lattice {
                let words = values.chunks(n_features).flat_map(|row| row.chunks(lattice.per_word()));
                let busy = words.filter(|word| word.iter().fold(false, |busy, &value| busy | (value != low)));
                survey.busy_words = busy.count() as f64 / count as f64;
            }
        } else {
            survey.common = common_features(samples);
        }
        survey.measure(job, samples, weights)?;
        Ok(survey)
    }

    /// A bound on the norms about the lattice's lowest value.
    pub fn about_low(&self, lattice: Lattice) -> Spread {
        if lattice.low == 0.0 {
            return self.about_zero;
        }
        let offset: f64 = self.centre.iter().flatten().map(|centre| (centre - lattice.low).powi(2)).sum();
        let Spread { mean, largest } = self.about_centre;
        Spread { mean: mean + offset, largest: 2.0 * (largest + offset) }
    }

    /// The one pass over all rows.
    fn measure(&mut self, job: Job, samples: Samples, weights: Option<&[f64]>) -> Result<()> {
        let share = 1.0 / samples.n_rows() as f64;
        let ones = if self.centre.is_some() { vec![1.0; self.n_features] } else { Vec::new() };
        let blocks = job.map(samples.blocks(), |rows| {
            let (mut spreads, mut residual) = ([Spread::default(); 2], 0.0_f64);
            let mut scratch = vec![0.0; ones.len()];
            vectorized!(|simd| for row in rows {
                let row = samples.row(row);
                let norms = if let Some(centre) = &self.centre {
                    let values = row.to_dense(&mut scratch);
                    if let Some(lattice) = &self.lattice {
                        residual = residual.max(lattice.residual_of(simd, values));
                    }
                    norms(simd, values, centre, weights.unwrap_or(&ones))
                } else {
                    let mut norm = 0.0;
                    row.for_each_nonzero(|k, value| norm += weights.map_or(1.0, |w| w[k]) * value * value);
                    [norm; 2]
                };
                spreads[0].merge(share * norms[0], norms[0]);
                spreads[1].merge(share * norms[1], norms[1]);
            });
            Ok((spreads, residual))
        })?;
        for ([about_zero, about_centre], residual) in blocks {
            self.about_zero.merge(about_zero.mean, about_zero.largest);
            self.about_centre.merge(about_centre.mean, about_centre.largest);
            self.lattice = self.lattice.and_then(|lattice| lattice.loosened(residual));
        }
        Ok(())
    }
}

/// The commonest features of some rows: those in one row of 64, and no more than twice the non-zeros of a row.
fn common_features(samples: Samples) -> Vec<u32> {
    let (count, mut features) = (samples.n_rows().min(256), Vec::new());
    for probe in 0..count {
        samples
            .row(probe * samples.n_rows() / count)
            .for_each_nonzero(|feature, _| features.push(feature as u32));
    }
    features.sort_unstable();
    let runs = features.chunk_by(u32::eq).filter(|run| run.len() >= 4);
    let mut ranked = Vec::from_iter(runs.map(|run| (count - run.len(), run[0])));
    ranked.sort_unstable();
    ranked.truncate(2 * features.len() / count.max(1));
    let mut common = Vec::from_iter(ranked.into_iter().map(|(_, feature)| feature));
    common.sort_unstable();
    common
}

#[inline(always)]
fn centre(rows: &[f64], n_features: usize) -> Vec<f64> {
    let mut centre = vec![0.0; n_features];
    // Summing differences from the first row leaves a constant column exact.
    for row in rows.chunks_exact(n_features) {
        for ((centre, value), first) in centre.iter_mut().zip(row).zip(rows) {
            *centre += value - first;
        }
    }
    let count = (rows.len() / n_features) as f64;
    centre.iter_mut().zip(rows).for_each(|(centre, first)| *centre = first + *centre / count);
    centre
}

/// The weighted squared norm about zero and about the centre.
#[inline(always)]
fn norms<S: Simd>(simd: S, values: &[f64], centre: &[f64], weights: &[f64]) -> [f64; 2] {
    let (mut norms, lanes) = ([0.0; 2], S::f64s::LEN);
    let whole = values.len() / lanes * lanes;
    if whole > 0 {
        let mut sums = [S::f64s::splat(simd, 0.0); 2];
        let vectors =
            values.chunks_exact(lanes).zip(centre.chunks_exact(lanes)).zip(weights.chunks_exact(lanes));
        for ((x, c), w) in vectors {
            let (x, c, w) = (load(simd, x), load(simd, c), load(simd, w));
            sums = [(w * x).mul_add(x, sums[0]), (w * (x - c)).mul_add(x - c, sums[1])];
        }
        norms = [sums[0].reduce_sum(), sums[1].reduce_sum()];
    }
    for ((x, c), w) in values[whole..].iter().zip(&centre[whole..]).zip(&weights[whole..]) {
        norms[0] += w * x * x;
        norms[1] += w * (x - c) * (x - c);
    }
    norms
}

impl Lattice {
    /// Levels to a lane: four, or two where this processor's 8-bit product would saturate.
    pub fn per_word(&self) -> usize {
        if self.top <= largest_byte(Path::current()) { 4 } else { 2 }
    }

    /// The least and the greatest value, and the steps between them if the second least is one step up.
    fn span(values: &[f64]) -> (f64, f64, f64) {
        let (low, high, least) = vectorized!(|simd| {
            let (lanes, infinite) = (lanes::<_, f64>(simd), splat(simd, f64::INFINITY));
            let (mut low, mut high, mut least) = (infinite, -infinite, infinite);
            for start in (0..values.len()).step_by(lanes) {
                let x = load(simd, &values[start.min(values.len() - lanes)..]);
                (low, high) = (low.min(x), high.max(x));
            }
            let low = low.reduce_min();
            for start in (0..values.len()).step_by(lanes) {
                let x = load(simd, &values[start.min(values.len() - lanes)..]);
                least = least.min(x.simd_gt(low).select(x - low, infinite));
            }
            (low, high.reduce_max(), least.reduce_min())
        });
        (low, high, ((high - low) / least).round())
    }

    fn guess(values: &[f64]) -> Option<Self> {
        // Part of a lattice has no more steps than the whole, so a glance rules most data out.
        if Self::span(&values[..values.len().min(LATTICE_GLANCE)]).2 > 256.0 {
            return None;
        }
        let (low, high, levels) = Self::span(values);
        let quick = largest_byte(Path::current());
        let top = if levels <= f64::from(quick) { quick } else { u8::MAX };
        let lattice = Self { low, step: (high - low) / levels, top, residual: 0.0 };
        let plausible = levels < 256.0 && (1e-9..1e9).contains(&lattice.step);
        plausible.then(|| lattice.loosened(vectorized!(|simd| lattice.residual_of(simd, values))))?
    }

    fn loosened(self, residual: f64) -> Option<Self> {
        (residual <= LOOSEST_LATTICE).then_some(Self { residual: self.residual.max(residual), ..self })
    }

    /// The same lattice with a residual that covers `samples` too, if they lie on it.
    pub fn extended_to(self, job: Job, samples: Samples) -> Result<Option<Self>> {
        let residuals = job.map(samples.blocks(), |rows| {
            let (mut scratch, mut residual) = (vec![0.0; samples.n_features()], 0.0_f64);
            vectorized!(|simd| for row in rows {
                residual = residual.max(self.residual_of(simd, samples.row(row).to_dense(&mut scratch)));
                if residual > LOOSEST_LATTICE {
                    break;
                }
            });
            Ok(residual)
        })?;
        Ok(residuals.into_iter().try_fold(self, Self::loosened))
    }

    /// Needs at least one vector of values, which the least number of features ensures.
    #[inline(always)]
    fn residual_of<S: Simd>(&self, simd: S, values: &[f64]) -> f64 {
        let lanes = S::f64s::LEN;
        let (top, inverse) = (f64::from(self.top), self.step.recip());
        let mut worst = S::f64s::splat(simd, 0.0);
        for start in (0..values.len()).step_by(lanes) {
            // The last vector overlaps the one before it.
            let x = load(simd, &values[start.min(values.len() - lanes)..]) - self.low;
            let level = (x * inverse).round_ties_even().max(0.0).min(top);
            worst = worst.max((x - level * self.step).abs() * level.max(1.0).approximate_recip());
        }
        worst.reduce_max() * inverse
    }
}
