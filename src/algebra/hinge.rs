//! The rows' side of Newton's method on the squared hinge, for some classes each against the rest.
//!
//! The loss is sum_i cost_i max(0, 1 - y_i f_i)^2 / 2. Its Hessian and gradient come from the sums over the
//! rows inside the margin, which are kept, and changed only by the rows that cross it.

use ndarray::ArrayView2;

use super::{Sums, sign};
use crate::ensure;
use crate::matrix::Buffer;
use crate::runtime::{Job, Result, joined, pieces};

/// Rows per task.
const BAND: usize = 2048;
const INSIDE: u8 = 1;
const CROSSED: u8 = 2;

pub struct Hinge {
    labels: Buffer<u32>,
    costs: Buffer<f64>,
    /// Each problem's class.
    classes: Vec<u32>,
    /// These two are `[row][problem]`.
    margins: Buffer<f64>,
    flags: Buffer<u8>,
    pub sums: Vec<Sums>,
}

/// A change to some problems' functions: `lengths` times the sum of `outputs` and `intercepts`.
pub struct Direction<'a> {
    pub problems: &'a [usize],
    /// As `[row][position among the problems]`.
    pub outputs: &'a [f64],
    pub intercepts: &'a [f64],
    pub lengths: &'a [f64],
}

impl Hinge {
    /// Starts at f = 0. A row's cost is its weight times the cost of its class.
    pub fn new(
        job: Job,
        (labels, weights): (&[isize], &[f64]),
        class_costs: &[f64],
        classes: Vec<u32>,
        n_features: usize,
    ) -> Result<Self> {
        ensure!(labels.len() == weights.len() && !classes.is_empty(), "the labels do not match the weights");
        let (n_rows, cells) = (labels.len(), labels.len().saturating_mul(classes.len()));
        let (mut narrow, mut costs) = (Buffer::zeroed(n_rows)?, Buffer::zeroed(n_rows)?);
        let bands = pieces(0..n_rows, BAND).zip(narrow.chunks_mut(BAND).zip(costs.chunks_mut(BAND)));
        job.for_each(bands, |(rows, (narrow, costs))| {
            for ((row, narrow), cost) in rows.zip(narrow).zip(costs) {
                ensure!((labels[row] as usize) < class_costs.len(), "a label has no cost");
                (*narrow, *cost) = (labels[row] as u32, weights[row] * class_costs[labels[row] as usize]);
            }
            Ok(())
        })?;
        let sums = classes.iter().map(|_| Sums::new(vec![0.0; n_features], 1)).collect::<Result<_>>()?;
        let (margins, flags) = (Buffer::zeroed(cells)?, Buffer::zeroed(cells)?);
        Ok(Self { labels: narrow, costs, classes, margins, flags, sums })
    }

    pub fn n_rows(&self) -> usize {
        self.labels.len()
    }

    /// The rows that [`Self::add`] must be given, once each, to bring these problems' sums up to date.
    pub fn crossed(&mut self, job: Job, problems: &[usize]) -> Result<Vec<u32>> {
        let (width, margins, costs) = (self.classes.len(), &*self.margins, &*self.costs);
        ensure!(problems.iter().all(|&problem| problem < width), "there is no such problem");
        let is_inside =
            |row: usize, problem| u8::from((margins[row * width + problem] < 1.0) & (costs[row] > 0.0));
        let flags = &*self.flags;
        let surpluses = job.map(pieces(0..costs.len(), BAND), |rows| {
            let surplus = |row: usize, problem| {
                let inside = is_inside(row, problem);
                i64::from(inside ^ (flags[row * width + problem] & INSIDE)) - i64::from(inside)
            };
            Ok(problems.iter().map(|&problem| rows.clone().map(|row| surplus(row, problem)).sum()).collect())
        })?;
        // Sums are started afresh if more rows have crossed than are inside.
        let mut remembered = vec![INSIDE; problems.len()];
        for (position, &problem) in problems.iter().enumerate() {
            if surpluses.iter().map(|surplus: &Vec<i64>| surplus[position]).sum::<i64>() > 0 {
                remembered[position] = 0;
                self.sums[problem].clear();
            }
        }
        let parts = job.map(
            pieces(0..costs.len(), BAND).zip(self.flags.chunks_mut(BAND * width)),
            |(rows, flags)| {
                let (mut crossed, mut count) = ([0; BAND], 0);
                for (row, flags) in rows.zip(flags.chunks_mut(width)) {
                    let mut any = 0;
                    for (&problem, remembered) in problems.iter().zip(&remembered) {
                        let inside = is_inside(row, problem);
                        let changed = inside ^ (flags[problem] & remembered);
                        flags[problem] = inside | (changed * CROSSED);
                        any |= changed;
                    }
                    crossed[count] = row as u32;
                    count += usize::from(any);
                }
                Ok(crossed[..count].to_vec())
            },
        )?;
        joined(parts.iter())
    }

