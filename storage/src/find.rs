//! Turns a file, folder or glob into the files that a job reads.

use std::iter;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::{Entry, InputFile, Kind, Location, Storage, TASK_DIR_MARKER, in_parallel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// A name that exists as typed is never a glob, and is read even if it is hidden. Folders are recursive.
    Plain,
    /// Every name is a glob, and a hidden one is skipped even when named directly. Unless `recursive`, a
    /// folder inside a folder is an error.
    Hadoop { recursive: bool },
}

impl Storage {
    /// The files, sorted by path. `_x` and `.x` are skipped in folders and globs. Matching nothing is an
    /// error, but an empty folder is not.
    pub fn find(&self, pattern: &str, selection: Selection) -> Result<Vec<InputFile>> {
        let visible = |entry: &Entry| !entry.is_hidden();
        let (matches, recursive) = match selection {
            Selection::Plain => (self.matches(pattern, visible)?, true),
            Selection::Hadoop { recursive } => {
                (self.glob(pattern, visible)?.into_iter().filter(visible).collect(), recursive)
            }
        };
        if matches.is_empty() {
            let location = self.resolve(pattern)?;
            match location.stat()? {
                Some(entry) if entry.is_hidden() => bail!(
                    "the input {location} is skipped because its name starts with _ or a dot; rename it"
                ),
                Some(_) => bail!(
                    "the input {location} is read as a pattern; put a backslash before each of * ? [ {{"
                ),
                None => bail!("the input {location} does not exist or matches no files"),
            }
        }

        let mut files = Vec::new();
        for top in matches {
            let top_location = top.location.clone();
            self.walk(top, visible, &mut |entry| {
                let is_top = entry.location == top_location;
                match entry.status.kind {
                    Kind::Folder => ensure!(
                        recursive || is_top,
                        "the input folder {top_location} holds the folder {}; to read it too, add \
                         -D mapreduce.input.fileinputformat.input.dir.recursive=true",
                        entry.location.name()
                    ),
                    Kind::Stream if !is_top => {
                        log::warn!("skipping {}, which is not a regular file", entry.location)
                    }
                    _ => files.push(InputFile::try_from(entry)?),
                }
                Ok(())
            })?;
        }
        files.sort_by(|a, b| a.location.path.as_os_str().cmp(b.location.path.as_os_str()));
        if selection == Selection::Plain {
            files.dedup_by(|a, b| a.location == b.location);
        }
        Ok(files)
    }

    /// What `pattern` names as typed or, failing that, as a glob whose wildcards match what `keep` accepts.
    pub fn matches(&self, pattern: &str, keep: fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        match self.look_up(pattern)? {
            Some(entry) => Ok(vec![entry]),
            None => self.glob(pattern, keep),
        }
    }

    /// What `keep` accepts in a folder, sorted by name, less task directories and links into them.
    pub fn children(&self, folder: &Location, keep: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        let mut children = Vec::new();
        for child in folder.list()?.into_iter().filter(keep) {
            if child.status.is_link
                && let Some(link) = self.dead_end(&child.location)
            {
                children.push(link);
                continue;
            }
            let is_closed = match child.location.local_path() {
                Some(_) if child.status.is_link => self.task_dir_around(&child.location)?.is_some(),
                Some(path) => child.is_folder() && path.join(TASK_DIR_MARKER).exists(),
                None => false,
            };
            if !is_closed {
                children.push(child);
            }
        }
        Ok(children)
    }

    /// Visits `top` and all that `keep` accepts under it, level by level. Follows symlinks.
    pub fn walk(
        &self,
        top: Entry,
        keep: fn(&Entry) -> bool,
        visit: &mut dyn FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let is_remote = top.location.is_remote();
        let mut level = vec![(None, vec![top])];
        while !level.is_empty() {
            let mut folders = Vec::new();
            for (above, entries) in level {
                for entry in entries {
                    if entry.is_folder() {
                        folders.push((entry.location.clone(), Chain::to(&entry, above.clone())?));
                    }
                    visit(entry)?;
                }
            }
            let list = |(folder, chain): &(Location, Arc<Chain>)| {
                Ok((Some(chain.clone()), self.children(folder, keep)?))
            };
            // A local listing is too quick to be worth a thread of its own.
            let batches = Vec::from_iter(folders.chunks(if is_remote { 1 } else { 32 }));
            let listed = in_parallel(&batches, |batch| batch.iter().map(list).collect::<Result<Vec<_>>>())?;
            level = listed.into_iter().flatten().collect();
        }
        Ok(())
    }
}

/// The real places of a folder and of those that the walk took to it.
struct Chain {
    real: Location,
    above: Option<Arc<Chain>>,
}

impl Chain {
    fn to(Entry { location, status }: &Entry, above: Option<Arc<Chain>>) -> Result<Arc<Chain>> {
        let real = match (&above, location.path.file_name()) {
            (Some(above), Some(name)) if !status.is_link => above.real.join(name),
            _ => location.real()?,
        };
        ensure!(
            iter::successors(above.as_ref(), |chain| chain.above.as_ref()).all(|chain| chain.real != real),
            "{location} is a symbolic link to a folder that holds it; remove the link"
        );
        Ok(Arc::new(Chain { real, above }))
    }
}
