//! The writing end of a script's standard input.

use std::io::{ErrorKind, PipeWriter, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use super::{TICK, UNREAD_ALLOWANCE, let_trickle_gather};
use crate::streaming::framing::{Encoder, Framing};
use crate::streaming::record::Sink;

/// Writes wait while the script is busy, and soon fail once it has ended.
pub struct Feed<'a> {
    pipe: PipeWriter,
    encoder: &'a Encoder,
    buffer: Vec<u8>,
    state: &'a FeedState,
}

/// Shared with the thread that watches the script.
#[derive(Default)]
pub struct FeedState {
    pub written: AtomicU64,
    /// Bytes that came after the script's end.
    pub discarded: AtomicU64,
    pub finished: AtomicBool,
    pub failed: AtomicBool,
    pub script_ended: AtomicBool,
}

impl<'a> Feed<'a> {
    /// Lets `source` write, then closes the pipe. A script that stopped reading is no error here.
    pub(super) fn run(
        pipe: PipeWriter,
        encoder: &'a Encoder,
        state: &'a FeedState,
        source: impl FnOnce(&mut Feed<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut feed = Feed { pipe, encoder, buffer: Vec::new(), state };
        let fed = source(&mut feed).and_then(|()| feed.flush());
        let fed = if state.discarded.load(Relaxed) > UNREAD_ALLOWANCE { Ok(()) } else { fed };
        state.failed.store(fed.is_err(), Relaxed);
        state.finished.store(true, Relaxed);
        fed
    }

    /// Whether a record is just its value and a line end.
    pub fn takes_bare_values(&self) -> bool {
        self.encoder.framing == Framing::Text && self.encoder.separator.is_none()
    }

    /// Writes bytes that are already laid out as the script expects.
    pub fn write_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        self.flush()?;
        self.write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        self.write(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    fn write(&self, mut bytes: &[u8]) -> Result<()> {
        let mut last_length = 0;
        while !bytes.is_empty() && !self.state.script_ended.load(Relaxed) {
            match (&self.pipe).write(bytes) {
                Ok(length) => {
                    self.state.written.fetch_add(length as u64, Relaxed);
                    (bytes, last_length) = (&bytes[length..], length);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let_trickle_gather(&self.pipe, last_length);
                    let mut pipe = [PollFd::new(&self.pipe, PollFlags::OUT)];
                    rustix::io::retry_on_intr(|| poll(&mut pipe, Some(&TICK)))?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        let discarded = self.state.discarded.fetch_add(bytes.len() as u64, Relaxed) + bytes.len() as u64;
        ensure!(discarded <= UNREAD_ALLOWANCE, "the script has ended");
        Ok(())
    }
}

impl Sink for Feed<'_> {
    #[inline]
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.encoder.encode(key, value, &mut self.buffer)?;
        if self.buffer.len() >= BUFFER_SIZE { self.flush() } else { Ok(()) }
    }
}

const BUFFER_SIZE: usize = 128 << 10;
