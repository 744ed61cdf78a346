//! `state.json`: all that a worker needs to take over a job from a dead one.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use protocol::wire::SideFile;
use protocol::{JobFolder, JobStatus, Report};
use serde::{Deserialize, Serialize};

/// Changes whenever a stored job means something else.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    /// `worker-server`, whose interrupted jobs run again.
    Server,
    /// A worker inside a client, whose jobs end with it.
    Embedded,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub owner: Owner,
    pub status: JobStatus,
    pub base: PathBuf,
    pub confined: bool,
    pub side_files: Vec<SideFile>,
    /// How often a worker has died while this job ran.
    pub crashes: u32,
}

impl Record {
    pub fn path(folder: &JobFolder) -> PathBuf {
        folder.path().join("state.json")
    }

    pub fn read(folder: &JobFolder) -> Result<Record> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = Record::path(folder);
        let read = || {
            let bytes = fs::read(&path)?;
            let Header { format } = serde_json::from_slice(&bytes)?;
            ensure!(format == FORMAT, "it has format {format}, and this release reads format {FORMAT}");
            Ok(serde_json::from_slice(&bytes)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&self, folder: &JobFolder) -> Result<()> {
        replace_json(&Record::path(folder), self)
    }
}

/// The report is a file of its own, so that listing jobs does not parse timelines.
pub fn write_report(folder: &JobFolder, report: &Report) -> Result<()> {
    replace_json(&folder.path().join("report.json"), report)
}

pub fn read_report(folder: &JobFolder) -> Option<Report> {
    serde_json::from_slice(&fs::read(folder.path().join("report.json")).ok()?).ok()
}

/// Readers see the old content or the new. Only the job's owner writes, so one draft name is enough.
pub fn replace_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, serde_json::to_vec(value)?)
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Seconds since 1970.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
