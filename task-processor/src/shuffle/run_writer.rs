//! Makes a [`Run`], in memory if the budget allows and else on disk.

use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use memmap2::MmapMut;
use plugin_api::abi::entries::Bounds;
use plugin_api::scan::{self, loose_32};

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
/// A short copy may run over by this much.
const SLACK: usize = 64;

/// Takes entries in key order, and joins the payloads of equal keys.
pub struct RunWriter<'a> {
    shuffle: &'a Shuffle<'a>,
    target: Target<'a>,
    /// The whole run if it stays in memory, and else one block.
    pages: MmapMut,
    block_start: usize,
    /// The block's last entry. It is empty, at the block's start, until there is one.
    last: Bounds,
    last_sequence: Sequence,
    sequence_width: usize,
    block_bytes: usize,
    /// The size of the finished blocks.
    bytes: u64,
    largest_block: usize,
    index: Index,
    mark_spacing: usize,
    blocks_since_mark: usize,
    /// Where the entries of the last key start, in the run's bytes.
    key_start: u64,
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
        let whole = resident_size(bytes + bytes / 256 + 2 * SLACK);
        let (target, capacity, block_bytes) = match shuffle.retained.reserve(whole) {
            Some(reservation) => (Target::Memory(reservation), whole, MEMORY_BLOCK_BYTES),
            None => {
                let writer = SpillWriter::new(shuffle.job, &shuffle.spill_files)?;
                (Target::Disk(writer), spill::BLOCK_BYTES + 2 * SLACK, spill::BLOCK_BYTES)
            }
        };
        Ok(RunWriter {
            shuffle,
            target,
            pages: map_pages(capacity)?,
            block_start: BLOCK_PREFIX,
            last: empty_at(BLOCK_PREFIX),
            last_sequence: 0,
            sequence_width: shuffle.sequence_width(),
            block_bytes,
            bytes: 0,
            largest_block: 0,
            index: Index::default(),
            mark_spacing: block_bytes * shuffle.index_stride(),
            blocks_since_mark: 0,
            key_start: 0,
            heavy_keys: HeavyKeys::default(),
        })
    }

    /// Without `may_repeat`, the entry's key is known to be new.
    #[inline(always)]
    pub fn push(&mut self, entry: Entry<'_>, may_repeat: bool) -> Result<()> {
        let (whole, filled) = (entry.whole(), self.last.end - self.block_start);
        let fits = filled + self.sequence_width + whole.len() <= self.block_bytes;
        let is_same_key = may_repeat && filled > 0 && scan::equal(entry.key(), self.last.key(&self.pages));
        if is_same_key {
            let (payload, end) = (entry.payload(), self.last.end);
            if fits
                && entry.sequence == self.last_sequence
                && self.last.lengthen(&mut self.pages, payload.len())
            {
                put(&mut self.pages[end..], payload);
                return Ok(());
            }
        }
        let mut was_heavy = false;
        if !is_same_key {
            let key_bytes = self.end_key();
            was_heavy = key_bytes > 4 * self.mark_spacing as u64;
        }
        if !fits || was_heavy {
            self.start_block(entry, is_same_key, was_heavy)?;
        }
        let start = self.last.end + self.sequence_width;
        let room = &mut self.pages[self.last.end..];
        room[..size_of::<Sequence>()].copy_from_slice(&entry.sequence.to_le_bytes());
        put(&mut room[self.sequence_width..], whole);
        let moved = |position: usize| position - entry.bounds.start + start;
        let Bounds { key, payload, end, .. } = entry.bounds;
        self.last = Bounds { start, key: moved(key), payload: moved(payload), end: moved(end) };
        self.last_sequence = entry.sequence;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        self.end_key();
        let length = if self.last.end > self.block_start { self.store_block()? as usize } else { 0 };
        let store = match self.target {
            Target::Memory(mut reservation) => {
                let page = if self.pages.len() >= HUGE_PAGE { HUGE_PAGE } else { 4096 };
                reservation.shrink_to((length + SLACK).next_multiple_of(page));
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

    /// Returns how many bytes the last key has.
    #[inline(always)]
    fn end_key(&mut self) -> u64 {
        let end = self.bytes + (self.last.end - self.block_start) as u64;
        let key_bytes = end - std::mem::replace(&mut self.key_start, end);
        self.heavy_keys.offer(|| self.last.key(&self.pages), key_bytes);
        key_bytes
    }

    /// Makes an empty block with room for `next`. It can be marked in the index only if that has a new key.
    #[inline(never)]
    fn start_block(&mut self, next: Entry<'_>, is_same_key: bool, after_heavy_key: bool) -> Result<()> {
        if self.last.end > self.block_start {
            let position = self.store_block()?;
            self.blocks_since_mark += 1;
            if !is_same_key
                && (after_heavy_key || self.blocks_since_mark * self.block_bytes >= self.mark_spacing)
            {
                let (last_key, key) = (self.last.key(&self.pages), next.key());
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
            if let Target::Memory(_) = self.target {
                self.block_start = self.last.end + BLOCK_PREFIX;
            }
            self.last = empty_at(self.block_start);
        }
        let room = next.whole().len() + 2 * SLACK;
        if matches!(self.target, Target::Disk(_)) && self.pages.len() < room {
            self.pages = map_pages(room)?;
        }
        Ok(())
    }

    /// Returns the position of the next block.
    fn store_block(&mut self) -> Result<u64> {
        let length = self.last.end - self.block_start;
        self.bytes += length as u64;
        self.largest_block = self.largest_block.max(length);
        if let Target::Disk(writer) = &mut self.target {
            return writer.write_block(&self.pages[self.block_start..self.last.end]);
        }
        self.pages[self.block_start - BLOCK_PREFIX..self.block_start]
            .copy_from_slice(&(length as u32).to_le_bytes());
        Ok(self.last.end as u64)
    }
}

fn empty_at(position: usize) -> Bounds {
    Bounds { start: position, key: position, payload: position, end: position }
}

/// Copies `bytes` to the front of `target`, which has [`SLACK`] to spare.
#[inline(always)]
fn put(target: &mut [u8], bytes: &[u8]) {
    match loose_32(bytes) {
        Some(loose) => target[..32].copy_from_slice(&loose),
        None => target[..bytes.len()].copy_from_slice(bytes),
    }
}

/// A mapping of whole huge pages is aligned to them by the kernel.
fn resident_size(bytes: usize) -> usize {
    bytes.next_multiple_of(if bytes >= HUGE_PAGE { HUGE_PAGE } else { 4096 })
}
