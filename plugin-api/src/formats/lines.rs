//! The formats that have no escapes.

use anyhow::{Result, bail};
use bstr::ByteSlice;
use memchr::{memchr2, memchr3};

use crate::output::Size;
use crate::{Framing, InputFormat, OutputFormat, Records, Row, Rows, scan};

/// One record per line. LF, CRLF and a lone CR each end a line.
#[derive(Default)]
pub struct Lines;

impl InputFormat for Lines {
    const FRAMING: Framing = Framing::Lines;

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        records.push_lines(block);
        Ok(())
    }
}

/// One record per line, with two fields: the text before the first tab, and the rest. An empty line is no
/// record.
#[derive(Default)]
pub struct KeyValue;

impl InputFormat for KeyValue {
    const FRAMING: Framing = Framing::Lines;

    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        scan::lines(block, |range| {
            let line = &block[range];
            if line.is_empty() {
                return records.skip_blank_row();
            }
            let tab = scan::find(line, |byte| byte == b'\t').unwrap_or(line.len());
            records.push_field(&line[..tab]);
            records.push_field(&line[line.len().min(tab + 1)..]);
            records.push(line);
        });
        Ok(())
    }
}

/// One record per file.
#[derive(Default)]
pub struct WholeFile;

impl InputFormat for WholeFile {
    fn parse(&mut self, block: &[u8], records: &mut Records) -> Result<()> {
        records.push(block);
        Ok(())
    }
}

/// Lines of `key TAB value`. A key with a tab, or any field with a line end, fails the job, since it could
/// not be read back.
pub type Tsv = TabSeparated<false>;

/// One line per row, with tabs between its fields. Unlike in [`Tsv`], a key may hold tabs.
pub type PlainLines = TabSeparated<true>;

#[doc(hidden)]
#[derive(Default)]
pub struct TabSeparated<const TABS_IN_KEYS: bool>;

impl<const TABS_IN_KEYS: bool> OutputFormat for TabSeparated<TABS_IN_KEYS> {
    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        for field in row.fields() {
            let fault = match field.is_key && !TABS_IN_KEYS {
                true => memchr3(b'\n', b'\r', b'\t', field.bytes),
                false => memchr2(b'\n', b'\r', field.bytes),
            };
            if let Some(at) = fault {
                let side = if field.is_key { "key" } else { "value" };
                let fault = if field.bytes[at] == b'\t' { "a tab" } else { "a line end" };
                let shown = field.bytes[..field.bytes.len().min(80)].as_bstr();
                bail!(
                    "the {side} {shown:?} holds {fault}, which this output format cannot escape; \
                     pass --output-format csv or --output-format jsonl"
                );
            }
        }
        append([row], row.size(), out);
        Ok(())
    }

    fn write_all(&mut self, rows: Rows<'_>, out: &mut Vec<u8>) -> Result<()> {
        let tab = if TABS_IN_KEYS { b'\n' } else { b'\t' };
        if memchr3(b'\n', b'\r', tab, rows.text()).is_some() {
            return rows.iter().try_for_each(|row| self.write(row, out));
        }
        append(rows.iter(), rows.size(), out);
        Ok(())
    }
}

#[inline(always)]
fn append<'a>(rows: impl IntoIterator<Item = Row<'a>>, size: Size, out: &mut Vec<u8>) {
    scan::fill(out, size.text + size.fields + size.rows, |out| {
        for row in rows {
            for (index, field) in row.fields().enumerate() {
                out.byte_if(index > 0, b'\t');
                out.put(field.bytes);
            }
            out.byte(b'\n');
        }
    });
}
