//! `cargo xtask job-page`: the tests of `user-app ui` that need a browser.

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools::Tools;

pub fn run(tools: &Tools) -> Result<()> {
    tools.program("chromium", "chromium")?;
    shell::service_tests("job_page::").run()
}
