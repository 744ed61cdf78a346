//! One try at a task: its private folder, its environment and its counters.

use std::fs;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::script::{ScriptFailure, Tally};
use super::splits::Split;
use super::{StreamingJob, environment};

#[derive(Clone, Copy)]
pub enum Task<'a> {
    Map { index: usize, split: &'a Split },
    Reduce { partition: usize },
}

/// Dropping it removes its folder.
pub struct Attempt<'a> {
    pub streaming: &'a StreamingJob<'a>,
    pub task: Task<'a>,
    /// From 0.
    pub number: u32,
    /// Reaches the job's counters only if the attempt succeeds.
    pub tally: Tally,
    folder: Option<tempfile::TempDir>,
}

impl Task<'_> {
    pub fn index(self) -> usize {
        match self {
            Task::Map { index, .. } => index,
            Task::Reduce { partition } => partition,
        }
    }

    /// Runs `work` until it succeeds, fails for a reason other than its script, or has no attempt left.
    pub fn run<T>(
        self,
        streaming: &StreamingJob<'_>,
        attempts: NonZeroU32,
        mut work: impl FnMut(&mut Attempt<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut number = 0;
        loop {
            let mut attempt = Attempt { streaming, task: self, number, tally: Tally::new(), folder: None };
            number += 1;
            let outcome = work(&mut attempt);
            match streaming.side_files.check_unchanged().and(outcome) {
                Ok(result) => {
                    streaming.count(attempt.tally);
                    return Ok(result);
                }
                Err(error) if error.is::<ScriptFailure>() && number < attempts.get() => {
                    log::warn!("{}, and is tried again: {error}", self.failure(1));
                    streaming.count(Tally::from([("task.retries".to_owned(), 1)]));
                }
                Err(error) => return Err(error.context(self.failure(number))),
            }
        }
    }

    fn failure(self, times: u32) -> String {
        let times = if times == 1 { String::new() } else { format!(" {times} times") };
        match self {
            Task::Map { index, split } => format!("map task {index} failed{times} on {split}"),
            Task::Reduce { partition } => format!("reduce task {partition} failed{times}"),
        }
    }
}

impl Attempt<'_> {
    pub fn count(&mut self, name: &str, amount: u64) {
        *self.tally.entry(name.to_owned()).or_default() += amount as i64;
    }

    /// The scripts' working folder, which holds a link to each side file. It is made on first use.
    pub fn working_folder(&mut self) -> Result<PathBuf> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => {
                let made = make_folder(self.streaming);
                none.insert(made.context("cannot make the script's working folder")?)
            }
        };
        Ok(folder.path().to_owned())
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        environment::variables(self)
    }

    /// Such as `m0`, `r3`, or `r3.1` for a second try.
    pub fn name(&self) -> String {
        let side = if matches!(self.task, Task::Map { .. }) { 'm' } else { 'r' };
        let retry = if self.number == 0 { String::new() } else { format!(".{}", self.number) };
        format!("{side}{}{retry}", self.task.index())
    }
}

fn make_folder(streaming: &StreamingJob<'_>) -> Result<tempfile::TempDir> {
    let scratch = streaming.job.workspace.scratch();
    fs::create_dir_all(&scratch)?;
    let folder = tempfile::Builder::new().prefix("attempt-").tempdir_in(scratch)?;
    streaming.side_files.link_into(folder.path())?;
    Ok(folder)
}
