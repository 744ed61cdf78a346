//! The `user-app` command. Each subcommand has a module; this one only chooses among them.

mod attached;
mod fs;
mod globals;
mod hadoop;
mod jobs;
mod plugins;
mod render;
mod run;
mod streaming;
mod ui;

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use globals::Globals;

/// MapReduce with no JVM. With no command, runs ./job.toml
#[derive(Parser)]
#[command(name = "user-app", version)]
pub struct Options {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a plugin's job
    Run(Box<run::Options>),
    /// Run a Hadoop Streaming job; see `streaming -help`
    Streaming(streaming::Arguments),
    /// List the worker's jobs
    Jobs,
    /// Show a job's state and result
    Status(jobs::Selected),
    /// Print a job's log
    Logs(jobs::LogOptions),
    /// Stop a job and remove its scratch files
    Cancel(jobs::Selected),
    /// Print a link to a read-only page about the jobs, and serve it until Ctrl-C
    Ui(ui::Options),
    /// Make a crate with a job, a test and sample input
    New(plugins::NewOptions),
    /// List a plugin's logics, formats and options
    Inspect(plugins::InspectOptions),
    /// List, copy and remove files here, on a worker, in HDFS or in S3
    #[command(subcommand)]
    Fs(fs::Command),
    /// Stand in for the `hadoop` and `hdfs` commands
    #[command(alias = "hdfs")]
    Hadoop(hadoop::Options),
}

pub fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("warn,hdfs_native=error"))
        .format(|line, record| writeln!(line, "user-app: {}", record.args()))
        .init();
    match dispatch(Options::parse_from(hadoop::arguments())) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "user-app: {error:#}");
            ExitCode::from(if error.is::<WrongCall>() { 2 } else { 1 })
        }
    }
}

fn dispatch(Options { globals, command }: Options) -> Result<ExitCode> {
    match command {
        None if Path::new(run::DEFAULT_JOB_FILE).exists() => run::run(&globals, run::Options::default()),
        None => {
            write!(io::stderr(), "{}", Options::command().render_help())?;
            Ok(ExitCode::from(2))
        }
        Some(Command::Run(options)) => run::run(&globals, *options),
        Some(Command::Streaming(arguments)) => {
            streaming::run(&globals, arguments.words, &|path| Ok(path.to_owned()))
        }
        Some(Command::Jobs) => jobs::list(&globals),
        Some(Command::Status(job)) => jobs::status(&globals, &job),
        Some(Command::Logs(options)) => jobs::logs(&globals, &options),
        Some(Command::Cancel(job)) => jobs::cancel(&globals, &job),
        Some(Command::New(options)) => plugins::new(&globals, &options),
        Some(Command::Inspect(options)) => plugins::inspect(&globals, &options),
        Some(Command::Ui(options)) => ui::run(&globals, options),
        Some(Command::Fs(command)) => fs::run(&globals, command),
        Some(Command::Hadoop(options)) => hadoop::run(&globals, options),
    }
}

/// A mistake in the command line or job file, which exits with status 2.
#[derive(Debug)]
struct WrongCall(String);

fn wrong_call(cause: impl fmt::Display) -> anyhow::Error {
    WrongCall(format!("{cause:#}")).into()
}

impl fmt::Display for WrongCall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

/// Whoever reads standard output has seen enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
