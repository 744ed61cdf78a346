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

use crate::scan::{append, first_16, prefetch};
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

/// Writes that have not reached the table yet. Their slots are already on the way to the cache.
pub(crate) struct Queue<V> {
    /// The first `length` are initialised.
    writes: [MaybeUninit<Write<V>>; QUEUE_LENGTH],
    length: usize,
    /// The length at which the queue is due. A lot of long keys lower it.
    limit: usize,
    long_keys: Vec<u8>,
    layout: Layout<V>,
}

struct Write<V> {
    key: PackedKey,
    home: usize,
    value: V,
}

/// Where a table's keys belong. `slots` is only ever prefetched through this.
struct Layout<V> {
    slots: *const Slot<V>,
    capacity: usize,
    seeds: [u64; 2],
}

impl<V> Layout<V> {
    /// A long key passes 0 for its second word, which changes when it is stored.
    #[inline(always)]
    fn home(&self, low: u64, high: u64) -> usize {
        let product = u128::from(low ^ self.seeds[0]) * u128::from(high ^ self.seeds[1]);
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((u128::from(hash) * self.capacity as u128) >> 64) as usize
    }
}

impl<V> Queue<V> {
    /// [`Combine::absorb`] must be given the empty queue before its first write.
    pub(crate) fn new() -> Self {
        let layout = Layout { slots: std::ptr::null(), capacity: 0, seeds: [0; 2] };
        let writes = [const { MaybeUninit::uninit() }; QUEUE_LENGTH];
        Queue { writes, length: 0, limit: QUEUE_LENGTH, long_keys: Vec::new(), layout }
    }

