//! Runs one script of one row, and reports its time, its memory and its output's checksum.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::results::Timing;
use super::suite::{self, Row, Service, Suite};
use crate::daemon::Daemon;
use crate::services::s3::S3;
use crate::shell::Run;
use crate::tools::{self, Tools};

pub struct Harness<'a> {
    pub suite: &'a Suite,
    data: PathBuf,
    tools: &'a Tools,
    environment: BTreeMap<String, OsString>,
    worker: Option<Daemon>,
    s3: Option<S3>,
    /// The working folder, and so the place for spills. It is on disk, beside the inputs.
    work: TempDir,
    /// On a tmpfs.
    outputs: TempDir,
}

impl<'a> Harness<'a> {
    pub fn new(suite: &'a Suite, tools: &'a Tools, data: &Path, built: &Path, python: &Path) -> Result<Self> {
        let work = TempDir::with_prefix_in("work-", data)?;
        let environment = [
            ("PATH", tools::path_with(python)?),
            ("DATA", data.into()),
            ("BUILT", built.into()),
            ("SCRIPTS", suite::scripts_folder().into()),
            ("XDG_CONFIG_HOME", work.path().into()),
        ];
        let environment = environment.map(|(name, value)| (name.to_owned(), value)).into();
        let outputs = TempDir::with_prefix_in("mymr-bench-", "/dev/shm")?;
        Ok(Harness {
            suite,
            data: data.to_owned(),
            tools,
            environment,
            worker: None,
            s3: None,
            work,
            outputs,
        })
    }

    pub fn bash(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command.args(self.bash_arguments(script));
        command
    }

    /// Leaves `service` running, and no other.
    pub fn serve(&mut self, service: Option<Service>) -> Result<()> {
        let (worker, s3) = (self.worker.take(), self.s3.take());
        match service {
            Some(Service::Worker) => self.worker = Some(worker.map_or_else(|| self.start_worker(), Ok)?),
            Some(Service::S3) => self.s3 = Some(s3.map_or_else(|| S3::start(self.tools), Ok)?),
            None => {}
        }
        Ok(())
    }

    /// Reads the row's inputs into the page cache and returns their size.
    pub fn warm(&self, row: &Row) -> Result<u64> {
        let mut command = self.bash(r#"cd "$DATA"; find -H "$@" -type f -exec cat {} + | wc -c"#);
        Ok(command.args(row.inputs()).read()?.parse()?)
    }

    /// Returns the checksum of the output with the timing.
    pub fn run_engine(&self, row: &Row, engine: &str) -> Result<(Timing, String)> {
        let script = self.suite.script(row, engine)?;
        let timing = if self.suite.engines[engine].python.is_some() {
            let peer = suite::scripts_folder().join("peer.py");
            let (whole, printed) =
                self.time(row, &["python".into(), peer.into(), engine.into(), script.into()])?;
            if row.with_start_up { whole } else { Timing { seconds: printed.trim().parse()?, ..whole } }
        } else {
            self.run_script(row, script)?
        };
        Ok((timing, self.take_checksum(row)?))
    }

    pub fn run_script(&self, row: &Row, script: &str) -> Result<Timing> {
        let arguments: Vec<_> = ["bash".into()].into_iter().chain(self.bash_arguments(script)).collect();
        Ok(self.time(row, &arguments)?.0)
    }

    /// Scripts find it through the access file in their config folder, which is the benchmark's own.
    fn start_worker(&self) -> Result<Daemon> {
        let log = self.work.path().join("worker.log");
        let mut command = self.bash(r#"exec "$BUILT/worker-server" "$@""#);
        command
            .args(["--listen", "127.0.0.1:0", "--task-dir", "worker-task", "--data-dir"])
            .arg(self.outputs.path());
        Daemon::start(&mut command, &log, || {
            fs::read_to_string(&log).is_ok_and(|log| log.contains("listening on"))
        })
    }

    fn time(&self, row: &Row, arguments: &[OsString]) -> Result<(Timing, String)> {
        let usage = self.work.path().join("usage");
        let mut command = self.command("time");
        command.args(["--format=%U %S %M", "--output"]).arg(&usage).args(arguments);
        command.envs(self.row_environment(row));

        let start = Instant::now();
        let output = command.output().context("cannot start GNU time")?;
        let seconds = start.elapsed().as_secs_f64();
        if !output.status.success() {
            self.remove_output(row)?;
            bail!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr).trim_end());
        }

        let usage = fs::read_to_string(usage)?;
        let fields = usage.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let [user, system, peak_kib] = fields[..] else { bail!("time printed {usage:?}") };
        let timing =
            Timing { seconds, cpu_seconds: user + system, peak_bytes: peak_kib as u64 * 1024, runs: 1 };
        Ok((timing, String::from_utf8(output.stdout)?))
    }

    /// A folder's parts are merged and a compressed file is unpacked, so that equal results have equal sums.
    fn take_checksum(&self, row: &Row) -> Result<String> {
        let script = format!(
            r#"if [ -d "$OUTPUT" ]; then sort -m "$OUTPUT"/part-*; else zstd -dcf "$OUTPUT"; fi | {} | cksum"#,
            row.normalise.as_deref().unwrap_or("cat")
        );
        let checksum = self.bash(&script).envs(self.row_environment(row)).read();
        self.remove_output(row)?;
        let checksum = checksum?;
        ensure!(!checksum.ends_with(" 0"), "the output is empty");
        Ok(checksum)
    }

    fn remove_output(&self, row: &Row) -> Result<()> {
        self.bash(r#"rm -rf "$OUTPUT""#).envs(self.row_environment(row)).run()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.work).stdin(Stdio::null());
        if let Some(s3) = &self.s3 {
            s3.configure(&mut command);
        }
        // Unbuffered Python mappers are four times slower, which would hide the engine.
        command.env_remove("PYTHONUNBUFFERED").envs(&self.suite.variables).envs(&self.environment);
        command
    }

    fn bash_arguments(&self, script: &str) -> [OsString; 3] {
        ["-c".into(), format!("{}{script}", self.suite.prelude).into(), "bench".into()]
    }

    fn row_environment<'r>(&self, row: &'r Row) -> impl Iterator<Item = (&'r str, OsString)> {
        let input = row.inputs().next().map(|input| ("INPUT", self.data.join(input).into()));
        let output = self.outputs.path().join(row.output.as_deref().unwrap_or("output"));
        let variables = row.variables.iter().map(|(name, value)| (name.as_str(), value.into()));
        input.into_iter().chain([("OUTPUT", output.into())]).chain(variables)
    }
}
