//! Real S3, HDFS and Spark on loopback, and the tests that need them.

pub mod hdfs;
pub mod s3;
pub mod spark;

use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::shell::{Run, cargo, target_dir};
use crate::tools::Tools;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names hold this text
    #[arg(default_value = "cluster::")]
    filter: String,
    /// Run this command, with the services' addresses in its environment, instead of the tests
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(args: &Args, tools: &Tools) -> Result<()> {
    let binaries = build()?;
    let (s3, hdfs, spark) = thread::scope(|scope| {
        let s3 = scope.spawn(|| s3::S3::start(tools));
        let hdfs = scope.spawn(|| hdfs::Hdfs::start(tools));
        let spark = spark::Spark::start(tools);
        (s3.join(), hdfs.join(), spark)
    });
    let (s3, hdfs, spark) = (s3.ok().context("S3")??, hdfs.ok().context("HDFS")??, spark?);

    let mut command = match args.command.split_first() {
        Some((program, arguments)) => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        None => {
            let mut command = cargo();
            command.args(["test", "--package", "tests", "--test", "services", "--", &args.filter]);
            command
        }
    };
    s3.configure(&mut command);
    hdfs.configure(&mut command);
    spark.configure(&mut command);
    command.env("MYMR_TEST_BINARIES", binaries).run()
}

/// Builds the programs with S3 and HDFS, in a folder where a plain `cargo build` does not replace them.
fn build() -> Result<PathBuf> {
    cargo().args(["build", "--workspace", "--features", "storage/s3,storage/hdfs"]).run()?;
    let folder = target_dir().join("clusters");
    fs::create_dir_all(&folder)?;
    for name in ["user-app", "worker-server", "task-processor", "libplugin_wordcount.so"] {
        // Each job on Spark copies the program several times.
        Command::new("strip")
            .arg(target_dir().join("debug").join(name))
            .arg("-o")
            .arg(folder.join(name))
            .run()?;
    }
    Ok(folder)
}
