//! Rows of the kernel matrix, kept within a budget.
//!
//! All levels of a solve share one stretch of memory, touched only as rows arrive. A level lends what it has
//! not filled to the level below, and gives up rows if that is too little: those below are used more often.

use ndarray::ArrayViewMut2;

use crate::matrix::fault_in;
use crate::runtime::{HUGE_PAGE, Job, Result};
use crate::simd::Real;
use crate::simd::tile::PANEL;

const ABSENT: u32 = u32::MAX;

pub struct Cache<'a, T> {
    values: &'a mut [T],
    stride: usize,
    capacity: usize,
    /// How many of the values have their pages.
    touched: usize,
    slot_of: Vec<u32>,
    /// Each slot's row, and the request that last used it.
    slots: Vec<(u32, u64)>,
    requests: u64,
}

/// Which rows a cache's memory holds, while no cache is using it.
#[derive(Default)]
pub struct Contents {
    slot_of: Vec<u32>,
    slots: Vec<(u32, u64)>,
    requests: u64,
}

/// The values beyond which more memory is of no use to a matrix of this size and its smaller levels.
pub fn useful_values(size: usize) -> usize {
    size.next_multiple_of(PANEL).saturating_pow(2).saturating_mul(2)
}

impl<'a, T: Real> Cache<'a, T> {
    /// A cache for a square matrix, unless the memory holds fewer than `least` rows.
    pub fn new(size: usize, values: &'a mut [T], least: usize) -> Option<Self> {
        let stride = size.next_multiple_of(PANEL);
        let capacity = values.len() / stride.max(1);
        (capacity >= least).then(|| Self {
            values,
            stride,
            capacity,
            touched: 0,
            slot_of: vec![ABSENT; size],
            slots: Vec::new(),
            requests: 0,
        })
    }

    /// Trades what this cache knows of its memory for what another knew of the same memory.
    pub fn swap_contents(&mut self, contents: &mut Contents) {
        contents.slot_of.resize(self.slot_of.len(), ABSENT);
        std::mem::swap(&mut self.slot_of, &mut contents.slot_of);
        std::mem::swap(&mut self.slots, &mut contents.slots);
        std::mem::swap(&mut self.requests, &mut contents.requests);
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn bytes_held(&self) -> usize {
        self.slots.len() * self.stride * size_of::<T>()
    }

    /// The values from the start of its memory that this cache, and those that it lent to, have touched.
    pub fn touched(&self) -> usize {
        self.touched
    }

    pub fn note_lent(&mut self, touched: usize) {
        self.touched = self.touched.max(self.slots.len() * self.stride + touched);
    }

    /// Forgets rows until they leave room for `wanted` values, or none is left.
    pub fn make_room(&mut self, wanted: usize) {
        let kept = self.slots.len().min(self.values.len().saturating_sub(wanted) / self.stride);
        self.slots.drain(kept..).for_each(|(row, _)| self.slot_of[row as usize] = ABSENT);
    }

    /// A way to look up the rows held, and the memory that they leave free.
    pub fn lend<'b>(&'b mut self) -> (impl Fn(u32) -> Option<&'b [T]> + use<'b, T>, &'b mut [T]) {
        let (held, spare) = self.values.split_at_mut(self.slots.len() * self.stride);
        let (held, slot_of, stride): (&[T], &[u32], _) = (held, &self.slot_of, self.stride);
        (move |row| held.chunks_exact(stride).nth(slot_of[row as usize] as usize), spare)
    }

    /// Gives a slot to each of at most `capacity` distinct rows, evicting the least recently used.
    ///
    /// Returns the slots, and the positions in `rows` of those that the caller must fill.
    pub fn reserve(&mut self, job: Job, rows: &[u32]) -> Result<(Vec<u32>, Vec<u32>)> {
        self.requests += 1;
        let mut missing = Vec::new();
        for (position, &row) in (0..).zip(rows) {
            match self.slot_of[row as usize] {
                ABSENT => missing.push(position),
                slot => self.slots[slot as usize].1 = self.requests,
            }
        }
        let used = self.slots.len();
        let fresh = missing.len().min(self.capacity - used);
        // A little ahead, so that there is a page for each thread.
        let ahead = (fresh * self.stride).max(job.threads() * HUGE_PAGE / size_of::<T>());
        if (used + fresh) * self.stride > self.touched {
            let pages =
                self.touched.max(used * self.stride)..self.values.len().min(used * self.stride + ahead);
            self.touched = pages.end;
            fault_in(job, &mut self.values[pages])?;
        }
        let mut vacated = Vec::new();
        if fresh < missing.len() {
            vacated.extend(0..used);
            vacated.select_nth_unstable_by_key(missing.len() - fresh - 1, |&slot| self.slots[slot].1);
            vacated.truncate(missing.len() - fresh);
            vacated.iter().for_each(|&slot| self.slot_of[self.slots[slot].0 as usize] = ABSENT);
        }
        self.slots.resize(used + fresh, (ABSENT, 0));
        for (&position, slot) in missing.iter().zip((used..used + fresh).chain(vacated)) {
            let row = rows[position as usize];
            (self.slots[slot], self.slot_of[row as usize]) = ((row, self.requests), slot as u32);
        }
        Ok((rows.iter().map(|&row| self.slot_of[row as usize]).collect(), missing))
    }

    /// One row per slot, padded to whole panels.
    pub fn table(&mut self) -> ArrayViewMut2<'_, T> {
        ArrayViewMut2::from_shape((self.capacity, self.stride), self.values)
            .expect("the capacity follows from the memory")
    }
}
