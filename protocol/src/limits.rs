//! What a worker accepts. Every limit is far above real use, and `docs/worker.md` states them.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::JobConf;

/// Bytes of keys and values in a job conf.
pub const MAX_CONF: usize = 1 << 20;
/// Bytes of one plugin, side file or archive.
pub const MAX_UPLOAD: u64 = 4 << 30;
/// Bytes that one archive unpacks to.
pub const MAX_UNPACKED: u64 = 16 << 30;
pub const MAX_ARCHIVE_ENTRIES: usize = 1_000_000;
/// Bytes of a task's log that are kept.
pub const MAX_LOG: u64 = 256 << 20;
pub const MAX_UNFINISHED_JOBS: usize = 1000;
pub const MAX_CONNECTIONS: usize = 512;
/// From the first byte of a connection to the end of its TLS handshake.
pub const AUTHENTICATION_TIME: Duration = Duration::from_secs(10);

pub fn check_conf(conf: &JobConf) -> Result<()> {
    let size: usize = conf.iter().map(|(key, value)| key.len() + value.len()).sum();
    ensure!(
        size <= MAX_CONF,
        "the job conf has {size} bytes, over the limit of {MAX_CONF}; name a folder or a glob instead of \
         many inputs, and ship large values with --file"
    );
    Ok(())
}

pub fn check_upload(size: u64) -> Result<()> {
    ensure!(
        size <= MAX_UPLOAD,
        "an upload of {size} bytes is over the limit of {} GiB; make it an input instead",
        MAX_UPLOAD >> 30
    );
    Ok(())
}
