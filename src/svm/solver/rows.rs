//! The kernel matrix of one level: its products, through the cache where that pays, and its working sets' blocks.

use ndarray::Axis;

use super::cache::{self, Cache};
use super::product::{BATCH, GROUP, Packed, SHARED_WORK, scaled, shared, subtract_group, write_square};
use super::run::Run;
use crate::kernel::{Gram, Shape, Window, gather, pieces};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

/// Cheaper values are recomputed sooner than they are read from memory.
const CACHED_COST: usize = 64;
/// The same for scattered values, once there are too many rows for the processor's own caches.
const SCATTERED_COST: usize = 400;
const NEARBY_BYTES: usize = 16 << 20;
/// The rows that a smaller level wants besides a few more than its likely ones.
const SPARE_ROWS: usize = 256;

/// The square matrix on some samples, whose rows and columns are numbered by position.
pub struct KernelRows<'a, T> {
    pub gram: &'a dyn Gram<T>,
    pub samples: Vec<u32>,
    /// Packed on first use: a problem that is one working set may never need it.
    packed: Option<Packed<'a, T>>,
    cache: Option<Cache<'a, T>>,
}

fn is_costly(shape: Shape) -> bool {
    shape.cost >= CACHED_COST && !shape.is_linear
}

/// The values that the cache of a problem may take, within a budget in bytes.
pub fn cache_size<T>(gram: &dyn Gram<T>, size: usize, budget: usize) -> usize {
    if is_costly(gram.shape()) { cache::useful_values(size).min(budget / size_of::<T>()) } else { 0 }
}

impl<'a, T: Real> KernelRows<'a, T> {
    pub fn new(gram: &'a dyn Gram<T>, samples: Vec<u32>, memory: &'a mut [T]) -> Self {
        Self { gram, packed: None, cache: Cache::new(samples.len(), memory, GROUP), samples }
    }

    pub fn swap_cache_contents(&mut self, contents: &mut Option<cache::Contents>) {
        if let (Some(cache), Some(contents)) = (&mut self.cache, contents) {
            cache.swap_contents(contents);
        }
    }

    pub fn cache_touched(&self) -> usize {
        self.cache.as_ref().map_or(0, Cache::touched)
    }

    pub fn note_cache_lent(&mut self, touched: usize) {
        self.cache.iter_mut().for_each(|cache| cache.note_lent(touched));
    }

    /// Whether values are costly, and yet moving a variable again is cheap: through the cache, or through w.
    pub fn favours_small_sets(&self) -> bool {
        let shape = self.gram.shape();
        shape.cost >= CACHED_COST * if shape.is_linear { 3 } else { 1 }
    }

