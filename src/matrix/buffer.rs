//! Cache-line-aligned memory that fails with an error instead of aborting.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::pages::Pages;
use crate::runtime::{HUGE_PAGE, Result, zeros};

const CACHE_LINE: usize = 64;
/// Fewer bytes than this come from the heap.
const MAPPED: usize = HUGE_PAGE / 2;

pub struct Buffer<T> {
    pages: Option<Pages>,
    heap: Vec<T>,
    start: usize,
    len: usize,
}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(len: usize) -> Result<Self> {
        Self::new(len, true)
    }

    /// For a caller that overwrites every value.
    pub fn unspecified(len: usize) -> Result<Self> {
        Self::new(len, false)
    }

    fn new(len: usize, zeroed: bool) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes < MAPPED {
            return Ok(Self::on_heap(zeros(len + CACHE_LINE / size_of::<T>())?, len));
        }
        let mut pages = match Pages::reused(bytes) {
            Some(mut pages) if zeroed => {
                pages.bytes_mut()[..bytes].fill(0);
                pages
            }
            Some(pages) => pages,
            None => Pages::fresh(bytes)?,
        };
        pages.resident = pages.resident.max(bytes);
        Ok(Self { pages: Some(pages), heap: Vec::new(), start: 0, len })
    }

    /// For scratch space whose size does not grow with the input.
    pub fn small(len: usize) -> Self {
        Self::on_heap(bytemuck::zeroed_vec(len + CACHE_LINE / size_of::<T>()), len)
    }

    fn on_heap(heap: Vec<T>, len: usize) -> Self {
        Self { pages: None, start: heap.as_ptr().align_offset(CACHE_LINE).min(heap.len() - len), heap, len }
    }

    /// The first `len` values, after growing if need be. Their contents are unspecified.
    pub fn at_least(&mut self, len: usize) -> Result<&mut [T]> {
        self.reserve(len)?;
        self.note_touched(len);
        Ok(&mut self[..len])
    }

    /// As [`Self::at_least`], for a caller that may touch only the start, and notes how much.
    pub fn reserve(&mut self, len: usize) -> Result<&mut [T]> {
        let bytes = len.saturating_mul(size_of::<T>());
        if len > self.len && bytes < MAPPED {
            *self = Self::zeroed(len)?;
        } else if len > self.len {
            *self = Self::default();
            // Mapped memory costs nothing until it is touched, so it can afford to be generous.
            let generous = bytes.saturating_add(bytes.min(1 << 24) * 3);
            let pages = Pages::reused(bytes).map_or_else(|| Pages::fresh(generous), Ok)?;
            (self.len, self.pages) = (pages.bytes().len() / size_of::<T>(), Some(pages));
        }
        Ok(&mut self[..len])
    }

    pub fn note_touched(&mut self, len: usize) {
        if let Some(pages) = &mut self.pages {
            pages.resident = pages.resident.max(len * size_of::<T>());
        }
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { pages: None, heap: Vec::new(), start: 0, len: 0 }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if let Some(pages) = self.pages.take() {
            pages.release();
        }
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match &self.pages {
            None => &self.heap[self.start..][..self.len],
            Some(pages) => bytemuck::cast_slice(&pages.bytes()[..self.len * size_of::<T>()]),
        }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.pages {
            None => &mut self.heap[self.start..][..self.len],
            Some(pages) => bytemuck::cast_slice_mut(&mut pages.bytes_mut()[..self.len * size_of::<T>()]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_was_used_before_is_zero_again() {
        for len in [MAPPED, 3 * MAPPED, 2 * MAPPED, 3 * MAPPED + 1, MAPPED].repeat(2) {
            let mut buffer = Buffer::<u8>::zeroed(len).unwrap();
            assert!(buffer.len() == len && buffer.iter().all(|&byte| byte == 0));
            buffer.fill(7);
            Buffer::<u8>::default().reserve(len).unwrap().fill(9);
        }
    }
}
