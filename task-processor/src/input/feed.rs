//! Hands a plan's blocks to the threads that map them.
//!
//! Threads take splits in order. When none is left, they help with the streams that are still open, so one
//! large compressed file is decompressed once and still feeds every core.

use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use plugin_api::abi::Parser;
use plugin_api::{Framing, scan};

use super::open::{self, Source};
use super::plan::Split;
use super::{Block, BlockReader, Place, Plan};
use crate::job::Job;
use crate::output::Slot;

pub struct Feed<'a> {
    job: &'a Job,
    plan: &'a Plan,
    threads: usize,
    next_split: AtomicUsize,
    /// The shared splits, with their indexes.
    streams: Vec<(usize, Mutex<Stream>)>,
}

pub struct OpenFile {
    pub path: String,
    name_start: usize,
    pub input: usize,
    /// An index into the plan's files; `None` for standard input.
    index: Option<usize>,
    /// What the input format took as the file's header, and the bytes that it needed to see that.
    head: Option<(Vec<u8>, bool)>,
}

impl OpenFile {
    pub fn name(&self) -> &str {
        &self.path[self.name_start..]
    }
}

/// What a thread should do next.
pub enum Step {
    /// Map the reader's block, which starts at this place. Its output belongs in the slot.
    Block(Place, Slot),
    /// Nothing more belongs in the slot, nor, if it is the last, in its split.
    Close {
        slot: Slot,
        is_last: bool,
    },
    End,
}

/// One thread's way into a [`Feed`].
pub struct FeedReader<'a> {
    feed: &'a Feed<'a>,
    pub block: Block,
    work: Work,
    /// The file whose header the thread's parser has seen.
    parsed_file: Option<Arc<OpenFile>>,
}

enum Work {
    Idle,
    Own { slot: Slot, current: Option<Cutter>, remaining: Range<usize> },
    Shared { stream: usize, open_slot: Option<Slot> },
}

enum Stream {
    Unopened,
    Open { cutter: Cutter, next_piece: u32 },
    Done,
}

struct Cutter {
    file: Arc<OpenFile>,
    blocks: BlockReader,
    is_fresh: bool,
}

impl<'a> Feed<'a> {
    pub fn new(job: &'a Job, plan: &'a Plan, threads: usize) -> Self {
        let shared = plan.splits.iter().enumerate().filter(|(_, split)| split.is_shared());
        let streams = shared.map(|(index, _)| (index, Mutex::new(Stream::Unopened))).collect();
        Feed { job, plan, threads, next_split: AtomicUsize::new(0), streams }
    }

    pub fn reader(&'a self) -> FeedReader<'a> {
        FeedReader { feed: self, block: Block::default(), work: Work::Idle, parsed_file: None }
    }

    /// `place` for a person, with a line number if that takes little reading.
    pub fn describe(&self, place: &Place) -> String {
        let count_lines = || {
            let file = self.plan.files.get(place.file.index?).filter(|file| !file.is_stream())?;
            let source = open::unpack(
                file.open(0..file.size).ok()?,
                &place.file.path,
                self.plan.options.decoding,
                self.threads,
            );
            let before = source.ok()?.take(place.offset);
            let (mut reader, mut block, mut lines) =
                (BlockReader::new(before, 0, 1 << 30), Block::default(), 1u64);
            while reader.next(&mut block, |bytes| Ok(scan::complete_lines(bytes))).ok()? {
                scan::lines(block.bytes(), |line| lines += u64::from(line.end < block.bytes().len()));
            }
            Some(lines)
        };
        match (place.offset < 1 << 30).then(count_lines).flatten() {
            Some(line) => {
                format!("{}, line {line}, byte {} (split {})", place.file.path, place.offset, place.split)
            }
            None => place.to_string(),
        }
    }

    fn take_work(&self) -> Option<Work> {
        let split = self.next_split.fetch_add(1, Relaxed);
        let slot = Slot { split: split as u32, piece: 0 };
        let stream = match self.plan.splits.get(split) {
            Some(Split::Files(files)) => {
                return Some(Work::Own { slot, current: None, remaining: files.clone() });
            }
            Some(&Split::Lines { file, .. }) => {
                return Some(Work::Own { slot, current: None, remaining: file..file + 1 });
            }
            Some(_) => self.streams.partition_point(|&(index, _)| index < split),
            None => {
                // Starting from different streams spreads the helpers.
                let mut turn = (0..self.streams.len()).map(|step| (split + step) % self.streams.len());
                turn.find(|&stream| {
                    !matches!(self.streams[stream].1.try_lock().as_deref(), Ok(Stream::Done))
                })?
            }
        };
        Some(Work::Shared { stream, open_slot: None })
    }

    fn open_source(&self, split: usize, index: Option<usize>, path: &str) -> Result<(Source, u64)> {
        let (monitor, decoding) = (&self.job.monitor, self.plan.options.decoding);
        let stored = match (index.map(|index| &self.plan.files[index]), &self.plan.splits[split]) {
            (Some(file), Split::Lines { range, .. }) => return open::lines_in(file, range.clone(), monitor),
            (Some(file), _) => open::stored(file, 0..file.size, monitor)?,
            (None, _) => Box::new(std::io::stdin()),
        };
        // The streams share the threads.
        let threads = if self.plan.splits[split].is_shared() { self.threads / self.streams.len() } else { 1 };
        Ok((open::unpack(stored, path, decoding, threads).with_context(|| format!("cannot read {path}"))?, 0))
    }
}

impl FeedReader<'_> {
    pub fn next(&mut self, parser: &mut Parser) -> Result<Step> {
        loop {
            self.feed.job.check_cancelled()?;
            let (step, work) = match std::mem::replace(&mut self.work, Work::Idle) {
                Work::Idle => match self.feed.take_work() {
                    Some(work) => (None, work),
                    None => return Ok(Step::End),
                },
                Work::Own { slot, current, remaining } => self.read_own(slot, current, remaining, parser)?,
                Work::Shared { stream, open_slot: None } => self.read_shared(stream, parser)?,
                Work::Shared { stream, open_slot: Some(slot) } => {
                    (Some(Step::Close { slot, is_last: false }), Work::Shared { stream, open_slot: None })
                }
            };
            self.work = work;
            if let Some(step) = step {
                return Ok(step);
            }
        }
    }

