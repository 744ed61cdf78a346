//! One input record, as a logic sees it.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow};
use bstr::ByteSlice;

use crate::abi::{Batch, Span};
use crate::number;
use crate::scan::Words;

/// A line, a row or whatever else the input format makes. Its bytes are borrowed from the input.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    block: &'a Block<'a>,
    index: usize,
    span: Span,
    fields: &'a [Span],
}

/// What the records of one batch share.
pub(crate) struct Block<'a> {
    batch: Batch<'a>,
    /// The whole block, if it is known to be UTF-8. One check of it costs far less than one of each record.
    text: &'a str,
    /// Set once the logic has asked for text.
    wants_text: &'a AtomicBool,
}

impl<'a> Block<'a> {
    pub(crate) fn new(batch: Batch<'a>, wants_text: &'a AtomicBool) -> Self {
        let bytes = if wants_text.load(Relaxed) { batch.block.get() } else { &[] };
        Block { text: simdutf8::basic::from_utf8(bytes).unwrap_or_default(), batch, wants_text }
    }

    /// Notes each record's position as it is taken.
    #[inline(always)]
    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let (parsed, position) = (self.batch.parsed, self.batch.position);
        let (fields, mut field_ends, mut start) = (parsed.fields.get(), parsed.field_ends.get().iter(), 0);
        parsed.records.get().iter().enumerate().map(move |(index, &span)| {
            position.store(span.offset(), Relaxed);
            let end = field_ends.next().map_or(start, |&end| end as usize);
            Record { block: self, index, span, fields: &fields[std::mem::replace(&mut start, end)..end] }
        })
    }
}

/// A column that a logic asked for with [`Setup::column`](crate::Setup::column).
#[derive(Clone, Copy, Debug, Default)]
pub struct Column(pub(crate) usize);

impl<'a> Record<'a> {
    /// The whole record, without its line end.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.resolve(self.span).unwrap_or_default()
    }

    /// The whole record, which must be UTF-8.
    #[inline]
    pub fn text(self) -> Result<&'a str> {
        let Span { start, length } = self.span;
        match self.block.text.get(start as usize..start as usize + length as usize) {
            Some(text) => Ok(text),
            None => {
                self.block.wants_text.store(true, Relaxed);
                check_text(self.bytes())
            }
        }
    }

    /// The runs of bytes between ASCII white space.
    #[inline(always)]
    pub fn words(self) -> Words<'a> {
        Words::new(self.padded(), self.span.length as usize)
    }

    /// The fields that the format found. The `lines` format finds none.
    #[inline]
    pub fn fields(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.fields.iter().map(move |&span| self.resolve(span).unwrap_or_default())
    }

    /// The field at `index`, from 0, if the record has it.
    #[inline]
    pub fn field(self, index: usize) -> Option<&'a [u8]> {
        self.resolve(*self.fields.get(index)?)
    }

    /// A column's value, unless it is missing or null in this record.
    #[inline]
    pub fn get(self, column: Column) -> Option<&'a [u8]> {
        self.field(column.0)
    }

    /// A column's value as a number or other `FromStr` type, ignoring white space around it.
    #[inline(always)]
    pub fn parse<T: FromStr<Err: Display> + 'static>(self, column: Column) -> Result<T> {
        let field = self.get(column).context("a column is missing or null")?;
        number::parse(field).map_or_else(|| parse_any(field), Ok)
    }

    /// The record's number in its file, from 0; for the `lines` format, its line number. Only a logic that
    /// runs as one instance can know it, so parallel instances get `None`.
    pub fn line_number(self) -> Option<u64> {
        Some(self.block.batch.first_record.get()? + self.index as u64)
    }

    /// The record's byte offset in its file, after decompression and decoding. `None` for a record that
    /// the format made up rather than took from the file.
    pub fn offset(self) -> Option<u64> {
        (self.span.start & Span::COPIED == 0).then(|| self.block.batch.offset + u64::from(self.span.start))
    }

    /// The file's name, with as many folders before it as tell it from the job's other files.
    #[inline]
    pub fn file_name(self) -> &'a str {
        self.block.batch.file.name.get()
    }

    /// The file's absolute path or URL.
    pub fn file_path(self) -> &'a str {
        self.block.batch.file.path.get()
    }

    /// Which `--input` the file came from, counted from 0.
    #[inline]
    pub fn input_index(self) -> usize {
        self.block.batch.file.input
    }

    /// The record's bytes and all that follow them, which lets scans read whole vectors.
    #[inline]
    pub(crate) fn padded(self) -> &'a [u8] {
        self.block.batch.parsed.starting_at(self.block.batch.block.get(), self.span)
    }

    #[inline(always)]
    fn resolve(self, span: Span) -> Option<&'a [u8]> {
        self.block.batch.parsed.resolve(self.block.batch.block.get(), span)
    }
}

#[inline(never)]
fn check_text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).context("the text is not UTF-8; name its encoding, as in -D input.encoding=gbk")
}

#[inline(never)]
fn parse_any<T: FromStr<Err: Display>>(field: &[u8]) -> Result<T> {
    str::from_utf8(field.trim_ascii())?.parse().map_err(|error| anyhow!("{:?}: {error}", field.as_bstr()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use proptest::prelude::*;

    use super::*;
    use crate::abi::{FileInfo, IsParser, Maybe};
    use crate::formats::Lines;
    use crate::input::FormatParser;
    use crate::{Normalizer, scan};

    fn for_each_line(text: &[u8], wants_text: bool, each: impl FnMut(Record<'_>)) {
        let (mut parser, position) = (FormatParser::<Lines>::default(), &AtomicU32::new(0));
        let (block, file) = (text.into(), FileInfo { path: "".into(), name: "".into(), input: 0 });
        let parsed = parser.parse(block).unwrap();
        let batch = Batch { block, parsed, file, offset: 0, first_record: Maybe::None, position };
        Block::new(batch, &AtomicBool::new(wants_text)).records().for_each(each);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_record_reads_the_same_whatever_surrounds_it(
            lines in prop::collection::vec("[\0-\x7F]{0,140}|[a-c,É« ]{0,9}", 0..8),
            stray in prop::option::of(any::<prop::sample::Index>()),
            [wants_text, lowercase, split]: [bool; 3],
        ) {
            let mut text = lines.join("\n").into_bytes();
            stray.inspect(|stray| text.insert(stray.index(text.len() + 1), 0xC3));
            let mut normalizer = Normalizer::new(lowercase, split);
            for_each_line(&text, wants_text, |record| {
                assert_eq!(record.text().ok(), str::from_utf8(record.bytes()).ok());
                let alone = normalizer.apply(record.bytes()).to_vec();
                assert!(normalizer.words(record).eq(scan::words(&alone)));
            });
        }
    }
}
