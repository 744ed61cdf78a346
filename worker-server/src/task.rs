//! Starts a job's task process and listens to it.
//!
//! The process that is started stays behind as a guardian: it kills the task's whole tree when the task
//! ends, on SIGTERM and when the worker dies, and holds `JobFolder::task_lock` until then.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use log::Level;
use protocol::limits::MAX_LOG;
use protocol::{Event, JobFolder, Report, codec, keys};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use signal_hook::consts::SIGKILL;

use crate::job::{Job, Stop};
use crate::process_session;
use crate::task_dir::try_lock;

/// Starts `task-processor`. The job's folder and `--supervised` are appended.
#[derive(Clone, Debug)]
pub struct TaskCommand {
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

/// The task's end of its standard input.
pub struct TaskInput(UnixStream);

/// The worker's end. Unless [`InputFeed::finish`] is called the task gets a read error, even if the worker
/// is killed, so it can never take half an input for the whole.
pub struct InputFeed {
    socket: UnixStream,
    closed: bool,
}

pub fn input_pair() -> io::Result<(InputFeed, TaskInput)> {
    let (socket, mut task_end) = UnixStream::pair()?;
    // Closing a socket that has an unread byte resets the connection instead of ending it.
    task_end.write_all(&[0])?;
    Ok((InputFeed { socket, closed: false }, TaskInput(task_end)))
}

impl InputFeed {
    pub fn finish(mut self) {
        let _ = self.socket.read_exact(&mut [0]);
    }

