//! The forms in which samples meet the tile, and the choice among them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::function::{Arithmetic, Leaf, Measure, Precision};
use super::gather;
use super::survey::{Lattice, Survey};
use crate::matrix::{Buffer, Rows, Samples, SparseRows, fault_in, squared_norm};
use crate::runtime::{Job, Result};
use crate::simd::tile::growth;
use crate::simd::{Lane, Path, Real};
use crate::vectorized;

/// A step of the sparse tile waits for its loads, and takes this many times as long as a dense one.
const SPARSE_STEP: f64 = 3.0;
/// The error that a kernel value may have in float64, and the mean error worth a saving in float32.
const DOUBLE_ROUGHNESS: f64 = 1e-11;
const SINGLE_ROUGHNESS: f64 = 2e-6;

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Dense,
    /// Rows of non-zeros against dense panels.
    SparseRows,
    /// Sparse on both sides.
    Wide,
    /// Several lattice levels to a lane. Their sums are exact.
    Bytes {
        lattice: Lattice,
        sparse_rows: bool,
    },
}

/// How one leaf reads samples. Both sides of a block use the same frame.
#[derive(Clone)]
pub struct Frame {
    pub leaf: Leaf,
    pub layout: Layout,
    /// The sum that the tile forms. A squared distance is a `Dot` here unless that would cancel.
    pub measure: Measure,
    pub centre: Option<Vec<f64>>,
    scales: Option<Vec<f64>>,
    /// For the inverted index: the features that are numbered before all the others, and their numbers.
    pub common: FxHashMap<u32, u32>,
    arithmetic: Arithmetic,
    /// Vector instructions per vector of sums.
    pub cost: f64,
}

pub enum Values<T> {
    Floats(Rows<T>),
    /// With each row's sum of levels.
    Bytes(Rows<i32>, Vec<i32>),
    Pairs(Rows<i32>),
}

pub struct Encoded<T> {
    pub values: Values<T>,
    /// Squared norms of the values as encoded.
    pub norms: Vec<f64>,
    /// [`Frame::term`] of each norm.
    pub terms: Vec<T>,
}

impl Frame {
    /// The cheapest frame that is accurate in `T`, or else the most accurate.
    pub fn choose<T: Real>(
        leaf: &Leaf,
        survey: &Survey,
        lattice: Option<Lattice>,
        centre_dots: bool,
    ) -> Self {
        let (width, is_distance) = (survey.n_features as f64, leaf.measure() == Measure::SquaredDistance);
        // Centring must save the linear kernel more than a digit.
        let centre_dots = centre_dots && survey.about_zero.mean > 16.0 * survey.about_centre.mean;
        let expands = is_distance || leaf.measure() == Measure::Dot;
        let (dense_growth, sparse_growth) = (growth(survey.n_features), survey.nonzeros.sqrt());
        let frame = |layout, growth: f64, cost| Self {
            leaf: leaf.clone(),
            layout,
            measure: if expands { Measure::Dot } else { leaf.measure() },
            centre: None,
            common: survey.common.iter().copied().filter(|_| expands).zip(0..).collect(),
            scales: leaf.weights().map(|weights| weights.iter().map(|weight| weight.sqrt()).collect()),
            arithmetic: Arithmetic {
                rounding: T::ROUNDING,
                growth: 4.0 + growth,
                n_features: survey.n_features,
            },
            cost,
        };
        if let Leaf::Local(locality) = leaf {
            return frame(Layout::Dense, dense_growth, locality.cost());
        }
        let overlapping = 128.0 + 12.0 * survey.nonzeros;
        let mut best = match &survey.centre {
            None => frame(
                Layout::Wide,
                sparse_growth,
                if expands { 64.0 + 2.0 * survey.nonzeros } else { overlapping },
            ),
            Some(_) if !expands => frame(Layout::Dense, dense_growth, 3.0 * width),
            Some(centre) => {
                let centre = (is_distance || centre_dots).then(|| centre.clone());
                Self { centre, ..frame(Layout::Dense, dense_growth, width) }
            }
        };
        if expands && survey.centre.is_some() && !centre_dots {
            let mut others = vec![frame(Layout::SparseRows, sparse_growth, SPARSE_STEP * survey.nonzeros)];
            let usable =
                |lattice: &Lattice| lattice.is_exact_in::<T>() && (is_distance || lattice.low == 0.0);
            if let (Some(lattice), Some(step)) = (lattice.filter(usable), byte_step::<T>()) {
                let (words, step) =
                    (width / lattice.per_word() as f64, step * lattice.per_word() as f64 / 4.0);
                for (sparse_rows, steps) in [(false, words), (true, SPARSE_STEP * survey.busy_words)] {
                    others.push(frame(Layout::Bytes { lattice, sparse_rows }, 0.0, 2.0 + step * steps));
                }
            }
            for other in others {
                if other.cost < best.cost && other.is_accurate::<T>(survey) {
                    best = other;
                }
            }
        }
        if is_distance && size_of::<T>() == 8 && !best.is_accurate::<T>(survey) {
            let cost = if survey.centre.is_some() { 3.0 * width } else { overlapping };
            let (centre, scales, common) = Default::default();
            return Self { measure: Measure::SquaredDistance, centre, scales, common, cost, ..best };
        }
        best
    }

