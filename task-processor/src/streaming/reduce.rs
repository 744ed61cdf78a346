//! A reduce task: one partition of all runs to a part file.

use anyhow::Result;

use super::StreamingJob;
use super::aggregate::Aggregator;
use super::attempt::Task;
use super::part::PartWriter;
use super::record::Sink;
use super::shuffle_keys::{self, ShuffleKeys};
use super::spec::Stage;
use crate::output::CreateFile;
use crate::shuffle::{Merge, Run, Shuffle};

impl StreamingJob<'_> {
    /// Returns the shuffled bytes of the partition.
    pub fn reduce_to_part(
        &self,
        partition: usize,
        shuffle: &Shuffle<'_>,
        runs: &[Run],
        create: &CreateFile<'_>,
    ) -> Result<u64> {
        let (spec, range) = (self.spec.reducing(), shuffle.whole_partition(partition));
        let progress = |bytes| {
            self.job.monitor.advance(bytes);
            self.job.check_cancelled()
        };
        Task::Reduce { partition }.run(self, spec.attempts, |attempt| {
            let mut part = PartWriter::new(&self.spec.output, create, partition);
            let mut merged = Merged::new(&spec.keys, shuffle.merge(runs, &range)?);
            match &spec.reducer {
                Stage::Identity if spec.keys.has_items => {
                    let mut totals = Aggregator::default();
                    merged
                        .read_items(|key, item, value| totals.add(key, item, value, &mut part), progress)?;
                    totals.flush(&mut part)?;
                }
                Stage::Identity => merged.read(&mut part, progress)?,
                Stage::FieldSelection(selection) => {
                    merged.read_items(
                        |key, _, value| selection.select(Some(key), value, &mut part),
                        progress,
                    )?;
                }
                // Scripts that print a last total after their loop rely on losing it when they had no input.
                Stage::Script(script) if merged.merge.is_empty() => {
                    script.run(attempt, |_| Ok(()), &mut |_: &[u8], _: &[u8]| Ok(()))?;
                }
                Stage::Script(script) => {
                    script.run(attempt, |feed| merged.read(feed, progress), &mut part)?
                }
            }
            attempt.count("reduce.input.records", merged.records);
            attempt.count("reduce.input.bytes", merged.bytes);
            part.finish(attempt)?;
            Ok(merged.bytes)
        })
    }
}

/// Turns the shuffle's entries back into records.
pub struct Merged<'a> {
    keys: &'a ShuffleKeys,
    merge: Merge<'a>,
    records: u64,
    bytes: u64,
}

impl<'a> Merged<'a> {
    pub fn new(keys: &'a ShuffleKeys, merge: Merge<'a>) -> Self {
        Merged { keys, merge, records: 0, bytes: 0 }
    }

    /// Now and then, `progress` gets the bytes that were merged since its last call.
    pub fn read(&mut self, sink: &mut impl Sink, progress: impl Fn(u64) -> Result<()>) -> Result<()> {
        self.read_items(|key, _, value| sink.put(key, value), progress)
    }

    fn read_items(
        &mut self,
        mut each: impl FnMut(&[u8], &[u8], &[u8]) -> Result<()>,
        progress: impl Fn(u64) -> Result<()>,
    ) -> Result<()> {
        const PROGRESS_STEP: u64 = 1 << 20;
        let mut reported = 0;
        while let Some(entry) = self.merge.next()? {
            let [key, item] = self.keys.decode(entry.key());
            for (value, count) in shuffle_keys::values(entry.payload()) {
                self.records += u64::from(count);
                (0..count).try_for_each(|_| each(key, item, value))?;
            }
            self.bytes += entry.whole().len() as u64;
            if self.bytes - reported >= PROGRESS_STEP {
                progress(self.bytes - std::mem::replace(&mut reported, self.bytes))?;
            }
        }
        progress(self.bytes - reported)
    }
}
