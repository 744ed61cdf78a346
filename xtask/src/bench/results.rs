//! What was measured, as it is stored, and how a row's measurements compare with its goal.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::suite::{MYMR, Row};

/// How much longer than its bound a row may take.
const BOUND_SLACK: f64 = 1.2;

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub processor: String,
    pub cores: usize,
    /// By engine.
    pub versions: BTreeMap<String, String>,
    pub rows: BTreeMap<String, RowResult>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RowResult {
    pub input_bytes: u64,
    /// Of the output, on which every engine below agreed.
    pub checksum: String,
    pub engines: BTreeMap<String, Timing>,
    pub bound_seconds: Option<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Timing {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// The resident size of the largest process.
    pub peak_bytes: u64,
    /// The number of runs of which this one is the median.
    pub runs: usize,
}

pub struct Verdict<'a> {
    pub mymr: Timing,
    pub peer: &'a str,
    pub peer_timing: Timing,
    pub ratio: f64,
    pub met: bool,
}

impl Results {
    /// A missing file holds no results.
    pub fn load(path: &Path) -> Result<Results> {
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Results::default()),
            bytes => {
                serde_json::from_slice(&bytes?).with_context(|| format!("cannot read {}", path.display()))
            }
        }
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl RowResult {
    /// The row's peers that were measured, fastest first.
    pub fn peers<'a>(&self, row: &'a Row) -> Vec<(&'a str, Timing)> {
        let measured = |peer: &'a String| Some((peer.as_str(), *self.engines.get(peer)?));
        let mut peers: Vec<_> = row.peers.iter().filter_map(measured).collect();
        peers.sort_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds));
        peers
    }

    /// `None` until both mymr and a peer are measured.
    pub fn verdict<'a>(&self, row: &'a Row) -> Option<Verdict<'a>> {
        let mymr = *self.engines.get(MYMR)?;
        let (peer, peer_timing) = *self.peers(row).first()?;
        let ratio = peer_timing.seconds / mymr.seconds;
        // A peer that beats the bound has shown that the work costs less.
        let bound = self.bound_seconds.map(|bound| bound.min(peer_timing.seconds));
        let near_bound = bound.is_some_and(|bound| mymr.seconds <= bound * BOUND_SLACK);
        Some(Verdict { mymr, peer, peer_timing, ratio, met: ratio >= row.goal || near_bound })
    }
}

impl Timing {
    /// Of an even number of runs, the slower of the middle two.
    pub fn median(runs: &[Timing]) -> Timing {
        let mut sorted = runs.to_vec();
        sorted.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let peak_bytes = runs.iter().map(|run| run.peak_bytes).max().unwrap_or(0);
        Timing { peak_bytes, runs: runs.len(), ..sorted[runs.len() / 2] }
    }

    /// The share of the CPU time during which only one core worked, taking one or all to be busy at any moment.
    /// `None` on one core, and for a run too short for the kernel's CPU clock.
    pub fn serial_share(&self, cores: usize) -> Option<f64> {
        let cores = cores as f64;
        let serial_seconds = (cores * self.seconds - self.cpu_seconds) / (cores - 1.0);
        (cores > 1.0 && self.cpu_seconds >= 0.1).then(|| (serial_seconds / self.cpu_seconds).clamp(0.0, 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(seconds: f64) -> Timing {
        Timing { seconds, cpu_seconds: 4.0, peak_bytes: 0, runs: 1 }
    }

    #[test]
    fn a_row_is_judged_by_its_fastest_peer_or_its_bound() {
        let row: Row = toml::from_str("name=''\ntitle=''\njob=''\ninput=''\npeers=['slow', 'fast']").unwrap();
        let engines = [(MYMR, 1.0), ("slow", 9.0), ("fast", 1.5), ("dropped", 0.1)];
        let engines = engines.map(|(name, seconds)| (name.to_owned(), timing(seconds))).into();
        let mut result = RowResult { engines, bound_seconds: Some(0.8), ..RowResult::default() };
        let verdict = result.verdict(&row).unwrap();
        assert_eq!((verdict.peer, verdict.ratio, verdict.met), ("fast", 1.5, false));
        result.bound_seconds = Some(0.9);
        assert!(result.verdict(&row).unwrap().met);
        result.engines.insert("fast".to_owned(), timing(0.5));
        assert!(!result.verdict(&row).unwrap().met);
    }

    #[test]
    fn one_second_alone_of_four_is_a_quarter_serial() {
        assert_eq!(timing(2.5).serial_share(2), Some(0.25));
    }
}