    fn read_own(
        &mut self,
        slot: Slot,
        current: Option<Cutter>,
        mut remaining: Range<usize>,
        parser: &mut Parser,
    ) -> Result<(Option<Step>, Work)> {
        let split = slot.split as usize;
        let mut cutter = match current {
            Some(cutter) => cutter,
            None if remaining.is_empty() => {
                return Ok((Some(Step::Close { slot, is_last: true }), Work::Idle));
            }
            None => self.open(split, remaining.next(), parser)?,
        };
        let step = self.cut(split, &mut cutter, parser)?.map(|place| Step::Block(place, slot));
        let current = step.is_some().then_some(cutter);
        Ok((step, Work::Own { slot, current, remaining }))
    }

    fn read_shared(&mut self, stream: usize, parser: &mut Parser) -> Result<(Option<Step>, Work)> {
        let (split, state) = &self.feed.streams[stream];
        let mut state = state.lock().unwrap();
        // A failure leaves the stream done, and fails the job.
        let (mut cutter, piece) =
            match (std::mem::replace(&mut *state, Stream::Done), &self.feed.plan.splits[*split]) {
                (Stream::Done, _) => return Ok((None, Work::Idle)),
                (Stream::Open { cutter, next_piece }, _) => (cutter, next_piece),
                (Stream::Unopened, &Split::Stream { file }) => (self.open(*split, Some(file), parser)?, 0),
                (Stream::Unopened, _) => (self.open(*split, None, parser)?, 0),
            };
        let slot = Slot { split: *split as u32, piece };
        if piece == self.feed.plan.last_piece() {
            return Ok((None, Work::Own { slot, current: Some(cutter), remaining: 0..0 }));
        }
        let Some(place) = self.cut(*split, &mut cutter, parser)? else {
            return Ok((Some(Step::Close { slot, is_last: true }), Work::Idle));
        };
        *state = Stream::Open { cutter, next_piece: piece + 1 };
        Ok((Some(Step::Block(place, slot)), Work::Shared { stream, open_slot: Some(slot) }))
    }

    fn open(&mut self, split: usize, index: Option<usize>, parser: &mut Parser) -> Result<Cutter> {
        let plan = self.feed.plan;
        let ((path, name_start), input) = match (index, &plan.splits[split]) {
            (None, &Split::StandardInput { input }) => (("standard input".to_owned(), 0), input),
            _ => index
                .map(|index| (plan.path_of(index), plan.input_of(index)))
                .context("a split has no file")?,
        };
        let (source, offset) = self.feed.open_source(split, index, &path)?;
        let (mut blocks, mut head) = (BlockReader::new(source, offset, plan.options.max_record), None);
        if plan.options.framing == Framing::Scanned {
            let read_header = blocks.next_prefix(&mut self.block, |bytes, is_whole_file| {
                head = Some((bytes.to_vec(), is_whole_file));
                Ok(parser.start_file(bytes.into(), is_whole_file)?.get())
            });
            read_header.with_context(|| path.clone())?;
        }
        let file =
            self.parsed_file.insert(Arc::new(OpenFile { path, name_start, input, index, head })).clone();
        Ok(Cutter { file, blocks, is_fresh: true })
    }

    fn cut(&mut self, split: usize, cutter: &mut Cutter, parser: &mut Parser) -> Result<Option<Place>> {
        if let Some((head, is_whole_file)) = &cutter.file.head
            && !self.parsed_file.as_ref().is_some_and(|parsed| Arc::ptr_eq(parsed, &cutter.file))
        {
            parser.start_file(head[..].into(), *is_whole_file)?;
            self.parsed_file = Some(cutter.file.clone());
        }
        let split = self.feed.job.only_split.unwrap_or(split);
        let place = |offset| Place { file: cutter.file.clone(), split, offset };
        let has_block = match self.feed.plan.options.framing {
            Framing::Lines => cutter.blocks.next(&mut self.block, |bytes| Ok(scan::complete_lines(bytes))),
            Framing::Scanned => {
                cutter.blocks.next(&mut self.block, |bytes| parser.complete_length(bytes.into()))
            }
            // Even an empty file is a block, since it may be a record.
            Framing::WholeFile if std::mem::take(&mut cutter.is_fresh) => {
                cutter.blocks.next_prefix(&mut self.block, |_, _| Ok(None)).map(|()| true)
            }
            Framing::WholeFile => Ok(false),
        };
        let has_block = has_block.with_context(|| self.feed.describe(&place(cutter.blocks.offset())))?;
        Ok(has_block.then(|| place(self.block.offset)))
    }
}
