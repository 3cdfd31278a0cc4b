//! The classical rules for choosing a working set. They change the route, and not the solution.

use super::Variables;

/// Osuna's working set, and the violators that join each chunk.
const FIXED_SET: usize = 256;
const CHUNK: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Sets and levels sized to the problem.
    Auto,
    /// The maximal violating pair.
    Smo,
    /// All support vectors and the worst violators (Vapnik 1982).
    Chunking,
    /// A set of fixed size, into which violators are swapped (Osuna, Freund and Girosi 1997).
    Osuna,
    /// The ten variables of the steepest feasible direction (Joachims 1999).
    SvmLight,
}

impl Policy {
    /// How many times more rounds than usual may pass without progress, since small sets do little in each.
    pub(super) fn patience(self) -> usize {
        match self {
            Self::Auto | Self::Chunking => 1,
            Self::Osuna => 16,
            Self::Smo | Self::SvmLight => 2048,
        }
    }

    /// The next working set, unordered and perhaps with repeats.
    pub(super) fn select(self, variables: &Variables, mut last: Vec<u32>) -> Vec<u32> {
        let newcomers = match self {
            Self::Smo => return steepest(variables, 2),
            Self::Auto | Self::SvmLight => return steepest(variables, 10),
            Self::Chunking => {
                last = (0..variables.len() as u32).filter(|&v| variables.b[v as usize] != 0.0).collect();
                CHUNK
            }
            Self::Osuna => {
                last.retain(|&member| variables.is_free(member as usize));
                fastrand::Rng::with_seed(last.iter().map(|&v| u64::from(v)).sum()).shuffle(&mut last);
                last.truncate(FIXED_SET / 2);
                FIXED_SET - last.len()
            }
        };
        last.extend(steepest(variables, newcomers));
        last
    }
}

/// In each group, up to `size / 2` pairs: the largest g that rise with the least that fall, while they violate.
fn steepest(variables: &Variables, size: usize) -> Vec<u32> {
    let mut chosen = Vec::with_capacity(size);
    for group in variables.groups() {
        let [rising, falling] = [1.0, -1.0].map(|sign| {
            let (mut best, mut least) = (Vec::<(f64, u32)>::with_capacity(size), f64::NEG_INFINITY);
            for (variable, g) in group.clone().zip(&variables.g[group.clone()]) {
                if (sign * g > least) & (variables.room(variable, sign) > 0.0) {
                    best.insert(
                        best.partition_point(|other| other.0 >= sign * g),
                        (sign * g, variable as u32),
                    );
                    best.truncate(size / 2);
                    least = best.get(size / 2 - 1).map_or(least, |last| last.0);
                }
            }
            best
        });
        let pairs = rising.iter().zip(&falling).take_while(|(up, down)| up.0 + down.0 > 0.0);
        chosen.extend(pairs.flat_map(|(up, down)| [up.1, down.1]));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_set_holds_the_steepest_feasible_direction() {
        const LEN: usize = 7;
        let mut rng = fastrand::Rng::with_seed(0);
        for size in [2, 4, 6].repeat(20) {
            let variables = Variables {
                b: (0..LEN).map(|_| f64::from(rng.u8(0..3))).collect(),
                g: (0..LEN).map(|_| rng.f64()).collect(),
                lower: vec![0.0; LEN].into(),
                upper: vec![2.0; LEN].into(),
                split: LEN,
                ..Variables::default()
            };
            let slope = |code: i32| {
                let signs: Vec<f64> =
                    (0..LEN as u32).map(|v| f64::from(code / 3_i32.pow(v) % 3 - 1)).collect();
                let moving = || (0..LEN).filter(|&v| signs[v] != 0.0);
                let feasible = signs.iter().sum::<f64>() == 0.0
                    && moving().count() <= size
                    && moving().all(|v| variables.room(v, signs[v]) > 0.0);
                if feasible { moving().map(|v| signs[v] * variables.g[v]).sum() } else { 0.0 }
            };
            let best = (0..3_i32.pow(LEN as u32)).map(slope).fold(0.0, f64::max);
            let g = crate::kernel::gather(&variables.g, &steepest(&variables, size));
            assert!((g.chunks(2).map(|pair| pair[0] - pair[1]).sum::<f64>() - best).abs() < 1e-12);
        }
    }
}
