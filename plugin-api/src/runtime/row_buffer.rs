//! Turns serde values into the fields of output rows.

use std::fmt::{self, Display};
use std::io::Write;

use serde::Serialize;
use serde::ser::{self, Impossible};

use crate::abi::FieldEnd;
use crate::{FieldKind, Fixed, Rows, scan};

#[derive(Default)]
pub(crate) struct RowBuffer {
    text: Vec<u8>,
    fields: Vec<FieldEnd>,
    row_ends: Vec<u32>,
    /// Struct members seen so far. They keep their numbers from batch to batch.
    members: Vec<&'static str>,
    names: String,
    /// What the next field is marked with.
    name: u16,
    pub(crate) in_key: bool,
    /// Whether a `u8` is a byte of text rather than a number.
    in_bytes: bool,
}

#[derive(Debug)]
pub(crate) enum FieldError {
    /// The value has no flat form.
    Nested,
    Failed(Box<str>),
}

impl RowBuffer {
    #[inline(always)]
    pub(crate) fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), FieldError> {
        match value.serialize(&mut *self) {
            Err(FieldError::Nested) => self.push_json(value),
            other => other,
        }
    }

    #[inline(always)]
    pub(crate) fn push_text(&mut self, text: &[u8]) {
        scan::append(&mut self.text, text);
        self.end_field(FieldKind::Text);
    }

    #[inline(always)]
    pub(crate) fn end_row(&mut self) {
        self.row_ends.push(self.fields.len() as u32);
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.text.len() + self.row_ends.len() * 8
    }

    pub(crate) fn rows(&self) -> Rows<'_> {
        Rows {
            text: self.text[..].into(),
            fields: self.fields[..].into(),
            row_ends: self.row_ends[..].into(),
            names: self.names.as_str().into(),
        }
    }

    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.fields.clear();
        self.row_ends.clear();
    }

    fn push_json<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), FieldError> {
        serde_json::to_writer(&mut self.text, value).map_err(ser::Error::custom)?;
        self.end_field(FieldKind::Json);
        Ok(())
    }

    #[inline(always)]
    fn end_field(&mut self, kind: FieldKind) {
        self.fields.push(FieldEnd {
            end: self.text.len() as u32,
            name: self.name,
            kind,
            is_key: self.in_key,
        });
    }

    #[inline]
    fn literal(&mut self, text: &str) -> Result<(), FieldError> {
        scan::append(&mut self.text, text.as_bytes());
        self.end_field(FieldKind::Literal);
        Ok(())
    }

    fn float(&mut self, number: impl Display, is_finite: bool) -> Result<(), FieldError> {
        write!(self.text, "{number}").map_err(ser::Error::custom)?;
        self.end_field(if is_finite { FieldKind::Literal } else { FieldKind::Text });
        Ok(())
    }

    fn member_number(&mut self, member: &'static str) -> u16 {
        let index = self.members.iter().position(|&known| known == member).unwrap_or_else(|| {
            self.members.push(member);
            self.names.extend([member, "\n"]);
            self.members.len() - 1
        });
        index as u16 + 1
    }
}

macro_rules! integers {
    ($($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Result<(), FieldError> {
            self.literal(itoa::Buffer::new().format(number))
        }
    )*};
}

type Nested = Impossible<(), FieldError>;

impl ser::Serializer for &mut RowBuffer {
    type Ok = ();
    type Error = FieldError;
    type SerializeSeq = Nested;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Nested;
    type SerializeMap = Nested;
    type SerializeStruct = Self;
    type SerializeStructVariant = Nested;

    integers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128);
    integers!(serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128);

    #[inline]
    fn serialize_u8(self, byte: u8) -> Result<(), FieldError> {
        if !self.in_bytes {
            return self.serialize_u16(byte.into());
        }
        self.text.push(byte);
        Ok(())
    }

    fn serialize_bool(self, truth: bool) -> Result<(), FieldError> {
        self.literal(if truth { "true" } else { "false" })
    }

    fn serialize_f32(self, number: f32) -> Result<(), FieldError> {
        self.float(number, number.is_finite())
    }

    fn serialize_f64(self, number: f64) -> Result<(), FieldError> {
        self.float(number, number.is_finite())
    }

    fn serialize_char(self, character: char) -> Result<(), FieldError> {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result<(), FieldError> {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline(always)]
    fn serialize_bytes(self, text: &[u8]) -> Result<(), FieldError> {
        self.push_text(text);
        Ok(())
    }

    fn collect_str<T: Display + ?Sized>(self, text: &T) -> Result<(), FieldError> {
        write!(self.text, "{text}").map_err(ser::Error::custom)?;
        self.end_field(FieldKind::Text);
        Ok(())
    }

    fn serialize_none(self) -> Result<(), FieldError> {
        self.end_field(FieldKind::Null);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), FieldError> {
        self.push(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<(), FieldError> {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), FieldError> {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), FieldError> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &str,
        value: &T,
    ) -> Result<(), FieldError> {
        self.push(value)?;
        if let Some(field) = self.fields.last_mut().filter(|_| name == Fixed::MARK) {
            field.kind = FieldKind::Literal;
        }
        Ok(())
    }

    /// Serde sees `&[u8]` and `Vec<u8>` as lists of numbers, but a job means text by them.
    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<(), FieldError> {
        if !unty::type_equal::<I::Item, &u8>() {
            return Err(FieldError::Nested);
        }
        self.in_bytes = true;
        items.into_iter().try_for_each(|byte| byte.serialize(&mut *self))?;
        self.in_bytes = false;
        self.end_field(FieldKind::Text);
        Ok(())
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, FieldError> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, FieldError> {
        Ok(self)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, FieldError> {
        Ok(self)
    }

    fn serialize_newtype_variant<T: ?Sized>(self, _: &str, _: u32, _: &str, _: &T) -> Result<(), FieldError> {
        Err(FieldError::Nested)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Nested, FieldError> {
        Err(FieldError::Nested)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Nested, FieldError> {
        Err(FieldError::Nested)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, _: &str, _: usize) -> Result<Nested, FieldError> {
        Err(FieldError::Nested)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, _: &str, _: usize) -> Result<Nested, FieldError> {
        Err(FieldError::Nested)
    }
}

macro_rules! unnamed_members {
    ($($trait:ident $method:ident),*) => {$(
        impl ser::$trait for &mut RowBuffer {
            type Ok = ();
            type Error = FieldError;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), FieldError> {
                self.push(value)
            }

            fn end(self) -> Result<(), FieldError> {
                Ok(())
            }
        }
    )*};
}

unnamed_members!(SerializeTuple serialize_element, SerializeTupleStruct serialize_field);

impl ser::SerializeStruct for &mut RowBuffer {
    type Ok = ();
    type Error = FieldError;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        member: &'static str,
        value: &T,
    ) -> Result<(), FieldError> {
        self.name = self.member_number(member);
        self.push(value)
    }

    fn end(self) -> Result<(), FieldError> {
        self.name = 0;
        Ok(())
    }
}

impl Display for FieldError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FieldError::Nested => formatter.write_str("a value has no flat form"),
            FieldError::Failed(cause) => write!(formatter, "a value cannot be written: {cause}"),
        }
    }
}

impl std::error::Error for FieldError {}

impl ser::Error for FieldError {
    fn custom<T: Display>(cause: T) -> Self {
        FieldError::Failed(cause.to_string().into())
    }
}
