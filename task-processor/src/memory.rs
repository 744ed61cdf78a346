//! The job's memory budget, and how it is divided.
//!
//! ```text
//!            | working: one share per thread     | retained runs | run indexes |
//! map        | combine table     | sort buffer   |               |             |
//! reduce     | merge blocks | output that waits  |               |             |
//! ```
//!
//! The working part is set aside first, so a job whose retained part is full can always go on by spilling.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use plugin_api::abi::{HUGE_PAGE, map_pages};
use protocol::keys;
use storage::InputFile;

use crate::compression::Codec;
use crate::job::Job;

/// Blocks and batches in flight on one thread.
const THREAD_BUFFERS: usize = 2 << 20;
/// Past these sizes a table or buffer gains less than it loses in cache misses.
const LARGEST_TABLE: usize = 96 << 20;
const LARGEST_SORT_BUFFER: usize = 48 << 20;

#[derive(Clone, Copy, Debug)]
pub struct MemoryPlan {
    pub threads: usize,
    /// For each thread.
    pub table: usize,
    pub sort_buffer: usize,
    pub merge: usize,
    /// For all threads together.
    pub waiting_output: usize,
    pub retained_runs: usize,
    pub indexes: usize,
}

impl MemoryPlan {
    /// Each thread may hold a remote reader or writer and a codec, which come off the budget first.
    pub fn for_job(job: &Job, inputs: &[InputFile], combines: bool) -> MemoryPlan {
        let Job { threads, memory, .. } = *job;
        let codec = |name: &str| Codec::of_name(name).ok().flatten().map_or(0, Codec::memory);
        let reader = |file: &InputFile| {
            codec(file.location.name()) + usize::from(file.is_remote()) * storage::REMOTE_READER_MEMORY
        };
        let output = job.conf.get(keys::OUTPUT).unwrap_or_default();
        let writer = codec(output) + usize::from(output.contains("://")) * storage::REMOTE_WRITER_MEMORY;
        let per_thread = inputs.iter().map(reader).max().unwrap_or(0) + writer;
        let threads = threads.min(memory / (2 * per_thread + 1)).max(1);
        MemoryPlan::new(memory.saturating_sub(threads * per_thread).max(memory / 2), threads, combines)
    }

    pub fn new(memory: usize, threads: usize, combines: bool) -> MemoryPlan {
        let indexes = memory / 16;
        let usable = memory.saturating_sub(indexes + threads * THREAD_BUFFERS).max(memory / 2);
        let share = usable / threads;
        let table = if combines { (share / 100 * 55).min(LARGEST_TABLE) } else { 0 };
        let sort_buffer = (share / 100 * if combines { 20 } else { 50 }).min(LARGEST_SORT_BUFFER);
        let working = (table + sort_buffer).max((share / 2).min(2 * LARGEST_SORT_BUFFER));
        MemoryPlan {
            threads,
            table,
            sort_buffer,
            merge: working / 3,
            waiting_output: working * threads / 3 * 2,
            retained_runs: usable - working * threads,
            indexes,
        }
    }
}

/// Bytes that threads reserve from as they go.
#[derive(Clone)]
pub struct Budget(Arc<AtomicUsize>);

/// Returns its bytes when dropped.
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Budget {
        Budget(Arc::new(AtomicUsize::new(bytes)))
    }

    /// A refusal means: spill.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).ok()?;
        Some(Reservation { budget: self.clone(), bytes })
    }
}

impl Reservation {
    /// # Panics
    /// If it has fewer than `bytes`.
    pub fn split_off(&mut self, bytes: usize) -> Reservation {
        self.bytes = self.bytes.strict_sub(bytes);
        Reservation { budget: self.budget.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.fetch_add(self.bytes, Relaxed);
    }
}
