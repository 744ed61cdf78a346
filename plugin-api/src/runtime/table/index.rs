//! Finds an entry's number from its key's hash.
//!
//! A slot is a tag from the hash and then an entry's number, or zero. Four slots make a bucket, which is searched
//! with no branch, and a full bucket overflows into the next.

use std::hash::{BuildHasher, RandomState};
use std::hint::select_unpredictable;

use anyhow::Result;
use memmap2::{Advice, MmapMut};

use super::key::PackedKey;
use super::pages::{HUGE_PAGE, map_pages};
use crate::scan::{matching_slots, prefetch};

pub(super) const MAX_ENTRIES: usize = 1 << 23;
const NUMBER: u32 = MAX_ENTRIES as u32 - 1;

type Bucket = [u32; 4];

pub(super) struct Index {
    pages: MmapMut,
    seeds: [u64; 2],
}

/// Where a key belongs.
#[derive(Clone, Copy, Default)]
pub(super) struct Home {
    bucket: u32,
    tag: u32,
}

impl Index {
    /// `bytes` is a power of two.
    pub(super) fn new(bytes: usize) -> Result<Index> {
        let (pages, random) = (map_pages(bytes)?, RandomState::new());
        if bytes < HUGE_PAGE {
            // A page that is read before it is written faults twice, and the second fault interrupts every core.
            let _ = pages.advise(Advice::PopulateWrite);
        }
        Ok(Index { pages, seeds: [random.hash_one(0), random.hash_one(1)] })
    }

    pub(super) fn bytes(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn slots(&self) -> usize {
        self.bytes() / size_of::<u32>()
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, home: Home) {
        prefetch(self.pages.as_ptr().cast::<Bucket>().wrapping_add(home.bucket as usize));
    }

    /// The number of the one entry at `home` that may have the key. With none or several, it is any number.
    #[inline(always)]
    pub(super) fn likely(&self, home: Home) -> u32 {
        let bytes = &self.pages[home.bucket as usize * size_of::<Bucket>()..][..size_of::<Bucket>()];
        matching_slots(bytemuck::pod_read_unaligned(bytes), !NUMBER, home.tag) & NUMBER
    }

    #[inline(always)]
    pub(super) fn home(&self, key: PackedKey) -> Home {
        // A long key's second word changes when it is stored.
        let high = select_unpredictable(key.is_long(), 0, key.1);
        let product = u128::from(key.0 ^ self.seeds[0]) * u128::from(high ^ self.seeds[1]);
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let last_bucket = self.bytes() / size_of::<Bucket>() - 1;
        Home { bucket: (hash >> 32) as u32 & last_bucket as u32, tag: hash as u32 & !NUMBER | 1 << 31 }
    }

    /// The number for which `has_key` holds. If there is none, `new_number` is noted for the key.
    #[inline(always)]
    pub(super) fn find_or_insert(
        &mut self,
        home: Home,
        new_number: usize,
        has_key: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (buckets, mut position): (&mut [Bucket], _) =
            (bytemuck::cast_slice_mut(&mut self.pages), home.bucket as usize);
        loop {
            let bucket = &mut buckets[position];
            if matching_slots(*bucket, !NUMBER, home.tag) != 0 {
                let mut numbers = bucket.iter().map(|slot| (slot ^ home.tag) as usize);
                if let Some(found) = numbers.find(|&number| number < MAX_ENTRIES && has_key(number)) {
                    return Some(found);
                }
            }
            let taken: u32 = bucket.iter().map(|slot| slot >> 31).sum();
            if let Some(free) = bucket.get_mut(taken as usize) {
                *free = home.tag | new_number as u32;
                return None;
            }
            position = (position + 1) & (buckets.len() - 1);
        }
    }
}