    /// Only the columns count: where a row lies much further out than they do, a distance kernel is flat.
    fn is_accurate<T: Real>(&self, survey: &Survey) -> bool {
        let spread = match self.layout {
            Layout::Bytes { lattice, .. } => survey.about_low(lattice),
            _ if self.centre.is_some() => survey.about_centre,
            _ => survey.about_zero,
        };
        if size_of::<T>() == 4 {
            self.precision(spread.mean).roughness <= SINGLE_ROUGHNESS
        } else {
            self.precision(spread.largest).roughness <= DOUBLE_ROUGHNESS
        }
    }

    #[inline]
    pub fn precision(&self, norm: f64) -> Precision {
        self.leaf.precision(norm, self.arithmetic)
    }

    pub fn encode<T: Real>(&self, job: Job, samples: Samples, indices: &[u32]) -> Result<Encoded<T>> {
        self.encode_slab(job, samples, indices, 0..samples.n_features())
    }

    /// Only dense floats can be encoded for less than all the features.
    pub(super) fn encode_slab<T: Real>(
        &self,
        job: Job,
        samples: Samples,
        indices: &[u32],
        features: Range<usize>,
    ) -> Result<Encoded<T>> {
        let mut norms = job.collect(indices.len(), |_| 0.0)?;
        let input = Input { job, samples, indices, features: &features };
        let values = match self.layout {
            Layout::Dense => Values::Floats(self.dense_floats(input, &mut norms)?),
            Layout::SparseRows | Layout::Wide => Values::Floats(self.sparse_floats(input, &mut norms)?),
            Layout::Bytes { lattice, sparse_rows } => bytes(input, lattice, sparse_rows, &mut norms)?,
        };
        Ok(Encoded { values, terms: job.collect(norms.len(), |row| T::of(self.term(norms[row])))?, norms })
    }

    fn dense_floats<T: Real>(&self, input: Input, norms: &mut [f64]) -> Result<Rows<T>> {
        let depth = input.features.len();
        let zeros = vec![0.0; depth];
        let [centre, scales] =
            [&self.centre, &self.scales].map(|values| Some(&values.as_ref()?[input.features.clone()]));
        let centre = centre.unwrap_or(&zeros);
        let values = input.dense(
            depth,
            norms,
            #[inline(always)]
            |row, out: &mut [T], norm| {
                if let Some(scales) = scales {
                    for (((out, value), centre), scale) in out.iter_mut().zip(row).zip(centre).zip(scales) {
                        *out = T::of((value - centre) * scale);
                    }
                } else {
                    for ((out, value), centre) in out.iter_mut().zip(row).zip(centre) {
                        *out = T::of(value - centre);
                    }
                }
                *norm = squared_norm(out);
                // A row that float32 rounds to nothing must not pass for a true zero.
                if *norm == 0.0 && size_of::<T>() == 4 && row != centre {
                    *norm = f64::MIN_POSITIVE;
                }
            },
        )?;
        if let Leaf::Local(locality) = self.leaf {
            let step = input.samples.rows_per_task();
            input.job.for_each(
                values.chunks(step * depth).zip(norms.chunks_mut(step)),
                |(images, norms)| {
                    locality.diagonal(images, norms);
                    Ok(())
                },
            )?;
        }
        Ok(Rows::Dense { values, depth })
    }

    fn sparse_floats<T: Real>(&self, input: Input, norms: &mut [f64]) -> Result<Rows<T>> {
        let step = input.samples.rows_per_task();
        let blocks =
            input.job.map(input.indices.chunks(step).zip(norms.chunks_mut(step)), |(indices, norms)| {
                let (mut rows, mut rare) = (SparseRows::default(), Vec::new());
                vectorized!(|_| for (&index, norm) in indices.iter().zip(norms) {
                    input.samples.row(index as usize).for_each_nonzero(|feature, value| {
                        let value = value * self.scales.as_ref().map_or(1.0, |scales| scales[feature]);
                        match self.common.get(&(feature as u32)) {
                            Some(&rank) => rows.push(rank as usize, T::of(value)),
                            None => rare.push((self.common.len() + feature, T::of(value))),
                        }
                        *norm += value * value;
                    });
                    rare.drain(..).for_each(|(feature, value)| rows.push(feature, value));
                    rows.end_row();
                });
                Ok(rows)
            })?;
        let depth = self.common.len() + input.samples.n_features();
        Ok(Rows::Sparse { rows: SparseRows::concat(blocks), depth })
    }
}

