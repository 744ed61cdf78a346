//! The compressed formats of inputs and outputs.

mod bzip2_blocks;

use std::io::{self, BufRead, Read, Write};

use anyhow::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Bzip2,
    Zstd,
    /// One zlib stream, which is Hadoop's default.
    Deflate,
}

/// Compresses into a writer. Nothing is complete before [`Encoder::finish`].
pub enum Encoder<W: Write> {
    Gzip(flate2::write::GzEncoder<W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Deflate(flate2::write::ZlibEncoder<W>),
}

impl Codec {
    /// The codec that a file's name asks for. A format that we know but lack is an error, since reading it
    /// as text would give a wrong answer.
    pub fn of_name(name: &str) -> Result<Option<Codec>> {
        let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
        let is_tar = stem.rsplit_once('.').is_some_and(|(_, inner)| inner.eq_ignore_ascii_case("tar"));
        let extension = extension.to_ascii_lowercase();
        Ok(match if is_tar { "tar" } else { extension.as_str() } {
            "gz" => Some(Codec::Gzip),
            "bz2" => Some(Codec::Bzip2),
            "zst" | "zstd" => Some(Codec::Zstd),
            "deflate" => Some(Codec::Deflate),
            kind @ ("xz" | "lz4" | "lzo" | "snappy" | "7z" | "zip" | "tar" | "tgz" | "txz") => {
                bail!("{name}: {}", unsupported(kind))
            }
            _ => None,
        })
    }

    /// The codec whose signature a file starts with. A binary format that we know but lack is an error.
    pub fn of_contents(head: &[u8]) -> Result<Option<Codec>> {
        Ok(match head {
            [0x1F, 0x8B, 8, ..] => Some(Codec::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => Some(Codec::Bzip2),
            [0x28, 0xB5, 0x2F, 0xFD, ..] => Some(Codec::Zstd),
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => bail!(unsupported("xz")),
            [0x04, 0x22, 0x4D, 0x18, ..] => bail!(unsupported("lz4")),
            [b'P', b'K', 3, 4, ..] => bail!(unsupported("zip and .xlsx")),
            [b'P', b'A', b'R', b'1', 0x15, ..] => bail!(unsupported("parquet")),
            _ => None,
        })
    }

    /// About what one encoder or decoder holds, with the usual settings.
    pub fn memory(self) -> usize {
        match self {
            Codec::Gzip | Codec::Deflate => 0,
            Codec::Bzip2 => 8 << 20,
            Codec::Zstd => 4 << 20,
        }
    }

    /// With its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Codec::Gzip => ".gz",
            Codec::Bzip2 => ".bz2",
            Codec::Zstd => ".zst",
            Codec::Deflate => ".deflate",
        }
    }

    /// Reads every member of `source`, and fails if the last is cut off. Only bzip2 can use several `threads`.
    pub fn decoder<'a>(
        self,
        source: impl BufRead + Send + 'a,
        threads: usize,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Codec::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Codec::Bzip2 if threads > 1 => Box::new(bzip2_blocks::ParallelDecoder::new(source, threads)),
            Codec::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
            Codec::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(source)?;
                // Files made with `zstd --long=31` need this much.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Codec::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(source)),
        })
    }

    pub fn encoder<W: Write>(self, sink: W) -> io::Result<Encoder<W>> {
        Ok(match self {
            Codec::Gzip => Encoder::Gzip(flate2::write::GzEncoder::new(sink, Default::default())),
            Codec::Bzip2 => Encoder::Bzip2(bzip2::write::BzEncoder::new(sink, Default::default())),
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(sink, 0)?;
                encoder.include_checksum(true)?;
                Encoder::Zstd(encoder)
            }
            Codec::Deflate => Encoder::Deflate(flate2::write::ZlibEncoder::new(sink, Default::default())),
        })
    }

    /// One whole member. Members can be made on many threads and appended, except for `Deflate`.
    pub fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        if self == Codec::Zstd {
            // Knowing the size, it sets up smaller tables and copies nothing.
            let mut compressor = zstd::bulk::Compressor::new(0)?;
            compressor.include_checksum(true)?;
            return compressor.compress(bytes);
        }
        let mut encoder = self.encoder(Vec::new())?;
        encoder.write_all(bytes)?;
        encoder.finish()
    }
}

fn unsupported(extension: &str) -> String {
    format!(".{extension} files are not supported; use text, plain or as .gz, .bz2 or .zst")
}

macro_rules! with_inner {
    ($encoder:expr, $inner:ident => $call:expr) => {
        match $encoder {
            Encoder::Gzip($inner) => $call,
            Encoder::Bzip2($inner) => $call,
            Encoder::Zstd($inner) => $call,
            Encoder::Deflate($inner) => $call,
        }
    };
}

impl<W: Write> Encoder<W> {
    pub fn finish(self) -> io::Result<W> {
        with_inner!(self, inner => inner.finish())
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        with_inner!(self, inner => inner.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        with_inner!(self, inner => inner.flush())
    }
}
