//! The combine table: a list of entries in the order that their keys first came, and an index into it.
//!
//! Frequent keys come early, so they share cache lines and pages. A key of up to 15 bytes sits in its entry, and a
//! longer one in an arena. Writes are queued and then applied in short loops, in which their cache misses and page
//! walks overlap. When the table is full it is emptied into the shuffle.

mod index;
mod key;
mod pages;
mod queue;
#[cfg(test)]
mod tests;

use std::mem;

use anyhow::Result;
use bstr::ByteSlice;
use memmap2::MmapMut;

pub use pages::{HUGE_PAGE, map_pages};
pub(crate) use queue::Queue;

use crate::scan::prefetch;
use crate::{Value, value};
use index::{Home, Index, MAX_ENTRIES};
use key::{Entry, PackedKey, STORED_LONG};
use pages::{PageVec, map_aligned, release_passed};
use queue::QUEUE_LENGTH;

const FIRST_INDEX_BYTES: usize = 16 << 10;
/// How many entries ahead a walk through the table asks for memory.
const AHEAD: usize = 32;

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
    entries: PageVec<Entry<V>>,
    index: Index,
    missed: Vec<Entry<V>>,
    arena: MmapMut,
    arena_used: usize,
    /// A guess at what the values own.
    heap_bytes: usize,
    /// The writes since the table was last emptied.
    writes: usize,
    is_futile: bool,
    allowance: usize,
    combine: F,
}

impl<V: Value, F: Fn(&mut V, V) -> Result<()>> Table<V, F> {
    pub(crate) fn new(allowance: usize, combine: F) -> Result<Self> {
        Ok(Table {
            entries: Self::new_entries(allowance)?,
            index: Index::new(FIRST_INDEX_BYTES)?,
            missed: Vec::new(),
            arena: map_aligned(allowance)?,
            arena_used: 0,
            heap_bytes: 0,
            writes: 0,
            is_futile: false,
            allowance,
            combine,
        })
    }

    fn new_entries(allowance: usize) -> Result<PageVec<Entry<V>>> {
        PageVec::with_capacity(allowance / size_of::<Entry<V>>() + QUEUE_LENGTH)
    }

