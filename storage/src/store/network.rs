//! What S3 and HDFS share: an async runtime behind blocking calls, and a reader that fetches ahead.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::REMOTE_CHUNK;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("storage").enable_all().build();
    runtime.expect("the system has no threads or files left for network requests")
});

/// With the chunk being read, these make up [`crate::REMOTE_READER_MEMORY`].
const CHUNKS_AHEAD: usize = 2;
/// A reader that passes the end of its range usually wants only the rest of a line, so this much more is fetched.
const FIRST_CHUNK_PAST_RANGE: u64 = 64 << 10;

pub(super) fn as_text(path: &Path) -> Result<&str> {
    path.to_str().context("the name is not UTF-8, which this store requires")
}

/// Reads a file through ranged requests that run side by side, ahead of the caller.
pub(super) struct ReadAhead<F> {
    fetch: F,
    size: u64,
    /// From the first byte not yet requested to a little past the caller's range.
    wanted: Range<u64>,
    requests: VecDeque<JoinHandle<Result<Bytes>>>,
    chunk: Bytes,
}

impl<F, Fetch> ReadAhead<F>
where
    F: Fn(Range<u64>) -> Fetch + Send + 'static,
    Fetch: Future<Output = Result<Bytes>> + Send + 'static,
{
    pub fn boxed(size: u64, range: Range<u64>, fetch: F) -> Box<dyn Read + Send> {
        let wanted = range.start..range.end.max(range.start).saturating_add(FIRST_CHUNK_PAST_RANGE).min(size);
        let mut reader = ReadAhead { fetch, size, wanted, requests: VecDeque::new(), chunk: Bytes::new() };
        reader.request_ahead();
        Box::new(reader)
    }

    fn request_ahead(&mut self) {
        while self.requests.len() < CHUNKS_AHEAD && !self.wanted.is_empty() {
            self.request(
                (REMOTE_CHUNK - self.wanted.start % REMOTE_CHUNK).min(self.wanted.end - self.wanted.start),
            );
        }
    }

    fn request(&mut self, length: u64) {
        let range = self.wanted.start..self.wanted.start + length;
        self.wanted.start = range.end;
        let fetch = (self.fetch)(range);
        self.requests.push_back(RUNTIME.spawn(async move {
            let bytes = fetch.await?;
            ensure!(
                bytes.len() as u64 == length,
                "the server sent {} bytes instead of {length}",
                bytes.len()
            );
            Ok(bytes)
        }));
    }

    fn next_chunk(&mut self) -> Result<()> {
        self.chunk = Bytes::new();
        if self.requests.is_empty() && self.wanted.start < self.size {
            let length = (self.wanted.start - self.wanted.end).clamp(FIRST_CHUNK_PAST_RANGE, REMOTE_CHUNK);
            self.request(length.min(self.size - self.wanted.start));
        }
        let Some(request) = self.requests.pop_front() else { return Ok(()) };
        self.request_ahead();
        self.chunk = RUNTIME.block_on(request)??;
        Ok(())
    }
}

impl<F, Fetch> Read for ReadAhead<F>
where
    F: Fn(Range<u64>) -> Fetch + Send + 'static,
    Fetch: Future<Output = Result<Bytes>> + Send + 'static,
{
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.next_chunk().map_err(|error| io::Error::other(format!("{error:#}")))?;
        }
        let piece = self.chunk.split_to(buffer.len().min(self.chunk.len()));
        buffer[..piece.len()].copy_from_slice(&piece);
        Ok(piece.len())
    }
}

impl<F> Drop for ReadAhead<F> {
    fn drop(&mut self) {
        self.requests.iter().for_each(JoinHandle::abort);
    }
}

#[test]
fn reading_goes_on_past_the_range_to_the_end() {
    let data = Bytes::from_iter((0..10_000_019u32).map(|index| (index % 251) as u8));
    for range in [0..0, 0..u64::MAX, 5..9, 4_000_000..9_000_000, 10_000_019..10_000_019] {
        let source = data.clone();
        let fetch = move |range: Range<u64>| {
            std::future::ready(Ok(source.slice(range.start as usize..range.end as usize)))
        };
        let mut bytes = Vec::new();
        ReadAhead::boxed(data.len() as u64, range.clone(), fetch).read_to_end(&mut bytes).unwrap();
        assert!(bytes == data[range.start as usize..], "{range:?}");
    }
}
