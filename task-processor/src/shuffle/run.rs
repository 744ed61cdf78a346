//! A run: sorted entries in blocks, with an index of where keys begin.

use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use memmap2::MmapMut;
use plugin_api::abi::entries;
use plugin_api::scan;

use super::Shuffle;
use super::skew::HeavyKeys;
use super::sort::shared_length;
use super::spill::{SpillWriter, Spilled};
use crate::memory::{HUGE_PAGE, Reservation, map_pages, release_pages};

/// A merge holds one block of each run, and a key range reads one that it only partly needs.
pub const DISK_BLOCK_BYTES: usize = 16 << 10;
/// With no system call to pay for, blocks can be so small that a merge of many runs stays in the cache.
const MEMORY_BLOCK_BYTES: usize = 4 << 10;
/// A longer separator is left out of the index.
const MAX_SEPARATOR: usize = 1 << 10;

pub struct Run {
    store: Store,
    index: Index,
    bytes: u64,
    largest_block: usize,
    /// The usual bytes between two marks of the index.
    pub(super) mark_spacing: usize,
    /// The position up to which the blocks have been given back.
    released: AtomicU64,
    pub(super) heavy_keys: HeavyKeys,
}

enum Store {
    /// Each block follows its four-byte length.
    Memory {
        pages: RwLock<MmapMut>,
        length: usize,
        _reservation: Reservation,
    },
    Disk(Spilled),
}

/// Every key before a mark's block is less than its separator, and no key from there on is.
#[derive(Default)]
struct Index {
    separators: Vec<u8>,
    marks: Vec<Mark>,
}

struct Mark {
    separator_start: u32,
    separator_length: u32,
    position: u64,
    /// The entry bytes before the block.
    bytes_before: u64,
}

impl Run {
    /// The size of the entries.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn largest_block(&self) -> usize {
        self.largest_block
    }

    /// Each separator, with the bytes that lie between it and the one before.
    pub(super) fn separators(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let mut previous = 0;
        let marks = self.index.marks.iter();
        marks.map(move |mark| {
            (
                self.index.separator(mark),
                mark.bytes_before - std::mem::replace(&mut previous, mark.bytes_before),
            )
        })
    }

    /// The positions between which the first key that is not less than `key` lies.
    pub(super) fn locate(&self, key: &[u8]) -> (u64, u64) {
        let marks = &self.index.marks;
        let after = marks.partition_point(|mark| self.index.separator(mark) <= key);
        let from = after.checked_sub(1).map(|index| &marks[index]);
        match from {
            Some(mark) if self.index.separator(mark) == key => (mark.position, mark.position),
            _ => (
                from.map_or(0, |mark| mark.position),
                marks.get(after).map_or(self.end(), |mark| mark.position),
            ),
        }
    }

    pub(super) fn end(&self) -> u64 {
        match &self.store {
            Store::Memory { length, .. } => *length as u64,
            Store::Disk(spilled) => spilled.length(),
        }
    }

    /// Asks the kernel for the blocks that are about to be read.
    pub(super) fn read_ahead(&self, from: u64, to: u64) {
        if let Store::Disk(spilled) = &self.store {
            spilled.read_ahead(from, to);
        }
    }

    /// Puts the block at `position` at the start of `block`. Returns its length and the next one's position.
    pub(super) fn read_block(
        &self,
        position: u64,
        block: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
    ) -> Result<(usize, u64)> {
        match &self.store {
            Store::Memory { pages, .. } => {
                let pages = pages.read().unwrap();
                let (length, rest) =
                    pages[position as usize..].split_first_chunk().expect("a block has a length");
                let length = u32::from_le_bytes(*length) as usize;
                // Copying streams from memory far faster than a merge's scattered reads would.
                block.clear();
                block.extend_from_slice(&rest[..length]);
                (0..8).for_each(|line| scan::prefetch(rest.as_ptr().wrapping_add(length + line * 64)));
                Ok((length, position + 4 + length as u64))
            }
            Store::Disk(spilled) => spilled.read_block(position, block, scratch),
        }
    }

    /// Gives back the memory of keys less than `key`, which nothing may read again. The output then reuses
    /// pages that are already backed, which costs far less than first touching others. Disk is kept, since
    /// freeing it may wait for the file system's journal.
    pub fn release_below(&self, key: &[u8]) {
        if let Store::Memory { pages, .. } = &self.store {
            let position = self.locate(key).0 / HUGE_PAGE as u64 * HUGE_PAGE as u64;
            let range = self.released.fetch_max(position, Relaxed)..position;
            if !range.is_empty() {
                release_pages(&mut pages.write().unwrap(), range);
            }
        }
    }

    /// For a run that will not be read again. Dropping it frees no disk, since its file holds others.
    pub fn free_disk(&self) {
        if let Store::Disk(spilled) = &self.store {
            spilled.free();
        }
    }
}

impl Index {
    fn separator(&self, mark: &Mark) -> &[u8] {
        &self.separators[mark.separator_start as usize..][..mark.separator_length as usize]
    }
}

/// Takes entries in key order, and joins the payloads of equal keys.
pub struct RunWriter<'a> {
    shuffle: &'a Shuffle<'a>,
    target: Target<'a>,
    index: Index,
    index_stride: usize,
    block_bytes: usize,
    blocks_since_mark: usize,
    bytes: u64,
    largest_block: usize,
    block: Vec<u8>,
    /// Where the last entry starts in `block`, which is empty only before the first.
    last_entry: usize,
    /// Where the entries of the last key start, in the run's bytes.
    key_start: u64,
    heavy_keys: HeavyKeys,
}

enum Target<'a> {
    Memory { pages: MmapMut, length: usize, reservation: Reservation },
    Disk(SpillWriter<'a>),
}

