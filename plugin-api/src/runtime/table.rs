//! The combine table: open addressing, with short keys and values inline.
//!
//! A key of up to 15 bytes sits in its slot, so finding it costs one cache line and two compares. A longer
//! key's slot holds its hash and its place in an arena. Writes are queued and then applied together, so that
//! their cache misses overlap. When the table is full it is emptied into the shuffle.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use memmap2::{Advice, MmapMut};
use rapidhash::v3::DEFAULT_RAPID_SECRETS;

use crate::scan::{first_16, prefetch};
use crate::{Value, value};

const QUEUE_LENGTH: usize = 64;
const INLINE_BYTES: usize = 15;
const FIRST_CAPACITY: usize = 1 << 10;

/// The top byte of a key's second word: 0 for an empty slot, one more than an inline key's length, or one of
/// these. A long key's first word is its hash, and the rest of the second is where its bytes are.
const QUEUED_LONG: u64 = 0xFE << 56;
const STORED_LONG: u64 = 0xFF << 56;

/// Two words rather than an array, which the compiler would move through memory and stall on.
#[derive(Clone, Copy, Default)]
struct PackedKey(u64, u64);

impl PackedKey {
    #[inline(always)]
    fn is_long(self) -> bool {
        self.1 >= QUEUED_LONG
    }
}

/// Writes that have not reached the table yet.
pub(crate) struct Queue<V> {
    writes: Vec<(PackedKey, V)>,
    long_keys: Vec<u8>,
}

impl<V> Queue<V> {
    pub(crate) fn new() -> Self {
        Queue { writes: Vec::with_capacity(QUEUE_LENGTH), long_keys: Vec::new() }
    }

    /// Returns whether the queue must now be given to [`Combine::absorb`].
    #[inline(always)]
    pub(crate) fn push(&mut self, key: &[u8], value: V) -> bool {
        let packed = if key.len() <= INLINE_BYTES {
            let bytes = first_16(key);
            PackedKey(bytes as u64, (bytes >> 64) as u64 | (key.len() as u64 + 1) << 56)
        } else {
            self.pack_long(key)
        };
        self.writes.push((packed, value));
        self.writes.len() >= QUEUE_LENGTH || self.long_keys.len() >= 1 << 16
    }

    pub(crate) fn len(&self) -> usize {
        self.writes.len()
    }

    pub(crate) fn clear(&mut self) {
        self.writes.clear();
        self.long_keys.clear();
    }

    #[inline(never)]
    fn pack_long(&mut self, key: &[u8]) -> PackedKey {
        let place = self.long_keys.len() as u64;
        self.long_keys.extend_from_slice(&(key.len() as u32).to_le_bytes());
        self.long_keys.extend_from_slice(key);
        PackedKey(rapidhash::v3::rapidhash_v3_nano_inline::<false, false>(key, &DEFAULT_RAPID_SECRETS), QUEUED_LONG | place)
    }
}

/// Takes each encoded key and its value when a table is emptied.
pub(crate) type Emit<'a, V> = dyn FnMut(&[u8], V) -> Result<()> + 'a;

/// A table without its combine function's type.
pub(crate) trait Combine<V> {
    fn absorb(&mut self, queue: &mut Queue<V>, emit: &mut Emit<V>) -> Result<()>;
    fn empty(&mut self, emit: &mut Emit<V>) -> Result<()>;
}

pub(crate) struct Table<V, F> {
    slots: Slots<V>,
    keys: usize,
    /// Long keys, each after its four-byte length.
    arena: MmapMut,
    arena_used: usize,
    /// A guess at what the values own.
    heap_bytes: usize,
    allowance: usize,
    seeds: [u64; 2],
    combine: F,
}

impl<V: Value, F: Fn(&mut V, V) -> Result<()>> Table<V, F> {
    pub(crate) fn new(allowance: usize, combine: F) -> Result<Self> {
        let random = RandomState::new();
        Ok(Table {
            slots: Slots::new(FIRST_CAPACITY)?,
            keys: 0,
            arena: map_pages(allowance)?,
            arena_used: 0,
            heap_bytes: 0,
            allowance,
            seeds: [random.hash_one(0), random.hash_one(1)],
            combine,
        })
    }

    /// Leaves room for a whole queue, so that applying one never has to stop.
    fn make_room(&mut self, long_bytes: usize, emit: &mut Emit<V>) -> Result<()> {
        let (capacity, slot_size) = (self.slots.capacity, size_of::<Slot<V>>());
        let keys = self.keys + QUEUE_LENGTH;
        let used = capacity * slot_size + self.arena_used + long_bytes + self.heap_bytes;
        // A table that fits in the cache is kept sparser, since mispredicted probes are then its main cost.
        if keys * if capacity * slot_size < 1 << 18 { 8 } else { 2 } > capacity {
            // The old slots are still there while the new ones fill, and long keys will grow with them.
            let room = self.allowance.saturating_sub(used) / (slot_size + self.arena_used / capacity);
            if room >= capacity * 3 / 2 {
                return self.grow(room.min(capacity * 4), long_bytes);
            }
        }
        if keys * 4 > capacity * 3 || used > self.allowance {
            self.empty(emit)?;
        }
        self.fit_long_keys(long_bytes)
    }

