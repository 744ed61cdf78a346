//! The combine table: a list of entries in the order that their keys first came, and an index into it.
//!
//! Frequent keys come early, so they share cache lines and pages. A key of up to 15 bytes sits in its entry, and a
//! longer one in an arena. Writes are queued and then applied in passes, each of which asks for the memory that the
//! next needs. A pass is a short loop because only then do the processor's page walks overlap. When the table is
//! full it is emptied into the shuffle.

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

pub use pages::map_pages;
pub(crate) use queue::Queue;

use crate::scan::prefetch;
use crate::{Value, value};
use index::{Home, Index, MAX_ENTRIES};
use key::{Entry, PackedKey, STORED_LONG};
use pages::PageVec;
use queue::QUEUE_LENGTH;

const FIRST_INDEX_BYTES: usize = 16 << 10;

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
            arena: map_pages(allowance)?,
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
        let mut number = 0;
        for entries in self.entries.chunks(QUEUE_LENGTH) {
            for &home in &fetch_homes(&self.index, entries)[..entries.len()] {
                self.index.find_or_insert(home, number, |_| false);
                number += 1;
            }
        }
        Ok(())
    }

    /// For each write, the number of the entry that likely has its key, or the number of entries.
    #[inline(always)]
    fn fetch_entries(&self, homes: &[Home]) -> [u32; QUEUE_LENGTH] {
        let (mut numbers, buckets) = ([0; QUEUE_LENGTH], self.index.buckets());
        for (number, home) in numbers.iter_mut().zip(homes) {
            *number = home.likely(buckets[home.bucket as usize]).min(self.entries.len()) as u32;
            let entry = self.entries.as_ptr().wrapping_add(*number as usize);
            prefetch(entry);
            prefetch(entry.wrapping_add(1).wrapping_byte_sub(1));
        }
        numbers
    }

    #[inline(always)]
    fn fetch_long_keys(&self, queue: &Queue<V>, numbers: &[u32; QUEUE_LENGTH]) {
        for &position in &queue.outsiders {
            let entry = self.entries.get(numbers[usize::from(position)] as usize);
            let Some(key) = entry.map(|entry| entry.key).filter(|key| key.is_long()) else { continue };
            let (start, last) =
                (self.arena.as_ptr().wrapping_add(key.place()), key.long_length().min(192) - 1);
            [0, last / 2, last].into_iter().for_each(|offset| prefetch(start.wrapping_add(offset)));
        }
    }

    /// Applies a write whose key is new, or not in its likely entry.
    #[inline(never)]
    fn probe(&mut self, home: Home, key: PackedKey, value: V, queued_keys: &[u8]) -> Result<()> {
        let has_key = |number: usize| is_same(self.entries[number].key, &self.arena, key, queued_keys);
        if let Some(number) = self.index.find_or_insert(home, self.entries.len(), has_key) {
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
            self.arena = map_pages(self.allowance.max(queue.key_bytes.len()))?;
        }
        if mem::needs_drop::<V>() {
            self.heap_bytes += queue.writes.iter().map(|write| value::heap_size(&write.value)).sum::<usize>();
        }
        self.writes += queue.len();

        let homes = fetch_homes(&self.index, &queue.writes);
        let numbers = self.fetch_entries(&homes[..queue.len()]);
        self.fetch_long_keys(queue, &numbers);
        let queued_keys = &queue.key_bytes[..];
        for ((Entry { key, value }, &number), home) in queue.writes.drain(..).zip(&numbers).zip(&homes) {
            match self.entries.get_mut(number as usize) {
                Some(entry) if is_same(entry.key, &self.arena, key, queued_keys) => {
                    (self.combine)(&mut entry.value, value)
                        .map_err(|error| name_key(error, key, queued_keys))?
                }
                _ => self.probe(*home, key, value, queued_keys)?,
            }
        }
        queue.clear();
        self.make_room(emit)
    }

    /// The pages are given back, since the next keys may need another mix of entries and arena.
    fn empty(&mut self, emit: &mut Emit<V>) -> Result<()> {
        self.is_futile = self.writes < self.entries.len() + self.entries.len() / 16;
        (self.writes, self.arena_used, self.heap_bytes) = (0, 0, 0);
        self.index = Index::new(self.index.bytes())?;
        let mut entries = mem::replace(&mut self.entries, Self::new_entries(self.allowance)?);
        let arena = mem::replace(&mut self.arena, map_pages(self.allowance)?);
        entries
            .drain()
            .try_for_each(|Entry { key, value }| key.with_bytes(&arena, |bytes| emit(bytes, value)))
    }

    fn is_futile(&mut self) -> bool {
        mem::take(&mut self.is_futile)
    }
}

#[inline(always)]
fn fetch_homes<V>(index: &Index, entries: &[Entry<V>]) -> [Home; QUEUE_LENGTH] {
    let (mut homes, buckets) = ([Home::default(); QUEUE_LENGTH], index.buckets().as_ptr());
    for (home, entry) in homes.iter_mut().zip(entries) {
        *home = index.home(entry.key);
        prefetch(buckets.wrapping_add(home.bucket as usize));
    }
    homes
}

#[inline(always)]
fn is_same(stored: PackedKey, arena: &[u8], queued: PackedKey, queued_keys: &[u8]) -> bool {
    (stored.0 ^ queued.0) | (stored.1 ^ queued.1) == 0
        || ((stored.0 == queued.0) & stored.is_long() & queued.is_long()
            && stored.long_bytes(arena) == queued.long_bytes(queued_keys))
}

#[cold]
fn name_key(error: anyhow::Error, key: PackedKey, queued_keys: &[u8]) -> anyhow::Error {
    key.with_bytes(queued_keys, |bytes| combine_failed(error, bytes))
}

pub(crate) fn combine_failed(error: anyhow::Error, key: &[u8]) -> anyhow::Error {
    error.context(format!("combining the values of key {:?}", key[..key.len().min(80)].as_bstr()))
}
