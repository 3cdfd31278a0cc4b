//! Zeroed, cache-line-aligned memory that fails with an error instead of aborting.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::runtime::{Error, Job, Result};

const CACHE_LINE: usize = 64;
pub const HUGE_PAGE: usize = 2 << 20;

enum Memory<T> {
    Heap(Vec<T>),
    /// Huge pages spare most of the page faults, and are zeroed only when first touched.
    Mapped(MmapMut),
}

pub struct Buffer<T> {
    memory: Memory<T>,
    start: usize,
    len: usize,
}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes < HUGE_PAGE / 2 {
            return Ok(Self::small(len));
        }
        let map = MmapMut::map_anon((bytes / HUGE_PAGE + 2).saturating_mul(HUGE_PAGE))
            .map_err(|_| Error::OutOfMemory { bytes })?;
        #[cfg(target_os = "linux")]
        map.advise(memmap2::Advice::HugePage).ok();
        let start = map.as_ptr().align_offset(HUGE_PAGE) / size_of::<T>();
        Ok(Self { memory: Memory::Mapped(map), start, len })
    }

    /// For scratch space whose size does not grow with the input.
    pub fn small(len: usize) -> Self {
        let spare = CACHE_LINE / size_of::<T>();
        let values = bytemuck::zeroed_vec::<T>(len + spare);
        let start = values.as_ptr().align_offset(CACHE_LINE).min(spare);
        Self { memory: Memory::Heap(values), start, len }
    }

    /// The first `len` values, after growing if need be. Their contents are unspecified.
    pub fn at_least(&mut self, len: usize) -> Result<&mut [T]> {
        if len > self.len {
            // Mapped memory costs nothing until it is touched, so it can afford to be generous.
            *self = Self::zeroed(if len * size_of::<T>() < HUGE_PAGE / 2 {
                len
            } else {
                len.saturating_add((3 * len).min(1 << 26))
            })?;
        }
        Ok(&mut self[..len])
    }
}

/// Takes the page faults of fresh memory side by side. Threads that fill parts of the same huge pages would
/// otherwise wait for each other at every one. Leaves the contents unspecified, or zero if they were.
pub fn fault_in<T: Pod + Send>(job: Job, values: &mut [T]) -> Result<()> {
    if job.threads() == 1 || size_of_val(values) <= HUGE_PAGE {
        return Ok(());
    }
    let first = values.as_ptr().align_offset(HUGE_PAGE).min(values.len());
    job.for_each(values[first..].chunks_mut(HUGE_PAGE / size_of::<T>()), |page| {
        page[0] = T::zeroed();
        Ok(())
    })
}

impl<T: Pod> Default for Buffer<T> {
    fn default() -> Self {
        Self { memory: Memory::Heap(Vec::new()), start: 0, len: 0 }
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        let all = match &self.memory {
            Memory::Heap(values) => values.as_slice(),
            Memory::Mapped(map) => bytemuck::cast_slice(map),
        };
        &all[self.start..][..self.len]
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        let all = match &mut self.memory {
            Memory::Heap(values) => values.as_mut_slice(),
            Memory::Mapped(map) => bytemuck::cast_slice_mut(map),
        };
        &mut all[self.start..][..self.len]
    }
}
