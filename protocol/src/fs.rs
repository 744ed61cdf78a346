//! The requests behind the `fs` commands. A path is read as a job's would be on that worker.

use serde::{Deserialize, Serialize};

use crate::wire::{Command, Request};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileInfo {
    /// An absolute path or a URL.
    pub path: String,
    pub is_folder: bool,
    pub size: u64,
    /// Seconds since 1970.
    pub modified: u64,
    /// Unix permission bits.
    pub mode: u32,
}

impl FileInfo {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Each reply holds a batch of the results, and an empty batch ends them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Find {
    pub path: String,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// The path itself, if it exists.
    Exact,
    /// The path itself or, if it does not exist, what it matches as a glob.
    Matches,
    /// What a folder holds.
    Children,
    /// The path and all under it, each folder before what it holds.
    Tree,
}

impl Request for Find {
    const COMMAND: Command = *b"fs_find";
    type Reply = Vec<FileInfo>;
}

/// A stream of the file's bytes follows the reply.
#[derive(Debug, Serialize, Deserialize)]
pub struct Get(pub String);

impl Request for Get {
    const COMMAND: Command = *b"fs_read";
    type Reply = ();
}

/// After the reply the client sends a stream, which is answered once the file is in place.
#[derive(Debug, Serialize, Deserialize)]
pub struct Put {
    pub path: String,
    pub overwrite: bool,
}

impl Request for Put {
    const COMMAND: Command = *b"fs_save";
    type Reply = ();
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Edit {
    /// With the folders above it. One that exists is no error.
    MakeFolder(String),
    /// A file or a whole folder.
    Remove(String),
    Rename {
        from: String,
        to: String,
    },
}

impl Request for Edit {
    const COMMAND: Command = *b"fs_edit";
    type Reply = ();
}