impl Lattice {
    pub fn is_exact_in<T: Real>(&self) -> bool {
        self.residual <= 4.0 * T::ROUNDING
    }
}

/// What a step on four levels costs against one on `T`, on the processors that have an instruction for it.
fn byte_step<T>() -> Option<f64> {
    let instructions = match Path::current().name() {
        "avx512" => 1.0,
        "avx2" => 2.0,
        _ => return None,
    };
    Some(instructions * 4.0 / size_of::<T>() as f64)
}

#[derive(Clone, Copy)]
struct Input<'a> {
    job: Job<'a>,
    samples: Samples<'a>,
    indices: &'a [u32],
    features: &'a Range<usize>,
}

impl Input<'_> {
    /// Has `write(values, encoded row, summary)` encode each sample, and overwrite the whole row.
    fn dense<W: Lane, Summary: Send>(
        self,
        depth: usize,
        summaries: &mut [Summary],
        write: impl Fn(&[f64], &mut [W], &mut Summary) + Sync,
    ) -> Result<Buffer<W>> {
        let mut values = Buffer::unspecified(self.indices.len() * depth)?;
        fault_in(self.job, &mut values)?;
        let step = self.samples.rows_per_task();
        let tasks =
            self.indices.chunks(step).zip(values.chunks_mut(step * depth)).zip(summaries.chunks_mut(step));
        self.job.for_each(tasks, |((indices, values), summaries)| {
            let mut scratch = vec![0.0; self.features.len()];
            vectorized!(|_| {
                for ((&index, out), summary) in
                    indices.iter().zip(values.chunks_exact_mut(depth)).zip(summaries)
                {
                    write(
                        self.samples.row(index as usize).slab(self.features.start, &mut scratch),
                        out,
                        summary,
                    );
                }
            });
            Ok(())
        })?;
        Ok(values)
    }
}

fn bytes<T>(input: Input, lattice: Lattice, sparse_rows: bool, norms: &mut [f64]) -> Result<Values<T>> {
    let (depth, inverse) = (input.samples.n_features().div_ceil(lattice.per_word()), lattice.step.recip());
    let mut moments = vec![(0, 0); norms.len()];
    let values = input.dense(
        depth,
        &mut moments,
        #[inline(always)]
        |row, out: &mut [i32], moments| {
            macro_rules! write_as {
                ($type:ty) => {{
                    out[depth - 1] = 0;
                    let levels: &mut [$type] = bytemuck::cast_slice_mut(out);
                    for (level, value) in levels.iter_mut().zip(row) {
                        // Adding 2^52 leaves the nearest whole number in the low bits.
                        *level =
                            ((value - lattice.low) * inverse + 4_503_599_627_370_496.0).to_bits() as $type;
                    }
                    let (mut sum, mut squares) = (0, 0);
                    for &level in &*levels {
                        sum += i32::from(level);
                        squares += i32::from(level) * i32::from(level);
                    }
                    (sum, squares)
                }};
            }
            *moments = if lattice.per_word() == 4 { write_as!(u8) } else { write_as!(i16) };
        },
    )?;
    for (norm, &(_, squares)) in norms.iter_mut().zip(&moments) {
        *norm = f64::from(squares) * (lattice.step * lattice.step);
    }
    let sums = moments.iter().map(|moments| moments.0).collect();
    let encoded =
        |rows| if lattice.per_word() == 4 { Values::Bytes(rows, sums) } else { Values::Pairs(rows) };
    if !sparse_rows {
        return Ok(encoded(Rows::Dense { values, depth }));
    }
    let blocks = values.chunks(input.samples.rows_per_task() * depth);
    let blocks = input.job.map(blocks, |block| Ok(SparseRows::from_dense(block, depth)))?;
    Ok(encoded(Rows::Sparse { rows: SparseRows::concat(blocks), depth }))
}

impl<T: Real> Encoded<T> {
    pub fn select(&self, indices: &[u32]) -> Result<Self> {
        let values = match &self.values {
            Values::Floats(rows) => Values::Floats(rows.select(indices)?),
            Values::Bytes(rows, sums) => Values::Bytes(rows.select(indices)?, gather(sums, indices)),
            Values::Pairs(rows) => Values::Pairs(rows.select(indices)?),
        };
        Ok(Self { values, norms: gather(&self.norms, indices), terms: gather(&self.terms, indices) })
    }

    /// The one row that is the weighted sum of these, unless they are bytes. Its norm is not set.
    pub fn combined(&self, weights: &[f64]) -> Option<Self> {
        let Values::Floats(rows) = &self.values else { return None };
        Some(Self {
            values: Values::Floats(rows.combined(weights)),
            norms: vec![0.0],
            terms: vec![T::zero()],
        })
    }
}
