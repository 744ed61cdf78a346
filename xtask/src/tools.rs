//! Third-party programs, each installed on first use and then kept.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::Run;

pub struct Tools {
    root: PathBuf,
}

impl Tools {
    pub fn new(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
        Ok(Tools { root: path::absolute(root)? })
    }

    /// The folder `name`, which `install` fills unless an earlier call did. Put the version in the name.
    pub fn folder(&self, name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.root.join(name);
        self.once(name, || {
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            fs::create_dir(&folder)?;
            install(&folder)
        })?;
        Ok(folder)
    }

    /// The `bin` folder of a Python virtual environment that holds these PyPI requirements.
    pub fn python(&self, requirements: &[&str]) -> Result<PathBuf> {
        let venv = self.root.join("venv");
        let bin = venv.join("bin");
        self.once("venv", || Command::new("python3").args(["-m", "venv"]).arg(&venv).run())?;
        for requirement in requirements {
            self.once(&format!("venv-{requirement}"), || {
                Command::new(bin.join("pip"))
                    .args(["install", "--quiet", "--disable-pip-version-check", requirement])
                    .run()
            })?;
        }
        Ok(bin)
    }

    /// Installs the Debian `package` unless `program` is on the PATH.
    pub fn program(&self, program: &str, package: &str) -> Result<()> {
        if search_path().iter().any(|folder| folder.join(program).is_file()) {
            return Ok(());
        }
        let install = || {
            Command::new("apt-get").args(["update", "-qq"]).run()?;
            Command::new("apt-get")
                .args(["install", "-qq", "--yes", "--no-install-recommends", package])
                .env("DEBIAN_FRONTEND", "noninteractive")
                .run()
        };
        install().with_context(|| format!("{program} is missing: install the package {package}"))
    }

    /// The stamp is written last, so an interrupted step runs again. The lock makes a second caller wait.
    fn once(&self, name: &str, step: impl FnOnce() -> Result<()>) -> Result<()> {
        let stamp = self.root.join(format!(".{name}.installed"));
        let file = File::options().create(true).append(true).open(&stamp)?;
        file.lock()?;
        if file.metadata()?.len() == 0 {
            eprintln!("Installing {name} in {}", self.root.display());
            step().with_context(|| format!("cannot install {name}"))?;
            fs::write(&stamp, "done\n")?;
        }
        Ok(())
    }
}

/// A value for PATH that starts with `folder`.
pub fn path_with(folder: &Path) -> Result<OsString> {
    Ok(env::join_paths([folder.to_owned()].into_iter().chain(search_path()))?)
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}
