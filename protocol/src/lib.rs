//! What the client, the worker and the task process agree on.

pub mod codec;
mod conf;
mod event;
mod job_folder;
pub mod keys;

pub use conf::{JobConf, parse_size};
pub use event::{Counters, Event, Phase, Progress, Report, TaskSpan};
pub use job_folder::{JobFolder, Launch};
