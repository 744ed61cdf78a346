//! Runs on disk.
//!
//! A block is stored as its length, its stored length and a CRC-32 of the stored bytes, each four
//! little-endian bytes, and then the bytes: LZ4 if that is shorter, else as they are.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, FallocateFlags};

use crate::job::Job;

/// A merge holds one block of each run, and a key range reads one that it only partly needs.
pub const BLOCK_BYTES: usize = 16 << 10;
const HEADER: usize = 12;
const WRITE_BYTES: usize = 256 << 10;
/// After a block that would not shrink, this many are stored without trying.
const BLOCKS_NOT_TRIED: usize = 31;

/// Files with their lengths. Runs share them, so a job opens no more than it writes at once.
#[derive(Default)]
pub struct SpillFiles(Mutex<Vec<(Arc<File>, u64)>>);

pub struct SpillWriter<'a> {
    job: &'a Job,
    files: &'a SpillFiles,
    run: Spilled,
    /// Initialised to its full length, of which `filled` bytes wait to be written.
    buffer: Vec<u8>,
    filled: usize,
    blocks_to_pass: usize,
}

pub struct Spilled {
    file: Arc<File>,
    start: u64,
    length: u64,
}

impl<'a> SpillWriter<'a> {
    pub fn new(job: &'a Job, files: &'a SpillFiles) -> Result<Self> {
        let idle = files.0.lock().unwrap().pop();
        let (file, start) = idle.map_or_else(|| job.scratch_file().map(|file| (Arc::new(file), 0)), Ok)?;
        let run = Spilled { file, start, length: 0 };
        Ok(SpillWriter { job, files, run, buffer: Vec::new(), filled: 0, blocks_to_pass: 0 })
    }

    /// Returns the position of the next block.
    pub fn write_block(&mut self, block: &[u8]) -> Result<u64> {
        let room = self.filled + HEADER + lz4_flex::block::get_maximum_output_size(block.len());
        self.buffer.resize(self.buffer.len().max(room), 0);
        let (header, body) = self.buffer[self.filled..].split_at_mut(HEADER);
        let mut stored = block.len();
        if self.blocks_to_pass == 0 {
            stored = lz4_flex::block::compress_into(block, body)?;
        }
        if stored >= block.len() - block.len() / 4 {
            self.blocks_to_pass = self.blocks_to_pass.checked_sub(1).unwrap_or(BLOCKS_NOT_TRIED);
            stored = block.len();
            body[..stored].copy_from_slice(block);
        }
        let fields = [block.len() as u32, stored as u32, crc32fast::hash(&body[..stored])];
        header.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        self.filled += HEADER + stored;
        if self.filled >= WRITE_BYTES {
            self.flush()?;
        }
        Ok(self.run.length + self.filled as u64)
    }

    pub fn finish(mut self, entry_bytes: u64) -> Result<Spilled> {
        self.flush()?;
        self.files.0.lock().unwrap().push((self.run.file.clone(), self.run.start + self.run.length));
        self.job.monitor.count("spill.runs", 1);
        self.job.monitor.count("spill.bytes", entry_bytes);
        self.job.monitor.count("spill.disk.bytes", self.run.length);
        Ok(self.run)
    }

    fn flush(&mut self) -> Result<()> {
        let written =
            self.run.file.write_all_at(&self.buffer[..self.filled], self.run.start + self.run.length);
        self.run.length += std::mem::take(&mut self.filled) as u64;
        written.with_context(|| self.job.scratch_advice())
    }
}

impl Spilled {
    pub fn length(&self) -> u64 {
        self.length
    }

    /// See [`super::Run::read_block`].
    pub fn read_block(
        &self,
        position: u64,
        block: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
    ) -> Result<(usize, u64)> {
        let read = |scratch: &mut Vec<u8>, wanted: usize| {
            let length = wanted.min((self.length - position) as usize);
            scratch.resize(scratch.len().max(length), 0);
            self.file.read_exact_at(&mut scratch[..length], self.start + position).map(|()| length)
        };
        // One read of the usual size saves a second one for the header.
        let mut length = read(scratch, HEADER + BLOCK_BYTES).context("cannot read a spill file")?;
        let [_, stored, _] = header(&scratch[..length])?;
        if HEADER + stored > length {
            length = read(scratch, HEADER + stored).context("cannot read a spill file")?;
        }
        Ok((decode(&scratch[..length], block)?, position + (HEADER + stored) as u64))
    }

    pub fn read_ahead(&self, from: u64, to: u64) {
        // The next ranges will want what follows, and the disk can fetch that while this one is merged. It is
        // only advice, so a refusal changes nothing.
        if let Some(length) = NonZero::new(((to - from) * 4).min(2 << 20)) {
            let _ = rustix::fs::fadvise(&self.file, self.start + from, Some(length), Advice::WillNeed);
        }
    }

    pub fn free(&self) {
        // Where holes are not supported, the space comes back when the job ends.
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = rustix::fs::fallocate(&self.file, flags, self.start, self.length);
    }
}

const DAMAGED: &str = "a spill file is damaged; check the disk that holds the task directory";

fn header(stored: &[u8]) -> Result<[usize; 3]> {
    let fields = stored.get(..HEADER).context(DAMAGED)?.as_chunks().0;
    Ok([0, 1, 2].map(|index| u32::from_le_bytes(fields[index]) as usize))
}

/// Puts the block that `stored` starts with at the start of `block`, and returns its length.
fn decode(stored: &[u8], block: &mut Vec<u8>) -> Result<usize> {
    let [length, stored_length, checksum] = header(stored)?;
    let body = stored[HEADER..].get(..stored_length).context(DAMAGED)?;
    // LZ4 shrinks nothing by more than 255 to 1, which bounds what a damaged length can allocate.
    ensure!(crc32fast::hash(body) as usize == checksum && length / 256 <= stored_length, DAMAGED);
    block.resize(block.len().max(length), 0);
    if stored_length == length {
        block[..length].copy_from_slice(body);
    } else {
        ensure!(lz4_flex::block::decompress_into(body, &mut block[..length]).ok() == Some(length), DAMAGED);
    }
    Ok(length)
}

/// Reads `bytes` as a stored block, and again with a checksum that lets them reach the decompressor.
pub fn fuzz_spill_reader(bytes: &[u8]) {
    let _ = decode(bytes, &mut Vec::new());
    if let Some((length, body)) = bytes.split_first_chunk::<4>() {
        let fields = [*length, (body.len() as u32).to_le_bytes(), crc32fast::hash(body).to_le_bytes()];
        let _ = decode(&[fields.as_flattened(), body].concat(), &mut Vec::new());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damaged_byte_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let (job, files) = (Job::for_test(folder.path(), 1, 1 << 20), SpillFiles::default());
        let text = b"pear fig ".repeat(30);
        let mut writer = SpillWriter::new(&job, &files).unwrap();
        writer.write_block(&text).unwrap();
        let run = writer.finish(0).unwrap();
        assert!(run.length < text.len() as u64 / 2);

        let read = || {
            let mut block = Vec::new();
            run.read_block(0, &mut block, &mut Vec::new()).map(|(length, _)| block[..length].to_vec())
        };
        for position in 0..run.length {
            assert_eq!(read().unwrap(), text);
            let mut byte = [0];
            run.file.read_exact_at(&mut byte, position).unwrap();
            run.file.write_all_at(&[byte[0] ^ 4], position).unwrap();
            assert_eq!(read().unwrap_err().to_string(), DAMAGED);
            run.file.write_all_at(&byte, position).unwrap();
        }
    }
}
