//! A list that can be read many times and may outgrow memory.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::Setup;
use crate::abi::{SCRATCH_KEY, entries};

const MEMORY_BYTES: usize = 1 << 20;

/// A list of byte strings, for a reducer that must go over a group's values more than once. Past a megabyte
/// it moves to a scratch file, so a hot key cannot fill memory.
#[derive(Default)]
pub struct Spool {
    folder: PathBuf,
    file: Option<File>,
    /// The lengths of the chunks in the file, which come before `recent`.
    chunks: Vec<usize>,
    stored: u64,
    recent: Vec<u8>,
}

impl Spool {
    /// An empty list, which spills beside the job's other scratch files.
    pub fn new(setup: &mut Setup) -> Result<Spool> {
        Ok(Spool { folder: setup.get(SCRATCH_KEY)?.unwrap_or_else(std::env::temp_dir), ..Spool::default() })
    }

    /// Adds an item at the end.
    #[inline]
    pub fn push(&mut self, item: &[u8]) -> Result<()> {
        entries::push(&mut self.recent, item, &[]);
        if self.recent.len() < MEMORY_BYTES {
            return Ok(());
        }
        self.store()
            .with_context(|| format!("cannot spill to {}; free some space there", self.folder.display()))
    }

    /// Calls `visit` with every item in order.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let (mut chunk, mut position) = (Vec::new(), 0);
        for (&length, file) in self.chunks.iter().zip(self.file.iter().cycle()) {
            chunk.resize(length, 0);
            file.read_exact_at(&mut chunk, position).context("cannot read a scratch file")?;
            position += length as u64;
            entries::iter(&chunk).for_each(|(item, _)| visit(item));
        }
        entries::iter(&self.recent).for_each(|(item, _)| visit(item));
        Ok(())
    }

    /// Empties the list.
    #[inline]
    pub fn clear(&mut self) {
        self.chunks.clear();
        self.recent.clear();
        self.stored = 0;
    }

    fn store(&mut self) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                fs::create_dir_all(&self.folder)?;
                let path = self.folder.join(format!("spool-{:x}", RandomState::new().hash_one(0)));
                let file = self.file.insert(File::create_new(&path)?);
                fs::remove_file(path)?;
                file
            }
        };
        file.write_all_at(&self.recent, self.stored)?;
        self.stored += self.recent.len() as u64;
        self.chunks.push(self.recent.len());
        self.recent.clear();
        Ok(())
    }
}
