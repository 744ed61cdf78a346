//! Runs a job on strings, inside a plain `#[test]`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use crate::abi::{
    self, Batch, EntrySource, FileInfo, IsEntrySource, IsPlugin, IsRecordSource, IsSettings, IsSink, Maybe,
    Parser, RecordSource, Renderer, Settings, Shape, Sink, Slice, Task, Text, entries,
};
use crate::{Framing, Registry, Rows, formats};

/// A job on a few strings, run in this thread with one partition. See the [crate] page for an example.
pub struct TestJob {
    plugin: fn() -> Registry,
    logic: Option<String>,
    conf: BTreeMap<String, String>,
    inputs: Vec<(String, Vec<u8>)>,
    side_files: BTreeMap<String, Vec<u8>>,
}

impl TestJob {
    /// `plugin` is the function that [`plugin!`](crate::plugin) defines.
    pub fn new(plugin: fn() -> Registry) -> Self {
        TestJob {
            plugin,
            logic: None,
            conf: BTreeMap::new(),
            inputs: Vec::new(),
            side_files: BTreeMap::new(),
        }
    }

    /// Picks a logic other than the default one.
    pub fn logic(mut self, name: &str) -> Self {
        self.logic = Some(name.to_owned());
        self
    }

    /// Sets a conf key, as `-D` does. `input.format.class` and `output.format.class` pick the formats.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.conf.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Adds an `--input` of one file, named `input.txt`.
    pub fn input(self, contents: impl AsRef<[u8]>) -> Self {
        self.named_input("input.txt", contents)
    }

    /// Adds an `--input` of one file.
    pub fn named_input(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.inputs.push((name.to_owned(), contents.as_ref().to_vec()));
        self
    }

    /// Adds a side file for [`Setup::read_text`](crate::Setup::read_text).
    pub fn side_file(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.side_files.insert(name.to_owned(), contents.as_ref().to_vec());
        self
    }

    /// Returns the output. Any bad row is an error.
    pub fn run(mut self) -> Result<String> {
        let plugin = self.plugin;
        let components = || plugin().with_formats_of(formats::built_in());
        let mut registry = components();
        let manifest = registry.describe()?;
        let task =
            Task { logic: manifest.find_logic(self.logic.as_deref())?, partitions: 1, table_bytes: 1 << 20 };
        let logic = &manifest.logics[task.logic];
        self.conf = logic.presets.clone().into_iter().chain(self.conf).collect();

        let names: Vec<&str> = self.inputs.iter().map(|(name, _)| name.as_str()).collect();
        self.conf.insert(crate::setup::INPUTS_KEY.to_owned(), names.join("\n"));

        let name = self.conf.get(formats::INPUT_KEY).map_or(formats::DEFAULT_INPUT, String::as_str);
        let input = manifest.input_formats.iter().position(|format| format.name == name);
        let input = input.with_context(|| format!("there is no input format `{name}`"))?;
        let name = self.conf.get(formats::OUTPUT_KEY).map_or(formats::DEFAULT_OUTPUT, String::as_str);
        let output = manifest.output_formats.iter().position(|format| format == name);
        let output = output.with_context(|| format!("there is no output format `{name}`"))?;

        let (columns, results) = (RefCell::default(), RefCell::new(Results::default()));
        let settings = || Settings::new(TestSettings { job: &self, columns: &columns, lent: String::new() });
        let mut sink =
            Sink::new(Collector { renderer: registry.renderer(output, &mut settings())?, results: &results });
        let make_parser = || components().parser(input, &mut settings());
        let mut source = RecordSource::new(Files {
            job: &self,
            next: 0,
            make_parser: &make_parser,
            parser: None,
            has_header: manifest.input_formats[input].framing == Framing::Scanned,
            is_single: logic.shape == Shape::Single,
            position: AtomicU32::new(0),
        });
        registry.map(task, &mut settings(), &mut source, &mut sink)?;
        if let Shape::Shuffle { .. } = logic.shape {
            let mut sorted = Vec::new();
            results
                .borrow()
                .shuffled
                .iter()
                .for_each(|(key, payload)| entries::push(&mut sorted, key, payload));
            let mut source = EntrySource::new(OneRange { entries: &sorted, is_open: false });
            registry.reduce(task, &mut settings(), &mut source, &mut sink)?;
        }
        Ok(String::from_utf8(results.take().output)?)
    }
}

