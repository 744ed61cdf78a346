//! The task directory, which several processes may share.
//!
//! ```text
//! jobs/ID/        a job's files
//! unfinished/ID   locked by the job's owner, and holds its progress
//! cache/DIGEST    uploads
//! last-id         the id counter; its lock makes the creation of a job one step
//! latest          a link to the newest job, through which task.log, job.conf and job.so point
//! ```

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use protocol::{JobConf, JobDetails, JobFolder, JobId, JobState, JobStatus, Progress};
use storage::TASK_DIR_MARKER;

use crate::cache::Cache;
use crate::record::{self, Record};

/// Set aside for each job and freed at its end, so that a full disk cannot keep the end from being recorded.
const RESERVE: usize = 16 << 10;

#[derive(Clone)]
pub struct TaskDir(PathBuf);

/// The ownership of an unfinished job. It lapses on drop, or when the process dies.
pub struct Claim {
    file: File,
    path: PathBuf,
}

impl TaskDir {
    pub fn new(path: &Path) -> Result<TaskDir> {
        Ok(TaskDir(std::path::absolute(path)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn job(&self, id: JobId) -> JobFolder {
        JobFolder::new(self.0.join(format!("jobs/{id}")))
    }

    pub fn cache(&self) -> Cache {
        Cache::new(self.0.join("cache"))
    }

    /// Creates whatever is missing. It refuses a folder that is in use for something else.
    pub fn prepare(&self) -> Result<()> {
        let prepare = || {
            let marker = self.0.join(TASK_DIR_MARKER);
            if !marker.exists() {
                fs::create_dir_all(&self.0)?;
                let has_others =
                    fs::read_dir(&self.0)?.flatten().any(|entry| entry.file_name() != "README.md");
                // Another worker may be at the same step, and it writes the marker first.
                ensure!(!has_others || marker.exists(), "it holds other files");
                File::create(marker)?;
            }
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            for name in ["jobs", "unfinished", "cache"] {
                allow(ErrorKind::AlreadyExists, fs::create_dir(self.0.join(name)))?;
            }
            for name in ["task.log", "job.conf", "job.so"] {
                allow(ErrorKind::AlreadyExists, symlink(Path::new("latest").join(name), self.0.join(name)))?;
            }
            Ok(())
        };
        prepare().map_err(|error| {
            anyhow!(
                "cannot use {} as the task directory: {error}; name another with MYMR_TASK_DIR, or with \
                 worker-server's --task-dir",
                self.0.display()
            )
        })
    }

    pub fn lock_for_server(&self) -> Result<File> {
        self.prepare()?;
        let file = File::create(self.0.join("server.lock"))?;
        if !try_lock(&file)? {
            bail!("another worker-server is using {}; choose another --task-dir", self.0.display());
        }
        Ok(file)
    }

    /// Makes an empty job folder under the next id.
    pub fn new_job(&self) -> Result<(JobId, Claim)> {
        self.prepare()?;
        let counter = self.lock_counter()?;
        let mut id = io::read_to_string(&counter)?.trim().parse().unwrap_or(0) + 1;
        while self.job(id).path().exists() {
            id += 1;
        }
        counter.write_all_at(format!("{id}\n").as_bytes(), 0)?;
        let path = self.claim_path(id);
        let claim = Claim { file: File::create(&path)?, path };
        claim.file.lock()?;
        claim.file.write_all_at(&[b' '; RESERVE], 0).inspect_err(|_| claim.retire())?;
        fs::create_dir(self.job(id).path()).inspect_err(|_| claim.retire())?;

        let draft = self.0.join("latest.new");
        let _ = fs::remove_file(&draft);
        // The links are a convenience, and no reason to refuse a job.
        let _ =
            symlink(format!("jobs/{id}"), &draft).and_then(|()| fs::rename(&draft, self.0.join("latest")));
        Ok((id, claim))
    }

    /// `None` if the job has ended or its owner lives.
    pub fn claim(&self, id: JobId) -> Result<Option<Claim>> {
        let path = self.claim_path(id);
        match File::options().write(true).open(&path) {
            Ok(file) => Ok((try_lock(&file)? && path.exists()).then_some(Claim { file, path })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns whether the job has no state yet. If its owner died before writing one, nobody knows its id.
    pub fn remove_if_half_made(&self, id: JobId) -> Result<bool> {
        let has_state = || Record::path(&self.job(id)).exists();
        if has_state() {
            return Ok(false);
        }
        if let Some(claim) = self.claim(id)?.filter(|_| !has_state()) {
            remove_tree(self.job(id).path())?;
            claim.retire();
        }
        Ok(!has_state())
    }

    pub fn job_ids(&self) -> Result<Vec<JobId>> {
        self.ids_in("jobs")
    }

    pub fn unfinished_ids(&self) -> Result<Vec<JobId>> {
        if !self.0.join(TASK_DIR_MARKER).exists() {
            return Ok(Vec::new());
        }
        // Keeps out a job whose claim exists but is not locked yet.
        let _counter = self.lock_counter()?;
        self.ids_in("unfinished")
    }

    pub fn status(&self, id: JobId) -> Result<JobStatus> {
        let folder = self.job(id);
        ensure!(
            folder.path().exists(),
            "there is no job {id} in {}; `user-app jobs` lists them",
            self.0.display()
        );
        let mut status = Record::read(&folder)?.status;
        status.log = folder.log();
        if status.state == JobState::Running {
            status.progress =
                fs::read(self.claim_path(id)).ok().and_then(|text| serde_json::from_slice(&text).ok());
        }
        Ok(status)
    }

    pub fn details(&self, id: JobId) -> Result<JobDetails> {
        let (status, folder) = (self.status(id)?, self.job(id));
        let report = status.state.has_ended().then(|| record::read_report(&folder)).flatten();
        Ok(JobDetails { status, conf: JobConf::read(&folder.conf())?, report })
    }

    /// On disk, a cancellation reaches an owner in another process and outlasts a crash.
    pub fn note_cancellation(&self, id: JobId) -> io::Result<()> {
        File::create(self.cancellation_path(id)).map(drop)
    }

    pub fn is_cancelled(&self, id: JobId) -> bool {
        self.cancellation_path(id).exists()
    }

    /// Makes a job outlast a power cut. It outlasts the worker's death without this.
    pub fn sync_job(&self, id: JobId) -> io::Result<()> {
        let folder = self.job(id).path().to_owned();
        let files = fs::read_dir(&folder)?.flatten().map(|entry| entry.path());
        let parents = [folder, self.0.join("jobs"), self.0.join("unfinished"), self.0.join("cache")];
        files.chain(parents).try_for_each(|path| File::open(path)?.sync_all())
    }

    fn claim_path(&self, id: JobId) -> PathBuf {
        self.0.join(format!("unfinished/{id}"))
    }

    fn cancellation_path(&self, id: JobId) -> PathBuf {
        self.job(id).path().join("cancelled")
    }

    fn lock_counter(&self) -> io::Result<File> {
        let path = self.0.join("last-id");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.lock()?;
        Ok(file)
    }

    fn ids_in(&self, name: &str) -> Result<Vec<JobId>> {
        let path = self.0.join(name);
        if !path.exists() || !self.0.join(TASK_DIR_MARKER).exists() {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(&path).with_context(|| format!("cannot list {}", path.display()))?;
        let mut ids: Vec<_> =
            entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        ids.sort_unstable();
        Ok(ids)
    }
}

impl Claim {
    /// Shows the progress to other processes.
    pub fn publish(&self, progress: &Progress) {
        if let Ok(json) = serde_json::to_string(progress) {
            let _ = self.file.write_all_at(format!("{json:128}").as_bytes(), 0);
        }
    }

    pub fn free_reserve(&self) {
        let _ = self.file.set_len(0);
    }

    /// Marks the job as needing no recovery.
    pub fn retire(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Removes a folder, if there is one, even where a job has taken away write permission.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            for entry in fs::read_dir(path)?
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            {
                remove_tree(&entry.path())?;
            }
            fs::remove_dir_all(path)
        }
        result => allow(ErrorKind::NotFound, result),
    }
}

pub fn allow(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

/// Returns `false` if someone else holds the lock.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
