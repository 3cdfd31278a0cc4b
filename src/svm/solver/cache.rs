//! Rows of the kernel matrix, kept within a budget. Memory is touched only as rows arrive.

use ndarray::ArrayViewMut2;

use crate::matrix::Buffer;
use crate::runtime::Result;
use crate::simd::Real;
use crate::simd::tile::PANEL;

const ABSENT: u32 = u32::MAX;

pub struct Cache<T> {
    values: Buffer<T>,
    stride: usize,
    capacity: usize,
    slot_of: Vec<u32>,
    /// Each slot's row, and the request that last used it.
    slots: Vec<(u32, u64)>,
    requests: u64,
}

impl<T: Real> Cache<T> {
    /// A cache for a square matrix, unless the budget holds fewer than `least` rows.
    pub fn new(size: usize, bytes: usize, least: usize) -> Result<Option<Self>> {
        let stride = size.next_multiple_of(PANEL);
        let capacity = (bytes / (stride * size_of::<T>()).max(1)).min(size.next_multiple_of(least));
        if capacity < least {
            return Ok(None);
        }
        let (values, slot_of) = (Buffer::zeroed(capacity * stride)?, vec![ABSENT; size]);
        Ok(Some(Self { values, stride, capacity, slot_of, slots: Vec::new(), requests: 0 }))
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn bytes_used(&self) -> usize {
        self.slots.len() * self.stride * size_of::<T>()
    }

    pub fn row(&self, row: u32) -> Option<&[T]> {
        let slot = self.slot_of[row as usize];
        (slot != ABSENT).then(|| &self.values[slot as usize * self.stride..][..self.stride])
    }

    /// Gives a slot to each of at most `capacity` distinct rows, evicting the least recently used.
    ///
    /// Returns the slots, and the positions in `rows` of those that the caller must fill.
    pub fn reserve(&mut self, rows: &[u32]) -> (Vec<u32>, Vec<u32>) {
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
        (rows.iter().map(|&row| self.slot_of[row as usize]).collect(), missing)
    }

    /// One row per slot, padded to whole panels.
    pub fn table(&mut self) -> ArrayViewMut2<'_, T> {
        ArrayViewMut2::from_shape((self.capacity, self.stride), &mut self.values)
            .expect("the buffer has this size")
    }
}
