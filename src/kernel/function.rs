//! What each kernel is, and how large and how accurate its computed values are.

use std::sync::Arc;

use super::local::Locality;
use super::maps::{Chain, Map, all_through};
use crate::matrix::Samples;
use crate::runtime::{Job, Result, joined};
use crate::{ensure, vectorized};

#[derive(Clone, Debug)]
pub enum Leaf {
    /// x.z
    Linear,
    /// (gamma x.z + coef0)^degree
    Polynomial { gamma: f64, coef0: f64, degree: f64 },
    /// tanh(gamma x.z + coef0)
    Sigmoid { gamma: f64, coef0: f64 },
    /// x.z / (|x| |z|), and 0 for a zero vector
    Cosine,
    /// x.z / (|x|^2 + |z|^2 - x.z), and 1 for two zero vectors
    Tanimoto,
    /// exp(-gamma sum w_k (x_k - z_k)^2)
    Rbf { gamma: f64, weights: Option<Vec<f64>> },
    /// expm1(gamma / (|x - z|^2 + sigma^2)) / expm1(gamma / sigma^2)
    Kmod { gamma: f64, sigma: f64 },
    /// exp(-gamma sum |x_k - z_k|)
    Laplacian { gamma: f64 },
    /// exp(-gamma sum (x_k - z_k)^2 / (x_k + z_k))
    Chi2 { gamma: f64 },
    /// -sum (x_k - z_k)^2 / (x_k + z_k)
    AdditiveChi2,
    /// A polynomial of products within small windows of an image. Its "norm" is k(x, x).
    Local(Locality),
}

/// The sum over features of which a leaf is a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    Dot,
    SquaredDistance,
    Manhattan,
    ChiSquared,
    Windows,
}

/// For two samples, |k| <= m m', and the computed k is within (r + r') m m' of the true one.
///
/// Rounding errors in a sum are taken to grow with the root of its length, as they do unless the input is
/// contrived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Precision {
    pub magnitude: f64,
    pub roughness: f64,
}

/// How a leaf's sums are computed.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic {
    pub rounding: f64,
    /// The error of a sum, in roundings.
    pub growth: f64,
    pub n_features: usize,
}

impl Precision {
    /// Far from 1, the squares in a kernel leave float32's range.
    fn within_range(self, rounding: f64, squares: &[f64]) -> Self {
        let fits =
            rounding < 1e-10 || squares.iter().all(|square| *square == 0.0 || (1e-20..1e20).contains(square));
        Self { roughness: if fits { self.roughness } else { f64::INFINITY }, ..self }
    }
}

impl Leaf {
    pub(super) fn measure(&self) -> Measure {
        match self {
            Self::Rbf { .. } | Self::Kmod { .. } => Measure::SquaredDistance,
            Self::Laplacian { .. } => Measure::Manhattan,
            Self::Chi2 { .. } | Self::AdditiveChi2 => Measure::ChiSquared,
            Self::Local(_) => Measure::Windows,
            _ => Measure::Dot,
        }
    }

    pub(super) fn weights(&self) -> Option<&[f64]> {
        // Or the compiler tests this field before the variant, and valgrind reports a read of unwritten bytes.
        if let Self::Rbf { weights, .. } = self { std::hint::black_box(weights).as_deref() } else { None }
    }

    fn diagonals(&self, job: Job, samples: Samples) -> Result<Vec<f64>> {
        if !matches!(self.measure(), Measure::Dot | Measure::Windows) {
            let at_no_distance = if matches!(self, Self::AdditiveChi2) { 0.0 } else { 1.0 };
            return job.collect(samples.n_rows(), |_| at_no_distance);
        }
        let blocks = job.map(samples.blocks(), |rows| {
            let mut norms = vec![0.0; rows.len()];
            if let Self::Local(locality) = self {
                let mut image = vec![0.0; samples.n_features()];
                for (row, norm) in rows.zip(norms.chunks_mut(1)) {
                    locality.diagonal(samples.row(row).to_dense(&mut image), norm);
                }
            } else {
                vectorized!(|_| for (row, norm) in rows.zip(&mut norms) {
                    *norm = self.diagonal(samples.row(row).squared_norm());
                });
            }
            Ok(norms)
        })?;
        joined(blocks.iter())
    }

