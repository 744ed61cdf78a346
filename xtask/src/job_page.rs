//! `cargo xtask job-page`: the tests of `user-app ui` that need a browser.

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools::Tools;

pub fn run(tools: &Tools) -> Result<()> {
    tools.program("chromium", "chromium")?;
    // With `--workspace`, features are those of `cargo test --workspace`, so nothing is built twice.
    shell::cargo().args(["test", "--workspace", "--test", "services", "--", "job_page::"]).run()
}
