//! Sorts a job's entries by key, in bounded memory. It knows only bytes; see [`plugin_api::abi::entries`].
//!
//! ```text
//! each mapper:  entries -> SortBuffer -> sort -> Run, Run, ...   in memory while the budget lasts, then on disk
//! once:         too many runs? merge some into longer ones;  cut the keys into ranges of even size
//! each range:   Merge of its slice of every run -> entries in key order
//! ```
//!
//! Ranges are chosen last, from the runs' indexes, so no order or skew of the input can unbalance them.

mod merge;
mod ranges;
mod run;
mod skew;
mod sort;
mod spill;
#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use plugin_api::abi::entries;
use protocol::Phase;

pub use merge::Merge;
pub use ranges::KeyRange;
pub use run::Run;
pub use skew::{keep_heaviest, report_sizes};
pub use spill::fuzz_spill_reader;

use crate::job::Job;
use crate::memory::{Budget, MemoryPlan};
use run::RunWriter;
use sort::SortBuffer;
use spill::SpillFiles;

/// More runs than this make a merge slower than two passes.
const MAX_FAN_IN: usize = 1024;

pub struct Shuffle<'a> {
    job: &'a Job,
    pub memory: MemoryPlan,
    pub partitions: usize,
    /// Whether the payloads of a key must leave in input order. Each then starts with its sequence number.
    ordered: bool,
    retained: Budget,
    spill_files: SpillFiles,
    index_bytes: AtomicUsize,
    run_count: AtomicUsize,
}

/// Turns one mapper's entries into runs.
pub struct ShuffleWriter<'a> {
    shuffle: &'a Shuffle<'a>,
    buffer: SortBuffer,
    sequence: [u8; 8],
    runs: Vec<Run>,
}

impl<'a> Shuffle<'a> {
    pub fn new(job: &'a Job, memory: MemoryPlan, partitions: usize, ordered: bool) -> Self {
        let (retained, index_bytes) = (Budget::new(memory.retained_runs), AtomicUsize::new(0));
        Shuffle {
            job,
            memory,
            partitions,
            ordered,
            retained,
            spill_files: SpillFiles::default(),
            index_bytes,
            run_count: AtomicUsize::new(0),
        }
    }

    pub fn writer(&'a self) -> Result<ShuffleWriter<'a>> {
        let buffer = SortBuffer::new(self.buffer_size())?;
        Ok(ShuffleWriter { shuffle: self, buffer, sequence: [0; 8], runs: Vec::new() })
    }

    /// A run of entries that are in order already.
    pub fn run_of(&'a self, sorted: &[u8]) -> Result<Run> {
        let mut writer = RunWriter::new(self, sorted.len())?;
        entries::iter(sorted).try_for_each(|(key, payload)| writer.push(key, payload))?;
        writer.finish()
    }

    /// Merges runs until the rest can be merged at once by every thread. Runs that share a sequence number
    /// must be in the order that their writer gave them.
    pub fn narrow(&self, mut runs: Vec<Run>) -> Result<Vec<Run>> {
        let cost = |run: &Run| run.largest_block().max(self.memory.merge / MAX_FAN_IN);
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
                while let Some((key, payload)) = merge.next_stored()? {
                    writer.push(key, payload)?;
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

    /// A buffer that fits in the cache sorts fastest, until there are so many runs that merging costs more.
    fn buffer_size(&self) -> usize {
        self.memory.sort_buffer.min((16 << 20) << (self.run_count.load(Relaxed) / 64).min(8))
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
    pub fn set_sequence(&mut self, sequence: u64) -> Result<()> {
        if self.shuffle.ordered && sequence.to_be_bytes() < self.sequence {
            self.write_run()?;
        }
        self.sequence = sequence.to_be_bytes();
        Ok(())
    }

    /// `payload` must be self-delimiting and not empty.
    #[inline]
    pub fn push(&mut self, key: &[u8], payload: &[u8]) -> Result<()> {
        let sequence = self.shuffle.ordered.then_some(self.sequence);
        while !self.buffer.push(key, sequence, payload) {
            self.make_room(key.len() + payload.len())?;
        }
        Ok(())
    }

    pub fn push_entries(&mut self, batch: &[u8]) -> Result<()> {
        entries::iter(batch).try_for_each(|(key, payload)| self.push(key, payload))
    }

    /// Takes the runs of all that was pushed. Dropping them undoes it, and the writer can be used again.
    pub fn finish(&mut self) -> Result<Vec<Run>> {
        self.write_run()?;
        Ok(std::mem::take(&mut self.runs))
    }

    #[cold]
    fn make_room(&mut self, entry_bytes: usize) -> Result<()> {
        if self.buffer.is_empty() {
            self.buffer = SortBuffer::new(entry_bytes + 4096)?;
        }
        self.write_run()
    }

    fn write_run(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let mut writer = RunWriter::new(self.shuffle, self.buffer.entry_bytes())?;
        self.buffer.drain_sorted(|key, payload| writer.push(key, payload))?;
        self.runs.push(writer.finish()?);
        self.shuffle.run_count.fetch_add(1, Relaxed);
        let size = self.shuffle.buffer_size();
        if self.buffer.capacity().abs_diff(size) >= 16 {
            self.buffer = SortBuffer::new(size)?;
        }
        Ok(())
    }
}
