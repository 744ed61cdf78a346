//! The process's modes: under a worker, on a cluster's node, and by hand.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use protocol::{Event, JobFolder, Report, keys};

use crate::cluster::{Role, run_node};
use crate::job::Job;
use crate::monitor::Monitor;
use crate::{crash, guardian, plugin, streaming};

/// Runs a stored job again, with backtraces, into a scratch output.
#[derive(Parser)]
#[command(name = "task-processor", version)]
struct Arguments {
    /// The job's folder, such as task/jobs/ID
    job_dir: PathBuf,
    /// Read only this split; a failure names the split that it happened in
    #[arg(long, value_name = "N")]
    split: Option<usize>,
    /// Run the job for real, and report to a worker on standard output
    #[arg(long, hide = true)]
    supervised: bool,
    /// Only finish or undo the commit of a task that has died
    #[arg(long, hide = true)]
    recover: bool,
    /// Run the task numbered by --split for the Spark driver; the folder is then the job's bundle
    #[arg(long, hide = true)]
    node: Option<Role>,
}

/// The whole task process. `arguments` starts with the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments = Arguments::parse_from(arguments);
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("MYMR_LOG", "info,hdfs_native=error"))
        .format(|out, line| {
            writeln!(out, "[{} {:5} task] {}", out.timestamp_millis(), line.level(), line.args())
        })
        .init();
    let outcome = match arguments {
        Arguments { supervised: true, .. } => supervised(&arguments),
        Arguments { recover: true, .. } => {
            storage::recover(&JobFolder::new(&arguments.job_dir).staging_record()).map(|_| true)
        }
        Arguments { node: Some(role), split: Some(index), .. } => {
            run_node(&arguments.job_dir, role, index).map(|()| true)
        }
        _ => by_hand(&arguments),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn supervised(arguments: &Arguments) -> Result<bool> {
    let folder = JobFolder::new(&arguments.job_dir);
    guardian::fork(&folder)?;
    let monitor = Monitor::start(Some(take_stdout()?));
    let report = run(&monitor, Job::open(&folder, &folder, monitor.clone()));
    let is_committed = report.failure.is_none();
    monitor.send(&Event::Finished(report))?;
    Ok(is_committed)
}

/// Gives standard output to the caller alone. Whatever a plugin prints then goes to the log.
pub fn take_stdout() -> Result<File> {
    let stdout = File::from(rustix::io::fcntl_dupfd_cloexec(std::io::stdout(), 3)?);
    rustix::stdio::dup2_stdout(std::io::stderr())?;
    Ok(stdout)
}

fn by_hand(arguments: &Arguments) -> Result<bool> {
    crash::enable_backtraces();
    let folder = JobFolder::new(std::path::absolute(&arguments.job_dir)?);
    let monitor = Monitor::start(None);
    let scratch = tempfile::Builder::new().prefix("mymr-rerun-").tempdir()?;
    let mut job = Job::open(&folder, &JobFolder::new(scratch.path()), monitor.clone())
        .context("pass the folder of a job that has run, such as task/jobs/ID")?;
    job.redirect_output(scratch.path())?;
    job.only_split = arguments.split;
    job.uses_cluster = false;
    let report = run(&monitor, Ok(job));
    if let Some(failure) = report.failure {
        anyhow::bail!(failure);
    }
    let _ = scratch.keep();
    println!("{}", report.output);
    Ok(true)
}

fn run(monitor: &Arc<Monitor>, job: Result<Job>) -> Report {
    crash::install_handlers();
    monitor.finish(job.and_then(|job| {
        job.conf.masked().iter().for_each(|(key, value)| log::info!("conf: {key} = {value:?}"));
        ensure!(
            !(job.uses_cluster && job.conf.needs_client()),
            "a job on Spark cannot use standard input or output; name a file"
        );
        if job.conf.parse(keys::STREAMING)?.unwrap_or(false) {
            return streaming::run(&job);
        }
        plugin::run(&job)
    }))
}
