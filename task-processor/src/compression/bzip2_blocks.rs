//! Decompresses the blocks of one bzip2 file side by side.
//!
//! Each block, and each stream's end, starts with a 48-bit mark at any bit position. The file is cut at those marks, and
//! each block is given to the library as a stream of its own. A mark can also turn up by chance inside a block. The
//! piece before it then fails to decode, and is tried again joined to the next.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, LazyLock};
use std::thread;

use bzip2::bufread::BzDecoder;

const BLOCK_MARK: u64 = 0x3141_5926_5359;
const END_MARK: u64 = 0x1772_4538_5090;
const MARK_BITS: usize = 48;
/// A stream starts with `BZh` and its block size. The largest size admits every block.
const HEADER: &[u8] = b"BZh9";
/// No block takes as many bytes when compressed.
const LARGEST_PIECE: usize = 4 << 20;
/// A block's list of byte values can spell five marks. Elsewhere, one comes by chance in every 16 TB.
const MAX_FALSE_MARKS: usize = 8;
/// More than a block holds, unless it has long runs of one byte.
const OUTPUT_BYTES: u64 = 1 << 20;

pub struct ParallelDecoder<R> {
    cutter: Cutter<R>,
    threads: usize,
    /// Pieces in order. Those that start like a block are being decoded.
    pieces: VecDeque<(Arc<Bits>, Option<Outputs>)>,
    /// The current block's.
    outputs: Option<Outputs>,
    output: Cursor<Vec<u8>>,
    /// The fold of the checksums of the current stream's blocks. `None` after the end of the last stream.
    checksum: Option<u32>,
}

/// An empty output is the last.
type Outputs = Receiver<io::Result<Vec<u8>>>;

impl<R: Read> ParallelDecoder<R> {
    pub fn new(source: R, threads: usize) -> Self {
        let cutter = Cutter { source, buffer: Vec::new(), start: 0, searched: 0 };
        let (pieces, outputs, output) = Default::default();
        ParallelDecoder { cutter, threads, pieces, outputs, output, checksum: Some(0) }
    }

    fn next_piece(&mut self) -> io::Result<Option<(Arc<Bits>, Option<Outputs>)>> {
        while self.pieces.len() <= self.threads
            && let Some(piece) = self.cutter.next()?.map(Arc::new)
        {
            let outputs =
                (piece.get(0, MARK_BITS) == BLOCK_MARK).then(|| decode(piece.clone())).transpose()?;
            self.pieces.push_back((piece, outputs));
        }
        Ok(self.pieces.pop_front())
    }

    /// Returns false at the end of the file.
    fn next_block(&mut self) -> io::Result<bool> {
        loop {
            let (Some((mut piece, outputs)), checksum) = (self.next_piece()?, self.checksum) else {
                return if self.checksum.is_none() {
                    Ok(false)
                } else {
                    Err(damaged("it ends inside a stream"))
                };
            };
            let checksum = checksum.ok_or_else(|| damaged("a stream has no header"))?;
            let Some(mut outputs) = outputs else {
                self.checksum = between_streams(&piece, checksum)?;
                continue;
            };
            let mut first = receive(&outputs);
            for _ in 0..MAX_FALSE_MARKS {
                if first.is_err()
                    && let Some((rest, _)) = self.next_piece()?
                {
                    Arc::make_mut(&mut piece).extend(&rest.bytes, 0, rest.length);
                    outputs = decode(piece.clone())?;
                    first = receive(&outputs);
                }
            }
            self.checksum = Some(checksum.rotate_left(1) ^ piece.get(MARK_BITS, 32) as u32);
            (self.output, self.outputs) = (Cursor::new(first?), Some(outputs));
            return Ok(true);
        }
    }
}

impl<R: Read> Read for ParallelDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.position() == self.output.get_ref().len() as u64 {
            if let Some(outputs) = self.outputs.take() {
                self.output = Cursor::new(receive(&outputs)?);
                self.outputs = (!self.output.get_ref().is_empty()).then_some(outputs);
            } else if !self.next_block()? {
                break;
            }
        }
        self.output.read(buffer)
    }
}

/// Checks a piece that is no block: the end of a stream, the header of the next, or both. Returns the checksum that
/// the next stream starts with.
fn between_streams(piece: &Bits, checksum: u32) -> io::Result<Option<u32>> {
    let mut rest = piece.length;
    if piece.get(0, MARK_BITS) == END_MARK {
        rest = rest.checked_sub(MARK_BITS + 32).ok_or_else(|| damaged("it ends inside a stream"))? / 8 * 8;
        if piece.get(MARK_BITS, 32) != u64::from(checksum) {
            return Err(damaged("a stream does not match its checksum"));
        }
    }
    match (rest, (piece.get(piece.length - rest, 32) as u32).to_be_bytes()) {
        (0, _) => Ok(None),
        (32, [b'B', b'Z', b'h', b'1'..=b'9']) => Ok(Some(0)),
        _ => Err(damaged("a stream has no header")),
    }
}

