//! Decides which worker to use, and connects to it.

use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, io};

use anyhow::{Context, Result, anyhow, bail};
use log::warn;
use protocol::limits::AUTHENTICATION_TIME;
use protocol::{Access, Connection};
use worker_server::{Owner, Settings, Worker};

use crate::RunnerOptions;
use crate::task_process::task_command;

/// Where jobs run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// Your `worker-server` on this machine if one answers, and otherwise [`Target::Local`].
    #[default]
    Auto,
    /// A worker inside this process. Its jobs end when the last clone of the runner is dropped.
    Local,
    /// The `worker-server` at `HOST[:PORT]`. Input and output paths name files under its data folder.
    Worker(String),
}

pub(crate) enum Endpoint {
    Embedded(Arc<Worker>),
    /// The user's own server, whose jobs see the client's paths and environment.
    Nearby(Server),
    Remote(Server),
}

pub(crate) struct Server {
    address: String,
    access: Access,
    access_path: PathBuf,
}

impl Endpoint {
    /// Also returns the connection that was made to find out, if any.
    pub fn open(options: RunnerOptions) -> Result<(Endpoint, Option<Connection>)> {
        match &options.target {
            Target::Worker(host) => {
                let server = Server::remote(host, options.access)?;
                let (connection, _) = server.connect()?;
                return Ok((Endpoint::Remote(server), Some(connection)));
            }
            Target::Auto => match find_nearby(options.access.as_deref()) {
                Ok(Some((server, connection))) => return Ok((Endpoint::Nearby(server), Some(connection))),
                Ok(None) => {}
                Err(error) if options.access.is_some() => return Err(error),
                Err(error) => warn!("{error:#}"),
            },
            Target::Local => {}
        }
        let named = options.task_dir.or_else(|| env::var_os("MYMR_TASK_DIR").map(PathBuf::from));
        let worker = Worker::start(Settings {
            task_dir: named.unwrap_or_else(|| "task".into()),
            data_dir: ".".into(),
            task_command: task_command()?,
            owner: Owner::Embedded,
        })?;
        Ok((Endpoint::Embedded(worker), None))
    }

    pub fn connect(&self) -> Result<Connection> {
        match self {
            Endpoint::Embedded(worker) => worker.connect(),
            Endpoint::Nearby(server) | Endpoint::Remote(server) => Ok(server.connect()?.0),
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Endpoint::Embedded(worker) = self {
            worker.shut_down();
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Endpoint::Embedded(_) => write!(formatter, "an embedded worker"),
            Endpoint::Nearby(server) => write!(formatter, "your worker-server at {}", server.address),
            Endpoint::Remote(server) => write!(formatter, "the worker at {}", server.address),
        }
    }
}

impl Server {
    fn remote(host: &str, access_path: Option<PathBuf>) -> Result<Server> {
        let access_path = access_path.map_or_else(Access::default_path, Ok)?;
        if !access_path.exists() {
            bail!(
                "there is no access file at {}; copy the worker's ~/.config/mymr/access.toml there, or name a \
                 copy with --access",
                access_path.display()
            );
        }
        let access = Access::read(&access_path)?;
        Ok(Server { address: with_port(host, access.address.port()), access, access_path })
    }

    /// Also returns whether the worker sees the same files as this process.
    fn connect(&self) -> Result<(Connection, bool)> {
        let socket = self.dial().map_err(|error| {
            anyhow!(
                "cannot reach a worker at {}: {error}; check that worker-server runs and listens there",
                self.address
            )
        })?;
        self.authenticate(socket)
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in self.address.to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, AUTHENTICATION_TIME));
        }
        result
    }

    fn authenticate(&self, socket: TcpStream) -> Result<(Connection, bool)> {
        let mut connection = Connection::over_tls(socket, &self.access).with_context(|| {
            format!("cannot log in to {} with {}", self.address, self.access_path.display())
        })?;
        let same_place =
            connection.greet().with_context(|| format!("cannot use the worker at {}", self.address))?;
        Ok((connection, same_place))
    }
}

fn find_nearby(named_access: Option<&Path>) -> Result<Option<(Server, Connection)>> {
    let default_access = || Access::default_path().ok().filter(|path| path.exists());
    let Some(access_path) = named_access.map(Path::to_owned).or_else(default_access) else { return Ok(None) };
    let access = Access::read(&access_path)?;
    // A file that was copied from elsewhere may name an address which is not this machine's.
    if std::net::UdpSocket::bind((access.address.ip(), 0)).is_err() {
        return Ok(None);
    }
    let server = Server { address: access.address.to_string(), access, access_path };
    let Ok(socket) = server.dial() else { return Ok(None) };
    match server.authenticate(socket)? {
        (connection, true) => Ok(Some((server, connection))),
        _ => {
            bail!("the worker at {0} does not share your files; to use it, pass --worker {0}", server.address)
        }
    }
}

fn with_port(host: &str, default_port: u16) -> String {
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V6(address)) => format!("[{address}]:{default_port}"),
        _ if host.contains(':') => host.to_owned(),
        _ => format!("{host}:{default_port}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_optional() {
        let addresses = ["big", "big:1", "::1", "[::1]", "[::1]:1"].map(|host| with_port(host, 9));
        assert_eq!(addresses, ["big:9", "big:1", "[::1]:9", "[::1]:9", "[::1]:1"]);
    }
}
