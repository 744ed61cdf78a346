//! Answers the requests of one authenticated connection.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use log::{info, warn};
use protocol::codec::decode;
use protocol::fs::{Edit, Find, Get, Put};
use protocol::wire::{AskPlatform, Cancel, Command, Describe, List, Request, Run, Submit, Tail, Upload};
use protocol::{Connection, JobId, Platform, is_disconnect, limits};
use storage::Storage;

use crate::connections::Activity;
use crate::job::{Job, Stop};
use crate::{Files, Worker, follow, lifecycle};

/// `mark` is told whether a request is under way.
pub fn serve(
    worker: &Arc<Worker>,
    mut connection: Connection,
    peer: &str,
    mark: &dyn Fn(Activity),
) -> Result<()> {
    let same_place = connection.greet()?;
    let mut session = Session { worker, connection, peer, same_place, submitted: Vec::new() };
    let result = session.answer_all(mark);
    for job in session.submitted {
        lifecycle::abandon(worker, &job);
    }
    match result {
        Err(error) if !is_disconnect(&error) => {
            warn!("{peer}: {error:#}");
            mark(Activity::Idle);
            session.connection.sender.reply::<()>(Err(error))?;
            session.connection.receiver.drain();
            Ok(())
        }
        result => result,
    }
}

struct Session<'a> {
    worker: &'a Arc<Worker>,
    connection: Connection,
    peer: &'a str,
    /// Whether the client is the worker's own user on the worker's own machine.
    same_place: bool,
    /// Jobs that await this connection's `job2run`.
    submitted: Vec<Arc<Job>>,
}

impl Session<'_> {
    /// An error is sent as the reply to the request that caused it, and ends the session.
    fn answer_all(&mut self, mark: &dyn Fn(Activity)) -> Result<()> {
        while let Some((command, body)) = self.connection.receiver.request()? {
            mark(Activity::Busy);
            self.answer(command, &body)?;
            mark(Activity::Idle);
        }
        Ok(())
    }

    fn answer(&mut self, command: Command, body: &[u8]) -> Result<()> {
        match command {
            Upload::COMMAND => self.upload(decode(body)?),
            Submit::COMMAND => self.reply(body, Self::submit),
            Run::COMMAND => self.run(decode(body)?),
            Tail::COMMAND => follow::tail(self.worker, &decode(body)?, &mut self.connection.sender),
            List::COMMAND => self.reply(body, |session, List| session.worker.list()),
            Describe::COMMAND => self.reply(body, |session, Describe(id)| session.worker.describe(id)),
            Cancel::COMMAND => self.reply(body, |session, Cancel(id)| session.worker.cancel(id)),
            AskPlatform::COMMAND => self.reply(body, |_, AskPlatform| Ok(Platform::current())),
            Find::COMMAND => self.files()?.answer_find(decode(body)?, &mut self.connection),
            Get::COMMAND => self.files()?.answer_get(decode(body)?, &mut self.connection),
            Put::COMMAND => self.files()?.answer_put(decode(body)?, &mut self.connection),
            Edit::COMMAND => self.reply(body, |session, edit: Edit| session.files()?.edit(&edit)),
            _ => bail!("`{}` is not a command of this worker", command.escape_ascii()),
        }
    }

    /// Answers a request that has one reply and no stream.
    fn reply<R: Request>(
        &mut self,
        body: &[u8],
        answer: impl FnOnce(&mut Self, R) -> Result<R::Reply>,
    ) -> Result<()> {
        let result = answer(self, decode(body)?);
        self.connection.sender.reply(result)
    }

    fn files(&self) -> Result<Files> {
        Ok(Files(Storage::new(&self.worker.data_dir, true)?))
    }

    fn upload(&mut self, Upload { digest, size }: Upload) -> Result<()> {
        limits::check_upload(size)?;
        self.worker.task_dir.prepare()?;
        let cache = self.worker.task_dir.cache();
        let wanted = !cache.refresh(digest);
        info!("{} jarfile {digest:.16}, {size} bytes{}", self.peer, if wanted { "" } else { ", cached" });
        self.connection.sender.reply(Ok(wanted))?;
        if !wanted {
            return Ok(());
        }
        cache
            .store(digest, |file| self.connection.receiver.receive_stream(file, size))
            .context("the worker cannot store the upload")?;
        self.connection.sender.reply(Ok(()))
    }

    fn submit(&mut self, request: Submit) -> Result<JobId> {
        ensure!(self.same_place || request.caller.is_none(), "only a local client may use its own paths");
        let job = self.worker.submit(request)?;
        info!("{} jobconf: job {}", self.peer, job.id);
        self.submitted.push(job.clone());
        Ok(job.id)
    }

    fn run(&mut self, Run { id, detach }: Run) -> Result<()> {
        info!("{} job2run: job {id}", self.peer);
        let position = self.submitted.iter().position(|job| job.id == id);
        let position = position.ok_or_else(|| anyhow!("this connection has no job {id} to run"))?;
        let job = self.submitted[position].clone();
        ensure!(!(detach && job.conf.needs_client()), "a detached job cannot use standard input or output");
        let input = lifecycle::start(self.worker, &job, detach)?;
        self.submitted.remove(position);
        if detach {
            return self.connection.sender.reply(Ok(()));
        }
        let result = follow::attach(&job, input, &mut self.connection);
        if result.is_err() && job.conf.writes_stdout() {
            job.stop(Stop::Fail("the client that was reading the output went away".to_owned()));
        }
        result
    }
}
