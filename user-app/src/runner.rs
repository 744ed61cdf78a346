//! The client's view of a worker.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use protocol::wire::{Cancel, Describe, List, Request, Tail, Update};
use protocol::{Connection, JobConf, JobDetails, JobId, JobStatus, Report};

use crate::endpoint::Endpoint;
use crate::submission::{Submission, receive_updates};
use crate::{Target, shipment};

/// Submits jobs to one worker and asks about them. Clones share the worker, and any thread may use one.
///
/// Its `Display` form says which worker that is.
///
/// ```standalone_crate
/// use user_app::{JobConf, Runner, keys};
///
/// fn main() -> anyhow::Result<()> {
///     user_app::act_as_task_process();
/// #   let folder = tempfile::tempdir()?;
/// #   std::env::set_current_dir(&folder)?;
///     std::fs::write("fruit.txt", "pear fig pear")?;
///
///     let report = Runner::local()?.run(&JobConf::from_iter([
///         (keys::PLUGIN, "wordcount"),
///         (keys::INPUT, "fruit.txt"),
///         (keys::OUTPUT, "counts.txt"),
///     ]))?;
///
///     assert_eq!(report.counters["output.records"], 2);
///     assert_eq!(std::fs::read_to_string("counts.txt")?, "fig\t1\npear\t2\n");
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Runner(Arc<Shared>);

/// Which worker a [`Runner`] uses. The default is what `user-app` does with no flags.
#[derive(Clone, Debug, Default)]
pub struct RunnerOptions {
    /// Where jobs run. The `worker.host` and `worker.port` keys of a conf do not change it.
    pub target: Target,
    /// The access file; by default `mymr/access.toml` in the user's config folder.
    pub access: Option<PathBuf>,
    /// The task directory of an embedded worker; by default `$MYMR_TASK_DIR`, or else `task`.
    pub task_dir: Option<PathBuf>,
}

struct Shared {
    /// The connection that found the worker, kept to save the first request a handshake.
    spare: Mutex<Option<Connection>>,
    endpoint: Endpoint,
}

impl Runner {
    /// Fails if a worker that was asked for by name cannot be reached or refuses the access file.
    pub fn new(options: RunnerOptions) -> Result<Runner> {
        let (endpoint, spare) = Endpoint::open(options)?;
        Ok(Runner(Arc::new(Shared { endpoint, spare: Mutex::new(spare) })))
    }

    /// A runner with a worker inside this process.
    pub fn local() -> Result<Runner> {
        Runner::new(RunnerOptions { target: Target::Local, ..RunnerOptions::default() })
    }

    /// Runs a job to its end. `Ok` means that the output is committed, so the next job can read it.
    ///
    /// A `-` input or output is this process's own.
    pub fn run(&self, conf: &JobConf) -> Result<Report> {
        let JobDetails { status, report, .. } =
            self.submit(conf)?.run(io::stdin(), |update| match update {
                Update::Output(bytes) => Ok(io::stdout().write_all(&bytes)?),
                _ => Ok(()),
            })?;
        let report = report.context("the worker sent no report")?;
        if let Some(cause) = report.failure {
            bail!("job {} {}: {cause} (log: {})", status.id, status.state, status.log.display());
        }
        Ok(report)
    }

    /// Builds the plugin if it is a crate, ships it and the side files, and stores the job without starting it.
    pub fn submit(&self, conf: &JobConf) -> Result<Submission> {
        shipment::submit(self, conf)
    }

    /// The jobs in the worker's task directory, oldest first.
    pub fn jobs(&self) -> Result<Vec<JobStatus>> {
        self.call(&List)
    }

    /// A job's state, its conf with secrets masked, and its report once it has ended.
    pub fn job(&self, id: JobId) -> Result<JobDetails> {
        self.call(&Describe(id))
    }

    /// A job's log so far, or only its `last_bytes`.
    pub fn log(&self, id: JobId, last_bytes: Option<u64>) -> Result<Vec<u8>> {
        let mut log = Vec::new();
        self.tail(&Tail { id, follow: false, last_bytes }, |update| {
            if let Update::Log(bytes) = update {
                log.extend_from_slice(&bytes);
            }
            Ok(())
        })?;
        Ok(log)
    }

    /// Passes a job's log, from its start, and its progress to `observe` until the job ends. An error from
    /// `observe` stops the following and not the job.
    pub fn follow(&self, id: JobId, observe: impl FnMut(Update) -> Result<()>) -> Result<JobDetails> {
        self.tail(&Tail { id, follow: true, last_bytes: None }, observe)
    }

    /// Returns once the job's processes and scratch files are gone. A job that has ended stays as it is.
    pub fn cancel(&self, id: JobId) -> Result<JobDetails> {
        self.call(&Cancel(id))
    }

    /// Whether paths name files under a worker's data folder instead of this process's own.
    pub fn is_remote(&self) -> bool {
        matches!(self.0.endpoint, Endpoint::Remote(_))
    }

    /// Whether the worker lives inside this process.
    pub fn is_embedded(&self) -> bool {
        matches!(self.0.endpoint, Endpoint::Embedded(_))
    }

    /// The task directory of an embedded worker.
    pub(crate) fn task_dir(&self) -> Option<&Path> {
        match &self.0.endpoint {
            Endpoint::Embedded(worker) => Some(worker.task_dir()),
            Endpoint::Nearby(_) | Endpoint::Remote(_) => None,
        }
    }

    /// A connection that is ready for a request.
    pub(crate) fn connect(&self) -> Result<Connection> {
        let spare = self.0.spare.lock().unwrap().take();
        // The worker may have been restarted since the spare was made.
        spare.filter(|spare| spare.receiver.is_quiet()).map_or_else(|| self.0.endpoint.connect(), Ok)
    }

    pub(crate) fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        self.connect()?.call(request)
    }

    pub(crate) fn tail(
        &self,
        request: &Tail,
        observe: impl FnMut(Update) -> Result<()>,
    ) -> Result<JobDetails> {
        let mut connection = self.connect()?;
        connection.call(request)?;
        receive_updates(&mut connection.receiver, observe)
    }
}

impl fmt::Display for Runner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.endpoint.fmt(formatter)
    }
}
