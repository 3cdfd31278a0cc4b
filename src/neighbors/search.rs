//! One search: hands blocks of queries to an engine on all threads, and gathers the answers.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::copies::Copies;
use super::found::Found;
use super::inverted::Inverted;
use super::metric::{Metric, Space};
use super::ruler::Ruler;
use super::scan::{Block, Scan};
use super::tree::Tree;
use crate::ensure;
use crate::matrix::{Row, Samples};
use crate::runtime::{Job, Progress, Result, grow, reserved};
use crate::simd::Real;
use crate::simd::tile::ROWS;

/// Bytes that a search for an unknown number of neighbours leaves free.
const HEADROOM: usize = 4 << 20;

pub(super) enum Engine<'a> {
    /// Measures every row.
    Direct(Space<'a>),
    Scan(Scan<'a>),
    Tree(&'a Tree, Space<'a>),
    Inverted(&'a Inverted, Space<'a>),
    /// Each query is a row of distances.
    Given,
}

pub struct Search<'a> {
    engine: Engine<'a>,
    queries: Samples<'a>,
    n_rows: usize,
    own_rows: Option<usize>,
    copies: Option<&'a Copies>,
}

/// The neighbours of consecutive queries, end to end.
#[derive(Default)]
pub struct Lists {
    pub counts: Vec<i64>,
    pub distances: Vec<f64>,
    pub rows: Vec<i64>,
}

/// A thread takes `step` queries at a time, and gives them to the engine `batch` at a time.
struct Blocks {
    step: usize,
    batch: usize,
    in_order: bool,
}

impl<'a> Search<'a> {
    pub(super) fn new(engine: Engine<'a>, queries: Samples<'a>, n_rows: usize) -> Self {
        Self { engine, queries, n_rows, own_rows: None, copies: None }
    }

    /// The engine's rows stand for their copies, of which there are `n_rows` in all.
    pub(super) fn with_copies(self, copies: &'a Copies, n_rows: usize) -> Self {
        Self { copies: Some(copies), n_rows, ..self }
    }

    /// Chooses among given distances. In a sparse matrix only stored entries count. NaN counts as infinity.
    pub fn among(distances: Samples<'a>) -> Self {
        Self::new(Engine::Given, distances, distances.n_features())
    }

    /// If `first` is given, query `i` is row `first + i` of the samples, and is not its own neighbour.
    pub fn with_own_rows(self, first: Option<usize>) -> Self {
        Self { own_rows: first, ..self }
    }

    /// Writes the `k` nearest rows of each query, in order of distance and row.
    pub fn nearest(&self, job: Job, k: usize, distances: &mut [f64], rows: &mut [i64]) -> Result<()> {
        let wanted = k.saturating_add(self.own_rows.is_some().into());
        ensure!(k > 0 && wanted <= self.n_rows, "cannot find {k} neighbors among {} samples", self.n_rows);
        // Near queries read the same leaves, so a long block in the tree's order is kinder to the cache.
        let (batch, n_queries) = (self.batch_len(wanted), self.queries.n_rows());
        let is_tree = matches!(self.engine, Engine::Tree(..));
        let longest = if is_tree { (n_queries / (4 * job.threads())).clamp(batch, 1 << 15) } else { batch };
        let step = self.block_len(job, longest);
        let outputs = distances.chunks_mut(step * k).zip(rows.chunks_mut(step * k));
        let allows_infinity =
            matches!(self.engine, Engine::Given | Engine::Direct(Space { metric: Metric::NanEuclidean, .. }));
        let start = |_, found: &mut Found| found.reset(Some(wanted), f64::INFINITY);
        self.run(
            job,
            Blocks { step, batch, in_order: false },
            outputs,
            start,
            |(distances, rows), slot, query, found| {
                let (stored, distances) = (found.len(), &mut distances[slot * k..][..k]);
                let outputs = distances.iter_mut().zip(&mut rows[slot * k..]);
                outputs.zip(self.answer(query, found, true)?).for_each(|((a, b), entry)| (*a, *b) = entry);
                ensure!(
                    allows_infinity || (stored >= wanted && distances[k - 1].is_finite()),
                    "The distances overflow. Scale the features."
                );
                ensure!(
                    stored >= wanted,
                    "{wanted} neighbors per samples are required, but some samples have only {stored}"
                );
                Ok(())
            },
        )
    }

    /// The rows within each query's radius, or within one radius for all, in blocks of queries.
    pub fn within(&self, job: Job, radii: &[f64], by_distance: bool) -> Result<Vec<Lists>> {
        let n_queries = self.queries.n_rows();
        ensure!(
            [1, n_queries].contains(&radii.len()),
            "there are {} radii for {n_queries} queries",
            radii.len()
        );
        ensure!(radii.iter().all(|&radius| radius >= 0.0), "the radius must be a non-negative number");
        let batch = self.batch_len(1);
        let step = self.block_len(job, batch.max(8 * ROWS));
        let mut blocks = job.collect(n_queries.div_ceil(step), |_| Lists::default())?;
        let held = AtomicUsize::new(0);
        let start = |query: usize, found: &mut Found| found.reset(None, radii[query % radii.len()]);
        self.run(
            job,
            Blocks { step, batch, in_order: true },
            blocks.iter_mut(),
            start,
            |lists, slot, query, found| {
                let before = lists.rows.len();
                grow(&mut lists.distances, found.len()).and(grow(&mut lists.rows, found.len()))?;
                for (distance, row) in self.answer(query, found, by_distance)? {
                    lists.distances.push(distance);
                    lists.rows.push(row);
                }
                lists.counts.push((lists.rows.len() - before) as i64);
                if slot + 1 == step {
                    // The lists use memory up bit by bit, and must leave some for the allocations that cannot fail.
                    let bytes = 16 * lists.rows.capacity() + 8 * lists.counts.capacity();
                    if held.fetch_add(bytes, Relaxed) % (HEADROOM / 8) + bytes >= HEADROOM / 8 {
                        black_box(reserved::<u8>(HEADROOM + bytes)?);
                    }
                }
                Ok(())
            },
        )?;
        Ok(blocks)
    }

