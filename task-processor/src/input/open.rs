//! Turns a stored file into plain bytes: cut to its planned length or to a range of lines, decompressed and
//! decoded.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use storage::{InputFile, Location};

use crate::compression::Codec;
use crate::monitor::Monitor;

pub type Source = Box<dyn Read + Send>;

/// Enough of a file to recognise its compression or its byte order mark.
const SIGNATURE: u64 = 10;

/// How a file's bytes become UTF-8.
#[derive(Clone, Copy, Default)]
pub struct Decoding {
    /// `None` leaves the bytes as they are, unless they start with UTF-16's byte order mark.
    pub encoding: Option<&'static Encoding>,
    pub replaces_malformed: bool,
    /// Whether a binary format that we cannot unpack is passed on as it is, for a format that takes whole files.
    pub accepts_binary: bool,
}

impl Decoding {
    /// How a file is compressed, going by its first bytes or else its name.
    pub fn codec(self, name: &str, head: &[u8]) -> Result<Option<Codec>> {
        match (Codec::of_name(name), Codec::of_contents(head)) {
            (Ok(by_name), Ok(by_contents)) => Ok(by_contents.or(by_name)),
            _ if self.accepts_binary => Ok(None),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }
}

/// The stored bytes from `range.start` to the length that the file had when it was found. Reading advances the
/// job's progress.
pub fn stored(file: &InputFile, range: Range<u64>, monitor: &Arc<Monitor>) -> Result<Source> {
    let source = file.open(range.clone())?;
    if file.is_stream() {
        return Ok(source);
    }
    let (remaining, uncounted) = (file.size - range.start, range.end - range.start);
    Ok(Box::new(PlannedLength {
        source,
        location: file.location.clone(),
        remaining,
        uncounted,
        monitor: monitor.clone(),
    }))
}

/// The lines that start in `range` of a plain file, and the offset of the first. Whatever the ranges, each
/// line belongs to exactly one.
pub fn lines_in(file: &InputFile, range: Range<u64>, monitor: &Arc<Monitor>) -> Result<(Source, u64)> {
    // The byte before the range tells whether a line starts at the range's first.
    let mut offset = range.start.saturating_sub(1);
    let mut source = BufReader::with_capacity(4096, stored(file, offset..range.end, monitor)?);
    if range.start > 0 {
        let mut earlier_line = RestOfLine::new(&mut source).take(range.end - offset);
        match io::copy(&mut earlier_line, &mut io::sink()) {
            Ok(length) => offset += length,
            Err(error) if has_grown(&error) => offset = range.end,
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", file.location)),
        }
    }
    if offset >= range.end {
        return Ok((Box::new(io::empty()), offset));
    }
    Ok((Box::new(RestOfLine { unconditional: range.end - 1 - offset, ..RestOfLine::new(source) }), offset))
}

/// Whether `file` needs neither decompressing nor decoding, so that reading can start anywhere.
pub fn is_plain(file: &InputFile, decoding: Decoding) -> Result<bool> {
    if file.is_stream() || decoding.encoding.is_some() {
        return Ok(false);
    }
    let (head, _) =
        peek(file.open(0..SIGNATURE)?).with_context(|| format!("cannot read {}", file.location))?;
    let codec = decoding
        .codec(file.location.name(), &head)
        .with_context(|| format!("cannot read {}", file.location))?;
    Ok(codec.is_none() && !is_utf16(&head))
}

/// Decompresses by the file's name or signature, then decodes.
pub fn unpack(source: Source, name: &str, decoding: Decoding, threads: usize) -> Result<Source> {
    let (mut head, mut source) = peek(source)?;
    // No compressor writes an empty file, but `touch` does, and nothing can have been lost from it.
    if let Some(codec) = decoding.codec(name, &head)?.filter(|_| !head.is_empty()) {
        // The job's memory was divided by the files' names, so only a name makes room for many decoders.
        let threads = if Codec::of_name(name)? == Some(codec) { threads } else { 1 };
        (head, source) = peek(decompress(source, codec, threads)?)?;
    }
    if decoding.encoding.is_none() && !is_utf16(&head) {
        return Ok(source);
    }
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(decoding.encoding).bom_override(true).strip_bom(true);
    let decoded = builder.build_with_buffer(source, vec![0; 64 << 10])?;
    Ok(if decoding.replaces_malformed { Box::new(decoded) } else { Box::new(RefuseReplacements(decoded, 0)) })
}

pub fn decompress(source: Source, codec: Codec, threads: usize) -> io::Result<Source> {
    Ok(Box::new(Decompressed(codec.decoder(BufReader::with_capacity(64 << 10, source), threads)?, codec)))
}

/// Whether this error stands for the planned end of a file that has grown since.
pub fn has_grown(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::FileTooLarge
}

pub fn is_utf16(head: &[u8]) -> bool {
    Encoding::for_bom(head).is_some_and(|(encoding, _)| encoding != encoding_rs::UTF_8)
}

/// The first bytes of `source`, and all of it.
fn peek(source: Source) -> io::Result<(Vec<u8>, Source)> {
    // The buffer makes a small file cost one read, not two.
    let (mut source, mut head) = (BufReader::with_capacity(16 << 10, source), Vec::new());
    match (&mut source).take(SIGNATURE).read_to_end(&mut head) {
        Err(error) if !has_grown(&error) => Err(error),
        _ => Ok((head.clone(), Box::new(Cursor::new(head).chain(source)))),
    }
}

struct PlannedLength {
    source: Source,
    location: Location,
    remaining: u64,
    /// Reading past its range is not this split's progress.
    uncounted: u64,
    monitor: Arc<Monitor>,
}

impl Read for PlannedLength {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.remaining == u64::MAX || (self.remaining == 0 && self.source.read(&mut [0])? > 0) {
            if std::mem::replace(&mut self.remaining, u64::MAX) == 0 {
                self.monitor.warn(format!(
                    "{} has grown; it was read to the last whole record that it had",
                    self.location
                ));
            }
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the file is still being written"));
        }
        let wanted = self.remaining.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.source.read(&mut buffer[..wanted])?;
        if length == 0 {
            return Err(io::Error::other("the file shrank while the job ran; run it again"));
        }
        self.remaining -= length as u64;
        let counted = self.uncounted.min(length as u64);
        self.uncounted -= counted;
        self.monitor.advance(counted);
        Ok(length)
    }
}

