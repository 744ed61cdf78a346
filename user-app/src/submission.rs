//! A job between `jobconf` and its end.

use std::io::Read;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use protocol::wire::{Run, Update};
use protocol::{Connection, JobDetails, JobId, Receiver, is_disconnect};

use crate::Runner;

/// A job that the worker has stored and not yet started. Dropping it cancels the job.
///
/// ```standalone_crate
/// use user_app::{JobConf, JobState, Runner, Update, keys};
///
/// fn main() -> anyhow::Result<()> {
///     user_app::act_as_task_process();
/// #   let folder = tempfile::tempdir()?;
/// #   std::env::set_current_dir(&folder)?;
///     let conf = JobConf::from_iter([(keys::PLUGIN, "wordcount"), (keys::INPUT, "-"), (keys::OUTPUT, "-")]);
///
///     let mut counts = Vec::new();
///     let job = Runner::local()?.submit(&conf)?.run("pear fig pear".as_bytes(), |update| {
///         if let Update::Output(bytes) = update {
///             counts.extend_from_slice(&bytes);
///         }
///         Ok(())
///     })?;
///
///     assert_eq!(job.status.state, JobState::Succeeded);
///     assert_eq!(counts, b"fig\t1\npear\t2\n");
///     Ok(())
/// }
/// ```
#[must_use = "the job starts only with `run` or `detach`"]
pub struct Submission {
    pub(crate) id: JobId,
    pub(crate) reads_stdin: bool,
    pub(crate) connection: Connection,
    pub(crate) runner: Runner,
}

impl Submission {
    /// The id that the worker gave the job.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Starts the job and waits for its end. A job that fails is still `Ok`: see the state and the report.
    ///
    /// `input` is read, on a thread of its own, only if the job has a `-` input. `observe` gets the progress,
    /// the log and a `-` output. If it fails or the connection is lost, the job goes on unless it uses `-`.
    pub fn run(
        mut self,
        input: impl Read + Send + 'static,
        observe: impl FnMut(Update) -> Result<()>,
    ) -> Result<JobDetails> {
        self.start(false)?;
        let Connection { mut receiver, mut sender } = self.connection;
        if self.reads_stdin {
            // Not joined, since a terminal may never deliver the end. Its errors come back as the job's.
            thread::spawn(move || sender.send_stream(input));
        }
        let result = receive_updates(&mut receiver, observe);
        receiver.hang_up();
        result
    }

    /// Starts the job and leaves it to the worker, which has it safely on disk when this returns.
    pub fn detach(mut self) -> Result<JobId> {
        ensure!(!self.runner.is_embedded(), "a detached job needs a running worker-server");
        self.start(true)?;
        Ok(self.id)
    }

    fn start(&mut self, detach: bool) -> Result<()> {
        let id = self.id;
        self.connection.call(&Run { id, detach }).map_err(|error| match is_disconnect(&error) {
            true => anyhow!("{error:#}; job {id} may not have started, so check its status"),
            false => error,
        })
    }
}

pub(crate) fn receive_updates(
    receiver: &mut Receiver,
    mut observe: impl FnMut(Update) -> Result<()>,
) -> Result<JobDetails> {
    loop {
        match receiver.receive()? {
            Update::Last(details) => return Ok(*details),
            update => observe(update)?,
        }
    }
}
