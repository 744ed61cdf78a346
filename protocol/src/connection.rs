//! Requests, replies and byte streams between a client and a worker.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::BStr;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::wire::{Command, Request, VERSION};

/// A chunk is copied several times on its way, so it should stay in the cache, and below the size for which the
/// allocator maps fresh pages.
const CHUNK_SIZE: usize = 60 << 10;

/// The two directions are separate fields so that two threads can use them at once.
pub struct Connection {
    pub receiver: Receiver,
    pub sender: Sender,
}

pub struct Receiver {
    source: BufReader<Box<dyn Read + Send>>,
    socket: Arc<dyn AsFd + Send + Sync>,
}

pub struct Sender(Box<dyn Write + Send>);

/// The BLAKE3 hash of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest([u8; 32]);

/// Whether the connection itself failed, as opposed to the request.
pub fn is_disconnect(error: &anyhow::Error) -> bool {
    error.is::<Disconnected>()
}

impl Connection {
    pub(crate) fn new(
        source: impl Read + Send + 'static,
        sink: impl Write + Send + 'static,
        socket: Arc<dyn AsFd + Send + Sync>,
    ) -> Connection {
        let receiver = Receiver { source: BufReader::new(Box::new(source)), socket };
        Connection { receiver, sender: Sender(Box::new(sink)) }
    }

    /// Two ends within one process, which need no authentication.
    pub fn pair() -> io::Result<(Connection, Connection)> {
        let wrap = |socket: UnixStream| -> io::Result<Connection> {
            Ok(Connection::new(socket.try_clone()?, socket.try_clone()?, Arc::new(socket)))
        };
        let (near, far) = UnixStream::pair()?;
        Ok((wrap(near)?, wrap(far)?))
    }

    /// Both sides call this first. It checks versions, and returns whether the peer is the same user on the
    /// same machine, and so sees the same files.
    pub fn greet(&mut self) -> Result<bool> {
        let release = env!("CARGO_PKG_VERSION");
        let place = place();
        // The layout of this frame never changes.
        self.sender.send(&(VERSION, release, &place))?;
        let (version, peer_release, peer_place): (u32, String, Option<Digest>) = self.receiver.receive()?;
        ensure!(
            version == VERSION,
            "this is mymr {release} (protocol {VERSION}) and the other side is mymr {peer_release} (protocol \
             {version}); install the same release on both"
        );
        Ok(place.is_some() && place == peer_place)
    }

    /// Sends a request and waits for its reply.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Reply> {
        self.sender.send(&(R::COMMAND, request))?;
        self.receiver.reply()
    }
}

impl Sender {
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        codec::write_frame(&mut self.0, message).map_err(mark_disconnect)
    }

    /// The bytes under the frames, for tests of what a worker does with malformed ones.
    pub fn unframed(&mut self) -> &mut dyn Write {
        &mut self.0
    }

    /// Answers a request. The client sees an error's whole chain of causes.
    pub fn reply<T: Serialize>(&mut self, result: Result<T>) -> Result<()> {
        self.send(&result.map_err(|error| format!("{error:#}")))
    }

    /// Sends all of `source` and then its checksum. If reading fails, both sides get the error.
    pub fn send_stream(&mut self, mut source: impl Read) -> Result<()> {
        let mut hasher = crc32fast::Hasher::new();
        let mut buffer = vec![0; CHUNK_SIZE];
        loop {
            match source.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => {
                    hasher.update(&buffer[..length]);
                    self.send(&Chunk::Data(buffer[..length].into()))?;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    self.send(&Chunk::Failed(error.to_string()))?;
                    return Err(error.into());
                }
            }
        }
        self.send(&Chunk::End(hasher.finalize()))
    }
}

impl Receiver {
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        codec::decode(&self.payload()?.ok_or(Disconnected)?)
    }

    /// Reads what the worker sent with [`Sender::reply`].
    pub fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive::<Result<T, String>>()?.map_err(|message| anyhow!(message))
    }

    /// The next request's command and undecoded body, or `None` when the client is done.
    pub fn request(&mut self) -> Result<Option<(Command, Vec<u8>)>> {
        let Some(payload) = self.payload()? else { return Ok(None) };
        let (command, body) = payload.split_first_chunk().context("a request has no command")?;
        Ok(Some((*command, body.to_vec())))
    }

    /// Copies a stream of at most `limit` bytes to `sink`. `Ok` means that all of it arrived intact.
    ///
    /// After an error the rest of the stream is unread, so the connection can take no further request.
    pub fn receive_stream(&mut self, mut sink: impl Write, mut limit: u64) -> Result<()> {
        let mut hasher = crc32fast::Hasher::new();
        loop {
            match codec::decode(&self.payload()?.ok_or(Disconnected)?)? {
                Chunk::Data(bytes) => {
                    limit =
                        limit.checked_sub(bytes.len() as u64).context("the data is longer than announced")?;
                    hasher.update(bytes);
                    sink.write_all(bytes)?;
                }
                Chunk::End(checksum) => {
                    ensure!(hasher.finalize() == checksum, "the data does not match its checksum");
                    return Ok(sink.flush()?);
                }
                Chunk::Failed(cause) => bail!(cause),
            }
        }
    }

    /// Reads until the peer closes. Closing first, with bytes unread, could destroy a reply on its way.
    pub fn drain(&mut self) {
        let _ = io::copy(&mut self.source, &mut io::sink());
    }

    /// Between requests, `false` means that the peer has closed the connection.
    pub fn is_quiet(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        matches!(rustix::net::recv(self.socket.as_fd(), &mut [0], flags), Err(Errno::AGAIN))
    }

    /// Ends both directions, even while another thread holds the [`Sender`].
    pub fn hang_up(&self) {
        let _ = rustix::net::shutdown(self.socket.as_fd(), rustix::net::Shutdown::Both);
    }

    fn payload(&mut self) -> Result<Option<Vec<u8>>> {
        codec::read_payload(&mut self.source).map_err(mark_disconnect)
    }
}

impl Digest {
    pub fn of(source: impl Read) -> io::Result<Digest> {
        Ok(Digest(blake3::Hasher::new().update_reader(source)?.finalize().into()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(formatter)
    }
}

#[derive(Serialize, Deserialize)]
enum Chunk<'a> {
    #[serde(borrow)]
    Data(&'a BStr),
    /// A CRC-32, which is there to catch faults. TLS keeps out forgeries.
    End(u32),
    Failed(String),
}

#[derive(Debug)]
struct Disconnected;

impl fmt::Display for Disconnected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the connection was lost")
    }
}

impl std::error::Error for Disconnected {}

/// Keeps only the text of the I/O error, so that it is never taken for a closed standard output.
fn mark_disconnect(error: anyhow::Error) -> anyhow::Error {
    match error.is::<io::Error>() {
        true => anyhow!("{error:#}").context(Disconnected),
        false => error,
    }
}

/// Equal for two processes of one user that see the same mounts. A tunnel to loopback does not fool it.
fn place() -> Option<Digest> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let mounts = fs::read_link("/proc/self/ns/mnt").ok()?;
    let user = rustix::process::geteuid().as_raw();
    Digest::of(format!("{boot} {} {user}", mounts.display()).as_bytes()).ok()
}
