//! The blocks that go through Spark's shuffle, which delivers them in any order.
//!
//! A block is a CRC-32 of the rest, its map task, its number in that task, and then LZ4. Putting blocks in
//! the order of those two numbers restores the order of the input.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use storage::FileWriter;

use super::{Node, decode, encode, wire};
use crate::job::Job;
use crate::output::{CreateFile, Header};
use crate::shuffle::{KeyRange, Run, Shuffle};

/// Each block of entries becomes a run in its reducer, so they are as long as Spark handles with ease.
const BLOCK_BYTES: usize = 4 << 20;
/// The number of the block that says how long a piece's header is.
const HEADER_BLOCK: u32 = u32::MAX;

/// A task's way to the driver.
pub struct Outbox {
    pub pipe: File,
    pub task: u32,
    pub next_block: u32,
    pub sent_bytes: u64,
}

impl Node {
    /// Merges a map task's runs, and sends each partition's entries to its reducer.
    pub fn send_runs(&self, shuffle: &Shuffle, runs: Vec<Run>) -> Result<()> {
        let (runs, everything) = (shuffle.narrow(runs)?, KeyRange::everything());
        let mut merge = shuffle.merge(&runs, &everything)?;
        let (mut outbox, mut block, mut partition) = (self.outbox.lock().unwrap(), Vec::new(), 0);
        while let Some(entry) = merge.next()? {
            let key = entry.key();
            let next = if shuffle.partitions > 1 { u16::from_be_bytes([key[0], key[1]]) } else { 0 };
            if next != partition || block.len() >= BLOCK_BYTES {
                outbox.send_next(std::mem::replace(&mut partition, next), &mut block)?;
            }
            block.extend_from_slice(entry.whole());
        }
        outbox.send_next(partition, &mut block)
    }

    /// A reduce task's runs. `shuffle` must not be ordered: the order of the runs is that of the input.
    pub fn receive_runs(&self, shuffle: &Shuffle) -> Result<Vec<Run>> {
        let runs = receive(|entries| shuffle.run_of(entries))?;
        shuffle.narrow(runs.into_iter().map(|(_, run)| run).collect())
    }

    /// Sends the file that `write` creates to the only reducer, as this task's piece of the output.
    pub fn send_piece(&self, write: impl FnOnce(&CreateFile) -> Result<Header>) -> Result<Header> {
        let header = write(&|_| Ok(Box::new(Piece { outbox: self.outbox.clone(), block: Vec::new() })))?;
        self.outbox.lock().unwrap().send(0, HEADER_BLOCK, &encode(&header)?)?;
        Ok(header)
    }

    /// Writes the pieces one after another, with only the first of their headers, which it returns.
    pub fn join_pieces(&self, job: &Job) -> Result<Header> {
        let (mut spool, mut length) = (job.scratch_file()?, 0);
        let blocks = receive(|bytes| {
            spool.write_all(bytes).with_context(|| job.scratch_advice())?;
            length += bytes.len() as u64;
            Ok(length - bytes.len() as u64..length)
        })?;
        let read = |range: &std::ops::Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            spool.read_exact_at(&mut bytes, range.start).map(|()| bytes)
        };
        let (mut file, mut kept) = (self.create(None)?, Header::default());
        for piece in blocks.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let ((_, header), body) = piece.split_last().context("a chunk is not empty")?;
            let header: Header = decode(&read(header)?)?;
            let mut to_skip =
                if kept.stored == 0 { std::mem::replace(&mut kept, header).stored } else { header.stored };
            for (_, range) in body {
                let bytes = read(range)?;
                let skipped = to_skip.min(bytes.len());
                to_skip -= skipped;
                file.write_all(&bytes[skipped..])?;
            }
        }
        file.finish().map(|()| kept)
    }
}

impl Outbox {
    pub fn write(&mut self, partition: i32, frame: &[u8]) -> Result<()> {
        self.pipe.write_all(&partition.to_be_bytes())?;
        wire::write_frame(&mut self.pipe, frame)
    }

    /// Empties `block`.
    fn send_next(&mut self, partition: u16, block: &mut Vec<u8>) -> Result<()> {
        if !block.is_empty() {
            self.send(partition, self.next_block, block)?;
            self.next_block += 1;
            block.clear();
        }
        Ok(())
    }

    fn send(&mut self, partition: u16, number: u32, bytes: &[u8]) -> Result<()> {
        let block = pack((self.task, number), bytes)?;
        self.sent_bytes += block.len() as u64;
        self.write(partition.into(), &block)
    }
}

/// The map task, and the block's number in it.
type Position = (u32, u32);

fn pack((task, number): Position, bytes: &[u8]) -> Result<Vec<u8>> {
    let mut block = vec![0; 16 + lz4_flex::block::get_maximum_output_size(bytes.len())];
    let stored = lz4_flex::block::compress_into(bytes, &mut block[16..])?;
    block.truncate(16 + stored);
    block[4..16].copy_from_slice([task, number, bytes.len() as u32].map(u32::to_be_bytes).as_flattened());
    let checksum = crc32fast::hash(&block[4..]);
    block[..4].copy_from_slice(&checksum.to_be_bytes());
    Ok(block)
}

fn unpack(block: &[u8], bytes: &mut Vec<u8>) -> Result<Position> {
    const DAMAGED: &str = "a block was damaged on its way through Spark's shuffle";
    let fields = block.get(..16).context(DAMAGED)?.as_chunks().0;
    let [checksum, task, number, length] = [0, 1, 2, 3].map(|index| u32::from_be_bytes(fields[index]));
    ensure!(crc32fast::hash(&block[4..]) == checksum, DAMAGED);
    bytes.resize(length as usize, 0);
    lz4_flex::block::decompress_into(&block[16..], bytes).context(DAMAGED)?;
    Ok((task, number))
}

/// What `keep` makes of each block of this task's partition, in input order.
fn receive<T>(mut keep: impl FnMut(&[u8]) -> Result<T>) -> Result<Vec<(Position, T)>> {
    let (mut block, mut bytes, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    while wire::read_frame(&mut io::stdin(), &mut block)? {
        let position = unpack(&block, &mut bytes)?;
        kept.push((position, keep(&bytes)?));
    }
    kept.sort_by_key(|&(position, _)| position);
    ensure!(kept.is_sorted_by(|a, b| a.0 < b.0), "Spark's shuffle delivered a block twice");
    Ok(kept)
}

struct Piece {
    outbox: Arc<Mutex<Outbox>>,
    block: Vec<u8>,
}

impl Write for Piece {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() >= BLOCK_BYTES {
            self.flush()?;
        }
        self.block.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outbox.lock().unwrap().send_next(0, &mut self.block).map_err(io::Error::other)
    }
}

impl FileWriter for Piece {
    fn finish(mut self: Box<Self>) -> Result<()> {
        Ok(self.flush()?)
    }
}

#[test]
fn any_damaged_byte_of_a_block_is_noticed() {
    let (text, mut bytes) = (b"pear fig ".repeat(30), Vec::new());
    let block = pack((7, 9), &text).unwrap();
    assert_eq!((unpack(&block, &mut bytes).unwrap(), &bytes), ((7, 9), &text));
    for position in 0..block.len() {
        let mut damaged = block.clone();
        damaged[position] ^= 4;
        assert!(unpack(&damaged, &mut bytes).is_err() && unpack(&block[..position], &mut bytes).is_err());
    }
}
