//! Brings cached files from a worker's data folder, where `fs put` left them, so that they ship like any other.

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::cli::Globals;
use crate::cli::fs::{self, transfer};

/// The copies last as long as this does.
pub struct Fetcher<'a> {
    globals: &'a Globals,
    folders: Vec<TempDir>,
}

impl<'a> Fetcher<'a> {
    pub fn new(globals: &'a Globals) -> Self {
        Fetcher { globals, folders: Vec::new() }
    }

    /// Where this process can read what the job knows as `path`.
    pub fn fetch(&mut self, path: String) -> Result<String> {
        if self.globals.worker.is_none() || path.contains(":/") {
            return Ok(path);
        }
        let mut files = fs::file_system(self.globals)?;
        let source =
            files.stat(&path)?.with_context(|| format!("cannot ship {path}: the worker has no such file"))?;
        let folder = self.folders.push_mut(tempfile::tempdir()?);
        let copy = format!("{}/{}", folder.path().display(), source.name());
        transfer::get(&mut files, &[source], &copy, false)?;
        Ok(copy)
    }
}
