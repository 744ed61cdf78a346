//! One interface to local files, S3 and HDFS.
//!
//! [`Storage`] turns what a user typed into a [`Location`] or a list of [`InputFile`]s, and is the only
//! judge of what may be reached. [`StagedOutput`] makes an output appear whole or not at all. Both are
//! written once, on the few operations that each kind of store provides.

mod find;
mod glob;
mod guard;
mod hadoop_conf;
mod input;
mod location;
mod output;
mod parallel;
mod store;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use find::Selection;
pub use glob::expand_braces;
pub use guard::TASK_DIR_MARKER;
pub use hadoop_conf::{default_fs, read_hadoop_conf};
pub use input::InputFile;
pub use location::{Entry, Kind, Location, Status};
pub use output::{
    Attempt, FinishedAttempts, Layout, OutputRequest, OutputTicket, Recovery, StagedOutput, needs_recovery,
    recover,
};
pub use parallel::in_parallel;
pub use store::FileWriter;

/// S3 and HDFS are read in aligned ranges of this size, which is also that of the parts that AWS's tools upload.
pub const REMOTE_CHUNK: u64 = 8 << 20;
/// The bytes that one open reader of S3 or HDFS holds at most.
pub const REMOTE_READER_MEMORY: usize = 3 * REMOTE_CHUNK as usize;
/// The bytes that one open writer to S3 holds, for a file of up to 8 GB. A writer to HDFS holds less.
pub const REMOTE_WRITER_MEMORY: usize = 24 << 20;

#[derive(Clone, Debug)]
pub struct Storage {
    /// Absolute, with symlinks resolved.
    base: PathBuf,
    confined: bool,
}

impl Storage {
    /// Relative paths start at `base`. If `confined`, local paths must stay under it once symlinks are
    /// resolved. Either way nothing reaches into a task directory.
    pub fn new(base: &Path, confined: bool) -> Result<Storage> {
        let base =
            base.canonicalize().with_context(|| format!("cannot use the folder {}", base.display()))?;
        Ok(Storage { base, confined })
    }

    /// The folder that relative paths start at.
    pub fn base(&self) -> &Path {
        &self.base
    }

    /// The place that a path or URL names. It need not exist.
    pub fn resolve(&self, path: &str) -> Result<Location> {
        let (start, rest) = self.split_start(path)?;
        let location = start.join(rest);
        self.admit(&location)?;
        Ok(location)
    }

    /// Splits `path` into the folder that it starts from and the rest.
    fn split_start<'a>(&self, path: &'a str) -> Result<(Location, &'a str)> {
        ensure!(!path.is_empty(), "a path is empty; is a shell variable unset?");
        refuse_credentials(path)?;
        Ok(match Location::split_url(path)? {
            Some(parts) => parts,
            None if path.starts_with('/') => (Location::local("/"), path),
            None => (Location::local(&self.base), path),
        })
    }
}

/// Refuses a URL of the form `s3://KEY:SECRET@bucket/`, without repeating it. A secret may hold slashes.
pub fn refuse_credentials(path: &str) -> Result<()> {
    let before_at = path.split_once("://").and_then(|(_, rest)| Some(rest.split_once('@')?.0));
    let is_login = |text: &str| match text.split('/').next().and_then(|start| start.rsplit_once(':')) {
        Some((_, port)) if port.parse::<u16>().is_err() && !port.ends_with(']') => true,
        _ => !text.contains('/'),
    };
    ensure!(!before_at.is_some_and(is_login), "a URL must not hold credentials; put them in the environment");
    Ok(())
}

#[test]
fn only_a_login_in_a_url_is_refused() {
    for path in ["s3://KEY:secret@bucket/a", "s3a://KEY:sec/ret@bucket", "hdfs://ann@host/"] {
        assert!(refuse_credentials(path).is_err(), "{path}");
    }
    for path in ["s3://bucket/ann@example.com", "hdfs://host:9000/a@b", "file:///a:b@c", "a:b@c"] {
        assert!(refuse_credentials(path).is_ok(), "{path}");
    }
}
