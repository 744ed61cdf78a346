//! Stores, queues, launches and watches mymr jobs. It never loads a plugin or looks at a record.
//!
//! A request moves through the modules in this order:
//!
//! ```text
//! server (TCP, TLS) -> session (requests) -> worker -> task_dir, cache (disk)
//!                                               `-> queue -> lifecycle -> side_files, task (the process)
//! ```

mod allocator;
mod cache;
pub mod cli;
mod connections;
mod follow;
mod fs;
mod job;
mod lifecycle;
mod machine;
mod process_session;
mod prune;
mod queue;
mod record;
mod server;
mod session;
mod side_files;
mod task;
mod task_dir;
mod worker;

pub use fs::Files;
pub use record::Owner;
pub use task::TaskCommand;
pub use worker::{Settings, Worker};
