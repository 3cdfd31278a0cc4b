//! Keeps a C-SVM's solution, for every pair of classes, while samples join and leave.

use ndarray::Array2;

use super::formulation::{Machine, Points};
use super::model::Coefficients;
use super::solver::{Limits, Route, State, Trail, Workspaces};
use super::{Fit, Outcome, Settings, Source, coefficient_row, pairs};
use crate::ensure;
use crate::kernel::{all, gather};
use crate::runtime::{Job, Result};

/// Up to this many samples may join or leave without a descent in float32.
const FEW_CHANGES: usize = 16;

/// A solution on all samples. Both matrices have a row for each class other than the sample's own.
pub struct Ledger {
    pub coefficients: Array2<f64>,
    /// The pair's decision value at the sample. NaN marks a sample that has just joined; if only the
    /// last has, it may bring its values.
    pub decisions: Array2<f64>,
    pub intercepts: Vec<f64>,
}

/// The samples that a [`Ledger`] is about. One that leaves has no weight.
pub struct Members<'a> {
    pub source: Source<'a>,
    pub labels: &'a [u32],
    pub weights: &'a [f64],
    /// A key is never given to another sample.
    pub keys: &'a [u64],
    /// Which samples may change their coefficients, if not all.
    pub movable: Option<&'a [bool]>,
}

/// What makes the next update faster. It serves one model, and may be dropped at any time.
#[derive(Default)]
pub struct Updater {
    trails: Vec<Trail>,
    workspaces: Workspaces,
}

impl Updater {
    pub fn update(
        &mut self,
        job: Job,
        settings: Settings,
        members: &Members,
        ledger: &mut Ledger,
    ) -> Result<Fit> {
        let (n_classes, n) = (ledger.coefficients.nrows() + 1, members.labels.len());
        let lengths = [members.weights.len(), members.keys.len(), members.movable.map_or(n, <[bool]>::len)];
        ensure!(
            n_classes > 1
                && lengths == [n; 3]
                && [ledger.coefficients.dim(), ledger.decisions.dim()] == [(n_classes - 1, n); 2]
                && ledger.intercepts.len() == pairs(n_classes).count()
                && members.labels.iter().all(|&label| (label as usize) < n_classes),
            "the samples and their solution do not match"
        );
        let is_change = |row: usize, sample: usize| {
            ledger.decisions[(row, sample)].is_nan()
                || (members.weights[sample] == 0.0 && ledger.coefficients[(row, sample)] != 0.0)
        };
        let mut changed = all(n);
        changed.retain(|&sample| (0..n_classes - 1).any(|row| is_change(row, sample as usize)));
        if changed.is_empty() {
            changed.extend((n as u32).checked_sub(1));
        }
        let polish = settings.limits(n).polish && changed.len() > 1;
        let nearby = changed.len() <= FEW_CHANGES && !polish;
        members.source.check(job, n)?;
        let grams = match nearby {
            true => members.source.grams(job, true, |_| false),
            false if polish || 2 * changed.len() > n => members.source.grams_for(job, &all(n), true, polish),
            false => members.source.grams(job, true, |_| true),
        }?;
        // The linear kernel's centre moves with the samples, and its products are cheap to redo.
        let is_linear = matches!(members.source, Source::Computed(kernel, _) if kernel.is_linear());
        self.trails.truncate(if is_linear { 0 } else { usize::MAX });
        self.trails.resize_with(ledger.intercepts.len(), Trail::default);
        // A few changes leave each pair too little to be worth a thread.
        let side_by_side = job.shared_if(!nearby);
        let cache_bytes = settings.cache_bytes / side_by_side.threads().min(self.trails.len());
        let limits = Limits { polish, cache_bytes, ..settings.limits(n) };
        let mut classes = vec![Vec::new(); n_classes];
        (0..).zip(members.labels).for_each(|(sample, &label)| classes[label as usize].push(sample));
        let problems: Vec<_> = pairs(n_classes).collect();
        let cells_of = |(first, second): (usize, usize)| {
            let side = |own: usize, other| {
                classes[own].iter().map(move |&sample| (coefficient_row(own, other), sample as usize))
            };
            side(first, second).chain(side(second, first))
        };
        let tasks = problems.iter().zip(&mut self.trails).zip(&ledger.intercepts);
        let machines = side_by_side.map(tasks, |((&(first, second), trail), intercept)| {
            let (samples, split) = ([&classes[first][..], &classes[second]].concat(), classes[first].len());
            let cells = || cells_of((first, second));
            let outputs: Vec<f64> = cells().map(|cell| ledger.decisions[cell] - *intercept).collect();
            let errors = outputs
                .iter()
                .map(|output| if is_linear || output.is_nan() { f64::INFINITY } else { 0.0 })
                .collect();
            let state = State { b: cells().map(|cell| ledger.coefficients[cell]).collect(), outputs, errors };
            let targets = (0..samples.len()).map(|v| if v < split { 1.0 } else { -1.0 }).collect();
            let points = Points {
                weights: gather(members.weights, &samples),
                samples: samples.clone(),
                targets,
                kept: None,
            };
            let keys = gather(members.keys, &samples);
            let position = |sample: &u32| {
                let later = || classes[second].binary_search(sample).ok().map(|v| split + v);
                classes[first].binary_search(sample).ok().or_else(later)
            };
            let route = match (members.movable, &changed.iter().filter_map(position).collect::<Vec<_>>()[..])
            {
                _ if state.b.iter().all(|&b| b == 0.0) => Route::Descent { nearby },
                (Some(movable), _) => Route::Within(
                    (0..)
                        .zip(&samples)
                        .filter(|(_, sample)| movable[**sample as usize])
                        .map(|(v, _)| v)
                        .collect(),
                ),
                (None, &[mover]) => Route::Path { mover, keys: &keys, trail },
                (None, changes) => Route::Descent { nearby: nearby || changes.is_empty() },
            };
            self.workspaces.lend(|workspace| {
                settings.formulation.resume(job, &grams, &points, &state, route, limits, workspace)
            })
        })?;
        let mut outcomes = Vec::new();
        for ((&pair, machine), intercept) in problems.iter().zip(machines).zip(&mut ledger.intercepts) {
            for (v, cell) in cells_of(pair).enumerate() {
                (ledger.coefficients[cell], ledger.decisions[cell]) =
                    (machine.coefficients[v], machine.decision(v));
            }
            let Machine { gap, objective, margin, stop, work, .. } = machine;
            *intercept = machine.intercept;
            outcomes.push(Outcome { gap, objective, margin, stop, work });
        }
        let values = &ledger.coefficients;
        for class in &mut classes {
            class.retain(|&sample| (0..n_classes - 1).any(|row| values[(row, sample as usize)] != 0.0));
        }
        let support = classes.concat();
        let mut coefficients = Coefficients {
            counts: classes.iter().map(Vec::len).collect(),
            values: Array2::from_shape_fn((n_classes - 1, support.len()), |(row, v)| {
                values[(row, support[v] as usize)]
            }),
            intercepts: ledger.intercepts.clone(),
            sigmoids: Vec::new(),
        };
        if let (Some(centre), Source::Computed(_, samples)) = (&grams.centre, members.source) {
            coefficients.undo_centring(centre, samples, &support)?;
        }
        coefficients.check()?;
        Ok(Fit { support, coefficients, outcomes })
    }
}
