//! What a task process tells whoever started it.
//!
//! Events are [`crate::codec`] frames on its standard output. Its standard error is the job's log, line by
//! line, and its standard input is the job's `-` input.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Totals by name. The engine's are `input.records`, `input.bytes`, `output.records`, `output.bytes`,
/// `memory.peak` and others under `input.`, `map.`, `spill.` and `reduce.`; a job's own start with `user.`.
pub type Counters = BTreeMap<String, u64>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// Sent a few times a second.
    Progress(Progress),
    /// The next bytes of a job whose output is `-`.
    Output(bstr::BString),
    /// The last event of a task that neither crashed nor was killed.
    Finished(Report),
    /// Sent from a signal handler: where the plugin was reading when the process crashed.
    CrashedAt(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Plan,
    Map,
    Merge,
    Reduce,
    Commit,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Phase,
    /// Bytes of this phase that are done.
    pub done: u64,
    /// Zero when unknown.
    pub total: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Why the job failed; `None` exactly when the output is committed.
    pub failure: Option<String>,
    /// The absolute path or URL of the output.
    pub output: String,
    pub counters: Counters,
    /// Things that the user should see under the summary: unread conf keys, skew, rejected rows.
    pub warnings: Vec<String>,
    /// Seconds per phase, in order.
    pub phases: Vec<(Phase, f64)>,
    /// At most a few thousand spans; neighbours in a lane are joined beyond that.
    pub timeline: Vec<TaskSpan>,
    /// Shuffled bytes of each partition.
    pub partition_bytes: Vec<u64>,
    /// The keys with the most shuffled bytes, heaviest first.
    pub heavy_keys: Vec<(String, u64)>,
}

/// A stretch of work by one thread or process, in seconds from the job's start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSpan {
    pub lane: u32,
    pub phase: Phase,
    pub label: String,
    pub start: f64,
    pub end: f64,
}
