//! Child processes that cannot hang a test or outlive it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// Long enough for a loaded machine: it turns a hang into a failure, and is never an expectation.
const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// A process that is killed on drop.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Running {
    /// Standard input stays open until [`Running::finish`].
    pub fn start(command: &mut Command) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdin(Stdio::piped()).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Running { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Writes to standard input, of which the process may read as little as it likes.
    pub fn feed(mut self, input: impl AsRef<[u8]>) -> Running {
        let _ = self.stdin().write_all(input.as_ref());
        self
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&written(&self.stdout)).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&written(&self.stderr)).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for a line of standard error that holds `marker`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for_line(&mut self, marker: &str) -> String {
        let find = |text: String| Some(text.split_once(marker)?.1.split_once('\n')?.0.to_owned());
        wait_until(&format!("`{marker}` is printed"), || self.has_ended() || find(self.stderr()).is_some());
        find(self.stderr())
            .unwrap_or_else(|| panic!("it ended without printing `{marker}`:\n{}", self.stderr()))
    }

    pub fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        wait_until("the process ends", || self.has_ended());
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: written(&self.stdout),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- standard error of process {}\n{}", self.id(), self.stderr());
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Checks the exit status, and that standard error holds `message`.
    #[track_caller]
    pub fn fails(self, code: i32, message: &str) -> Outcome {
        assert!(self.stderr.contains(message), "expected `{message}` in:\n{}", self.stderr);
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    /// Standard output.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.text(), self.stderr))
    }
}

/// Reads by position, since the process shares the file's offset.
fn written(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}
