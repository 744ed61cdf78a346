//! Lends a job's side files to its attempts. All share one copy, which therefore must not change.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};

pub struct SideFiles {
    folder: PathBuf,
    /// Every file with its size and time, if permissions cannot protect it.
    watched: Vec<(PathBuf, Stamp)>,
}

type Stamp = Option<(u64, SystemTime)>;

impl SideFiles {
    /// As YARN does, makes each file read-only, and executable so that one script can start another.
    pub fn protect(folder: &Path) -> Result<Self> {
        let (mut watched, is_root) = (Vec::new(), rustix::process::geteuid().is_root());
        let mut pending = Vec::from_iter(folder.exists().then(|| folder.to_owned()));
        while let Some(parent) = pending.pop() {
            for entry in fs::read_dir(parent)? {
                let entry = entry?;
                let (path, metadata) = (entry.path(), entry.metadata()?);
                if metadata.is_dir() {
                    pending.push(path);
                } else if metadata.is_file() {
                    let mode = metadata.permissions().mode() & !0o222 | 0o100;
                    fs::set_permissions(&path, Permissions::from_mode(mode))?;
                    watched.extend(is_root.then(|| (path.clone(), stamp(&path))));
                }
            }
        }
        Ok(SideFiles { folder: folder.to_owned(), watched })
    }

    pub fn link_into(&self, working_folder: &Path) -> Result<()> {
        if self.folder.exists() {
            for entry in fs::read_dir(&self.folder)? {
                let entry = entry?;
                symlink(entry.path(), working_folder.join(entry.file_name()))?;
            }
        }
        Ok(())
    }

    pub fn check_unchanged(&self) -> Result<()> {
        // Python refreshes its caches by itself, to no effect on a result.
        for (path, before) in self.watched.iter().filter(|(path, _)| path.extension() != Some("pyc".as_ref()))
        {
            ensure!(
                stamp(path) == *before,
                "a script changed the side file `{}`, which all tasks share; let it work on a copy",
                path.strip_prefix(&self.folder)?.display()
            );
        }
        Ok(())
    }
}

fn stamp(file: &Path) -> Stamp {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}