/// The thread ends when its outputs are dropped.
fn decode(block: Arc<Bits>) -> io::Result<Outputs> {
    let (sender, outputs) = sync_channel(1);
    thread::Builder::new().spawn(move || {
        let mut stream = Bits { bytes: HEADER.to_vec(), length: HEADER.len() * 8 };
        stream.extend(&block.bytes, 0, block.length);
        stream.extend(&END_MARK.to_be_bytes(), 64 - MARK_BITS, 64);
        // A stream of one block has that block's checksum.
        stream.extend(&(block.get(MARK_BITS, 32) as u32).to_be_bytes(), 0, 32);
        let mut decoder = BzDecoder::new(&stream.bytes[..]);
        loop {
            let mut output = Vec::with_capacity(OUTPUT_BYTES as usize);
            let read = (&mut decoder).take(OUTPUT_BYTES).read_to_end(&mut output);
            let is_last = !matches!(read, Ok(1..));
            if sender.send(read.map(|_| output)).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(outputs)
}

fn receive(outputs: &Outputs) -> io::Result<Vec<u8>> {
    outputs.recv().map_err(io::Error::other)?
}

fn damaged(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Cuts a file before each mark.
struct Cutter<R> {
    source: R,
    buffer: Vec<u8>,
    /// The bit of `buffer` at which the next piece starts.
    start: usize,
    /// No other mark starts in the bytes before this one.
    searched: usize,
}

impl<R: Read> Cutter<R> {
    fn next(&mut self) -> io::Result<Option<Bits>> {
        let end = loop {
            if let Some(mark) = self.find_mark() {
                break mark;
            }
            if self.buffer.len() > LARGEST_PIECE {
                return Err(damaged("a block is too long"));
            }
            if (&mut self.source).take(256 << 10).read_to_end(&mut self.buffer)? == 0 {
                break self.buffer.len() * 8;
            }
        };
        let mut piece = Bits::default();
        piece.extend(&self.buffer, self.start, end);
        self.buffer.drain(..end / 8);
        (self.start, self.searched) = (end % 8, 0);
        Ok(Some(piece).filter(|piece| piece.length > 0))
    }

    /// A real mark is followed by a checksum, so it has eight bytes to look at.
    fn find_mark(&mut self) -> Option<usize> {
        /// For two bytes, whether they can be the second and third of those that hold a mark.
        static MAY_BE_MARK: LazyLock<Vec<bool>> = LazyLock::new(|| {
            let mut table = vec![false; 1 << 16];
            for (mark, shift) in (0..8).flat_map(|shift| [(BLOCK_MARK, shift), (END_MARK, shift)]) {
                table[(mark >> (24 + shift)) as u16 as usize] = true;
            }
            table
        });
        let may_be_mark = &MAY_BE_MARK[..];
        for (at, bytes) in self.buffer.windows(8).enumerate().skip(self.searched) {
            if may_be_mark[usize::from(u16::from_be_bytes([bytes[1], bytes[2]]))] {
                let is_mark =
                    |&bit: &usize| [BLOCK_MARK, END_MARK].contains(&bits_at(&self.buffer, bit, MARK_BITS));
                if let Some(bit) = ((at * 8).max(self.start + 1)..at * 8 + 8).find(is_mark) {
                    return Some(bit);
                }
            }
        }
        self.searched = self.buffer.len().saturating_sub(7);
        None
    }
}

/// Bits from the highest of each byte, and zeros after the last.
#[derive(Clone, Default)]
struct Bits {
    bytes: Vec<u8>,
    length: usize,
}

impl Bits {
    fn get(&self, start: usize, count: usize) -> u64 {
        bits_at(&self.bytes, start, count)
    }

    fn extend(&mut self, source: &[u8], start: usize, end: usize) {
        for from in (start..end).step_by(MARK_BITS) {
            let (count, used) = (MARK_BITS.min(end - from), self.length % 8);
            let unfinished = if used > 0 { self.bytes.pop().unwrap_or(0) } else { 0 };
            let word = u64::from(unfinished) << 56 | bits_at(source, from, count) << (64 - used - count);
            self.bytes.extend_from_slice(&word.to_be_bytes());
            self.length += count;
            self.bytes.truncate(self.length.div_ceil(8));
        }
    }
}

/// 1 to 56 bits as a number. Those past the end are zeros.
fn bits_at(bytes: &[u8], start: usize, count: usize) -> u64 {
    let word = plugin_api::scan::first_16(bytes.get(start / 8..).unwrap_or_default()) as u64;
    word.swap_bytes() << (start % 8) >> (64 - count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compress(text: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        bzip2::read::BzEncoder::new(text, bzip2::Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    fn decompress(packed: &[u8]) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        ParallelDecoder::new(packed, 3).read_to_end(&mut text).map(|_| text)
    }

    /// A block's header has a bit for each byte value that it uses, so these values spell `mark` there five times.
    fn text_with(mark: u64, length: usize) -> Vec<u8> {
        let values = Vec::from_iter((0..240).filter(|bit| mark >> (47 - bit % 48) & 1 == 1));
        (0..length).map(|index| values[(index + index / 977) % values.len()]).collect()
    }

    #[test]
    fn many_blocks_and_streams_come_back_in_order_despite_false_marks() {
        let numbers = (0..70_000).flat_map(|number: u32| format!("{number}\n").into_bytes()).collect();
        let texts =
            [numbers, vec![], text_with(BLOCK_MARK, 250_000), vec![0; 3 << 20], text_with(END_MARK, 999)];
        assert!(decompress(&texts.each_ref().map(|text| compress(text)).concat()).unwrap() == texts.concat());
    }

    #[test]
    fn a_cut_or_damaged_file_never_gives_other_text() {
        let (first, second) = (compress(b"pear fig "), compress(b"plum"));
        let packed = [&first[..], &second].concat();
        for position in 0..packed.len() {
            assert_eq!(decompress(&packed[..position]).is_ok(), position == first.len(), "{position}");
            let mut damaged = packed.clone();
            damaged[position] ^= 0x80;
            assert!(decompress(&damaged).map_or(true, |text| text == b"pear fig plum"), "{position}");
        }
        assert!(decompress(&[&packed[..], b"junk"].concat()).is_err());
    }
}
