//! The benchmark as data: `bench/jobs.toml` and `bench/rows.toml`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::shell;

pub const MYMR: &str = "mymr";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suite {
    /// Bash that comes before each script.
    pub prelude: String,
    pub variables: BTreeMap<String, String>,
    pub engines: BTreeMap<String, Engine>,
    /// Scripts by job and then by engine.
    jobs: BTreeMap<String, BTreeMap<String, String>>,
    pub sections: Vec<Section>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Engine {
    pub title: String,
    /// The PyPI package of an engine that `peer.py` runs.
    pub python: Option<String>,
    /// A script that prints the version.
    pub version: Option<String>,
    /// Runs only on request.
    #[serde(default)]
    pub slow: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    pub title: String,
    pub rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub name: String,
    pub title: String,
    pub job: String,
    input: String,
    #[serde(default)]
    more_inputs: Vec<String>,
    /// The output's file name, where its extension matters.
    pub output: Option<String>,
    pub peers: Vec<String>,
    /// The least ratio of the fastest peer's time to mymr's.
    #[serde(default = "twice")]
    pub goal: f64,
    /// Work that no engine can avoid. Coming close to its time also meets the goal.
    pub bound: Option<Bound>,
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// What must be running while the row is measured.
    pub service: Option<Service>,
    /// A script that runs once, before the first timing.
    pub prepare: Option<String>,
    /// A filter that each output passes through before it is compared.
    pub normalise: Option<String>,
    /// Whether a peer is charged for starting Python.
    #[serde(default)]
    pub with_start_up: bool,
    /// The row that does the same job on ten times the input.
    pub tenth_of: Option<String>,
    /// Whether the README's chart shows the row.
    #[serde(default)]
    pub headline: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    /// A `worker-server` whose data folder is that of `$OUTPUT`.
    Worker,
    /// An S3 server at `$AWS_ENDPOINT_URL`.
    S3,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bound {
    pub title: String,
    pub script: String,
}

pub fn scripts_folder() -> PathBuf {
    shell::workspace().join("xtask/bench")
}

impl Suite {
    pub fn load() -> Result<Suite> {
        let mut table = toml::Table::new();
        for name in ["jobs.toml", "rows.toml"] {
            let text = fs::read_to_string(scripts_folder().join(name))?;
            table.extend(text.parse::<toml::Table>().context(name)?);
        }
        Ok(table.try_into()?)
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.sections.iter().flat_map(|section| &section.rows)
    }

    pub fn script(&self, row: &Row, engine: &str) -> Result<&str> {
        let script = self.jobs.get(&row.job).and_then(|job| job.get(engine));
        Ok(script.with_context(|| format!("jobs.toml has no script for {} on {engine}", row.job))?)
    }
}

impl Row {
    /// The first one is `$INPUT`.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        [&self.input].into_iter().chain(&self.more_inputs)
    }

    pub fn engines(&self) -> impl Iterator<Item = &str> {
        self.peers.iter().map(String::as_str).chain([MYMR])
    }
}

fn twice() -> f64 {
    2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_a_row_is_defined() {
        let suite = Suite::load().unwrap();
        let count = |name: &str| suite.rows().filter(|row| row.name == name).count();
        for row in suite.rows() {
            assert_eq!(count(&row.name), 1, "{}", row.name);
            assert!(row.tenth_of.iter().all(|name| count(name) == 1), "{}", row.name);
            for engine in row.engines() {
                assert!(suite.engines.contains_key(engine), "{engine}");
                suite.script(row, engine).unwrap();
            }
        }
    }
}
