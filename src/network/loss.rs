//! The error of one sample's outputs, and its derivative in the output units' sums.

use super::Activation;
use super::algebra::write_row;
use crate::matrix::Samples;
use crate::simd::Real;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Half the sum of squared errors, on identity or logistic outputs.
    Squared,
    /// Cross-entropy, on softmax or logistic outputs.
    Log,
    /// Half the Poisson deviance, on exponential outputs.
    Poisson,
}

#[derive(Clone, Copy)]
pub enum Targets<'a> {
    /// The one output that should be 1.
    Labels(&'a [i64]),
    Values(Samples<'a>),
}

impl Loss {
    /// Returns the loss of `sample`, and writes `weight` times its derivatives to `deltas`.
    #[inline(always)]
    pub fn compare<T: Real>(
        self,
        unit: Activation,
        outputs: &[T],
        (targets, sample): (Targets, usize),
        weight: T,
        deltas: &mut [T],
    ) -> f64 {
        let clip = |probability: T| num_traits::clamp(probability, T::epsilon(), T::one() - T::epsilon());
        match targets {
            Targets::Labels(labels) if unit == Activation::Softmax => {
                let label = labels[sample] as usize;
                for (delta, &output) in deltas.iter_mut().zip(outputs) {
                    *delta = output * weight;
                }
                deltas[label] = (outputs[label] - T::one()) * weight;
                return -clip(outputs[label]).ln().widen();
            }
            Targets::Labels(labels) => {
                deltas.fill(T::zero());
                deltas[labels[sample] as usize] = T::one();
            }
            Targets::Values(values) => write_row(values.row(sample), deltas),
        }
        // Likelihoods are multiplied while they safely can be, which saves most logarithms.
        let (mut loss, mut likelihood) = (0.0, 1.0);
        for (delta, &output) in deltas.iter_mut().zip(outputs) {
            let (target, error) = (*delta, output - *delta);
            *delta = error * weight;
            match self {
                Self::Squared => {
                    loss += 0.5 * error.widen().powi(2);
                    if unit == Activation::Logistic {
                        *delta = *delta * output * (T::one() - output);
                    }
                }
                Self::Log => {
                    likelihood *= (T::one() - target - clip(output)).abs().widen();
                    if likelihood < 1e-200 {
                        (loss, likelihood) = (loss - likelihood.ln(), 1.0);
                    }
                }
                Self::Poisson if target == T::zero() => loss += output.widen(),
                Self::Poisson => loss += (target * (target / output).ln() + error).widen(),
            }
        }
        if self == Self::Log { loss - likelihood.ln() } else { loss }
    }
}
