//! Sorts a job's entries by key, in bounded memory. It knows only bytes; see [`plugin_api::abi::entries`].
//!
//! ```text
//! each mapper:  entries -> SortBuffer -> sort -> Run, Run, ...   in memory while the budget lasts, then on disk
//! once:         too many runs? merge some into longer ones;  cut the keys into ranges of even size
//! each range:   Merge of its slice of every run -> entries in key order
//! ```
//!
//! Ranges are chosen last, from the runs' indexes, so no order or skew of the input can unbalance them.

mod ahead;
mod buffer;
mod head;
mod merge;
mod page_size;
mod ranges;
mod resident;
mod run;
mod run_writer;
mod skew;
mod sort;
mod spill;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use plugin_api::abi::entries::{self, Bounds};
use protocol::Phase;

pub use ahead::MergedAhead;
pub use merge::Merge;
pub use ranges::KeyRange;
pub use run::Run;
pub use skew::{keep_heaviest, report_sizes};
pub use spill::fuzz_spill_reader;

use crate::job::Job;
use crate::memory::MemoryPlan;
use buffer::SortBuffer;
use resident::PagePool;
use run_writer::RunWriter;
use spill::SpillFiles;

/// More runs than this make a merge slower than two passes.
const MAX_FAN_IN: usize = 1024;

/// Entries that come one at a time are gathered until they fill this much.
const BATCH_BYTES: usize = 16 << 10;

/// Says where in the input an entry comes from.
pub type Sequence = u32;

/// An entry that lies somewhere in `bytes`.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    sequence: Sequence,
    bytes: &'a [u8],
    bounds: Bounds,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        self.bounds.key(self.bytes)
    }

    #[inline(always)]
    pub fn payload(self) -> &'a [u8] {
        self.bounds.payload(self.bytes)
    }

    /// With its header.
    #[inline(always)]
    pub fn whole(self) -> &'a [u8] {
        self.bounds.entry(self.bytes)
    }
}

pub struct Shuffle<'a> {
    job: &'a Job,
    pub memory: MemoryPlan,
    pub partitions: usize,
    /// Whether the payloads of a key must leave in input order.
    ordered: bool,
    pages: PagePool,
    spill_files: SpillFiles,
    index_bytes: AtomicUsize,
    run_count: AtomicUsize,
}

/// Turns one mapper's entries into runs.
pub struct ShuffleWriter<'a> {
    shuffle: &'a Shuffle<'a>,
    buffer: SortBuffer,
    batch: Vec<u8>,
    sequence: Sequence,
    runs: Vec<Run>,
}

impl<'a> Shuffle<'a> {
    pub fn new(job: &'a Job, memory: MemoryPlan, partitions: usize, ordered: bool) -> Self {
        Shuffle {
            job,
            memory,
            partitions,
            ordered,
            pages: PagePool::new(memory.retained_runs, memory.threads),
            spill_files: SpillFiles::default(),
            index_bytes: AtomicUsize::new(0),
            run_count: AtomicUsize::new(0),
        }
    }

