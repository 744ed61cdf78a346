//! Reading JSON Lines.

use std::borrow::Cow;
use std::fmt;

use anyhow::Result;
use memchr::memchr2;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json_alike::AlikeRows;
use crate::{Framing, InputFormat, Records, Setup, scan};

/// One JSON object per line. The fields are its members' values: strings without their quotes and escapes,
/// anything else as JSON. A null or absent member is a missing field, and a blank line is no record.
///
/// A column is a member's name, or a path such as `user.name` into nested objects.
#[derive(Default)]
pub struct JsonLines {
    wanted: Vec<String>,
}

impl InputFormat for JsonLines {
    const FRAMING: Framing = Framing::Lines;

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.wanted = setup.wanted_columns()?;
        Ok(())
    }

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        let (mut alike, mut members, mut positions) = (AlikeRows::default(), Vec::new(), Vec::new());
        let (mut start, checked) = (0, str::from_utf8(block).ok());
        while start < block.len() {
            let end = checked.and_then(|text| alike.read(text, start));
            let line = &block[start..end.unwrap_or_else(|| line_end(block, start))];
            start = scan::after_line_end(block, start + line.len());
            let pushed = if end.is_some() {
                if alike.take_new_names() {
                    self.locate(&alike.members, &mut positions);
                }
                self.push_fields(&alike.members, &positions, records)
            } else if line.trim_ascii().is_empty() {
                records.skip_blank_row();
                continue;
            } else if let Ok(text) = str::from_utf8(line) {
                alike.forget();
                read_members(text, &mut members).and_then(|()| {
                    self.locate(&members, &mut positions);
                    self.push_fields(&members, &positions, records)
                })
            } else {
                records.reject(line, "the row is not UTF-8; name its encoding with -D input.encoding=NAME");
                continue;
            };
            match pushed {
                Ok(()) => records.push(line),
                Err(error) => {
                    let cause = error.to_string().replace("line 1 column", "column");
                    records.reject(line, format_args!("the row is not one JSON object: {cause}"));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn line_end(text: &[u8], from: usize) -> usize {
    memchr2(b'\n', b'\r', &text[from..]).map_or(text.len(), |length| from + length)
}

/// Each name, and its value as JSON.
pub(super) type Members<'a> = Vec<(Cow<'a, [u8]>, &'a str)>;

impl JsonLines {
    /// Finds which member each wanted column is, if it is not a nested one.
    fn locate(&self, members: &Members, positions: &mut Vec<Option<usize>>) {
        positions.clear();
        positions.extend(self.wanted.iter().map(|path| position(members, path)));
    }

    #[inline(always)]
    fn push_fields(
        &self,
        members: &Members,
        positions: &[Option<usize>],
        records: &mut Records,
    ) -> serde_json::Result<()> {
        if self.wanted.is_empty() {
            return members.iter().try_for_each(|(_, value)| push_value(value, records));
        }
        for (path, position) in self.wanted.iter().zip(positions) {
            let value = position.map(|position| members[position].1).or_else(|| find_nested(members, path));
            push_value(value.unwrap_or("null"), records)?;
        }
        Ok(())
    }
}

/// The last member of that name; failing that, one in another case.
fn position(members: &Members, name: &str) -> Option<usize> {
    let exact = members.iter().rposition(|(other, _)| scan::equal(other, name.as_bytes()));
    exact.or_else(|| members.iter().rposition(|(other, _)| other.eq_ignore_ascii_case(name.as_bytes())))
}

fn find_nested<'a>(members: &Members<'a>, path: &str) -> Option<&'a str> {
    let ((outer, rest), mut inner) = (path.split_once('.')?, Vec::new());
    read_members(members[position(members, outer)?].1, &mut inner).ok()?;
    position(&inner, rest).map(|position| inner[position].1).or_else(|| find_nested(&inner, rest))
}

#[inline(always)]
fn push_value(json: &str, records: &mut Records) -> serde_json::Result<()> {
    match json.as_bytes() {
        b"null" => records.push_missing_field(),
        [b'"', text @ .., b'"'] if scan::find(text, |byte| byte == b'\\').is_none() => {
            records.push_field(text)
        }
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
