//! HDFS, through its own RPC and block protocols.

use std::ffi::OsString;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use super::network::{RUNTIME, ReadAhead, as_text};
use super::writers::create_and_rename;
use super::{FileWriter, REPLACED, Store};
use crate::{Kind, Status};

pub(super) struct Hdfs {
    root: String,
    client: Client,
}

/// The waits before each further try of a read from DataNodes. The library retries calls to the NameNode.
const RETRY_WAITS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

impl Hdfs {
    pub fn new(root: &str) -> Result<Hdfs> {
        let builder = || ClientBuilder::new().with_url(root).with_io_runtime(RUNTIME.handle().clone());
        // The usual settings wait minutes for a NameNode to come back. That suits a running job, but a wrong
        // address should fail at once.
        let impatient = builder().with_config([
            ("dfs.client.failover.max.attempts", "3"),
            ("dfs.client.failover.sleep.base.millis", "200"),
        ]);
        Hdfs { root: root.to_owned(), client: impatient.build()? }.stat(Path::new("/"))?;
        Ok(Hdfs { root: root.to_owned(), client: builder().build()? })
    }

    fn call<T>(&self, request: impl Future<Output = hdfs_native::Result<T>>) -> Result<T> {
        RUNTIME.block_on(request).map_err(|error| match error {
            HdfsError::IOError(error) => anyhow!(
                "cannot reach the NameNode at {}: {error}; check its address and that it runs",
                self.root
            ),
            error => brief(error),
        })
    }
}

impl Store for Hdfs {
    fn root(&self) -> &str {
        &self.root
    }

    fn stat(&self, path: &Path) -> Result<Option<Status>> {
        let path = as_text(path)?;
        self.call(async {
            match self.client.get_file_info(path).await {
                Err(HdfsError::FileNotFound(_)) => Ok(None),
                status => status.map(|status| Some(status_of(&status))),
            }
        })
    }

    fn list(&self, folder: &Path) -> Result<Vec<(OsString, Status)>> {
        let folder = as_text(folder)?;
        let children = self.call(self.client.list_status(folder, false))?;
        let name = |child: &FileStatus| child.path.rsplit('/').next().unwrap_or_default().into();
        Ok(children.iter().map(|child| (name(child), status_of(child))).collect())
    }

    fn open(&self, path: &Path, status: &Status, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let text = as_text(path)?;
        // The reader is bound to the file's blocks, so one check after opening it is enough.
        let file = self.call(self.client.read(text)).map(Arc::new);
        ensure!(self.stat(path)?.is_some_and(|now| now.version == status.version), REPLACED);
        let file = file?;
        Ok(ReadAhead::boxed(file.file_length() as u64, range, move |range: Range<u64>| {
            let file = file.clone();
            let (offset, length) = (range.start as usize, (range.end - range.start) as usize);
            async move { retry(|| file.read_range(offset, length)).await.map_err(brief) }
        }))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn FileWriter>> {
        // A late attempt must not bring back a staging folder that has been removed.
        let options = WriteOptions { create_parent: false, ..WriteOptions::default() };
        let file = self.call(self.client.create(as_text(path)?, options))?;
        Ok(Box::new(BufWriter::with_capacity(1 << 20, Writer(file))))
    }

    fn create_whole(self: Arc<Self>, path: &Path) -> Result<Box<dyn FileWriter>> {
        create_and_rename(self, path)
    }

    fn make_folders(&self, path: &Path) -> Result<()> {
        self.call(self.client.mkdirs(as_text(path)?, 0o777, true))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.call(self.client.delete(as_text(path)?, true)).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.call(self.client.rename(as_text(from)?, as_text(to)?, false))
    }

    fn replace(&self, new: &Path, old: &Path) -> Result<bool> {
        let (Some(new_status), Some(old_status)) = (self.stat(new)?, self.stat(old)?) else {
            return Ok(false);
        };
        if new_status.kind == old_status.kind {
            // A private output stays private.
            self.call(self.client.set_permission(as_text(new)?, old_status.mode))?;
        }
        let both_are_files = (new_status.kind, old_status.kind) == (Kind::File, Kind::File);
        if both_are_files {
            self.call(self.client.rename(as_text(new)?, as_text(old)?, true))?;
        }
        Ok(both_are_files)
    }
}

async fn retry<T, F: Future<Output = hdfs_native::Result<T>>>(
    request: impl Fn() -> F,
) -> hdfs_native::Result<T> {
    for wait in RETRY_WAITS {
        match request().await {
            Err(HdfsError::IOError(error)) if error.kind() == io::ErrorKind::TimedOut => {
                return Err(error.into());
            }
            Err(HdfsError::IOError(_) | HdfsError::DataTransferError(_)) => tokio::time::sleep(wait).await,
            result => return result,
        }
    }
    request().await
}

/// Drops the Java stack trace that follows a server's message.
fn brief(error: HdfsError) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

fn status_of(status: &FileStatus) -> Status {
    Status {
        kind: if status.isdir { Kind::Folder } else { Kind::File },
        size: status.length as u64,
        modified: UNIX_EPOCH + Duration::from_millis(status.modification_time),
        mode: u32::from(status.permission) & 0o777,
        is_link: false,
        // The client does not tell inode numbers. The time changes only when a writer closes the file.
        version: format!("hdfs-{}", status.modification_time),
    }
}

struct Writer(hdfs_native::file::FileWriter);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = Bytes::copy_from_slice(&bytes[..bytes.len().min(1 << 20)]);
        RUNTIME.block_on(self.0.write_bytes(bytes)).map_err(|error| io::Error::other(brief(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileWriter for BufWriter<Writer> {
    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        RUNTIME.block_on(self.get_mut().0.close()).map_err(brief)
    }
}
