//! The harness of the end-to-end tests, which run the real binaries in scratch folders.

mod binaries;
mod cluster;
mod engine;
mod jobs;
mod page;
mod process;
mod sandbox;

pub use binaries::{binary, cargo, library, workspace};
pub use cluster::TestCluster;
pub use engine::{numbers, seeded, tuning};
pub use jobs::{Gate, is_full_scale};
pub use page::PageServer;
pub use process::{Outcome, Running, wait_until};
pub use sandbox::{Sandbox, words};
