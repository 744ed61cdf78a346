//! An unfinished job that this process owns: its files, and the state that its threads share.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bstr::BString;
use protocol::wire::Submit;
use protocol::{
    JobConf, JobDetails, JobFolder, JobId, JobState, JobStatus, Progress, Redactor, Report, Secrets, codec,
    keys,
};
use rustix::process::{Pid, Signal, kill_process};

use crate::queue::Demand;
use crate::record::{self, FORMAT, Owner, Record};
use crate::task_dir::{Claim, TaskDir, remove_tree};

const LONGEST_NAME: usize = 200;

pub struct Job {
    pub id: JobId,
    pub folder: JobFolder,
    /// With its secrets masked.
    pub conf: JobConf,
    pub demand: Demand,
    pub redactor: Redactor,
    log: File,
    shared: Mutex<Shared>,
    changed: Condvar,
}

/// Why a job is being stopped. The first reason counts.
#[derive(Clone)]
pub enum Stop {
    Cancel,
    ShutDown,
    Fail(String),
}

pub struct News {
    pub output: Option<BString>,
    pub progress: Option<Progress>,
    pub ended: bool,
}

struct Shared {
    record: Record,
    report: Option<Report>,
    /// `None` once this worker is done with the job.
    claim: Option<Claim>,
    /// Whether some thread has taken on bringing the job to its end.
    driven: bool,
    stop: Option<Stop>,
    /// Cleared before the process is reaped, so that a signal never reaches a reused id.
    process: Option<Pid>,
    /// One chunk of `-` output on its way to the client.
    output: Option<BString>,
    /// Counts the changes that a follower cares about.
    revision: u64,
}

impl Job {
    /// Stores a new job. On failure nothing of it is left.
    pub fn create(task_dir: &TaskDir, request: Submit, owner: Owner, data_dir: &Path) -> Result<Job> {
        request.conf.resources()?;
        let (id, claim) = task_dir.new_job().context("the worker cannot store the job")?;
        if let Err(error) = store(task_dir, id, request, owner, data_dir) {
            let _ = remove_tree(task_dir.job(id).path());
            claim.retire();
            return Err(error.context("the worker cannot store the job"));
        }
        Job::load(task_dir, id, claim)
    }

    pub fn load(task_dir: &TaskDir, id: JobId, claim: Claim) -> Result<Job> {
        let folder = task_dir.job(id);
        let (record, conf) = (Record::read(&folder)?, folder.read_conf()?);
        let demand = Demand::of(&conf, &record.base, record.confined)?;
        let log = File::options().append(true).create(true).open(folder.log())?;
        let stop = task_dir.is_cancelled(id).then_some(Stop::Cancel);
        let shared = Mutex::new(Shared {
            record,
            stop,
            claim: Some(claim),
            report: None,
            driven: false,
            process: None,
            output: None,
            revision: 1,
        });
        let (redactor, conf) = (Redactor::new(&conf), conf.masked());
        Ok(Job { id, folder, conf, demand, redactor, log, shared, changed: Condvar::new() })
    }

    pub fn record(&self) -> Record {
        self.lock().record.clone()
    }

    pub fn status(&self) -> JobStatus {
        self.lock().record.status.clone()
    }

    pub fn details(&self) -> JobDetails {
        let shared = self.lock();
        JobDetails {
            status: shared.record.status.clone(),
            conf: self.conf.clone(),
            report: shared.report.clone(),
        }
    }

