//! Builds the workspace once, because `cargo test` builds only the binaries of the package under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `user-app`, `worker-server` or `task-processor`.
pub fn binary(name: &str) -> PathBuf {
    BUILT.join(name)
}

/// The compiled library of a plugin package, such as `plugin-wordcount`.
pub fn library(package: &str) -> String {
    BUILT.join(format!("lib{}.so", package.replace('-', "_"))).to_str().unwrap().to_owned()
}

/// Cargo in the workspace.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace());
    // Some build scripts watch the variables that cargo sets for a test, and would run again.
    let describes_this_package =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_this_package)) {
        cargo.env_remove(name);
    }
    cargo
}

/// `MYMR_TEST_BINARIES` names a folder of binaries that are already built, for example with more features.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = env::var_os("MYMR_TEST_BINARIES") {
        return workspace().join(folder);
    }
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let build = cargo().args(["build", "--workspace", "--profile", profile]).output().unwrap();
    assert!(build.status.success(), "cargo build failed:\n{}", String::from_utf8_lossy(&build.stderr));
    // A test binary is in target/PROFILE/deps.
    env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
});
