//! Makes a [`Run`], in memory if the budget allows and else on disk.

use std::ops::Range;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use memmap2::MmapMut;
use plugin_api::abi::entries::Bounds;
use plugin_api::scan::{self, SPARE, put};

use super::run::{BLOCK_PREFIX, Index, Run, Store};
use super::skew::HeavyKeys;
use super::sort::shared_length;
use super::spill::{self, SpillWriter};
use super::{Entry, Sequence, Shuffle};
use crate::memory::{HUGE_PAGE, Reservation, map_pages};

/// With no system call to pay for, blocks can be so small that a merge of many runs stays in the cache.
const MEMORY_BLOCK_BYTES: usize = 4 << 10;
/// A longer separator is left out of the index.
const MAX_SEPARATOR: usize = 1 << 10;

/// Takes entries in key order, and joins the payloads of equal keys.
pub struct RunWriter<'a> {
    shuffle: &'a Shuffle<'a>,
    target: Target<'a>,
    /// The whole run if it stays in memory, and else one block.
    pages: MmapMut,
    /// The block so far, and where its last entry starts.
    block: Range<usize>,
    last: usize,
    last_sequence: Sequence,
    sequence_width: usize,
    block_bytes: usize,
    /// The size of the finished blocks.
    bytes: u64,
    largest_block: usize,
    index: Index,
    mark_spacing: usize,
    blocks_since_mark: usize,
    /// The size of the entries of the last key.
    key_bytes: usize,
    heavy_keys: HeavyKeys,
}

enum Target<'a> {
    Memory(Reservation),
    Disk(SpillWriter<'a>),
}

impl<'a> RunWriter<'a> {
    /// The entries and their sequence numbers take at most `bytes`.
    pub fn new(shuffle: &'a Shuffle<'a>, bytes: usize) -> Result<Self> {
        // Joining payloads never adds bytes, and blocks are far longer on average than this allows for.
        let whole = resident_size(bytes + bytes / 256 + 2 * SPARE);
        let (target, capacity, block_bytes) = match shuffle.retained.reserve(whole) {
            Some(reservation) => (Target::Memory(reservation), whole, MEMORY_BLOCK_BYTES),
            None => {
                let writer = SpillWriter::new(shuffle.job, &shuffle.spill_files)?;
                (Target::Disk(writer), spill::BLOCK_BYTES + 2 * SPARE, spill::BLOCK_BYTES)
            }
        };
        Ok(RunWriter {
            shuffle,
            target,
            pages: map_pages(capacity)?,
            block: BLOCK_PREFIX..BLOCK_PREFIX,
            last: 0,
            last_sequence: 0,
            sequence_width: shuffle.sequence_width(),
            block_bytes,
            bytes: 0,
            largest_block: 0,
            index: Index::default(),
            mark_spacing: block_bytes * shuffle.index_stride(),
            blocks_since_mark: 0,
            key_bytes: 0,
            heavy_keys: HeavyKeys::default(),
        })
    }

