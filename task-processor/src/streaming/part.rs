//! Writes one part file, as TextOutputFormat does.

use anyhow::Result;
use plugin_api::scan::append;

use super::attempt::Attempt;
use super::record::Sink;
use super::spec::OutputSpec;
use super::write_behind::WriteBehind;
use crate::output::CreateFile;

/// Dropping it unfinished leaves no file.
pub struct PartWriter<'a> {
    spec: &'a OutputSpec,
    create: &'a CreateFile<'a>,
    index: usize,
    /// Made on the first write.
    file: Option<WriteBehind>,
    buffer: Vec<u8>,
    records: u64,
    bytes: u64,
}

const BUFFER_SIZE: usize = 128 << 10;

impl<'a> PartWriter<'a> {
    pub fn new(spec: &'a OutputSpec, create: &'a CreateFile<'a>, index: usize) -> Self {
        PartWriter { spec, create, index, file: None, buffer: Vec::new(), records: 0, bytes: 0 }
    }

    pub fn finish(mut self, attempt: &mut Attempt<'_>) -> Result<()> {
        if self.records > 0 || !self.spec.is_lazy {
            self.flush()?;
        }
        attempt.count("output.records", self.records);
        attempt.count("output.bytes", self.bytes);
        self.file.map_or(Ok(()), WriteBehind::finish)
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes += self.buffer.len() as u64;
        if self.spec.is_discarded {
            self.buffer.clear();
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(WriteBehind::start((self.create)(self.index)?, self.spec.codec)?),
        };
        file.write(&mut self.buffer)
    }
}

impl Sink for PartWriter<'_> {
    #[inline]
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.spec.kinds.key.write_text(key, &mut self.buffer)?;
        append(&mut self.buffer, &self.spec.separator);
        self.spec.kinds.value.write_text(value, &mut self.buffer)?;
        self.buffer.push(b'\n');
        self.records += 1;
        if self.buffer.len() >= BUFFER_SIZE { self.flush() } else { Ok(()) }
    }
}
