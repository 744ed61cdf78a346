//! Holding jobs at a known point, and looking at what they leave.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags, fcntl_setfl, mkfifoat, open};
use rustix::process::Pid;

use crate::{Sandbox, wait_until};

/// Whether tests of endurance run at full length, as under `cargo xtask test-worker`.
pub fn is_full_scale() -> bool {
    std::env::var_os("MYMR_TEST_FULL_SCALE").is_some()
}

/// A named pipe. A job that has it as an input runs until the test lets it end.
pub struct Gate(PathBuf);

impl Gate {
    /// Waits for a job to start reading. Its input ends when the result is dropped.
    #[track_caller]
    pub fn hold(&self) -> File {
        let mut pipe = None;
        wait_until("a job reads the gate", || {
            pipe = open(&self.0, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok();
            pipe.is_some()
        });
        let pipe = pipe.unwrap();
        fcntl_setfl(&pipe, OFlags::empty()).unwrap();
        pipe.into()
    }

    /// Gives a job its whole input.
    #[track_caller]
    pub fn pass(&self, input: &str) {
        self.hold().write_all(input.as_bytes()).unwrap();
    }
}

impl Sandbox {
    pub fn gate(&self, name: &str) -> Gate {
        mkfifoat(CWD, self.path(name), Mode::RWXU).unwrap();
        Gate(self.path(name))
    }

    /// `queued`, `running`, `succeeded` and so on, as `user-app status` gives it.
    #[track_caller]
    pub fn state(&self, id: u64) -> String {
        let job = self.user_app(&format!("--json status {id}")).succeeds().json();
        job["status"]["state"].as_str().unwrap().to_owned()
    }

    /// The task processes and scripts of this sandbox's jobs, known by their working folder.
    pub fn job_processes(&self) -> Vec<Pid> {
        let of_a_job = |entry: fs::DirEntry| {
            let folder = fs::read_link(entry.path().join("cwd")).ok()?;
            let command = fs::read_to_string(entry.path().join("cmdline")).ok()?;
            let is_task = folder == self.folder() && command.contains("--supervised");
            let is_script = folder.starts_with(self.path("task"));
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| is_task || is_script)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(of_a_job).collect()
    }

    /// Checks that no job has left a process, a scratch file, a secret or a staged output.
    #[track_caller]
    pub fn assert_tidy(&self) {
        assert_eq!(self.job_processes(), []);
        let staged: Vec<_> = self.list(".").into_iter().filter(|name| name.starts_with(['.', '_'])).collect();
        assert_eq!(staged, [""; 0]);
        assert_eq!(self.list("task/unfinished"), [""; 0]);
        for id in self.list("task/jobs") {
            for name in ["scratch", "secrets"] {
                assert!(!self.exists(format!("task/jobs/{id}/{name}")), "job {id} left its {name}");
            }
        }
    }
}
