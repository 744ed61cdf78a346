//! The few operations that each kind of store provides. Paths are absolute within the store.

mod local;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::Status;

pub trait FileWriter: Write + Send {
    /// The file is complete and durable only once this has succeeded.
    fn finish(self: Box<Self>) -> Result<()>;
}

pub(crate) trait Store: Send + Sync {
    /// What comes before a path in a URL, such as `s3://bucket`. Empty for local files.
    fn root(&self) -> &str;

    fn stat(&self, path: &Path) -> Result<Option<Status>>;

    fn list(&self, folder: &Path) -> Result<Vec<(OsString, Status)>>;

    /// Reads from `range.start` and may go on past `range.end`. Fails with [`REPLACED`] unless the file
    /// is still the one that `status` describes.
    fn open(&self, path: &Path, status: &Status, range: Range<u64>) -> Result<Box<dyn Read + Send>>;

    fn create(&self, path: &Path) -> Result<Box<dyn FileWriter>>;

    fn make_folders(&self, path: &Path) -> Result<()>;

    /// Removes a whole tree. It is no error if nothing is there.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Atomic, and fails if `to` exists.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Puts `new` in the place of `old` in one atomic step, which may leave the old one at `new`.
    /// Returns false, having done nothing, if the store cannot.
    fn replace(&self, new: &Path, old: &Path) -> Result<bool>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, _folder: &Path) -> Result<()> {
        Ok(())
    }
}

pub(crate) const REPLACED: &str = "it was replaced or rewritten while it was being read; run this again";

pub(crate) fn local() -> Arc<dyn Store> {
    Arc::new(local::Local)
}

pub(crate) fn remote(scheme: &str, _authority: &str) -> Result<Arc<dyn Store>> {
    bail!("{scheme}:// is not supported; use a local path, hdfs://, s3:// or s3a://")
}

/// Puts the file's name in its errors.
pub(crate) struct NamedWriter {
    pub writer: Box<dyn FileWriter>,
    pub name: String,
}

impl NamedWriter {
    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.name))
    }
}

impl Write for NamedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.named(error))
    }
}

impl FileWriter for NamedWriter {
    fn finish(self: Box<Self>) -> Result<()> {
        self.writer.finish().with_context(|| format!("cannot write {}", self.name))
    }
}
