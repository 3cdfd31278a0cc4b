//! Sorts a training set into classes of distinct samples, and refuses one that has no solution.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::formulation::Formulation;
use super::pairs;
use super::train::{Source, TrainingSet};
use crate::ensure;
use crate::kernel::all;
use crate::matrix::representatives;
use crate::runtime::{Job, Result, STRETCH, joined, pieces};

/// The samples of one class that have weight.
pub struct Class {
    pub members: Vec<u32>,
    /// Each member's position among the distinct ones.
    pub points: Vec<u32>,
    pub distinct: Vec<u32>,
    /// The members' sample weights.
    total: f64,
}

impl Source<'_> {
    /// Refuses anything but `n` samples that the kernel can take.
    pub(super) fn check(self, job: Job, n: usize) -> Result<()> {
        if let Self::Computed(_, samples) | Self::Precomputed(samples) = self {
            ensure!(samples.n_rows() == n, "X has {} samples, but y has {n}", samples.n_rows());
        }
        match self {
            Self::Computed(kernel, samples) => kernel.check(job, samples, "X"),
            Self::Precomputed(_) | Self::Callback(_) => Ok(()),
        }
    }
}

pub fn classes(job: Job, set: &TrainingSet, formulation: Formulation) -> Result<Vec<Class>> {
    let n = set.targets.len();
    let strays = |sample: usize| !(0.0..set.n_classes() as f64).contains(&set.targets[sample]);
    let labels_fit = if formulation.is_classifier() {
        set.n_classes() > 1 && job.filter(n, strays)?.is_empty()
    } else {
        set.n_classes() == 1
    };
    ensure!(labels_fit && set.weights.len() == n, "the targets and weights do not match");
    set.source.check(job, n)?;
    let firsts = match set.source {
        Source::Computed(_, samples) => representatives(job, samples, Some((set.targets, set.weights)))?,
        Source::Precomputed(_) | Source::Callback(_) => all(n),
    };
    // Each stretch's members and distinct samples, class by class.
    let stretches = job.map(pieces(0..n, STRETCH), |stretch| {
        let mut lists = vec![[Vec::new(), Vec::new()]; set.n_classes()];
        for sample in stretch.filter(|&sample| set.weight(sample) > 0.0) {
            let [members, distinct] = &mut lists[set.label(sample)];
            members.push(sample as u32);
            distinct.extend((firsts[sample] as usize == sample).then_some(sample as u32));
        }
        Ok(lists)
    })?;
    let point_of = job.collect(n, |_| AtomicU32::new(0))?;
    let classes = job.shared_if(n > STRETCH).map(0..set.n_classes(), |class| {
        let list = |which: usize| joined(stretches.iter().map(|lists| &lists[class][which]));
        let (members, mut distinct) = (list(0)?, list(1)?);
        job.update(&mut distinct, |point, sample| point_of[*sample as usize].store(point as u32, Relaxed))?;
        let point = |member: usize| point_of[firsts[members[member] as usize] as usize].load(Relaxed);
        let total = job.sum(members.len(), |member| set.weights[members[member] as usize])?;
        Ok(Class { points: job.collect(members.len(), point)?, members, distinct, total })
    })?;
    check_weights(formulation, set, &classes)?;
    Ok(classes)
}

pub fn check_weights(formulation: Formulation, set: &TrainingSet, classes: &[Class]) -> Result<()> {
    let totals: Vec<f64> = classes.iter().map(|class| class.total).collect();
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
