//! Writes rows as text, a block per thread.

use ndarray::ArrayView2;

use super::MAX_INDEX;
use super::number::{write_digits, write_number};
use crate::ensure;
use crate::matrix::{Row, Samples};
use crate::runtime::{Job, Result, grow};

/// No index, colon, number and space take more.
const WORD_BYTES: usize = 40;

#[derive(Clone, Copy)]
pub struct Style {
    /// The index of column 0.
    pub first_index: u32,
    /// Whether to write what `svm-scale` does: 17 digits for the label, 6 for the values and a closing space.
    /// Otherwise every number has the fewest digits that read back exactly.
    pub as_svm_scale: bool,
}

/// In blocks, one line per sample, without its zeros. `queries` has a `qid` for each, or is empty.
pub fn write(
    job: Job,
    leading: ArrayView2<f64>,
    queries: &[i64],
    samples: Samples,
    style: Style,
) -> Result<Vec<Vec<u8>>> {
    let n = samples.n_rows();
    ensure!(leading.nrows() == n, "X has {n} samples, but y has {}", leading.nrows());
    ensure!(queries.is_empty() || queries.len() == n, "X has {n} samples, but qid has {}", queries.len());
    ensure!(
        leading.ncols() > 0 && leading.iter().all(|y| y.is_finite()),
        "Input y must hold finite numbers."
    );
    let first_index = u64::from(style.first_index);
    ensure!(
        samples.n_features() as u64 + first_index <= MAX_INDEX + 1,
        "the limit on an index is {MAX_INDEX}"
    );
    samples.check_below(job, "X", f64::INFINITY)?;
    let (leading_digits, digits) = style.as_svm_scale.then_some((17, 6)).unzip();
    job.map(samples.blocks(), |rows| {
        let mut out = Vec::new();
        for row in rows {
            grow(&mut out, WORD_BYTES * (leading.ncols() + 1 + stored(samples.row(row))))?;
            for &number in leading.row(row) {
                write_number(&mut out, number, leading_digits);
                out.push(b' ');
            }
            if let Some(query) = queries.get(row) {
                out.extend(format!("qid:{query} ").bytes());
            }
            samples.row(row).for_each_nonzero(|feature, value| {
                write_digits(&mut out, feature as u64 + first_index);
                out.push(b':');
                write_number(&mut out, value, digits);
                out.push(b' ');
            });
            if !style.as_svm_scale {
                out.pop();
            }
            out.push(b'\n');
        }
        Ok(out)
    })
}

fn stored(row: Row) -> usize {
    match row {
        Row::Dense32(values) | Row::Sparse32(_, values) => values.len(),
        Row::Dense64(values) | Row::Sparse64(_, values) => values.len(),
    }
}