impl<'a> RunWriter<'a> {
    /// The entries take at most `bytes`.
    pub fn new(shuffle: &'a Shuffle<'a>, bytes: usize) -> Result<Self> {
        // Joining payloads never adds bytes, and blocks are far longer on average than this allows for.
        let capacity = resident_size(bytes + bytes / 256 + 16);
        let target = match shuffle.retained.reserve(capacity) {
            Some(reservation) => Target::Memory { pages: map_pages(capacity)?, length: 0, reservation },
            None => Target::Disk(SpillWriter::new(shuffle.job, &shuffle.spill_files)?),
        };
        let block_bytes = if let Target::Disk(_) = target { DISK_BLOCK_BYTES } else { MEMORY_BLOCK_BYTES };
        Ok(RunWriter {
            shuffle,
            target,
            block_bytes,
            index: Index::default(),
            index_stride: shuffle.index_stride(),
            blocks_since_mark: 0,
            bytes: 0,
            largest_block: 0,
            block: Vec::with_capacity(block_bytes + 32),
            last_entry: 0,
            key_start: 0,
            heavy_keys: HeavyKeys::default(),
        })
    }

    #[inline(always)]
    pub fn push(&mut self, key: &[u8], payload: &[u8]) -> Result<()> {
        if !self.block.is_empty() {
            let (key_length, payload_length) = entries::lengths(&self.block[self.last_entry..]);
            let (last_key, last_payload) =
                self.block[self.last_entry + entries::HEADER..].split_at(key_length);
            let is_same_key = scan::equal(key, last_key);
            let fits = self.block.len() + entries::HEADER + key.len() + payload.len() <= self.block_bytes;
            let sequence = if self.shuffle.ordered { 8 } else { 0 };
            if is_same_key && fits && (sequence == 0 || payload[..8] == last_payload[..8]) {
                let header = entries::header(key_length, payload_length + payload.len() - sequence);
                self.block[self.last_entry..][..entries::HEADER].copy_from_slice(&header);
                scan::append(&mut self.block, &payload[sequence..]);
                return Ok(());
            }
            let mut was_long = false;
            if !is_same_key {
                let end = self.bytes + self.block.len() as u64;
                let key_bytes = end - std::mem::replace(&mut self.key_start, end);
                self.heavy_keys.offer(last_key, key_bytes);
                was_long = key_bytes > (4 * self.block_bytes * self.index_stride) as u64;
            }
            if !fits || was_long {
                self.end_block((!is_same_key).then_some(key), was_long)?;
            }
        }
        self.last_entry = self.block.len();
        entries::push(&mut self.block, key, payload);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        if let Some((last_key, _)) = entries::iter(&self.block[self.last_entry..]).next() {
            self.heavy_keys.offer(last_key, self.bytes + self.block.len() as u64 - self.key_start);
        }
        if !self.block.is_empty() {
            self.end_block(None, false)?;
        }
        let store = match self.target {
            Target::Memory { pages, length, mut reservation } => {
                let page = if pages.len() >= HUGE_PAGE { HUGE_PAGE } else { 4096 };
                reservation.shrink_to(length.next_multiple_of(page));
                Store::Memory { pages: RwLock::new(pages), length, _reservation: reservation }
            }
            Target::Disk(writer) => Store::Disk(writer.finish(self.bytes)?),
        };
        self.index.marks.shrink_to_fit();
        self.index.separators.shrink_to_fit();
        self.shuffle
            .index_bytes
            .fetch_add(self.index.separators.len() + size_of_val(&self.index.marks[..]), Relaxed);
        Ok(Run {
            store,
            index: self.index,
            bytes: self.bytes,
            largest_block: self.largest_block,
            mark_spacing: self.block_bytes * self.index_stride,
            released: AtomicU64::new(0),
            heavy_keys: self.heavy_keys,
        })
    }

    /// Stores the block. The next one can be marked only if it starts with a `new_key`.
    #[inline(never)]
    fn end_block(&mut self, new_key: Option<&[u8]>, after_long_key: bool) -> Result<()> {
        let position = match &mut self.target {
            Target::Memory { pages, length, .. } => {
                let (prefix, rest) = pages[*length..].split_at_mut(4);
                prefix.copy_from_slice(&(self.block.len() as u32).to_le_bytes());
                rest[..self.block.len()].copy_from_slice(&self.block);
                *length += 4 + self.block.len();
                *length as u64
            }
            Target::Disk(writer) => writer.write_block(&self.block)?,
        };
        self.bytes += self.block.len() as u64;
        self.largest_block = self.largest_block.max(self.block.len());
        self.blocks_since_mark += 1;
        if let Some(key) = new_key.filter(|_| after_long_key || self.blocks_since_mark >= self.index_stride) {
            let last_key = entries::iter(&self.block[self.last_entry..]).next().unwrap_or_default().0;
            // After a long key comes its very successor, so that no later range has to read through it.
            let (stem, last_byte) = match shared_length(last_key, key) {
                _ if after_long_key => (last_key, 0),
                shared => (&key[..shared], key[shared]),
            };
            if stem.len() < MAX_SEPARATOR {
                let Index { separators, marks } = &mut self.index;
                let (separator_start, separator_length) = (separators.len() as u32, stem.len() as u32 + 1);
                marks.push(Mark { separator_start, separator_length, position, bytes_before: self.bytes });
                separators.extend(stem.iter().chain([&last_byte]));
                self.blocks_since_mark = 0;
            }
        }
        self.block.clear();
        Ok(())
    }
}

/// A mapping of whole huge pages is aligned to them by the kernel.
fn resident_size(bytes: usize) -> usize {
    bytes.next_multiple_of(if bytes >= HUGE_PAGE { HUGE_PAGE } else { 4096 })
}
