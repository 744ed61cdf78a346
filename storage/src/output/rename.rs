//! Commit on a store that can rename: local files and HDFS.
//!
//! ```text
//! out                  the target
//! .mymr-ID/ATTEMPT     a file being written
//! .mymr-ID/new         the sealed output
//! .mymr-ID/new-is-V    names which file or folder `new` was when it was sealed
//! .mymr-ID/old         the old output, on a store that cannot swap two names in one step
//! ```
//!
//! Once a commit has begun, it has happened exactly when `new` is no longer that file or folder.

use anyhow::{Context, Result};

use super::{Attempt, Committer, Layout, OutputTicket, SUCCESS};
use crate::{FileWriter, Location, in_parallel};

pub(super) struct ByRename<'a>(pub &'a OutputTicket);

impl Committer for ByRename<'_> {
    fn prepare(&self) -> Result<()> {
        self.0.folder.store.make_folders(&self.0.folder.path)
    }

    fn create(&self, attempt: &Attempt) -> Result<Box<dyn FileWriter>> {
        self.0.folder.store.create(&self.0.folder.path.join(&attempt.id))
    }

    fn seal(&self, attempts: &[Attempt]) -> Result<()> {
        let Location { store, path: folder, .. } = &self.0.folder;
        let new = self.sealed();
        if self.0.layout == Layout::Parts {
            store.make_folders(&new.path)?;
        }
        in_parallel(attempts, |attempt| {
            store.rename(&folder.join(&attempt.id), &new.join(&attempt.part).path)
        })?;
        if self.0.layout == Layout::Parts {
            store.create(&new.path.join(SUCCESS))?.finish()?;
        }
        let entry = new.stat()?.context("nothing was written")?;
        store.make_folders(&self.marker(&entry.status.version).path)?;
        store.sync_folder(folder)?;
        if entry.is_folder() { store.sync_folder(&new.path) } else { Ok(()) }
    }

    fn publish(&self, target_exists: bool) -> Result<()> {
        let Location { store, path: target, .. } = &self.0.target;
        let new = self.sealed().path;
        if !target_exists {
            store.rename(&new, target)?;
        } else if !store.replace(&new, target)? {
            store.rename(target, &self.old().path)?;
            store.rename(&new, target)?;
        }
        store.sync_folder(target.parent().unwrap_or(target))
    }

    fn settle(&self) -> Result<bool> {
        let Some(new) = self.sealed().stat()? else { return Ok(true) };
        if self.marker(&new.status.version).stat()?.is_none() {
            return Ok(true);
        }
        let target = &self.0.target;
        if self.old().stat()?.is_some() && target.stat()?.is_none() {
            target.store.rename(&self.old().path, &target.path)?;
        }
        Ok(false)
    }

    fn clean_up(&self) -> Result<()> {
        self.0.folder.remove()
    }
}

impl ByRename<'_> {
    fn sealed(&self) -> Location {
        self.0.folder.join("new")
    }

    fn old(&self) -> Location {
        self.0.folder.join("old")
    }

    fn marker(&self, version: &str) -> Location {
        self.0.folder.join(format!("new-is-{version}"))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::record::{self, State};
    use super::*;
    use crate::{Layout, OutputRequest, Recovery, StagedOutput, Storage, recover};

    /// Overwrites a folder that holds `part-00000`, and dies after `steps` of the commit.
    fn check_death_after(steps: impl FnOnce(&ByRename<'_>) -> Result<()>, expected: Recovery) {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("out")).unwrap();
        fs::write(top.path().join("out/part-00000"), "old").unwrap();
        let target = Storage::new(top.path(), false).unwrap().resolve("out").unwrap();
        let record = &top.path().join("record");
        let request = OutputRequest { target, layout: Layout::Parts, overwrite: true, inputs: &[], record };
        let output = std::mem::ManuallyDrop::new(StagedOutput::begin(request).unwrap());
        let committer = ByRename(output.ticket());
        committer.seal(&[]).unwrap();
        record::set_state(record, State::Committing).unwrap();
        steps(&committer).unwrap();

        for _ in 0..2 {
            assert_eq!(recover(record).unwrap(), expected);
            assert_eq!(top.path().join("out/_SUCCESS").exists(), expected == Recovery::Committed);
            assert_eq!(top.path().join("out/part-00000").exists(), expected == Recovery::NotCommitted);
            assert_eq!(fs::read_dir(top.path()).unwrap().count(), 2);
        }
    }

    #[test]
    fn recovery_tells_how_far_a_commit_came() {
        check_death_after(|_| Ok(()), Recovery::NotCommitted);
        check_death_after(
            |stage| Ok(fs::rename(&stage.0.target.path, stage.old().path)?),
            Recovery::NotCommitted,
        );
        check_death_after(|stage| stage.publish(true), Recovery::Committed);
    }
}
