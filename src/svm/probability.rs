//! Class probabilities: a sigmoid for each pair (Platt 1999), and their coupling (Wu, Lin and Weng 2004).

use super::pairs;

/// A pair's probability stays this far from 0 and 1, as in LIBSVM.
const LEAST: f64 = 1e-7;

/// P(first class | decision value f) = 1 / (1 + exp(a f + b))
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sigmoid {
    pub a: f64,
    pub b: f64,
}

impl Sigmoid {
    /// For a constant decision value of 1 or -1, where one class has no weight.
    pub const CERTAIN: Self = Self { a: -40.0, b: 0.0 };

    /// Fits held-out decision values by Newton's method, with Platt's softened targets.
    pub fn fit(first: &[f64], second: &[f64]) -> Self {
        let (n_first, n_second) = (first.len() as f64, second.len() as f64);
        let classes = [(first, (n_first + 1.0) / (n_first + 2.0)), (second, 1.0 / (n_second + 2.0))];
        // The loss, its gradient and its Hessian.
        let evaluate = |Self { a, b }: Self| {
            let mut sums = [0.0, 0.0, 0.0, 1e-12, 0.0, 1e-12];
            for (&f, target) in
                classes.iter().flat_map(|&(values, target)| values.iter().map(move |f| (f, target)))
            {
                let z = a * f + b;
                let small = (-z.abs()).exp();
                let p = if z >= 0.0 { small } else { 1.0 } / (1.0 + small);
                let (slope, curvature) = (target - p, p * (1.0 - p));
                let loss = target * z + (-z).max(0.0) + small.ln_1p();
                let terms = [loss, slope * f, slope, curvature * f * f, curvature * f, curvature];
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            sums
        };
        let mut best = Self { a: 0.0, b: ((n_second + 1.0) / (n_first + 1.0)).ln() };
        let mut sums = evaluate(best);
        for _ in 0..100 {
            let [loss, ga, gb, haa, hab, hbb] = sums;
            let determinant = haa * hbb - hab * hab;
            let (da, db) = ((hab * gb - hbb * ga) / determinant, (hab * ga - haa * gb) / determinant);
            let decrease = -(ga * da + gb * db);
            let lengths =
                (0..34).map(|halvings| 0.5_f64.powi(halvings)).take_while(|_| decrease > 1e-12 * loss);
            let accepted = lengths.into_iter().find_map(|length| {
                let trial = Self { a: best.a + length * da, b: best.b + length * db };
                Some((trial, evaluate(trial))).filter(|(_, sums)| sums[0] < loss - 1e-4 * length * decrease)
            });
            let Some(accepted) = accepted else { break };
            (best, sums) = accepted;
        }
        best
    }

    fn probability(self, decision: f64) -> f64 {
        (1.0 + (self.a * decision + self.b).exp()).recip().clamp(LEAST, 1.0 - LEAST)
    }
}

/// The p that sums to 1 and minimises the sum of (r_ji p_i - r_ij p_j)^2, for pairwise probabilities r.
///
/// With that sum written p'Qp, the answer is proportional to the solution of (Q + 11') p = 1.
pub fn couple(sigmoids: &[Sigmoid], decisions: &[f64], scratch: &mut Vec<f64>, p: &mut [f64]) {
    let k = p.len();
    scratch.clear();
    scratch.resize(k * k, 1.0);
    for (((i, j), sigmoid), &decision) in pairs(k).zip(sigmoids).zip(decisions) {
        let r = sigmoid.probability(decision);
        scratch[i * k + i] += (1.0 - r) * (1.0 - r);
        scratch[j * k + j] += r * r;
        scratch[i * k + j] -= r * (1.0 - r);
        if *sigmoid == Sigmoid::CERTAIN {
            // Otherwise a class without weight would take up the disagreement among the others.
            scratch[(k + 1) * if decision > 0.0 { j } else { i }] += f64::EPSILON.recip();
        }
    }
    // Gaussian elimination on the upper triangle: the matrix is positive definite.
    p.fill(1.0);
    for i in 0..k {
        let (done, rest) = scratch.split_at_mut((i + 1) * k);
        let pivot_row = &done[i * k..];
        for (j, row) in (i + 1..).zip(rest.chunks_exact_mut(k)) {
            let factor = pivot_row[j] / pivot_row[i];
            row[j..].iter_mut().zip(&pivot_row[j..]).for_each(|(value, pivot)| *value -= factor * pivot);
            p[j] -= factor * p[i];
        }
    }
    for i in (0..k).rev() {
        let known: f64 = scratch[i * k..][i + 1..k].iter().zip(&p[i + 1..]).map(|(value, p)| value * p).sum();
        p[i] = (p[i] - known) / scratch[i * k + i];
    }
    // Rounding can leave a hopeless class just below zero.
    p.iter_mut().for_each(|p| *p = p.max(f64::EPSILON));
    let total: f64 = p.iter().sum();
    p.iter_mut().for_each(|p| *p /= total);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consistent_pairs_give_back_their_probabilities() {
        for truth in [vec![0.3_f64, 0.7], vec![0.5, 0.05, 0.25, 0.2]] {
            let decisions: Vec<f64> = pairs(truth.len()).map(|(i, j)| (truth[i] / truth[j]).ln()).collect();
            let mut found = vec![0.0; truth.len()];
            couple(
                &vec![Sigmoid { a: -1.0, b: 0.0 }; decisions.len()],
                &decisions,
                &mut Vec::new(),
                &mut found,
            );
            assert!(
                found.iter().zip(&truth).all(|(found, truth)| (found - truth).abs() < 1e-12),
                "{found:?}"
            );
        }
    }

    #[test]
    fn two_distinct_values_are_fitted_to_the_softened_targets() {
        let sigmoid = Sigmoid::fit(&[2.0; 8], &[-1.0; 3]);
        assert!(
            (sigmoid.probability(2.0) - 0.9).abs() < 1e-6 && (sigmoid.probability(-1.0) - 0.2).abs() < 1e-6
        );
    }
}