    /// Leaves room for a whole queue, so that applying one never has to stop.
    #[inline(always)]
    fn make_room(&mut self, emit: &mut Emit<V>) -> Result<()> {
        let (keys, index_bytes) = (self.entries.len() + QUEUE_LENGTH, self.index.bytes());
        let used = size_of_val(&self.entries[..]) + index_bytes + self.arena_used + self.heap_bytes;
        // An index that fits in the cache is kept sparser, since mispredicted overflows are then its main cost.
        let slots_per_key = if index_bytes < 1 << 20 { 8 } else { 2 };
        if used > self.allowance || keys > MAX_ENTRIES || keys * 4 > self.index.slots() * 3 {
            self.empty(emit)
        } else if keys * slots_per_key > self.index.slots() && used + 2 * index_bytes <= self.allowance {
            self.grow()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        self.index = Index::new(self.index.bytes() * 2)?;
        let entries = &self.entries[..];
        for (number, entry) in entries.iter().enumerate() {
            entries.get(number + AHEAD).inspect(|ahead| self.index.prefetch(self.index.home(ahead.key)));
            self.index.find_or_insert(self.index.home(entry.key), number, |_| false);
        }
        Ok(())
    }

    /// For each write, the number of the entry that likely has its key.
    #[inline(never)]
    fn look_up(&self, writes: &[Entry<V>], numbers: &mut [u32; QUEUE_LENGTH]) {
        let mut homes = [Home::default(); QUEUE_LENGTH];
        for (home, write) in homes.iter_mut().zip(writes) {
            *home = self.index.home(write.key);
            self.index.prefetch(*home);
        }
        for (number, &home) in numbers.iter_mut().zip(&homes).take(writes.len()) {
            *number = self.index.likely(home);
            let entry = self.entries.as_ptr().wrapping_add(*number as usize);
            prefetch(entry);
            prefetch(entry.wrapping_add(1).wrapping_byte_sub(1));
        }
    }

    /// Asks for the stored keys that the queue's long ones will be compared with.
    #[inline(always)]
    fn fetch_long_keys(&self, outsiders: &[u8], numbers: &[u32; QUEUE_LENGTH]) {
        for &position in outsiders {
            let entry = self.entries.get(numbers[usize::from(position)] as usize);
            let Some(key) = entry.map(|entry| entry.key).filter(|key| key.is_long()) else { continue };
            let (start, last) =
                (self.arena.as_ptr().wrapping_add(key.place()), key.long_length().min(128) - 1);
            [0, last / 2, last].into_iter().for_each(|offset| prefetch(start.wrapping_add(offset)));
        }
    }

    /// Applies the writes that find their likely entries, and moves the others to `missed`.
    #[inline(never)]
    fn apply_likely(&mut self, queue: &mut Queue<V>, numbers: &[u32; QUEUE_LENGTH]) -> Result<()> {
        let (entries, arena, queued_keys) = (&mut self.entries[..], &self.arena[..], &queue.key_bytes[..]);
        for (position, Entry { key, value }) in queue.writes.drain(..).enumerate() {
            match entries.get_mut(numbers[position % QUEUE_LENGTH] as usize) {
                Some(entry) if is_same(entry.key, arena, key, queued_keys) => {
                    (self.combine)(&mut entry.value, value)
                        .map_err(|error| name_key(error, key, queued_keys))?
                }
                _ => self.missed.push(Entry { key, value }),
            }
        }
        Ok(())
    }

    /// Applies a write whose key is new, or not in its likely entry.
    #[inline(always)]
    fn probe(&mut self, Entry { key, value }: Entry<V>, queued_keys: &[u8]) -> Result<()> {
        let has_key = |number: usize| is_same(self.entries[number].key, &self.arena, key, queued_keys);
        if let Some(number) = self.index.find_or_insert(self.index.home(key), self.entries.len(), has_key) {
            let combined = (self.combine)(&mut self.entries[number].value, value);
            return combined.map_err(|error| name_key(error, key, queued_keys));
        }
        let mut stored = key;
        if key.is_long() {
            self.arena[self.arena_used..][..key.long_length()].copy_from_slice(key.long_bytes(queued_keys));
            stored.1 = STORED_LONG | self.arena_used as u64;
            self.arena_used += key.long_length();
        }
        self.entries.push(Entry { key: stored, value });
        Ok(())
    }
}

impl<V: Value, F: Fn(&mut V, V) -> Result<()>> Combine<V> for Table<V, F> {
    fn absorb(&mut self, queue: &mut Queue<V>, emit: &mut Emit<V>) -> Result<()> {
        queue.settle()?;
        if self.arena_used + queue.key_bytes.len() > self.arena.len() {
            self.empty(emit)?;
            self.arena = map_aligned(self.allowance.max(queue.key_bytes.len()))?;
        }
        if mem::needs_drop::<V>() {
            self.heap_bytes += queue.writes.iter().map(|write| value::heap_size(&write.value)).sum::<usize>();
        }
        self.writes += queue.len();

        let mut numbers = [0; QUEUE_LENGTH];
        self.look_up(&queue.writes, &mut numbers);
        self.fetch_long_keys(&queue.outsiders, &numbers);
        self.apply_likely(queue, &numbers)?;
        let mut missed = mem::take(&mut self.missed);
        missed.drain(..).try_for_each(|write| self.probe(write, &queue.key_bytes))?;
        self.missed = missed;
        queue.clear();
        self.make_room(emit)
    }

    /// The pages are given back, since the next keys may need another mix of entries and arena.
    fn empty(&mut self, emit: &mut Emit<V>) -> Result<()> {
        self.is_futile = self.writes < self.entries.len() + self.entries.len() / 16;
        (self.writes, self.arena_used, self.heap_bytes) = (0, 0, 0);
        self.index = Index::new(self.index.bytes())?;
        let mut entries = mem::replace(&mut self.entries, Self::new_entries(self.allowance)?);
        let mut arena = mem::replace(&mut self.arena, map_aligned(self.allowance)?);
        entries.drain().try_for_each(|Entry { key, value }| {
            key.with_bytes(&arena, |bytes| emit(bytes, value))?;
            if key.is_long() {
                release_passed(&mut arena, key.place()..key.place() + key.long_length());
            }
            Ok(())
        })
    }

    fn is_futile(&mut self) -> bool {
        mem::take(&mut self.is_futile)
    }
}

#[inline(always)]
fn is_same(stored: PackedKey, arena: &[u8], queued: PackedKey, queued_keys: &[u8]) -> bool {
    #[inline(never)]
    fn is_same_long(stored: PackedKey, arena: &[u8], queued: PackedKey, queued_keys: &[u8]) -> bool {
        stored.is_long() && queued.is_long() && stored.long_bytes(arena) == queued.long_bytes(queued_keys)
    }
    stored.0 == queued.0 && (stored.1 == queued.1 || is_same_long(stored, arena, queued, queued_keys))
}

#[cold]
fn name_key(error: anyhow::Error, key: PackedKey, queued_keys: &[u8]) -> anyhow::Error {
    key.with_bytes(queued_keys, |bytes| combine_failed(error, bytes))
}

pub(crate) fn combine_failed(error: anyhow::Error, key: &[u8]) -> anyhow::Error {
    error.context(format!("combining the values of key {:?}", key[..key.len().min(80)].as_bstr()))
}
