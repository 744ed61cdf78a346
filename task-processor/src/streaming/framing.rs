//! How records are laid out on a script's standard input and output.

use anyhow::{Result, ensure};
use memchr::memmem::Finder;
use plugin_api::scan::{self, append};

use super::record::{Kind, Kinds, Sink};
use super::typed_bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Text,
    KeyOnlyText,
    RawBytes,
    TypedBytes,
}

/// Lays out the records that a script reads.
#[derive(Clone)]
pub struct Encoder {
    pub framing: Framing,
    pub kinds: Kinds,
    /// What follows a text key. `None` leaves the key out.
    pub separator: Option<Vec<u8>>,
}

/// Finds the records in what a script prints.
#[derive(Clone)]
pub struct Decoder {
    pub framing: Framing,
    pub separator: Finder<'static>,
    pub key_fields: usize,
}

impl Encoder {
    #[inline]
    pub fn encode(&self, key: &[u8], value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self.framing {
            Framing::Text => {
                if let Some(separator) = &self.separator {
                    write_plain(self.kinds.key, key, out)?;
                    append(out, separator);
                }
                append(out, value);
                out.push(b'\n');
            }
            Framing::KeyOnlyText => {
                write_plain(self.kinds.key, key, out)?;
                out.push(b'\n');
            }
            Framing::RawBytes => {
                write_counted(key, out)?;
                write_counted(value, out)?;
            }
            Framing::TypedBytes => {
                write_typed(self.kinds.key, key, out)?;
                write_typed(self.kinds.value, value, out)?;
            }
        }
        Ok(())
    }
}

impl Decoder {
    pub fn kinds(&self) -> Kinds {
        match self.framing {
            Framing::Text => Kinds::TEXT,
            Framing::KeyOnlyText => Kinds { key: Kind::Text, value: Kind::Absent },
            Framing::RawBytes => Kinds { key: Kind::Raw, value: Kind::Raw },
            Framing::TypedBytes => Kinds { key: Kind::Typed, value: Kind::Typed },
        }
    }

    /// Passes on the whole records at the start of `data` and returns how many bytes they took.
    pub fn decode(&self, data: &[u8], sink: &mut impl Sink) -> Result<usize> {
        let mut used = 0;
        match self.framing {
            Framing::Text if let &[separator] = self.separator.needle() => {
                return self.decode_fast(data, separator, sink);
            }
            Framing::Text | Framing::KeyOnlyText => {
                for end in memchr::memchr_iter(b'\n', data) {
                    self.decode_line(&data[used..end], sink)?;
                    used = end + 1;
                }
            }
            Framing::RawBytes => {
                while let Some(key) = read_counted(&data[used..])
                    && let Some(value) = read_counted(&data[used + 4 + key.len()..])
                {
                    sink.put(key, value)?;
                    used += 8 + key.len() + value.len();
                }
            }
            Framing::TypedBytes => {
                while let Some(key) = typed_bytes::measure(&data[used..])?
                    && let Some(value) = typed_bytes::measure(&data[used + key..])?
                {
                    sink.put(&data[used..][..key], &data[used + key..][..value])?;
                    used += key + value;
                }
            }
        }
        Ok(used)
    }

    /// Like [`Self::decode`], for the last bytes of the output.
    pub fn decode_last(&self, data: &[u8], sink: &mut impl Sink) -> Result<()> {
        let rest = &data[self.decode(data, sink)?..];
        if rest.is_empty() {
            return Ok(());
        }
        ensure!(
            matches!(self.framing, Framing::Text | Framing::KeyOnlyText),
            "its output ends in the middle of a {} record; check that it prints nothing else",
            format!("{:?}", self.framing).to_lowercase()
        );
        self.decode_line(rest, sink)
    }

    /// The same as [`Self::decode_line`] on each line, in one scan for line ends and a one-byte separator.
    fn decode_fast(&self, data: &[u8], separator: u8, sink: &mut impl Sink) -> Result<usize> {
        let (mut start, mut key_end, mut separators) = (0, usize::MAX, 0);
        let mut marks = Vec::with_capacity(data.len() / 4);
        scan::positions(data, [b'\n', separator], &mut marks);
        for at in marks.into_iter().map(|at| at as usize) {
            if data[at] != b'\n' {
                separators += 1;
                key_end = if separators == self.key_fields { at - start } else { key_end };
            } else {
                let line = &data[start..at];
                let line = line.strip_suffix(b"\r").unwrap_or(line);
                let (key, rest) = line.split_at(key_end.min(line.len()));
                sink.put(key, rest.get(1..).unwrap_or_default())?;
                (start, key_end, separators) = (at + 1, usize::MAX, 0);
            }
        }
        Ok(start)
    }

    /// Unlike in Hadoop, a CR inside the line stays part of the record.
    fn decode_line(&self, line: &[u8], sink: &mut impl Sink) -> Result<()> {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let (key, value) = if self.framing == Framing::Text { self.cut(line) } else { (line, &[][..]) };
        sink.put(key, value)
    }

    fn cut<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let separator = self.separator.needle();
        let mut value_start = 0;
        for _ in 0..self.key_fields {
            let Some(length) = self.separator.find(&line[value_start..]) else { return (line, &[]) };
            value_start += length + separator.len();
        }
        (&line[..value_start - separator.len()], &line[value_start..])
    }
}

#[inline(always)]
fn write_plain(kind: Kind, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    if kind == Kind::Offset { kind } else { Kind::Text }.write_text(bytes, out)
}

fn write_counted(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.extend(i32::try_from(bytes.len())?.to_be_bytes());
    out.extend_from_slice(bytes);
    Ok(())
}

fn read_counted(data: &[u8]) -> Option<&[u8]> {
    let (&length, rest) = data.split_first_chunk()?;
    rest.get(..u32::from_be_bytes(length) as usize)
}

fn write_typed(kind: Kind, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    match kind {
        Kind::Typed => out.extend_from_slice(bytes),
        Kind::Offset => out.extend([typed_bytes::LONG].iter().chain(bytes)),
        Kind::Raw | Kind::Text | Kind::Absent => {
            out.push(if kind == Kind::Raw { typed_bytes::BYTES } else { typed_bytes::STRING });
            write_counted(bytes, out)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn both_ways_to_cut_lines_agree(lines in prop::collection::vec("[a,\r]{0,5}", 0..40), key_fields in 1..4usize) {
            let decoder = Decoder { framing: Framing::Text, separator: Finder::new(","), key_fields };
            let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
            let (mut fast, mut plain) = (Vec::new(), Vec::new());
            decoder.decode_last(text.as_bytes(), &mut collect(&mut fast)).unwrap();
            for line in &lines {
                decoder.decode_line(line.as_bytes(), &mut collect(&mut plain)).unwrap();
            }
            prop_assert_eq!(fast, plain);
        }
    }

    fn collect(records: &mut Vec<[Vec<u8>; 2]>) -> impl Sink {
        |key: &[u8], value: &[u8]| {
            records.push([key.to_vec(), value.to_vec()]);
            Ok(())
        }
    }
}
