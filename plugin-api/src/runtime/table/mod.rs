//! The combine table: open addressing, with short keys and values inline.
//!
//! A key of up to 15 bytes sits in its slot, so finding it costs one cache line and two compares. A longer
//! key's slot holds its hash and its place in an arena. Writes are queued and then applied together, so that
//! their cache misses overlap. When the table is full it is emptied into the shuffle.
#![allow(unsafe_code)]

mod key;
mod queue;
mod slots;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};
use std::hint::select_unpredictable;
use std::mem;

use anyhow::Result;
use bstr::ByteSlice;
use memmap2::MmapMut;

pub(crate) use queue::Queue;
pub use slots::map_pages;

use crate::scan::prefetch;
use crate::{Value, value};
use key::{PackedKey, STORED_LONG, long_key, place, with_bytes};
use queue::{Layout, QUEUE_LENGTH, Write};
use slots::{Slot, Slots};

const FIRST_CAPACITY: usize = 1 << 10;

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

#[cold]
fn name_key(error: anyhow::Error, key: PackedKey, long_keys: &[u8]) -> anyhow::Error {
    with_bytes(key, long_keys, |bytes| combine_failed(error, bytes))
}

pub(crate) fn combine_failed(error: anyhow::Error, key: &[u8]) -> anyhow::Error {
    error.context(format!("combining the values of key {:?}", key[..key.len().min(80)].as_bstr()))
}
