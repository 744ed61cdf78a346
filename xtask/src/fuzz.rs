//! `cargo xtask fuzz`: runs the targets of `fuzz/` under libFuzzer, on the stable compiler.

use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools::Tools;

/// What cargo-fuzz passes when it uses no sanitizer.
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares --cfg fuzzing";

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_values = ["frames", "conf", "spill"])]
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 300)]
    seconds: u32,
}

pub fn run(args: &Args, tools: &Tools) -> Result<()> {
    tools.program("g++", "g++")?;
    let folder = shell::target_dir().join("fuzz");
    // The same versions as in the product.
    fs::copy(shell::workspace().join("Cargo.lock"), shell::workspace().join("fuzz/Cargo.lock"))?;
    // With a named target, build scripts are not instrumented.
    let triple = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    let mut cargo = shell::cargo();
    cargo
        .args(["build", "--manifest-path=fuzz/Cargo.toml", "--target", &triple, "--target-dir"])
        .arg(&folder);
    cargo.env("RUSTFLAGS", COVERAGE).run()?;

    for target in &args.targets {
        // The corpus is kept between runs, and an input that crashes is saved beside it.
        let corpus = folder.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = Command::new(folder.join(&triple).join("debug").join(target));
        fuzzer.arg(format!("-max_total_time={}", args.seconds)).arg(corpus).current_dir(&folder).run()?;
    }
    Ok(())
}
