//! Takes a job from the queue to its end, and takes over the jobs of dead workers.
//!
//! Whether a job succeeded is decided by `storage::recover` and not by how its process ended: a task that
//! is killed just after its commit has succeeded, and must not run twice.

use std::fs;
use std::io::ErrorKind;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use log::{Level, info, warn};
use protocol::{JobState, Launch, Report, keys};
use storage::{Recovery, Storage};

use crate::job::{Job, Stop};
use crate::queue::Ticket;
use crate::task::{self, InputFeed, TaskInput};
use crate::task_dir::{allow, remove_tree};
use crate::{Owner, Worker, record, side_files};

/// A job that takes its worker down with it must not do so for ever.
const MAX_CRASHES: u32 = 5;

/// Queues a submitted job. Once this returns, the job outlasts the worker.
pub fn start(worker: &Arc<Worker>, job: &Arc<Job>, detached: bool) -> Result<Option<InputFeed>> {
    let (feed, input) = job.conf.reads_stdin().then(task::input_pair).transpose()?.unzip();
    ensure!(job.take_charge(), "job {} was cancelled", job.id);
    let queue = || {
        job.update(|record| record.status.state = JobState::Queued)?;
        if detached {
            worker.task_dir.sync_job(job.id)?;
        }
        spawn(worker, job, input)
    };
    queue().inspect_err(|error| end(worker, job, JobState::Failed, failure(format!("{error:#}"))))?;
    Ok(feed)
}

/// Cancels a job that was never started, and does nothing to any other.
pub fn abandon(worker: &Worker, job: &Job) {
    if job.take_charge() {
        end(worker, job, JobState::Cancelled, failure("it was never started"));
    }
}

/// Ends the job of a dead worker without running it again.
pub fn bury(worker: &Worker, job: &Job) {
    if job.status().state.has_ended() {
        job.retire();
        return worker.forget(job.id);
    }
    task::wait_until_gone(&job.folder);
    conclude(worker, job, failure("its worker stopped while it was unfinished"));
}

/// Queues a dead server's job again, unless it has committed or cannot be repeated.
pub fn resume(worker: &Arc<Worker>, job: &Arc<Job>) -> Result<()> {
    job.take_charge();
    let record = job.record();
    let crashes = record.crashes + u32::from(record.status.state == JobState::Running);
    match record.status.state {
        JobState::Submitted => job.stop(Stop::Cancel),
        _ if job.conf.needs_client() => job.stop(Stop::Fail(NOT_REPEATABLE.to_owned())),
        _ if crashes >= MAX_CRASHES => {
            job.stop(Stop::Fail(format!("the worker died {crashes} times while it ran")))
        }
        _ => {}
    }
    task::wait_until_gone(&job.folder);
    let can_run = !record.status.state.has_ended() && job.stop_reason().is_none();
    if !can_run || !matches!(clean_up(worker, job), Ok(Recovery::NotCommitted)) {
        bury(worker, job);
        return Ok(());
    }
    info!("job {}: queued again", job.id);
    job.log(Level::Warn, "the worker was restarted, so the job is queued again");
    let queue = || {
        requeue(job, crashes)?;
        spawn(worker, job, None)
    };
    queue().inspect_err(|error| end(worker, job, JobState::Failed, failure(format!("{error:#}"))))
}

const NOT_REPEATABLE: &str = "the worker stopped, and a job on standard input or output cannot run again";

fn spawn(worker: &Arc<Worker>, job: &Arc<Job>, input: Option<TaskInput>) -> Result<()> {
    let (worker, job, ticket) = (worker.clone(), job.clone(), worker.queue.enter(job.demand));
    // The task is signalled when this thread ends, which is how it learns of the worker's death.
    let thread = thread::Builder::new().spawn(move || {
        let report =
            attempt(&worker, &job, &ticket, input).unwrap_or_else(|error| failure(format!("{error:#}")));
        drop(ticket);
        conclude(&worker, &job, report);
    });
    thread.map(drop).context("cannot start a thread")
}

