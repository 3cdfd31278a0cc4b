//! Allocations that fail with an error. A `Vec` that cannot grow aborts the process.

use bytemuck::Zeroable;
use memmap2::MmapMut;

use super::{Error, Result};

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
    leave_room(bytes).map(|()| values)
}

/// Many zeros cost nothing until they are touched.
pub fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let values = bytemuck::try_zeroed_vec(len).map_err(|()| Error::OutOfMemory { bytes })?;
    leave_room(bytes).map(|()| values)
}
