//! Sorts a training set into classes of distinct samples, and refuses one that has no solution.

use super::duplicates::representatives;
use super::formulation::Formulation;
use super::pairs;
use super::train::{Source, TrainingSet};
use crate::ensure;
use crate::kernel::{all, check_gram_matrix};
use crate::runtime::{Job, Result};

/// The samples of one class that have weight.
#[derive(Default)]
pub struct Class {
    pub members: Vec<u32>,
    /// Each member's position among the distinct ones.
    pub points: Vec<u32>,
    pub distinct: Vec<u32>,
}

impl Source<'_> {
    /// Refuses anything but `n` samples that the kernel can take.
    pub(super) fn check(self, job: Job, n: usize) -> Result<()> {
        if let Self::Computed(_, samples) | Self::Precomputed(samples) = self {
            ensure!(samples.n_rows() == n, "X has {} samples, but y has {n}", samples.n_rows());
        }
        match self {
            Self::Computed(kernel, samples) => kernel.check(job, samples, "X"),
            Self::Precomputed(matrix) => check_gram_matrix(job, matrix),
            Self::Callback(_) => Ok(()),
        }
    }
}

pub fn classes(job: Job, set: &TrainingSet, formulation: Formulation) -> Result<Vec<Class>> {
    let n = set.targets.len();
    let is_class = |&target: &f64| (target as usize) < set.n_classes() && target >= 0.0;
    let labels_fit = if formulation.is_classifier() {
        set.n_classes() > 1 && set.targets.iter().all(is_class)
    } else {
        set.n_classes() == 1
    };
    ensure!(labels_fit && set.weights.len() == n, "the targets and weights do not match");
    set.source.check(job, n)?;
    let firsts = match set.source {
        Source::Computed(_, samples) => representatives(job, samples, set.targets, set.weights)?,
        Source::Precomputed(_) | Source::Callback(_) => all(n),
    };
    let (mut classes, mut point_of) =
        ((0..set.n_classes()).map(|_| Class::default()).collect::<Vec<_>>(), firsts);
    for sample in (0..n).filter(|&sample| set.weight(sample) > 0.0) {
        let label = set.label(sample);
        let (class, first) = (&mut classes[label], point_of[sample] as usize);
        point_of[sample] = if first == sample { class.distinct.len() as u32 } else { point_of[first] };
        if first == sample {
            class.distinct.push(sample as u32);
        }
        class.members.push(sample as u32);
        class.points.push(point_of[sample]);
    }
    check_weights(formulation, set, &classes)?;
    Ok(classes)
}

pub fn check_weights(formulation: Formulation, set: &TrainingSet, classes: &[Class]) -> Result<()> {
    let total = |class: &Class| class.members.iter().map(|&sample| set.weights[sample as usize]).sum();
    let totals: Vec<f64> = classes.iter().map(total).collect();
    let present: Vec<usize> = (0..totals.len()).filter(|&class| totals[class] > 0.0).collect();
    let weighted = |class: usize| totals[class] * set.class_weights[class];
    ensure!(!present.is_empty(), "Invalid input - all samples have zero or negative weights.");
    ensure!(
        present.iter().map(|&class| weighted(class)).sum::<f64>().is_finite(),
        "The weights are too large to sum."
    );
    let one_class = "Invalid input - all samples with positive weights belong to the same class";
    if let Formulation::NuSvc { nu } = formulation {
        ensure!(present.len() > 1, "{one_class}, so the specified nu is infeasible.");
        // Class weights may widen the range of nu. Where they narrow it, a pair takes the largest that it can.
        let largest_nu = |first: f64, second: f64| 2.0 * first.min(second) / (first + second);
        let limit = pairs(present.len()).map(|(i, j)| (present[i], present[j])).fold(1.0, |limit, (i, j)| {
            largest_nu(totals[i], totals[j]).max(largest_nu(weighted(i), weighted(j))).min(limit)
        });
        ensure!(
            nu <= limit * (1.0 + 1e-12),
            "specified nu is infeasible: the sizes of the classes allow at most {limit}"
        );
    }
    ensure!(present.len() > 1 || totals.len() == 1, "{one_class}.");
    Ok(())
}
