//! The flags that every command takes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use protocol::{Access, JobConf, keys};
use serde::Serialize;

use super::{render, wrong_call};
use crate::{Runner, RunnerOptions, Target};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Use a worker inside this process, even if your worker-server is running
    #[arg(long, global = true, conflicts_with = "worker")]
    pub local: bool,
    /// Use that worker-server; inputs and outputs are then under its data folder
    #[arg(long, global = true, value_name = "HOST[:PORT]")]
    pub worker: Option<String>,
    /// Run the job on Spark: spark://HOST:PORT, yarn or k8s://URL
    #[arg(long, global = true, value_name = "MASTER", conflicts_with_all = ["local", "worker"])]
    pub spark: Option<String>,
    /// Options for spark-submit, such as '--executor-cores 4 --queue etl'
    #[arg(long, global = true, value_name = "OPTIONS", allow_hyphen_values = true)]
    pub spark_options: Option<String>,
    /// The worker's access file [default: ~/.config/mymr/access.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub access: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Show a job's log while it runs
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

impl Globals {
    /// For a command that has no job conf.
    pub fn runner(&self) -> Result<Runner> {
        self.runner_for(self.target(&JobConf::default())?)
    }

    /// For a command that shows jobs. Says so if they may not be the ones that the user means.
    pub fn runner_to_view(&self) -> Result<Runner> {
        let runner = self.runner()?;
        if let Some(notice) = self.fallback_notice(&runner) {
            log::warn!("{notice}");
        }
        Ok(runner)
    }

    /// What to say if an embedded worker stands in, unasked, for the worker of an access file.
    pub fn fallback_notice(&self, runner: &Runner) -> Option<String> {
        let task_dir = runner.task_dir().filter(|_| !self.local && self.spark.is_none())?;
        let access =
            self.access.clone().or_else(|| Access::default_path().ok()).filter(|path| path.exists())?;
        Some(format!(
            "the worker of {} does not answer here, so job ids are those of the task directory {}",
            access.display(),
            task_dir.display()
        ))
    }

    pub fn runner_for(&self, target: Target) -> Result<Runner> {
        Runner::new(RunnerOptions { target, access: self.access.clone(), task_dir: None })
    }

    /// The flags win over the conf's `worker.host` and `worker.port`.
    pub fn target(&self, conf: &JobConf) -> Result<Target> {
        if self.local || self.spark.is_some() {
            return Ok(Target::Local);
        }
        if let Some(worker) = &self.worker {
            return Ok(Target::Worker(worker.clone()));
        }
        let port = conf.parse::<u16>(keys::WORKER_PORT).map_err(wrong_call)?;
        Ok(match (conf.get(keys::WORKER_HOST).map(str::trim), port) {
            (None, None) => Target::Auto,
            (Some(host), None) => Target::Worker(host.to_owned()),
            (Some(host), Some(port)) if host.parse::<std::net::Ipv6Addr>().is_ok() => {
                Target::Worker(format!("[{host}]:{port}"))
            }
            (host, Some(port)) => Target::Worker(format!("{}:{port}", host.unwrap_or("127.0.0.1"))),
        })
    }

    /// Writes a command's result to standard output, in the form that was asked for.
    pub fn print<T: Serialize>(&self, result: &T, for_people: impl FnOnce(&T) -> String) -> Result<ExitCode> {
        let text = if self.json { render::json(result) } else { for_people(result) };
        io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }

    /// `conf` with what the Spark flags set.
    pub fn with_spark(&self, conf: &JobConf) -> Result<JobConf> {
        let flags = [(keys::SPARK_MASTER, &self.spark), (keys::SPARK_OPTIONS, &self.spark_options)];
        let flags = flags.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)));
        let conf: JobConf = conf.iter().chain(flags).collect();
        if conf.get(keys::SPARK_OPTIONS).is_some() && conf.get(keys::SPARK_MASTER).is_none() {
            return Err(wrong_call("--spark-options needs --spark MASTER"));
        }
        Ok(conf)
    }

    /// The start of a command that reaches the same worker again.
    pub fn command_for(&self, target: &Target) -> String {
        let quote = |word: &str| shlex::try_quote(word).map_or_else(|_| word.to_owned(), String::from);
        let mut command = "user-app".to_owned();
        if let Target::Worker(host) = target {
            command += &format!(" --worker {}", quote(host));
        }
        if let Some(access) = &self.access {
            command += &format!(" --access {}", quote(&access.to_string_lossy()));
        }
        command
    }
}
