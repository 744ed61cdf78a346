//! The mymr command line, and [`Runner`], the library call that submits a job.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod cli;
mod crate_build;
mod endpoint;
mod paths;
mod runner;
mod scaffold;
mod shipment;
mod submission;
mod task_process;

pub use endpoint::Target;
pub use protocol::wire::Update;
pub use protocol::{JobConf, JobDetails, JobId, JobState, JobStatus, Phase, Progress, Report, keys};
pub use runner::{Runner, RunnerOptions};
pub use submission::Submission;
pub use task_process::act_as_task_process;
