//! The jobs of one worker, whether it is a server or lives inside a client.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use log::{debug, info, warn};
use protocol::limits::{self, MAX_UNFINISHED_JOBS};
use protocol::wire::Submit;
use protocol::{Connection, JobDetails, JobId, JobStatus};

use crate::job::{Job, Stop};
use crate::machine::Machine;
use crate::prune::Pruner;
use crate::queue::Queue;
use crate::record::Record;
use crate::task_dir::TaskDir;
use crate::{Owner, TaskCommand, lifecycle, session, side_files, task};

/// Another process that shares the task directory cannot wake this one, so its jobs are checked this often.
pub(crate) const FOREIGN_JOB_INTERVAL: Duration = Duration::from_millis(100);

pub struct Settings {
    pub task_dir: PathBuf,
    /// The folder that confines the jobs of clients elsewhere.
    pub data_dir: PathBuf,
    pub task_command: TaskCommand,
    pub owner: Owner,
}

pub struct Worker {
    pub(crate) task_dir: TaskDir,
    pub(crate) data_dir: PathBuf,
    pub(crate) task_command: TaskCommand,
    pub(crate) owner: Owner,
    pub(crate) queue: Queue,
    pub(crate) pruner: Pruner,
    jobs: Mutex<Jobs>,
    _server_lock: Option<File>,
}

#[derive(Default)]
struct Jobs {
    /// The unfinished jobs that this worker owns, and any whose end could not be written to disk.
    own: BTreeMap<JobId, Arc<Job>>,
    closed: bool,
}

impl Worker {
    /// Takes over what dead workers left in the task directory. An embedded worker creates nothing on disk
    /// before its first job.
    pub fn start(settings: Settings) -> Result<Arc<Worker>> {
        let Settings { task_dir, data_dir, task_command, owner } = settings;
        let data_dir = data_dir
            .canonicalize()
            .with_context(|| format!("cannot use the folder {}", data_dir.display()))?;
        let task_dir = TaskDir::new(&task_dir)?;
        let server_lock = (owner == Owner::Server).then(|| task_dir.lock_for_server()).transpose()?;
        info!("task directory {}, data folder {}", task_dir.path().display(), data_dir.display());
        let worker = Arc::new(Worker {
            pruner: Pruner::new(task_dir.clone()),
            queue: Queue::new(Machine::detect()),
            jobs: Mutex::default(),
            _server_lock: server_lock,
            task_dir,
            data_dir,
            task_command,
            owner,
        });
        worker.recover()?;
        if owner == Owner::Server {
            worker.pruner.keep_running();
        }
        Ok(worker)
    }

    pub fn task_dir(&self) -> &Path {
        self.task_dir.path()
    }

    /// A connection from within this process.
    pub fn connect(self: &Arc<Self>) -> Result<Connection> {
        let (mut near, far) = Connection::pair()?;
        let worker = self.clone();
        thread::Builder::new().spawn(move || {
            if let Err(error) = session::serve(&worker, far, "embedded", &|_| ()) {
                debug!("{error:#}");
            }
        })?;
        near.greet()?;
        Ok(near)
    }

    /// Stops every task and waits until it is cleaned up. A server's jobs stay queued for its next start.
    pub fn shut_down(&self) {
        let jobs: Vec<_> = {
            let mut jobs = self.jobs.lock().unwrap();
            jobs.closed = true;
            jobs.own.values().cloned().collect()
        };
        for job in &jobs {
            job.stop(Stop::ShutDown);
        }
        for job in &jobs {
            self.settle(job);
        }
        self.pruner.wait();
    }

    pub(crate) fn submit(&self, request: Submit) -> Result<Arc<Job>> {
        limits::check_conf(&request.conf)?;
        side_files::check_aliases(&request.side_files)?;
        ensure!(
            self.jobs.lock().unwrap().own.len() < MAX_UNFINISHED_JOBS,
            "the worker already has {MAX_UNFINISHED_JOBS} unfinished jobs; submit this one later"
        );
        let job = Job::create(&self.task_dir, request, self.owner, &self.data_dir)?;
        self.pruner.note_new_job(job.id);
        Ok(self.adopt(job))
    }

