//! Writes one part file, as TextOutputFormat does.

use std::io::Write;

use anyhow::Result;
use plugin_api::scan::append;
use storage::FileWriter;

use super::attempt::Attempt;
use super::record::Sink;
use super::spec::OutputSpec;
use crate::compression::Encoder;
use crate::output::CreateFile;

/// Dropping it unfinished leaves no file.
pub struct PartWriter<'a> {
    spec: &'a OutputSpec,
    create: &'a CreateFile<'a>,
    index: usize,
    /// Made on the first write.
    file: Option<PartFile>,
    buffer: Vec<u8>,
    records: u64,
    bytes: u64,
}

enum PartFile {
    Plain(Box<dyn FileWriter>),
    Compressed(Box<Encoder<Box<dyn FileWriter>>>),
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
        match self.file {
            None => Ok(()),
            Some(PartFile::Plain(file)) => file.finish(),
            Some(PartFile::Compressed(encoder)) => encoder.finish()?.finish(),
        }
    }

    fn flush(&mut self) -> Result<()> {
        if self.file.is_none() && !self.spec.is_discarded {
            let file = (self.create)(self.index)?;
            self.file = Some(match self.spec.codec {
                None => PartFile::Plain(file),
                Some(codec) => PartFile::Compressed(Box::new(codec.encoder(file)?)),
            });
        }
        match &mut self.file {
            None => {}
            Some(PartFile::Plain(file)) => file.write_all(&self.buffer)?,
            Some(PartFile::Compressed(encoder)) => encoder.write_all(&self.buffer)?,
        }
        self.bytes += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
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