    /// Returns whether the queue must now be given to [`Combine::absorb`].
    #[inline(always)]
    pub(crate) fn push(&mut self, key: &[u8], value: V) -> bool {
        let (key, home) = if (1..=INLINE_BYTES).contains(&key.len()) {
            let bytes = first_16(key);
            let key = PackedKey(bytes as u64, (bytes >> 64) as u64 | (key.len() as u64 + 1) << 56);
            (key, self.layout.home(key.0, key.1))
        } else {
            let key = self.pack_long(key);
            (key, self.layout.home(key.0, 0))
        };
        let slot = self.layout.slots.wrapping_add(home);
        prefetch(slot);
        prefetch(slot.wrapping_add(1).wrapping_byte_sub(1));
        self.writes[self.length].write(Write { key, home, value });
        self.length += 1;
        self.length >= self.limit
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Empties the queue, even if the iterator is not used up; the rest is then leaked.
    #[inline(always)]
    fn drain(&mut self) -> (impl Iterator<Item = Write<V>>, &[u8]) {
        self.limit = QUEUE_LENGTH;
        let writes = &self.writes[..mem::take(&mut self.length)];
        // SAFETY: These were initialised, and with `length` at 0 nothing reads them again.
        (writes.iter().map(|write| unsafe { write.assume_init_read() }), &self.long_keys)
    }

    pub(crate) fn clear(&mut self) {
        self.drain().0.for_each(drop);
        self.long_keys.clear();
    }

    fn queued(&self) -> &[Write<V>] {
        // SAFETY: The first `length` are initialised.
        unsafe { self.writes[..self.length].assume_init_ref() }
    }

    /// The empty key counts as long too, which spares short ones a test.
    #[inline(never)]
    fn pack_long(&mut self, key: &[u8]) -> PackedKey {
        let place = self.long_keys.len() as u64;
        self.long_keys.extend_from_slice(&(key.len() as u32).to_le_bytes());
        append(&mut self.long_keys, key);
        if self.long_keys.len() >= 1 << 16 {
            self.limit = 0;
        }
        let hash = rapidhash::v3::rapidhash_v3_nano_inline::<false, false>(key, &DEFAULT_RAPID_SECRETS);
        PackedKey(hash, QUEUED_LONG | place)
    }
}

/// Takes each encoded key and its value when a table is emptied.
pub(crate) type Emit<'a, V> = dyn FnMut(&[u8], V) -> Result<()> + 'a;

/// A table without its combine function's type.
pub(crate) trait Combine<V> {
    fn absorb(&mut self, queue: &mut Queue<V>, emit: &mut Emit<V>) -> Result<()>;
    fn empty(&mut self, emit: &mut Emit<V>) -> Result<()>;
    /// Whether the table has just been emptied after merging next to nothing.
    fn is_futile(&mut self) -> bool;
}

pub(crate) struct Table<V, F> {
    slots: Slots<V>,
    keys: usize,
    /// The writes since the table was last emptied.
    writes: usize,
    is_futile: bool,
    /// Long keys, each after its four-byte length.
    arena: MmapMut,
    arena_used: usize,
    /// The most that the arena has held. Those pages stay resident.
    arena_peak: usize,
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
            writes: 0,
            is_futile: false,
            arena: map_pages(allowance)?,
            arena_used: 0,
            arena_peak: 0,
            heap_bytes: 0,
            allowance,
            seeds: [random.hash_one(0), random.hash_one(1)],
            combine,
        })
    }

    fn layout(&mut self) -> Layout<V> {
        Layout { slots: self.slots.as_mut_slice().as_ptr(), capacity: self.slots.capacity, seeds: self.seeds }
    }

    fn used(&self) -> usize {
        self.slots.capacity * size_of::<Slot<V>>() + self.arena_used + self.heap_bytes
    }

    /// Leaves slots for a whole queue, so that applying one never has to stop.
    #[inline(always)]
    fn make_room(&mut self, emit: &mut Emit<V>) -> Result<()> {
        let (capacity, slot_size) = (self.slots.capacity, size_of::<Slot<V>>());
        let keys = self.keys + QUEUE_LENGTH;
        // A table that fits in the cache is kept sparser, since mispredicted probes are then its main cost.
        if keys * if capacity * slot_size < 1 << 18 { 8 } else { 2 } > capacity {
            // The old slots are still there while the new ones fill, and long keys will grow with them.
            let resident = self.used() + self.arena_peak.saturating_sub(self.arena_used);
            let room = self.allowance.saturating_sub(resident) / (slot_size + self.arena_used / capacity);
            if room >= capacity * 3 / 2 {
                return self.grow(room.min(capacity * 4));
            }
        }
        if keys * 8 > capacity * 5 || self.used() > self.allowance { self.empty(emit) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, capacity: usize) -> Result<()> {
        let mut old = mem::replace(&mut self.slots, Slots::new(capacity)?);
        let (layout, slots) = (self.layout(), self.slots.as_mut_slice());
        for (key, value) in old.as_mut_slice().iter_mut().filter_map(Slot::take) {
            let mut index = layout.home(key.0, if key.is_long() { 0 } else { key.1 });
            while !slots[index].is_empty() {
                index = if index + 1 == capacity { 0 } else { index + 1 };
            }
            slots[index].fill(key, value);
        }
        Ok(())
    }

    /// Makes room for the queue's long keys, and asks for the stored ones that are likely the same.
    fn prepare_long_keys(&mut self, queue: &Queue<V>, emit: &mut Emit<V>) -> Result<()> {
        if self.arena_used + queue.long_keys.len() > self.arena.len() {
            self.empty(emit)?;
            if queue.long_keys.len() > self.arena.len() {
                self.arena = map_pages(queue.long_keys.len())?;
            }
        }
        let slots = self.slots.as_mut_slice();
        // Short keys fetch something harmless, which is cheaper than a branch.
        for write in queue.queued() {
            let found = slots[write.home].key;
            let likely = select_unpredictable(
                found.is_long() & (found.0 == write.key.0),
                place(found),
                self.arena_used,
            );
            prefetch(self.arena.as_ptr().wrapping_add(likely));
            prefetch(self.arena.as_ptr().wrapping_add(likely + 32));
        }
        Ok(())
    }

    /// Applies a write whose key is not inline in its home slot.
    #[inline(never)]
    fn probe(&mut self, home: usize, key: PackedKey, value: V, long_keys: &[u8]) -> Result<()> {
        let (slots, mut index) = (self.slots.as_mut_slice(), home);
        loop {
            let slot = &mut slots[index];
            let is_same_long = || {
                key.is_long()
                    && slot.key.is_long()
                    && long_key(&self.arena, slot.key) == long_key(long_keys, key)
            };
            if slot.key.0 == key.0 && (slot.key.1 == key.1 || is_same_long()) {
                // Frequent keys thus end up at home. The other key stays reachable, as no slot between is empty.
                slots.swap(home, index);
                // SAFETY: The slot's second word is not zero, so it holds a value.
                let total = unsafe { slots[home].value.assume_init_mut() };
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
        // A few long keys do not repay another pass over the queue.
        if queue.long_keys.len() > 100 || self.arena_used + queue.long_keys.len() > self.arena.len() {
            self.prepare_long_keys(queue, emit)?;
        }
        if mem::needs_drop::<V>() {
            self.heap_bytes +=
                queue.queued().iter().map(|write| value::heap_size(&write.value)).sum::<usize>();
        }
        self.writes += queue.len();
        let (writes, long_keys) = queue.drain();
        for Write { key, home, value } in writes {
            let slot = &mut self.slots.as_mut_slice()[home];
            if (slot.key.0 ^ key.0) | (slot.key.1 ^ key.1) == 0 {
                // SAFETY: A queued key's second word is not zero, so the slot holds a value.
                let total = unsafe { slot.value.assume_init_mut() };
                (self.combine)(total, value).map_err(|error| name_key(error, key, long_keys))?;
            } else {
                self.probe(home, key, value, long_keys)?;
            }
        }
        queue.long_keys.clear();
        self.make_room(emit)?;
        queue.layout = self.layout();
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
        self.arena_peak = self.arena_peak.max(self.arena_used);
        self.is_futile = self.writes < self.keys + self.keys / 16;
        (self.keys, self.writes, self.arena_used, self.heap_bytes) = (0, 0, 0, 0);
        Ok(())
    }

    fn is_futile(&mut self) -> bool {
        mem::take(&mut self.is_futile)
    }
}

#[inline(always)]
fn place(key: PackedKey) -> usize {
    (key.1 << 8 >> 8) as usize
}

/// A long key with the length before it.
#[inline(always)]
fn long_key(buffer: &[u8], key: PackedKey) -> &[u8] {
    let framed = &buffer[place(key)..];
    &framed[..4 + u32::from_le_bytes([framed[0], framed[1], framed[2], framed[3]]) as usize]
}

#[inline(always)]
fn with_bytes<T>(key: PackedKey, long_keys: &[u8], take: impl FnOnce(&[u8]) -> T) -> T {
    let inline = (u128::from(key.1) << 64 | u128::from(key.0)).to_le_bytes();
    take(if key.is_long() { &long_key(long_keys, key)[4..] } else { &inline[..usize::from(inline[15]) - 1] })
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
            table.absorb(&mut queue, &mut emit).unwrap();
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
