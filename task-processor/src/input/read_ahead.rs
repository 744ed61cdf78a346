//! Reads a slow source on a thread of its own, so that no mapper waits while another decompresses.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

const CHUNK_BYTES: usize = 256 << 10;
/// Enough to last while the thread waits for a core.
const WAITING_CHUNKS: usize = 12;

pub struct ReadAhead {
    /// An empty chunk is the last.
    chunks: Option<Receiver<io::Result<Vec<u8>>>>,
    chunk: Cursor<Vec<u8>>,
}

impl ReadAhead {
    /// The thread ends with the source, or soon after this is dropped.
    pub fn new(mut source: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, receiver) = sync_channel(WAITING_CHUNKS);
        thread::Builder::new().spawn(move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let outcome = (&mut source).take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
                // What came before a failure goes first, so that the failure is reported at its place.
                if !chunk.is_empty() && sender.send(Ok(chunk)).is_err() {
                    return;
                }
                if !matches!(outcome, Ok(CHUNK_BYTES)) {
                    return drop(sender.send(outcome.map(|_| Vec::new())));
                }
            }
        })?;
        Ok(ReadAhead { chunks: Some(receiver), chunk: Cursor::default() })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64
            && let Some(chunks) = &self.chunks
        {
            self.chunk = Cursor::new(chunks.recv().map_err(|_| io::Error::other("its reader has failed"))??);
            self.chunks.take_if(|_| self.chunk.get_ref().is_empty());
        }
        self.chunk.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::FileTooLarge.into())
        }
    }

    #[test]
    fn all_bytes_come_before_the_end_or_the_failure() {
        for length in [0, 1, CHUNK_BYTES, 20 * CHUNK_BYTES + 7] {
            let (bytes, mut read) =
                (Vec::from_iter((0..length).map(|index| (index % 251) as u8)), Vec::new());
            let mut whole = ReadAhead::new(Cursor::new(bytes.clone())).unwrap();
            assert_eq!([(); 2].map(|()| whole.read_to_end(&mut read).unwrap()), [length, 0]);
            let mut broken = ReadAhead::new(Cursor::new(bytes.clone()).chain(Broken)).unwrap();
            assert_eq!(broken.read_to_end(&mut read).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
            assert!(read == bytes.repeat(2));
        }
    }
}
