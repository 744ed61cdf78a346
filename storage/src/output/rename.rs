//! Staging on a store that can rename: local files and HDFS.
//!
//! ```text
//! out                  the target
//! .mymr-ID/new         the output being written
//! .mymr-ID/new-is-V    names which file or folder `new` was when the commit began
//! .mymr-ID/old         the old output, on a store that cannot swap two names in one step
//! ```
//!
//! Once a commit has begun, it has happened exactly when `new` is no longer that file or folder.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Layout, SUCCESS};
use crate::{FileWriter, Location};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stage {
    pub target: Location,
    layout: Layout,
    folder: Location,
}

impl Stage {
    pub fn new(target: Location, layout: Layout) -> Result<Stage> {
        let parent =
            target.parent().with_context(|| format!("{target} cannot be an output; name a path in it"))?;
        let folder = parent.join(format!(".mymr-{:016x}", RandomState::new().hash_one(std::process::id())));
        Ok(Stage { target, layout, folder })
    }

    pub fn prepare(&self) -> Result<()> {
        let deepest = if self.layout == Layout::Parts { self.staged() } else { self.folder.clone() };
        deepest.store.make_folders(&deepest.path)
    }

    pub fn create(&self, part: Option<&str>) -> Result<Box<dyn FileWriter>> {
        let part = part.unwrap_or_default();
        self.staged().join(part).create(&self.target.join(part))
    }

    /// Completes the staged output and makes it durable.
    pub fn seal(&self) -> Result<()> {
        let staged = self.staged();
        if self.layout == Layout::Parts {
            self.create(Some(SUCCESS))?.finish()?;
            staged.store.sync_folder(&staged.path)?;
        }
        let entry = staged.stat()?.with_context(|| format!("{staged} was removed while the job ran"))?;
        staged.store.make_folders(&self.marker(&entry.status.version).path)?;
        staged.store.sync_folder(&self.folder.path)
    }

    pub fn publish(&self, target_exists: bool) -> Result<()> {
        let Location { store, path: target, .. } = &self.target;
        let staged = self.staged().path;
        if !target_exists {
            store.rename(&staged, target)?;
        } else if !store.replace(&staged, target)? {
            store.rename(target, &self.old().path)?;
            store.rename(&staged, target)?;
        }
        store.sync_folder(target.parent().unwrap_or(target))
    }

    /// Whether a commit that began has happened. If not, the old output is put back.
    pub fn settle(&self) -> Result<bool> {
        let Some(staged) = self.staged().stat()? else { return Ok(true) };
        if self.marker(&staged.status.version).stat()?.is_none() {
            return Ok(true);
        }
        if self.old().stat()?.is_some() && self.target.stat()?.is_none() {
            self.target.store.rename(&self.old().path, &self.target.path)?;
        }
        Ok(false)
    }

    pub fn clean_up(&self) -> Result<()> {
        self.folder.remove()
    }

    fn staged(&self) -> Location {
        self.folder.join("new")
    }

    fn old(&self) -> Location {
        self.folder.join("old")
    }

    fn marker(&self, version: &str) -> Location {
        self.folder.join(format!("new-is-{version}"))
    }
}