    /// Changes the record, on disk too.
    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.announce(|shared| {
            change(&mut shared.record);
            shared.record.write(&self.folder)
        })
    }

    /// Returns `true` to exactly one caller, who must then bring the job to [`Job::end`] or [`Job::release`].
    pub fn take_charge(&self) -> bool {
        !std::mem::replace(&mut self.lock().driven, true)
    }

    /// Records the outcome and lets go of the job. If the disk refuses, it is still shown from memory.
    pub fn end(&self, state: JobState, report: Report) -> Result<()> {
        self.announce(|shared| {
            let claim = shared.claim.take().context("the job has ended already")?;
            claim.free_reserve();
            let status = &mut shared.record.status;
            (status.state, status.ended, status.progress) = (state, Some(record::now()), None);
            // The state matters more than the report, and is written even when that is not.
            let reported = record::write_report(&self.folder, shared.report.insert(report));
            shared.record.write(&self.folder)?;
            let _ = fs::remove_file(self.folder.secrets());
            claim.retire();
            reported
        })
    }

    /// Lets go of the job and leaves it for recovery.
    pub fn release(&self) {
        self.announce(|shared| shared.claim = None);
    }

    /// Lets go of a job whose owner died between recording its end and tidying up.
    pub fn retire(&self) {
        let _ = fs::remove_file(self.folder.secrets());
        self.announce(|shared| shared.claim.take().inspect(Claim::retire));
    }

    pub fn wait_until_released(&self) {
        drop(self.changed.wait_while(self.lock(), |shared| shared.claim.is_some()));
    }

    pub fn stop(&self, reason: Stop) {
        self.announce(|shared| {
            shared.stop.get_or_insert(reason);
            shared.signal_if_stopped();
        });
    }

    pub fn stop_reason(&self) -> Option<Stop> {
        self.lock().stop.clone()
    }

    pub fn set_process(&self, process: Option<Pid>) {
        self.announce(|shared| {
            shared.process = process;
            shared.signal_if_stopped();
        });
    }

    /// Returns `false` if the process outlasts `limit`.
    pub fn wait_for_process(&self, limit: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |shared| shared.process.is_some());
        !waited.unwrap().1.timed_out()
    }

    pub fn set_progress(&self, progress: Progress) {
        self.announce(|shared| {
            shared.record.status.progress = Some(progress);
            shared.claim.as_ref().inspect(|claim| claim.publish(&progress));
        });
    }

    /// Waits until the client has taken the chunk before, so a slow reader slows the task.
    pub fn send_output(&self, chunk: BString) {
        let is_full = |shared: &mut Shared| shared.output.is_some() && shared.stop.is_none();
        if self.changed.wait_while(self.lock(), is_full).unwrap().stop.is_none() {
            self.announce(|shared| shared.output = Some(chunk));
        }
    }

    /// Waits until something is newer than `seen`.
    pub fn wait_for_news(&self, seen: &mut u64, take_output: bool) -> News {
        let mut shared = self.changed.wait_while(self.lock(), |shared| shared.revision == *seen).unwrap();
        *seen = shared.revision;
        let output = shared.output.take_if(|_| take_output).inspect(|_| self.changed.notify_all());
        let status = &shared.record.status;
        News { output, progress: status.progress, ended: status.state.has_ended() }
    }

    /// Adds finished lines to `task.log`. A log that cannot be written is no reason to fail a job.
    pub fn append_to_log(&self, lines: Vec<u8>) {
        let _ = (&self.log).write_all(&self.redactor.bytes(lines));
        self.announce(|_| ());
    }

    /// Adds a line of the worker's own to `task.log`.
    pub fn log(&self, level: log::Level, message: impl Display) {
        self.append_to_log(format!("[{:.3} {level:5} worker] {message}\n", jiff::Timestamp::now()).into());
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap()
    }

    fn announce<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let mut shared = self.lock();
        shared.revision += 1;
        let result = change(&mut shared);
        self.changed.notify_all();
        result
    }
}

impl Shared {
    /// The task's guardian process answers SIGTERM by killing the whole tree.
    fn signal_if_stopped(&self) {
        if let (Some(process), Some(_)) = (self.process, &self.stop) {
            let _ = kill_process(process, Signal::TERM);
        }
    }
}

/// Writes the state last: a folder without one is not yet a job.
fn store(task_dir: &TaskDir, id: JobId, request: Submit, owner: Owner, data_dir: &Path) -> Result<()> {
    let Submit { conf, plugin, side_files, caller } = request;
    let (folder, cache, masked) = (task_dir.job(id), task_dir.cache(), conf.masked());
    if let Some(digest) = plugin {
        cache.link(digest, &folder.plugin())?;
    }
    for file in &side_files {
        ensure!(cache.refresh(file.digest), "the side file {} was not uploaded", file.alias);
    }
    fs::write(folder.conf(), masked.to_toml())?;
    File::create(folder.log())?;

    let confined = caller.is_none();
    let (base, environment) =
        caller.map_or((data_dir.to_owned(), None), |caller| (caller.folder, Some(caller.environment)));
    // An embedded worker has its client's environment already, so none need touch the disk.
    let environment = environment.filter(|_| owner == Owner::Server);
    let mut secrets = File::options().write(true).create_new(true).mode(0o600).open(folder.secrets())?;
    codec::write_frame(&mut secrets, &Secrets { conf, environment })?;

    let status = JobStatus {
        id,
        name: name(&masked).chars().take(LONGEST_NAME).collect(),
        state: JobState::Submitted,
        submitted: record::now(),
        started: None,
        ended: None,
        progress: None,
        log: folder.log(),
    };
    Record { format: FORMAT, owner, status, base, confined, side_files, crashes: 0 }.write(&folder)
}

fn name(conf: &JobConf) -> &str {
    let plugin = || Path::new(conf.get(keys::PLUGIN)?).file_name()?.to_str();
    conf.get(keys::NAME).or(conf.get(keys::LOGIC)).or_else(plugin).unwrap_or("streaming")
}
