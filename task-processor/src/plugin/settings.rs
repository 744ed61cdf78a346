//! Answers what components ask while they set up, and notes which conf keys nobody asked for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use plugin_api::Framing;
use plugin_api::abi::{self, IsSettings, LogicInfo, Maybe, Settings, Slice, Text};
use protocol::{JobConf, keys};

use crate::input::open::{self, Decoding};
use crate::input::{DEFAULT_MAX_RECORD, ReadOptions};
use crate::job::Job;

/// Offsets within a block have 31 bits.
const LARGEST_MAX_RECORD: u64 = 1 << 30;

/// The job's conf over its logic's presets.
pub struct Conf<'a> {
    job: &'a Job,
    values: JobConf,
    /// The keys that something has asked for.
    asked: Mutex<BTreeSet<String>>,
    declared: Vec<String>,
}

impl<'a> Conf<'a> {
    pub fn new(job: &'a Job, logic: &LogicInfo) -> Self {
        let presets = logic.presets.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut values: JobConf = presets.chain(job.conf.iter()).collect();
        values.set(abi::SIDE_FILES_KEY, job.folder.side_files().to_string_lossy());
        values.set(abi::SCRATCH_KEY, job.workspace.scratch().to_string_lossy());
        let declared = logic.options.iter().map(|(key, _)| key.clone()).collect();
        Conf {
            job,
            values,
            asked: Mutex::new(keys::CORE.iter().map(|&key| key.to_owned()).collect()),
            declared,
        }
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        self.ask(key).parse(key)
    }

    pub fn read_options(&self, framing: Framing) -> Result<ReadOptions> {
        let size = |key| self.ask(key).size(key);
        let max_record = size("input.max.record")?.unwrap_or(DEFAULT_MAX_RECORD as u64);
        ensure!((1..=LARGEST_MAX_RECORD).contains(&max_record), "input.max.record must be between 1 and 1G");
        let decoding =
            Decoding { accepts_binary: framing == Framing::WholeFile, ..self.decoding("input.encoding")? };
        Ok(ReadOptions {
            framing,
            decoding,
            max_record: max_record as usize,
            split_size: size("split.size")?,
        })
    }

    /// A job that failed may not have got as far as reading every key, so then only near misses are reported.
    pub fn warn_of_unread_keys(&self, has_finished: bool) {
        let asked = self.asked.lock().unwrap();
        for (key, _) in self.job.conf.iter().filter(|&(key, _)| !asked.contains(key)) {
            let known = asked.iter().chain(&self.declared).filter(|&known| known != key);
            let distances =
                known.map(|known| (strsim::damerau_levenshtein(&key.to_lowercase(), known), known));
            let (distance, nearest) = distances.min().expect("the core keys are known");
            if has_finished || distance <= 2 {
                self.job
                    .monitor
                    .warn(format!("nothing read the conf key `{key}`; the nearest known key is `{nearest}`"));
            }
        }
    }

    pub fn asked_keys(&self) -> Vec<String> {
        self.asked.lock().unwrap().iter().cloned().collect()
    }

    fn decoding(&self, key: &str) -> Result<Decoding> {
        let encoding = self.ask(key).get(key).map(|label| {
            let encoding = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
            encoding.with_context(|| {
                format!("{key}={label} is unknown; try gbk, big5, shift_jis, utf-16le or latin1")
            })
        });
        let replaces_malformed = self.parse("input.replace.malformed")?.unwrap_or(false);
        Ok(Decoding { encoding: encoding.transpose()?, replaces_malformed, accepts_binary: false })
    }

    pub fn ask(&self, key: &str) -> &JobConf {
        self.asked.lock().unwrap().insert(key.to_owned());
        &self.values
    }
}

/// The conf as one thread's logic and input format see it: with the columns that the logic wants.
pub struct TaskSettings<'a> {
    conf: &'a Conf<'a>,
    columns: RefCell<Vec<String>>,
    were_columns_read: Cell<bool>,
}

impl<'a> TaskSettings<'a> {
    pub fn new(conf: &'a Conf<'a>) -> Self {
        let listed =
            conf.ask("input.columns").get("input.columns").into_iter().flat_map(|list| list.split(','));
        let columns = listed.map(|name| name.trim().to_owned()).collect();
        TaskSettings { conf, columns: RefCell::new(columns), were_columns_read: Cell::new(false) }
    }

    pub fn lend(&self) -> Settings<'_> {
        Settings::new(Lent { task: self, columns: String::new(), text: Vec::new() })
    }

    /// A column that was asked for, if the input format never looked.
    pub fn ignored_column(&self) -> Option<String> {
        self.columns.borrow().first().filter(|_| !self.were_columns_read.get()).cloned()
    }
}

/// Owns what an answer lends.
struct Lent<'a> {
    task: &'a TaskSettings<'a>,
    columns: String,
    text: Vec<u8>,
}

impl IsSettings for Lent<'_> {
    fn get(&mut self, key: Text<'_>) -> Result<Maybe<Text<'_>>> {
        if key.get() == abi::WANTED_COLUMNS_KEY {
            self.task.were_columns_read.set(true);
            self.columns = self.task.columns.borrow().join("\n");
            return Ok(Maybe::Some(self.columns.as_str().into()));
        }
        Ok(self.task.conf.ask(key.get()).get(key.get()).map(Text::from).into())
    }

    fn want_column(&mut self, name: Text<'_>) -> Result<usize> {
        let (name, mut columns) = (name.get().trim(), self.task.columns.borrow_mut());
        ensure!(!name.is_empty() && !name.contains('\n'), "{name:?} cannot be a column's name");
        columns.push(name.to_owned());
        Ok(columns.len() - 1)
    }

    fn read_text(&mut self, name: Text<'_>) -> Result<Slice<'_, u8>> {
        let (name, folder) = (name.get(), self.task.conf.job.folder.side_files());
        // People often repeat the path that they gave to --file.
        let inside = Some(Path::new(name)).filter(|path| path.is_relative());
        let mut candidates = inside.into_iter().chain(Path::new(name).file_name().map(Path::new));
        let path = candidates.find_map(|candidate| Some(folder.join(candidate)).filter(|path| path.exists()));
        let path =
            path.with_context(|| format!("there is no side file `{name}`; ship it with --file {name}"))?;
        self.text.clear();
        let decoding = self.task.conf.decoding("side.encoding")?;
        append_text(&path, decoding, &mut self.text)
            .with_context(|| format!("cannot read the side file `{name}`"))?;
        // Decoded input is UTF-8, which other bytes could never match.
        let is_comparable =
            self.task.conf.values.get("input.encoding").is_none() || str::from_utf8(&self.text).is_ok();
        ensure!(
            is_comparable,
            "the side file `{name}` is not UTF-8; name its encoding, as in -D side.encoding=gbk"
        );
        Ok(self.text[..].into())
    }
}

fn append_text(path: &Path, decoding: Decoding, text: &mut Vec<u8>) -> Result<()> {
    if !path.is_dir() {
        let mut contents = Vec::new();
        open::unpack(Box::new(File::open(path)?), &path.to_string_lossy(), decoding, 1)?
            .read_to_end(&mut contents)?;
        text.extend_from_slice(contents.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&contents));
        return Ok(());
    }
    let names: BTreeSet<_> =
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
    for name in names.iter().filter(|name| !matches!(name.as_encoded_bytes(), [b'.' | b'_', ..])) {
        append_text(&path.join(name), decoding, text)?;
        text.extend(text.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
    }
    Ok(())
}
