//! An output appears whole or not at all, and a dead task's record tells which.

mod record;
mod refusal;
mod rename;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::record::State;
use self::rename::Stage;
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
    stage: Stage,
    overwrite: bool,
    record: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    Committed,
    NotCommitted,
}

const SUCCESS: &str = "_SUCCESS";

impl StagedOutput {
    /// Refuses a target that must not be written, before any work is done. Makes missing parent folders.
    pub fn begin(request: OutputRequest<'_>) -> Result<StagedOutput> {
        let OutputRequest { target, layout, overwrite, inputs, record } = request;
        // As with a shell's `>`, a symlink is written through.
        let target = target.real()?;
        refusal::check(&target, overwrite, inputs)?;
        let stage = Stage::new(target, layout)?;
        // The record comes first, so that nothing is ever staged without one.
        record::create(record, &stage)?;
        let output = StagedOutput { stage, overwrite, record: record.to_owned() };
        output.stage.prepare().with_context(|| format!("cannot write the output {}", output.stage.target))?;
        Ok(output)
    }

    /// `part` is `None` for [`Layout::File`].
    pub fn create(&self, part: Option<&str>) -> Result<Box<dyn FileWriter>> {
        self.stage.create(part)
    }

    /// Makes the output appear. Every writer must have been finished.
    pub fn commit(self) -> Result<()> {
        let commit = || {
            self.stage.seal()?;
            // The target may have changed while the job ran.
            let exists = refusal::check(&self.stage.target, self.overwrite, &[])?;
            record::set_state(&self.record, State::Committing)?;
            self.stage.publish(exists)
        };
        commit().with_context(|| format!("cannot commit the output {}", self.stage.target))
    }
}

impl Drop for StagedOutput {
    fn drop(&mut self) {
        if let Err(error) = recover(&self.record) {
            log::warn!("{error:#}");
        }
    }
}

/// Finishes or undoes what a dead task staged. Idempotent; a missing record means nothing was committed.
pub fn recover(path: &Path) -> Result<Recovery> {
    let Some((stage, state)) = record::read(path)? else { return Ok(Recovery::NotCommitted) };
    let committed = match state {
        State::Staging => false,
        State::Committed => true,
        State::Committing => {
            let committed = stage.settle()?;
            // Cleaning up destroys the evidence, so the verdict is stored first.
            record::set_state(path, if committed { State::Committed } else { State::Staging })?;
            committed
        }
    };
    stage.clean_up()?;
    Ok(if committed { Recovery::Committed } else { Recovery::NotCommitted })
}
