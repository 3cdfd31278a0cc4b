//! The kinds of SVM as instances of the one dual problem, scaled as LIBSVM scales them.

use super::solver::{
    Extremes, Limits, Problem, Route, Solution, State, Stop, Tolerance, Variables, Work, Workspace, resume,
    solve, solve_in_time,
};
use crate::kernel::Grams;
use crate::runtime::{Error, Job, Result, zeros};

#[derive(Clone, Copy, Debug)]
pub enum Formulation {
    /// The loss is C max(0, 1 - y f), or (C / 2) max(0, 1 - y f)^2 if `squared`.
    CSvc {
        c: f64,
        squared: bool,
    },
    NuSvc {
        nu: f64,
    },
    EpsilonSvr {
        c: f64,
        epsilon: f64,
    },
    NuSvr {
        c: f64,
        nu: f64,
    },
    OneClass {
        nu: f64,
    },
    /// The smallest ball that leaves a share nu outside (Tax and Duin 2004), scaled as `OneClass` is.
    /// Each target is its sample's k(x, x).
    Ball {
        nu: f64,
    },
}

/// Distinct samples. In classification the targets are 1 and then -1.
#[derive(Clone)]
pub struct Points {
    pub samples: Vec<u32>,
    pub targets: Vec<f64>,
    pub weights: Vec<f64>,
    /// For a subsample, the points' positions in the whole problem, ascending.
    pub kept: Option<Vec<u32>>,
}

/// One trained decision function: (sum of coefficient * kernel) / scale + intercept.
pub struct Machine {
    /// One per point.
    pub coefficients: Vec<f64>,
    pub scale: f64,
    pub intercept: f64,
    /// In the units of the decision function.
    pub gap: f64,
    pub objective: f64,
    /// 1 / |w|
    pub margin: f64,
    pub stop: Stop,
    pub work: Work,
    /// None if a class had no weight.
    pub state: Option<State>,
}

/// Where a solve begins.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Cold,
    /// Coefficients of a decision function, one per point, found under some `bound`. Any will do.
    Guess {
        coefficients: &'a [f64],
        bound: f64,
    },
    /// A machine on the same samples, whose weights may differ.
    From(&'a Machine),
}

impl Formulation {
    pub fn is_classifier(self) -> bool {
        matches!(self, Self::CSvc { .. } | Self::NuSvc { .. })
    }

    pub fn sums_to_zero(self) -> bool {
        !matches!(self, Self::OneClass { .. } | Self::Ball { .. })
    }

    /// The bound on a coefficient, per unit of weight.
    pub fn bound(self) -> f64 {
        match self {
            Self::CSvc { squared: true, .. } => f64::INFINITY,
            Self::CSvc { c, .. } | Self::EpsilonSvr { c, .. } | Self::NuSvr { c, .. } => c,
            Self::NuSvc { .. } | Self::OneClass { .. } | Self::Ball { .. } => 1.0,
        }
    }

    fn problem(self, job: Job, Points { samples, targets, weights, .. }: &Points) -> Result<Problem> {
        let (len, total) = (samples.len(), job.sum(weights.len(), |point| weights[point])?);
        let positives = targets.partition_point(|&target| target > 0.0);
        // How many variables there are, and where those start that are negative.
        let (count, negatives) = match self {
            Self::CSvc { .. } | Self::NuSvc { .. } => (len, positives),
            Self::EpsilonSvr { .. } | Self::NuSvr { .. } => (2 * len, len),
            Self::OneClass { .. } | Self::Ball { .. } => (len, len),
        };
        let point = move |variable: usize| if variable < len { variable } else { variable - len };
        let (factor, epsilon) = match self {
            Self::CSvc { .. } | Self::NuSvr { .. } => (1.0, 0.0),
            Self::EpsilonSvr { epsilon, .. } => (1.0, epsilon),
            Self::NuSvc { .. } | Self::OneClass { .. } => (0.0, 0.0),
            Self::Ball { nu } => (nu * total / 2.0, 0.0),
        };
        let g = job.collect(count, |v| {
            factor * targets[point(v)] + if v < negatives { -epsilon } else { epsilon }
        })?;
        let shift = match self {
            Self::CSvc { c, squared: true } if c.is_finite() => {
                job.collect(len, |v| if weights[v] > 0.0 { (c * weights[v]).recip() } else { 0.0 })?
            }
            _ => Vec::new(),
        };
        let (split, sums) = match self {
            Self::NuSvc { nu } => {
                // Class weights, or a fold, may leave too little of a class for the nu that was checked.
                let sides =
                    [&weights[..positives], &weights[positives..]].map(|side| side.iter().sum::<f64>());
                let sum = (nu * total / 2.0).min(sides[0]).min(sides[1]);
                (negatives, [sum, -sum])
            }
            Self::NuSvr { c, nu } => (negatives, [c * nu * total / 2.0, -c * nu * total / 2.0]),
            Self::OneClass { nu } | Self::Ball { nu } => (len, [nu * total, 0.0]),
            _ => (count, [0.0; 2]),
        };
        let unit = self.bound();
        let bound = move |v: usize| if weights[point(v)] > 0.0 { unit * weights[point(v)] } else { 0.0 };
        let variables = Variables {
            b: zeros(count)?,
            g,
            lower: job.collect(count, |v| if v < negatives { 0.0 } else { -bound(v) })?.into(),
            upper: job.collect(count, |v| if v < negatives { bound(v) } else { 0.0 })?.into(),
            shift: shift.into(),
            column: job.collect(count, |v| point(v) as u32)?.into(),
            split,
        };
        Ok(Problem { samples: job.copy(samples)?, variables, sums })
    }

