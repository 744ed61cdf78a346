//! Starts the driver through `spark-submit`, and listens to it.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use protocol::keys;
use rustix::process::{Pid, Signal, kill_process};

use super::Blueprint;
use super::wire::{self, Charter, END, TaskResult};
use crate::job::Job;

/// Dropping it stops the Spark application.
pub struct Driver {
    process: Child,
    lines: io::Split<BufReader<ChildStdout>>,
    /// Gives the lines of Spark's log that best explain a failure.
    log: Option<JoinHandle<String>>,
}

pub enum News {
    /// A node has run the program.
    Started,
    Result(Box<TaskResult>),
    Finished,
}

const CONNECT_TIME: Duration = Duration::from_secs(10);

impl Driver {
    pub fn start(job: &Job, charter: &Charter, blueprint: &Blueprint) -> Result<Driver> {
        let (submit, master) = (find_spark_submit()?, job.conf.get(keys::SPARK_MASTER).unwrap_or_default());
        let options = shlex::split(job.conf.get(keys::SPARK_OPTIONS).unwrap_or_default());
        let options = options.context("--spark-options has a quote that is not closed")?;
        check_master(master)?;
        let scratch = job.workspace.scratch();
        fs::create_dir_all(&scratch)?;
        let source = scratch.join("Driver.java");
        fs::write(&source, include_str!("Driver.java"))?;
        let bundle = pack_bundle(job, &scratch).context("cannot pack the job's files")?;
        // A copy of the running program, which is right even if its file has since been replaced.
        let program = scratch.join("mymr-task");
        fs::copy("/proc/self/exe", &program).context("cannot copy the task program")?;

        let mut command = Command::new(&submit);
        command.args(options).args(["--master", master, "--deploy-mode", "client"]);
        // Every Spark has this compiler for its SQL engine, so nobody needs a JDK or a jar of ours.
        command.args(["--class", "org.codehaus.janino.SimpleCompiler", "spark-internal"]);
        command.arg(&source).arg("Driver").arg(&source);
        command.arg(format!(
            "mymr {}",
            job.conf
                .get(keys::NAME)
                .or(job.conf.get(keys::LOGIC))
                .or(job.conf.get(keys::PLUGIN))
                .unwrap_or("streaming")
        ));
        command.arg(program).arg(bundle).arg(blueprint.reducers.to_string());
        // `user-app` acts as the task program only when given this word.
        command.args(env::args_os().nth(1).filter(|word| word == "task-processor"));
        // A driver that is killed cannot remove its own temporary files.
        command.env("SPARK_LOCAL_DIRS", env::var_os("SPARK_LOCAL_DIRS").unwrap_or(scratch.into()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("cannot start {}", submit.display()))?;

        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            bail!("all three are piped")
        };
        let mut frames = Vec::new();
        wire::write_frame(&mut frames, &wire::encode(charter)?)?;
        blueprint.maps.iter().try_for_each(|task| wire::write_frame(&mut frames, &task.input))?;
        frames.extend(END.to_be_bytes());
        // A driver that does not read these has failed, and says why.
        thread::spawn(move || { stdin }.write_all(&frames));
        Ok(Driver {
            process,
            lines: BufReader::new(stdout).split(b'\n'),
            log: Some(thread::spawn(|| copy_log(stderr))),
        })
    }

    pub fn next(&mut self) -> Result<News> {
        for line in &mut self.lines {
            let line = String::from_utf8_lossy(&line?).into_owned();
            match line.strip_prefix("mymr ").and_then(|news| news.split_once(' ')) {
                Some(("started", id)) => {
                    log::info!("spark: application {id} has started");
                    return Ok(News::Started);
                }
                Some(("result", json)) => return Ok(News::Result(serde_json::from_str(json)?)),
                Some(("finished", _)) => return Ok(News::Finished),
                Some(("failed", message)) => bail!(cause(&message.replace('\0', "\n"))),
                _ if line.is_empty() => {}
                _ => log::info!("spark: {line}"),
            }
        }
        let status = self.process.wait()?;
        let explanation = self.log.take().and_then(|log| log.join().ok()).unwrap_or_default();
        bail!("spark-submit ended with {status}: {explanation}")
    }

