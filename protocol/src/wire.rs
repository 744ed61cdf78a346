//! The requests that a worker answers. `docs/protocol.md` describes the exchange.
//!
//! bincode is not self-describing, so any change to a type that is sent needs a new [`VERSION`].

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::BString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Digest, JobConf, JobDetails, JobId, JobStatus, Platform, Progress};

pub const VERSION: u32 = 2;
pub const DEFAULT_PORT: u16 = 9889;

pub type Command = [u8; 7];

/// A frame that opens with `COMMAND`. The worker answers it with a `Result<Reply, String>`.
pub trait Request: Serialize + DeserializeOwned {
    const COMMAND: Command;
    type Reply: Serialize + DeserializeOwned;
}

/// Offers a plugin or side file. If the reply is `true`, the client sends a stream, which is answered too.
#[derive(Debug, Serialize, Deserialize)]
pub struct Upload {
    pub digest: Digest,
    pub size: u64,
}

impl Request for Upload {
    const COMMAND: Command = *b"jarfile";
    type Reply = bool;
}

/// Stores a job. It is cancelled if the connection ends before [`Run`].
#[derive(Serialize, Deserialize)]
pub struct Submit {
    pub conf: JobConf,
    pub plugin: Option<Digest>,
    pub side_files: Vec<SideFile>,
    /// `None` confines the job's paths to the worker's data folder.
    pub caller: Option<Caller>,
}

impl Request for Submit {
    const COMMAND: Command = *b"jobconf";
    type Reply = JobId;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SideFile {
    /// Its name in the job's folder.
    pub alias: String,
    pub digest: Digest,
    pub kind: SideFileKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SideFileKind {
    Plain,
    Executable,
    /// A zip or tar file to unpack. Folders travel this way too.
    Archive,
}

/// The surroundings of a client on the worker's own machine, which its job takes over.
#[derive(Serialize, Deserialize)]
pub struct Caller {
    pub folder: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
}

/// Queues a job that this connection submitted. Unless `detach` is set, [`Update`]s follow the reply, while
/// the client streams the job's `-` input if it has one. This is the connection's last request.
#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: JobId,
    pub detach: bool,
}

impl Request for Run {
    const COMMAND: Command = *b"job2run";
    type Reply = ();
}

/// Asks for a job's log as [`Update`]s: to its present end, or with `follow` until the job ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tail {
    pub id: JobId,
    pub follow: bool,
    /// Skips all but this many bytes of what is already written.
    pub last_bytes: Option<u64>,
}

impl Request for Tail {
    const COMMAND: Command = *b"joblogs";
    type Reply = ();
}

/// News of a job.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Progress(Progress),
    /// The next bytes of `task.log`.
    Log(BString),
    /// The next bytes of a job whose output is `-`.
    Output(BString),
    /// The end of the updates.
    Last(Box<JobDetails>),
}

/// Lists the jobs, oldest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct List;

impl Request for List {
    const COMMAND: Command = *b"joblist";
    type Reply = Vec<JobStatus>;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Describe(pub JobId);

impl Request for Describe {
    const COMMAND: Command = *b"jobinfo";
    type Reply = JobDetails;
}

/// Answered once the job's processes and scratch files are gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cancel(pub JobId);

impl Request for Cancel {
    const COMMAND: Command = *b"jobkill";
    type Reply = JobDetails;
}

/// Asks what a plugin must be built for.
#[derive(Debug, Serialize, Deserialize)]
pub struct AskPlatform;

impl Request for AskPlatform {
    const COMMAND: Command = *b"sysinfo";
    type Reply = Platform;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::write_frame;

    /// If this fails, raise [`VERSION`] and bring the example in `docs/protocol.md` up to date.
    #[test]
    fn the_frames_of_this_version_do_not_change() {
        fn check<R: Request>(request: R, expected: &[u8]) {
            let mut frame = Vec::new();
            write_frame(&mut frame, &(R::COMMAND, request)).unwrap();
            assert_eq!(frame.escape_ascii().to_string(), expected.escape_ascii().to_string());
        }
        assert_eq!(VERSION, 2);
        let (digest, hash) = (Digest::of(&b""[..]).unwrap(), *blake3::hash(b"").as_bytes());
        check(Upload { digest, size: 300 }, &[&b"\0\0\0\x2ajarfile"[..], &hash, b"\xfb\x2c\x01"].concat());
        let submit = Submit {
            conf: JobConf::from_iter([("k", "v")]),
            plugin: None,
            side_files: vec![SideFile { alias: "a".into(), digest, kind: SideFileKind::Archive }],
            caller: Some(Caller { folder: "/".into(), environment: Vec::new() }),
        };
        check(
            submit,
            &[&b"\0\0\0\x35jobconf\x01\x01k\x01v\0\x01\x01a"[..], &hash, b"\x02\x01\x01/\0"].concat(),
        );
        check(Run { id: 7, detach: false }, b"\0\0\0\x09job2run\x07\0");
    }
}
