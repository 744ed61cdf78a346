//! Removes old job folders and uploads, in the background. Outputs are never inside a task directory.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use log::warn;
use protocol::JobId;
use walkdir::WalkDir;

use crate::record::Record;
use crate::task_dir::{TaskDir, remove_tree};

const HOUR: Duration = Duration::from_secs(3600);
const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
const JOBS: Limits = Limits { count: 1000, bytes: 10 << 30, age: MONTH, grace: Duration::from_secs(60) };
/// The grace covers uploads that are under way, or whose job is not stored yet.
const UPLOADS: Limits = Limits { count: 1000, bytes: 10 << 30, age: MONTH, grace: HOUR };

pub struct Pruner {
    task_dir: TaskDir,
    pass: Mutex<Option<JoinHandle<()>>>,
}

impl Pruner {
    pub fn new(task_dir: TaskDir) -> Pruner {
        Pruner { task_dir, pass: Mutex::default() }
    }

    /// Prunes now and every hour.
    pub fn keep_running(&self) {
        let task_dir = self.task_dir.clone();
        thread::spawn(move || {
            loop {
                prune(&task_dir);
                thread::sleep(HOUR);
            }
        });
    }

    /// Starts a pass beside every hundredth job, and beside the first in an hour.
    pub fn note_new_job(&self, id: JobId) {
        let mut pass = self.pass.lock().unwrap();
        let is_due = id.is_multiple_of(100) || age(&stamp(&self.task_dir)).is_none_or(|age| age > HOUR);
        if is_due && pass.as_ref().is_none_or(JoinHandle::is_finished) {
            let task_dir = self.task_dir.clone();
            *pass = thread::Builder::new().spawn(move || prune(&task_dir)).ok();
        }
    }

    pub fn wait(&self) {
        if let Some(pass) = self.pass.lock().unwrap().take() {
            let _ = pass.join();
        }
    }
}

struct Limits {
    count: usize,
    bytes: u64,
    age: Duration,
    /// Nothing younger is removed.
    grace: Duration,
}

fn prune(task_dir: &TaskDir) {
    if let Err(error) = try_prune(task_dir) {
        warn!("cannot prune {}: {error:#}", task_dir.path().display());
    }
}

fn try_prune(task_dir: &TaskDir) -> Result<()> {
    let _ = fs::File::create(stamp(task_dir));
    // In this order, a job that is made in between is in neither list or counts as unfinished.
    let (all, unfinished) = (task_dir.job_ids()?, task_dir.unfinished_ids()?);
    let ended = all.into_iter().filter(|id| !unfinished.contains(id));
    for folder in excess(ended.map(|id| task_dir.job(id).path().to_owned()), &JOBS) {
        remove_tree(&folder)?;
    }

    let cache = task_dir.cache();
    let records = unfinished.into_iter().filter_map(|id| Record::read(&task_dir.job(id)).ok());
    let needed: HashSet<_> =
        records.flat_map(|record| record.side_files).map(|file| cache.path(file.digest)).collect();
    let uploads = fs::read_dir(cache.folder())?.flatten().map(|entry| entry.path());
    for file in excess(uploads.filter(|path| !needed.contains(path)), &UPLOADS) {
        let _ = fs::remove_file(file);
    }
    Ok(())
}

/// What must go so that the newest entries fit the limits.
fn excess(paths: impl Iterator<Item = PathBuf>, limits: &Limits) -> Vec<PathBuf> {
    let mut entries: Vec<_> = paths.filter_map(|path| Some((age(&path)?, path))).collect();
    entries.sort();
    let (mut count, mut bytes) = (0, 0);
    entries.retain(|(age, path)| {
        let files = WalkDir::new(path).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
        let size: u64 = files.map(|metadata| metadata.len()).sum();
        let stays = *age < limits.grace
            || (count < limits.count && bytes + size <= limits.bytes && *age <= limits.age);
        if stays {
            (count, bytes) = (count + 1, bytes + size);
        }
        !stays
    });
    entries.into_iter().map(|(_, path)| path).collect()
}

fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn stamp(task_dir: &TaskDir) -> PathBuf {
    task_dir.path().join("pruned")
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn each_limit_removes_the_oldest() {
        let folder = tempfile::tempdir().unwrap();
        let paths = [0, 1, 2, 3].map(|hours| {
            let path = folder.path().join(hours.to_string());
            fs::write(&path, [0; 10]).unwrap();
            fs::File::open(&path).unwrap().set_modified(SystemTime::now() - HOUR * hours).unwrap();
            path
        });
        let check = |limits: Limits, first_removed: usize| {
            assert_eq!(excess(paths.iter().cloned(), &limits), paths[first_removed..]);
        };
        check(JOBS, 4);
        check(Limits { count: 3, ..JOBS }, 3);
        check(Limits { bytes: 25, ..JOBS }, 2);
        check(Limits { age: HOUR / 2, ..JOBS }, 1);
        check(Limits { count: 0, ..JOBS }, 1);
    }
}
