//! Allocations that fail with an error. A `Vec` that cannot grow aborts the process.

use bytemuck::Zeroable;
use memmap2::MmapMut;

use super::{Error, Result};

pub const HUGE_PAGE: usize = 2 << 20;
/// Smaller allocations live on the room that larger ones leave.
const LARGE: usize = 256 << 10;
const ROOM: [usize; 2] = [8 << 20, 256 << 20];

/// Fails unless there is room for `bytes` and a little more. Follows each large allocation, on behalf of the
/// ordinary vectors that come after it, and takes two system calls.
pub fn leave_room(bytes: usize) -> Result<()> {
    if bytes >= LARGE {
        MmapMut::map_anon(ROOM[0] + bytes.min(ROOM[1])).map_err(|_| Error::OutOfMemory { bytes })?;
    }
    Ok(())
}

/// An empty vector with room for `len` values.
pub fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let (mut values, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes })?;
    #[cfg(target_os = "linux")]
    prefer_huge_pages(values.spare_capacity_mut());
    leave_room(bytes).map(|()| values)
}

/// Makes room for `more` values, as `Vec::reserve` does.
pub fn grow<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = values.len().saturating_add(more).saturating_mul(size_of::<T>());
    values.try_reserve(more).map_err(|_| Error::OutOfMemory { bytes })
}

/// Small pages take longer to fault in and to free than a pass over them, and freeing runs on one thread.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "only a mapping of our own can be advised safely, and a Vec is none")]
fn prefer_huge_pages<T>(memory: &mut [T]) {
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let len = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies within `memory`, and this advice changes neither its contents nor its access.
        unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

/// Many zeros cost nothing until they are touched.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let values = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes })?;
    leave_room(bytes).map(|()| values)
}
