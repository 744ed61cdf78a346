//! Real S3, HDFS and Spark on loopback, and the tests that need them.

pub mod hdfs;
pub mod s3;
pub mod spark;

use std::process::Command;
use std::thread;

use anyhow::{Context, Result};

use crate::shell::{Run, cargo};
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
            command.args([
                "test",
                "--package",
                "tests",
                "--features",
                "clusters",
                "--test",
                "services",
                "--",
                &args.filter,
            ]);
            command
        }
    };
    s3.configure(&mut command);
    hdfs.configure(&mut command);
    spark.configure(&mut command);
    command.run()
}
