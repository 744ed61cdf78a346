//! Length-prefixed bincode frames.

use std::io::{BufRead, Write};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The largest frame that is sent or accepted.
pub const MAX_FRAME: usize = 4 << 20;

/// Stops a corrupt length from allocating without bound. It counts decoded widths, hence the factor.
const DECODE_LIMIT: usize = MAX_FRAME * 16;

pub fn write_frame(sink: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let mut frame = vec![0; 4];
    let length = bincode::serde::encode_into_std_write(message, &mut frame, bincode::config::standard())?;
    ensure!(length <= MAX_FRAME, "a message of {length} bytes is over the limit of {MAX_FRAME}");
    frame[..4].copy_from_slice(&(length as u32).to_be_bytes());
    sink.write_all(&frame)?;
    Ok(sink.flush()?)
}

/// Returns `None` when the stream ends between frames.
pub fn read_frame<T: DeserializeOwned>(source: &mut impl BufRead) -> Result<Option<T>> {
    read_payload(source)?.map(|payload| decode(&payload)).transpose()
}

/// The next frame without its length, not yet decoded.
pub fn read_payload(source: &mut impl BufRead) -> Result<Option<Vec<u8>>> {
    if source.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut prefix = [0; 4];
    source.read_exact(&mut prefix).context("a frame was cut off")?;
    let length = u32::from_be_bytes(prefix) as usize;
    ensure!(length <= MAX_FRAME, "a frame of {length} bytes is over the limit of {MAX_FRAME}");
    let mut payload = vec![0; length];
    source.read_exact(&mut payload).context("a frame was cut off")?;
    Ok(Some(payload))
}

pub fn decode<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Result<T> {
    let config = bincode::config::standard().with_limit::<DECODE_LIMIT>();
    let (message, used) =
        bincode::serde::borrow_decode_from_slice(payload, config).context("a frame is malformed")?;
    ensure!(used == payload.len(), "a frame has trailing bytes");
    Ok(message)
}