struct TestSettings<'a> {
    job: &'a TestJob,
    columns: &'a RefCell<Vec<String>>,
    lent: String,
}

impl IsSettings for TestSettings<'_> {
    fn get(&mut self, key: Text<'_>) -> Result<Maybe<Text<'_>>> {
        if key.get() == abi::WANTED_COLUMNS_KEY {
            self.lent = self.columns.borrow().join("\n");
            return Ok(Maybe::Some(self.lent.as_str().into()));
        }
        Ok(self.job.conf.get(key.get()).map(|value| value.as_str().into()).into())
    }

    fn want_column(&mut self, name: Text<'_>) -> Result<usize> {
        self.columns.borrow_mut().push(name.get().to_owned());
        Ok(self.columns.borrow().len() - 1)
    }

    fn read_text(&mut self, name: Text<'_>) -> Result<Slice<'_, u8>> {
        let text = self.job.side_files.get(name.get());
        Ok(text.with_context(|| format!("there is no side file `{}`", name.get()))?[..].into())
    }
}

struct Files<'a> {
    job: &'a TestJob,
    next: usize,
    /// Called late, because the logic asks for its columns first.
    make_parser: &'a dyn Fn() -> Result<Parser<'static>>,
    parser: Option<Parser<'static>>,
    has_header: bool,
    is_single: bool,
    position: AtomicU32,
}

impl IsRecordSource for Files<'_> {
    fn next_batch(&mut self) -> Result<Maybe<Batch<'_>>> {
        let Some((name, contents)) = self.job.inputs.get(self.next) else { return Ok(Maybe::None) };
        let file = FileInfo { path: name.as_str().into(), name: name.as_str().into(), input: self.next };
        self.next += 1;
        let parser = self.parser.insert((self.make_parser)()?);
        let header = if self.has_header { parser.start_file(contents[..].into(), true)?.get() } else { None };
        let block = &contents[header.unwrap_or(0)..];
        let parsed = parser.parse(block.into())?;
        if let Some(reject) = parsed.rejects.get().first() {
            bail!("{name}: {}", parsed.resolve(block, reject.reason).unwrap_or_default().as_bstr());
        }
        let (offset, first_record) = (header.unwrap_or(0) as u64, self.is_single.then_some(0).into());
        Ok(Maybe::Some(Batch {
            block: block.into(),
            parsed,
            file,
            offset,
            first_record,
            position: &self.position,
        }))
    }
}

struct OneRange<'a> {
    entries: &'a [u8],
    is_open: bool,
}

impl IsEntrySource for OneRange<'_> {
    fn next_range(&mut self) -> Result<bool> {
        Ok(!std::mem::replace(&mut self.is_open, true))
    }

    fn next_entries(&mut self) -> Result<Slice<'_, u8>> {
        Ok(std::mem::take(&mut self.entries).into())
    }
}

#[derive(Default)]
struct Results {
    shuffled: BTreeMap<Vec<u8>, Vec<u8>>,
    output: Vec<u8>,
}

struct Collector<'a> {
    renderer: Renderer<'static>,
    results: &'a RefCell<Results>,
}

impl IsSink for Collector<'_> {
    fn entries(&mut self, batch: Slice<'_, u8>) -> Result<()> {
        for (key, payload) in entries::iter(batch.get()) {
            self.results.borrow_mut().shuffled.entry(key.to_vec()).or_default().extend_from_slice(payload);
        }
        Ok(())
    }

    fn rows(&mut self, rows: Rows<'_>) -> Result<()> {
        let output = &mut self.results.borrow_mut().output;
        if output.is_empty() {
            output.extend_from_slice(self.renderer.header(rows)?.get());
        }
        output.extend_from_slice(self.renderer.render(rows)?.get());
        Ok(())
    }

    fn reject(&mut self, record: Slice<'_, u8>, reason: Text<'_>) -> Result<()> {
        bail!("{:?}: {}", record.get().as_bstr(), reason.get())
    }

    fn count(&mut self, _: Text<'_>, _: u64) -> Result<()> {
        Ok(())
    }
}

/// Property tests see the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