/// Reads `unconditional` bytes, and then through the next line end.
struct RestOfLine<R> {
    source: R,
    unconditional: u64,
    last_byte: u8,
}

impl<R: BufRead> RestOfLine<R> {
    fn new(source: R) -> Self {
        RestOfLine { source, unconditional: 0, last_byte: 0 }
    }
}

impl<R: BufRead> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unconditional > 0 {
            let length = (&mut self.source).take(self.unconditional).read(buffer)?;
            self.unconditional -= length as u64;
            return Ok(length);
        }
        if self.last_byte == b'\n' {
            return Ok(0);
        }
        let available = self.source.fill_buf()?;
        let length = match self.last_byte {
            b'\r' => usize::from(available.starts_with(b"\n")),
            _ => memchr::memchr2(b'\n', b'\r', available).map_or(available.len(), |end| end + 1),
        };
        let length = (&available[..length]).read(buffer)?;
        self.source.consume(length);
        self.last_byte = buffer[..length].last().copied().unwrap_or(self.last_byte);
        Ok(length)
    }
}

/// Says what a decoder's error means.
struct Decompressed(Source, Codec);

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            let format = self.1.extension();
            io::Error::other(format!(
                "the {format} data is cut off or damaged ({error}); fetch the file again"
            ))
        })
    }
}

/// The decoder turns malformed input into U+FFFD, which would merge distinct keys without a word.
struct RefuseReplacements<R>(R, u32);

impl<R: Read> Read for RefuseReplacements<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const REPLACEMENT: &[u8] = "\u{FFFD}".as_bytes();
        let length = self.0.read(buffer)?;
        // The decoder splits a character over two reads only when given fewer than four bytes.
        let mut recent = buffer[..length.min(3)].iter().map(|&byte| {
            self.1 = (self.1 << 8 | u32::from(byte)) & 0xFF_FFFF;
            self.1
        });
        if recent.any(|bytes| bytes == 0xEF_BFBD)
            || memchr::memmem::find(&buffer[..length], REPLACEMENT).is_some()
        {
            return Err(io::Error::other(
                "the text is not valid in its encoding; check input.encoding, or accept U+FFFD in its place with \
                 -D input.replace.malformed=true",
            ));
        }
        if length > 3 {
            self.1 = 0;
        }
        Ok(length)
    }
}
