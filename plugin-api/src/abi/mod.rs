//! The C boundary between a plugin and the engine. Job authors never need this module.
//!
//! A plugin exports one [`Entry`]. All else is an object behind a table of C functions, freed by the side
//! that made it, and every call carries a batch. The plugin owns the loops: it pulls batches from a source
//! until there are none, and pushes its results into a sink.

mod batch;
pub mod entries;
mod ffi;
mod manifest;

pub use batch::{Batch, FieldEnd, FileInfo, Parsed, Reject, Span};
pub use ffi::{Maybe, Outcome, Slice, Text, guard};
pub use manifest::{InputFormatInfo, LogicInfo, Manifest, Shape};

pub use crate::runtime::table::{HUGE_PAGE, map_pages};
use crate::{Registry, Rows};
use ffi::interface;

/// Raised by any change to a `repr(C)` type, a table, or the meaning of [`entries`].
pub const VERSION: u32 = 2;

/// The exported symbol is this prefix and the crate's name, so that plugins can also be linked together.
pub const SYMBOL_PREFIX: &str = "mymr_plugin_";

/// The conf key under which the engine names the folder of side files.
pub const SIDE_FILES_KEY: &str = "job.side.files";

/// The conf key under which the engine names a folder, which may not exist yet, for scratch files.
pub const SCRATCH_KEY: &str = "job.scratch";

/// The conf key that lists the columns an input format should give, one per line.
pub const WANTED_COLUMNS_KEY: &str = "job.wanted.columns";

/// What a plugin exports. `version` stays first in every version.
#[repr(C)]
pub struct Entry {
    pub version: u32,
    /// Each thread opens its own object, so nothing in a plugin needs to be `Send` or `Sync`.
    pub open: extern "C" fn(Logger) -> Outcome<Plugin<'static>>,
}

/// Takes a plugin's log lines. Levels are those of the `log` crate, 1 for errors to 5 for traces.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Logger {
    pub max_level: usize,
    pub write: extern "C" fn(level: usize, line: Text<'_>),
}

/// What the engine has decided for one instance of a logic.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Task {
    /// An index into [`Manifest::logics`].
    pub logic: usize,
    pub partitions: usize,
    /// The most that a combine table may hold, growth included.
    pub table_bytes: usize,
}

interface! {
    /// A loaded plugin. Formats are indexed as in the manifest.
    Plugin: IsPlugin<'s> {
        /// A [`Manifest`] as JSON.
        fn manifest() -> Text<'s>;
        fn parser(format: usize, settings: &mut Settings<'_>) -> Parser<'static>;
        fn renderer(format: usize, settings: &mut Settings<'_>) -> Renderer<'static>;
        fn map(task: Task, settings: &mut Settings<'_>, source: &mut RecordSource<'_>, sink: &mut Sink<'_>) -> ();
        fn reduce(task: Task, settings: &mut Settings<'_>, source: &mut EntrySource<'_>, sink: &mut Sink<'_>) -> ();
        /// How much of an encoded key, which may be cut short, a range boundary can keep without cutting a group.
        fn boundary_length(logic: usize, key: Slice<'_, u8>) -> usize;
    }
}

interface! {
    /// An instance of an input format; see [`crate::InputFormat`].
    Parser: IsParser<'s> {
        fn start_file(head: Slice<'_, u8>, is_whole_file: bool) -> Maybe<usize>;
        fn complete_length(bytes: Slice<'_, u8>) -> usize;
        fn parse(block: Slice<'_, u8>) -> Parsed<'s>;
    }
}

interface! {
    /// An instance of an output format; see [`crate::OutputFormat`].
    Renderer: IsRenderer<'s> {
        fn header(rows: Rows<'_>) -> Slice<'s, u8>;
        fn render(rows: Rows<'_>) -> Slice<'s, u8>;
    }
}

interface! {
    /// What a component may ask while it sets up.
    Settings: IsSettings<'s> {
        fn get(key: Text<'_>) -> Maybe<Text<'s>>;
        /// Asks the input format for a column, and returns its position among a record's fields.
        fn want_column(name: Text<'_>) -> usize;
        /// The decoded text of a side file, or of all the files in a side folder.
        fn read_text(name: Text<'_>) -> Slice<'s, u8>;
    }
}

interface! {
    /// The input of a logic. Unless it combines, the sink has all of a batch's output before the next is asked for.
    RecordSource: IsRecordSource<'s> {
        fn next_batch() -> Maybe<Batch<'s>>;
    }
}

interface! {
    /// The input of a reducer: ranges of sorted [`entries`]. The sink has all of a range's rows before the
    /// next range is asked for.
    EntrySource: IsEntrySource<'s> {
        fn next_range() -> bool;
        /// Empty at the end of the range.
        fn next_entries() -> Slice<'s, u8>;
    }
}

interface! {
    /// Takes what a logic or a reducer produces.
    Sink: IsSink<'s> {
        fn entries(entries: Slice<'_, u8>) -> ();
        fn rows(rows: Rows<'_>) -> ();
        /// Reports the current record as a bad row. Fails when the job allows no more.
        fn reject(record: Slice<'_, u8>, reason: Text<'_>) -> ();
        fn count(name: Text<'_>, amount: u64) -> ();
    }
}

/// The body of a plugin's [`Entry::open`].
pub fn open(registry: fn() -> Registry, logger: Logger) -> Outcome<Plugin<'static>> {
    // A library has its own `log` globals. A plugin that is linked in shares the engine's, and this fails.
    if log::set_boxed_logger(Box::new(logger)).is_ok() {
        log::set_max_level(log::LevelFilter::iter().nth(logger.max_level).unwrap_or(log::LevelFilter::Trace));
    }
    ffi::note_panic_locations();
    guard(|| Ok(Plugin::new(registry())))
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() as usize <= self.max_level
    }

    fn log(&self, record: &log::Record<'_>) {
        (self.write)(record.level() as usize, record.args().to_string().as_str().into());
    }

    fn flush(&self) {}
}
