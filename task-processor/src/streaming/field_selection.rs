//! FieldSelectionMapReduce: `cut` as a mapper or a reducer.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use regex::bytes::{Regex, RegexBuilder};

use super::record::{Kind, Kinds, Sink};

pub struct FieldSelection {
    pattern: Regex,
    separator: String,
    key: FieldList,
    value: FieldList,
}

impl FieldSelection {
    /// `spec` is like `2,0:1,3-`. As in Hadoop, `separator` splits as a pattern and joins as plain text.
    pub fn parse(spec: &str, separator: &str) -> Result<Self> {
        let (key, value) = spec.split_once(':').unwrap_or((spec, ""));
        let form = || format!("`{spec}` is not a list of key and value fields such as 2,0:1,3-");
        let mut key = FieldList::parse(key).with_context(form)?;
        let value = FieldList::parse(value).with_context(form)?;
        key.rest = None;
        ensure!(
            !(key.is_empty() && value.is_empty()),
            "`{spec}` selects no field; an open range such as 3- works only after the colon"
        );
        let pattern = RegexBuilder::new(separator).unicode(false).build()?;
        ensure!(
            !pattern.is_match(b""),
            "the field separator `{separator}` is a regular expression that matches everywhere"
        );
        Ok(FieldSelection { pattern, separator: separator.to_owned(), key, value })
    }

    /// A reducer that selects only key or only value fields writes no separator.
    pub fn reducer_kinds(&self) -> Kinds {
        let is_pair = !self.key.is_empty() && !self.value.is_empty();
        Kinds { key: Kind::Text, value: if is_pair { Kind::Text } else { Kind::Absent } }
    }

    /// Selects from the fields of `key`, if there is one, followed by those of `value`.
    pub fn select(&self, key: Option<&[u8]>, value: &[u8], sink: &mut impl Sink) -> Result<()> {
        let mut fields: Vec<_> =
            key.into_iter().chain([value]).flat_map(|text| self.pattern.split(text)).collect();
        // Java's `split` drops empty fields at the end.
        fields.truncate(fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1));
        let [key, value] = [&self.key, &self.value].map(|list| list.join(&fields, &self.separator));
        if self.key.is_empty() { sink.put(&value, b"") } else { sink.put(&key, &value) }
    }
}

#[derive(Default)]
struct FieldList {
    ranges: Vec<RangeInclusive<u16>>,
    /// The start of an open range, which comes last wherever it was written.
    rest: Option<u16>,
}

impl FieldList {
    fn parse(text: &str) -> Result<Self> {
        let mut list = FieldList::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let first = if first.is_empty() { 0 } else { first.parse()? };
            if last.is_empty() { list.rest = Some(first) } else { list.ranges.push(first..=last.parse()?) }
        }
        Ok(list)
    }

    fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.rest.is_none()
    }

    fn join(&self, fields: &[&[u8]], separator: &str) -> Vec<u8> {
        let listed = self.ranges.iter().cloned().flatten().map(usize::from);
        let rest = self.rest.into_iter().flat_map(|first| usize::from(first)..fields.len());
        let chosen: Vec<_> =
            listed.chain(rest).map(|index| fields.get(index).copied().unwrap_or_default()).collect();
        chosen.join(separator.as_bytes())
    }
}
