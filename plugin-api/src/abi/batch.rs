//! The batches that cross the boundary.

use std::sync::atomic::AtomicU32;

use super::{Maybe, Slice, Text};
use crate::FieldKind;

/// A record or field: a range of the block, or of [`Parsed::copied`] when `start` has [`Span::COPIED`].
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub length: u32,
}

impl Span {
    pub const COPIED: u32 = 1 << 31;
    /// A field that the record lacks.
    pub const MISSING: Span = Span { start: u32::MAX, length: 0 };

    /// Where in the block this begins; copied text counts as being at the block's start.
    #[inline]
    pub fn offset(self) -> u32 {
        if self.start & Span::COPIED == 0 { self.start } else { 0 }
    }
}

/// What an input format found in one block.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Parsed<'a> {
    pub records: Slice<'a, Span>,
    pub fields: Slice<'a, Span>,
    /// Record `i` has the fields from `field_ends[i - 1]` to `field_ends[i]`. Empty when none has any.
    pub field_ends: Slice<'a, u32>,
    pub copied: Slice<'a, u8>,
    pub rejects: Slice<'a, Reject>,
    /// Rows that hold nothing, in formats where such a row is no record.
    pub blank_rows: u64,
}

impl<'a> Parsed<'a> {
    /// The bytes of `span` and all that follow them, which lets scans read whole vectors.
    #[inline]
    pub fn starting_at(&self, block: &'a [u8], span: Span) -> &'a [u8] {
        let buffer = if span.start & Span::COPIED == 0 { block } else { self.copied.get() };
        &buffer[(span.start & !Span::COPIED) as usize..]
    }

    /// `None` for [`Span::MISSING`]. A block is under 2 GB, so one check finds the usual span to be inside it.
    #[inline(always)]
    pub fn resolve(&self, block: &'a [u8], span: Span) -> Option<&'a [u8]> {
        let range = |start: u32| start as usize..start as usize + span.length as usize;
        block.get(range(span.start)).or_else(|| self.copied.get().get(range(span.start ^ Span::COPIED)))
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Reject {
    pub row: Span,
    pub reason: Span,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FileInfo<'a> {
    pub path: Text<'a>,
    /// The shortest end of the path that tells this file from the job's others.
    pub name: Text<'a>,
    /// Which of the job's inputs matched the file.
    pub input: usize,
}

/// One block of input with its records.
#[repr(C)]
pub struct Batch<'a> {
    pub block: Slice<'a, u8>,
    pub parsed: Parsed<'a>,
    pub file: FileInfo<'a>,
    /// Where the block starts in the decoded file.
    pub offset: u64,
    /// How many of the file's records came before, if one instance sees them all.
    pub first_record: Maybe<u64>,
    /// The plugin keeps the current record's [`Span::offset`] here, so that even a crash can be located.
    pub position: &'a AtomicU32,
}

/// One field of an output row. It starts where the one before it ends.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FieldEnd {
    pub end: u32,
    /// The line of the batch's names that names it, from 1; 0 when it has no name.
    pub name: u16,
    pub kind: FieldKind,
    pub is_key: bool,
}
