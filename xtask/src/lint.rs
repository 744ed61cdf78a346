//! `cargo xtask lint`: formatting and static checks of all Rust and Python code.

use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools::Tools;

pub fn run(tools: &Tools) -> Result<()> {
    let cargo = |line: &str| shell::cargo().args(line.split(' ')).env("RUSTDOCFLAGS", "-Dwarnings").run();
    cargo("fmt --all --check")?;
    cargo("fmt --check --manifest-path fuzz/Cargo.toml")?;
    // `--all-targets` leaves out a test that has `test = false`.
    cargo("clippy --locked --workspace --all-features --all-targets --test services -- -Dwarnings")?;
    cargo("doc --workspace --all-features --no-deps --lib")?;

    let bin = tools.python(&["ruff", "mypy"])?;
    let python = |tool: &str, line: &str| {
        Command::new(bin.join(tool)).args(line.split(' ')).current_dir(shell::workspace()).run()
    };
    python("ruff", "check --no-cache .")?;
    python("mypy", "--cache-dir=target/mypy --ignore-missing-imports --disallow-untyped-defs xtask/bench")
}