    /// The matrix on the samples at `kept`. Its cache starts with what this one has of the `likely` rows.
    pub fn subset(&mut self, job: Job, kept: &[u32], likely: &[u32]) -> Result<KernelRows<'_, T>> {
        let samples = job.gather(&self.samples, kept)?;
        let wanted = kept.len().min(likely.len() * 5 / 4 + SPARE_ROWS) * kept.len().next_multiple_of(PANEL);
        self.cache.iter_mut().for_each(|cache| cache.make_room(wanted));
        let Some((held, spare)) = self.cache.as_mut().map(Cache::lend) else {
            return Ok(KernelRows::new(self.gram, samples, &mut []));
        };
        let mut subset = KernelRows::new(self.gram, samples, spare);
        if let Some(inherited) = &mut subset.cache {
            let known = likely.iter().filter_map(|&row| Some((row, held(kept[row as usize])?)));
            let (rows, sources): (Vec<_>, Vec<_>) = known.take(inherited.capacity()).unzip();
            // An empty cache hands out its slots in order.
            inherited.reserve(job, &rows)?;
            let mut table = inherited.table();
            let tasks = table.axis_chunks_iter_mut(Axis(0), GROUP).zip(sources.chunks(GROUP));
            job.shared_if(rows.len() * kept.len() >= SHARED_WORK).for_each(
                tasks,
                |(mut lines, sources)| {
                    for (mut line, source) in lines.rows_mut().into_iter().zip(sources) {
                        pick(source, kept, line.as_slice_mut().unwrap_or_default());
                    }
                    Ok(())
                },
            )?;
        }
        Ok(subset)
    }

    /// Subtracts the weighted sum of some distinct rows from `target`.
    pub fn subtract(
        &mut self,
        run: &mut Run,
        rows: &[u32],
        weights: &[f64],
        target: &mut [f64],
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let packed = match &mut self.packed {
            Some(packed) => packed,
            empty => empty.insert(Packed::new(run.job, self.gram, &self.samples)?),
        };
        // Passing over the columns once for every few rows would cost more than a small cache can save.
        let Some(cache) = self.cache.as_mut().filter(|cache| cache.capacity() >= rows.len().min(8 * GROUP))
        else {
            return packed.subtract(run, &gather(&self.samples, rows), weights, target);
        };
        let ((weights, scale), batch) = (scaled::<T>(weights), BATCH.min(cache.capacity() / GROUP * GROUP));
        for (rows, weights) in rows.chunks(batch).zip(weights.chunks(batch)) {
            let (slots, missing) = cache.reserve(run.job, rows)?;
            run.work.kernel_values += (missing.len() * packed.len) as u64;
            let job = shared::<T>(
                run.job,
                packed.shape,
                (missing.len() + 8 * rows.len() / packed.shape.cost) * packed.len,
            );
            let block =
                packed.columns.rows(job.shared_if(false), &gather(&self.samples, &gather(rows, &missing)))?;
            let (stride, width) = (packed.shape.strip, packed.width(job));
            let height = packed.shape.height.next_multiple_of(GROUP);
            let mut table = cache.table();
            let tasks = table.axis_chunks_iter_mut(Axis(1), width).zip(target.chunks_mut(width)).enumerate();
            let scratch = || Buffer::<T>::small(height.min(missing.len()) * stride);
            job.for_each_with(tasks, scratch, |out, (task, (mut table, target))| {
                for strip in pieces(0..target.len(), stride) {
                    let columns = task * width + strip.start..task * width + strip.end;
                    for part in pieces(0..missing.len(), height) {
                        block.fill(Window { rows: part.clone(), columns: columns.clone(), out, stride })?;
                        for (&position, values) in missing[part].iter().zip(out.chunks(stride)) {
                            let line = table
                                .row_mut(slots[position as usize] as usize)
                                .into_slice()
                                .unwrap_or_default();
                            line[strip.clone()].copy_from_slice(&values[..strip.len()]);
                        }
                    }
                }
                for (slots, weights) in slots.chunks(GROUP).zip(weights.chunks(GROUP)) {
                    let mut lines: [&[T]; GROUP] = [&[]; GROUP];
                    for (line, &slot) in lines.iter_mut().zip(slots) {
                        *line = table.row(slot as usize).to_slice().unwrap_or_default();
                    }
                    subtract_group(
                        weights,
                        scale,
                        target,
                        #[inline(always)]
                        |row| lines[row],
                    );
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Writes the square block on `rows`, which may repeat, a row every `stride` values.
    pub fn write_block(&mut self, run: &mut Run, rows: &[u32], out: &mut [T], stride: usize) -> Result<()> {
        let samples = gather(&self.samples, rows);
        let is_dear = self.gram.shape().cost >= SCATTERED_COST;
        let cache = self.cache.as_mut().filter(|cache| is_dear || cache.bytes_held() <= NEARBY_BYTES);
        let held = cache.map(|cache| cache.lend().0);
        let cached = |position: usize| held.as_ref()?(rows[position]);
        let (known, new): (Vec<u32>, Vec<u32>) =
            (0..rows.len() as u32).partition(|&row| cached(row as usize).is_some());
        if known.is_empty() {
            return write_square(run, self.gram, &samples, out, stride);
        }
        let (new_samples, new_stride) = (gather(&samples, &new), new.len().next_multiple_of(PANEL));
        let mut corner = Buffer::zeroed(new.len() * new_stride)?;
        if !new.is_empty() {
            write_square(run, self.gram, &new_samples, &mut corner, new_stride)?;
        }
        let job = run.job.shared_if(known.len() * rows.len() >= SHARED_WORK);
        let (mut known_lines, mut new_lines) = (Vec::new(), Vec::new());
        for (position, line) in out.chunks_mut(stride).take(rows.len()).enumerate() {
            match cached(position) {
                Some(source) => known_lines.push((line, source)),
                None => new_lines.push(line),
            }
        }
        job.for_each(known_lines.chunks_mut(GROUP), |lines| {
            lines.iter_mut().for_each(|(line, source)| pick(source, rows, line));
            Ok(())
        })?;
        // The rest of a new row is a column of the known ones.
        for (part, lines) in known.chunks(GROUP).zip(known_lines.chunks(GROUP)) {
            for (line, &row) in new_lines.iter_mut().zip(&new) {
                part.iter()
                    .zip(lines)
                    .for_each(|(&column, known)| line[column as usize] = known.0[row as usize]);
            }
        }
        for (line, values) in new_lines.iter_mut().zip(corner.chunks(new_stride.max(1))) {
            new.iter().zip(values).for_each(|(&column, &value)| line[column as usize] = value);
        }
        Ok(())
    }
}

fn pick<T: Copy>(source: &[T], indices: &[u32], out: &mut [T]) {
    out.iter_mut().zip(indices).for_each(|(out, &index)| *out = source[index as usize]);
}
