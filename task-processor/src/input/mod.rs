//! From input paths to blocks of whole records.
//!
//! [`Plan`] finds the files and divides them into splits. [`open`] turns a file, or a range of its lines,
//! into plain bytes. [`BlockReader`] cuts those into blocks, and [`Feed`] hands the blocks to threads.

mod blocks;
mod feed;
pub mod open;
mod plan;

use std::fmt;
use std::sync::Arc;

pub use blocks::{Block, BlockReader, DEFAULT_MAX_RECORD};
pub use feed::{Feed, FeedReader, OpenFile, Step};
pub use plan::{Plan, ReadOptions};

/// A position in the input, for messages.
#[derive(Clone)]
pub struct Place {
    pub file: Arc<OpenFile>,
    pub split: usize,
    /// In the file's decompressed and decoded bytes.
    pub offset: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, byte {} (split {})", self.file.path, self.offset, self.split)
    }
}
