//! Writing JSON Lines.

use anyhow::{Result, anyhow};
use bstr::ByteSlice;

use super::columns::OutputNames;
use crate::output::Size;
use crate::scan::Filler;
use crate::{FieldKind, OutputFormat, Row, Rows, Setup, scan};

/// One JSON object per row, with the members that `output.columns` or [`Row::names`] gives.
#[derive(Default)]
pub struct JsonLinesOutput {
    names: OutputNames,
    /// `"name":` for each field of a row that has this layout, after a comma if it needs one.
    labels: Vec<String>,
    layout: Vec<(u16, bool)>,
}

impl OutputFormat for JsonLinesOutput {
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.names = OutputNames::new(setup)?;
        Ok(())
    }

    fn write(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.name_like(row)?;
        scan::fill(out, self.length_unescaped(row.size()), |out| self.append(row, false, out))
    }

    fn write_all(&mut self, rows: Rows<'_>, out: &mut Vec<u8>) -> Result<()> {
        rows.iter().take(1).try_for_each(|first| self.name_like(first))?;
        if !rows.iter().all(|row| self.is_named_like(row)) {
            return rows.iter().try_for_each(|row| self.write(row, out));
        }
        let is_plain = scan::find(rows.text(), needs_escape).is_none();
        scan::fill(out, self.length_unescaped(rows.size()), |out| {
            for row in rows.iter() {
                self.append(row, is_plain, out)?;
            }
            Ok(())
        })
    }
}

impl JsonLinesOutput {
    #[inline(always)]
    fn is_named_like(&self, row: Row<'_>) -> bool {
        row.layout().len() == self.layout.len() && row.layout().zip(&self.layout).all(|(a, &b)| a == b)
    }

    fn name_like(&mut self, row: Row<'_>) -> Result<()> {
        if !self.is_named_like(row) {
            let label = |(index, name)| {
                format!("{}{}:", if index > 0 { "," } else { "" }, serde_json::Value::String(name))
            };
            self.labels = self.names.of(row)?.into_iter().enumerate().map(label).collect();
            self.layout = row.layout().collect();
        }
        Ok(())
    }

    fn length_unescaped(&self, size: Size) -> usize {
        let labels: usize = self.labels.iter().map(String::len).sum();
        size.text + size.fields * 2 + size.rows * (labels + 3)
    }

    #[inline(always)]
    fn append(&self, row: Row<'_>, is_plain: bool, out: &mut Filler) -> Result<()> {
        out.byte(b'{');
        for (field, label) in row.fields().zip(&self.labels) {
            out.put(label.as_bytes());
            let is_text = field.kind == FieldKind::Text;
            if field.kind == FieldKind::Null {
                out.put(b"null");
            } else if is_text && !is_plain && scan::find(field.bytes, needs_escape).is_some() {
                out.put(&serde_json::to_vec(as_utf8(field.bytes)?)?);
            } else {
                out.byte_if(is_text, b'"');
                out.put(field.bytes);
                out.byte_if(is_text, b'"');
            }
        }
        out.byte(b'}');
        out.byte(b'\n');
        Ok(())
    }
}

/// Other bytes than ASCII need at least a check.
#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    !(b' '..0x80).contains(&byte) | (byte == b'"') | (byte == b'\\')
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