    /// What to multiply coefficients by that were found under another `bound`, if they should follow it.
    ///
    /// Those at the bound follow C, and free ones hardly depend on it: go with the majority.
    pub(super) fn follow_ratio(self, points: &Points, coefficients: &[f64], bound: f64) -> Option<f64> {
        let support = || coefficients.iter().zip(&points.weights).filter(|(value, _)| **value != 0.0);
        let bounded = support().filter(|&(value, weight)| value.abs() >= 0.999 * bound * weight).count();
        let ratio = self.bound() / bound;
        (2 * bounded > support().count() && ratio.is_finite()).then_some(ratio)
    }

    /// The variables that come nearest to giving some coefficients.
    fn variables_for(self, problem: &Problem, points: &Points, coefficients: &[f64], bound: f64) -> Vec<f64> {
        let mut scale = 1.0;
        if matches!(self, Self::NuSvc { .. } | Self::OneClass { .. } | Self::Ball { .. }) {
            let size: f64 = coefficients.iter().map(|coefficient| coefficient.abs()).sum();
            scale = if size > 0.0 { (problem.sums[0] - problem.sums[1]) / size } else { 0.0 };
        } else if let Some(ratio) = self.follow_ratio(points, coefficients, bound) {
            scale = ratio;
        }
        problem.variables.column.iter().map(|&point| scale * coefficients[point as usize]).collect()
    }

    pub fn train(
        self,
        job: Job,
        grams: &Grams,
        points: &Points,
        start: Start,
        limits: Limits,
        workspace: &mut Workspace,
    ) -> Result<Machine> {
        if let Some(machine) = self.without_a_class(points) {
            return Ok(machine);
        }
        let (problem, tol) = (self.problem(job, points)?, limits.tol);
        let start = match start {
            Start::Guess { coefficients, bound } => {
                (problem.feasible(&self.variables_for(&problem, points, coefficients, bound)), None)
            }
            Start::From(Machine { state: Some(state), .. }) => (problem.feasible(&state.b), Some(state)),
            _ => (problem.feasible(&[]), None),
        };
        let tolerance = match self {
            Self::NuSvc { .. } => Tolerance::OfMargin {
                share: tol,
                mean_weight: points.weights.iter().sum::<f64>() / points.weights.len() as f64,
            },
            Self::OneClass { .. } => Tolerance::Absolute(tol * problem.sums[0].min(1.0)),
            // g is minus the squared distance from the centre, times half the sum.
            Self::Ball { .. } => Tolerance::Absolute(tol * problem.sums[0].min(1.0) / 2.0),
            _ => Tolerance::Absolute(tol),
        };
        let solve = if problem.sums == [0.0; 2] { solve_in_time } else { solve };
        let solution = solve(job, grams, &problem, start, tolerance, limits, workspace)?;
        if solution.stop == Stop::Drowned && self.bound().is_infinite() && problem.variables.shift.is_empty()
        {
            return Err(Error::Invalid(match self.is_classifier() {
                true => "With C=inf the classes must be separable, and with this kernel they are not. Use a finite C.".into(),
                false => "With C=inf every target must be fitted within epsilon, which this kernel cannot do. Use a finite C.".into(),
            }));
        }
        self.machine(job, &problem, solution, tol)
    }

