//! Wrappers that serve the writers of every store.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{FileWriter, Store, temporary_name};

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

/// Runs `after` once `writer` is finished. If the writer is dropped instead, so is `after`.
pub(crate) fn on_finish(
    writer: Box<dyn FileWriter>,
    after: impl FnOnce() -> Result<()> + Send + 'static,
) -> Box<dyn FileWriter> {
    Box::new(OnFinish { writer, after })
}

/// Writes under a hidden name, and renames the file when it is finished.
pub(super) fn create_and_rename(store: Arc<dyn Store>, path: &Path) -> Result<Box<dyn FileWriter>> {
    let temporary = Temporary::beside(store, path);
    Ok(on_finish(temporary.store.create(&temporary.path)?, || temporary.persist()))
}

struct OnFinish<F> {
    writer: Box<dyn FileWriter>,
    after: F,
}

impl<F> Write for OnFinish<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl<F: FnOnce() -> Result<()> + Send> FileWriter for OnFinish<F> {
    fn finish(self: Box<Self>) -> Result<()> {
        self.writer.finish()?;
        (self.after)()
    }
}

/// A hidden name beside `target`. What is left under it is removed on drop.
pub(super) struct Temporary {
    store: Arc<dyn Store>,
    pub path: PathBuf,
    target: PathBuf,
}

impl Temporary {
    pub fn beside(store: Arc<dyn Store>, target: &Path) -> Temporary {
        Temporary { store, path: target.with_file_name(temporary_name()), target: target.to_owned() }
    }

    pub fn persist(self) -> Result<()> {
        match self.store.stat(&self.target)? {
            None => self.store.rename(&self.path, &self.target)?,
            Some(old) => {
                let replaced =
                    old.kind == crate::Kind::File && self.store.replace(&self.path, &self.target)?;
                ensure!(replaced, "something other than a file is in its place");
            }
        }
        self.store.sync_folder(self.target.parent().unwrap_or(&self.target))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = self.store.remove(&self.path);
    }
}
