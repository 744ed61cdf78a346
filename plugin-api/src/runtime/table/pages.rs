//! The table's memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::{mem, slice};

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut, UncheckedAdvice};

/// The size of the pages that [`map_pages`] asks for.
pub const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory that is resident only once touched, and goes back to the system when dropped. Huge pages
/// save most page faults and TLB misses.
pub fn map_pages(bytes: usize) -> Result<MmapMut> {
    let pages = MmapMut::map_anon(bytes).context("the machine is out of memory; pass a lower --memory")?;
    // A kernel without huge pages refuses, and the memory works all the same.
    let _ = pages.advise(Advice::HugePage);
    Ok(pages)
}

/// Like [`map_pages`], with room for at least `bytes`. Linux starts a mapping at a huge page if its length is whole ones.
pub(super) fn map_aligned(bytes: usize) -> Result<MmapMut> {
    map_pages(if bytes > HUGE_PAGE { bytes.next_multiple_of(HUGE_PAGE) } else { bytes })
}

/// Returns the huge pages that end within `passed` to the system, after which they read as zeros. Whatever is filled
/// next then reuses them, which costs far less than first touching others.
#[inline(always)]
pub(super) fn release_passed(pages: &mut MmapMut, passed: Range<usize>) {
    let [start, end] = [passed.start, passed.end].map(|offset| offset / HUGE_PAGE * HUGE_PAGE);
    if start < end && end <= pages.len() {
        // SAFETY: This changes bytes of the mapping, and the mutable borrow proves that nothing is looking at them.
        let _ = unsafe { pages.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
    }
}

/// A `Vec` of fixed capacity on [`map_pages`].
pub(super) struct PageVec<T> {
    pages: MmapMut,
    /// So many items at the start of `pages` are initialised.
    length: usize,
    items: PhantomData<T>,
}

impl<T> PageVec<T> {
    pub(super) fn with_capacity(capacity: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 4096) };
        Ok(PageVec { pages: map_aligned(capacity * size_of::<T>())?, length: 0, items: PhantomData })
    }

    /// # Panics
    /// If there is no room.
    #[inline(always)]
    pub(super) fn push(&mut self, item: T) {
        let room = &mut self.pages[self.length * size_of::<T>()..][..size_of::<T>()];
        // SAFETY: `room` has the size of an item, and is aligned since the pages are.
        unsafe { room.as_mut_ptr().cast::<T>().write(item) };
        self.length += 1;
    }

    /// Empties the list, even if the iterator is not used up; the rest is then leaked.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = T> {
        let (length, pages) = (mem::take(&mut self.length), &mut self.pages);
        (0..length).map(move |index| {
            // SAFETY: It was initialised, only items before it have been released, and with `length` at 0 nothing
            // reads it again.
            let item = unsafe { pages.as_ptr().cast::<T>().add(index).read() };
            release_passed(pages, index * size_of::<T>()..(index + 1) * size_of::<T>());
            item
        })
    }
}

impl<T> Deref for PageVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: The pages are aligned and start with `length` items.
        unsafe { slice::from_raw_parts(self.pages.as_ptr().cast(), self.length) }
    }
}

impl<T> DerefMut for PageVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: As in `deref`.
        unsafe { slice::from_raw_parts_mut(self.pages.as_mut_ptr().cast(), self.length) }
    }
}

impl<T> Drop for PageVec<T> {
    fn drop(&mut self) {
        self.drain().for_each(drop);
    }
}
