//! The `-k` options of KeyFieldBasedComparator and KeyFieldBasedPartitioner.

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem::Finder;
use plugin_api::SortKey;

/// The ranges of a key that decide its order or its partition.
pub struct KeyFields {
    ranges: Vec<KeyRange>,
    separator: Finder<'static>,
}

impl KeyFields {
    /// Reads options such as `-k2,2nr -k1.3`. With no `-k` they apply to the whole key.
    pub fn parse(options: &str, separator: &str) -> Result<Self> {
        let mut ranges = Vec::new();
        let mut global = Flags::default();
        let mut words = options.split_whitespace();
        while let Some(word) = words.next() {
            if let Some(attached) = word.strip_prefix("-k") {
                let text = if attached.is_empty() { words.next().unwrap_or_default() } else { attached };
                let form = || format!("`-k{text}` is not of the form -kFIELD[.CHAR][nr][,FIELD[.CHAR][nr]]");
                ranges.push(KeyRange::parse(text).with_context(form)?);
            } else {
                let letters = word.strip_prefix('-').with_context(|| format!("`{word}` is not an option"))?;
                global.add(letters)?;
            }
        }
        if ranges.is_empty() {
            ranges.push(KeyRange::parse("1")?);
        }
        for range in ranges.iter_mut().filter(|range| range.flags == Flags::default()) {
            range.flags = global;
        }
        Ok(KeyFields { ranges, separator: Finder::new(separator).into_owned() })
    }

    /// The bytes of each range whose start is within `key`.
    pub fn select<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.ranges.iter().filter_map(move |range| self.locate(range, key))
    }

    /// Appends bytes whose plain order is the order of the keys. No result is a prefix of another.
    pub fn write_rank(&self, key: &[u8], rank: &mut SortKey) {
        for range in &self.ranges {
            let (Flags { numeric, reverse }, text) = (range.flags, self.locate(range, key));
            rank.0.push(u8::from(text.is_some() != reverse));
            match text {
                Some(text) if numeric => {
                    rank.push_number(text.trim_ascii_start(), reverse);
                    rank.0.push(u8::from(is_zero_padded(text) == reverse));
                }
                Some(text) => rank.push_text(text, reverse),
                None => {}
            }
        }
    }

    fn locate<'a>(&self, range: &KeyRange, key: &'a [u8]) -> Option<&'a [u8]> {
        let start = self.field_start(range.start.field, key)? + range.start.byte - 1;
        if start >= key.len() {
            return None;
        }
        let end = match self.field_start(range.end.field, key) {
            None => key.len(),
            Some(field) if range.end.byte == 0 => {
                self.separator.find(&key[field..]).map_or(key.len(), |length| field + length)
            }
            Some(field) => key.len().min(field + range.end.byte),
        };
        Some(&key[start..end.max(start)])
    }

    fn field_start(&self, field: usize, key: &[u8]) -> Option<usize> {
        let width = self.separator.needle().len();
        (0..field.checked_sub(1)?).try_fold(0, |at, _| Some(at + self.separator.find(&key[at..])? + width))
    }
}

struct KeyRange {
    start: Position,
    end: Position,
    flags: Flags,
}

/// Both count from 1. In a range's end, 0 means the last.
struct Position {
    field: usize,
    byte: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Flags {
    numeric: bool,
    reverse: bool,
}

impl KeyRange {
    fn parse(text: &str) -> Result<Self> {
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let mut flags = Flags::default();
        let mut position = |text: &str, default_byte| {
            let (numbers, letters) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            flags.add(letters)?;
            let (field, byte) = numbers.split_once('.').unwrap_or((numbers, default_byte));
            anyhow::Ok(Position {
                field: field.parse::<u32>()? as usize,
                byte: byte.parse::<u32>()? as usize,
            })
        };
        let (start, end) = (position(start, "1")?, position(end, "0")?);
        ensure!(start.field > 0 && start.byte > 0, "fields and characters count from 1");
        Ok(KeyRange { start, end, flags })
    }
}

impl Flags {
    fn add(&mut self, letters: &str) -> Result<()> {
        for letter in letters.chars() {
            match letter {
                'n' => self.numeric = true,
                'r' => self.reverse = true,
                _ => bail!("the flag `{letter}` is not supported; the flags are n and r"),
            }
        }
        Ok(())
    }
}

/// Hadoop puts `007` before `7`, whatever the later fields say.
fn is_zero_padded(number: &[u8]) -> bool {
    number.starts_with(b"0")
        && number.iter().all(u8::is_ascii_digit)
        && number.iter().any(|&digit| digit != b'0')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rank(options: &str, separator: &str, key: &[u8]) -> Vec<u8> {
        let fields = KeyFields::parse(options, separator).unwrap();
        let mut rank = SortKey::default();
        fields.write_rank(key, &mut rank);
        rank.0
    }

    fn check_ascending(options: &str, separator: &str, keys: &[&str]) {
        let ranks: Vec<_> = keys.iter().map(|key| rank(options, separator, key.as_bytes())).collect();
        assert!(ranks.is_sorted_by(|a, b| a < b), "{options}: {keys:?}");
    }

    #[test]
    fn a_missing_field_sorts_first_or_last_in_reverse() {
        check_ascending("-k2,2", ",", &["z", "z,,z", "a,a"]);
        check_ascending("-k2,2nr", ",", &["a,1", "a,-1", "z"]);
    }

    #[test]
    fn a_long_separator_finds_later_fields() {
        check_ascending("-k3,3n", "::", &["z::z::2", "a::bb::10", "aaa::b::11"]);
    }

    #[test]
    fn flags_come_in_either_order() {
        check_ascending("-rn", "\t", &["10", "9"]);
        check_ascending("-k 1rn", "\t", &["10", "9"]);
    }

    #[test]
    fn numbers_of_any_width_keep_their_order() {
        let [a, b, c] = [199, 200, 401].map(|width| "1".repeat(width));
        check_ascending("-n", "\t", &[&format!("-{c}"), &format!("-{b}"), &format!("-{a}"), "0", &a, &b, &c]);
    }

    #[test]
    fn malformed_options_are_refused() {
        for options in ["-f", "-k1,1g", "-k0", "-k", "k1", "-k1.0", "-k1,"] {
            assert!(KeyFields::parse(options, "\t").is_err(), "{options}");
        }
    }

    proptest! {
        #[test]
        fn ranks_order_like_numbers(a in "-?(0|[19][019]{0,2})(\\.[019]{0,3})?", b in "-?(0|[19][019]{0,2})(\\.[019]{0,3})?") {
            let expected = a.parse::<f64>().unwrap().partial_cmp(&b.parse().unwrap()).unwrap();
            let compare = |options| rank(options, "\t", a.as_bytes()).cmp(&rank(options, "\t", b.as_bytes()));
            prop_assert_eq!((compare("-n"), compare("-nr")), (expected, expected.reverse()));
        }

        #[test]
        fn ranks_order_like_bytes(a in "[\0-\x03]{0,4}", b in "[\0-\x03]{0,4}") {
            prop_assert_eq!(rank("-r", "\t", a.as_bytes()).cmp(&rank("-r", "\t", b.as_bytes())), b.cmp(&a));
        }
    }
}
