//! A server that lives as long as a chore needs it.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

const START_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Killed when dropped.
pub struct Daemon(Child);

impl Daemon {
    /// Returns once `is_ready` holds. The server's output goes to `log`, which a failure to start quotes.
    pub fn start(command: &mut Command, log: &Path, is_ready: impl Fn() -> bool) -> Result<Daemon> {
        let file = File::create(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let mut daemon = Daemon(command.spawn().with_context(|| format!("cannot start {command:?}"))?);
        let start = Instant::now();
        while !is_ready() {
            if daemon.0.try_wait()?.is_some() || start.elapsed() > START_TIME_LIMIT {
                bail!("{:?} did not come up:\n{}", command.get_program(), fs::read_to_string(log)?);
            }
            thread::sleep(Duration::from_millis(50));
        }
        Ok(daemon)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
