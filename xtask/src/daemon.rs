//! A server that lives as long as a chore needs it.

use std::fs::{self, File};
use std::net::TcpListener;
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

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

/// Whether a server's log holds `text` yet.
pub fn has_logged(log: &Path, text: &str) -> bool {
    fs::read_to_string(log).is_ok_and(|log| log.contains(text))
}

/// Different loopback ports that were free a moment ago.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let listeners = (0..N).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    let mut ports = [0; N];
    for (port, listener) in ports.iter_mut().zip(&listeners) {
        *port = listener.local_addr()?.port();
    }
    Ok(ports)
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
