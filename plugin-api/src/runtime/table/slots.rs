//! The table's memory.

use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};

use super::key::PackedKey;

/// Zeroed memory that is resident only once touched, and goes back to the system when dropped. Huge pages
/// save most page faults and TLB misses.
pub fn map_pages(bytes: usize) -> Result<MmapMut> {
    let pages = MmapMut::map_anon(bytes).context("the machine is out of memory; pass a lower --memory")?;
    // A kernel without huge pages refuses, and the memory works all the same.
    let _ = pages.advise(Advice::HugePage);
    Ok(pages)
}

/// `value` is initialised exactly when the key's second word is not zero.
#[repr(C)]
pub(super) struct Slot<V> {
    pub(super) key: PackedKey,
    pub(super) value: MaybeUninit<V>,
}

impl<V> Slot<V> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.key.1 == 0
    }

    #[inline(always)]
    pub(super) fn fill(&mut self, key: PackedKey, value: V) {
        *self = Slot { key, value: MaybeUninit::new(value) };
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<(PackedKey, V)> {
        // SAFETY: The slot holds a value, and zeroing its key marks that as moved out.
        (!self.is_empty()).then(|| (mem::take(&mut self.key), unsafe { self.value.assume_init_read() }))
    }
}

pub(super) struct Slots<V> {
    pages: MmapMut,
    pub(super) capacity: usize,
    values: PhantomData<V>,
}

impl<V> Slots<V> {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        const { assert!(align_of::<V>() <= 4096) };
        Ok(Slots { pages: map_pages(capacity * size_of::<Slot<V>>())?, capacity, values: PhantomData })
    }

    #[inline(always)]
    pub(super) fn as_mut_slice(&mut self) -> &mut [Slot<V>] {
        // SAFETY: The pages are aligned, hold `capacity` slots, and start as zeros, which are empty slots.
        unsafe { std::slice::from_raw_parts_mut(self.pages.as_mut_ptr().cast(), self.capacity) }
    }
}

impl<V> Drop for Slots<V> {
    fn drop(&mut self) {
        if mem::needs_drop::<V>() {
            self.as_mut_slice().iter_mut().filter_map(Slot::take).for_each(drop);
        }
    }
}
