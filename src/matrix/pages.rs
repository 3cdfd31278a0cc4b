//! Large stretches of memory, on huge pages where the system has them.
//!
//! Faulting pages in takes half the time of a fit that lasts milliseconds, so a few are kept for the next call.

use std::sync::Mutex;

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::runtime::{Error, HUGE_PAGE, Job, Result, leave_room};

/// The most bytes that stay resident, and that stay mapped, while nothing uses them.
const MOST_RESIDENT: usize = 64 << 20;
const MOST_MAPPED: usize = 8 * MOST_RESIDENT;

/// Oldest first. Nobody waits for this lock, which a fork may have caught held.
static SPARE: Mutex<Vec<Pages>> = Mutex::new(Vec::new());

pub struct Pages {
    map: MmapMut,
    /// How many bytes from the start may have been touched.
    pub resident: usize,
}

impl Pages {
    /// Room for `bytes` or more, of unspecified contents, if some is to spare.
    pub fn reused(bytes: usize) -> Option<Self> {
        let mut spare = SPARE.try_lock().ok()?;
        let fitting = spare.iter().enumerate().filter(|(_, pages)| pages.bytes().len() >= bytes);
        // Pages that a small and lasting buffer does not need would stay resident with it.
        let fitting = fitting.filter(|(_, pages)| pages.resident <= 2 * bytes);
        let (position, _) = fitting.min_by_key(|(_, pages)| pages.resident.abs_diff(bytes))?;
        Some(spare.remove(position))
    }

    /// Zeros, which cost nothing until they are touched.
    pub fn fresh(bytes: usize) -> Result<Self> {
        let map = MmapMut::map_anon((bytes / HUGE_PAGE + 2).saturating_mul(HUGE_PAGE))
            .map_err(|_| Error::OutOfMemory { bytes })?;
        #[cfg(target_os = "linux")]
        map.advise(memmap2::Advice::HugePage).ok();
        leave_room(bytes).map(|()| Self { map, resident: 0 })
    }

    pub fn release(self) {
        let resident = |pages: &Self| pages.resident.next_multiple_of(HUGE_PAGE);
        let fit = |spare: &[Self]| {
            spare.iter().map(resident).sum::<usize>() <= MOST_RESIDENT
                && spare.iter().map(|pages| pages.map.len()).sum::<usize>() <= MOST_MAPPED
        };
        if let (true, Ok(mut spare)) = (fit(std::slice::from_ref(&self)), SPARE.try_lock()) {
            spare.push(self);
            while !fit(&spare) {
                spare.remove(0);
            }
        }
    }

    /// They start at a huge page.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.map[self.map.as_ptr().align_offset(HUGE_PAGE)..]
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let start = self.map.as_ptr().align_offset(HUGE_PAGE);
        &mut self.map[start..]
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
