//! An output appears whole or not at all, and a dead task's record tells which.

mod record;
mod refusal;
mod rename;
#[cfg(feature = "s3")]
mod uploads;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::record::State;
use crate::store::{NamedWriter, on_finish, temporary_name};
use crate::{FileWriter, InputFile, Location};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    File,
    /// A folder of parts and `_SUCCESS`.
    Parts,
}

pub struct OutputRequest<'a> {
    pub target: Location,
    pub layout: Layout,
    pub overwrite: bool,
    pub inputs: &'a [InputFile],
    /// A local file in which to note what is staged, for [`recover`].
    pub record: &'a Path,
}

/// Dropping this uncommitted removes what was staged.
pub struct StagedOutput {
    ticket: OutputTicket,
    overwrite: bool,
    record: PathBuf,
    accepted: FinishedAttempts,
}

/// Lets a task on another machine write into a staged output. Any number of attempts may write the same
/// part; only the one that is given to [`StagedOutput::accept`] counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputTicket {
    target: Location,
    layout: Layout,
    /// A hidden folder beside the target.
    folder: Location,
}

/// One try at writing a part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    id: String,
    /// Empty for [`Layout::File`].
    part: String,
}

/// The last finished attempt at each part. Clones share them.
#[derive(Clone, Default)]
pub struct FinishedAttempts(Arc<Mutex<BTreeMap<String, Attempt>>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    Committed,
    NotCommitted,
}

/// How one kind of store keeps an output out of sight and then reveals it.
trait Committer: Sync {
    fn prepare(&self) -> Result<()>;

    fn create(&self, attempt: &Attempt) -> Result<Box<dyn FileWriter>>;

    /// Makes these attempts the durable, complete output, still out of sight.
    fn seal(&self, attempts: &[Attempt]) -> Result<()>;

    fn publish(&self, target_exists: bool) -> Result<()>;

    /// Finishes or undoes a `publish` that may have been cut short, and says whether the output stands.
    fn settle(&self) -> Result<bool>;

    /// Removes all that is still out of sight.
    fn clean_up(&self) -> Result<()>;
}

const SUCCESS: &str = "_SUCCESS";

impl StagedOutput {
    /// Refuses a target that must not be written, before any work is done. Makes missing parent folders.
    pub fn begin(request: OutputRequest<'_>) -> Result<StagedOutput> {
        let OutputRequest { target, layout, overwrite, inputs, record } = request;
        // As with a shell's `>`, a symlink is written through.
        let target = target.real()?;
        let parent =
            target.parent().with_context(|| format!("{target} cannot be an output; name a path in it"))?;
        refusal::check(&target, overwrite, inputs)?;
        let ticket = OutputTicket { target, layout, folder: parent.join(temporary_name()) };
        // The record comes first, so that nothing is ever staged without one.
        record::create(record, &ticket)?;
        let output =
            StagedOutput { ticket, overwrite, record: record.to_owned(), accepted: Default::default() };
        let prepared = output.ticket.committer().prepare();
        prepared.with_context(|| format!("cannot write the output {}", output.ticket.target))?;
        Ok(output)
    }

    /// `part` is `None` for [`Layout::File`]. A writer that is dropped unfinished does not count.
    pub fn create(&self, part: Option<&str>) -> Result<Box<dyn FileWriter>> {
        self.ticket.create(part, &self.accepted)
    }

    pub fn ticket(&self) -> &OutputTicket {
        &self.ticket
    }

    /// Makes a finished attempt part of the output, in the place of any other attempt at its part.
    pub fn accept(&self, attempt: Attempt) {
        self.accepted.add(attempt);
    }

    /// Makes the output appear.
    pub fn commit(self) -> Result<()> {
        let commit = || {
            let committer = self.ticket.committer();
            let accepted = self.accepted.take();
            ensure!(self.ticket.layout == Layout::Parts || accepted.len() == 1, "its file was not finished");
            committer.seal(&accepted)?;
            // The target may have changed while the job ran.
            let exists = refusal::check(&self.ticket.target, self.overwrite, &[])?;
            record::set_state(&self.record, State::Committing)?;
            match committer.publish(exists) {
                Ok(()) => record::set_state(&self.record, State::Committed),
                // A request can take effect although its reply is lost.
                Err(_) if recover(&self.record).is_ok_and(|found| found == Recovery::Committed) => Ok(()),
                error => error,
            }
        };
        commit().with_context(|| format!("cannot commit the output {}", self.ticket.target))
    }
}

impl Drop for StagedOutput {
    fn drop(&mut self) {
        if let Err(error) = recover(&self.record) {
            log::warn!("{error:#}");
        }
    }
}

impl FinishedAttempts {
    pub fn take(&self) -> Vec<Attempt> {
        std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner)).into_values().collect()
    }

    fn add(&self, attempt: Attempt) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(attempt.part.clone(), attempt);
    }
}

impl OutputTicket {
    /// Finishing the writer adds its attempt to `finished`.
    pub fn create(&self, part: Option<&str>, finished: &FinishedAttempts) -> Result<Box<dyn FileWriter>> {
        let attempt = Attempt { id: temporary_name(), part: part.unwrap_or_default().to_owned() };
        let name = self.target.join(&attempt.part).to_string();
        let writer = self.committer().create(&attempt).with_context(|| format!("cannot create {name}"))?;
        let finished = finished.clone();
        Ok(on_finish(Box::new(NamedWriter { writer, name }), move || {
            finished.add(attempt);
            Ok(())
        }))
    }

    fn committer(&self) -> Box<dyn Committer + '_> {
        #[cfg(feature = "s3")]
        if let Some(bucket) = (&*self.target.store as &dyn std::any::Any).downcast_ref() {
            return Box::new(uploads::ByUploads { bucket, ticket: self });
        }
        Box::new(rename::ByRename(self))
    }
}

/// Finishes or undoes what a dead task staged. Idempotent; a missing record means nothing was committed.
pub fn recover(path: &Path) -> Result<Recovery> {
    let Some((description, mut state)) = record::read(path)? else { return Ok(Recovery::NotCommitted) };
    // A clean record is not even parsed, because that needs the store's credentials.
    if !state.is_clean() {
        let ticket: OutputTicket =
            serde_json::from_slice(&description).with_context(|| format!("cannot use {}", path.display()))?;
        let committer = ticket.committer();
        if state == State::Committing {
            state = if committer.settle()? { State::Committed } else { State::Staging };
            // Cleaning up destroys the evidence, so the verdict is stored first.
            record::set_state(path, state)?;
        }
        committer.clean_up()?;
        state = if state == State::Committed { State::CommittedAndClean } else { State::AbandonedAndClean };
        record::set_state(path, state)?;
    }
    Ok(if state == State::CommittedAndClean { Recovery::Committed } else { Recovery::NotCommitted })
}

/// Whether [`recover`] would have to reach the store.
pub fn needs_recovery(record: &Path) -> bool {
    record::read(record).is_ok_and(|found| found.is_some_and(|(_, state)| !state.is_clean()))
}