    /// Updates a C-SVM's solution, as [`resume`] does.
    #[allow(clippy::too_many_arguments, reason = "those of `train`, with the start in two parts")]
    pub fn resume(
        self,
        job: Job,
        grams: &Grams,
        points: &Points,
        known: &State,
        route: Route,
        limits: Limits,
        workspace: &mut Workspace,
    ) -> Result<Machine> {
        crate::ensure!(
            matches!(self, Self::CSvc { .. }) && self.bound().is_finite(),
            "only a soft hinge loss can be updated"
        );
        if let Some(machine) = self.without_a_class(points) {
            return Ok(machine);
        }
        let problem = self.problem(job, points)?;
        self.machine(
            job,
            &problem,
            resume(job, grams, &problem, known, route, limits, workspace)?,
            limits.tol,
        )
    }

    /// The constant classifier, if a class has no weight.
    fn without_a_class(self, points: &Points) -> Option<Machine> {
        let weighted = || points.targets.iter().zip(&points.weights).filter(|(_, weight)| **weight > 0.0);
        let has_weight = |sign: f64| {
            let end = if sign > 0.0 { weighted().next() } else { weighted().next_back() };
            end.is_some_and(|(&target, _)| target == sign)
        };
        (self.is_classifier() && !(has_weight(1.0) && has_weight(-1.0)))
            .then(|| Machine::constant(points, f64::from(has_weight(1.0)) - f64::from(has_weight(-1.0))))
    }

    fn machine(self, job: Job, problem: &Problem, solution: Solution, tol: f64) -> Result<Machine> {
        let Solution { multipliers: [first, second], extremes, mut stop, .. } = solution;
        let (b, len) = (&solution.state.b, problem.samples.len());
        let coefficients = job.collect(len, |point| b[point] + b.get(len + point).unwrap_or(&0.0))?;
        // What rounding may do to a decision value.
        let noise = 1e-13 * solution.kernel_scale.max(f64::MIN_POSITIVE.sqrt()) * problem.sums[0]
            + 1e-13 * first.abs();
        let (scale, intercept) = match self {
            Self::NuSvc { .. } => {
                let margin = ((second - first) / 2.0).max(noise);
                if stop == Stop::Converged && Extremes::gap(extremes).max(noise) > tol * margin {
                    stop = Stop::Stalled;
                }
                (margin, first.midpoint(second) / margin)
            }
            Self::NuSvr { .. } => {
                // A sample's two variables may both be huge, and their difference mere rounding.
                let cancelled =
                    |point: usize| b[point].min(-b[len + point]) * f64::EPSILON * solution.kernel_scale > tol;
                crate::ensure!(
                    !(0..len).any(cancelled),
                    "C times some sample's weight is too large for NuSVR to meet tol in float64."
                );
                (1.0, first.midpoint(second))
            }
            // Rows on the boundary count as inside, so that no more than nu are outside.
            Self::OneClass { .. } | Self::Ball { .. } => (1.0, first.max(extremes[0].rising + noise)),
            _ => (1.0, first),
        };
        Ok(Machine {
            coefficients,
            scale,
            intercept,
            gap: Extremes::gap(extremes) / scale,
            objective: solution.objective / scale / scale,
            margin: scale / solution.squared_norm.max(0.0).sqrt(),
            stop,
            work: solution.work,
            state: Some(solution.state),
        })
    }
}

impl Machine {
    fn constant(points: &Points, intercept: f64) -> Self {
        let (coefficients, work) = (vec![0.0; points.samples.len()], Work::default());
        Self {
            coefficients,
            scale: 1.0,
            intercept,
            gap: 0.0,
            objective: 0.0,
            margin: f64::INFINITY,
            stop: Stop::Converged,
            work,
            state: None,
        }
    }

    /// The decision value at one of the points, to the accuracy of the descent.
    pub fn decision(&self, point: usize) -> f64 {
        self.state.as_ref().map_or(0.0, |state| state.outputs[point] / self.scale) + self.intercept
    }
}
