//! What the formats with named columns share.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use crate::{Row, Setup};

/// The names of the output's columns: those of `output.columns`, or else each row's own.
#[derive(Default)]
pub(super) struct OutputNames(Option<Vec<String>>);

impl OutputNames {
    pub(super) fn new(setup: &mut Setup) -> Result<Self> {
        let list = setup.get::<String>("output.columns")?;
        Ok(OutputNames(list.map(|list| list.split(',').map(|name| name.trim().to_owned()).collect())))
    }

    pub(super) fn of(&self, row: Row<'_>) -> Result<Vec<String>> {
        let Some(names) = &self.0 else { return Ok(row.names()) };
        let (named, fields) = (names.len(), row.fields().len());
        ensure!(named == fields, "output.columns names {named} columns, but the job wrote a row of {fields}");
        Ok(names.clone())
    }
}

/// The value of `csv.delimiter`.
pub(super) struct Delimiter(pub(super) u8);

impl FromStr for Delimiter {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.as_bytes() {
            b"\\t" | b"tab" => Ok(Delimiter(b'\t')),
            [byte] if !b"\"\r\n\0".contains(byte) => Ok(Delimiter(*byte)),
            _ => bail!("a delimiter is `tab`, or one ASCII character other than a quote"),
        }
    }
}

/// Whether a spreadsheet would run this text, or would once the apostrophes before it were taken away.
///
/// CSV output puts one more apostrophe before such text, and CSV input takes one away.
#[inline]
pub(super) fn looks_like_formula(text: &[u8]) -> bool {
    let bare = &text[text.iter().take_while(|&&byte| byte == b'\'').count()..];
    match bare {
        [b'=' | b'@' | b'\t' | b'\r', ..] => true,
        [b'+' | b'-', rest @ ..] => !rest.iter().all(|byte| byte.is_ascii_digit() || b".eE+-".contains(byte)),
        _ => false,
    }
}
