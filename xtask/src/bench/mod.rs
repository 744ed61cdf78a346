//! `cargo xtask bench`: times mymr beside other engines.

use anyhow::Result;

use crate::tools::Tools;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, tools: &Tools) -> Result<()> {
    tools.python(&["duckdb", "chdb", "polars"])?;
    Ok(())
}
