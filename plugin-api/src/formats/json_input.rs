//! Reading JSON Lines.

use std::borrow::Cow;
use std::fmt;

use anyhow::Result;
use memchr::memchr;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json_flat;
use crate::{Framing, InputFormat, Records, Setup, scan};

/// One JSON object per line. The fields are its members' values: strings without their quotes and escapes,
/// anything else as JSON. A null or absent member is a missing field, and a blank line is no record.
///
/// A column is a member's name, or a path such as `user.name` into nested objects.
#[derive(Default)]
pub struct JsonLines {
    wanted: Vec<String>,
    quotes: Vec<u32>,
}

impl InputFormat for JsonLines {
    const FRAMING: Framing = Framing::Lines;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.wanted = setup.wanted_columns()?;
        Ok(())
    }

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        let (mut members, checked) = (Vec::new(), str::from_utf8(block).ok());
        let is_control = |byte: u8| (byte < b' ') & (byte != b'\n') & (byte != b'\r');
        let flat_text = checked.filter(|_| !block.iter().fold(false, |any, &byte| any | is_control(byte)));
        scan::positions(block, [b'"'], &mut self.quotes);
        let (mut later_quotes, mut backslash) = (&self.quotes[..], memchr(b'\\', block));

        scan::lines(block, |range| {
            let quotes;
            (quotes, later_quotes) = later_quotes
                .split_at(later_quotes.iter().take_while(|&&at| (at as usize) < range.end).count());
            let (line, has_escape) = (&block[range.clone()], backslash.is_some_and(|at| at < range.end));
            if has_escape {
                backslash = memchr(b'\\', &block[range.end..]).map(|at| range.end + at);
            }
            let flat = flat_text.filter(|_| !has_escape);
            let read = match flat
                .and_then(|text| json_flat::read(text, range.start, range.end, quotes, &mut members))
            {
                Some(()) => Ok(()),
                None if line.trim_ascii().is_empty() => return records.skip_blank_row(),
                None => match checked.map(|block| &block[range]).or_else(|| str::from_utf8(line).ok()) {
                    Some(text) => read_members(text, &mut members),
                    None => {
                        return records.reject(
                            line,
                            "the row is not UTF-8; name its encoding with -D input.encoding=NAME",
                        );
                    }
                },
            };
            match read.and_then(|()| self.push_fields(&members, records)) {
                Ok(()) => records.push(line),
                Err(error) => {
                    let cause = error.to_string().replace("line 1 column", "column");
                    records.reject(line, format_args!("the row is not one JSON object: {cause}"));
                }
            }
        });
        Ok(())
    }
}

/// Each name, and its value as JSON.
pub(super) type Members<'a> = Vec<(Cow<'a, [u8]>, &'a str)>;

impl JsonLines {
    fn push_fields(&self, members: &Members, records: &mut Records) -> serde_json::Result<()> {
        if self.wanted.is_empty() {
            return members.iter().try_for_each(|(_, value)| push_value(value, records));
        }
        self.wanted.iter().try_for_each(|path| push_value(find(members, path).unwrap_or("null"), records))
    }
}

/// The last member of that name; failing that, one in another case; failing that, a nested one.
fn find<'a>(members: &Members<'a>, path: &str) -> Option<&'a str> {
    let exact = members.iter().rfind(|(name, _)| scan::equal(name, path.as_bytes()));
    if let Some((_, value)) =
        exact.or_else(|| members.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(path.as_bytes())))
    {
        return Some(value);
    }
    let (outer, rest) = path.split_once('.')?;
    let mut inner = Vec::new();
    read_members(find(members, outer)?, &mut inner).ok()?;
    find(&inner, rest)
}

#[inline]
fn push_value(json: &str, records: &mut Records) -> serde_json::Result<()> {
    match json.as_bytes() {
        b"null" => records.push_missing_field(),
        [b'"', text @ .., b'"'] if scan::find_short(text, b'\\').is_none() => records.push_field(text),
        [b'"', ..] => records.push_field(serde_json::from_str::<String>(json)?.as_bytes()),
        other => records.push_field(other),
    }
    Ok(())
}

pub(super) fn read_members<'a>(text: &'a str, members: &mut Members<'a>) -> serde_json::Result<()> {
    members.clear();
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.deserialize_map(Collect(members))?;
    deserializer.end()
}

struct Collect<'m, 'a>(&'m mut Members<'a>);

impl<'a> Visitor<'a> for Collect<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, [u8]>);

        while let Some((Name(name), value)) = map.next_entry::<Name<'a>, &'a RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(())
    }
}
