//! Momentum from one sweep over the free variables to the next (Nesterov 1983; O'Donoghue and Candes 2015).
//!
//! Where far more variables are free than a working set holds, sweep after sweep moves b the same way. g is
//! linear in b, so going on along the last sweep costs kernel rows only for the variables that meet a bound.

use std::ops::Range;

use super::Variables;
use super::level::Change;

/// Rounding errors in g grow by up to 1 / (1 - share).
const LARGEST_SHARE: f64 = 0.9;

#[derive(Default)]
pub struct Momentum {
    /// b and g at the end of the last sweep.
    last: Option<[Vec<f64>; 2]>,
    /// Sweeps since the momentum last overshot.
    sweeps: u32,
    /// Members of working sets since the last sweep ended.
    pub visits: usize,
}

impl Momentum {
    /// Ends a sweep, and moves b and g on by a share of it. Returns what that gains, and the change that then
    /// brings b back within its bounds.
    pub fn push(&mut self, variables: &mut Variables) -> Option<(f64, Change)> {
        self.visits = 0;
        let [b, g] = self.last.replace([variables.b.clone(), variables.g.clone()])?;
        let (mut slope, mut curvature) = (0.0, 0.0);
        for v in 0..variables.len() {
            slope += (variables.b[v] - b[v]) * variables.g[v];
            curvature += (variables.b[v] - b[v]) * (g[v] - variables.g[v]);
        }
        self.sweeps += 1;
        let share = (f64::from(self.sweeps) / f64::from(self.sweeps + 2)).min(LARGEST_SHARE);
        let gain = share * (slope - share * curvature / 2.0);
        // The step may lose some of what the sweep gained, since the next sweep soon wins that back.
        if !(slope + curvature / 2.0 + gain > 0.0) {
            self.sweeps = 0;
            return None;
        }
        for v in 0..variables.len() {
            variables.b[v] += share * (variables.b[v] - b[v]);
            variables.g[v] += share * (variables.g[v] - g[v]);
        }
        let [before, _] = self.last.as_ref()?;
        Some((
            gain,
            variables.groups().into_iter().flat_map(|group| repair(variables, before, group)).unzip(),
        ))
    }
}

/// Puts a group's strays on their bounds, and keeps its sum by taking other variables back to where they were.
fn repair(variables: &Variables, before: &[f64], group: Range<usize>) -> Vec<(u32, f64)> {
    let clipped = |v: usize| variables.b[v].clamp(variables.lower[v], variables.upper[v]);
    let mut missing: f64 = group.clone().map(|v| variables.b[v] - clipped(v)).sum();
    let repaired = group.map(|v| {
        let back = before[v] - clipped(v);
        let (taken, value) = match back / missing {
            ratio if !(ratio > 0.0) => (0.0, clipped(v)),
            ratio if ratio <= 1.0 => (back, before[v]),
            _ => (missing, clipped(v) + missing),
        };
        missing -= taken;
        (v as u32, value)
    });
    repaired.filter(|&(v, value)| value != variables.b[v as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 40;

    /// g = p - K b and the objective, with p = 100 `target` and a tridiagonal K.
    fn naive(b: &[f64], target: &[f64]) -> (Vec<f64>, f64) {
        let g = Vec::from_iter((0..LEN).map(|v| {
            let near = |other: usize| b.get(other).unwrap_or(&0.0);
            100.0 * target[v] - (2.0 * b[v] + near(v.wrapping_sub(1)) + near(v + 1))
        }));
        let objective = (0..LEN).map(|v| -b[v] * g[v].midpoint(100.0 * target[v])).sum();
        (g, objective)
    }

    #[test]
    fn a_push_keeps_g_true_and_its_repair_keeps_bounds_and_sums() {
        let mut rng = fastrand::Rng::with_seed(0);
        for split in [LEN, 17, 2].repeat(30) {
            let start = Vec::from_iter((0..LEN).map(|_| rng.f64().mul_add(1.4, -0.2).clamp(0.0, 1.0)));
            let mut end = start.clone();
            rng.shuffle(&mut end[..split]);
            rng.shuffle(&mut end[split..]);
            let step = Vec::from_iter(end.iter().zip(&start).map(|(end, start)| end - start));
            let (lower, upper) = (vec![0.0; LEN].into(), vec![1.0; LEN].into());
            let whole = Variables { lower, upper, split, ..Variables::default() };
            let at = |b: &[f64]| whole.at(b.to_vec(), naive(b, &step).0);
            let (mut momentum, mut variables) = (Momentum::default(), at(&end));
            assert!(momentum.push(&mut at(&start)).is_none());
            let (gain, (members, values)) = momentum.push(&mut variables).unwrap();
            let (g, objective) = naive(&variables.b, &step);
            assert!(g.iter().zip(&variables.g).all(|(naive, g)| (naive - g).abs() < 1e-12));
            assert!((naive(&end, &step).1 - objective - gain).abs() < 1e-9 && !members.is_empty());
            members.iter().zip(values).for_each(|(&member, value)| variables.b[member as usize] = value);
            assert!(variables.b.iter().all(|b| (0.0..=1.0).contains(b)));
            for group in variables.groups() {
                assert!(group.map(|v| variables.b[v] - start[v]).sum::<f64>().abs() < 1e-12);
            }
            // Going back loses ground, and earns no push.
            assert!(momentum.push(&mut at(&start)).is_none());
        }
    }
}