    pub(crate) fn own_job(&self, id: JobId) -> Option<Arc<Job>> {
        self.jobs.lock().unwrap().own.get(&id).cloned()
    }

    pub(crate) fn forget(&self, id: JobId) {
        self.jobs.lock().unwrap().own.remove(&id);
    }

    /// Passes over folders that are half made, half pruned or in another format.
    pub(crate) fn list(&self) -> Result<Vec<JobStatus>> {
        let status = |id| match self.own_job(id) {
            Some(job) => Some(job.status()),
            None => self.task_dir.status(id).ok(),
        };
        Ok(self.task_dir.job_ids()?.into_iter().filter_map(status).collect())
    }

    pub(crate) fn describe(&self, id: JobId) -> Result<JobDetails> {
        self.own_job(id).map_or_else(|| self.task_dir.details(id), |job| Ok(job.details()))
    }

    /// Describes another process's job, after ending it if that process has died.
    pub(crate) fn describe_foreign(&self, id: JobId) -> Result<JobDetails> {
        if let Some(job) = self.claim_orphan(id, Owner::Embedded)? {
            lifecycle::bury(self, &job);
        }
        self.task_dir.details(id)
    }

    pub(crate) fn cancel(&self, id: JobId) -> Result<JobDetails> {
        let mut details = self.describe(id)?;
        if details.status.state.has_ended() {
            return Ok(details);
        }
        info!("job {id}: cancelling");
        let noted = self.task_dir.note_cancellation(id);
        if let Some(job) = self.own_job(id) {
            job.stop(Stop::Cancel);
            self.settle(&job);
            return Ok(job.details());
        }
        noted?;
        if let Some(job) = self.claim_orphan(id, Owner::Server)? {
            lifecycle::bury(self, &job);
        }
        while !details.status.state.has_ended() {
            task::terminate_foreign(&self.task_dir.job(id));
            thread::sleep(FOREIGN_JOB_INTERVAL);
            details = self.describe_foreign(id)?;
        }
        Ok(details)
    }

    /// Waits for a job that was told to stop.
    fn settle(&self, job: &Job) {
        self.queue.wake();
        lifecycle::abandon(self, job);
        job.wait_until_released();
    }

    fn recover(self: &Arc<Self>) -> Result<()> {
        for id in self.task_dir.unfinished_ids()? {
            if let Err(error) = self.recover_job(id) {
                warn!("job {id} is left as it is: {error:#}");
            }
        }
        Ok(())
    }

    fn recover_job(self: &Arc<Self>, id: JobId) -> Result<()> {
        if self.task_dir.remove_if_half_made(id)? {
            return Ok(());
        }
        if let Some(job) = self.claim_orphan(id, Owner::Embedded)? {
            lifecycle::bury(self, &job);
        } else if self.owner == Owner::Server
            && let Some(job) = self.claim_orphan(id, Owner::Server)?
        {
            lifecycle::resume(self, &self.adopt(job))?;
        }
        Ok(())
    }

    /// The job, if a worker of that kind owned it and has died.
    fn claim_orphan(&self, id: JobId, owner: Owner) -> Result<Option<Job>> {
        if Record::read(&self.task_dir.job(id))?.owner != owner {
            return Ok(None);
        }
        self.task_dir.claim(id)?.map(|claim| Job::load(&self.task_dir, id, claim)).transpose()
    }

    fn adopt(&self, job: Job) -> Arc<Job> {
        let job = Arc::new(job);
        let mut jobs = self.jobs.lock().unwrap();
        if jobs.closed {
            job.stop(Stop::ShutDown);
        }
        jobs.own.insert(job.id, job.clone());
        job
    }
}
