//! Keeps glibc from holding on to what the busiest moment needed for as long as the worker runs.

#![allow(unsafe_code)]

/// Only the first arena can be trimmed fully, and the worker's threads mostly wait. Call it before they start.
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes plain numbers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no precondition, and takes the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
