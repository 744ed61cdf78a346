//! Accepts TCP connections and authenticates them.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use log::warn;
use protocol::{Access, TlsAcceptor};

use crate::connections::{Activity, Connections, Seat};
use crate::{Worker, session};

pub fn serve(listener: &TcpListener, access_path: PathBuf, worker: Arc<Worker>) -> ! {
    let server = Arc::new(Server { worker, access_path, credentials: Mutex::default() });
    let connections = Arc::new(Connections::default());
    loop {
        match listener.accept() {
            Ok((socket, peer)) => {
                if let Err(error) = server.clone().admit(&connections, socket, peer) {
                    warn!("{peer} refused: {error:#}");
                }
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                // The machine is out of files or memory, and trying again at once would spin.
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
}

struct Server {
    worker: Arc<Worker>,
    access_path: PathBuf,
    credentials: Mutex<Option<(Access, TlsAcceptor)>>,
}

impl Server {
    fn admit(
        self: Arc<Self>,
        connections: &Arc<Connections>,
        socket: TcpStream,
        peer: SocketAddr,
    ) -> Result<()> {
        let socket = Arc::new(socket);
        let seat = connections.seat(socket.clone(), peer.ip()).context("every connection is busy")?;
        thread::Builder::new().spawn(move || {
            if let Err(error) = self.converse(socket, peer, &seat) {
                warn!("{peer}: {error:#}");
            }
        })?;
        Ok(())
    }

    fn converse(&self, socket: Arc<TcpStream>, peer: SocketAddr, seat: &Seat) -> Result<()> {
        let connection = self.acceptor()?.accept(socket).context("refused")?;
        seat.mark(Activity::Idle);
        session::serve(&self.worker, connection, &peer.to_string(), &|activity| seat.mark(activity))
    }

    /// Reads the access file for each connection, so that replaced credentials stop working at once.
    fn acceptor(&self) -> Result<TlsAcceptor> {
        let access = Access::read(&self.access_path)?;
        match &mut *self.credentials.lock().unwrap() {
            Some((known, acceptor)) if *known == access => Ok(acceptor.clone()),
            stale => {
                let acceptor = TlsAcceptor::new(&access)?;
                *stale = Some((access, acceptor.clone()));
                Ok(acceptor)
            }
        }
    }
}
