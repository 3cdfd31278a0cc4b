//! Reads the text in pieces that end at line breaks, each on its own thread.

use memchr::{memchr, memchr_iter, memchr2};

use super::number::{parse_digits, parse_finite};
use crate::runtime::{Error, Job, Result, joined, reserved};

pub const MAX_INDEX: u64 = 1 << 28;
const MAX_LINE_BYTES: usize = 1 << 27;
const PIECE_BYTES: usize = 1 << 17;

#[derive(Clone, Copy)]
pub struct Layout {
    /// Numbers before the pairs.
    pub leading: usize,
    /// The index of column 0.
    pub first_index: u32,
    /// The number that messages give to the first line.
    pub first_line: usize,
}

/// The rows in CSR form, with sorted and distinct features.
#[derive(Debug, Default, PartialEq)]
pub struct Table {
    /// Row after row.
    pub leading: Vec<f64>,
    pub starts: Vec<i64>,
    pub features: Vec<i32>,
    pub values: Vec<f64>,
    /// The `qid` of each row that has one.
    pub queries: Vec<i64>,
    /// One more than the last column that is named.
    pub width: usize,
}

type Fault = String;

/// Fails at the first bad line, which it names.
pub fn parse(job: Job, text: &[u8], layout: Layout) -> Result<Table> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let parsed = job.map(cut_at_lines(text).into_iter(), |piece| {
        Ok(parse_piece(piece, layout, Table::room_for(piece, layout)?))
    })?;
    let (mut line, mut tables) = (layout.first_line, Vec::new());
    for (lines, table) in parsed {
        line += lines;
        tables.push(table.map_err(|fault| Error::Invalid(format!("line {line}: {fault}")))?);
    }
    join(tables)
}

pub(super) fn cut_at_lines(mut text: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let tail = text.get(PIECE_BYTES..).unwrap_or_default();
        let end = memchr(b'\n', tail).map_or(text.len(), |end| PIECE_BYTES + end + 1);
        pieces.extend(text.split_off(..end));
    }
    pieces
}

/// Also counts the lines before the end or the fault. Here `starts` lacks its leading zero.
fn parse_piece(
    mut text: &[u8],
    layout: Layout,
    mut table: Table,
) -> (usize, std::result::Result<Table, Fault>) {
    let mut lines = 0;
    while !text.is_empty() {
        let end = memchr2(b'\n', b'\r', text).unwrap_or(text.len());
        if let Err(fault) = table.push_line(&text[..end], layout) {
            return (lines, Err(fault));
        }
        let rest = &text[end..];
        text = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
        lines += 1;
    }
    (lines, Ok(table))
}

pub(super) fn count(wanted: u8, text: &[u8]) -> usize {
    memchr_iter(wanted, text).count()
}

fn join(tables: Vec<Table>) -> Result<Table> {
    let samples = tables.iter().map(|table| table.starts.len()).sum::<usize>();
    let mut all = Table {
        leading: joined(tables.iter().map(|table| &table.leading))?,
        starts: reserved(samples + 1)?,
        features: joined(tables.iter().map(|table| &table.features))?,
        values: joined(tables.iter().map(|table| &table.values))?,
        queries: joined(tables.iter().map(|table| &table.queries))?,
        width: tables.iter().map(|table| table.width).max().unwrap_or(0),
    };
    all.starts.push(0);
    for table in tables {
        let first = all.starts[all.starts.len() - 1];
        all.starts.extend(table.starts.iter().map(|end| first + end));
    }
    Ok(all)
}

impl Table {
    /// An empty table that the text cannot outgrow, since growing would abort if memory ran out.
    fn room_for(text: &[u8], layout: Layout) -> Result<Self> {
        let (pairs, lines) = (count(b':', text), 1 + count(b'\n', text) + count(b'\r', text));
        Ok(Self {
            leading: reserved(lines.saturating_mul(layout.leading).min(text.len()))?,
            starts: reserved(lines)?,
            features: reserved(pairs)?,
            values: reserved(pairs)?,
            queries: reserved(count(b'q', text))?,
            width: 0,
        })
    }

    fn push_line(&mut self, line: &[u8], layout: Layout) -> std::result::Result<(), Fault> {
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("it is longer than the limit of {MAX_LINE_BYTES} bytes"));
        }
        let words =
            line[..memchr(b'#', line).unwrap_or(line.len())].split(|&byte| byte == b' ' || byte == b'\t');
        let mut words = words.filter(|word| !word.is_empty()).peekable();
        if words.peek().is_none() {
            return Ok(());
        }
        for _ in 0..layout.leading {
            let word = words.next().ok_or_else(|| format!("expected {} coefficients", layout.leading))?;
            self.leading.push(parse_finite(word).ok_or_else(|| unexpected("a finite number first", word))?);
        }
        if let Some(word) = words.next_if(|word| word.starts_with(b"qid:")) {
            let query = str::from_utf8(&word[4..]).ok().and_then(|digits| digits.parse().ok());
            self.queries.push(query.ok_or_else(|| unexpected("qid:integer", word))?);
        }
        let start = self.features.len();
        for word in words {
            let (index, value) = parse_pair(word).ok_or_else(|| unexpected("index:finite number", word))?;
            if index > MAX_INDEX {
                return Err(format!("index {index} is above the limit of {MAX_INDEX}"));
            }
            let Some(feature) = index.checked_sub(layout.first_index.into()) else {
                return Err(format!("found index {index}, but indices start at {}", layout.first_index));
            };
            self.features.push(feature as i32);
            self.values.push(value);
        }
        if let Some(feature) = sort_row(&mut self.features[start..], &mut self.values[start..]) {
            return Err(format!("index {} appears twice", feature as u32 + layout.first_index));
        }
        self.width = self.width.max(self.features.last().map_or(0, |&last| last as usize + 1));
        self.starts.push(self.features.len() as i64);
        Ok(())
    }
}

#[inline]
fn parse_pair(word: &[u8]) -> Option<(u64, f64)> {
    let colon = word.iter().position(|&byte| byte == b':')?;
    Some((parse_digits(&word[..colon])?, parse_finite(&word[colon + 1..])?))
}

/// Returns a feature that is repeated, if there is one.
fn sort_row(features: &mut [i32], values: &mut [f64]) -> Option<i32> {
    if features.is_sorted_by(|a, b| a < b) {
        return None;
    }
    let mut pairs: Vec<(i32, f64)> = features.iter().copied().zip(values.iter().copied()).collect();
    pairs.sort_unstable_by_key(|pair| pair.0);
    for ((feature, value), pair) in features.iter_mut().zip(values).zip(pairs) {
        (*feature, *value) = pair;
    }
    features.array_windows().find_map(|&[feature, next]| (feature == next).then_some(feature))
}

#[cold]
fn unexpected(expected: &str, word: &[u8]) -> Fault {
    let shown = &word[..word.len().min(40)];
    if shown.contains(&0) {
        return "this is not plain text: the file may be compressed, or saved as UTF-16".into();
    }
    format!("expected {expected}, but found {:?}", String::from_utf8_lossy(shown))
}
