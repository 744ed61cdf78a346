//! Reads JSON rows by expecting each to look like the one before: the same text between its values.
//!
//! This is several times faster than a general parser. It never reports an error: any row that it does not
//! wholly understand is left to `serde_json`.

use std::borrow::Cow;
use std::mem;

use serde_json::value::RawValue;

use super::json_input::{Members, line_end};
use crate::number::count_digits;
use crate::scan;

#[derive(Default)]
pub(super) struct AlikeRows<'a> {
    /// Those of the row that was read last.
    pub(super) members: Members<'a>,
    /// For each member, the text from the end of the value before it to the start of its own.
    leads: Vec<&'a [u8]>,
    has_new_names: bool,
}

impl<'a> AlikeRows<'a> {
    /// Reads the row at `start`, and returns where it ends.
    #[inline(always)]
    pub(super) fn read(&mut self, text: &'a str, start: usize) -> Option<usize> {
        let (bytes, mut at, mut count) = (text.as_bytes(), start, 0);
        loop {
            let rest = &bytes[at..];
            at += match self.leads.get(count) {
                Some(lead) if rest.get(..lead.len()).is_some_and(|found| scan::equal(found, lead)) => {
                    lead.len()
                }
                _ if count > 0 && skip_spaces(rest).starts_with(b"}") => break,
                _ => self.learn(count, rest)?,
            };
            let value = plain_length(&bytes[at..]).map(|length| (at, at + length));
            let (start, end) = value.or_else(|| any_value(text, at))?;
            (self.members[count].1, at) = (text.get(start..end)?, end);
            count += 1;
        }
        if count < self.members.len() {
            self.keep_only(count);
        }
        let rest = skip_spaces(&skip_spaces(&bytes[at..])[1..]);
        matches!(rest.first(), None | Some(b'\n' | b'\r')).then_some(bytes.len() - rest.len())
    }

    /// Whether the members' names have changed since the last call.
    #[inline(always)]
    pub(super) fn take_new_names(&mut self) -> bool {
        mem::take(&mut self.has_new_names)
    }

    /// Makes the next row's names count as new.
    pub(super) fn forget(&mut self) {
        self.keep_only(0);
    }

    fn keep_only(&mut self, count: usize) {
        self.members.truncate(count);
        self.leads.truncate(count);
        self.has_new_names = true;
    }

    /// Takes the lead that `rest` starts with for that of member `index`, and returns its length.
    #[inline(never)]
    fn learn(&mut self, index: usize, rest: &'a [u8]) -> Option<usize> {
        let after = |text: &'a [u8], mark: u8| skip_spaces(text).strip_prefix(&[mark]).map(skip_spaces);
        let quoted = after(rest, if index == 0 { b'{' } else { b',' })?;
        let (name, after_name) = quoted.split_at(string_length(quoted)?);
        let lead = &rest[..rest.len() - after(after_name, b':')?.len()];
        self.keep_only(index);
        self.members.push((Cow::Borrowed(&name[1..name.len() - 1]), ""));
        self.leads.push(lead);
        Some(lead.len())
    }
}

#[inline(always)]
fn skip_spaces(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|&&byte| byte == b' ').count()..]
}

/// The length of the string with no escapes that `bytes` starts with.
#[inline(always)]
fn string_length(bytes: &[u8]) -> Option<usize> {
    let inner = bytes.strip_prefix(b"\"")?;
    let length = scan::find(inner, |byte| (byte == b'"') | (byte == b'\\') | (byte < b' '))?;
    (inner[length] == b'"').then_some(length + 2)
}

/// The length of the string with no escapes, number with no exponent, boolean or null that `bytes` starts with.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> Option<usize> {
    if *bytes.first()? == b'"' {
        return string_length(bytes);
    }
    let sign = usize::from(bytes[0] == b'-');
    let mut length = match count_digits(&bytes[sign..]) {
        0 => {
            let mut words = ["null", "true", "false"].into_iter();
            return words.find(|word| bytes.starts_with(word.as_bytes())).map(str::len);
        }
        count if count > 1 && bytes[sign] == b'0' => return None,
        count => sign + count,
    };
    if *bytes.get(length)? == b'.' {
        length += 1 + Some(count_digits(&bytes[length + 1..])).filter(|&decimals| decimals > 0)?;
    }
    (!bytes.get(length)?.eq_ignore_ascii_case(&b'e')).then_some(length)
}

/// Where the value at or after `from` starts and ends, if it does so within the line.
#[inline(never)]
fn any_value(text: &str, from: usize) -> Option<(usize, usize)> {
    // Looking for the line's end anew for each value would take quadratic time in a row of very many.
    const LONGEST: usize = 4 << 10;
    let near = &text[..text.floor_char_boundary(from + LONGEST)];
    let line = &near[from..line_end(near.as_bytes(), from)];
    let mut values = serde_json::Deserializer::from_str(line).into_iter::<&RawValue>();
    let (length, end) = (values.next()?.ok()?.get().len(), from + values.byte_offset());
    Some((end - length, end))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MEMBER: &str =
        r#" ?"[a,:{é]{0,1}" ?: ?("([a,}]|\\"){0,2}"|-?(0|10?)(\.[0-9])?(e1)?|null|true|\[1, \{\}\]) ?"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::testing::seeded() })]

        #[test]
        fn agrees_with_serde_json(
            members in prop::collection::vec(MEMBER, 3),
            rows in prop::collection::vec((prop::collection::vec(0..3usize, 1..4), "[\",:{}1.e\t -]?", 0..90usize), 1..6),
        ) {
            let rows = rows.into_iter().map(|(chosen, damage, at)| {
                let mut row = format!("{{{}}}", Vec::from_iter(chosen.iter().map(|&index| &members[index][..])).join(","));
                let is_whole = damage.is_empty() || !row.is_char_boundary(at);
                if !is_whole {
                    row.insert_str(at, &damage);
                }
                (row + "\n", is_whole)
            });
            let (rows, whole): (Vec<String>, Vec<bool>) = rows.unzip();
            let (text, mut alike, mut start, mut names) = (rows.concat(), AlikeRows::default(), 0, Vec::new());
            for (row, is_whole) in rows.iter().zip(whole) {
                let mut general = Vec::new();
                let general = crate::formats::json_input::read_members(row, &mut general).ok().map(|()| general);
                let end = alike.read(&text, start);
                start += row.len();
                if end.is_some() || is_whole {
                    prop_assert_eq!((end, Some(&alike.members)), (Some(start - 1), general.as_ref()));
                    let before = mem::replace(&mut names, alike.members.iter().map(|member| member.0.clone()).collect());
                    prop_assert!(alike.take_new_names() || before == names);
                }
            }
        }
    }
}
