//! What every part of a running job shares.

use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use protocol::{JobConf, JobFolder, Launch, keys};
use storage::Storage;

use crate::monitor::Monitor;

/// A thread needs this much for its input, its output and a useful sort buffer.
const MEMORY_PER_THREAD: usize = 4 << 20;

pub struct Job {
    pub conf: JobConf,
    /// The plugin and the side files.
    pub folder: JobFolder,
    /// Scratch files, rejects and the staging record. A rerun by hand keeps them apart from the stored job's.
    pub workspace: JobFolder,
    pub storage: Storage,
    pub output_storage: Storage,
    pub threads: usize,
    pub memory: usize,
    pub only_split: Option<usize>,
    pub uses_cluster: bool,
    pub monitor: Arc<Monitor>,
    first_failure: OnceLock<String>,
}

impl Job {
    pub fn open(folder: &JobFolder, workspace: &JobFolder, monitor: Arc<Monitor>) -> Result<Job> {
        Job::new(folder.read_conf()?, &folder.read_launch()?, folder, workspace, monitor)
    }

    pub fn new(
        conf: JobConf,
        launch: &Launch,
        folder: &JobFolder,
        workspace: &JobFolder,
        monitor: Arc<Monitor>,
    ) -> Result<Job> {
        let storage = Storage::new(&launch.base, launch.confined)?;
        let memory = launch.memory as usize;
        Ok(Job {
            uses_cluster: conf.get(keys::SPARK_MASTER).is_some(),
            conf,
            folder: folder.clone(),
            workspace: workspace.clone(),
            output_storage: storage.clone(),
            storage,
            threads: launch.threads.min(memory / MEMORY_PER_THREAD).max(1),
            memory,
            only_split: None,
            monitor,
            first_failure: OnceLock::new(),
        })
    }

    /// Sends the output to `folder` instead, under the same name.
    pub fn redirect_output(&mut self, folder: &Path) -> Result<()> {
        let name = Path::new(self.conf.get(keys::OUTPUT).unwrap_or_default()).file_name();
        let name = name.and_then(|name| name.to_str()).filter(|&name| name != keys::STANDARD_STREAM);
        self.conf.set(keys::OUTPUT, name.unwrap_or("out.txt").to_owned());
        self.output_storage = Storage::new(folder, true)?;
        Ok(())
    }

    /// Runs `work` on `lanes` threads. The first failure is the result, and cancels the others.
    pub fn in_parallel<T: Send>(
        &self,
        lanes: usize,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let run = |lane| {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(lane)));
            let outcome =
                outcome.unwrap_or_else(|_| Err(anyhow!("the engine panicked; task.log says where")));
            outcome.map_err(|error| self.fail(&error)).ok()
        };
        let results: Vec<Option<T>> = std::thread::scope(|scope| {
            let spawn = |lane| {
                let thread =
                    std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, move || run(lane));
                thread.map_err(|error| {
                    self.fail(&anyhow!("cannot start a thread: {error}; pass fewer --threads"))
                })
            };
            let threads: Vec<_> = (1..lanes).flat_map(spawn).collect();
            let first = run(0);
            [first]
                .into_iter()
                .chain(threads.into_iter().map(|thread| thread.join().ok().flatten()))
                .collect()
        });
        match self.first_failure.get() {
            Some(failure) => Err(anyhow!("{failure}")),
            None => Ok(results.into_iter().flatten().collect()),
        }
    }

    /// Makes `error` the job's failure, unless another came first.
    pub fn fail(&self, error: &anyhow::Error) {
        self.first_failure.get_or_init(|| format!("{error:#}"));
    }

    /// Long loops call this, so that a failure on one thread ends the others soon.
    pub fn check_cancelled(&self) -> Result<()> {
        ensure!(self.first_failure.get().is_none(), "another task failed");
        Ok(())
    }

    /// A file with no name, so that no way of ending the process can leave it behind.
    pub fn scratch_file(&self) -> Result<File> {
        let folder = self.workspace.scratch();
        let file = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        file.with_context(|| self.scratch_advice())
    }

    pub fn scratch_advice(&self) -> String {
        let folder = self.workspace.scratch();
        format!("cannot spill to {}; free some space there, or give the job more --memory", folder.display())
    }
}

#[cfg(test)]
impl Job {
    pub fn for_test(folder: &Path, threads: usize, memory: usize) -> Job {
        let storage = Storage::new(folder, false).unwrap();
        Job {
            conf: JobConf::default(),
            folder: JobFolder::new(folder),
            workspace: JobFolder::new(folder),
            output_storage: storage.clone(),
            storage,
            threads,
            memory,
            only_split: None,
            uses_cluster: false,
            monitor: Monitor::start(None),
            first_failure: OnceLock::new(),
        }
    }
}
