//! The reduce phase: each thread merges key ranges into its own instance of the reducer.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::iter;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, bail};
use plugin_api::Rows;
use plugin_api::abi::{EntrySource, IsEntrySource, IsSink, Shape, Sink, Slice, Text};
use protocol::Phase;

use super::PluginJob;
use super::rows::RowWriter;
use super::settings::TaskSettings;
use crate::job::Job;
use crate::monitor::Span;
use crate::output::{CreateFile, OrderedFiles, Slot};
use crate::shuffle::{KeyRange, Merge, MergedAhead, Run, Shuffle};

/// A batch stays in the processor's cache on its way through the reducer and the output format.
const BATCH_BYTES: usize = 24 << 10;

impl PluginJob<'_> {
    /// Writes one file for each of `partitions`. `create` gets their positions in that range.
    pub fn reduce(
        &self,
        shuffle: &Shuffle,
        runs: &[Run],
        partitions: Range<usize>,
        create: &CreateFile,
    ) -> Result<()> {
        let is_stateful = matches!(self.components.logic.shape, Shape::Shuffle { stateful: true, .. });
        // A stateful reducer takes a whole partition, so threads beyond one for each can only merge for it.
        let helpers =
            if is_stateful { (shuffle.memory.threads / partitions.len()).saturating_sub(1) } else { 0 };
        let mut even_ranges = Vec::new();
        if !is_stateful || helpers > 0 {
            let mut plugin = self.components.open()?;
            even_ranges = shuffle
                .ranges(runs, |key| plugin.boundary_length(self.components.logic_index, key.into()))?;
            even_ranges.retain(|range| partitions.contains(&range.partition));
        }
        let whole_partitions = Vec::from_iter(partitions.map(|partition| shuffle.whole_partition(partition)));
        let ranges = if is_stateful { &whole_partitions } else { &even_ranges };
        let slots: Vec<usize> = ranges.chunk_by(|a, b| a.partition == b.partition).map(<[_]>::len).collect();
        let files = OrderedFiles::new(self.job, create, self.codec, &slots, shuffle.memory.waiting_output);
        let partition_bytes = (0..shuffle.partitions).map(|_| AtomicU64::new(0)).collect();
        let work = Work { shuffle, runs, ranges, progress: Mutex::default(), partition_bytes };

        self.job.in_parallel(shuffle.memory.threads.min(ranges.len()), |lane| {
            let rows = RefCell::new(RowWriter::new(self, &files)?);
            let (job, work, rows) = (self.job, &work, &rows);
            let reduce = |ranges: &mut dyn Iterator<Item = usize>, ahead| {
                let source =
                    Source { job, work, rows, lane, ranges, ahead, current: None, batch: Vec::new() };
                self.call_reducer(EntrySource::new(source), Sink::new(Reduced { job, rows: Some(rows) }))
            };
            let mut taken = iter::from_fn(|| work.take_range());
            if !is_stateful {
                return reduce(&mut taken, None);
            }
            // A stateful reducer gets a fresh instance for each partition.
            for index in taken {
                let start_of = |partition| even_ranges.partition_point(|range| range.partition < partition);
                let own =
                    &even_ranges[start_of(ranges[index].partition)..start_of(ranges[index].partition + 1)];
                match helpers {
                    0 => reduce(&mut iter::once(index), None)?,
                    _ => shuffle.merge_ahead(runs, own, helpers, |ahead| {
                        reduce(&mut iter::once(index), Some(ahead))
                    })?,
                }
            }
            Ok(())
        })?;
        let partition_bytes: Vec<u64> = work.partition_bytes.into_iter().map(AtomicU64::into_inner).collect();
        self.job.monitor.count("reduce.input.bytes", partition_bytes.iter().sum());
        shuffle.report_skew(runs, partition_bytes);
        Ok(())
    }

    /// Sets up a reducer and an output format, so that a wrong setting fails before the map phase.
    pub fn check_reducer(&self) -> Result<()> {
        self.components.renderer(&self.conf)?;
        self.call_reducer(EntrySource::new(NoRanges), Sink::new(Reduced { job: self.job, rows: None }))
    }

    fn call_reducer(&self, mut source: EntrySource, mut sink: Sink) -> Result<()> {
        self.components.open()?.reduce(
            self.task(0),
            &mut TaskSettings::new(&self.conf).lend(),
            &mut source,
            &mut sink,
        )
    }
}

