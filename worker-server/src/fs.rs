//! File operations by path. The `fs` commands call them directly, or through a worker's connection.

use std::io::Read;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Result, bail, ensure};
use protocol::Connection;
use protocol::fs::{Edit, FileInfo, Find, Get, Put, Scope};
use storage::{Entry, FileWriter, InputFile, Storage};

#[derive(Clone)]
pub struct Files(pub Storage);

/// So many of the longest paths fit in one frame.
const BATCH: usize = 500;

impl Files {
    pub fn find(&self, path: &str, scope: Scope) -> Result<Vec<FileInfo>> {
        let mut entries = Vec::new();
        match scope {
            Scope::Exact => entries.extend(self.0.resolve(path)?.stat()?),
            Scope::Matches => entries = self.0.matches(path, |_| true)?,
            Scope::Children => entries = self.0.children(&self.0.resolve(path)?, |_| true)?,
            Scope::Tree => {
                self.0.walk(self.existing(path)?, |_| true, &mut |entry| {
                    entries.push(entry);
                    Ok(())
                })?;
                entries.sort_by_cached_key(|entry| PathBuf::from(entry.location.to_string()));
            }
        }
        Ok(entries.iter().map(describe).collect())
    }

    pub fn open(&self, path: &str) -> Result<Box<dyn Read + Send>> {
        InputFile::try_from(self.existing(path)?)?.open(0..u64::MAX)
    }

    /// The file appears only when the writer is finished. Missing folders above it are made.
    pub fn create(&self, path: &str, overwrite: bool) -> Result<Box<dyn FileWriter>> {
        let location = self.0.resolve(path)?;
        if let Some(old) = location.stat()? {
            ensure!(old.status.kind == storage::Kind::File, "{location} exists and is not a file");
            ensure!(overwrite, "{location} already exists; add -f to replace it");
        } else if let Some(parent) = location.parent() {
            parent.make_folders()?;
        }
        location.create_whole()
    }

    pub fn edit(&self, edit: &Edit) -> Result<()> {
        match edit {
            Edit::MakeFolder(path) => self.0.resolve(path)?.make_folders(),
            Edit::Remove(path) => self.0.remove(&self.existing(path)?),
            Edit::Rename { from, to } => self.0.rename(&self.existing(from)?, &self.0.resolve(to)?),
        }
    }

    pub(crate) fn answer_find(&self, request: Find, connection: &mut Connection) -> Result<()> {
        match self.find(&request.path, request.scope) {
            Ok(found) => {
                found.chunks(BATCH).chain([&[][..]]).try_for_each(|batch| connection.sender.reply(Ok(batch)))
            }
            Err(error) => connection.sender.reply::<()>(Err(error)),
        }
    }

    pub(crate) fn answer_get(&self, Get(path): Get, connection: &mut Connection) -> Result<()> {
        let Some(source) = accept(self.open(&path), connection)? else { return Ok(()) };
        connection.sender.send_stream(source)
    }

    pub(crate) fn answer_put(&self, request: Put, connection: &mut Connection) -> Result<()> {
        let Some(mut writer) = accept(self.create(&request.path, request.overwrite), connection)? else {
            return Ok(());
        };
        connection.receiver.receive_stream(&mut writer, u64::MAX)?;
        connection.sender.reply(writer.finish())
    }

    fn existing(&self, path: &str) -> Result<Entry> {
        if let Some(entry) = self.0.look_up(path)? {
            return Ok(entry);
        }
        let cause = if path.contains(char::REPLACEMENT_CHARACTER) {
            "has a name that is not UTF-8; rename it"
        } else {
            "does not exist"
        };
        bail!("{} {cause}", self.0.resolve(path)?)
    }
}

/// Tells the client whether a stream follows. After a refusal the connection can go on.
fn accept<T>(opened: Result<T>, connection: &mut Connection) -> Result<Option<T>> {
    match opened {
        Ok(file) => connection.sender.reply(Ok(())).map(|()| Some(file)),
        Err(error) => connection.sender.reply::<()>(Err(error)).map(|()| None),
    }
}

fn describe(entry: &Entry) -> FileInfo {
    FileInfo {
        path: entry.location.to_string(),
        is_folder: entry.is_folder(),
        size: entry.status.size,
        modified: entry.status.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        mode: entry.status.mode,
    }
}
