//! A file to read, as it was when it was found.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::{Entry, Kind, Location, Status};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputFile {
    pub location: Location,
    pub size: u64,
    pub(crate) status: Status,
}

impl InputFile {
    /// Reads from `range.start`. `range.end` only bounds read-ahead: reading may go on past it, to the end
    /// of the file. Fails if the file was replaced since it was found. A local file is not buffered.
    pub fn open(&self, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let Location { store, path, .. } = &self.location;
        store.open(path, &self.status, range).with_context(|| format!("cannot read {}", self.location))
    }

    pub fn is_remote(&self) -> bool {
        self.location.is_remote()
    }

    /// A named pipe or a device. Its size is 0, and it must be opened once and read to its end.
    pub fn is_stream(&self) -> bool {
        self.status.kind == Kind::Stream
    }
}

impl TryFrom<Entry> for InputFile {
    type Error = anyhow::Error;

    fn try_from(Entry { location, status }: Entry) -> Result<InputFile> {
        match status.kind {
            Kind::Folder => bail!("{location} is a folder, not a file"),
            Kind::BrokenLink => bail!("{location} is a symbolic link to nothing; mend or remove it"),
            Kind::OutwardLink => {
                bail!("{location} is a link that leaves the worker's data folder; remove it")
            }
            Kind::File | Kind::Stream => Ok(InputFile { location, size: status.size, status }),
        }
    }
}
