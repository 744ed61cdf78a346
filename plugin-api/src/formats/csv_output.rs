//! Writing CSV.

use anyhow::{Result, ensure};

use super::columns::{Delimiter, OutputNames, looks_like_formula};
use crate::output::Size;
use crate::scan::Filler;
use crate::{FieldKind, OutputFormat, Row, Rows, Setup, scan};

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
            let names = self.names.of(first)?;
            let fields = names.iter().map(|name| (name.as_bytes(), FieldKind::Text));
            scan::fill(out, 0, |out| self.line(fields, out));
        }
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.append([row], row.size(), out)
    }

    fn write_all(&mut self, rows: Rows<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.append(rows.iter(), rows.size(), out)
    }
}

impl CsvOutput {
    #[inline(always)]
    fn append<'a>(
        &mut self,
        rows: impl IntoIterator<Item = Row<'a>>,
        size: Size,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        scan::fill(out, size.text + size.fields, |out| {
            for row in rows {
                let fields = row.fields().len();
                let width = *self.width.get_or_insert(fields);
                ensure!(
                    fields == width,
                    "CSV rows need one width, but the job wrote {width} fields and then {fields}"
                );
                self.line(row.fields().map(|field| (field.bytes, field.kind)), out);
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn line<'a>(&self, fields: impl Iterator<Item = (&'a [u8], FieldKind)>, out: &mut Filler) {
        let delimiter = self.delimiter;
        let is_special = move |byte| (byte == delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
        for (index, (text, kind)) in fields.enumerate() {
            out.byte_if(index > 0, delimiter);
            let is_formula = self.escapes_formulas && kind == FieldKind::Text && looks_like_formula(text);
            // Quotes on a blank first field keep the row from being read as a blank line.
            let is_blank_start = index == 0 && text.iter().all(u8::is_ascii_whitespace);
            if !(is_formula || is_blank_start || scan::find(text, is_special).is_some()) {
                out.put(text);
                continue;
            }
            out.byte(b'"');
            out.byte_if(is_formula, b'\'');
            let mut rest = text;
            while let Some(quote) = scan::find(rest, |byte| byte == b'"') {
                out.put(&rest[..=quote]);
                out.byte(b'"');
                rest = &rest[quote + 1..];
            }
            out.put(rest);
            out.byte(b'"');
        }
        out.byte(b'\n');
    }
}
