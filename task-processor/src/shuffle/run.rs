//! A run: sorted entries in blocks, with an index of where keys begin. In an ordered shuffle, each entry comes
//! after its sequence number.

use anyhow::Result;

use super::resident::Resident;
use super::skew::HeavyKeys;
use super::spill::Spilled;

pub struct Run {
    pub(super) store: Store,
    pub(super) index: Index,
    pub(super) bytes: u64,
    pub(super) largest_block: usize,
    /// The usual bytes between two marks of the index.
    pub(super) mark_spacing: usize,
    pub(super) heavy_keys: HeavyKeys,
}

pub(super) enum Store {
    Memory(Resident),
    Disk(Spilled),
}

/// Every key before a mark's block is less than its separator, and no key from there on is.
#[derive(Default)]
pub(super) struct Index {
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
            Store::Memory(resident) => resident.length(),
            Store::Disk(spilled) => spilled.length(),
        }
    }

    /// Asks the kernel for the blocks that are about to be read.
    pub(super) fn read_ahead(&self, from: u64, to: u64) {
        if let Store::Disk(spilled) = &self.store {
            spilled.read_ahead(from, to);
        }
    }

    /// Puts the block at `position` at the start of `block`. Returns its length, the next one's position, and an
    /// address that is worth prefetching from.
    pub(super) fn read_block(
        &self,
        position: u64,
        block: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
    ) -> Result<(usize, u64, usize)> {
        match &self.store {
            Store::Memory(resident) => {
                let (next, address) = resident.read_block(position, block);
                Ok((block.len(), next, address))
            }
            Store::Disk(spilled) => {
                let (length, next) = spilled.read_block(position, block, scratch)?;
                Ok((length, next, block.as_ptr().addr()))
            }
        }
    }

    /// Gives back the memory of keys less than `key`, which nothing may read again. Disk is kept, since freeing it
    /// may wait for the file system's journal.
    pub fn release_below(&self, key: &[u8]) {
        if let Store::Memory(resident) = &self.store {
            resident.release_below(self.locate(key).0);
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
    pub(super) fn add(&mut self, separator: [&[u8]; 2], position: u64, bytes_before: u64) {
        let separator_start = self.separators.len() as u32;
        separator.iter().for_each(|part| self.separators.extend_from_slice(part));
        let separator_length = self.separators.len() as u32 - separator_start;
        self.marks.push(Mark { separator_start, separator_length, position, bytes_before });
    }

    /// Returns the bytes that it then holds.
    pub(super) fn shrink(&mut self) -> usize {
        self.marks.shrink_to_fit();
        self.separators.shrink_to_fit();
        self.separators.len() + size_of_val(&self.marks[..])
    }

    fn separator(&self, mark: &Mark) -> &[u8] {
        &self.separators[mark.separator_start as usize..][..mark.separator_length as usize]
    }
}
