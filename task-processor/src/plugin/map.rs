//! The map phase: each thread feeds blocks to its own instance of the logic.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use plugin_api::Rows;
use plugin_api::abi::{
    Batch, FileInfo, IsRecordSource, IsSink, Maybe, Parser, RecordSource, Shape, Sink, Slice, Text,
};
use protocol::Phase;

use super::PluginJob;
use super::rejects::Rejects;
use super::rows::RowWriter;
use super::settings::TaskSettings;
use crate::crash::Position;
use crate::input::{Feed, FeedReader, Place, Plan, Step};
use crate::memory::MemoryPlan;
use crate::monitor::Span;
use crate::output::{CreateFile, Header, OrderedFiles, Slot};
use crate::shuffle::{Run, Shuffle, ShuffleWriter};

impl PluginJob<'_> {
    pub fn map_to_runs(&self, plan: &Plan, shuffle: &Shuffle) -> Result<Vec<Run>> {
        let runs = self.map(plan, shuffle.memory, |_| Ok(Target::Shuffle(shuffle.writer()?)))?;
        self.job.monitor.count("map.output.bytes", runs.iter().map(Run::bytes).sum());
        Ok(runs)
    }

    /// For a job with no shuffle. What each thread writes in `clean_up` comes after all the splits.
    pub fn map_to_file(&self, plan: &Plan, memory: MemoryPlan, create: &CreateFile) -> Result<Header> {
        let slots = [plan.splits.len() + self.map_lanes(plan, memory)];
        let files = OrderedFiles::new(self.job, create, self.codec, &slots, memory.waiting_output);
        let last_slot = |lane| Slot { split: (plan.splits.len() + lane) as u32, piece: 0 };
        self.map(plan, memory, |lane| Ok(Target::File(RowWriter::new(self, &files)?, last_slot(lane))))?;
        Ok(files.last_header.into_inner()?)
    }

    pub(super) fn allowed_bad_rows(&self) -> Result<u64> {
        Ok(self.conf.parse("input.max.bad.rows")?.unwrap_or(0))
    }

    fn map_lanes(&self, plan: &Plan, memory: MemoryPlan) -> usize {
        if self.components.logic.shape == Shape::Single { 1 } else { memory.threads.min(plan.parallelism()) }
    }

    fn map<'t>(
        &self,
        plan: &Plan,
        memory: MemoryPlan,
        target: impl Fn(usize) -> Result<Target<'t>> + Sync,
    ) -> Result<Vec<Run>> {
        let feed = Feed::new(self.job, plan, memory.threads);
        let rejects = Rejects::new(self.job, self.allowed_bad_rows()?);
        let runs = self.job.in_parallel(self.map_lanes(plan, memory), |lane| {
            let (position, settings) = (Position::of_this_thread(), TaskSettings::new(&self.conf));
            let (target, is_placeless) = (RefCell::new(target(lane)?), Cell::new(false));
            let mapper = Mapper {
                plugin: self,
                plan,
                target: &target,
                position: &position,
                rejects: &rejects,
                is_placeless: &is_placeless,
            };
            let source = Source {
                mapper,
                lane,
                settings: &settings,
                reader: feed.reader(),
                parser: None,
                place: None,
                records_in_file: 0,
                span: None,
            };
            let task = self.task(memory.table);
            let mapped = self.components.open()?.map(
                task,
                &mut settings.lend(),
                &mut RecordSource::new(source),
                &mut Sink::new(mapper),
            );
            if let Some(place) = position.get().filter(|_| mapped.is_err() && !is_placeless.get()) {
                self.job.check_cancelled()?;
                return mapped.map(|()| Vec::new()).context(feed.describe(&place));
            }
            mapped?;
            let _span = self.job.monitor.span(lane, Phase::Map, "finish".to_owned());
            match target.into_inner() {
                Target::Shuffle(mut writer) => writer.finish(),
                Target::File(mut rows, _) => rows.slots.close(true).map(|()| Vec::new()),
            }
        })?;
        rejects.report();
        Ok(runs.into_iter().flatten().collect())
    }
}