    /// Without `may_repeat`, the entry's key is known to be new.
    #[inline(always)]
    pub fn push(&mut self, entry: Entry<'_>, may_repeat: bool) -> Result<()> {
        let (whole, width) = (entry.whole(), self.sequence_width);
        let fits = self.block.end - self.block.start + width + whole.len() <= self.block_bytes;
        let mut is_same_key = false;
        if may_repeat && !self.block.is_empty() {
            let (mut last, payload) = (Bounds::at(&self.pages, self.last), entry.payload());
            is_same_key = scan::equal(entry.key(), last.key(&self.pages));
            if is_same_key
                && fits
                && entry.sequence == self.last_sequence
                && last.lengthen(&mut self.pages, payload.len())
            {
                put(&mut self.pages[self.block.end..], payload);
                (self.block.end, self.key_bytes) = (last.end, self.key_bytes + payload.len());
                return Ok(());
            }
        }
        if !fits || (!is_same_key && self.key_bytes > self.heavy_keys.floor().min(self.mark_spacing)) {
            self.prepare(entry.key(), whole.len(), fits, is_same_key)?;
        }
        let room = &mut self.pages[self.block.end..];
        room[..size_of::<Sequence>()].copy_from_slice(&entry.sequence.to_le_bytes());
        put(&mut room[width..], whole);
        (self.last, self.last_sequence) = (self.block.end + width, entry.sequence);
        self.block.end = self.last + whole.len();
        self.key_bytes = if is_same_key { self.key_bytes } else { 0 } + width + whole.len();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        let mut length = 0;
        if !self.block.is_empty() {
            self.heavy_keys.offer(Bounds::at(&self.pages, self.last).key(&self.pages), self.key_bytes);
            length = self.store_block()? as usize;
        }
        let store = match self.target {
            Target::Memory(mut reservation) => {
                let page = if self.pages.len() >= HUGE_PAGE { HUGE_PAGE } else { 4096 };
                reservation.shrink_to((length + SPARE).next_multiple_of(page));
                Store::Memory { pages: RwLock::new(self.pages), length, _reservation: reservation }
            }
            Target::Disk(writer) => Store::Disk(writer.finish(self.bytes)?),
        };
        self.shuffle.index_bytes.fetch_add(self.index.shrink(), Relaxed);
        Ok(Run {
            store,
            index: self.index,
            bytes: self.bytes,
            largest_block: self.largest_block,
            mark_spacing: self.mark_spacing,
            released: AtomicU64::new(0),
            heavy_keys: self.heavy_keys,
        })
    }

    /// The rare steps before an entry: noting that the last key was heavy, and starting a block.
    #[inline(never)]
    fn prepare(&mut self, key: &[u8], entry_bytes: usize, fits: bool, is_same_key: bool) -> Result<()> {
        if !self.block.is_empty() {
            let last = Bounds::at(&self.pages, self.last);
            if !is_same_key {
                self.heavy_keys.offer(last.key(&self.pages), self.key_bytes);
            }
            let after_heavy_key = !is_same_key && self.key_bytes > 4 * self.mark_spacing;
            if fits && !after_heavy_key {
                return Ok(());
            }
            let position = self.store_block()?;
            self.blocks_since_mark += 1;
            // A block can be marked only if it starts with a new key.
            if !is_same_key
                && (after_heavy_key || self.blocks_since_mark * self.block_bytes >= self.mark_spacing)
            {
                let last_key = last.key(&self.pages);
                // After a heavy key comes its very successor, so that no later range has to read through it.
                let (stem, last_byte) = match shared_length(last_key, key) {
                    _ if after_heavy_key => (last_key, 0),
                    shared => (&key[..shared], key[shared]),
                };
                if stem.len() < MAX_SEPARATOR {
                    self.index.add([stem, &[last_byte]], position, self.bytes);
                    self.blocks_since_mark = 0;
                }
            }
            let start = if let Target::Memory(_) = self.target { self.block.end } else { 0 } + BLOCK_PREFIX;
            self.block = start..start;
        }
        if matches!(self.target, Target::Disk(_)) && self.pages.len() < entry_bytes + 2 * SPARE {
            self.pages = map_pages(entry_bytes + 2 * SPARE)?;
        }
        Ok(())
    }

    /// Returns the position of the next block.
    fn store_block(&mut self) -> Result<u64> {
        let length = self.block.len();
        self.bytes += length as u64;
        self.largest_block = self.largest_block.max(length);
        if let Target::Disk(writer) = &mut self.target {
            return writer.write_block(&self.pages[self.block.clone()]);
        }
        self.pages[self.block.start - BLOCK_PREFIX..self.block.start]
            .copy_from_slice(&(length as u32).to_le_bytes());
        Ok(self.block.end as u64)
    }
}

/// A mapping of whole huge pages is aligned to them by the kernel.
fn resident_size(bytes: usize) -> usize {
    bytes.next_multiple_of(if bytes >= HUGE_PAGE { HUGE_PAGE } else { 4096 })
}
