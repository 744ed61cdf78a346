//! One attempt at one task, on a cluster's node. The driver starts it in a scratch folder of its own.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use protocol::{JobFolder, Launch, Redactor, keys};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use storage::{FileWriter, FinishedAttempts, OutputTicket};

use super::exchange::Outbox;
use super::wire::{self, Charter, END, TaskResult, decode};
use crate::job::Job;
use crate::monitor::Monitor;
use crate::{crash, guardian, plugin, streaming};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
pub enum Role {
    /// Only shows that this program runs here.
    Check,
    Map,
    Reduce,
}

pub struct Node {
    pub role: Role,
    /// The map task or the partition.
    pub index: usize,
    /// The conf keys that the task read.
    pub asked_keys: Mutex<Vec<String>>,
    pub(super) outbox: Arc<Mutex<Outbox>>,
    charter: Charter,
    attempts: FinishedAttempts,
}

/// With the engine's own 64 MB, one task fits in the least overhead that Spark reserves beside an executor.
const DEFAULT_MEMORY: u64 = 256 << 20;
/// Where the driver sends standard error.
const LOG: &str = "log";
const LOG_BYTES_KEPT: u64 = 64 << 10;

/// An error makes Spark try the task again.
pub fn run_node(bundle: &Path, role: Role, index: usize) -> Result<()> {
    let workspace = JobFolder::new(std::env::current_dir()?);
    guardian::fork(&workspace)?;
    let outbox =
        Outbox { pipe: crate::cli::take_stdout()?, task: index as u32, next_block: 0, sent_bytes: 0 };
    // The default of 64 KB costs a context switch for each.
    let _ = rustix::pipe::fcntl_setpipe_size(&outbox.pipe, 1 << 20);
    let _ = rustix::pipe::fcntl_setpipe_size(io::stdin(), 1 << 20);
    crash::install_handlers();

    let mut frame = Vec::new();
    wire::read_frame(&mut io::stdin(), &mut frame)?;
    let (outbox, charter) = (Arc::new(Mutex::new(outbox)), decode::<Charter>(&frame)?);
    let node =
        Node { role, index, asked_keys: Mutex::default(), outbox, charter, attempts: Default::default() };
    let (conf, monitor) = (node.charter.conf.clone(), Monitor::start(None));
    let redactor = Redactor::new(&conf);
    let memory = conf.size(keys::MEMORY)?.unwrap_or(DEFAULT_MEMORY);
    let launch = Launch { base: workspace.path().to_owned(), confined: false, threads: 1, memory };
    let folder = JobFolder::new(unpack(bundle).context("cannot unpack the job's files on a node")?);
    let mut job = Job::new(conf, &launch, &folder, &workspace, monitor.clone())?;

    let outcome = match role {
        Role::Check => io::copy(&mut io::stdin(), &mut io::sink()).map(drop).map_err(Into::into),
        _ if job.conf.parse(keys::STREAMING)?.unwrap_or(false) => streaming::run_on_node(&job, &node),
        _ => plugin::run_on_node(&mut job, &node),
    };
    let outcome = match outcome {
        Err(error) if !streaming::is_out_of_attempts(&error) => {
            return Err(anyhow!(redactor.text(&format!("{error:#}"))));
        }
        outcome => outcome,
    };
    monitor.count("shuffle.bytes", node.outbox.lock().unwrap().sent_bytes);
    let log = read_log()?;
    let mut report = monitor.finish(outcome);
    report.timeline.clear();
    report.partition_bytes = vec![report.partition_bytes.iter().sum()];
    // Only the coordinator sees enough to judge skew, and has the file of rejects that lasts.
    let own_folder = workspace.path().to_string_lossy();
    report.warnings.retain(|warning| !warning.starts_with("skew:") && !warning.contains(&*own_folder));
    let result = TaskResult {
        role,
        index,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        report,
        attempts: node.attempts.take(),
        asked_keys: node.asked_keys.into_inner()?,
        rejects: if workspace.rejects().exists() { fs::read(workspace.rejects())? } else { Vec::new() },
        log,
    };
    node.outbox.lock().unwrap().write(END, &serde_json::to_vec(&result)?)
}

impl Node {
    /// See [`super::Blueprint::shared`].
    pub fn shared<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.charter.shared)
    }

    /// A map task's [`super::MapTask::input`].
    pub fn input<T: DeserializeOwned>(&self) -> Result<T> {
        let mut frame = Vec::new();
        wire::read_frame(&mut io::stdin(), &mut frame)?;
        let input = decode(&frame);
        wire::read_frame(&mut io::stdin(), &mut frame).and(input)
    }

    /// A file of the output, which counts if this attempt does.
    pub fn create(&self, part: Option<&str>) -> Result<Box<dyn FileWriter>> {
        decode::<OutputTicket>(&self.charter.ticket)?.create(part, &self.attempts)
    }
}

/// The tasks of an executor share one copy, which appears whole.
fn unpack(bundle: &Path) -> Result<PathBuf> {
    let folder = bundle.with_extension("unpacked");
    if !folder.exists() {
        let unpacked = tempfile::tempdir_in(bundle.parent().context("the bundle has a folder")?)?;
        tar::Archive::new(File::open(bundle)?).unpack(&unpacked)?;
        fs::rename(&unpacked, &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}

fn read_log() -> Result<String> {
    let (mut file, mut tail) = (File::open(LOG)?, Vec::new());
    let dropped = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES_KEPT)))?;
    file.read_to_end(&mut tail)?;
    let note = if dropped > 0 {
        format!("({dropped} earlier bytes of this task's log are dropped)\n")
    } else {
        String::new()
    };
    Ok(note + &String::from_utf8_lossy(&tail))
}
