//! Hadoop's typed bytes: a type code, then the value in big-endian order.

use std::io::Write;

use anyhow::{Result, bail, ensure};

use super::record::java_float;

pub const BYTES: u8 = 0;
pub const LONG: u8 = 4;
pub const STRING: u8 = 7;

/// The length of the value that `data` starts with, or `None` if it is not all there yet.
pub fn measure(data: &[u8]) -> Result<Option<usize>> {
    measure_nested(data, 0)
}

/// Appends a measured value as Java's `toString` gives it.
pub fn write_text(value: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let body = &value[1..];
    match value[0] {
        BYTE => write!(out, "{}", body[0] as i8)?,
        BOOL => write!(out, "{}", body[0] != 0)?,
        INT => write!(out, "{}", i32::from_be_bytes(body.try_into()?))?,
        LONG => write!(out, "{}", i64::from_be_bytes(body.try_into()?))?,
        FLOAT => out.extend(java_float(f32::from_be_bytes(body.try_into()?)).bytes()),
        DOUBLE => out.extend(java_float(f64::from_be_bytes(body.try_into()?)).bytes()),
        STRING => out.extend(&body[4..]),
        VECTOR => write_items(&body[4..], *b"[]", [", ", ", "], out)?,
        LIST => write_items(&body[..body.len() - 1], *b"[]", [", ", ", "], out)?,
        MAP => write_items(&body[4..], *b"{}", [", ", "="], out)?,
        _ => body[4..].iter().try_for_each(|byte| write!(out, "{byte:02x}"))?,
    }
    Ok(())
}

const BYTE: u8 = 1;
const BOOL: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 5;
const DOUBLE: u8 = 6;
const VECTOR: u8 = 8;
const LIST: u8 = 9;
const MAP: u8 = 10;
const LIST_END: u8 = 255;
const MAX_DEPTH: usize = 200;

fn measure_nested(data: &[u8], depth: usize) -> Result<Option<usize>> {
    ensure!(depth < MAX_DEPTH, "a typed bytes value is nested more than {MAX_DEPTH} deep");
    let Some((&code, body)) = data.split_first() else { return Ok(None) };
    let count = body.first_chunk().map(|&count| u32::from_be_bytes(count) as usize);
    let length = match (code, count) {
        (BYTE | BOOL, _) => 2,
        (INT | FLOAT, _) => 5,
        (LONG | DOUBLE, _) => 9,
        // The codes from 50 to 200 are for applications, and are framed like bytes.
        (BYTES | STRING | 50..=200, Some(count)) => 5 + count,
        (VECTOR | MAP, Some(count)) => {
            let mut length = 5;
            for _ in 0..if code == MAP { 2 * count } else { count } {
                let Some(item) = measure_nested(&data[length..], depth + 1)? else { return Ok(None) };
                length += item;
            }
            length
        }
        (BYTES | STRING | 50..=200 | VECTOR | MAP, None) => return Ok(None),
        (LIST, _) => {
            let mut length = 1;
            while data.get(length) != Some(&LIST_END) {
                let Some(item) = measure_nested(&data[length..], depth + 1)? else { return Ok(None) };
                length += item;
            }
            length + 1
        }
        _ => bail!("{code} is not a typed bytes type code"),
    };
    Ok((length <= data.len()).then_some(length))
}

/// `separators` go before the even and the odd items.
fn write_items(mut items: &[u8], brackets: [u8; 2], separators: [&str; 2], out: &mut Vec<u8>) -> Result<()> {
    out.push(brackets[0]);
    let mut index = 0;
    while let Some(length) = measure(items)? {
        if index > 0 {
            out.extend(separators[index % 2].bytes());
        }
        write_text(&items[..length], out)?;
        (items, index) = (&items[length..], index + 1);
    }
    out.push(brackets[1]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_values_are_measured_and_printed() {
        let value = b"\x09\x02\x01\x0a\0\0\0\x01\x07\0\0\0\x01k\x08\0\0\0\x02\x01\xff\x05\x3f\xc0\0\0\xff";
        for cut in 0..value.len() {
            assert_eq!(measure(&value[..cut]).unwrap(), None);
        }
        assert_eq!(measure(value).unwrap(), Some(value.len()));
        let mut text = Vec::new();
        write_text(value, &mut text).unwrap();
        assert_eq!(text, b"[true, {k=[-1, 1.5]}]");
    }

    #[test]
    fn unknown_codes_and_endless_nesting_are_errors() {
        assert!(measure(b"\x20").is_err());
        assert!(measure(&[LIST; 100_000]).is_err());
    }
}
