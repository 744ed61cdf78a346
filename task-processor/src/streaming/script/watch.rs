//! The loop that drains a running script's two output pipes and notices its end, or that it hangs.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use super::feed::FeedState;
use super::process::Process;
use super::stderr::StderrReader;
use super::{Script, TICK, let_trickle_gather};
use crate::streaming::record::Sink;

pub enum Outcome {
    /// Its status was acceptable, and all of its output was passed on.
    Succeeded,
    Failed(ExitStatus),
    TimedOut(Duration),
    /// It ended, but its output did not within the timeout, and so may be incomplete.
    LeftOpen(Duration),
    /// The job was cancelled or the input could not be read.
    Abandoned,
}

pub struct Running<'a> {
    pub script: &'a Script,
    pub process: Process,
    pub feed: &'a FeedState,
    /// Our own copy of the script's end, which shows how much is still unread.
    pub stdin: &'a PipeReader,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

impl Running<'_> {
    /// On return, the script's process group has been killed.
    pub fn watch(
        mut self,
        is_cancelled: impl Fn() -> bool,
        messages: &mut StderrReader<'_>,
        sink: &mut impl Sink,
    ) -> Result<Outcome> {
        let _stop_feeding = StopFeeding(self.feed);
        let mut output = OutputBuffer { bytes: vec![0; READ_SIZE], filled: 0, undecoded: 0 };
        let mut chunk = [0; 16 << 10];
        let (mut stdout_open, mut stderr_open, mut running) = (true, true, true);
        let (started, mut active_at) = (Instant::now(), Instant::now());
        let (mut input_mark, mut has_told) = ((0, 0), false);

        let outcome = loop {
            if is_cancelled() || self.feed.failed.load(Relaxed) {
                break Outcome::Abandoned;
            }
            let sources = [self.stdout.as_fd(), self.stderr.as_fd(), self.process.as_fd()];
            let [has_output, has_messages, has_ended] = ready(sources, [stdout_open, stderr_open, running])?;
            if has_output {
                let length = output.read(&self.stdout, self.script, sink)?;
                stdout_open = length > 0;
                // A short job should end at once.
                if running && started.elapsed() > Duration::from_millis(50) {
                    let_trickle_gather(&self.stdout, length);
                }
            }
            if has_messages {
                let length = self.stderr.read(&mut chunk)?;
                messages.write_all(&chunk[..length])?;
                stderr_open = length > 0;
            }
            if has_ended {
                let status = self.process.wait()?;
                // The waiver is for a program such as grep, not for one that was killed halfway.
                if !status.success() && (self.script.rules.status_matters || status.code().is_none()) {
                    break Outcome::Failed(status);
                }
                running = false;
            }
            if has_output || has_ended || (running && has_messages) || self.input_moved(&mut input_mark)? {
                active_at = Instant::now();
            }
            if !running && !stdout_open {
                break Outcome::Succeeded;
            }
            if !running
                && active_at.elapsed() > Duration::from_secs(2)
                && !std::mem::replace(&mut has_told, true)
            {
                log::warn!(
                    "{} has ended; waiting for a process that it started to close its output",
                    self.script
                );
            }
            if let Some(limit) = self.script.rules.timeout.filter(|&limit| active_at.elapsed() > limit) {
                break if running { Outcome::TimedOut(limit) } else { Outcome::LeftOpen(limit) };
            }
        };

        drop(self.process);
        // A process that left the group may hold the pipe open, so take only what is there.
        let last_words = rustix::io::ioctl_fionread(&self.stderr)?;
        io::copy(&mut self.stderr.take(last_words), messages)?;
        if matches!(outcome, Outcome::Succeeded) {
            self.script.decoder.decode_last(&output.bytes[..output.filled], sink)?;
        }
        Ok(outcome)
    }

    /// Whether the script has read input since `mark` was taken, or is waiting for us.
    fn input_moved(&self, mark: &mut (u64, u64)) -> Result<bool> {
        let unread = rustix::io::ioctl_fionread(self.stdin)?;
        let now = (self.feed.written.load(Relaxed), unread);
        Ok(std::mem::replace(mark, now) != now || (unread == 0 && !self.feed.finished.load(Relaxed)))
    }
}

const READ_SIZE: usize = 128 << 10;
const MAX_RECORD: usize = 1 << 30;

/// Frees the feeding thread however the watch ends.
struct StopFeeding<'a>(&'a FeedState);

impl Drop for StopFeeding<'_> {
    fn drop(&mut self) {
        self.0.script_ended.store(true, Relaxed);
    }
}

/// `bytes[..filled]` is output that starts at a record; its first `undecoded` bytes hold no whole one.
struct OutputBuffer {
    bytes: Vec<u8>,
    filled: usize,
    undecoded: usize,
}

impl OutputBuffer {
    /// Reads once and passes on the whole records. Returns how many bytes it read, which is 0 at the end.
    fn read(&mut self, mut pipe: &PipeReader, script: &Script, sink: &mut impl Sink) -> Result<usize> {
        if self.filled == self.bytes.len() {
            ensure!(
                self.filled < MAX_RECORD,
                "it printed a record of more than 1 GiB; does it end its lines?"
            );
            self.bytes.resize(2 * self.filled, 0);
        }
        let length = pipe.read(&mut self.bytes[self.filled..])?;
        self.filled += length;
        // Waiting for a long record to double keeps the scans of it linear.
        if self.filled >= self.bytes.len().min(2 * self.undecoded) {
            let used = script.decoder.decode(&self.bytes[..self.filled], sink)?;
            self.bytes.copy_within(used..self.filled, 0);
            self.filled -= used;
            self.undecoded = self.filled;
        }
        Ok(length)
    }
}

/// Which of the `wanted` sources can be read, after waiting at most one tick.
fn ready<const N: usize>(sources: [impl AsFd; N], wanted: [bool; N]) -> Result<[bool; N]> {
    let watched = sources.iter().zip(wanted).filter(|(_, wanted)| *wanted);
    let mut entries: Vec<_> = watched.map(|(source, _)| PollFd::new(source, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut entries, Some(&TICK)))?;
    let mut results = entries.iter().map(|entry| !entry.revents().is_empty());
    Ok(wanted.map(|wanted| wanted && results.next() == Some(true)))
}