    pub fn writer(&'a self) -> Result<ShuffleWriter<'a>> {
        let buffer = SortBuffer::new(self.buffer_size())?;
        Ok(ShuffleWriter { shuffle: self, buffer, batch: Vec::new(), sequence: 0, runs: Vec::new() })
    }

    /// A run of entries that are in order already, for a shuffle that is not ordered.
    pub fn run_of(&'a self, sorted: &[u8]) -> Result<Run> {
        let mut writer = RunWriter::new(self, sorted.len())?;
        entries::bounds(sorted, 0)
            .try_for_each(|bounds| writer.push(Entry { sequence: 0, bytes: sorted, bounds }, true))?;
        writer.finish()
    }

    /// Merges runs until the rest can be merged at once by every thread. Runs that share a sequence number
    /// must be in the order that their writer gave them.
    pub fn narrow(&self, mut runs: Vec<Run>) -> Result<Vec<Run>> {
        let cost = |run: &Run| run.largest_block.max(self.memory.merge / MAX_FAN_IN);
        loop {
            let mut excess = runs.iter().map(cost).sum::<usize>().saturating_sub(self.memory.merge);
            if excess == 0 || runs.len() <= 2 {
                return Ok(runs);
            }
            // Small groups give every thread work, and only as much is merged as must be.
            let group_cost = self.memory.merge.min(excess / self.memory.threads + cost(&runs[0]) * 2);
            let (mut groups, mut rest) = (Vec::new(), runs.into_iter().peekable());
            while excess > 0 && rest.len() >= 2 {
                let (mut group, mut used) = (Vec::new(), 0);
                while let Some(run) = rest.next_if(|run| group.len() < 2 || used + cost(run) <= group_cost) {
                    used += cost(&run);
                    group.push(run);
                }
                excess = excess.saturating_sub(used - group.iter().map(cost).max().unwrap_or(0));
                groups.push(group);
            }
            runs = self.merge_groups(groups)?;
            runs.extend(rest);
        }
    }

    /// The entries of `runs` that lie in `range`, in key order.
    pub fn merge<'r>(&self, runs: &'r [Run], range: &'r KeyRange) -> Result<Merge<'r>> {
        Merge::new(runs, range, self.ordered)
    }

    fn merge_groups(&self, groups: Vec<Vec<Run>>) -> Result<Vec<Run>> {
        let monitor = &self.job.monitor;
        monitor.phase(Phase::Merge, groups.iter().flatten().map(Run::bytes).sum());
        monitor.count("spill.merge.passes", 1);
        let lanes = self.memory.threads.min(groups.len());
        let groups = Mutex::new(groups.into_iter().enumerate());
        let next_group = || groups.lock().unwrap().next();
        let merged = self.job.in_parallel(lanes, |lane| {
            let mut merged = Vec::new();
            while let Some((index, group)) = next_group() {
                self.job.check_cancelled()?;
                let _span = monitor.span(lane, Phase::Merge, format!("{} runs", group.len()));
                let (bytes, everything) = (group.iter().map(Run::bytes).sum(), KeyRange::everything());
                let (mut merge, mut writer) =
                    (self.merge(&group, &everything)?, RunWriter::new(self, bytes as usize)?);
                while let Some(entry) = merge.next()? {
                    writer.push(entry, true)?;
                }
                merged.push((index, writer.finish()?));
                group.iter().for_each(Run::free_disk);
                monitor.advance(bytes);
            }
            Ok(merged)
        })?;
        let mut merged: Vec<(usize, Run)> = merged.into_iter().flatten().collect();
        merged.sort_by_key(|&(index, _)| index);
        Ok(merged.into_iter().map(|(_, run)| run).collect())
    }

    /// The bytes before each entry of a run.
    fn sequence_width(&self) -> usize {
        if self.ordered { size_of::<Sequence>() } else { 0 }
    }

    /// A buffer whose pages fit in the TLB sorts fastest, until there are so many runs that merging costs more.
    fn buffer_size(&self) -> usize {
        self.memory.sort_buffer.min((8 << 20) << (self.run_count.load(Relaxed) / 48).min(8))
    }

    /// How many blocks a new run has per index entry. It grows so that indexes outgrow no budget.
    fn index_stride(&self) -> usize {
        let excess = self.index_bytes.load(Relaxed).saturating_sub(self.memory.indexes * 3 / 4);
        1 << excess.div_ceil(self.memory.indexes / 4 + 1).min(20)
    }
}

impl ShuffleWriter<'_> {
    /// Says where in the input the following entries come from. Equal keys leave the shuffle in the order of
    /// these numbers, and then in the order pushed.
    pub fn set_sequence(&mut self, sequence: Sequence) -> Result<()> {
        if self.shuffle.ordered && sequence != self.sequence {
            self.push_batch()?;
            self.buffer.end_sequence(self.sequence);
            if sequence < self.sequence {
                self.write_run()?;
            }
            self.sequence = sequence;
        }
        Ok(())
    }

    /// `payload` must be self-delimiting and not empty.
    #[inline]
    pub fn push(&mut self, key: &[u8], payload: &[u8]) -> Result<()> {
        entries::push(&mut self.batch, key, payload);
        if self.batch.len() >= BATCH_BYTES { self.push_batch() } else { Ok(()) }
    }

    /// Not to be mixed with [`Self::push`].
    pub fn push_entries(&mut self, mut batch: &[u8]) -> Result<()> {
        loop {
            batch = &batch[self.buffer.push(batch)..];
            if batch.is_empty() {
                return Ok(());
            }
            if self.buffer.count() == 0 {
                self.buffer = SortBuffer::new(Bounds::at(batch, 0).end + 2 * buffer::ENTRY_OVERHEAD)?;
            }
            self.write_run()?;
        }
    }

    /// Takes the runs of all that was pushed. Dropping them undoes it, and the writer can be used again.
    pub fn finish(&mut self) -> Result<Vec<Run>> {
        self.push_batch()?;
        self.write_run()?;
        Ok(std::mem::take(&mut self.runs))
    }

    fn push_batch(&mut self) -> Result<()> {
        let mut batch = std::mem::take(&mut self.batch);
        self.push_entries(&batch)?;
        batch.clear();
        self.batch = batch;
        Ok(())
    }

    fn write_run(&mut self) -> Result<()> {
        if self.buffer.count() == 0 {
            return Ok(());
        }
        let bytes = self.buffer.used() + self.buffer.count() * self.shuffle.sequence_width();
        let mut writer = RunWriter::new(self.shuffle, bytes)?;
        self.buffer.end_sequence(self.sequence);
        self.buffer.drain_sorted(
            #[inline(always)]
            |entry, may_repeat| writer.push(entry, may_repeat),
        )?;
        self.runs.push(writer.finish()?);
        self.shuffle.run_count.fetch_add(1, Relaxed);
        let size = self.shuffle.buffer_size();
        if self.buffer.capacity().abs_diff(size) >= 16 {
            self.buffer = SortBuffer::new(size)?;
        }
        Ok(())
    }
}
