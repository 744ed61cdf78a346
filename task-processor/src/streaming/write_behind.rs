//! Compresses and writes a part file on a thread of its own. With one reducer, the thread that reads the script
//! would otherwise spend most of its time there while another core is idle.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use storage::FileWriter;

use crate::compression::Codec;

/// Dropping it unfinished leaves no file.
pub struct WriteBehind {
    full: Option<SyncSender<Vec<u8>>>,
    emptied: Receiver<Vec<u8>>,
    /// Ends early only on an error.
    writer: Option<JoinHandle<Result<Box<dyn FileWriter>>>>,
}

const WAITING_BUFFERS: usize = 4;

impl WriteBehind {
    pub fn start(mut file: Box<dyn FileWriter>, codec: Option<Codec>) -> Result<Self> {
        let (full, to_write) = mpsc::sync_channel::<Vec<u8>>(WAITING_BUFFERS);
        let (written, emptied) = mpsc::channel();
        let write_all = move |sink: &mut dyn Write| {
            for mut buffer in to_write {
                sink.write_all(&buffer)?;
                buffer.clear();
                written.send(buffer)?;
            }
            anyhow::Ok(())
        };
        let writer = thread::Builder::new().spawn(move || {
            let Some(codec) = codec else { return write_all(&mut file).map(|()| file) };
            let mut encoder = codec.encoder(file)?;
            write_all(&mut encoder)?;
            Ok(encoder.finish()?)
        })?;
        Ok(WriteBehind { full: Some(full), emptied, writer: Some(writer) })
    }

    /// Trades `buffer` for an empty one. An error may be that of an earlier buffer.
    pub fn write(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let bytes = std::mem::replace(buffer, self.emptied.try_recv().unwrap_or_default());
        match self.full.as_ref().map(|full| full.send(bytes)) {
            Some(Ok(())) => Ok(()),
            _ => self.join().map(drop),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.join()?.finish()
    }

    fn join(&mut self) -> Result<Box<dyn FileWriter>> {
        self.full = None;
        let writer = self.writer.take().context("the part file has already failed")?;
        writer.join().map_err(|_| anyhow!("the writer of a part file panicked"))?
    }
}

impl Drop for WriteBehind {
    /// The file must be gone before another attempt makes it again.
    fn drop(&mut self) {
        let _ = self.join();
    }
}
