//! Lets many threads render one file.
//!
//! The file is a sequence of slots, each filled by one thread. Chunks of the first open slot are written at
//! once, by whichever thread finds the file idle. Later chunks wait: in memory while the budget lasts, and
//! then on disk, so that one slow slot stalls no other. A thread blocks only while the file itself is the
//! slowest part.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Condvar, Mutex, MutexGuard};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use storage::FileWriter;

use crate::compression::Codec;
use crate::job::Job;
use crate::memory::{Budget, Reservation};

/// Large enough to compress well and to make a write worth its call, and still in the cache when written.
const CHUNK_BYTES: usize = 256 << 10;

/// A stretch of a file. A split's pieces are numbered from 0 without gaps, and so are the splits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub split: u32,
    pub piece: u32,
}

/// The length of what a file starts with, such as CSV's column names, before and after compression.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Header {
    pub plain: usize,
    pub stored: usize,
}

pub type CreateFile<'a> = dyn Fn(usize) -> Result<Box<dyn FileWriter>> + Sync + 'a;

/// A job's output files. Each is open only from its first chunk to its last.
pub struct OrderedFiles<'a> {
    job: &'a Job,
    create: &'a CreateFile<'a>,
    codec: Option<Codec>,
    files: Vec<(Mutex<FileState>, Condvar)>,
    waiting: Budget,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
    /// Where chunks wait on disk, and its length.
    overflow: Mutex<Option<(File, u64)>>,
    pub last_header: Mutex<Header>,
}

struct FileState {
    splits: u32,
    /// The first slot that is not wholly written.
    head: Slot,
    slots: BTreeMap<Slot, SlotState>,
    /// Taken by the thread that is writing.
    sink: Option<Sink>,
}

#[derive(Default)]
struct SlotState {
    chunks: VecDeque<Chunk>,
    /// Once closed, whether it is its split's last piece.
    is_last: Option<bool>,
}

struct Chunk {
    /// What the file starts with, if this is its first chunk.
    header: Vec<u8>,
    body: Body,
}

enum Body {
    Memory(Vec<u8>, #[expect(dead_code, reason = "held until the chunk is written")] Option<Reservation>),
    Disk { position: u64, length: usize },
}

#[derive(Default)]
struct Sink(Option<Box<dyn FileWriter>>);

/// One thread's way into the files.
pub struct SlotWriter<'a> {
    files: &'a OrderedFiles<'a>,
    place: (usize, Slot),
    /// `None` until the slot has a row.
    header: Option<Vec<u8>>,
    buffer: Vec<u8>,
}

impl<'a> OrderedFiles<'a> {
    /// `splits` says how many splits, at least one, each file has.
    pub fn new(
        job: &'a Job,
        create: &'a CreateFile<'a>,
        codec: Option<Codec>,
        splits: &[usize],
        memory: usize,
    ) -> Self {
        let file = |&splits: &usize| {
            let (head, slots, sink) = (Slot::default(), BTreeMap::new(), Some(Sink::default()));
            (Mutex::new(FileState { splits: splits as u32, head, slots, sink }), Condvar::new())
        };
        let (files, waiting) = (splits.iter().map(file).collect(), Budget::new(memory));
        OrderedFiles {
            job,
            create,
            codec,
            files,
            waiting,
            spare_buffers: Mutex::default(),
            overflow: Mutex::default(),
            last_header: Mutex::default(),
        }
    }

    pub fn writer(&'a self) -> SlotWriter<'a> {
        SlotWriter { files: self, place: Default::default(), header: None, buffer: Vec::new() }
    }

    fn submit(&self, (file, slot): (usize, Slot), header: Vec<u8>, bytes: Vec<u8>) -> Result<()> {
        let (state, written) = &self.files[file];
        let mut state = state.lock().unwrap();
        let body = loop {
            self.job.check_cancelled()?;
            match (self.waiting.reserve(bytes.capacity()), state.sink.is_some()) {
                (None, false) => state = written.wait(state).unwrap(),
                (None, true) if state.head != slot => break self.put_on_disk(bytes)?,
                (reservation, _) => break Body::Memory(bytes, reservation),
            }
        };
        state.slots.entry(slot).or_default().chunks.push_back(Chunk { header, body });
        self.write_what_is_due(file, state)
    }

    fn write_what_is_due<'s>(&'s self, file: usize, mut state: MutexGuard<'s, FileState>) -> Result<()> {
        let Some(mut sink) = state.sink.take() else { return Ok(()) };
        let (lock, written) = &self.files[file];
        let mut outcome = Ok(());
        while let (Ok(()), head) = (&outcome, state.head)
            && let Some(slot) = state.slots.get_mut(&head)
        {
            if let Some(chunk) = slot.chunks.pop_front() {
                drop(state);
                outcome = self.write(file, &mut sink, chunk);
                state = lock.lock().unwrap();
                written.notify_all();
            } else if let Some(is_last) = slot.is_last {
                state.slots.remove(&head);
                state.head = if is_last {
                    Slot { split: head.split + 1, piece: 0 }
                } else {
                    Slot { piece: head.piece + 1, ..head }
                };
                if state.head.split == state.splits {
                    outcome = self.finish(file, &mut sink);
                }
            } else {
                break;
            }
        }
        // Before any other thread can write past the gap.
        outcome.as_ref().map_err(|error| self.job.fail(error)).ok();
        state.sink = Some(sink);
        written.notify_all();
        outcome
    }

