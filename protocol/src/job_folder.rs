//! The files of `task/jobs/ID/`, which the worker writes and the task process reads.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{JobConf, codec};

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

/// What a job needs to run and nobody may be shown.
#[derive(Serialize, Deserialize)]
pub struct Secrets {
    pub conf: JobConf,
    /// `None` leaves the job with the worker's environment.
    pub environment: Option<Vec<(OsString, OsString)>>,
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

    /// Locked for as long as any process of the task lives. It holds the id of the one to signal.
    pub fn task_lock(&self) -> PathBuf {
        self.0.join("task.lock")
    }

    /// The owner-only file of [`Secrets`], which the worker removes when the job ends.
    pub fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    /// The conf with its secrets while the job has not ended, and with them masked afterwards.
    pub fn read_conf(&self) -> Result<JobConf> {
        match self.read_secrets()? {
            Some(secrets) => Ok(secrets.conf),
            None => JobConf::read(&self.conf()),
        }
    }

    pub fn read_secrets(&self) -> Result<Option<Secrets>> {
        let path = self.secrets();
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => codec::read_frame(&mut &*bytes?),
        }
        .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn read_launch(&self) -> Result<Launch> {
        let path = self.launch();
        let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}