fn attempt(worker: &Worker, job: &Job, ticket: &Ticket, input: Option<TaskInput>) -> Result<Report> {
    let is_stopped = || job.stop_reason().is_some() || worker.task_dir.is_cancelled(job.id);
    let on_wait = || job.log(Level::Info, "waiting for other jobs to free memory");
    let grant = ticket.wait(is_stopped, on_wait).context("it was stopped in the queue")?;
    job.update(|record| {
        (record.status.state, record.status.started) = (JobState::Running, Some(record::now()))
    })?;
    job.set_progress(Default::default());

    let record = job.record();
    side_files::lay_out(&record.side_files, &worker.task_dir.cache(), &job.folder.side_files())?;
    let launch =
        Launch { base: record.base, confined: record.confined, threads: grant.threads, memory: grant.memory };
    record::replace_json(&job.folder.launch(), &launch)?;
    info!("job {}: running with {} threads and {} MiB", job.id, launch.threads, launch.memory >> 20);
    task::run(&worker.task_command, job, &launch.base, input)
}

/// Decides the outcome of a job whose processes are gone.
fn conclude(worker: &Worker, job: &Job, mut report: Report) {
    let committed = match clean_up(worker, job) {
        Ok(recovery) => matches!(recovery, Recovery::Committed),
        Err(error) => {
            report.warnings.push(format!("cannot clean up after the job: {error:#}"));
            false
        }
    };
    let stop = job.stop_reason().or(worker.task_dir.is_cancelled(job.id).then_some(Stop::Cancel));
    // Output that was on its way to the client when the job was stopped has not arrived.
    if committed || (report.failure.is_none() && !(job.conf.writes_stdout() && stop.is_some())) {
        if report.failure.take().is_some() {
            report.output = output_of(job).unwrap_or_default();
            report.warnings.push("the task was interrupted just after its commit".to_owned());
        }
        return end(worker, job, JobState::Succeeded, report);
    }
    let (state, cause) = match stop {
        None => (JobState::Failed, report.failure),
        Some(Stop::Fail(cause)) => (JobState::Failed, Some(cause)),
        Some(Stop::Cancel) => (JobState::Cancelled, Some("a user asked it to stop".to_owned())),
        Some(Stop::ShutDown) if worker.owner == Owner::Embedded => {
            (JobState::Cancelled, Some("its client ended".to_owned()))
        }
        Some(Stop::ShutDown) if job.conf.needs_client() => {
            (JobState::Failed, Some(NOT_REPEATABLE.to_owned()))
        }
        Some(Stop::ShutDown) => {
            if let Err(error) = requeue(job, job.record().crashes) {
                warn!("job {}: {error:#}", job.id);
            }
            return job.release();
        }
    };
    end(worker, job, state, Report { failure: cause, ..report });
}

fn clean_up(worker: &Worker, job: &Job) -> Result<Recovery> {
    let removed = remove_tree(&job.folder.scratch());
    task::recover_remote_output(&worker.task_command, job)?;
    let recovery = storage::recover(&job.folder.staging_record())?;
    if let Err(error) = removed {
        warn!("job {}: cannot remove its scratch files: {error}", job.id);
    }
    Ok(recovery)
}

fn requeue(job: &Job, crashes: u32) -> Result<()> {
    allow(ErrorKind::NotFound, fs::remove_file(job.folder.staging_record()))?;
    job.update(|record| {
        record.crashes = crashes;
        (record.status.state, record.status.started, record.status.progress) = (JobState::Queued, None, None);
    })
}

fn end(worker: &Worker, job: &Job, state: JobState, mut report: Report) {
    job.redactor.report(&mut report);
    let (level, outcome) = match &report.failure {
        None => (Level::Info, format!("job {} {state}: {}", job.id, report.output)),
        Some(cause) => (Level::Error, format!("job {} {state}: {cause}", job.id)),
    };
    info!("{}", outcome.lines().next().unwrap_or_default());
    job.log(level, outcome);
    match job.end(state, report) {
        Ok(()) => worker.forget(job.id),
        Err(error) => warn!("job {}: {error:#}", job.id),
    }
}

fn output_of(job: &Job) -> Option<String> {
    let storage = Storage::new(&job.record().base, false).ok()?;
    Some(storage.resolve(job.conf.get(keys::OUTPUT)?).ok()?.to_string())
}

fn failure(cause: impl Into<String>) -> Report {
    Report { failure: Some(cause.into()), ..Report::default() }
}
