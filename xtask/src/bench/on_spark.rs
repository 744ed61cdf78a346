//! `cargo xtask bench-spark`: mymr beside Spark's own DataFrame engine, on one cluster of two workers.

use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{build, make_inputs, suite};
use crate::services::spark::Spark;
use crate::shell::{self, Run};
use crate::tools::Tools;

#[derive(clap::Args)]
pub struct Args {
    /// Where inputs are kept [default: target/bench]
    #[arg(long, env = "MYMR_BENCH_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Use the programs in this folder instead of building them
    #[arg(long, value_name = "DIR")]
    built: Option<PathBuf>,
}

pub fn run(args: &Args, tools: &Tools) -> Result<()> {
    let data = path::absolute(args.data.clone().unwrap_or_else(|| shell::target_dir().join("bench")))?;
    let user_app = args
        .built
        .as_ref()
        .map_or_else(|| build(false), |folder| Ok(path::absolute(folder)?))?
        .join("user-app");
    let python = tools.python(&["numpy", "polars", "pyspark"])?;
    let rows = [("wordcount", "english.txt"), ("sort", "records.txt")];
    make_inputs(rows.into_iter().map(|(_, input)| input), &data, &python)?;
    let spark = Spark::start(tools)?;

    for (job, input) in rows {
        let measure = |engine: &OsStr| {
            let mut command = Command::new(python.join("python"));
            spark.configure(&mut command);
            let line = command
                .arg(suite::scripts_folder().join("on_spark.py"))
                .arg(engine)
                .arg(job)
                .arg(data.join(input))
                .read()?;
            let [seconds, total, digest] =
                *line.split(' ').collect::<Vec<_>>().as_array().context("a line of three fields")?;
            anyhow::Ok((seconds.parse::<f64>()?, total.to_owned(), digest.to_owned()))
        };
        let (ours, our_total, our_digest) = measure(user_app.as_os_str())?;
        let (theirs, their_total, their_digest) = measure("spark".as_ref())?;
        ensure!(our_digest == their_digest, "the two outputs of {job} differ");
        let ratio = theirs / ours;
        println!(
            "{job}: mymr {ours} s, Spark {theirs} s, {ratio:.1}x; with start-up {our_total} s and {their_total} s"
        );
    }
    Ok(())
}
