//! Merges on spare threads for a reader that must see a whole partition in order.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{iter, thread};

use anyhow::{Context, Result};

use super::{KeyRange, Run, Shuffle};

/// Large enough to be worth waking a thread for.
const BATCH_BYTES: usize = 256 << 10;

/// The entries of some ranges, in order. Helpers take the ranges in turn, and end each with an empty batch.
pub struct MergedAhead {
    helpers: Vec<Receiver<Message>>,
    ranges: std::ops::Range<usize>,
}

/// `None` holds a place in the queue for a batch that is larger than usual.
type Message = Result<Option<Vec<u8>>>;

impl Shuffle<'_> {
    /// `helpers` is at least 1. Their batches wait in the memory that is set aside for output.
    pub fn merge_ahead<T>(
        &self,
        runs: &[Run],
        ranges: &[KeyRange],
        helpers: usize,
        read: impl FnOnce(MergedAhead) -> Result<T>,
    ) -> Result<T> {
        thread::scope(|scope| {
            let start = |helper| {
                let (sender, receiver) =
                    sync_channel(self.memory.waiting_output / self.memory.threads / 2 / BATCH_BYTES);
                let work = move || {
                    let mut own = ranges.iter().skip(helper).step_by(helpers);
                    let outcome = own.try_for_each(|range| self.send_range(runs, range, &sender));
                    // If the reader has gone, it has a failure of its own.
                    let _ = outcome.map_err(|error| sender.send(Err(error)));
                };
                let thread = thread::Builder::new().spawn_scoped(scope, work);
                thread.map(|_| receiver).context("cannot start a thread; pass fewer --threads")
            };
            read(MergedAhead {
                helpers: (0..helpers).map(start).collect::<Result<_>>()?,
                ranges: 0..ranges.len(),
            })
        })
    }

    fn send_range(&self, runs: &[Run], range: &KeyRange, sender: &SyncSender<Message>) -> Result<()> {
        let mut merge = self.merge(runs, range)?;
        loop {
            let mut batch = Vec::with_capacity(BATCH_BYTES + BATCH_BYTES / 8);
            merge.fill(&mut batch, BATCH_BYTES)?;
            let (is_last, extra_places) = (batch.is_empty(), (batch.len() / BATCH_BYTES).saturating_sub(1));
            let mut messages = iter::repeat_n(None, extra_places).chain([Some(batch)]);
            messages.try_for_each(|message| sender.send(Ok(message))).ok().context("the reader has gone")?;
            if is_last {
                return Ok(());
            }
        }
    }
}

impl MergedAhead {
    /// Empty at the end.
    pub fn next_batch(&mut self) -> Result<Vec<u8>> {
        while !self.ranges.is_empty() {
            match self.helpers[self.ranges.start % self.helpers.len()].recv()?? {
                Some(batch) if batch.is_empty() => self.ranges.start += 1,
                Some(batch) => return Ok(batch),
                None => {}
            }
        }
        Ok(Vec::new())
    }
}
