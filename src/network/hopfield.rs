//! Recall in a Hopfield network (1982): one unit at a time takes the sign of its field.
//!
//! With symmetric couplings and a zero diagonal every flip lowers the energy, so recall ends. Whole
//! numbers keep the sums exact, and a field of zero leaves its unit as it is.

use super::algebra::add_multiples;
use crate::runtime::{Job, Result};
use crate::{ensure, vectorized};

/// Few recalls take so long, and looking at the couplings then costs little more.
const SLOW_SWEEPS: u64 = 200;

/// Brings each row of `states`, of +1 and -1, to a fixed point. `fields` holds `states` times `couplings`.
pub fn settle(
    job: Job,
    couplings: &[f64],
    order: &[i64],
    states: &mut [f64],
    fields: &mut [f64],
) -> Result<()> {
    let width = order.len();
    let valid =
        width > 0 && couplings.len() == width * width && order.iter().all(|&unit| (unit as usize) < width);
    ensure!(
        valid && states.len() == fields.len() && states.len().is_multiple_of(width),
        "the states do not fit the network"
    );
    job.for_each(states.chunks_mut(width).zip(fields.chunks_mut(width)), |(state, fields)| {
        for sweep in 1_u64.. {
            let mut flipped = false;
            vectorized!(|simd| for unit in order.iter().map(|&unit| unit as usize) {
                if state[unit] * fields[unit] < 0.0 {
                    (state[unit], flipped) = (-state[unit], true);
                    add_multiples(simd, [(2.0 * state[unit], &couplings[unit * width..])], fields);
                }
            });
            if !flipped {
                break;
            }
            ensure!(
                sweep != SLOW_SWEEPS || lowers_the_energy(couplings, width),
                "Recall does not settle: the couplings must be symmetric, with a zero diagonal."
            );
            job.check()?;
        }
        Ok(())
    })
}

fn lowers_the_energy(couplings: &[f64], width: usize) -> bool {
    let at = |row: usize, column: usize| couplings[row * width + column];
    (0..width).all(|row| at(row, row) == 0.0 && (0..row).all(|column| at(row, column) == at(column, row)))
}
