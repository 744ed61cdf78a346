//! Builds a plugin's crate with cargo, for this machine or for a worker's.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use protocol::Platform;
use serde::Deserialize;

/// Returns the library. `worker` is `None` when it is to run on this machine.
pub fn build(folder: &Path, worker: Option<Platform>) -> Result<PathBuf> {
    let folder = folder.canonicalize()?;
    let (subcommand, target) = match worker.and_then(|worker| cross_target(&Platform::current(), &worker)) {
        // Naming the target keeps this build apart from that of `user-app` when both are in one workspace.
        None => ("build", format!("{}-unknown-linux-gnu", env::consts::ARCH)),
        Some(target) => {
            let has_zigbuild =
                cargo().args(["zigbuild", "--help"]).output().is_ok_and(|run| run.status.success());
            ensure!(
                has_zigbuild,
                "the worker needs a build for {target}; install the tools for it with `pip install cargo-zigbuild ziglang`"
            );
            ("zigbuild", target)
        }
    };
    let run = cargo()
        .args([
            subcommand,
            "--release",
            "--lib",
            "--message-format=json-render-diagnostics",
            "--target",
            &target,
        ])
        .current_dir(&folder)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .context(
            "cannot run cargo, which builds a plugin from its crate; install Rust or name a compiled library",
        )?;
    ensure!(run.status.success(), "cargo could not build {}", folder.display());

    let manifest = folder.join("Cargo.toml");
    let messages = run.stdout.split(|&byte| byte == b'\n');
    messages
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .filter(|artifact| {
            artifact.manifest_path == manifest && artifact.target.kind.iter().any(|kind| kind == "cdylib")
        })
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "so"))
        .with_context(|| format!("{} needs crate-type = [\"cdylib\"] under [lib]", manifest.display()))
}

#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    target: ArtifactTarget,
    filenames: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct ArtifactTarget {
    kind: Vec<String>,
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// The cargo-zigbuild target, if a library built here might not load on the worker.
fn cross_target(here: &Platform, worker: &Platform) -> Option<String> {
    let has_older_glibc = worker.glibc.is_some() && worker.glibc < here.glibc;
    let version = worker.glibc.map(|(major, minor)| format!(".{major}.{minor}")).unwrap_or_default();
    (has_older_glibc || worker.architecture != here.architecture)
        .then(|| format!("{}-unknown-linux-gnu{version}", worker.architecture))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_older_or_foreign_worker_needs_a_cross_build() {
        let platform = |architecture: &str, minor| Platform {
            architecture: architecture.into(),
            glibc: Some((2, minor)),
        };
        let target =
            |architecture, minor| cross_target(&platform("x86_64", 36), &platform(architecture, minor));
        assert_eq!(target("x86_64", 36), None);
        assert_eq!(target("x86_64", 39), None);
        assert_eq!(target("x86_64", 17).unwrap(), "x86_64-unknown-linux-gnu.2.17");
        assert_eq!(target("aarch64", 39).unwrap(), "aarch64-unknown-linux-gnu.2.39");
    }
}