    /// `band` holds the features of `rows`.
    pub fn add(&mut self, job: Job, problems: &[usize], rows: &[u32], band: ArrayView2<f64>) -> Result<()> {
        let fits = rows.len() == band.nrows() && rows.iter().all(|&row| (row as usize) < self.labels.len());
        ensure!(fits, "the band does not match the rows");
        let (labels, costs, flags, classes) = (&*self.labels, &*self.costs, &*self.flags, &self.classes);
        let pending = self.sums.iter_mut().enumerate().filter(|(problem, _)| problems.contains(problem));
        let add = |(problem, sums): (usize, &mut Sums)| {
            let changes = rows.iter().enumerate().filter_map(|(position, &row)| {
                let flags = flags[row as usize * classes.len() + problem];
                (flags & CROSSED != 0).then(|| (position, sign(flags & INSIDE != 0) * costs[row as usize]))
            });
            let target = |position: usize, _, out: &mut [f64]| {
                out[0] = sign(labels[rows[position] as usize] == classes[problem]);
            };
            sums.add(job, band, &changes.collect::<Vec<_>>(), &target)
        };
        job.for_each(pending.collect::<Vec<_>>().into_iter(), add)
    }

    /// For each problem, after the change: the loss, and the sums of cost slope slack and of cost slope^2
    /// over the rows inside the margin. The slack is that before the change, and the slope is the margin's.
    pub fn probe(&self, job: Job, direction: &Direction) -> Result<Vec<[f64; 3]>> {
        self.check(direction)?;
        let (labels, costs, margins) = (&*self.labels, &*self.costs, &*self.margins);
        let partials = job.map(pieces(0..labels.len(), BAND), |rows| {
            let sums = direction.problems.iter().enumerate().map(|(position, &problem)| {
                let (class, mut sums) = (self.classes[problem], [0.0; 3]);
                for row in rows.clone() {
                    let slope = direction.slope(row, position, labels[row] == class);
                    let slack = 1.0 - margins[row * self.classes.len() + problem];
                    let left = slack - direction.lengths[position] * slope;
                    let cost = costs[row] * f64::from(left > 0.0);
                    sums[0] += 0.5 * cost * left * left;
                    sums[1] += cost * slope * slack;
                    sums[2] += cost * slope * slope;
                }
                sums
            });
            Ok(sums.collect::<Vec<_>>())
        })?;
        let total = |position: usize| [0, 1, 2].map(|k| partials.iter().map(|sums| sums[position][k]).sum());
        Ok((0..direction.problems.len()).map(total).collect())
    }

    pub fn advance(&mut self, job: Job, direction: &Direction) -> Result<()> {
        self.check(direction)?;
        let (labels, classes) = (&*self.labels, &self.classes);
        let bands = pieces(0..labels.len(), BAND).zip(self.margins.chunks_mut(BAND * classes.len()));
        job.for_each(bands, |(rows, margins)| {
            for (position, &problem) in direction.problems.iter().enumerate() {
                for (row, margins) in rows.clone().zip(margins.chunks_exact_mut(classes.len())) {
                    let slope = direction.slope(row, position, labels[row] == classes[problem]);
                    margins[problem] += direction.lengths[position] * slope;
                }
            }
            Ok(())
        })
    }

    fn check(&self, &Direction { problems, outputs, intercepts, lengths }: &Direction) -> Result<()> {
        ensure!(
            problems.iter().all(|&problem| problem < self.classes.len())
                && [intercepts.len(), lengths.len()] == [problems.len(); 2]
                && outputs.len() == problems.len() * self.n_rows(),
            "the direction does not match the problems"
        );
        Ok(())
    }
}

impl Direction<'_> {
    #[inline(always)]
    fn slope(&self, row: usize, position: usize, is_own_class: bool) -> f64 {
        sign(is_own_class) * (self.outputs[row * self.problems.len() + position] + self.intercepts[position])
    }
}
