//! When pairs of classes are solved on their whole kernel matrix.
//!
//! A descent computes its support vectors' rows in float32 and again in float64, and a class's own block anew in
//! each of its pairs. The whole matrix needs only the block between the two classes. Which costs less depends on the
//! share of support vectors, which the first pairs show. Neither threads nor the cache have a say, so bits stay the same.

use super::assembly::Pair;
use super::storing::{MOST_FOR_ONE_FIT, READING};
use super::train::{Source, Training};
use crate::kernel::{Grams, Grouped};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};

const PILOTS: [[usize; 2]; 2] = [[0, 1], [2, 3]];
/// With fewer, too few pairs are left to repay waiting for the pilots.
const LEAST_CLASSES: usize = 5;
/// What the solver is told that a value costs, so that it caches its rows in float32.
const CLAIMED_COST: usize = 2 * READING;
/// Encoding and packing a pair for its descent takes as long as this many of its rows.
const SETUP_ROWS: f64 = 300.0;
/// As a matrix outgrows the processor's caches, each value takes one more instruction for this many samples.
const SAMPLES_PER_INSTRUCTION: f64 = 5.0;

pub(super) struct ClassBlocks<'a> {
    grouped: Grouped<'a>,
    /// Each pair's classes, if it is solved on its whole matrix.
    chosen: Vec<Option<[usize; 2]>>,
}

impl ClassBlocks<'_> {
    pub fn bytes(&self) -> usize {
        self.grouped.bytes
    }

    pub fn pair<'a>(
        &'a self,
        job: Job,
        index: usize,
        memory: &'a mut Buffer<f64>,
    ) -> Result<Option<Grams<'a>>> {
        self.chosen[index].map(|classes| self.grouped.pair(job, classes, CLAIMED_COST, memory)).transpose()
    }
}

impl Training<'_> {
    /// The pairs to solve first: none unless their share of support vectors could matter.
    pub(super) fn pilots(&self) -> Vec<usize> {
        let shape = self.grams.double.shape();
        let is_costly =
            matches!(self.set.source, Source::Computed(..)) && !shape.is_linear && shape.cost >= CLAIMED_COST;
        let could_pay = is_costly
            && self.classes.len() >= LEAST_CLASSES
            && self.problems.iter().any(|classes| self.matrix_pays(classes, 1.0));
        let position = |pair: &[usize; 2]| self.problems.iter().position(|classes| classes == pair);
        PILOTS.iter().filter(|_| could_pay).filter_map(position).collect()
    }

    /// Compares the float32 instructions per entry of a pair's matrix.
    fn matrix_pays(&self, classes: &[usize], support: f64) -> bool {
        let [first, second] = [0, 1].map(|side| self.classes[classes[side]].distinct.len() as f64);
        let (len, cost) = (first + second, self.grams.double.shape().cost as f64);
        // The share of the entries that lie between the classes.
        let between = 2.0 * first * second / (len * len);
        let descent = cost * (2.0 * between * support * (1.0 + support) + SETUP_ROWS / len);
        let matrix = cost * (between + (1.0 - between) / (self.classes.len() - 1) as f64);
        between > 0.0 && len <= MOST_FOR_ONE_FIT as f64 && matrix + len / SAMPLES_PER_INSTRUCTION < descent
    }

    /// For the pairs that are not solved yet, going by those that are.
    pub(super) fn class_blocks(&self, job: Job, solved: &[Option<Pair>]) -> Result<Option<ClassBlocks<'_>>> {
        let (mut support, mut members) = (0, 0);
        for (classes, pair) in self.problems.iter().zip(solved) {
            for (&class, found) in classes.iter().zip(pair.iter().flat_map(|pair| &pair.support)) {
                (support, members) = (support + found.len(), members + self.classes[class].members.len());
            }
        }
        if support == 0 {
            return Ok(None);
        }
        let choose = |(classes, pair): (&Vec<usize>, &Option<Pair>)| {
            let pays = pair.is_none() && self.matrix_pays(classes, support as f64 / members as f64);
            pays.then(|| [classes[0], classes[1]])
        };
        let chosen: Vec<_> = self.problems.iter().zip(solved).map(choose).collect();
        let mut groups = vec![&[][..]; self.classes.len()];
        chosen.iter().flatten().flatten().for_each(|&class| groups[class] = &self.classes[class].distinct);
        let grouped = Grouped::new(job, &self.grams, groups, self.settings.cache_bytes / 4 * 3)?;
        Ok(Some(ClassBlocks { grouped, chosen }))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;
    use crate::kernel::{Kernel, Leaf};
    use crate::matrix::Samples;
    use crate::svm::schedule::solve_all;
    use crate::svm::{Formulation, Settings, TrainingSet};

    /// How many of the pairs of six classes are solved on their whole matrix, when classes lie this far apart.
    fn chosen(distance: f64) -> usize {
        let (mut rng, targets) =
            (fastrand::Rng::with_seed(0), Vec::from_iter((0..1800).map(|row| f64::from(row % 6))));
        let x = Array2::from_shape_fn((1800, 200), |(row, column)| {
            rng.f64() + distance * f64::from(row % 6 == column)
        });
        let kernel = Kernel::from(Leaf::Rbf { gamma: 0.002, weights: None });
        let source = Source::Computed(&kernel, Samples::dense(x.view()).unwrap());
        let set = TrainingSet { source, targets: &targets, weights: &[1.0; 1800], class_weights: &[1.0; 6] };
        let settings = Settings::new(Formulation::CSvc { c: 1.0, squared: false });
        let training = Training::new(Job::SERIAL, &set, settings).unwrap();
        let (pairs, pilots) = (solve_all(Job::SERIAL, &training, None).unwrap(), training.pilots());
        let solved =
            Vec::from_iter((0..).zip(pairs).map(|(index, pair)| pilots.contains(&index).then_some(pair)));
        training.class_blocks(Job::SERIAL, &solved).unwrap().unwrap().chosen.iter().flatten().count()
    }

    #[test]
    fn only_classes_that_overlap_take_the_whole_matrix() {
        assert_eq!([chosen(0.0), chosen(30.0)], [15 - PILOTS.len(), 0]);
    }
}