    fn answer(
        &self,
        query: usize,
        found: &mut Found,
        by_distance: bool,
    ) -> Result<impl Iterator<Item = (f64, i64)>> {
        let own = self.own_rows.map(|first| first + query);
        let others = found.finish(by_distance)?.filter(move |entry| Some(entry.1) != own);
        Ok(others.map(|(distance, row)| (distance, row as i64)))
    }

    /// Even blocks of at most `longest` queries, as many for each thread.
    fn block_len(&self, job: Job, longest: usize) -> usize {
        let n_queries = self.queries.n_rows().max(1);
        let len = n_queries.div_ceil(n_queries.div_ceil(longest).next_multiple_of(job.threads()));
        if len > 2 * ROWS { len.next_multiple_of(ROWS) } else { len }
    }

    /// How many queries the engine takes at once. They are few when each holds a long list.
    fn batch_len(&self, wanted: usize) -> usize {
        let longest = match &self.engine {
            Engine::Scan(scan) => scan.block_len(),
            Engine::Direct(_) | Engine::Inverted(..) => 16 * ROWS,
            _ => 2 * ROWS,
        };
        longest.min((1 << 16) / wanted + 1).next_multiple_of(ROWS)
    }

    /// Calls `start(query, found)`, searches, and calls `finish(block's output, slot, query, found)`.
    fn run<Output>(
        &self,
        job: Job,
        Blocks { step, batch, in_order }: Blocks,
        outputs: impl Iterator<Item = Output> + Send,
        start: impl Fn(usize, &mut Found) + Sync,
        finish: impl Fn(&mut Output, usize, usize, &mut Found) -> Result<()> + Sync,
    ) -> Result<()> {
        let (n_queries, done) = (self.queries.n_rows(), AtomicUsize::new(0));
        let scratch = <(Vec<Found>, Block, Found)>::default;
        job.for_each_with(outputs.enumerate(), scratch, |(found, block, expanded), (index, mut output)| {
            let mut queries: Vec<usize> = (index * step..n_queries).take(step).collect();
            if !in_order && let Engine::Tree(tree, _) = self.engine {
                tree.sort(self.queries, &mut queries);
            }
            for indices in queries.chunks(batch) {
                job.check()?;
                found.resize_with(indices.len(), Found::default);
                indices.iter().zip(&mut *found).for_each(|(&query, found)| start(query, found));
                self.search(job, indices, found, block)?;
                for (&query, found) in indices.iter().zip(&mut *found) {
                    let found = match self.copies {
                        Some(copies) => copies.expand(found, expanded).map(|()| &mut *expanded)?,
                        None => found,
                    };
                    finish(&mut output, query - index * step, query, found)?;
                }
            }
            let after = done.fetch_add(queries.len(), Relaxed) + queries.len();
            if 100 * after / n_queries > 100 * (after - queries.len()) / n_queries {
                job.report(Progress {
                    step: "queries",
                    fraction: after as f64 / n_queries as f64,
                    value: 0.0,
                })?;
            }
            Ok(())
        })
    }

    fn search(&self, job: Job, indices: &[usize], found: &mut [Found], block: &mut Block) -> Result<()> {
        let queries = self.queries;
        match &self.engine {
            Engine::Direct(space) => Ruler::new(*space).measure_all(job, queries, indices, found),
            Engine::Scan(scan) => scan.search(job, queries, indices, found, block),
            Engine::Tree(tree, space) => tree.search(job, *space, queries, indices, found).map(drop),
            Engine::Inverted(inverted, space) => inverted.search(job, *space, queries, indices, found),
            Engine::Given => indices.iter().zip(found).try_for_each(|(&query, found)| {
                match queries.row(query) {
                    Row::Dense32(distances) => choose(0.., distances, found),
                    Row::Dense64(distances) => choose(0.., distances, found),
                    Row::Sparse32(rows, distances) => choose(rows.iter().copied(), distances, found),
                    Row::Sparse64(rows, distances) => choose(rows.iter().copied(), distances, found),
                }
                job.check()
            }),
        }
    }
}

fn choose<T: Real>(rows: impl Iterator<Item = i32>, distances: &[T], found: &mut Found) {
    for (distance, row) in distances.iter().map(|distance| distance.widen()).zip(rows) {
        if distance <= found.limit() || distance.is_nan() {
            // Adding zero turns -0.0 into 0.0.
            let distance = if distance.is_nan() { f64::INFINITY } else { distance.max(f64::MIN) + 0.0 };
            found.offer(distance, row.into());
            found.tighten_if_due();
        }
    }
}
