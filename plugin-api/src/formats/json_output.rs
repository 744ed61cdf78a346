//! Writing JSON Lines.

use anyhow::{Result, anyhow};
use bstr::ByteSlice;

use super::columns::OutputNames;
use crate::{FieldKind, OutputFormat, Row, Setup};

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
            out.extend_from_slice(label.as_bytes());
            match field.kind {
                FieldKind::Null => out.extend_from_slice(b"null"),
                FieldKind::Literal | FieldKind::Json => out.extend_from_slice(field.bytes),
                FieldKind::Text => serde_json::to_writer(&mut *out, as_utf8(field.bytes)?)?,
            }
        }
        out.extend_from_slice(b"}\n");
        Ok(())
    }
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
