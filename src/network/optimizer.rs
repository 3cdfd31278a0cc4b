//! One step of gradient descent, with momentum (Polyak, Nesterov) or by Adam (Kingma and Ba 2015).

use crate::simd::prelude::*;
use crate::simd::{Real, Vector, lanes, load, splat, store};
use crate::vectorized;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Momentum { rate: f64, momentum: f64, nesterov: bool },
    Adam { rate: f64, beta_1: f64, beta_2: f64, epsilon: f64 },
}

/// A stretch of parameters, with the summed gradient and the optimiser's running averages.
pub struct State<'a, T> {
    pub weights: &'a mut [T],
    pub gradient: &'a mut [T],
    pub mean: &'a mut [T],
    pub square: &'a mut [T],
}

impl Rule {
    /// The rule for the `step`th update, counting from 1, with Adam's start-up bias corrected.
    pub fn at_step(mut self, step: u64) -> Self {
        if let Self::Adam { rate, beta_1, beta_2, .. } = &mut self {
            *rate *= (1.0 - beta_2.powf(step as f64)).sqrt() / (1.0 - beta_1.powf(step as f64));
        }
        self
    }

    /// Descends along `scale * (gradient + alpha * weights)` and zeroes the gradient, all in one pass.
    ///
    /// Only the first `penalised` values feel `alpha`. Returns the sum of their squares before the step.
    #[inline(never)]
    pub fn update<T: Real>(self, state: State<T>, scale: f64, alpha: f64, penalised: usize) -> f64 {
        vectorized!(|simd| {
            let (lanes, zero) = (lanes::<_, T>(simd), splat(simd, T::zero()));
            let (scale, alpha, mut squares) = (T::of(scale), splat(simd, T::of(alpha)), zero);
            macro_rules! each {
                (|$gradient:ident, $mean:ident, $square:pat_param| $step:expr) => {
                    let values =
                        state.weights.chunks_exact_mut(lanes).zip(state.gradient.chunks_exact_mut(lanes));
                    let averages =
                        state.mean.chunks_exact_mut(lanes).zip(state.square.chunks_exact_mut(lanes));
                    for (v, ((weights, sums), ($mean, $square))) in values.zip(averages).enumerate() {
                        let (weight, mut sum) = (load(simd, weights), load(simd, sums));
                        if v * lanes < penalised {
                            (sum, squares) = (T::fma(alpha, weight, sum), T::fma(weight, weight, squares));
                        }
                        let $gradient = sum * scale;
                        keep(simd, weight + $step, weights);
                        store(zero, sums);
                    }
                };
            }
            match self {
                Self::Momentum { rate, momentum, nesterov } => {
                    let (descent, momentum) = (T::of(-rate), splat(simd, T::of(momentum)));
                    each!(|gradient, mean, _| {
                        let push = gradient * descent;
                        let velocity = keep(simd, T::fma(momentum, load(simd, mean), push), mean);
                        if nesterov { T::fma(momentum, velocity, push) } else { velocity }
                    });
                }
                Self::Adam { rate, beta_1, beta_2, epsilon } => {
                    let (descent, epsilon) = (T::of(-rate), T::of(epsilon).max(T::min_positive_value()));
                    let (old_1, new_1) = (splat(simd, T::of(beta_1)), T::of(1.0 - beta_1));
                    let (old_2, new_2) = (splat(simd, T::of(beta_2)), T::of(1.0 - beta_2));
                    each!(|gradient, mean, square| {
                        let first = keep(simd, T::fma(old_1, load(simd, mean), gradient * new_1), mean);
                        let second = T::fma(old_2, load(simd, square), gradient * gradient * new_2);
                        keep(simd, second, square);
                        T::divide(first * descent, T::root(second) + epsilon)
                    });
                }
            }
            squares.reduce_sum().widen()
        })
    }
}

/// Stores and returns `value`. What has decayed close to the denormals, which are slow, is stored as zero.
#[inline(always)]
fn keep<S: Simd, T: Real>(simd: S, value: Vector<S, T>, out: &mut [T]) -> Vector<S, T> {
    let negligible = value.abs().simd_lt(splat(simd, T::min_positive_value() / T::epsilon()));
    store(negligible.select(splat(simd, T::zero()), value), out);
    value
}