    /// Whether a write has found the task gone.
    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

impl Write for InputFeed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write_all(bytes).inspect_err(|_| self.closed = true).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs the task to its end. A crash is a report with a failure.
pub fn run(command: &TaskCommand, job: &Job, base: &Path, input: Option<TaskInput>) -> Result<Report> {
    let mut child = spawn(command, job, base, input)?;
    let process = Pid::from_child(&child);
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    job.set_process(Some(process));
    let heard = thread::scope(|scope| {
        scope.spawn(|| copy_log(stderr, job));
        if let Some(limit) = job.demand.resources.time_limit {
            scope.spawn(move || {
                if !job.wait_for_process(limit) {
                    job.stop(Stop::Fail(format!("it ran past its time limit of {limit:?}")));
                }
            });
        }
        let heard = listen(stdout, job);
        let end =
            retry_on_intr(|| waitid(WaitId::Pid(process), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        // A guardian that was killed has not cleaned up.
        if !end.is_ok_and(|status| status.is_some_and(|status| status.exited())) {
            process_session::kill(process);
        }
        job.set_process(None);
        heard
    });
    let status = child.wait()?;
    wait_until_gone(&job.folder);
    let Heard { report, crashed_at } = heard;
    Ok(report
        .unwrap_or_else(|| Report { failure: Some(describe_crash(status, crashed_at)), ..Report::default() }))
}

/// Waits for the last processes of a task whose worker or guardian has died.
pub fn wait_until_gone(folder: &JobFolder) {
    let _ = File::open(folder.task_lock()).and_then(|file| file.lock());
}

/// Asks the task of another process's job to end, if one is running.
pub fn terminate_foreign(folder: &JobFolder) {
    let is_running = File::open(folder.task_lock()).and_then(|file| try_lock(&file)).is_ok_and(|free| !free);
    let guardian = || Pid::from_raw(fs::read_to_string(folder.task_lock()).ok()?.trim().parse().ok()?);
    // The id could be that of another process namespace.
    let is_task = |process: &Pid| {
        let command = fs::read(format!("/proc/{}/cmdline", process.as_raw_pid()));
        command.is_ok_and(|command| command.ends_with(b"--supervised\0"))
    };
    if is_running && let Some(guardian) = guardian().filter(is_task) {
        let _ = kill_process(guardian, Signal::TERM);
    }
}

/// S3 and HDFS are reached with the job's own credentials, so a task process cleans up there.
pub fn recover_remote_output(task_command: &TaskCommand, job: &Job) -> Result<()> {
    let is_remote = || {
        job.folder
            .read_conf()
            .is_ok_and(|conf| conf.get(keys::OUTPUT).is_some_and(|path| path.contains(":/")))
    };
    if storage::needs_recovery(&job.folder.staging_record()) && is_remote() {
        let output = task_command.for_job(job, "--recover")?.stdin(Stdio::null()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    }
    Ok(())
}

impl TaskCommand {
    fn for_job(&self, job: &Job, mode: &str) -> Result<Command> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).arg(job.folder.path()).arg(mode);
        if let Some(environment) = job.folder.read_secrets()?.and_then(|secrets| secrets.environment) {
            command.env_clear().envs(environment);
        }
        Ok(command)
    }
}

fn spawn(task_command: &TaskCommand, job: &Job, base: &Path, input: Option<TaskInput>) -> Result<Child> {
    let mut command = task_command.for_job(job, "--supervised")?;
    command.stdin(input.map_or_else(Stdio::null, |TaskInput(socket)| OwnedFd::from(socket).into()));
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).current_dir(base);
    process_session::lead_new(&mut command);
    command
        .spawn()
        .with_context(|| format!("cannot start {} in {}", task_command.program.display(), base.display()))
}

#[derive(Default)]
struct Heard {
    report: Option<Report>,
    crashed_at: Option<String>,
}

fn listen(stdout: ChildStdout, job: &Job) -> Heard {
    let (mut events, mut heard) = (BufReader::new(stdout), Heard::default());
    loop {
        match codec::read_frame(&mut events) {
            Ok(Some(Event::Progress(progress))) => job.set_progress(progress),
            Ok(Some(Event::Output(chunk))) => job.send_output(chunk),
            Ok(Some(Event::Finished(report))) => heard.report = Some(report),
            Ok(Some(Event::CrashedAt(place))) => heard.crashed_at = Some(place),
            Ok(None) => return heard,
            // The task died in the middle of a frame, and its exit status says more.
            Err(error) if error.is::<io::Error>() => return heard,
            Err(error) => {
                job.stop(Stop::Fail(format!("the task process sent garbage: {error:#}")));
                return heard;
            }
        }
    }
}

/// Goes line by line, so that a secret is not split between two writes.
fn copy_log(stderr: ChildStderr, job: &Job) {
    const LONGEST_LINE: u64 = 1 << 20;
    let mut source = BufReader::new(stderr).take(MAX_LOG);
    let mut lines = Vec::new();
    while (&mut source).take(LONGEST_LINE).read_until(b'\n', &mut lines).is_ok_and(|length| length > 0) {
        if !source.get_ref().buffer().contains(&b'\n') {
            job.append_to_log(std::mem::take(&mut lines));
        }
    }
    job.append_to_log(lines);
    if source.limit() == 0 {
        job.log(
            Level::Warn,
            format_args!("the log has reached {} MiB, and the rest is dropped", MAX_LOG >> 20),
        );
        let _ = io::copy(source.get_mut(), &mut io::sink());
    }
}

fn describe_crash(status: ExitStatus, crashed_at: Option<String>) -> String {
    let place = crashed_at.map(|place| format!(" at {place}")).unwrap_or_default();
    let Some(signal) = status.signal() else {
        return format!("the task process ended with {status}{place} before it had a result; see its log");
    };
    let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
    let hint = if signal == SIGKILL { "; if the machine ran out of memory, lower --memory" } else { "" };
    format!("the task process was killed by {name} (signal {signal}){place}{hint}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_input_has_an_end() {
        let read = |finish: bool| {
            let (mut feed, TaskInput(socket)) = input_pair().unwrap();
            feed.write_all(b"half").unwrap();
            if finish {
                feed.finish()
            } else {
                drop(feed)
            }
            io::read_to_string(socket).map_err(|error| error.kind())
        };
        assert_eq!(read(true), Ok("half".to_owned()));
        assert_eq!(read(false), Err(io::ErrorKind::ConnectionReset));
    }
}
