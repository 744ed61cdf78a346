//! What the coordinator, the driver and the nodes say to each other.
//!
//! A frame is a big-endian length of four bytes and that many bytes; the length -1 ends a list of frames.
//!
//! ```text
//! coordinator -> driver   the charter, each map task's input, the end
//! driver -> node          the charter, a map task's input or a partition's blocks, the end
//! node -> driver          (partition, block)..., and then (-1, the result as JSON)
//! driver -> coordinator   lines of `mymr started ID`, `mymr result JSON`, `mymr finished` or `mymr failed CAUSE`
//! ```

use std::io::{Read, Write};

use anyhow::{Context, Result};
use protocol::{JobConf, Report};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use storage::Attempt;

use super::Role;

pub const END: i32 = -1;

/// What all of a job's tasks are told.
#[derive(Serialize, Deserialize)]
pub struct Charter {
    pub conf: JobConf,
    /// An encoded `OutputTicket`. Decoding it connects to the store, which few map tasks need.
    pub ticket: Vec<u8>,
    /// See [`super::Blueprint::shared`].
    pub shared: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskResult {
    pub role: Role,
    pub index: usize,
    pub host: String,
    /// A failure here is one that another attempt would only repeat.
    pub report: Report,
    pub attempts: Vec<Attempt>,
    pub asked_keys: Vec<String>,
    pub rejects: Vec<u8>,
    pub log: String,
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(bincode::serde::encode_to_vec(value, bincode::config::standard())?)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bincode::serde::decode_from_slice(bytes, bincode::config::standard()) {
        Ok((value, _)) => Ok(value),
        Err(bincode::error::DecodeError::OtherString(cause)) => Err(anyhow::Error::msg(cause)),
        Err(error) => Err(error.into()),
    }
}

pub fn write_frame(sink: &mut impl Write, frame: &[u8]) -> Result<()> {
    sink.write_all(
        &i32::try_from(frame.len()).context("a block is over Spark's limit of 2 GB")?.to_be_bytes(),
    )?;
    Ok(sink.write_all(frame)?)
}

/// Returns false at the end of the list. Input that merely stops is an error.
pub fn read_frame(source: &mut impl Read, frame: &mut Vec<u8>) -> Result<bool> {
    const CUT_OFF: &str = "Spark ended this attempt";
    let mut length = [0; 4];
    source.read_exact(&mut length).context(CUT_OFF)?;
    let Ok(length) = usize::try_from(i32::from_be_bytes(length)) else { return Ok(false) };
    frame.resize(length, 0);
    source.read_exact(frame).context(CUT_OFF)?;
    Ok(true)
}
