//! The note on the local disk of what is staged and how far its commit has come.
//!
//! The first line is the ticket and the byte after it is the state. Changing the state overwrites that
//! byte, which is atomic and works on a full disk.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::OutputTicket;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum State {
    Staging = b's',
    /// Only the store knows whether the commit happened.
    Committing = b'?',
    Committed = b'c',
    CommittedAndClean = b'C',
    AbandonedAndClean = b'A',
}

const STATES: [State; 5] =
    [State::Staging, State::Committing, State::Committed, State::CommittedAndClean, State::AbandonedAndClean];

impl State {
    pub fn is_clean(self) -> bool {
        matches!(self, State::CommittedAndClean | State::AbandonedAndClean)
    }
}

pub(super) fn create(path: &Path, ticket: &OutputTicket) -> Result<()> {
    let mut text = serde_json::to_vec(ticket)?;
    text.extend([b'\n', State::Staging as u8]);
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn set_state(path: &Path, state: State) -> Result<()> {
    let set = || {
        let file = File::options().write(true).open(path)?;
        file.write_all_at(&[state as u8], file.metadata()?.len().saturating_sub(1))?;
        // If a power cut loses any other change, the state before it leads to the same verdict.
        if matches!(state, State::Committing | State::Staging) { file.sync_data() } else { Ok(()) }
    };
    set().with_context(|| format!("cannot write {}", path.display()))
}

/// The ticket's JSON and the state. `None` if the record is missing or was cut short, which happens only
/// before anything is staged.
pub(super) fn read(path: &Path) -> Result<Option<(Vec<u8>, State)>> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let [ticket @ .., b'\n', byte] = text.as_slice() else { return Ok(None) };
    let state = STATES.into_iter().find(|state| *state as u8 == *byte);
    Ok(Some((ticket.to_vec(), state.with_context(|| format!("{} is damaged", path.display()))?)))
}
