//! Keys and values as they pass between stages.

use std::fmt::{Display, LowerExp};
use std::io::Write;

use anyhow::Result;
use plugin_api::scan::append;

use super::typed_bytes;

/// Takes records, which live only for the call. An error ends the attempt.
pub trait Sink {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;
}

impl<F: FnMut(&[u8], &[u8]) -> Result<()>> Sink for F {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self(key, value)
    }
}

/// What the bytes of a key or value mean. Each stands for one of Hadoop's `Writable` classes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    /// A line's place in its file, as eight big-endian bytes.
    Offset,
    Raw,
    /// One typed bytes value, with its type code.
    Typed,
    /// The value of a `keyonlytext` record.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kinds {
    pub key: Kind,
    pub value: Kind,
}

impl Kinds {
    pub const TEXT: Kinds = Kinds { key: Kind::Text, value: Kind::Text };
}

impl Kind {
    /// Appends `bytes` as a part file shows them.
    #[inline(always)]
    pub fn write_text(self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self {
            Kind::Text | Kind::Absent => append(out, bytes),
            Kind::Offset => {
                append(out, itoa::Buffer::new().format(u64::from_be_bytes(bytes.try_into()?)).as_bytes())
            }
            Kind::Typed => typed_bytes::write_text(bytes, out)?,
            Kind::Raw => write_hexadecimal(bytes, out)?,
        }
        Ok(())
    }
}

#[inline(never)]
fn write_hexadecimal(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    for (index, byte) in bytes.iter().enumerate() {
        write!(out, "{}{byte:02x}", if index == 0 { "" } else { " " })?;
    }
    Ok(())
}

/// A float as Java prints it: `2.0`, `1.25E7`, `1.0E-4`.
pub fn java_float<F: Copy + Display + LowerExp + Into<f64>>(number: F) -> String {
    let size = number.into().abs();
    if !size.is_finite() {
        return number.to_string().replace("inf", "Infinity");
    }
    let is_plain = size == 0.0 || (1e-3..1e7).contains(&size);
    let mut text = if is_plain { number.to_string() } else { format!("{number:e}").replace('e', "E") };
    if !text.contains('.') {
        text.insert_str(text.find('E').unwrap_or(text.len()), ".0");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_print_as_in_java() {
        let printed = [2.0, 1.25e7, 1e-4, -0.001, 9999999.5, -0.0, f64::NEG_INFINITY].map(java_float);
        assert_eq!(printed, ["2.0", "1.25E7", "1.0E-4", "-0.001", "9999999.5", "-0.0", "-Infinity"]);
    }
}
