//! A map task: one split to sorted runs or, in a job with no reducer, to a part file.

use std::num::NonZeroU32;

use anyhow::Result;

use super::StreamingJob;
use super::attempt::{Attempt, Task};
use super::input::SplitReader;
use super::part::PartWriter;
use super::record::Sink;
use super::reduce::Merged;
use super::repeats::Repeats;
use super::script::Script;
use super::shuffle_keys::{Scratch, ShuffleKeys};
use super::spec::{InputFormat, Stage};
use super::splits::Split;
use crate::output::CreateFile;
use crate::shuffle::{KeyRange, Run, Shuffle, ShuffleWriter};

/// A combiner's merge holds a block of each of its runs, beside the sort buffer that takes its output.
const RUNS_PER_COMBINER: usize = 128;

impl StreamingJob<'_> {
    pub fn map_to_part(&self, index: usize, create: &CreateFile<'_>) -> Result<()> {
        self.map_task(index, |attempt| {
            let mut part = PartWriter::new(&self.spec.output, create, index);
            self.map(attempt, &mut part)?;
            part.finish(attempt)
        })
    }

    pub fn map_to_runs(&self, index: usize, shuffle: &Shuffle<'_>) -> Result<Vec<Run>> {
        let reduce = self.spec.reducing();
        self.map_task(index, |attempt| {
            let mut output = RunSink::new(&reduce.keys, shuffle, self.plan.split(index))?;
            self.map(attempt, &mut output)?;
            attempt.count("map.output.records", output.records);
            let runs = output.finish()?;
            if let Some(combiner) = &reduce.combiner {
                return combine(combiner, attempt, shuffle, &runs, output);
            }
            Ok(runs)
        })
    }

    fn map_task<T>(&self, index: usize, work: impl FnMut(&mut Attempt<'_>) -> Result<T>) -> Result<T> {
        let split = self.plan.split(index);
        // What was read from a pipe cannot be read again.
        let attempts = if split.file.is_stream() { NonZeroU32::MIN } else { self.spec.map_attempts };
        Task::Map { index, split }.run(self, attempts, work)
    }

    fn map(&self, attempt: &mut Attempt<'_>, sink: &mut impl Sink) -> Result<()> {
        let split = self.plan.split(attempt.task.index());
        let mut reader = SplitReader::new(self.job, &self.spec.input, split);
        let outcome = match &self.spec.mapper {
            Stage::Identity => reader.read(sink),
            Stage::FieldSelection(selection) => {
                let is_keyed = matches!(self.spec.input.format, InputFormat::KeyValue { .. });
                reader.read(&mut |key: &[u8], value: &[u8]| {
                    selection.select(is_keyed.then_some(key), value, sink)
                })
            }
            Stage::Script(script) => script.run(attempt, |feed| reader.feed(feed), sink),
        };
        attempt.count("input.records", reader.records);
        attempt.count("input.bytes", split.length());
        // It may well explain a failure.
        if let Some(warning) = reader.warning {
            self.warn(warning);
        }
        outcome
    }
}

/// One process takes all partitions, one after another. Its output is partitioned and sorted anew, so it cannot
/// put records out of order.
fn combine(
    combiner: &Script,
    attempt: &mut Attempt<'_>,
    shuffle: &Shuffle<'_>,
    runs: &[Run],
    mut output: RunSink<'_>,
) -> Result<Vec<Run>> {
    let everything = KeyRange::everything();
    for group in runs.chunks(RUNS_PER_COMBINER) {
        let mut merged = Merged::new(output.entries.keys, shuffle.merge(group, &everything)?);
        combiner.run(attempt, |feed| merged.read(feed, |_| Ok(())), &mut output)?;
        group.iter().for_each(Run::free_disk);
    }
    output.finish()
}

struct RunSink<'a> {
    repeats: Repeats,
    entries: EntryWriter<'a>,
    records: u64,
}

struct EntryWriter<'a> {
    keys: &'a ShuffleKeys,
    writer: ShuffleWriter<'a>,
    scratch: Scratch,
}

impl<'a> RunSink<'a> {
    fn new(keys: &'a ShuffleKeys, shuffle: &'a Shuffle<'a>, split: &Split) -> Result<Self> {
        // Setting up a large table would cost a small split more than it saves.
        let repeats = Repeats::new((shuffle.memory.sort_buffer / 16).min(split.length() as usize));
        let entries = EntryWriter { keys, writer: shuffle.writer()?, scratch: Scratch::default() };
        Ok(RunSink { repeats, entries, records: 0 })
    }

    /// Takes the runs of all that was put. The sink can then be used again.
    fn finish(&mut self) -> Result<Vec<Run>> {
        self.repeats.flush(|key, value, count| self.entries.push(key, value, count))?;
        self.entries.writer.finish()
    }
}

impl Sink for RunSink<'_> {
    #[inline]
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.records += 1;
        self.repeats.add(key, value, |key, value, count| self.entries.push(key, value, count))
    }
}

impl EntryWriter<'_> {
    #[inline(never)]
    fn push(&mut self, key: &[u8], value: &[u8], count: u16) -> Result<()> {
        let [key, payload] = self.keys.encode(key, value, count, &mut self.scratch)?;
        self.writer.push(key, payload)
    }
}