struct Work<'a> {
    shuffle: &'a Shuffle<'a>,
    runs: &'a [Run],
    ranges: &'a [KeyRange],
    /// The next range to hand out, and those being merged.
    progress: Mutex<(usize, BTreeSet<usize>)>,
    partition_bytes: Vec<AtomicU64>,
}

impl Work<'_> {
    fn take_range(&self) -> Option<usize> {
        let (next, open) = &mut *self.progress.lock().unwrap();
        self.ranges.get(*next)?;
        open.insert(*next);
        *next += 1;
        Some(*next - 1)
    }

    fn finish_range(&self, index: usize) {
        let first_needed = {
            let (next, open) = &mut *self.progress.lock().unwrap();
            open.remove(&index);
            open.first().copied().unwrap_or(*next)
        };
        if let Some(range) = self.ranges.get(first_needed).filter(|_| first_needed > index) {
            self.runs.iter().for_each(|run| run.release_below(&range.start));
        }
    }
}

struct Source<'a, 'w> {
    job: &'a Job,
    work: &'a Work<'a>,
    rows: &'a RefCell<RowWriter<'w>>,
    lane: usize,
    /// Indexes into the work's ranges.
    ranges: &'a mut dyn Iterator<Item = usize>,
    /// The entries of the only range, if other threads merge them.
    ahead: Option<MergedAhead>,
    current: Option<(usize, Entries<'a>, Span<'a>)>,
    batch: Vec<u8>,
}

enum Entries<'a> {
    Own(Merge<'a>),
    Ahead(MergedAhead),
}

impl IsEntrySource for Source<'_, '_> {
    fn next_range(&mut self) -> Result<bool> {
        let (Work { shuffle, runs, ranges, .. }, slots) = (self.work, &mut self.rows.borrow_mut().slots);
        if let Some((index, _, _span)) = self.current.take() {
            self.work.finish_range(index);
            slots.close(true)?;
        }
        let Some(index) = self.ranges.next() else { return Ok(false) };
        let partition = ranges[index].partition;
        let split = index - ranges.partition_point(|range| range.partition < partition);
        slots.enter(partition - ranges[0].partition, Slot { split: split as u32, piece: 0 });
        let span =
            self.job.monitor.span(self.lane, Phase::Reduce, format!("partition {partition}, range {split}"));
        let entries = match self.ahead.take() {
            Some(ahead) => Entries::Ahead(ahead),
            None => Entries::Own(shuffle.merge(runs, &ranges[index])?),
        };
        self.current = Some((index, entries, span));
        Ok(true)
    }

    fn next_entries(&mut self) -> Result<Slice<'_, u8>> {
        self.job.check_cancelled()?;
        self.batch.clear();
        if let Some((index, entries, _)) = &mut self.current {
            match entries {
                Entries::Own(merge) => merge.fill(&mut self.batch, BATCH_BYTES)?,
                Entries::Ahead(ahead) => self.batch = ahead.next_batch()?,
            }
            self.work.partition_bytes[self.work.ranges[*index].partition]
                .fetch_add(self.batch.len() as u64, Relaxed);
            self.job.monitor.advance(self.batch.len() as u64);
        }
        Ok(self.batch[..].into())
    }
}

struct NoRanges;

impl IsEntrySource for NoRanges {
    fn next_range(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn next_entries(&mut self) -> Result<Slice<'_, u8>> {
        bail!("no range is open")
    }
}

struct Reduced<'a, 'w> {
    job: &'a Job,
    rows: Option<&'a RefCell<RowWriter<'w>>>,
}

impl IsSink for Reduced<'_, '_> {
    fn rows(&mut self, rows: Rows<'_>) -> Result<()> {
        let Some(writer) = self.rows else { bail!("no range is open") };
        writer.borrow_mut().write(rows)
    }

    fn count(&mut self, name: Text<'_>, amount: u64) -> Result<()> {
        self.job.monitor.count(name.get(), amount);
        Ok(())
    }

    fn entries(&mut self, _: Slice<'_, u8>) -> Result<()> {
        bail!("a reducer writes rows")
    }

    fn reject(&mut self, _: Slice<'_, u8>, _: Text<'_>) -> Result<()> {
        bail!("a reducer has no input record")
    }
}
