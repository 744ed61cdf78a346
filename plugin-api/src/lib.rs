//! Write a mymr job in safe Rust.
//!
//! A plugin is a `cdylib` that registers [`ProcessLogic`], [`InputFormat`] and [`OutputFormat`]
//! implementations by name with [`plugin!`]. The job conf picks each of the three on its own, from the
//! plugin or from the built-in [`formats`].
//!
//! ```
//! use plugin_api::prelude::*;
//!
//! #[derive(Default)]
//! struct WordCount;
//!
//! impl ProcessLogic for WordCount {
//!     type Key = Bytes;
//!     type Value = u64;
//!
//!     fn process(&mut self, record: Record<'_>, context: &mut Context<Self>) -> Result<()> {
//!         for word in record.words() {
//!             context.write(word, 1);
//!         }
//!         Ok(())
//!     }
//! }
//!
//! plugin! { logic "wordcount" => Job::of::<WordCount>().combine(sum) }
//!
//! # fn main() -> Result<()> {
//! assert_eq!(TestJob::new(plugin).input("pear fig\npear").run()?, "fig\t1\npear\t2\n");
//! # Ok(()) }
//! ```
//!
//! [`Job`] says how many instances of a logic run and what happens to what they write.
#![warn(missing_docs)]

#[doc(hidden)]
pub mod abi;
mod context;
pub mod formats;
mod input;
mod job;
mod key;
mod logic;
mod number;
mod output;
mod record;
mod registry;
mod runtime;
pub mod scan;
mod setup;
mod sort_key;
mod spool;
mod testing;
mod text;
mod value;
mod values;

pub use anyhow::{Error, Result, anyhow, bail, ensure};
pub use {bstr, log};

pub use context::{Context, Output};
pub use input::{Framing, InputFormat, Records};
pub use job::{Job, Summable, max, min, sum};
pub use key::{AsKey, Key};
pub use logic::{ProcessLogic, Reducer, StatefulReducer};
pub use output::{Field, FieldKind, Fixed, OutputFormat, Row, Rows};
pub use record::{Column, Record};
pub use registry::Registry;
pub use setup::Setup;
pub use sort_key::SortKey;
pub use spool::Spool;
pub use testing::TestJob;
pub use text::Normalizer;
pub use value::{AsValue, Value};
pub use values::Values;

/// Owned bytes, for keys and values that need not be UTF-8.
pub type Bytes = bstr::BString;

/// A set of words with a fast hash, as [`Setup::word_list`] gives.
pub type WordSet = std::collections::HashSet<Vec<u8>, rapidhash::fast::RandomState>;

/// What most jobs need.
pub mod prelude {
    pub use std::cmp::Reverse;

    pub use anyhow::Context as _;
    pub use bstr::ByteSlice as _;

    pub use crate::{
        Bytes, Column, Context, Framing, InputFormat, Job, Normalizer, Output, OutputFormat, ProcessLogic,
        Record, Records, Reducer, Result, Row, Setup, StatefulReducer, TestJob, Values, WordSet, anyhow,
        bail, ensure, log, max, min, plugin, scan, sum,
    };
}
