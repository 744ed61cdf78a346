//! Makes a [`Run`], in memory if the budget allows and else on disk.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use plugin_api::abi::entries::Bounds;
use plugin_api::scan::{self, SPARE, put};

use super::resident::{self, ResidentWriter};
use super::run::{Index, Run, Store};
use super::skew::HeavyKeys;
use super::sort::shared_length;
use super::spill::{self, SpillWriter};
use super::{Entry, Sequence, Shuffle};

/// A longer separator is left out of the index.
const MAX_SEPARATOR: usize = 1 << 10;

/// Takes entries in key order, and joins the payloads of equal keys.
pub struct RunWriter<'a> {
    shuffle: &'a Shuffle<'a>,
    target: Target<'a>,
    /// The block so far is the first `filled` bytes, and its last entry starts at `last`.
    block: Vec<u8>,
    filled: usize,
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
    Memory(ResidentWriter<'a>),
    Disk(SpillWriter<'a>),
}

impl<'a> RunWriter<'a> {
    /// The entries and their sequence numbers take at most `bytes`.
    pub fn new(shuffle: &'a Shuffle<'a>, bytes: usize) -> Result<Self> {
        let (target, block_bytes) = match shuffle.pages.writer(bytes) {
            Some(writer) => (Target::Memory(writer), resident::BLOCK_BYTES),
            None => (Target::Disk(SpillWriter::new(shuffle.job, &shuffle.spill_files)?), spill::BLOCK_BYTES),
        };
        Ok(RunWriter {
            shuffle,
            target,
            block: vec![0; block_bytes + 2 * SPARE],
            filled: 0,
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
        let fits = self.filled + width + whole.len() <= self.block_bytes;
        let mut is_same_key = false;
        if may_repeat && self.filled > 0 {
            let (mut last, payload) = (Bounds::at(&self.block, self.last), entry.payload());
            is_same_key = scan::equal(entry.key(), last.key(&self.block));
            if is_same_key
                && fits
                && entry.sequence == self.last_sequence
                && last.lengthen(&mut self.block, payload.len())
            {
                put(&mut self.block[self.filled..], payload);
                (self.filled, self.key_bytes) = (last.end, self.key_bytes + payload.len());
                return Ok(());
            }
        }
        if !fits || (!is_same_key && self.key_bytes > self.heavy_keys.floor().min(self.mark_spacing)) {
            self.prepare(entry.key(), whole.len(), fits, is_same_key)?;
        }
        let room = &mut self.block[self.filled..];
        room[..size_of::<Sequence>()].copy_from_slice(&entry.sequence.to_le_bytes());
        put(&mut room[width..], whole);
        (self.last, self.last_sequence) = (self.filled + width, entry.sequence);
        self.filled = self.last + whole.len();
        self.key_bytes = if is_same_key { self.key_bytes } else { 0 } + width + whole.len();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        if self.filled > 0 {
            self.heavy_keys.offer(Bounds::at(&self.block, self.last).key(&self.block), self.key_bytes);
            self.store_block()?;
        }
        let store = match self.target {
            Target::Memory(writer) => Store::Memory(writer.finish()),
            Target::Disk(writer) => Store::Disk(writer.finish(self.bytes)?),
        };
        self.shuffle.index_bytes.fetch_add(self.index.shrink(), Relaxed);
        Ok(Run {
            store,
            index: self.index,
            bytes: self.bytes,
            largest_block: self.largest_block,
            mark_spacing: self.mark_spacing,
            heavy_keys: self.heavy_keys,
        })
    }

    /// The rare steps before an entry: noting that the last key was heavy, and starting a block.
    #[inline(never)]
    fn prepare(&mut self, key: &[u8], entry_bytes: usize, fits: bool, is_same_key: bool) -> Result<()> {
        if self.filled > 0 {
            let last = Bounds::at(&self.block, self.last);
            if !is_same_key {
                self.heavy_keys.offer(last.key(&self.block), self.key_bytes);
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
                let last_key = last.key(&self.block);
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
        }
        self.block.resize(self.block.len().max(entry_bytes + 2 * SPARE), 0);
        Ok(())
    }

    /// Returns the position of the next block.
    fn store_block(&mut self) -> Result<u64> {
        let block = &self.block[..std::mem::take(&mut self.filled)];
        self.bytes += block.len() as u64;
        self.largest_block = self.largest_block.max(block.len());
        match &mut self.target {
            Target::Memory(writer) => writer.write_block(block),
            Target::Disk(writer) => writer.write_block(block),
        }
    }
}
