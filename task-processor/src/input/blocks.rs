//! Cuts a stream of bytes into blocks of whole records.

use std::io::{ErrorKind, Read};

use anyhow::{Result, bail};

use super::open::{Source, has_grown};

pub const DEFAULT_MAX_RECORD: usize = 64 << 20;

/// A block and its record offsets fit in the processor's second-level cache.
const BLOCK_BYTES: usize = 192 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// A reusable buffer that holds whole records.
#[derive(Default)]
pub struct Block {
    /// Always initialised to its full length, so that reading into it zeroes nothing.
    buffer: Vec<u8>,
    length: usize,
    /// Where the block starts in its source.
    pub offset: u64,
}

impl Block {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

pub struct BlockReader<R = Source> {
    source: R,
    /// What was read after the last block's end.
    carried: Vec<u8>,
    /// Where `carried` starts in the source.
    offset: u64,
    max_record: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Reading,
    Ended,
    /// Ended at the planned length of a file that is still being written, so maybe inside a record.
    EndedEarly,
}

impl<R: Read> BlockReader<R> {
    /// `source` starts at `offset` in its file. At 0, a UTF-8 byte order mark is dropped.
    pub fn new(source: R, offset: u64, max_record: usize) -> Self {
        BlockReader { source, carried: Vec::new(), offset, max_record, state: State::Reading }
    }

    /// Where the next block starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Fills `block`, unless nothing is left. `complete_length` gives the length of the whole records that its
    /// argument starts with.
    pub fn next(
        &mut self,
        block: &mut Block,
        mut complete_length: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result<bool> {
        self.take(block, |bytes, state| {
            let length = if state == State::Ended { bytes.len() } else { complete_length(bytes)? };
            Ok((length > 0 || state != State::Reading).then_some(length))
        })?;
        Ok(block.length > 0)
    }

    /// Fills `block` with as many bytes as `length` says. That gets what has been read and whether it is all
    /// there is, and returns `None` to see more.
    pub fn next_prefix(
        &mut self,
        block: &mut Block,
        mut length: impl FnMut(&[u8], bool) -> Result<Option<usize>>,
    ) -> Result<()> {
        self.take(block, |bytes, state| {
            let is_all = state != State::Reading;
            Ok(length(bytes, is_all)?.or(is_all.then_some(bytes.len())))
        })
    }

    fn take(
        &mut self,
        block: &mut Block,
        mut cut: impl FnMut(&[u8], State) -> Result<Option<usize>>,
    ) -> Result<()> {
        // A record of the largest size still needs room for its line end and a look past that.
        let largest = self.max_record + 3;
        let (mut filled, mut wanted) = (self.carried.len(), BLOCK_BYTES.min(largest).max(self.carried.len()));
        if block.buffer.len() > 16 * wanted.max(BLOCK_BYTES) {
            block.buffer = Vec::new();
        }
        grow(&mut block.buffer, wanted);
        block.buffer[..filled].copy_from_slice(&self.carried);
        block.length = loop {
            filled += self.fill(&mut block.buffer[filled..wanted])?;
            if self.offset == 0 && block.buffer[..filled].starts_with(BYTE_ORDER_MARK) {
                block.buffer.copy_within(BYTE_ORDER_MARK.len()..filled, 0);
                (filled, self.offset) = (filled - BYTE_ORDER_MARK.len(), BYTE_ORDER_MARK.len() as u64);
                continue;
            }
            if let Some(length) = cut(&block.buffer[..filled], self.state)? {
                break length;
            }
            if wanted >= largest {
                bail!(
                    "a record is longer than {} bytes; check the input format and any open quote, or raise the \
                     limit, as in -D input.max.record=1G",
                    self.max_record
                );
            }
            wanted = (wanted * 2).min(largest);
            grow(&mut block.buffer, wanted);
        };
        self.carried.clear();
        self.carried.extend_from_slice(&block.buffer[block.length..filled]);
        block.offset = self.offset;
        self.offset += block.length as u64;
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() && self.state == State::Reading {
            match self.source.read(&mut buffer[filled..]) {
                Ok(0) => self.state = State::Ended,
                Ok(length) => filled += length,
                Err(error) if has_grown(&error) => self.state = State::EndedEarly,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(filled)
    }
}

fn grow(buffer: &mut Vec<u8>, length: usize) {
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
}
