//! A scratch working folder with a config folder of its own, so that a test never meets a real worker.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Outcome, Running, binary};

pub struct Sandbox {
    root: TempDir,
}

/// Splits a command line at white space, with no quoting.
pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

impl Sandbox {
    pub fn new() -> Sandbox {
        let parent = std::env::temp_dir().canonicalize().unwrap();
        let root = tempfile::Builder::new().prefix("mymr-test-").tempdir_in(parent).unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Sandbox { root }
    }

    /// The working folder.
    pub fn folder(&self) -> PathBuf {
        self.root.path().join("work")
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder().join(relative)
    }

    /// Where a worker started here writes its access file, and where clients look for it.
    pub fn access_file(&self) -> PathBuf {
        self.root.path().join("config/mymr/access.toml")
    }

    /// Makes the folders above the file too.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        let path = self.path(relative);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    pub fn exists(&self, relative: impl AsRef<Path>) -> bool {
        self.path(relative).exists()
    }

    /// The sorted names in a folder, hidden ones included.
    #[track_caller]
    pub fn list(&self, relative: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Any program, in the working folder and with this sandbox's config and data folders.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder());
        command.env("XDG_CONFIG_HOME", self.root.path().join("config"));
        command.env("XDG_DATA_HOME", self.root.path().join("data"));
        command.env_remove("MYMR_TASK_DIR").env_remove("RUST_LOG");
        command
    }

    /// Starts `user-app`.
    pub fn start(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Running {
        Running::start(self.command(binary("user-app")).args(arguments))
    }

    /// Runs `user-app` to its end, with an empty standard input.
    #[track_caller]
    pub fn run(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Outcome {
        self.start(arguments).finish()
    }

    /// [`Sandbox::run`] on the [`words`] of a line.
    #[track_caller]
    pub fn user_app(&self, line: &str) -> Outcome {
        self.run(words(line))
    }
}

impl Default for Sandbox {
    fn default() -> Sandbox {
        Sandbox::new()
    }
}
