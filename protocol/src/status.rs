//! What a worker tells about its jobs.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{JobConf, Progress, Report};

/// Counts up from 1 in each task directory.
pub type JobId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    /// Stored by `jobconf`, and waiting for `job2run`.
    Submitted,
    Queued,
    Running,
    /// The output is committed.
    Succeeded,
    Failed,
    Cancelled,
}

/// One row of the job list. Times are seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub name: String,
    pub state: JobState,
    pub submitted: f64,
    pub started: Option<f64>,
    pub ended: Option<f64>,
    /// Set while the job runs.
    pub progress: Option<Progress>,
    /// The absolute path of `task.log` on the worker's machine.
    pub log: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDetails {
    pub status: JobStatus,
    /// With its secrets masked.
    pub conf: JobConf,
    /// Set once the job has ended, in whatever way.
    pub report: Option<Report>,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, JobState::Succeeded | JobState::Failed | JobState::Cancelled)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}
