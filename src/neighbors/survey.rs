//! What a few rows tell about where the values lie, which places a code's grid.

use super::metric::{Metric, Space};
use super::ruler::unit_factor;
use crate::vectorized;

/// The most rows that are looked at to place the window.
const SURVEYED: usize = 512;

/// As `clamp`, in a form that is vectorised and lets no NaN through.
#[inline(always)]
pub fn clip(value: f64, low: f64, high: f64) -> f64 {
    let value = if value > low { value } else { low };
    if value < high { value } else { high }
}

/// Visits `count` rows spread over the samples, each with the factor that the metric scales it by.
pub fn survey(Space { metric, samples, .. }: Space, count: usize, mut visit: impl FnMut(&[f64], f64)) {
    let (mut scratch, count) = (vec![0.0; samples.n_features()], count.min(samples.n_rows()));
    for index in 0..count {
        let values = samples.row(index * samples.n_rows() / count).to_dense(&mut scratch);
        visit(values, if metric == Metric::Cosine { unit_factor(values) } else { 1.0 });
    }
}

/// Writes where each feature's window starts, and returns the width that all of them share.
///
/// Each feature's least and greatest value are left out, so that one outlier does not coarsen the grid.
pub fn window(space: Space, stretches: &[f64], starts: &mut [f64]) -> f64 {
    let n_features = starts.len();
    let [mut least, mut low] = [(); 2].map(|()| vec![f64::MAX; n_features]);
    let [mut greatest, mut high] = [(); 2].map(|()| vec![f64::MIN; n_features]);
    survey(space, SURVEYED.min(space.samples.n_rows() / 8 + 32), |values, factor| {
        let (lows, highs) = (least.iter_mut().zip(&mut low), greatest.iter_mut().zip(&mut high));
        vectorized!(
            |_| for ((value, (least, low)), (greatest, high)) in values.iter().zip(lows).zip(highs) {
                let value = value * factor;
                (*low, *high) = (clip(value, *least, *low), -clip(-value, -*greatest, -*high));
                (*least, *greatest) = (least.min(value), greatest.max(value));
            }
        );
    });
    let widest = |low: &[f64], high: &[f64]| {
        low.iter().zip(high).zip(stretches).map(|((a, b), stretch)| (b - a) * stretch).fold(0.0, f64::max)
    };
    let trimmed = widest(&low, &high);
    let width = clip(if trimmed > 0.0 { trimmed } else { widest(&least, &greatest) }, 1e-100, 1e100);
    for (feature, start) in starts.iter_mut().enumerate() {
        // A least value that recurs is a floor, such as zero, and should be coded exactly.
        let is_floor = least[feature] == low[feature] || space.samples.n_rows() < 3;
        let middle = low[feature] / 2.0 + high[feature] / 2.0;
        *start = if is_floor { least[feature] } else { middle - width / 2.0 / stretches[feature] };
    }
    width
}

/// Rough medians: floats are most precise near the origin.
pub fn medians(space: Space, medians: &mut [f64]) {
    const COUNT: usize = 15;
    let (mut columns, mut count) = (vec![[0.0; COUNT]; medians.len()], 0);
    survey(space, COUNT, |values, factor| {
        columns.iter_mut().zip(values).for_each(|(column, value)| column[count] = value * factor);
        count += 1;
    });
    for (median, column) in medians.iter_mut().zip(&mut columns) {
        *median = *column[..count].select_nth_unstable_by(count / 2, f64::total_cmp).1;
    }
}
