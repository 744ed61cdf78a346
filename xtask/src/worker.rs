//! `cargo xtask test-worker`: the worker's tests that need root or take minutes.

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools::Tools;

#[derive(clap::Args)]
pub struct Args {
    /// Also run the 200 rounds of kills and the 1,000 jobs from 50 clients
    #[arg(long)]
    full: bool,
}

pub fn run(args: &Args, tools: &Tools) -> Result<()> {
    tools.program("ip", "iproute2")?;
    shell::service_tests("worker::").run()?;
    if args.full {
        let mut tests = shell::cargo();
        tests.args([
            "test",
            "--workspace",
            "--test",
            "e2e",
            "--",
            "--show-output",
            "killing_any",
            "many_clients",
        ]);
        tests.env("MYMR_TEST_FULL_SCALE", "1").run()?;
    }
    Ok(())
}
