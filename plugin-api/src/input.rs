//! Input formats: from a block of bytes to records.

use std::fmt::Display;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::abi::{IsParser, Maybe, Parsed, Reject, Slice, Span};
use crate::{Setup, scan};

/// Finds the records in a file.
///
/// The engine decompresses and decodes the file, drops its byte order mark, and cuts it into blocks of whole
/// records as [`FRAMING`](Self::FRAMING) says. Each thread has its own instance and gets some of the blocks.
///
/// ```
/// # use plugin_api::prelude::*;
/// /// Records are paragraphs.
/// #[derive(Default)]
/// struct Paragraphs;
///
/// impl InputFormat for Paragraphs {
///     const FRAMING: Framing = Framing::Scanned;
///
///     fn complete_length(&mut self, bytes: &[u8]) -> usize {
///         bytes.rfind("\n\n").map_or(0, |gap| gap + 2)
///     }
///
///     fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
///         let paragraphs = block.split_str("\n\n").map(<[u8]>::trim_ascii);
///         paragraphs.filter(|text| !text.is_empty()).for_each(|text| records.push(text));
///         Ok(())
///     }
/// }
/// ```
pub trait InputFormat: Default + 'static {
    /// Where a file may be cut.
    const FRAMING: Framing = Framing::WholeFile;

    /// Runs once, before the first block.
    fn set_up(&mut self, _setup: &mut Setup) -> Result<()> {
        Ok(())
    }

    /// With [`Framing::Scanned`], reads a file's header before this instance gets any of its blocks.
    ///
    /// `head` is the start of the file. Returns the header's length, which is then left out of the blocks, or
    /// `None` to be called again with more.
    fn start_file(&mut self, _head: &[u8], _is_whole_file: bool) -> Result<Option<usize>> {
        Ok(Some(0))
    }

    /// With [`Framing::Scanned`], the length of the whole records that `bytes` starts with, when more bytes
    /// may follow. `bytes` starts at a record.
    fn complete_length(&mut self, _bytes: &[u8]) -> usize {
        0
    }

    /// Adds the records of `block`. An error fails the job; for one bad row, use [`Records::reject`].
    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()>;
}

/// How the engine finds a place to cut a file between two records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    /// Nowhere: each file is one block, up to the size that `input.max.record` allows.
    WholeFile,
    /// After any line end. Threads and machines then read one file at many places at once.
    Lines,
    /// Where [`InputFormat::complete_length`] says. One reader at a time cuts blocks, and all threads parse them.
    Scanned,
}

/// Collects what an [`InputFormat`] finds in one block.
///
/// A slice of the block costs two offsets. Any other slice is copied.
#[derive(Default)]
pub struct Records {
    /// The block's address and length.
    block: (usize, usize),
    records: Vec<Span>,
    fields: Vec<Span>,
    field_ends: Vec<u32>,
    copied: Vec<u8>,
    rejects: Vec<Reject>,
    blank_rows: u64,
}

impl Records {
    /// Adds a record, with the fields that were pushed since the last one.
    #[inline(always)]
    pub fn push(&mut self, record: &[u8]) {
        if !self.fields.is_empty() {
            if self.field_ends.len() < self.records.len() {
                self.field_ends.resize(self.records.len(), 0);
            }
            self.field_ends.push(self.fields.len() as u32);
        }
        let span = self.span(record);
        self.records.push(span);
    }

    /// Adds each line of `text` as a record.
    #[inline]
    pub fn push_lines(&mut self, text: &[u8]) {
        let base = self.span(text).start;
        let records = &mut self.records;
        scan::lines(text, |line| {
            records.push(Span { start: base + line.start as u32, length: line.len() as u32 })
        });
        if let Some(&end) = self.field_ends.last() {
            self.field_ends.resize(self.records.len(), end);
        }
    }

    /// Adds `count` records of `width` fields each, and lends their spans to be filled in.
    #[inline(always)]
    pub(crate) fn add_rows(&mut self, count: usize, width: usize) -> (&mut [Span], &mut [Span]) {
        let (records, fields) = (self.records.len(), self.fields.len());
        self.field_ends.resize(records, 0);
        self.field_ends.extend((1..count as u32 + 1).map(|row| fields as u32 + row * width as u32));
        let empty = Span { start: 0, length: 0 };
        self.records.resize(records + count, empty);
        self.fields.resize(fields + count * width, empty);
        (&mut self.records[records..], &mut self.fields[fields..])
    }

    /// Adds a field to the next record.
    #[inline(always)]
    pub fn push_field(&mut self, field: &[u8]) {
        let span = self.span(field);
        self.fields.push(span);
    }

    /// Adds a field that the next record lacks, so that the ones after it keep their positions.
    #[inline]
    pub fn push_missing_field(&mut self) {
        self.fields.push(Span::MISSING);
    }

    /// Reports a bad row and drops the fields pushed for it. The job fails, naming the row's position, unless
    /// `input.max.bad.rows` allows it.
    #[cold]
    pub fn reject(&mut self, row: &[u8], reason: impl Display) {
        self.fields.truncate(self.field_ends.last().map_or(0, |&end| end as usize));
        let reject = Reject { row: self.span(row), reason: self.span(reason.to_string().as_bytes()) };
        self.rejects.push(reject);
    }

    /// Counts a row that holds nothing and is no record.
    pub fn skip_blank_row(&mut self) {
        self.blank_rows += 1;
    }

    #[inline(always)]
    fn span(&mut self, bytes: &[u8]) -> Span {
        let start = bytes.as_ptr().addr().wrapping_sub(self.block.0);
        if start <= self.block.1 && bytes.len() <= self.block.1 - start {
            return Span { start: start as u32, length: bytes.len() as u32 };
        }
        let start = self.copied.len() as u32 | Span::COPIED;
        self.copied.extend_from_slice(bytes);
        Span { start, length: bytes.len() as u32 }
    }
}

/// An input format as the engine calls it.
#[derive(Default)]
pub(crate) struct FormatParser<F> {
    pub(crate) format: F,
    records: Records,
}

impl<F: InputFormat> IsParser for FormatParser<F> {
    fn start_file(&mut self, head: Slice<'_, u8>, is_whole_file: bool) -> Result<Maybe<usize>> {
        let length = self.format.start_file(head.get(), is_whole_file)?;
        ensure!(
            length.unwrap_or(0) <= head.get().len(),
            "`start_file` returned more bytes than it was given"
        );
        Ok(length.into())
    }

    fn complete_length(&mut self, bytes: Slice<'_, u8>) -> Result<usize> {
        let length = self.format.complete_length(bytes.get());
        ensure!(length <= bytes.get().len(), "`complete_length` returned more bytes than it was given");
        Ok(length)
    }

    fn parse(&mut self, block: Slice<'_, u8>) -> Result<Parsed<'_>> {
        let (block, records) = (block.get(), &mut self.records);
        records.block = (block.as_ptr().addr(), block.len());
        records.records.clear();
        records.fields.clear();
        records.field_ends.clear();
        records.copied.clear();
        records.rejects.clear();
        records.blank_rows = 0;
        self.format.parse(block, records)?;
        ensure!(
            records.copied.len() < Span::COPIED as usize,
            "the input format made over 2 GB from one block"
        );
        Ok(Parsed {
            records: records.records[..].into(),
            fields: records.fields[..].into(),
            field_ends: records.field_ends[..].into(),
            copied: records.copied[..].into(),
            rejects: records.rejects[..].into(),
            blank_rows: records.blank_rows,
        })
    }
}
