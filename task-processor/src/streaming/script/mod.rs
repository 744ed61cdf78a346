//! Runs a mapper, combiner or reducer program once.
//!
//! One thread feeds the script while the caller's drains its output and its stderr, so no pipe can fill up for
//! good. A failure names its first cause: unreadable input, then the exit status, then input left unread.

mod command;
mod feed;
mod process;
mod stderr;
mod watch;

use std::fmt::{self, Display};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bstr::ByteSlice;
use rustix::event::Timespec;

pub use self::command::CommandLine;
pub use self::feed::Feed;
use self::feed::FeedState;
use self::process::Process;
use self::stderr::StderrReader;
pub use self::stderr::Tally;
use self::watch::{Outcome, Running};
use super::attempt::Attempt;
use super::framing::{Decoder, Encoder};
use super::record::Sink;

pub struct Script {
    /// "mapper", "combiner" or "reducer".
    pub role: &'static str,
    pub line: CommandLine,
    pub encoder: Encoder,
    pub decoder: Decoder,
    pub rules: Rules,
}

#[derive(Clone, Copy)]
pub struct Rules {
    /// How long a script may go without reading or writing.
    pub timeout: Option<Duration>,
    pub status_matters: bool,
    /// The number of records after which a script may leave any amount of input unread.
    pub may_stop_after: Option<u64>,
}

/// A failure of the script itself, which another attempt may not repeat.
#[derive(Debug)]
pub struct ScriptFailure(String);

impl Script {
    /// `source` runs on another thread. Whatever reached `sink` must be discarded after an error.
    pub fn run(
        &self,
        attempt: &mut Attempt<'_>,
        source: impl FnOnce(&mut Feed<'_>) -> Result<()> + Send,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let job = attempt.streaming.job;
        let (folder, variables) = (attempt.working_folder()?, attempt.variables());
        let diagnose = |stderr: &[u8]| self.line.diagnose(&folder, &variables, job.storage.base(), stderr);
        let not_started = || format!("cannot start {self}");
        let ((stdin, input), (stdout, output)) = (large_pipe(job.threads)?, large_pipe(job.threads)?);
        let (stderr, errors) = io::pipe()?;
        rustix::io::ioctl_fionbio(&input, true)?;
        let mut command = self.line.command(&folder, &variables).with_context(not_started)?;
        command.stdin(stdin.try_clone()?).stdout(output).stderr(errors);
        let process = Process::start(command)
            .map_err(|error| diagnose(b"").map_or(error.into(), |cause| anyhow!(cause)))
            .with_context(not_started)?;

        let label = format!("{} {}", self.role, attempt.name());
        let mut messages = StderrReader::new(&label, &mut attempt.tally);
        let state = FeedState::default();
        let mut records = 0;
        let outcome = std::thread::scope(|scope| {
            let feeder = scope.spawn(|| Feed::run(input, &self.encoder, &state, source));
            let running = Running { script: self, process, feed: &state, stdin: &stdin, stdout, stderr };
            let outcome = running.watch(
                || job.check_cancelled().is_err(),
                &mut messages,
                &mut |key: &[u8], value: &[u8]| {
                    records += 1;
                    sink.put(key, value)
                },
            );
            feeder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            outcome.with_context(|| format!("cannot use the output of {self}"))
        })?;
        let stderr = messages.finish();

        let unread = rustix::io::ioctl_fionread(&stdin)? + state.discarded.load(Relaxed);
        let may_stop = self.rules.may_stop_after.is_some_and(|enough| records >= enough);
        let (event, advice) = match outcome {
            Outcome::Abandoned => bail!("the job was stopped"),
            Outcome::Succeeded if unread <= UNREAD_ALLOWANCE || may_stop => {
                return Ok(());
            }
            Outcome::Succeeded => (
                "ended without reading all of its input".to_owned(),
                Some("if that is intended, set -D stream.minRecWrittenToEnableSkip_=0".to_owned()),
            ),
            Outcome::LeftOpen(limit) => bail!(
                "{self} ended, but a process that it started kept its output open and silent for {limit:?}; \
                 start background processes with >/dev/null"
            ),
            Outcome::TimedOut(limit) => (
                format!("timed out: it read and wrote nothing for {limit:?}"),
                Some("raise mapreduce.task.timeout, or print reporter:status: lines to stderr".to_owned()),
            ),
            Outcome::Failed(status) => match status.signal() {
                Some(libc::SIGKILL) => {
                    (format!("was killed by {status}"), Some("it may have run out of memory".into()))
                }
                Some(_) => (format!("was killed by {status}"), None),
                None => {
                    (format!("exited with status {}", status.code().unwrap_or_default()), diagnose(&stderr))
                }
            },
        };
        let mut report = format!("{self} {event}");
        report.extend(advice.map(|advice| format!("\n  hint: {advice}")));
        if !stderr.is_empty() {
            report += "\n  its stderr ends with:";
            report.extend(stderr.lines().map(|line| format!("\n    {}", line.as_bstr())));
        }
        Err(ScriptFailure(report).into())
    }
}

impl Display for Script {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the {} `{}`", self.role, self.line.text)
    }
}

impl Display for ScriptFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for ScriptFailure {}

/// What fits into Hadoop's write buffer and a default pipe, and so can be left unread there without an error.
const UNREAD_ALLOWANCE: u64 = (128 + 64) << 10;
/// How often a waiting thread looks at the flags and clocks.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

fn large_pipe(threads: usize) -> Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    // Linux gives a user 64 MiB for all pipes. A refusal only costs speed.
    let size = ((8 << 20) / threads.next_power_of_two()).clamp(64 << 10, 1 << 20);
    let _ = rustix::pipe::fcntl_setpipe_size(&reader, size);
    Ok((reader, writer))
}

/// Scripts read and write a few kilobytes at a time, and waking for each would cost both sides a context switch.
/// After such a trickle, this waits for as long as a script of 1 GB/s would take over the whole pipe.
fn let_trickle_gather(pipe: impl AsFd, last_transfer: usize) {
    if (1..=32 << 10).contains(&last_transfer) {
        std::thread::sleep(Duration::from_nanos(rustix::pipe::fcntl_getpipe_size(pipe).unwrap_or(0) as u64));
    }
}
