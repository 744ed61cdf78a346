//! The job conf: a flat map of strings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::keys;

/// The settings of one job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobConf(BTreeMap<String, String>);

/// What a conf asks of the worker. `None` leaves the choice to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    pub threads: Option<usize>,
    pub memory: Option<u64>,
    pub time_limit: Option<Duration>,
}

impl JobConf {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    /// Keys and values in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// A list is one item per line, so that a path may hold commas and spaces.
    pub fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).into_iter().flat_map(str::lines).filter(|item| !item.is_empty()).collect()
    }

    pub fn set_list(&mut self, key: &str, items: &[impl AsRef<str>]) {
        self.set(key, items.iter().map(AsRef::as_ref).collect::<Vec<_>>().join("\n"));
    }

    /// The value as a number, boolean or other type. The error names the key.
    pub fn parse<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.trim().parse().map_err(|error| anyhow!("{key}={text}: {error}"));
        self.get(key).map(parse).transpose()
    }

    /// The value as a size in bytes; see [`parse_size`].
    pub fn size(&self, key: &str) -> Result<Option<u64>> {
        self.get(key).map(|text| parse_size(text).with_context(|| key.to_owned())).transpose()
    }

    pub fn resources(&self) -> Result<Resources> {
        let threads = self.parse(keys::THREADS)?;
        ensure!(threads != Some(0), "{} must be at least 1", keys::THREADS);
        let time_limit = self.get(keys::TIME_LIMIT).map(|text| {
            let limit =
                text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            let limit = limit.filter(|limit| !limit.is_zero());
            limit.with_context(|| {
                format!("{}={text}: it must be a number of seconds above 0", keys::TIME_LIMIT)
            })
        });
        Ok(Resources { threads, memory: self.size(keys::MEMORY)?, time_limit: time_limit.transpose()? })
    }

    pub fn reads_stdin(&self) -> bool {
        self.list(keys::INPUT).contains(&keys::STANDARD_STREAM)
    }

    pub fn writes_stdout(&self) -> bool {
        self.get(keys::OUTPUT) == Some(keys::STANDARD_STREAM)
    }

    /// Such a job cannot be detached or run again.
    pub fn needs_client(&self) -> bool {
        self.reads_stdin() || self.writes_stdout()
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for JobConf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        JobConf(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

/// Reads `4096`, `256M`, `1.5 GB` or `2GiB`. Units are powers of 1024, as in Hadoop and coreutils.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|&u| u == unit.trim_end_matches(['i', 'b']));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024f64.powi(power as i32)) as u64),
        _ => Err(anyhow!("`{text}` is not a size; write it like 512K, 256M or 2G")),
    }
}
