//! The rows of a regular table, below its header: one line each, all of one width.
//!
//! Anything else gives `None`, and is left to the caller's general reader, which also words the errors.

use std::collections::HashMap;

use super::number::parse_finite;
use super::parse::{count, cut_at_lines};
use crate::runtime::{Error, Job, Result, joined, reserved};

/// As many digits as this may be a code, which would lose its last ones as a number.
const CODE_DIGITS: usize = 16;

#[derive(Clone, Copy)]
pub struct Body<'a> {
    /// Lines end in `\n` alone.
    pub text: &'a str,
    /// An ASCII character. Spaces may repeat.
    pub delimiter: u8,
    pub width: usize,
    /// Rows that repeat the header are skipped, as are empty ones.
    pub header: &'a [String],
}

pub struct Numbers {
    /// The line of each row, from 0.
    pub lines: Vec<i64>,
    /// Row after row, with NaN for a missing cell.
    pub values: Vec<f64>,
    /// Whether every cell of a column is missing or a bare number. The other columns' values mean nothing.
    pub is_numeric: Vec<bool>,
}

/// A column's distinct cells, and the position of each row's cell among them.
pub type Words<'a> = (Vec<&'a str>, Vec<u32>);

impl<'a> Body<'a> {
    /// `mark` is the decimal mark, and `missing` the words for no value.
    pub fn numbers(self, job: Job, mark: u8, missing: &[String]) -> Result<Option<Numbers>> {
        let parts = job.map(self.pieces().into_iter(), |piece| {
            let n_lines = count_lines(piece);
            let (mut lines, mut values) = (reserved(n_lines)?, reserved(self.most_cells(piece, n_lines))?);
            let mut is_numeric = vec![true; self.width];
            let is_regular = self.for_each_row(piece, |line, cells| {
                lines.push(line as i64);
                values.extend(cells.iter().zip(&mut is_numeric).map(|(&cell, is_numeric)| {
                    let value = is_numeric.then(|| bare_number(cell.as_bytes(), mark)).flatten();
                    *is_numeric = *is_numeric && (value.is_some() || missing.iter().any(|word| word == cell));
                    value.unwrap_or(f64::NAN)
                }));
            });
            Ok(is_regular.map(|()| (n_lines - 1, Numbers { lines, values, is_numeric })))
        })?;
        let Some(mut parts) = parts.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let mut first = 0;
        for (breaks, part) in &mut parts {
            part.lines.iter_mut().for_each(|line| *line += first);
            first += *breaks as i64;
        }
        let parts = parts.iter().map(|(_, part)| part);
        Ok(Some(Numbers {
            lines: joined(parts.clone().map(|part| &part.lines))?,
            values: joined(parts.clone().map(|part| &part.values))?,
            is_numeric: (0..self.width).map(|at| parts.clone().all(|part| part.is_numeric[at])).collect(),
        }))
    }

    /// The cells of some columns, as text. `numbers` has found the table regular.
    pub fn words(self, job: Job, columns: &[usize]) -> Result<Vec<Words<'a>>> {
        let parts = job.map(self.pieces().into_iter(), |piece| {
            let mut kept = reserved(self.most_cells(piece, count_lines(piece)) / self.width * columns.len())?;
            self.for_each_row(piece, |_, cells| kept.extend(columns.iter().map(|&column| cells[column])));
            Ok(kept)
        })?;
        job.map(0..columns.len(), |column| {
            let n_rows = parts.iter().map(Vec::len).sum::<usize>() / columns.len();
            let (mut distinct, mut codes, mut known) = (reserved(n_rows)?, reserved(n_rows)?, HashMap::new());
            for &cell in parts.iter().flat_map(|part| part.iter().skip(column).step_by(columns.len())) {
                let bytes = known.len() * size_of::<(&str, u32)>();
                known.try_reserve(1).map_err(|_| Error::OutOfMemory { bytes })?;
                codes.push(*known.entry(cell).or_insert_with(|| {
                    distinct.push(cell);
                    distinct.len() as u32 - 1
                }));
            }
            Ok((distinct, codes))
        })
    }

    fn pieces(self) -> Vec<&'a str> {
        let mut rest = self.text;
        let lengths = cut_at_lines(self.text.as_bytes()).into_iter().map(<[u8]>::len);
        let next = |length| {
            let piece;
            (piece, rest) = rest.split_at(length);
            piece
        };
        lengths.map(next).collect()
    }

    /// Empty lines do not count for a row each, or a wide table would reserve far too much.
    fn most_cells(self, piece: &str, n_lines: usize) -> usize {
        (n_lines * self.width).min(piece.len() + 1)
    }

    fn for_each_row(self, piece: &'a str, mut visit: impl FnMut(usize, &[&'a str])) -> Option<()> {
        let mut cells = Vec::new();
        for (number, line) in piece.split('\n').enumerate() {
            self.split(line, &mut cells)?;
            let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
            if filled > 0 {
                let row = cells.get(..self.width).filter(|_| filled <= self.width)?;
                if row != self.header {
                    visit(number, row);
                }
            }
        }
        Some(())
    }

    /// Fails at a quoted cell that holds a quotation mark or a line break.
    fn split(self, line: &'a str, cells: &mut Vec<&'a str>) -> Option<()> {
        let mut rest = if self.delimiter == b' ' { line.trim_end_matches(' ') } else { line };
        cells.clear();
        loop {
            while let Some(trimmed) = rest.strip_prefix(' ') {
                rest = trimmed;
            }
            let (cell, after) = match rest.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => rest.split_at(position_of(self.delimiter, rest.as_bytes())),
            };
            let is_bare = |byte: Option<&u8>| byte.is_none_or(u8::is_ascii_graphic);
            let needs_no_trim = is_bare(cell.as_bytes().first()) && is_bare(cell.as_bytes().last());
            cells.push(if needs_no_trim { cell } else { cell.trim() });
            match after.as_bytes().first() {
                None => return Some(()),
                Some(&byte) => rest = (byte == self.delimiter).then(|| &after[1..])?,
            }
        }
    }
}

fn count_lines(piece: &str) -> usize {
    1 + count(b'\n', piece.as_bytes())
}

/// The length if the byte is absent. Most cells end within eight bytes, where `memchr` costs a third more.
#[inline]
fn position_of(wanted: u8, text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (groups, tail) = text.as_chunks();
    for (index, group) in groups.iter().enumerate() {
        let differences = u64::from_le_bytes(*group) ^ (ONES * u64::from(wanted));
        let zeros = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
        if zeros != 0 {
            return 8 * index + zeros.trailing_zeros() as usize / 8;
        }
    }
    8 * groups.len() + tail.iter().take_while(|&&byte| byte != wanted).count()
}

/// A finite number that has no separators of thousands, and does not look like a code such as 007.
#[inline]
fn bare_number(cell: &[u8], mark: u8) -> Option<f64> {
    let may_be_code = cell.len() >= CODE_DIGITS || (cell.len() > 1 && cell[0] == b'0');
    if may_be_code && cell.iter().all(u8::is_ascii_digit) {
        return None;
    }
    if mark == b'.' {
        return parse_finite(cell);
    }
    let mut space = [0; 32];
    let swapped = space.get_mut(..cell.len()).filter(|_| !cell.contains(&b'.'))?;
    for (slot, &byte) in swapped.iter_mut().zip(cell) {
        *slot = if byte == mark { b'.' } else { byte };
    }
    parse_finite(swapped)
}
