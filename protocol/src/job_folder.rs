//! The files of `task/jobs/ID/`, which the worker writes and the task process reads.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::JobConf;

#[derive(Clone, Debug)]
pub struct JobFolder(PathBuf);

/// What the worker decides about a job, as opposed to what the user asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The absolute folder that relative paths start from.
    pub base: PathBuf,
    /// Whether local paths must stay under `base`.
    pub confined: bool,
    /// The threads and bytes of memory granted to the job, after the conf's own settings.
    pub threads: usize,
    pub memory: u64,
}

impl JobFolder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        JobFolder(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Absent for a shipped plugin and for a Streaming job.
    pub fn plugin(&self) -> PathBuf {
        self.0.join("job.so")
    }

    pub fn conf(&self) -> PathBuf {
        self.0.join("job.conf")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("task.log")
    }

    /// Side files and unpacked archives, under their aliases.
    pub fn side_files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// Spills and scripts' working folders. The task process makes it and the worker removes it.
    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    /// Where `storage` records what it has staged, so that recovery can tell a commit from a failure.
    pub fn staging_record(&self) -> PathBuf {
        self.0.join("staged.json")
    }

    /// The bad rows that the job was allowed to pass over.
    pub fn rejects(&self) -> PathBuf {
        self.0.join("rejects.txt")
    }

    pub fn launch(&self) -> PathBuf {
        self.0.join("launch.json")
    }

    /// The conf with its secrets, while the job has not ended.
    pub fn read_conf(&self) -> Result<JobConf> {
        let path = self.conf();
        let read = || Ok::<_, anyhow::Error>(toml::from_str(&fs::read_to_string(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn read_launch(&self) -> Result<Launch> {
        let path = self.launch();
        let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}
