//! The note on the local disk of what is staged and how far its commit has come.
//!
//! The first line describes the stage and the byte after it is the state. Changing the state overwrites
//! that byte, which is atomic and works on a full disk.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::Stage;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum State {
    Staging = b'S',
    /// Only the store knows whether the commit happened.
    Committing = b'?',
    Committed = b'C',
}

pub(super) fn create(path: &Path, stage: &Stage) -> Result<()> {
    let create = || {
        let mut text = serde_json::to_vec(stage)?;
        text.extend([b'\n', State::Staging as u8]);
        anyhow::Ok(File::create(path)?.write_all(&text)?)
    };
    create().with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn set_state(path: &Path, state: State) -> Result<()> {
    let set = || {
        let file = File::options().write(true).open(path)?;
        file.write_all_at(&[state as u8], file.metadata()?.len().saturating_sub(1))?;
        // After a power cut, `Committing` still leads to `Committed`, so that one need not wait for the disk.
        if state == State::Committed { Ok(()) } else { file.sync_data() }
    };
    set().with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if the record is missing or was cut short, which happens only before anything is staged.
pub(super) fn read(path: &Path) -> Result<Option<(Stage, State)>> {
    let read = || {
        let text = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let [stage @ .., b'\n', byte] = text.as_slice() else { return Ok(None) };
        match [State::Staging, State::Committing, State::Committed]
            .into_iter()
            .find(|state| *state as u8 == *byte)
        {
            Some(state) => Ok(Some((serde_json::from_slice(stage)?, state))),
            None => bail!("it is damaged"),
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
