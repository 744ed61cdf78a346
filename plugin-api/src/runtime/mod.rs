//! The per-record machinery. It is generic, so it is compiled into each plugin and inlines with its code.

pub(crate) mod partition;
pub(crate) mod row_buffer;
pub(crate) mod table;
pub(crate) mod tasks;

/// A batch is sent when it reaches this size, which keeps it in the processor's cache.
pub(crate) const BATCH_BYTES: usize = 32 << 10;

pub(crate) const TOO_LARGE: &str = "one key and value take over 2 GB; write them in smaller pieces";
