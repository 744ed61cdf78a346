//! From rendered bytes to a committed output.

mod ordered;

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use protocol::{Event, Phase, keys};
use storage::{FileWriter, InputFile, Layout, OutputRequest, StagedOutput};

pub use ordered::{CreateFile, Header, OrderedFiles, Slot, SlotWriter};

use crate::job::Job;
use crate::monitor::Monitor;

/// Where a job's files go: a staged output, or standard output.
pub struct Destination {
    monitor: Arc<Monitor>,
    staged: Option<StagedOutput>,
}

impl Destination {
    /// Refuses an output that cannot be committed, before any work is done.
    pub fn begin(job: &Job, layout: Layout, inputs: &[InputFile]) -> Result<Destination> {
        let path = job.conf.get(keys::OUTPUT).context("the job has no output; pass --output PATH")?;
        let monitor = job.monitor.clone();
        if path == keys::STANDARD_STREAM {
            ensure!(
                matches!(layout, Layout::File),
                "part files need a folder; pass --output FOLDER, or drop --reducers"
            );
            monitor.update(|report| report.output = path.to_owned());
            return Ok(Destination { monitor, staged: None });
        }
        let target = job.output_storage.resolve(path)?;
        monitor.update(|report| report.output = target.to_string());
        let (overwrite, record) =
            (job.conf.parse(keys::OVERWRITE)?.unwrap_or(false), job.workspace.staging_record());
        let staged =
            StagedOutput::begin(OutputRequest { target, layout, overwrite, inputs, record: &record })?;
        Ok(Destination { monitor, staged: Some(staged) })
    }

    /// `part` is a file's name in a folder of parts.
    pub fn create(&self, part: Option<&str>) -> Result<Box<dyn FileWriter>> {
        match &self.staged {
            Some(staged) => staged.create(part),
            None => Ok(Box::new(StandardOutput(self.monitor.clone()))),
        }
    }

    /// `None` for standard output.
    pub fn staged(&self) -> Option<&StagedOutput> {
        self.staged.as_ref()
    }

    pub fn commit(self) -> Result<()> {
        self.monitor.phase(Phase::Commit, 0);
        self.staged.map_or(Ok(()), StagedOutput::commit)
    }
}

struct StandardOutput(Arc<Monitor>);

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(1 << 20)];
        self.0.send(&Event::Output(piece.into())).map_err(io::Error::other)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileWriter for StandardOutput {
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
