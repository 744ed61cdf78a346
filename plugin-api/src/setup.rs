//! A component's view of the job conf and the side files.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};

use crate::abi::{SIDE_FILES_KEY, Settings, WANTED_COLUMNS_KEY};
use crate::{Column, Normalizer, WordSet, scan};

pub(crate) const INPUTS_KEY: &str = "input.path";

/// What a logic, reducer or format can ask for in its `set_up`.
///
/// The engine notes which keys are asked for, and tells the user about a `-D` key that nothing read.
pub struct Setup<'a, 'b>(pub(crate) &'a mut Settings<'b>);

impl Setup<'_, '_> {
    /// A conf value as a string, number, boolean or any other `FromStr` type. The error names the key.
    pub fn get<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        let Some(text) = self.0.get(key.into())?.get() else { return Ok(None) };
        // Text is taken as it is. A type that refuses it gets a second try, for ` 5` and `True`.
        let trimmed = text.trim();
        let tidied =
            ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(trimmed)).unwrap_or(trimmed);
        let parsed = text.parse().or_else(|error: T::Err| tidied.parse().map_err(|_| error));
        parsed.map(Some).map_err(|error| anyhow!("{key}={}: {error}", text.get()))
    }

    /// A conf value that the job cannot do without.
    pub fn require<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<T> {
        self.get(key)?.with_context(|| format!("this job needs a setting: add -D {key}=VALUE"))
    }

    /// A boolean conf value that is false unless set.
    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// How many `--input`s the job has.
    pub fn input_count(&mut self) -> Result<usize> {
        Ok(self.require::<String>(INPUTS_KEY)?.lines().count())
    }

    /// Asks the input format for a column, by name or by position from 1. Read it with
    /// [`Record::get`](crate::Record::get). Once a logic asks for any, records hold only those asked for.
    pub fn column(&mut self, name: &str) -> Result<Column> {
        self.0.want_column(name.into()).map(Column)
    }

    /// For an input format: the columns that each record should have as its fields, in this order. Empty
    /// when it should have all.
    pub fn wanted_columns(&mut self) -> Result<Vec<String>> {
        Ok(self.get::<String>(WANTED_COLUMNS_KEY)?.unwrap_or_default().lines().map(String::from).collect())
    }

    /// Where a `--file` or an unpacked `--archive` is, by its alias or base name.
    pub fn side_file(&mut self, name: &str) -> Result<PathBuf> {
        let path = Path::new(&self.require::<String>(SIDE_FILES_KEY)?).join(name);
        anyhow::ensure!(path.exists(), "there is no side file `{name}`; ship it with --file {name}");
        Ok(path)
    }

    /// The words of the side file or folder that the conf key `key` names, if it is set. They pass through
    /// `normalizer`, so that they match the words of the input.
    pub fn word_list(&mut self, key: &str, normalizer: &mut Normalizer) -> Result<Option<WordSet>> {
        let Some(name) = self.get::<String>(key)? else { return Ok(None) };
        let text = self.read_text(&name).with_context(|| key.to_owned())?;
        Ok(Some(scan::words(normalizer.apply(&text)).map(Vec::from).collect()))
    }

    /// The text of a side file, or of every file in a side folder, decompressed and decoded.
    pub fn read_text(&mut self, name: &str) -> Result<Vec<u8>> {
        Ok(self.0.read_text(name.into())?.get().to_vec())
    }
}
