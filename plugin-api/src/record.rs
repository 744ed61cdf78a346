//! One input record, as a logic sees it.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use bstr::ByteSlice;

use crate::abi::{Batch, Span};
use crate::scan::{self, Words};

/// A line, a row or whatever else the input format makes. Its bytes are borrowed from the input.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) batch: &'a Batch<'a>,
    pub(crate) index: usize,
    pub(crate) span: Span,
}

/// A column that a logic asked for with [`Setup::column`](crate::Setup::column).
#[derive(Clone, Copy, Debug, Default)]
pub struct Column(pub(crate) usize);

impl<'a> Record<'a> {
    /// The whole record, without its line end.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.resolve(self.span)
    }

    /// The whole record, which must be UTF-8.
    #[inline]
    pub fn text(self) -> Result<&'a str> {
        scan::utf8(self.bytes())
            .context("the text is not UTF-8; name its encoding, as in -D input.encoding=gbk")
    }

    /// The runs of bytes between ASCII white space.
    #[inline(always)]
    pub fn words(self) -> Words<'a> {
        Words::new(
            self.batch.parsed.starting_at(self.batch.block.get(), self.span),
            self.span.length as usize,
        )
    }

    /// The fields that the format found. The `lines` format finds none.
    #[inline]
    pub fn fields(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.field_spans()
            .iter()
            .map(move |&span| if span == Span::MISSING { &[] } else { self.resolve(span) })
    }

    /// The field at `index`, from 0, if the record has it.
    #[inline]
    pub fn field(self, index: usize) -> Option<&'a [u8]> {
        self.field_spans().get(index).filter(|&&span| span != Span::MISSING).map(|&span| self.resolve(span))
    }

    /// A column's value, unless it is missing or null in this record.
    #[inline]
    pub fn get(self, column: Column) -> Option<&'a [u8]> {
        self.field(column.0)
    }

    /// A column's value as a number or other `FromStr` type, ignoring white space around it.
    #[inline]
    pub fn parse<T: FromStr<Err: std::fmt::Display>>(self, column: Column) -> Result<T> {
        let field = self.get(column).context("a column is missing or null")?.trim_ascii();
        scan::utf8(field)?.parse().map_err(|error| anyhow!("{:?}: {error}", field.as_bstr()))
    }

    /// A column's value as a finite number. This is several times faster than `parse::<f64>`, with the same
    /// result.
    #[inline]
    pub fn number(self, column: Column) -> Result<f64> {
        if let Some(number) = self.get(column).and_then(short_decimal) {
            return Ok(number);
        }
        let field = self.get(column).context("a column is missing or null")?;
        let number = self.parse::<f64>(column).ok().filter(|number| number.is_finite());
        number.with_context(|| format!("{:?} is not a number like -1234.5", field.as_bstr()))
    }

    /// The record's number in its file, from 0; for the `lines` format, its line number. Only a logic that
    /// runs as one instance can know it, so parallel instances get `None`.
    pub fn line_number(self) -> Option<u64> {
        Some(self.batch.first_record.get()? + self.index as u64)
    }

    /// The record's byte offset in its file, after decompression and decoding.
    pub fn offset(self) -> u64 {
        self.batch.offset + u64::from(self.span.offset())
    }

    /// The file's name, with as many folders before it as tell it from the job's other files.
    #[inline]
    pub fn file_name(self) -> &'a str {
        self.batch.file.name.get()
    }

    /// The file's absolute path or URL.
    pub fn file_path(self) -> &'a str {
        self.batch.file.path.get()
    }

    /// Which `--input` the file came from, counted from 0.
    #[inline]
    pub fn input_index(self) -> usize {
        self.batch.file.input
    }

    #[inline]
    fn resolve(self, span: Span) -> &'a [u8] {
        self.batch.parsed.resolve(self.batch.block.get(), span)
    }

    #[inline]
    fn field_spans(self) -> &'a [Span] {
        let ends = self.batch.parsed.field_ends.get();
        let Some(&end) = ends.get(self.index) else { return &[] };
        let start = self.index.checked_sub(1).map_or(0, |previous| ends[previous]);
        &self.batch.parsed.fields.get()[start as usize..end as usize]
    }
}

/// Up to 15 digits and their power of ten are exact as floats, so one division rounds correctly.
#[inline]
fn short_decimal(text: &[u8]) -> Option<f64> {
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let is_negative = *text.first()? == b'-';
    let digits = &text[usize::from(is_negative)..];
    if digits.len() > 15 || !digits.last()?.is_ascii_digit() {
        return None;
    }
    let (mut whole, mut decimals) = (0, 0);
    for (index, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => whole = whole * 10 + i64::from(byte - b'0'),
            b'.' if decimals == 0 => decimals = digits.len() - index - 1,
            _ => return None,
        }
    }
    Some(f64::from_bits((whole as f64 / POWERS[decimals]).to_bits() | u64::from(is_negative) << 63))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..crate::testing::seeded() })]

        #[test]
        fn short_decimals_parse_as_floats_do(text in "-?[0-9]{0,10}[.]{0,2}[0-9]{1,8}|[-+.e1]{0,4}") {
            let exact = text.parse::<f64>().ok().map(f64::to_bits);
            match super::short_decimal(text.as_bytes()) {
                Some(number) => prop_assert_eq!(Some(number.to_bits()), exact),
                None => prop_assert!(exact.is_none() || text.len() > 15 || text.contains(['e', '+']) || text.ends_with('.')),
            }
        }
    }
}