enum Target<'a> {
    Shuffle(ShuffleWriter<'a>),
    /// With the slot for what `clean_up` writes.
    File(RowWriter<'a>, Slot),
}

/// What one thread's source and sink share.
#[derive(Clone, Copy)]
struct Mapper<'a, 't> {
    plugin: &'a PluginJob<'a>,
    plan: &'a Plan,
    target: &'a RefCell<Target<'t>>,
    position: &'a Position,
    rejects: &'a Rejects<'a>,
    /// Set by a failure, such as a full disk, that has nothing to do with the current record.
    is_placeless: &'a Cell<bool>,
}

struct Source<'a, 't> {
    mapper: Mapper<'a, 't>,
    lane: usize,
    settings: &'a TaskSettings<'a>,
    reader: FeedReader<'a>,
    parser: Option<Parser<'static>>,
    place: Option<Place>,
    records_in_file: u64,
    span: Option<(u32, Span<'a>)>,
}

impl Mapper<'_, '_> {
    fn enter(&self, slot: Option<Slot>) -> Result<()> {
        match (&mut *self.target.borrow_mut(), slot) {
            (Target::File(rows, last), _) => rows.slots.enter(0, slot.unwrap_or(*last)),
            (Target::Shuffle(writer), slot) => writer.set_sequence(self.plan.sequence_of(slot))?,
        }
        Ok(())
    }
}

impl IsRecordSource for Source<'_, '_> {
    fn next_batch(&mut self) -> Result<Maybe<Batch<'_>>> {
        let Mapper { plugin, target, position, rejects, .. } = self.mapper;
        let monitor = &plugin.job.monitor;
        *position.block.lock().unwrap() = None;
        let parser = match &mut self.parser {
            Some(parser) => parser,
            unmade => {
                ["input.records", "input.bytes"].into_iter().for_each(|name| monitor.count(name, 0));
                unmade.insert(plugin.components.parser(self.settings)?)
            }
        };
        let (place, slot) = loop {
            match self.reader.next(parser)? {
                Step::Block(place, slot) => break (place, slot),
                Step::Close { slot, is_last } => {
                    if let Target::File(rows, _) = &mut *target.borrow_mut() {
                        rows.slots.enter(0, slot);
                        rows.slots.close(is_last)?;
                    }
                }
                Step::End => {
                    self.span = Some((u32::MAX, monitor.span(self.lane, Phase::Map, "clean up".to_owned())));
                    return self.mapper.enter(None).map(|()| Maybe::None);
                }
            }
        };
        self.mapper.enter(Some(slot))?;
        if self.span.as_ref().is_none_or(|(split, _)| *split != slot.split) {
            let label = format!("split {}: {:.200}", place.split, place.file.name());
            self.span = Some((slot.split, monitor.span(self.lane, Phase::Map, label)));
        }
        // Each range of a file is opened anew, but only its first starts before any line end.
        let continues_file = self.place.as_ref().is_some_and(|last| {
            Arc::ptr_eq(&last.file, &place.file)
                || (last.file.path == place.file.path && last.offset < place.offset)
        });
        if !continues_file {
            self.records_in_file = 0;
        }
        position.record.store(0, Relaxed);
        *position.block.lock().unwrap() = Some(place.clone());
        let place = &*self.place.insert(place);

        let block = self.reader.block.bytes();
        let parsed = parser.parse(block.into())?;
        for reject in parsed.rejects.get() {
            position.record.store(reject.row.offset(), Relaxed);
            let [row, reason] =
                [reject.row, reject.reason].map(|span| parsed.resolve(block, span).unwrap_or_default());
            rejects.add(
                &position.get().context("a block has a place")?,
                row,
                &String::from_utf8_lossy(reason),
            )?;
        }
        let records = parsed.records.get().len() as u64;
        monitor.count("input.records", records);
        monitor.count("input.bytes", block.len() as u64);
        if parsed.blank_rows > 0 {
            monitor.count("input.blank.rows", parsed.blank_rows);
        }
        let first_record =
            (plugin.components.logic.shape == Shape::Single).then_some(self.records_in_file).into();
        self.records_in_file += records;
        let file = FileInfo {
            path: place.file.path.as_str().into(),
            name: place.file.name().into(),
            input: place.file.input,
        };
        Ok(Maybe::Some(Batch {
            block: block.into(),
            parsed,
            file,
            offset: place.offset,
            first_record,
            position: &position.record,
        }))
    }
}

impl IsSink for Mapper<'_, '_> {
    fn entries(&mut self, entries: Slice<'_, u8>) -> Result<()> {
        let Target::Shuffle(writer) = &mut *self.target.borrow_mut() else { bail!("the job has no shuffle") };
        writer.push_entries(entries.get()).inspect_err(|_| self.is_placeless.set(true))
    }

    fn rows(&mut self, rows: Rows<'_>) -> Result<()> {
        let Target::File(writer, _) = &mut *self.target.borrow_mut() else { bail!("the job has a shuffle") };
        writer.write(rows).inspect_err(|_| self.is_placeless.set(true))
    }

    fn reject(&mut self, record: Slice<'_, u8>, reason: Text<'_>) -> Result<()> {
        self.rejects.add(
            &self.position.get().context("there is no current record")?,
            record.get(),
            reason.get(),
        )
    }

    fn count(&mut self, name: Text<'_>, amount: u64) -> Result<()> {
        self.plugin.job.monitor.count(name.get(), amount);
        Ok(())
    }
}
