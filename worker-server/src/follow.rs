//! Sends a job's log, progress and output to a client, and passes on the client's standard input.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::thread;

use anyhow::{Context, Result};
use protocol::wire::{Tail, Update};
use protocol::{Connection, JobDetails, JobFolder, Sender};

use crate::Worker;
use crate::job::{Job, Stop};
use crate::task::InputFeed;
use crate::worker::FOREIGN_JOB_INTERVAL;

/// Acknowledges `job2run` and stays with the job until it ends.
pub fn attach(job: &Job, input: Option<InputFeed>, connection: &mut Connection) -> Result<()> {
    let Connection { receiver, sender } = connection;
    let log = Log::open(&job.folder, None)?;
    sender.reply(Ok(()))?;
    thread::scope(|scope| {
        if let Some(mut input) = input {
            scope.spawn(move || {
                match receiver.receive_stream(&mut input, u64::MAX) {
                    Ok(()) => input.finish(),
                    // The task stopped reading, and its own outcome says why.
                    Err(_) if input.is_closed() => {}
                    Err(error) => job.stop(Stop::Fail(format!("standard input was cut off: {error:#}"))),
                }
                receiver.drain();
            });
        }
        relay(job, log, true, sender)
    })
}

pub fn tail(worker: &Worker, request: &Tail, sender: &mut Sender) -> Result<()> {
    let mut details = worker.describe(request.id)?;
    let mut log = Log::open(&worker.task_dir.job(request.id), request.last_bytes)?;
    sender.reply(Ok(()))?;
    if let Some(job) = worker.own_job(request.id).filter(|_| request.follow) {
        return relay(&job, log, false, sender);
    }
    while request.follow && !details.status.state.has_ended() {
        log.send_new(sender)?;
        sender.send(&Update::Progress(details.status.progress.unwrap_or_default()))?;
        thread::sleep(FOREIGN_JOB_INTERVAL);
        details = worker.describe_foreign(request.id)?;
    }
    log.finish(details, sender)
}

fn relay(job: &Job, mut log: Log, take_output: bool, sender: &mut Sender) -> Result<()> {
    let mut seen = 0;
    loop {
        let news = job.wait_for_news(&mut seen, take_output);
        if let Some(output) = news.output {
            sender.send(&Update::Output(output))?;
        }
        if news.ended {
            return log.finish(job.details(), sender);
        }
        log.send_new(sender)?;
        if let Some(progress) = news.progress {
            sender.send(&Update::Progress(progress))?;
        }
    }
}

/// Reading the file, instead of queueing lines, means that a slow client holds up nothing.
struct Log(File);

impl Log {
    fn open(folder: &JobFolder, last_bytes: Option<u64>) -> Result<Log> {
        let mut file = File::open(folder.log()).context("cannot read the job's log")?;
        if let Some(last_bytes) = last_bytes {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(last_bytes)))?;
        }
        Ok(Log(file))
    }

    fn send_new(&mut self, sender: &mut Sender) -> Result<()> {
        loop {
            let mut bytes = Vec::new();
            if (&self.0).take(256 << 10).read_to_end(&mut bytes)? == 0 {
                return Ok(());
            }
            sender.send(&Update::Log(bytes.into()))?;
        }
    }

    fn finish(mut self, details: JobDetails, sender: &mut Sender) -> Result<()> {
        self.send_new(sender)?;
        sender.send(&Update::Last(Box::new(details)))
    }
}