    /// Lets a driver that has finished sign off from the cluster.
    pub fn wait(mut self) {
        let _ = self.process.wait();
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            // It cannot end while it is blocked on a full pipe.
            self.lines.by_ref().map_while(Result::ok).for_each(drop);
            let _ = self.process.wait();
        }
    }
}

fn find_spark_submit() -> Result<PathBuf> {
    let home = env::var_os("SPARK_HOME").map(|home| Path::new(&home).join("bin"));
    let path: OsString = env::var_os("PATH").unwrap_or_default();
    let found = home
        .into_iter()
        .chain(env::split_paths(&path))
        .map(|folder| folder.join("spark-submit"))
        .find(|path| path.is_file());
    found.context("spark-submit is not on PATH or in $SPARK_HOME/bin; set SPARK_HOME to the Spark that your cluster runs")
}

/// Spark would try a standalone master for a minute before it gave up.
fn check_master(master: &str) -> Result<()> {
    let Some(addresses) = master.strip_prefix("spark://") else { return Ok(()) };
    let mut outcome = Err(io::Error::from(io::ErrorKind::AddrNotAvailable));
    for host in addresses.trim_end_matches('/').split(',') {
        match host.to_socket_addrs() {
            Ok(found) => {
                outcome = found.fold(outcome, |outcome, address| {
                    outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIME))
                })
            }
            Err(error) => outcome = outcome.or(Err(error)),
        }
    }
    outcome.map(drop).map_err(|error| {
        anyhow!(
            "cannot reach the Spark master {master}: {error}; check that it runs at that spark://HOST:PORT"
        )
    })
}

/// The plugin and the side files, laid out as in a job's folder.
fn pack_bundle(job: &Job, scratch: &Path) -> Result<PathBuf> {
    // Spark would unpack a file whose name ends in .tar.
    let path = scratch.join("mymr-job.bundle");
    let mut bundle = tar::Builder::new(BufWriter::new(File::create(&path)?));
    let name = |path: &Path| path.file_name().unwrap_or_default().to_owned();
    let (plugin, side_files) = (job.folder.plugin(), job.folder.side_files());
    if plugin.exists() {
        bundle.append_path_with_name(&plugin, name(&plugin))?;
    }
    bundle.follow_symlinks(false);
    if side_files.exists() {
        bundle.append_dir_all(name(&side_files), &side_files)?;
    }
    bundle.into_inner()?.flush()?;
    Ok(path)
}

/// Copies all but Spark's chatter to the job's log. Returns the first error and the last line.
fn copy_log(stderr: ChildStderr) -> String {
    let (mut first_error, mut last) = (None, String::new());
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        if line.contains(" INFO ") || line.starts_with("\tat ") || line.trim().is_empty() {
            continue;
        }
        log::info!("spark: {line}");
        last = line.into_owned();
        if first_error.is_none() && ["Error", "ERROR", "Exception"].iter().any(|word| last.contains(word)) {
            first_error = Some(last.clone());
        }
    }
    first_error.unwrap_or(last)
}

/// What a node said about its failure or, if none did, Spark's message without its stack trace.
fn cause(message: &str) -> String {
    let Some((status, log)) =
        message.split_once("<mymr>").and_then(|(_, rest)| rest.split_once("</mymr>")?.0.split_once('\n'))
    else {
        return format!("Spark says: {}", message.split("\n\tat ").next().unwrap_or_default());
    };
    match log.strip_prefix("error: ").or_else(|| Some(log.split_once("\nerror: ")?.1)) {
        Some(error) => error.trim_end().to_owned(),
        None => {
            let lines: Vec<_> = log.lines().collect();
            format!(
                "a task process on a node ended with {status}:\n{}",
                lines[lines.len().saturating_sub(10)..].join("\n")
            )
        }
    }
}