    fn fit_long_keys(&mut self, long_bytes: usize) -> Result<()> {
        if self.arena_used + long_bytes > self.arena.len() {
            // Only keys larger than the whole allowance get here, and the table has just been emptied.
            self.arena = map_pages(long_bytes)?;
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self, capacity: usize, long_bytes: usize) -> Result<()> {
        let mut old = mem::replace(&mut self.slots, Slots::new(capacity)?);
        let slots = self.slots.as_mut_slice();
        for (key, value) in old.as_mut_slice().iter_mut().filter_map(Slot::take) {
            let mut index = home(key, self.seeds, capacity);
            while !slots[index].is_empty() {
                index = if index + 1 == capacity { 0 } else { index + 1 };
            }
            slots[index].fill(key, value);
        }
        self.fit_long_keys(long_bytes)
    }

    /// Asks for the home slots of the queued keys, and for the stored long keys that are likely theirs.
    #[inline(always)]
    fn prefetch_homes(&mut self, queue: &Queue<V>) -> [usize; QUEUE_LENGTH] {
        let (slots, seeds) = (self.slots.as_mut_slice(), self.seeds);
        let mut homes = [0; QUEUE_LENGTH];
        // Positions in the queue, gathered without a branch.
        let (mut long, mut long_count) = ([0u8; QUEUE_LENGTH], 0);
        for (position, (&(key, _), index)) in queue.writes.iter().zip(&mut homes).enumerate() {
            *index = home(key, seeds, slots.len());
            let slot = slots.as_ptr().wrapping_add(*index);
            prefetch(slot);
            prefetch(slot.wrapping_add(1).wrapping_byte_sub(1));
            long[long_count % QUEUE_LENGTH] = position as u8;
            long_count += usize::from(key.is_long());
        }
        for &position in &long[..long_count] {
            let (key, found) = (queue.writes[usize::from(position)].0, slots[homes[usize::from(position)]].key);
            let likely = select_unpredictable(found.0 == key.0, place(found), self.arena_used);
            prefetch(self.arena.as_ptr().wrapping_add(likely));
            prefetch(self.arena.as_ptr().wrapping_add(likely + 32));
        }
        homes
    }

    /// Applies a write whose key is not inline in its home slot.
    #[inline(never)]
    fn probe(&mut self, mut index: usize, key: PackedKey, value: V, long_keys: &[u8]) -> Result<()> {
        let slots = self.slots.as_mut_slice();
        loop {
            let slot = &mut slots[index];
            let is_same_long = || {
                key.is_long() && slot.key.is_long() && long_key(&self.arena, slot.key) == long_key(long_keys, key)
            };
            if slot.key.0 == key.0 && (slot.key.1 == key.1 || is_same_long()) {
                // SAFETY: The slot's second word is not zero, so it holds a value.
                let total = unsafe { slot.value.assume_init_mut() };
                return (self.combine)(total, value).map_err(|error| name_key(error, key, long_keys));
            }
            if slot.is_empty() {
                let mut stored = key;
                if key.is_long() {
                    let framed = long_key(long_keys, key);
                    self.arena[self.arena_used..][..framed.len()].copy_from_slice(framed);
                    stored.1 = STORED_LONG | self.arena_used as u64;
                    self.arena_used += framed.len();
                }
                slot.fill(stored, value);
                self.keys += 1;
                return Ok(());
            }
            index = if index + 1 == slots.len() { 0 } else { index + 1 };
        }
    }
}

impl<V: Value, F: Fn(&mut V, V) -> Result<()>> Combine<V> for Table<V, F> {
    fn absorb(&mut self, queue: &mut Queue<V>, emit: &mut Emit<V>) -> Result<()> {
        self.make_room(queue.long_keys.len(), emit)?;
        let homes = self.prefetch_homes(queue);
        if mem::needs_drop::<V>() {
            self.heap_bytes += queue.writes.iter().map(|(_, value)| value::heap_size(value)).sum::<usize>();
        }
        let Queue { writes, long_keys } = queue;
        let mut position = 0;
        writes.drain(..).try_for_each(|(key, value)| {
            let index = homes[position % QUEUE_LENGTH];
            position += 1;
            let slot = &mut self.slots.as_mut_slice()[index];
            if (slot.key.0 ^ key.0) | (slot.key.1 ^ key.1) != 0 {
                return self.probe(index, key, value, long_keys);
            }
            // SAFETY: A queued key's second word is not zero, so the slot holds a value.
            let total = unsafe { slot.value.assume_init_mut() };
            (self.combine)(total, value).map_err(|error| name_key(error, key, long_keys))
        })?;
        long_keys.clear();
        Ok(())
    }

