//! Project chores: benchmarks, packaging and the tests that need a service. One module per command.

mod bench;
mod daemon;
mod fuzz;
mod job_page;
mod lint;
mod mrjob;
mod package;
mod services;
mod shell;
mod tools;
mod worker;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::shell::Run;
use crate::tools::Tools;

#[derive(Parser)]
#[command(about, bin_name = "cargo xtask")]
struct Cli {
    /// Where third-party programs are installed and kept [default: target/tools]
    #[arg(long, global = true, env = "MYMR_TOOLS", value_name = "DIR")]
    tools: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run rustfmt, clippy, rustdoc, ruff and mypy
    Lint,
    /// Run the commands in the README and the tutorial
    TestDocs,
    /// Time mymr beside other engines
    Bench(bench::Args),
    /// Time mymr beside Spark's own engine, on a cluster of two workers
    BenchSpark(bench::on_spark::Args),
    /// Test `user-app ui` in headless Chromium, and leave screenshots in target/tmp/job-page
    JobPage,
    /// Test mrjob's Hadoop runner against the `hadoop` command
    Mrjob,
    /// Test the worker on a full disk and across network namespaces, as root
    TestWorker(worker::Args),
    /// Fuzz the frame decoder, the conf parser and the spill reader
    Fuzz(fuzz::Args),
    /// Start S3, HDFS and Spark on loopback, and run the tests that need them
    Clusters(services::Args),
    /// Build a tarball and a .deb into target/packages
    Package,
    /// Install mymr from the packages and from git into empty home folders, and run jobs there
    InstallTest,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let tools = Tools::new(&cli.tools.unwrap_or_else(|| shell::target_dir().join("tools")))?;
    match cli.command {
        Command::Lint => lint::run(&tools),
        Command::TestDocs => shell::service_tests("docs::").run(),
        Command::Bench(args) => bench::run(&args, &tools),
        Command::BenchSpark(args) => bench::on_spark::run(&args, &tools),
        Command::TestWorker(args) => worker::run(&args, &tools),
        Command::Fuzz(args) => fuzz::run(&args, &tools),
        Command::JobPage => job_page::run(&tools),
        Command::Clusters(args) => services::run(&args, &tools),
        Command::Mrjob => mrjob::run(&tools),
        Command::Package => package::run(&tools).map(drop),
        Command::InstallTest => package::test(&tools),
    }
}
