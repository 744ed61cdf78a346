//! Files of this machine.

use std::ffi::OsString;
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use rustix::fs::{Advice, AtFlags, CWD, Mode, OFlags, RenameFlags, fadvise, linkat, renameat_with};
use rustix::io::Errno;

use super::writers::{Temporary, create_and_rename};
use super::{FileWriter, REPLACED, Store};
use crate::{Kind, Status, in_parallel};

pub(super) struct Local;

/// Writeback starts after this many bytes, so that the final sync has little left to wait for.
const WRITEBACK_STEP: u64 = 4 << 20;

impl Store for Local {
    fn root(&self) -> &str {
        ""
    }

    fn stat(&self, path: &Path) -> Result<Option<Status>> {
        Ok(if_present(fs::symlink_metadata(path))?.map(|metadata| describe(&metadata, || fs::metadata(path))))
    }

    fn list(&self, folder: &Path) -> Result<Vec<(OsString, Status)>> {
        let describe_all = |children: &&[DirEntry]| {
            let mut found = Vec::with_capacity(children.len());
            for child in *children {
                if let Some(metadata) = if_present(child.metadata())? {
                    found.push((child.file_name(), describe(&metadata, || fs::metadata(child.path()))));
                }
            }
            Ok(found)
        };
        let children = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        Ok(in_parallel(&Vec::from_iter(children.chunks(2000)), describe_all)?.into_iter().flatten().collect())
    }

    fn open(&self, path: &Path, status: &Status, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let mut file = File::open(path)?;
        if status.kind == Kind::File {
            let now = status_of(&file.metadata()?);
            let at_most_grew =
                now.size > status.size || (now.size, now.modified) == (status.size, status.modified);
            ensure!(now.version == status.version && at_most_grew, REPLACED);
        }
        if range.start > 0 {
            file.seek(SeekFrom::Start(range.start))?;
        }
        Ok(Box::new(file))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn FileWriter>> {
        Ok(Writer::boxed(File::create(path)?, None))
    }

    fn create_whole(self: Arc<Self>, path: &Path) -> Result<Box<dyn FileWriter>> {
        // A file with no name leaves nothing behind even when the process is killed.
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        match rustix::fs::open(path.parent().unwrap_or(path), flags, Mode::from(0o666)) {
            Ok(file) => Ok(Writer::boxed(file.into(), Some(Temporary::beside(self, path)))),
            Err(_) => create_and_rename(self, path),
        }
    }

    fn make_folders(&self, path: &Path) -> Result<()> {
        Ok(fs::create_dir_all(path)?)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let remove = if path.is_dir() { fs::remove_dir_all } else { fs::remove_file };
        if_present(remove(path))?;
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        if !rename_with(from, to, RenameFlags::NOREPLACE)? {
            ensure!(self.stat(to)?.is_none(), io::Error::from(Errno::EXIST));
            fs::rename(from, to)?;
        }
        Ok(())
    }

    fn replace(&self, new: &Path, old: &Path) -> Result<bool> {
        let (old_metadata, new_is_file) = (fs::metadata(old)?, new.is_file());
        if old_metadata.is_file() == new_is_file {
            // A private output stays private.
            fs::set_permissions(new, old_metadata.permissions())?;
        }
        if old_metadata.is_file() && new_is_file {
            fs::rename(new, old)?;
            return Ok(true);
        }
        rename_with(new, old, RenameFlags::EXCHANGE)
    }

    fn sync_folder(&self, folder: &Path) -> Result<()> {
        Ok(File::open(folder)?.sync_all()?)
    }
}

/// Returns false on a file system that lacks the flag, such as NFS.
fn rename_with(from: &Path, to: &Path, flags: RenameFlags) -> Result<bool> {
    match renameat_with(CWD, from, CWD, to, flags) {
        Ok(()) => Ok(true),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Ok(false),
        Err(error) => Err(io::Error::from(error).into()),
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

fn describe(metadata: &Metadata, follow: impl FnOnce() -> io::Result<Metadata>) -> Status {
    if !metadata.is_symlink() {
        return status_of(metadata);
    }
    Status { is_link: true, ..status_of(follow().as_ref().unwrap_or(metadata)) }
}

fn status_of(metadata: &Metadata) -> Status {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => Kind::BrokenLink,
        _ => Kind::Stream,
    };
    // Inode numbers are reused at once, so the birth time is part of a file's identity. The device number
    // is not, because machines that share a file system disagree about it.
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Status {
        kind,
        size: if kind == Kind::File { metadata.len() } else { 0 },
        modified: metadata.modified().unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH),
        mode: metadata.mode() & 0o777,
        is_link: false,
        version: format!("{:x}-{:x}", metadata.ino(), born.unwrap_or_default().as_nanos()),
    }
}

struct Writer {
    file: BufWriter<File>,
    written: u64,
    /// Writeback has been started for the bytes before this offset.
    written_back: u64,
    /// The name to give a file that has none yet.
    link_as: Option<Temporary>,
}

impl Writer {
    fn boxed(file: File, link_as: Option<Temporary>) -> Box<dyn FileWriter> {
        Box::new(Writer {
            file: BufWriter::with_capacity(64 << 10, file),
            written: 0,
            written_back: 0,
            link_as,
        })
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        let whole_steps = self.written - self.written % WRITEBACK_STEP;
        if let Some(length) = NonZeroU64::new(whole_steps - self.written_back) {
            // On dirty pages this advice starts writeback without waiting for it, and evicts nothing.
            let _ = fadvise(self.file.get_ref(), self.written_back, Some(length), Advice::DontNeed);
            self.written_back = whole_steps;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl FileWriter for Writer {
    fn finish(mut self: Box<Self>) -> Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_data()?;
        let Some(temporary) = self.link_as else { return Ok(()) };
        let unnamed = format!("/proc/self/fd/{}", self.file.get_ref().as_raw_fd());
        linkat(CWD, unnamed, CWD, &temporary.path, AtFlags::SYMLINK_FOLLOW)?;
        temporary.persist()
    }
}
