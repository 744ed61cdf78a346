//! The sort buffer: entries at its front, and an [`Item`] for each at its back.

use anyhow::Result;
use memmap2::MmapMut;
use plugin_api::abi::entries::{self, Bounds};
use plugin_api::scan::{SPARE, prefetch};

use super::sort::{self, Item, offset, shared_length};
use super::{Entry, Sequence};
use crate::memory::map_pages;

/// Each entry needs room for its item, and for a copy while sorting.
pub const ENTRY_OVERHEAD: usize = 2 * size_of::<Item>();
/// A new sequence number starts at a multiple of this, so an entry's offset tells its number.
const GRANULE: usize = 4 << 10;
/// Skipping a shorter stem does not repay checking it, and a longer one is rare.
const STEM_LENGTHS: std::ops::Range<usize> = 4..1024;

pub struct SortBuffer {
    pages: MmapMut,
    used: usize,
    count: usize,
    /// What all keys start with. Items hold the bytes after it, except the first `stale`, which saw a longer stem.
    stem: Vec<u8>,
    stale: usize,
    /// That of each granule but the last ones, which have the current number.
    sequences: Vec<Sequence>,
}

impl SortBuffer {
    pub fn new(capacity: usize) -> Result<Self> {
        let (pages, stem, sequences) = (map_pages(capacity / 16 * 16)?, Vec::new(), Vec::new());
        Ok(SortBuffer { pages, used: 0, count: 0, stem, stale: 0, sequences })
    }

    pub fn capacity(&self) -> usize {
        self.pages.len()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Gives `sequence` to the entries that have no number yet.
    pub fn end_sequence(&mut self, sequence: Sequence) {
        self.used = self.used.next_multiple_of(GRANULE);
        self.sequences.resize(self.used / GRANULE, sequence);
    }

    /// Takes as many of the first entries as fit, and returns their length.
    pub fn push(&mut self, batch: &[u8]) -> usize {
        let (used, capacity, mut taken) = (self.used, self.pages.len(), 0);
        let items = bytemuck::cast_slice_mut::<u8, Item>(&mut self.pages);
        for entry in entries::bounds(batch, 0) {
            if used + entry.end + (self.count + 1) * ENTRY_OVERHEAD > capacity {
                break;
            }
            let key = entry.key(batch);
            if self.count == 0 {
                self.stem = key[..key.len().min(STEM_LENGTHS.end)].to_vec();
            } else if let shared = shared_length(&self.stem, key)
                && shared < self.stem.len()
            {
                self.stem.truncate(if shared < STEM_LENGTHS.start { 0 } else { shared });
                self.stale = self.count;
            }
            self.count += 1;
            items[items.len() - self.count] = sort::item(&key[self.stem.len()..], used + entry.start);
            taken = entry.end;
        }
        if taken > 0 {
            self.pages[used..used + taken].copy_from_slice(&batch[..taken]);
            self.used += taken;
        }
        taken
    }

    /// Passes every entry to `take` in order, with whether its key may be that of the one before, and empties the
    /// buffer. All must have their sequence numbers.
    #[inline(always)]
    pub fn drain_sorted(&mut self, mut take: impl FnMut(Entry<'_>, bool) -> Result<()>) -> Result<()> {
        let count = std::mem::take(&mut self.count);
        // The last byte that copying an entry of the mean size reads, up to the three cache lines that are asked for.
        let reach = (std::mem::take(&mut self.used) / count.max(1)).clamp(SPARE, 128) - 1;
        let items_start = self.pages.len() - count * ENTRY_OVERHEAD;
        let (data, items) = self.pages.split_at_mut(items_start);
        let (scratch, items) = bytemuck::cast_slice_mut::<u8, Item>(items).split_at_mut(count);
        items.reverse();
        sort::load(&mut items[..std::mem::take(&mut self.stale)], data, self.stem.len());
        sort::sort(items, scratch, data, self.stem.len());

        let (mut previous, sequences) = (Item::MAX, &self.sequences[..]);
        for (index, &item) in items.iter().enumerate() {
            if let Some(&ahead) = items.get(index + sort::AHEAD) {
                let entry = data.as_ptr().wrapping_add(offset(ahead));
                [0, reach / 2, reach].into_iter().for_each(|at| prefetch(entry.wrapping_add(at)));
            }
            let (sequence, bounds) = (sequences[offset(item) / GRANULE], Bounds::at(data, offset(item)));
            take(Entry { sequence, bytes: data, bounds }, sort::ties(item, previous))?;
            previous = item;
        }
        self.sequences.clear();
        Ok(())
    }
}
