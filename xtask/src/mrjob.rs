//! `cargo xtask mrjob`: runs mrjob from PyPI against the `hadoop` front end.

use anyhow::Result;

use crate::shell::{self, Run};
use crate::tools::Tools;

pub fn run(tools: &Tools) -> Result<()> {
    // mrjob imports distutils and pipes, which recent versions of Python no longer have.
    let bin = tools.python(&["mrjob", "setuptools", "standard-pipes"])?;
    shell::service_tests("mrjob::").env("MYMR_TEST_PYTHON", bin.join("python")).run()
}
