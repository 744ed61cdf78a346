//! What the client, the worker and the task process agree on.

mod access;
pub mod codec;
mod conf;
mod connection;
mod event;
pub mod fs;
mod job_file;
mod job_folder;
pub mod keys;
pub mod limits;
mod masking;
mod platform;
mod status;
mod tls;
pub mod wire;

pub use access::Access;
pub use conf::{JobConf, Resources, parse_size};
pub use connection::{Connection, Digest, Receiver, Sender, is_disconnect};
pub use event::{Counters, Event, Phase, Progress, Report, TaskSpan};
pub use job_folder::{JobFolder, Launch, Secrets};
pub use masking::Redactor;
pub use platform::Platform;
pub use status::{JobDetails, JobId, JobState, JobStatus};
pub use tls::TlsAcceptor;
