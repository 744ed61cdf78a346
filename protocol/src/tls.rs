//! TLS 1.3 in which each side trusts only the certificate of the access file.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::net::sockopt;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};

use crate::access::CERTIFICATE_NAME;
use crate::limits::AUTHENTICATION_TIME;
use crate::{Access, Connection};

const DAMAGED: &str = "the credentials in the access file are damaged";

/// The worker's side of the handshake.
#[derive(Clone)]
pub struct TlsAcceptor(Arc<ServerConfig>);

impl TlsAcceptor {
    pub fn new(access: &Access) -> Result<TlsAcceptor> {
        let Credentials { provider, roots, chain, key } = Credentials::new(access).context(DAMAGED)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .context(DAMAGED)?;
        config.send_tls13_tickets = 0;
        Ok(TlsAcceptor(Arc::new(config)))
    }

    /// Returns once the client has proved that it holds the key. No request is read before that.
    pub fn accept(&self, socket: Arc<TcpStream>) -> Result<Connection> {
        establish(ServerConnection::new(self.0.clone())?.into(), socket)
    }
}

impl Connection {
    /// The client's side of the handshake. [`Connection::greet`] comes next.
    pub fn over_tls(socket: TcpStream, access: &Access) -> Result<Connection> {
        let Credentials { provider, roots, chain, key } = Credentials::new(access).context(DAMAGED)?;
        let config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)
            .context(DAMAGED)?;
        let session = ClientConnection::new(Arc::new(config), CERTIFICATE_NAME.try_into()?)?;
        establish(session.into(), Arc::new(socket))
    }
}

struct Credentials {
    provider: Arc<CryptoProvider>,
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Credentials {
    fn new(access: &Access) -> Result<Credentials> {
        let certificate = CertificateDer::from_pem_slice(access.certificate.as_bytes())?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        Ok(Credentials {
            #[expect(deprecated, reason = "the post-quantum provider, aws-lc, is a large C build")]
            provider: Arc::new(rustls::crypto::ring::default_provider()),
            roots: Arc::new(roots),
            chain: vec![certificate],
            key: PrivateKeyDer::from_pem_slice(access.private_key.as_bytes())?,
        })
    }
}

fn establish(mut session: rustls::Connection, socket: Arc<TcpStream>) -> Result<Connection> {
    socket.set_nodelay(true)?;
    // A peer that vanishes during a quiet job is noticed within two minutes.
    sockopt::set_socket_keepalive(&*socket, true)?;
    sockopt::set_tcp_keepidle(&*socket, Duration::from_secs(30))?;
    sockopt::set_tcp_keepintvl(&*socket, Duration::from_secs(10))?;

    let mut timed = Deadline { socket: &socket, end: Instant::now() + AUTHENTICATION_TIME };
    while session.is_handshaking() || session.wants_write() {
        let Err(error) = session.complete_io(&mut timed) else { continue };
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)) => {
                bail!("the two sides have different credentials; copy the worker's current access file")
            }
            _ => bail!("the other side is not mymr, or has too many connections: {error}"),
        }
    }
    socket.set_read_timeout(None)?;

    session.set_buffer_limit(None);
    let half = Half {
        session: Arc::new(Mutex::new(session)),
        socket: socket.clone(),
        records: Vec::new(),
        unread: 0..0,
    };
    Ok(Connection::new(half.clone(), half, socket))
}

/// A socket whose reads share one time limit, so that a trickle of bytes cannot extend it.
struct Deadline<'a> {
    socket: &'a TcpStream,
    end: Instant,
}

impl Read for Deadline<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.end.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        self.socket.set_read_timeout(Some(left))?;
        self.socket.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}

impl Write for Deadline<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One direction of a session. It never blocks while it holds the lock, so both directions can flow at once.
#[derive(Clone)]
struct Half {
    session: Arc<Mutex<rustls::Connection>>,
    socket: Arc<TcpStream>,
    records: Vec<u8>,
    /// When reading, the part of `records` that the session has not seen.
    unread: Range<usize>,
}

impl Read for Half {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.lock().unwrap().reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Frames and streams mark their own ends, so a close needs no TLS notice.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                result => return result,
            }
            // The session itself would ask the socket for only 4 KB at a time.
            if self.unread.is_empty() {
                self.records.resize(128 << 10, 0);
                self.unread = match (&*self.socket).read(&mut self.records) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    length => 0..length?,
                };
            }
            let mut session = self.session.lock().unwrap();
            self.unread.start += session.read_tls(&mut &self.records[self.unread.clone()])?;
            session.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Half {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.records.clear();
        let mut session = self.session.lock().unwrap();
        session.writer().write_all(bytes)?;
        while session.wants_write() {
            session.write_tls(&mut self.records)?;
        }
        drop(session);
        (&*self.socket).write_all(&self.records)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