    fn empty(&mut self, emit: &mut Emit<V>) -> Result<()> {
        const AHEAD: usize = 32;
        let slots = self.slots.as_mut_slice();
        for index in 0..slots.len() {
            if let Some(ahead) = slots.get(index + AHEAD).filter(|slot| slot.key.is_long()) {
                prefetch(self.arena.as_ptr().wrapping_add(place(ahead.key)));
            }
            if let Some((key, value)) = slots[index].take() {
                with_bytes(key, &self.arena, |bytes| emit(bytes, value))?;
            }
        }
        (self.keys, self.arena_used, self.heap_bytes) = (0, 0, 0);
        Ok(())
    }
}

#[inline(always)]
fn home(key: PackedKey, seeds: [u64; 2], capacity: usize) -> usize {
    let high = if key.is_long() { 0 } else { key.1 };
    let product = u128::from(key.0 ^ seeds[0]) * u128::from(high ^ seeds[1]);
    let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((u128::from(hash) * capacity as u128) >> 64) as usize
}

#[inline(always)]
fn place(key: PackedKey) -> usize {
    (key.1 << 8 >> 8) as usize
}

/// A long key with the length before it.
#[inline]
fn long_key(buffer: &[u8], key: PackedKey) -> &[u8] {
    let framed = &buffer[place(key)..];
    &framed[..4 + u32::from_le_bytes([framed[0], framed[1], framed[2], framed[3]]) as usize]
}

#[inline(always)]
fn with_bytes<T>(key: PackedKey, long_keys: &[u8], take: impl FnOnce(&[u8]) -> T) -> T {
    let inline = (u128::from(key.1) << 64 | u128::from(key.0)).to_le_bytes();
    take(if key.is_long() {
        &long_key(long_keys, key)[4..]
    } else {
        &inline[..usize::from(inline[15]) - 1]
    })
}

#[cold]
fn name_key(error: anyhow::Error, key: PackedKey, long_keys: &[u8]) -> anyhow::Error {
    with_bytes(key, long_keys, |bytes| combine_failed(error, bytes))
}

pub(crate) fn combine_failed(error: anyhow::Error, key: &[u8]) -> anyhow::Error {
    error.context(format!("combining the values of key {:?}", key[..key.len().min(80)].as_bstr()))
}

/// Zeroed memory that goes back to the system when dropped. Huge pages spare a large table most TLB misses.
fn map_pages(bytes: usize) -> Result<MmapMut> {
    let pages =
        MmapMut::map_anon(bytes).context("out of memory for the combine table; pass a lower --memory")?;
    // A kernel without huge pages refuses, and the table works all the same.
    let _ = pages.advise(Advice::HugePage);
    Ok(pages)
}

/// `value` is initialised exactly when the key's second word is not zero.
#[repr(C)]
struct Slot<V> {
    key: PackedKey,
    value: MaybeUninit<V>,
}

impl<V> Slot<V> {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.key.1 == 0
    }

    #[inline(always)]
    fn fill(&mut self, key: PackedKey, value: V) {
        *self = Slot { key, value: MaybeUninit::new(value) };
    }

    #[inline(always)]
    fn take(&mut self) -> Option<(PackedKey, V)> {
        // SAFETY: The slot holds a value, and zeroing its key marks that as moved out.
        (!self.is_empty()).then(|| (mem::take(&mut self.key), unsafe { self.value.assume_init_read() }))
    }
}

struct Slots<V> {
    pages: MmapMut,
    capacity: usize,
    values: PhantomData<V>,
}

impl<V> Slots<V> {
    fn new(capacity: usize) -> Result<Self> {
        const { assert!(align_of::<V>() <= 4096) };
        Ok(Slots { pages: map_pages(capacity * size_of::<Slot<V>>())?, capacity, values: PhantomData })
    }

    #[inline(always)]
    fn as_mut_slice(&mut self) -> &mut [Slot<V>] {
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::testing::seeded() })]

        #[test]
        fn agrees_with_a_plain_map(
            keys in prop::collection::vec((0..3000u32, prop::sample::select(&[0usize, 1, 11, 12, 40][..])), 0..6000),
            allowance in prop::sample::select(&[1usize, 60_000, 1 << 22][..]),
        ) {
            let append = |all: &mut Vec<usize>, more: Vec<usize>| {
                all.extend(more);
                Ok(())
            };
            let (mut table, mut queue) = (Table::new(allowance, append).unwrap(), Queue::new());
            let (mut expected, mut found) = (BTreeMap::<Vec<u8>, Vec<usize>>::new(), BTreeMap::new());
            let mut emit = |key: &[u8], values| append(found.entry(key.to_vec()).or_default(), values);
            for (position, (number, padding)) in keys.into_iter().enumerate() {
                let key = [&number.to_be_bytes()[..padding.min(4)], &vec![0; padding]].concat();
                expected.entry(key.clone()).or_default().push(position);
                if queue.push(&key, vec![position]) {
                    table.absorb(&mut queue, &mut emit).unwrap();
                }
            }
            table.absorb(&mut queue, &mut emit).unwrap();
            table.empty(&mut emit).unwrap();
            prop_assert_eq!(found, expected);
        }
    }
}
