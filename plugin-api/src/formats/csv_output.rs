//! Writing CSV.

use anyhow::{Result, ensure};

use super::columns::{Delimiter, OutputNames, looks_like_formula};
use crate::{FieldKind, OutputFormat, Row, Setup, scan};

/// CSV with a header, which [`Csv`](super::Csv) reads back unchanged.
///
/// Text that a spreadsheet would run as a formula gets an apostrophe before it, unless
/// `csv.escape.formulas=false`. It also reads `output.columns`, `output.csv.delimiter` and `output.csv.header`.
#[derive(Default)]
pub struct CsvOutput {
    names: OutputNames,
    delimiter: u8,
    has_header: bool,
    escapes_formulas: bool,
    width: Option<usize>,
}

impl OutputFormat for CsvOutput {
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.names = OutputNames::new(setup)?;
        self.delimiter = setup.get("output.csv.delimiter")?.map_or(b',', |Delimiter(byte)| byte);
        self.has_header = setup.get("output.csv.header")?.unwrap_or(true);
        self.escapes_formulas = setup.get("csv.escape.formulas")?.unwrap_or(true);
        Ok(())
    }

    fn header(&mut self, first: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        if self.has_header {
            self.line(self.names.of(first)?.iter().map(|name| (name.as_bytes(), FieldKind::Text)), out);
        }
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        let fields = row.fields().len();
        let width = *self.width.get_or_insert(fields);
        ensure!(
            fields == width,
            "CSV rows need one width, but the job wrote {width} fields and then {fields}"
        );
        self.line(row.fields().map(|field| (field.bytes, field.kind)), out);
        Ok(())
    }
}

impl CsvOutput {
    #[inline]
    fn line<'a>(&self, fields: impl Iterator<Item = (&'a [u8], FieldKind)>, out: &mut Vec<u8>) {
        for (index, (text, kind)) in fields.enumerate() {
            if index > 0 {
                out.push(self.delimiter);
            }
            let is_formula = self.escapes_formulas && kind == FieldKind::Text && looks_like_formula(text);

            // Quotes on a blank first field keep the row from being read as a blank line.
            let is_blank_start = index == 0 && text.trim_ascii().is_empty();
            if !(is_formula || is_blank_start || scan::holds_any(text, [self.delimiter, b'"', b'\n', b'\r']))
            {
                scan::append(out, text);
                continue;
            }
            out.extend_from_slice(if is_formula { b"\"'" } else { b"\"" });
            for piece in text.split_inclusive(|&byte| byte == b'"') {
                out.extend_from_slice(piece);
                out.extend(piece.last().filter(|&&byte| byte == b'"'));
            }
            out.push(b'"');
        }
        out.push(b'\n');
    }
}
