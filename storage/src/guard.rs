//! Which local paths may be reached: none in a task directory, and none outside a confined base.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::{Entry, Kind, Location, Status, Storage};

/// A folder that holds a file of this name is a task directory.
pub const TASK_DIR_MARKER: &str = ".mymr-task-dir";

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

impl Storage {
    /// What `path` names, if anything. A link that cannot be followed is described itself.
    pub fn look_up(&self, path: &str) -> Result<Option<Entry>> {
        let (start, rest) = self.split_start(path)?;
        let location = start.join(rest);
        let is_in_reach = || location.parent().is_some_and(|parent| self.admit(&parent).is_ok());
        match self.dead_end(&location) {
            Some(link) if is_in_reach() => Ok(Some(link)),
            _ => self.admit(&location).and_then(|()| location.stat()),
        }
    }

    /// Removes a file, a link or a whole folder, unless that would take a task directory or the base with it.
    pub fn remove(&self, entry: &Entry) -> Result<()> {
        self.check_removable(entry)?;
        entry.location.remove()
    }

    /// Moves a file or folder within one store, to a name that is free.
    pub fn rename(&self, entry: &Entry, to: &Location) -> Result<()> {
        self.check_removable(entry)?;
        let from = &entry.location;
        ensure!(
            from.store.root() == to.store.root(),
            "{from} and {to} are in different stores; copy it instead"
        );
        ensure!(to.stat()?.is_none(), "{to} already exists");
        to.parent().map_or(Ok(()), |parent| parent.make_folders())?;
        from.store.rename(&from.path, &to.path).with_context(|| format!("cannot move {from} to {to}"))
    }

    fn check_removable(&self, entry: &Entry) -> Result<()> {
        let location = &entry.location;
        ensure!(location.parent().is_some(), "{location} is the top folder, which cannot be removed");
        if let Some(path) = location.local_path() {
            if entry.status.is_link {
                // A link is removed itself, so it is the link that must be within reach.
                location.parent().map_or(Ok(()), |parent| self.admit(&parent))?;
            } else if entry.is_folder() {
                ensure!(
                    !self.base.starts_with(real_path(path)?),
                    "{location} is or holds the working folder, which cannot be removed"
                );
                refuse_task_dirs(location)?;
            }
        }
        Ok(())
    }

    /// The link at `location`, with nothing of its target, if it leaves a confined base or is a loop.
    pub(crate) fn dead_end(&self, location: &Location) -> Option<Entry> {
        let path = location.local_path()?;
        let link = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_symlink)?;
        let kind = match real_path(path) {
            Ok(real) if !self.confined || real.starts_with(&self.base) => return None,
            Ok(_) => Kind::OutwardLink,
            Err(_) => Kind::BrokenLink,
        };
        let modified = link.modified().ok()?;
        let status = Status { kind, size: 0, modified, mode: 0o777, is_link: true, version: String::new() };
        Some(Entry { location: location.clone(), status })
    }

    pub(crate) fn admit(&self, location: &Location) -> Result<()> {
        if let Some(folder) = self.task_dir_around(location)? {
            bail!(
                "{location} reaches into the task directory {}, which is closed to jobs and to `fs` commands; \
                 choose a path outside it",
                folder.display()
            );
        }
        Ok(())
    }

    /// The task directory that `location` is or lies in. Leaving a confined base is an error.
    pub(crate) fn task_dir_around(&self, location: &Location) -> Result<Option<PathBuf>> {
        let Some(path) = location.local_path() else { return Ok(None) };
        let real = real_path(path)?;
        ensure!(
            !self.confined || real.starts_with(&self.base),
            "{location} leaves the worker's data folder, {}; give a path inside it",
            self.base.display()
        );
        // Creating a marker would close the folder around it for good.
        let is_closed = |path: &&Path| path.ends_with(TASK_DIR_MARKER) || path.join(TASK_DIR_MARKER).exists();
        Ok(real.ancestors().find(is_closed).map(Path::to_owned))
    }
}

fn refuse_task_dirs(folder: &Location) -> Result<()> {
    for child in folder.list()? {
        ensure!(
            child.location.name() != TASK_DIR_MARKER,
            "{folder} is a task directory, which cannot be removed this way"
        );
        if child.is_folder() && !child.status.is_link {
            refuse_task_dirs(&child.location)?;
        }
    }
    Ok(())
}

/// An absolute path with its symlinks resolved, even if it, or what a link points to, does not exist.
pub(crate) fn real_path(path: &Path) -> Result<PathBuf> {
    let mut links_left = MAX_LINKS;
    match follow(PathBuf::new(), path, &mut links_left) {
        Some(real) => Ok(real),
        None => bail!("{} leads through a loop of symbolic links", path.display()),
    }
}

fn follow(mut real: PathBuf, path: &Path, links_left: &mut usize) -> Option<PathBuf> {
    for name in path {
        if name == ".." {
            real.pop();
        } else if name != "." {
            real.push(name);
            if let Ok(target) = fs::read_link(&real) {
                *links_left = links_left.checked_sub(1)?;
                real.pop();
                real = follow(real, &target, links_left)?;
            }
        }
    }
    Some(real)
}