    /// k(x, x) of a function of dot products, given |x|^2.
    fn diagonal(&self, norm: f64) -> f64 {
        match *self {
            Self::Linear | Self::Local(_) => norm,
            Self::Polynomial { gamma, coef0, degree } => (gamma * norm + coef0).powf(degree),
            Self::Sigmoid { gamma, coef0 } => (gamma * norm + coef0).tanh(),
            Self::Cosine => f64::from(norm > 0.0),
            _ => 1.0,
        }
    }

    /// The precision at a sample whose squared norm, as encoded, is `norm`.
    #[inline]
    pub(super) fn precision(&self, norm: f64, arithmetic: Arithmetic) -> Precision {
        let Arithmetic { rounding, growth, n_features } = arithmetic;
        let absolute_sum = || (n_features as f64 * norm).sqrt();
        let (magnitude, roundings) = match *self {
            Self::Linear => (norm.sqrt(), growth),
            Self::Local(locality) => (norm.sqrt(), locality.growth()),
            Self::Polynomial { gamma, coef0, degree } => {
                ((gamma.abs() * norm + coef0.abs()).powf(degree / 2.0), (1.0 + degree) * growth / 2.0)
            }
            Self::Sigmoid { gamma, coef0 } => (1.0, 6.0 + growth * (gamma.abs() * norm + coef0.abs()) / 2.0),
            Self::Cosine | Self::Tanimoto => (1.0, 2.0 * growth),
            Self::Rbf { gamma, .. } => (1.0, 3.0 + growth * gamma * norm),
            Self::Kmod { .. } => (1.0, 12.0 + growth * self.steepness() * norm),
            Self::Laplacian { gamma } => (1.0, growth + gamma * absolute_sum()),
            Self::Chi2 { gamma } => (1.0, growth + 3.0 * gamma * absolute_sum()),
            Self::AdditiveChi2 => ((2.0 * absolute_sum()).sqrt(), growth),
        };
        // A row at the centre has a tiny norm, which matters to a distance only if the kernel is as narrow.
        let harmless = self.measure() == Measure::SquaredDistance && norm < 1.0 && self.steepness() < 1e12;
        let squares = [if harmless { 1.0 } else { norm }, magnitude * magnitude, self.steepness()];
        Precision { magnitude, roughness: rounding * roundings }.within_range(rounding, &squares)
    }

    fn steepness(&self) -> f64 {
        match *self {
            Self::Kmod { gamma, sigma } => (1.0 + gamma / (sigma * sigma)) / (sigma * sigma),
            Self::Polynomial { gamma, .. } | Self::Sigmoid { gamma, .. } | Self::Rbf { gamma, .. } => {
                gamma.abs()
            }
            Self::Laplacian { gamma } | Self::Chi2 { gamma } => gamma,
            Self::Local(locality) => locality.gamma,
            _ => 1.0,
        }
    }
}

/// Sums, products and multiples of leaves, which are named by their position.
#[derive(Clone, Debug)]
pub enum Formula {
    Leaf(usize),
    Sum(Box<Formula>, Box<Formula>),
    Product(Box<Formula>, Box<Formula>),
    Scaled(f64, Box<Formula>),
}

impl Formula {
    fn shifted(&self, offset: usize) -> Box<Self> {
        Box::new(match self {
            Self::Leaf(index) => Self::Leaf(index + offset),
            Self::Sum(left, right) => Self::Sum(left.shifted(offset), right.shifted(offset)),
            Self::Product(left, right) => Self::Product(left.shifted(offset), right.shifted(offset)),
            Self::Scaled(factor, inner) => Self::Scaled(*factor, inner.shifted(offset)),
        })
    }

    fn value(&self, leaf: &impl Fn(usize) -> f64) -> f64 {
        match self {
            Self::Leaf(index) => leaf(*index),
            Self::Sum(left, right) => left.value(leaf) + right.value(leaf),
            Self::Product(left, right) => left.value(leaf) * right.value(leaf),
            Self::Scaled(factor, inner) => factor * inner.value(leaf),
        }
    }

