//! Runs one mymr job.
//!
//! ```text
//! input: plan splits -> read, decompress, cut blocks
//!     -> plugin or streaming: map
//!     -> shuffle: sort into runs, spill, plan key ranges, merge
//!     -> plugin or streaming: reduce
//!     -> output: append in order, commit
//! ```

mod cli;
mod cluster;
mod compression;
mod crash;
mod guardian;
mod input;
mod job;
mod memory;
mod monitor;
mod output;
mod plugin;
mod shuffle;
pub mod streaming;

pub use cli::main;
pub use compression::Codec;
pub use plugin::{Description, inspect};
#[doc(hidden)]
pub use shuffle::fuzz_spill_reader;
