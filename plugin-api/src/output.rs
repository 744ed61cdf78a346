//! Output formats: from rows of fields to bytes.

use anyhow::Result;

use crate::Setup;
use crate::abi::{FieldEnd, IsRenderer, Slice, Text};

/// Renders output rows.
///
/// Each thread has its own instance and renders some of the rows, which the engine appends in order. A row's
/// bytes must therefore not depend on the rows before it.
pub trait OutputFormat: Default + 'static {
    /// Runs once, before the first row.
    fn set_up(&mut self, _setup: &mut Setup) -> Result<()> {
        Ok(())
    }

    /// Appends what a file starts with if `first` is its first row. A file with no rows stays empty.
    fn header(&mut self, _first: Row<'_>, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Appends one row, with its line end.
    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()>;

    /// Appends a batch. Override it to check [`Rows::text`] once instead of every field.
    fn write_all(&mut self, rows: Rows<'_>, out: &mut Vec<u8>) -> Result<()> {
        rows.iter().try_for_each(|row| self.write(row, out))
    }
}

/// A batch of output rows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub(crate) text: Slice<'a, u8>,
    pub(crate) fields: Slice<'a, FieldEnd>,
    /// How many fields the batch has up to the end of each row.
    pub(crate) row_ends: Slice<'a, u32>,
    /// Field names, one per line.
    pub(crate) names: Text<'a>,
}

impl<'a> Rows<'a> {
    /// The rows in order.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Row<'a>> {
        let (mut first_field, mut start) = (0, 0);
        self.row_ends.get().iter().map(move |&end| {
            let fields = &self.fields.get()[first_field..end as usize];
            let row = Row { text: self.text.get(), start, fields, names: self.names.get() };
            (first_field, start) = (end as usize, fields.last().map_or(start, |field| field.end as usize));
            row
        })
    }

    /// The bytes of all fields, with nothing between them.
    pub fn text(self) -> &'a [u8] {
        self.text.get()
    }

    pub(crate) fn size(self) -> Size {
        Size { text: self.text().len(), fields: self.fields.get().len(), rows: self.row_ends.get().len() }
    }
}

/// How much some rows hold, from which a format works out the most that it may write.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) text: usize,
    pub(crate) fields: usize,
    pub(crate) rows: usize,
}

/// What one `write` made: the key's fields, then the value's.
///
/// Tuples and structs give one field per member, and `()` gives none.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    text: &'a [u8],
    start: usize,
    fields: &'a [FieldEnd],
    names: &'a str,
}

impl<'a> Row<'a> {
    /// The fields in order.
    #[inline]
    pub fn fields(self) -> impl ExactSizeIterator<Item = Field<'a>> {
        let mut start = self.start;
        self.fields.iter().map(move |field| {
            let bytes = &self.text[start..field.end as usize];
            start = field.end as usize;
            Field { bytes, kind: field.kind, is_key: field.is_key }
        })
    }

    /// A name for each field: its struct member's, or else `key` and `value`, numbered if there are several.
    pub fn names(self) -> Vec<String> {
        let keys = self.fields.iter().filter(|field| field.is_key).count();
        let mut names: Vec<String> = Vec::new();
        for (index, field) in self.fields.iter().enumerate() {
            let (side, position, count) = if field.is_key {
                ("key", index, keys)
            } else {
                ("value", index - keys, self.fields.len() - keys)
            };
            let member = usize::from(field.name).checked_sub(1).and_then(|line| self.names.lines().nth(line));
            let name = match member {
                Some(member) => member.to_owned(),
                None if count == 1 => side.to_owned(),
                None => format!("{side}{}", position + 1),
            };
            names.push(if names.contains(&name) { format!("{name}_{}", index + 1) } else { name });
        }
        names
    }

    #[inline]
    pub(crate) fn size(self) -> Size {
        let text = self.fields.last().map_or(0, |last| last.end as usize - self.start);
        Size { text, fields: self.fields.len(), rows: 1 }
    }

    /// Equal for two rows from one instance exactly when they have the same [`names`](Self::names).
    #[inline]
    pub(crate) fn layout(self) -> impl ExactSizeIterator<Item = (u16, bool)> {
        self.fields.iter().map(|field| (field.name, field.is_key))
    }
}

/// One field of a [`Row`].
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// The field as text.
    pub bytes: &'a [u8],
    /// What it was before it became text.
    pub kind: FieldKind,
    /// Whether it is part of the key.
    pub is_key: bool,
}

/// The type of a [`Field`].
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// A string or bytes.
    Text,
    /// A finite number or a boolean, as JSON writes it.
    Literal,
    /// `None`; the bytes are empty.
    Null,
    /// A list, a map or an enum with data, as JSON.
    Json,
}

/// A number to write with so many decimal places. Unlike formatted text, it is still a number in JSON.
#[derive(Clone, Copy)]
pub struct Fixed(pub f64, pub u8);

impl Fixed {
    /// The name of the newtype that marks its text as a number.
    pub(crate) const MARK: &str = "$mymr::Fixed";
}

impl serde::Serialize for Fixed {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !self.0.is_finite() {
            return serializer.serialize_f64(self.0);
        }
        serializer.serialize_newtype_struct(Fixed::MARK, &format_args!("{:.*}", self.1.into(), self.0))
    }
}

/// An output format as the engine calls it.
#[derive(Default)]
pub(crate) struct FormatRenderer<F> {
    pub(crate) format: F,
    out: Vec<u8>,
}

impl<F: OutputFormat> IsRenderer for FormatRenderer<F> {
    fn header(&mut self, rows: Rows<'_>) -> Result<Slice<'_, u8>> {
        self.out.clear();
        rows.iter().take(1).try_for_each(|first| self.format.header(first, &mut self.out))?;
        Ok(self.out[..].into())
    }

    fn render(&mut self, rows: Rows<'_>) -> Result<Slice<'_, u8>> {
        self.out.clear();
        self.format.write_all(rows, &mut self.out)?;
        Ok(self.out[..].into())
    }
}
