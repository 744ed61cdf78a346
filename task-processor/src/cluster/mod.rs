//! Runs a job on a Spark cluster, which does the scheduling, the retries and the shuffle's transport.
//!
//! ```text
//! coordinator (the job's own task process)   plans, stages the output, gathers results, commits
//!   `- spark-submit: Driver.java             ships this program and the side files; has no job logic
//!        |- node: map task      some splits -> sorted, combined, compressed blocks --.
//!        `- node: reduce task   a part file <- the blocks of one partition <- Spark's shuffle
//! ```
//!
//! An attempt changes nothing that is visible. Its counters and the file that it wrote count only once the
//! coordinator has its result, and the coordinator takes one result for each task.

mod coordinator;
mod exchange;
mod node;
mod spark;
mod wire;

pub use self::coordinator::{Blueprint, MapTask, coordinate};
pub use self::node::{Node, Role, run_node};
pub use self::wire::{decode, encode};

/// The shuffle has a block for each pair of a map and a reduce task, so a large input gets longer maps
/// instead of more.
const MOST_MAP_TASKS: u64 = 20_000;

/// The input bytes of one map task.
pub fn split_size(total: u64) -> u64 {
    (total / MOST_MAP_TASKS).max(128 << 20)
}
