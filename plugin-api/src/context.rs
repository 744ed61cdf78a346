//! Where a logic and a reducer write.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::{Error, Result};
use serde::Serialize;

use crate::abi::Sink;
use crate::runtime::BATCH_BYTES;
use crate::runtime::partition::EntryBuffer;
use crate::runtime::row_buffer::{FieldError, RowBuffer};
use crate::runtime::table::{Combine, Queue};
use crate::{AsKey, AsValue, ProcessLogic, Record, scan};

/// Takes the keys and values of a [`ProcessLogic`].
pub struct Context<'a, 'b, L: ProcessLogic> {
    pub(crate) output: Output<'a, 'b>,
    route: Route,
    entries: EntryBuffer<L::Key>,
    queue: Queue<L::Value>,
    table: Option<Box<dyn Combine<L::Value>>>,
    writes: u64,
    /// While the table is set aside, the number of writes at which it gets another chance.
    table_resumes_at: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Table,
    Shuffle,
    Output,
}

impl<'a, 'b, L: ProcessLogic> Context<'a, 'b, L> {
    /// Writes a key and a value. Neither is kept, so any borrowed form will do and nothing is allocated.
    ///
    /// If the write fails, the job fails as soon as the logic returns.
    #[inline(always)]
    pub fn write(&mut self, key: impl AsKey<L::Key>, value: impl AsValue<L::Value>) {
        if self.route != Route::Table {
            return self.write_through(key, value);
        }
        let is_due = match key.as_text() {
            Some(text) => self.queue.push(text, value.into_value()),
            None => self.queue.push_encoded(|out| key.encode(out, true), value.into_value()),
        };
        if is_due {
            self.absorb_queue();
        }
    }

    /// Adds to a counter, which the job's log and summary show as `user.NAME`.
    pub fn count(&mut self, name: &str, amount: u64) {
        self.output.count(name, amount);
    }

    /// Reports `record` as a bad row. Return the result: it is an error unless `input.max.bad.rows` allows
    /// one more, in which case the row is counted and saved to the rejects file.
    #[cold]
    pub fn reject(&mut self, record: Record<'_>, reason: impl Display) -> Result<()> {
        self.output.sink.reject(record.bytes().into(), format!("{reason:#}").as_str().into())
    }

    pub(crate) fn new(
        route: Route,
        entries: EntryBuffer<L::Key>,
        table: Option<Box<dyn Combine<L::Value>>>,
        sink: &'a mut Sink<'b>,
    ) -> Self {
        let output = Output::new(sink);
        Context { output, route, entries, queue: Queue::new(), table, writes: 0, table_resumes_at: 0 }
    }

    /// The engine orders output by the batch that it came from, so none may wait for the next.
    pub(crate) fn end_batch(&mut self) -> Result<()> {
        if self.table.is_some() && self.writes >= self.table_resumes_at {
            self.route = Route::Table;
        }
        if self.route == Route::Shuffle { self.entries.flush(self.output.sink) } else { self.output.flush() }
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.absorb_queue();
        self.output.check()?;
        let sink = &mut *self.output.sink;
        if let Some(mut table) = self.table.take() {
            table.empty(&mut |key, value| {
                self.entries.push::<L::Value>(|out| scan::append(out, key), value, sink)
            })?;
        }
        if self.route != Route::Output {
            self.entries.flush(sink)?;
            sink.count("map.output.records".into(), self.writes)?;
        }
        self.output.finish()
    }

    #[inline(never)]
    fn write_through(&mut self, key: impl AsKey<L::Key>, value: impl AsValue<L::Value>) {
        if self.route == Route::Shuffle {
            self.writes += 1;
            let pushed = self.entries.push(|out| key.encode(out, true), value, self.output.sink);
            return self.output.note(pushed);
        }
        let value = value.serializable();
        match key.as_text() {
            Some(text) => self.output.write(bstr::BStr::new(text), value),
            None => self.output.write(key, value),
        }
    }

    #[inline(never)]
    fn absorb_queue(&mut self) {
        // After a failure the table may be full.
        let Some(table) = self.table.as_mut().filter(|_| self.output.failure.is_none()) else {
            return self.queue.clear();
        };
        self.writes += self.queue.len() as u64;
        let sink = &mut *self.output.sink;
        let absorbed = table.absorb(&mut self.queue, &mut |key, value| {
            self.entries.push::<L::Value>(|out| scan::append(out, key), value, sink)
        });
        // Keys that hardly repeat go straight to the shuffle. The reducer's side still combines them.
        if table.is_futile() {
            (self.route, self.table_resumes_at) = (Route::Shuffle, self.writes * 8);
        }
        self.output.note(absorbed);
    }
}

/// Takes the rows of a reducer.
pub struct Output<'a, 'b> {
    pub(crate) sink: &'a mut Sink<'b>,
    rows: RowBuffer,
    counters: HashMap<String, u64, rapidhash::fast::RandomState>,
    /// The first failure of a write, which is reported when the job's code returns.
    failure: Option<Error>,
}

impl<'a, 'b> Output<'a, 'b> {
    /// Writes one output row: the fields of `key`, then those of `value`.
    ///
    /// Text, bytes and numbers are one field each. Tuples and structs give a field per member, `()` gives
    /// none, and a list or map is one field of JSON. If the write fails, the job fails as soon as the reducer
    /// returns.
    #[inline(always)]
    pub fn write(&mut self, key: impl Serialize, value: impl Serialize) {
        if let Err(error) = self.push_row(key, value) {
            self.note(Err(error.into()));
        }
        if self.rows.size() >= BATCH_BYTES {
            let flushed = self.flush();
            self.note(flushed);
        }
    }

    /// Adds to a counter, which the job's log and summary show as `user.NAME`.
    pub fn count(&mut self, name: &str, amount: u64) {
        match self.counters.get_mut(name) {
            Some(total) => *total = total.saturating_add(amount),
            None => drop(self.counters.insert(name.to_owned(), amount)),
        }
    }

    pub(crate) fn new(sink: &'a mut Sink<'b>) -> Self {
        Output { sink, rows: RowBuffer::default(), counters: HashMap::default(), failure: None }
    }

    #[inline(always)]
    pub(crate) fn check(&mut self) -> Result<()> {
        if self.failure.is_none() { Ok(()) } else { self.failure.take().map_or(Ok(()), Err) }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let sent = match self.check() {
            Ok(()) if self.rows.size() > 0 => self.send(),
            checked => checked,
        };
        self.rows.clear();
        sent
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.flush()?;
        let mut counters = self.counters.iter();
        counters.try_for_each(|(name, &total)| self.sink.count(format!("user.{name}").as_str().into(), total))
    }

    fn send(&mut self) -> Result<()> {
        anyhow::ensure!(
            self.rows.size() < 1 << 31,
            "one output row takes over 2 GB; write it as several rows"
        );
        self.sink.rows(self.rows.rows())
    }

    #[inline(always)]
    fn push_row(&mut self, key: impl Serialize, value: impl Serialize) -> Result<(), FieldError> {
        self.rows.in_key = true;
        self.rows.push(&key)?;
        self.rows.in_key = false;
        self.rows.push(&value)?;
        self.rows.end_row();
        Ok(())
    }

    #[inline(always)]
    fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_insert(error);
        }
    }
}
