//! The files that a command works on: this machine's, or a worker's.

use std::io::{self, Read, Write};

use anyhow::Result;
use protocol::Connection;
use protocol::fs::{Edit, FileInfo, Find, Get, Put, Scope};
use storage::Storage;
use worker_server::Files;

pub enum FileSystem {
    Here(Files),
    Worker(Connection),
}

/// This machine's files, from the working folder.
pub fn local_files() -> Result<Files> {
    Ok(Files(Storage::new(".".as_ref(), false)?))
}

impl FileSystem {
    pub fn find(&mut self, path: &str, scope: Scope) -> Result<Vec<FileInfo>> {
        let connection = match self {
            FileSystem::Here(files) => return files.find(path, scope),
            FileSystem::Worker(connection) => connection,
        };
        let mut found = Vec::new();
        let mut batch = connection.call(&Find { path: path.to_owned(), scope })?;
        while !batch.is_empty() {
            found.append(&mut batch);
            batch = connection.receiver.reply()?;
        }
        Ok(found)
    }

    pub fn stat(&mut self, path: &str) -> Result<Option<FileInfo>> {
        Ok(self.find(path, Scope::Exact)?.pop())
    }

    pub fn read(&mut self, path: &str, mut sink: impl Write) -> Result<()> {
        match self {
            FileSystem::Here(files) => copy(files.open(path)?, &mut sink),
            FileSystem::Worker(connection) => {
                connection.call(&Get(path.to_owned()))?;
                connection.receiver.receive_stream(sink, u64::MAX)
            }
        }
    }

    /// The file appears only if all of `source` arrives.
    pub fn write(&mut self, path: &str, overwrite: bool, source: impl Read) -> Result<()> {
        match self {
            FileSystem::Here(files) => {
                let mut writer = files.create(path, overwrite)?;
                copy(source, &mut writer)?;
                writer.finish()
            }
            FileSystem::Worker(connection) => {
                connection.call(&Put { path: path.to_owned(), overwrite })?;
                connection.sender.send_stream(source)?;
                connection.receiver.reply()
            }
        }
    }

    pub fn edit(&mut self, edit: Edit) -> Result<()> {
        match self {
            FileSystem::Here(files) => files.edit(&edit),
            FileSystem::Worker(connection) => connection.call(&edit),
        }
    }
}

fn copy(source: impl Read, sink: &mut impl Write) -> Result<()> {
    io::copy(&mut io::BufReader::with_capacity(256 << 10, source), sink)?;
    Ok(sink.flush()?)
}
