//! Writing JSON Lines.

use anyhow::{Result, anyhow};
use bstr::ByteSlice;

use super::columns::OutputNames;
use crate::{FieldKind, OutputFormat, Row, Rows, Setup, scan};

/// One JSON object per row, with the members that `output.columns` or [`Row::names`] gives.
#[derive(Default)]
pub struct JsonLinesOutput {
    names: OutputNames,
    /// `"name":` for each field of a row that has this layout.
    labels: Vec<String>,
    layout: Vec<(u16, bool)>,
}

impl OutputFormat for JsonLinesOutput {
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.names = OutputNames::new(setup)?;
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.append(row, false, out)
    }

    fn write_all(&mut self, rows: Rows<'_>, out: &mut Vec<u8>) -> Result<()> {
        let is_plain = needs_no_escape(rows.text());
        rows.iter().try_for_each(|row| self.append(row, is_plain, out))
    }
}

impl JsonLinesOutput {
    #[inline]
    fn append(&mut self, row: Row<'_>, is_plain: bool, out: &mut Vec<u8>) -> Result<()> {
        if !row.layout().eq(self.layout.iter().copied()) {
            let label = |name: String| format!("{}:", serde_json::Value::String(name));
            self.labels = self.names.of(row)?.into_iter().map(label).collect();
            self.layout = row.layout().collect();
        }
        out.push(b'{');
        for (index, (field, label)) in row.fields().zip(&self.labels).enumerate() {
            if index > 0 {
                out.push(b',');
            }
            scan::append(out, label.as_bytes());
            match field.kind {
                FieldKind::Null => out.extend_from_slice(b"null"),
                FieldKind::Literal | FieldKind::Json => scan::append(out, field.bytes),
                FieldKind::Text if is_plain || needs_no_escape(field.bytes) => {
                    out.push(b'"');
                    scan::append(out, field.bytes);
                    out.push(b'"');
                }
                FieldKind::Text => serde_json::to_writer(&mut *out, as_utf8(field.bytes)?)?,
            }
        }
        out.extend_from_slice(b"}\n");
        Ok(())
    }
}

/// Has no early exit, so that it is vectorised.
#[inline]
fn needs_no_escape(text: &[u8]) -> bool {
    text.iter().fold(true, |all, &byte| all & (b' '..0x80).contains(&byte) & (byte != b'"') & (byte != b'\\'))
}

fn as_utf8(text: &[u8]) -> Result<&str> {
    str::from_utf8(text).map_err(|_| {
        anyhow!(
            "JSON cannot hold {:?}, which is not UTF-8; name the input's encoding with -D input.encoding=NAME, \
             or pass --output-format csv",
            text[..text.len().min(80)].as_bstr()
        )
    })
}