    pub(super) fn precision(&self, rounding: f64, leaf: &impl Fn(usize) -> Precision) -> Precision {
        let of = |formula: &Self| formula.precision(rounding, leaf);
        let (magnitude, roughness) = match self {
            Self::Leaf(index) => return leaf(*index),
            Self::Sum(left, right) => {
                let (left, right) = (of(left), of(right));
                (left.magnitude.hypot(right.magnitude), left.roughness.max(right.roughness))
            }
            Self::Product(left, right) => {
                let (left, right) = (of(left), of(right));
                (left.magnitude * right.magnitude, left.roughness + right.roughness)
            }
            Self::Scaled(factor, inner) => {
                let inner = of(inner).within_range(rounding, &[factor.abs()]);
                (factor.abs().sqrt() * inner.magnitude, inner.roughness)
            }
        };
        Precision { magnitude, roughness: roughness + rounding }
            .within_range(rounding, &[magnitude * magnitude])
    }
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub(super) formula: Formula,
    pub(super) leaves: Vec<Leaf>,
    /// For each leaf, what is done to a sample first.
    pub(super) maps: Vec<Chain>,
}

impl From<Leaf> for Kernel {
    fn from(leaf: Leaf) -> Self {
        Self { formula: Formula::Leaf(0), leaves: vec![leaf], maps: vec![Chain::new()] }
    }
}

impl Kernel {
    pub fn plus(&self, other: &Self) -> Self {
        self.joined(other, Formula::Sum)
    }

    pub fn times(&self, other: &Self) -> Self {
        self.joined(other, Formula::Product)
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self { formula: Formula::Scaled(factor, self.formula.shifted(0)), ..self.clone() }
    }

    fn joined(&self, other: &Self, join: fn(Box<Formula>, Box<Formula>) -> Formula) -> Self {
        Self {
            formula: join(self.formula.shifted(0), other.formula.shifted(self.leaves.len())),
            leaves: [&self.leaves[..], &other.leaves].concat(),
            maps: [&self.maps[..], &other.maps].concat(),
        }
    }

    /// k(map(x), map(z))
    pub fn after(&self, map: Map) -> Result<Self> {
        let (map, mut kernel) = (Arc::new(map), self.clone());
        ensure!(
            self.leaves.iter().all(|leaf| leaf.measure() != Measure::ChiSquared),
            "Transformed samples may be negative, and chi-squared kernels are undefined on those."
        );
        kernel.maps.iter_mut().for_each(|chain| chain.insert(0, map.clone()));
        Ok(kernel)
    }

    pub fn is_mapped(&self) -> bool {
        self.maps.iter().any(|chain| !chain.is_empty())
    }

    /// If it has a single leaf and maps for it: those, and the kernel on their features.
    pub(super) fn after_its_maps(&self) -> Option<(&Chain, Self)> {
        let [chain] = &self.maps[..] else { return None };
        (!chain.is_empty()).then(|| (chain, Self { maps: vec![Chain::new()], ..self.clone() }))
    }

    pub fn is_linear(&self) -> bool {
        !self.is_mapped() && matches!((&self.formula, &self.leaves[..]), (Formula::Leaf(_), [Leaf::Linear]))
    }

    /// Refuses samples on which the kernel is not defined.
    pub fn check(&self, job: Job, samples: Samples, name: &str) -> Result<()> {
        samples.check_below(job, name, f64::INFINITY)?;
        for (leaf, chain) in self.leaves.iter().zip(&self.maps) {
            let width = chain.last().map_or(samples.n_features(), |map| map.n_outputs());
            if let Leaf::Local(locality) = leaf {
                let size = locality.n_features();
                ensure!(
                    size == width,
                    "the kernel's images have {size} values, but {name} has {width} features"
                );
            }
            let given = leaf.weights().map_or(width, <[f64]>::len);
            ensure!(
                given == width,
                "the kernel has {given} values of gamma, but {name} has {width} features"
            );
        }
        if self.leaves.iter().any(|leaf| leaf.measure() == Measure::ChiSquared) {
            job.for_each(samples.blocks(), |rows| {
                let mut negative = false;
                rows.for_each(|row| samples.row(row).for_each_nonzero(|_, value| negative |= value < 0.0));
                ensure!(
                    !negative,
                    "{name} contains negative values, on which chi-squared kernels are undefined."
                );
                Ok(())
            })?;
        }
        Ok(())
    }

    /// k(x, x) for every sample.
    pub fn diagonal(&self, job: Job, samples: Samples) -> Result<Vec<f64>> {
        let leaves = self.leaves.iter().zip(&self.maps);
        let leaves = leaves
            .map(|(leaf, chain)| all_through(chain, job, samples, |samples| leaf.diagonals(job, samples)));
        let leaves = leaves.collect::<Result<Vec<_>>>()?;
        Ok((0..samples.n_rows()).map(|row| self.formula.value(&|leaf| leaves[leaf][row])).collect())
    }
}