    fn write(&self, file: usize, sink: &mut Sink, chunk: Chunk) -> Result<()> {
        let writer = match &mut sink.0 {
            Some(writer) => writer,
            None => {
                let writer = sink.0.insert((self.create)(file)?);
                if !chunk.header.is_empty() {
                    self.job.monitor.count("output.bytes", chunk.header.len() as u64);
                    let (plain, packed) = (chunk.header.len(), self.pack(chunk.header)?);
                    *self.last_header.lock().unwrap() = Header { plain, stored: packed.len() };
                    writer.write_all(&packed)?;
                }
                writer
            }
        };
        let bytes = match chunk.body {
            Body::Memory(bytes, _) => bytes,
            Body::Disk { position, length } => {
                let (mut bytes, overflow) = (vec![0; length], self.overflow.lock().unwrap());
                let (overflow, _) = overflow.as_ref().expect("a chunk was put there");
                overflow.read_exact_at(&mut bytes, position).context("cannot read a scratch file")?;
                bytes
            }
        };
        writer.write_all(&bytes)?;
        self.recycle(bytes);
        Ok(())
    }

    fn finish(&self, file: usize, sink: &mut Sink) -> Result<()> {
        if sink.0.is_none() {
            // A compressed file needs a member even when it holds nothing.
            self.write(
                file,
                sink,
                Chunk { header: Vec::new(), body: Body::Memory(self.pack(Vec::new())?, None) },
            )?;
        }
        sink.0.take().map_or(Ok(()), FileWriter::finish)
    }

    fn pack(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let Some(codec) = self.codec else { return Ok(bytes) };
        let packed = codec.compress(&bytes)?;
        self.recycle(bytes);
        Ok(packed)
    }

    fn put_on_disk(&self, bytes: Vec<u8>) -> Result<Body> {
        let mut overflow = self.overflow.lock().unwrap();
        let (file, end) = match &mut *overflow {
            Some(overflow) => overflow,
            empty => empty.insert((self.job.scratch_file()?, 0)),
        };
        let (position, length) = (*end, bytes.len());
        file.write_all_at(&bytes, position).with_context(|| self.job.scratch_advice())?;
        *end += length as u64;
        self.job.monitor.count("spill.output.bytes", length as u64);
        self.recycle(bytes);
        Ok(Body::Disk { position, length })
    }

    /// Fresh memory costs page faults, so a running job reuses its chunks.
    fn recycle(&self, mut buffer: Vec<u8>) {
        if buffer.capacity() == BUFFER_BYTES {
            buffer.clear();
            self.spare_buffers.lock().unwrap().push(buffer);
        }
    }
}

/// A chunk is sent once it is full, so its buffer has room for one more batch.
const BUFFER_BYTES: usize = CHUNK_BYTES + (64 << 10);

impl SlotWriter<'_> {
    /// Says where the next bytes belong. The last slot must have been closed, or be this one.
    pub fn enter(&mut self, file: usize, slot: Slot) {
        self.place = (file, slot);
    }

    /// Whether the slot is still empty, so that [`Self::set_header`] is due before the next bytes.
    pub fn needs_header(&self) -> bool {
        self.header.is_none()
    }

    pub fn set_header(&mut self, header: &[u8]) {
        self.header = Some(header.to_vec());
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.buffer.capacity() == 0 {
            let spare = self.files.spare_buffers.lock().unwrap().pop();
            self.buffer = spare.unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES));
        }
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// `is_last` says that the slot is its split's last piece. A file is finished with its last slot.
    pub fn close(&mut self, is_last: bool) -> Result<()> {
        self.flush()?;
        self.header = None;
        let (file, slot) = self.place;
        let mut state = self.files.files[file].0.lock().unwrap();
        self.files.job.check_cancelled()?;
        state.slots.entry(slot).or_default().is_last = Some(is_last);
        self.files.write_what_is_due(file, state)
    }

    fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        self.files.job.monitor.count("output.bytes", self.buffer.len() as u64);
        let header = self.header.as_mut().map(std::mem::take).unwrap_or_default();
        // A short chunk is copied, so that it does not hold a whole buffer while it waits.
        let is_short = self.buffer.len() < CHUNK_BYTES / 4;
        let bytes = if is_short { self.buffer.split_off(0) } else { std::mem::take(&mut self.buffer) };
        self.files.submit(self.place, header, self.files.pack(bytes)?)
    }
}
