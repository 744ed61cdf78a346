//! Reads the records of one split. As in Hadoop, only a file's name picks its codec, and nothing is decoded.

use anyhow::Result;
use memchr::memmem;
use plugin_api::scan;

use super::record::Sink;
use super::script::Feed;
use super::spec::{InputFormat, InputSpec};
use super::splits::Split;
use crate::compression::Codec;
use crate::input::{Block, BlockReader, open};
use crate::job::Job;

pub struct SplitReader<'a> {
    job: &'a Job,
    spec: &'a InputSpec,
    split: &'a Split,
    pub records: u64,
    /// Set if the file does not look like plain text.
    pub warning: Option<String>,
}

impl<'a> SplitReader<'a> {
    pub fn new(job: &'a Job, spec: &'a InputSpec, split: &'a Split) -> Self {
        SplitReader { job, spec, split, records: 0, warning: None }
    }

    /// Gives `sink` the keys and values of the job's input format.
    pub fn read(&mut self, sink: &mut impl Sink) -> Result<()> {
        let format = self.spec.format;
        self.for_each_record(|offset, record| match format {
            InputFormat::KeyValue { separator } => {
                let (key, rest) = record.split_at(memchr::memchr(separator, record).unwrap_or(record.len()));
                sink.put(key, rest.get(1..).unwrap_or_default())
            }
            InputFormat::Text | InputFormat::NLine { .. } => sink.put(&offset.to_be_bytes(), record),
        })
    }

    /// The same as [`Self::read`], but lines that need no change go to the script a block at a time.
    pub fn feed(&mut self, feed: &mut Feed<'_>) -> Result<()> {
        let is_keyed = matches!(self.spec.format, InputFormat::KeyValue { .. });
        if is_keyed || self.spec.delimiter.is_some() || !feed.takes_bare_values() {
            return self.read(feed);
        }
        let mut blocks = self.open()?;
        let mut block = Block::default();
        while self.next(&mut blocks, &mut block)? {
            let text = block.bytes();
            if text.ends_with(b"\n") && memchr::memchr(b'\r', text).is_none() {
                self.records += memchr::memchr_iter(b'\n', text).count() as u64;
                feed.write_encoded(text)?;
            } else {
                self.cut(text, |_, line| feed.put(b"", line).map(|()| true))?;
            }
        }
        Ok(())
    }

    /// Calls `each` with the offset and the bytes of every record.
    pub fn for_each_record(&mut self, mut each: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (range, mut blocks, mut block) = (self.split.range.clone(), self.open()?, Block::default());
        // With a delimiter, reading starts before the range and would go on past it.
        let end = if self.spec.delimiter.is_some() && range.end < self.split.file.size {
            range.end
        } else {
            u64::MAX
        };
        let mut is_first = true;
        while blocks.offset() < end && self.next(&mut blocks, &mut block)? {
            let is_delimited = self.spec.delimiter.is_some();
            self.cut(block.bytes(), |start, record| {
                let offset = match std::mem::take(&mut is_first) {
                    // A byte order mark counts as part of the first record.
                    true if range.start == 0 => 0,
                    true if is_delimited => return Ok(false),
                    _ => block.offset + start as u64,
                };
                if offset < end { each(offset, record).map(|()| true) } else { Ok(false) }
            })?;
        }
        Ok(())
    }

    fn open(&self) -> Result<BlockReader> {
        let (Split { file, range }, monitor) = (self.split, &self.job.monitor);
        let (source, offset) = match (Codec::of_name(file.location.name())?, &self.spec.delimiter) {
            (Some(codec), _) if file.size > 0 || file.is_stream() => {
                (open::decompress(open::stored(file, range.clone(), monitor)?, codec, 1)?, 0)
            }
            (_, None) if !file.is_stream() => open::lines_in(file, range.clone(), monitor)?,
            (_, delimiter) => {
                // The delimiter just before the range tells whether a record starts at its first byte.
                let start = range.start.saturating_sub(delimiter.as_ref().map_or(0, Vec::len) as u64);
                (open::stored(file, start..range.end, monitor)?, start)
            }
        };
        Ok(BlockReader::new(source, offset, self.spec.max_record))
    }

    fn next(&mut self, blocks: &mut BlockReader, block: &mut Block) -> Result<bool> {
        self.job.check_cancelled()?;
        let has_block = blocks.next(block, |bytes| {
            Ok(match &self.spec.delimiter {
                None => scan::complete_lines(bytes),
                Some(delimiter) => {
                    memmem::find_iter(bytes, delimiter).last().map_or(0, |at| at + delimiter.len())
                }
            })
        })?;
        if block.offset == 0 {
            let file = &self.split.file.location;
            if let Ok(Some(codec)) = Codec::of_contents(block.bytes()) {
                self.warning = Some(format!(
                    "{file} is compressed, but is read as text unless its name ends in {}",
                    codec.extension()
                ));
            } else if open::is_utf16(block.bytes()) {
                self.warning = Some(format!(
                    "{file} is UTF-16, and Streaming decodes nothing; convert it to UTF-8 with iconv"
                ));
            }
        }
        Ok(has_block)
    }

    /// Calls `each` with the position and the bytes of every record in `text`, and counts those that it takes.
    fn cut(&mut self, text: &[u8], mut each: impl FnMut(usize, &[u8]) -> Result<bool>) -> Result<()> {
        let mut outcome = Ok(());
        let mut take = |record: std::ops::Range<usize>| {
            if outcome.is_ok() {
                outcome =
                    each(record.start, &text[record]).map(|is_taken| self.records += u64::from(is_taken));
            }
        };
        match &self.spec.delimiter {
            None => scan::lines(text, take),
            Some(delimiter) => {
                let mut start = 0;
                for end in memmem::find_iter(text, delimiter) {
                    take(start..end);
                    start = end + delimiter.len();
                }
                if start < text.len() {
                    take(start..text.len());
                }
            }
        }
        outcome
    }
}
