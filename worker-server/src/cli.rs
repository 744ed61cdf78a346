//! The `worker-server` command.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use log::info;
use protocol::{Access, TlsAcceptor};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::{Owner, Settings, TaskCommand, Worker, allocator, server};

/// Runs mymr jobs for whoever holds its access file
#[derive(Debug, clap::Parser)]
#[command(name = "worker-server", version)]
pub struct Options {
    /// The address to listen on; 0.0.0.0:9889 admits other machines
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9889")]
    listen: String,
    /// Where jobs, logs and uploads are kept
    #[arg(long, value_name = "FOLDER", default_value = "task")]
    task_dir: PathBuf,
    /// The folder that the paths of `--worker` clients stay within
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    data_dir: PathBuf,
    /// The access file, written at first start [default: ~/.config/mymr/access.toml]
    #[arg(long, value_name = "FILE")]
    access: Option<PathBuf>,
    /// Replace the credentials in the access file and exit; a running worker switches to them at once
    #[arg(long)]
    new_credentials: bool,
}

impl Options {
    /// Serves until SIGTERM or SIGINT.
    pub fn run(self) -> Result<()> {
        let access_path = std::path::absolute(self.access.map_or_else(Access::default_path, Ok)?)?;
        if self.new_credentials {
            return replace_credentials(&access_path);
        }
        allocator::use_one_arena();
        let mut signals = Signals::new([SIGTERM, SIGINT])?;
        let task_command = TaskCommand { program: task_processor()?, arguments: Vec::new() };
        let listener = bind(&self.listen)?;
        let address = listener.local_addr()?;
        let access = current_credentials(&access_path)?;
        raise_open_file_limit();

        let (task_dir, data_dir) = (self.task_dir, self.data_dir);
        let worker = Worker::start(Settings { task_dir, data_dir, task_command, owner: Owner::Server })?;
        publish(access, address, &access_path).inspect_err(|_| worker.shut_down())?;
        info!("access file {}", access_path.display());
        info!("listening on {address}");
        let served = worker.clone();
        thread::spawn(move || server::serve(&listener, access_path, served));

        signals.forever().next();
        info!("stopping; unfinished jobs run again at the next start");
        worker.shut_down();
        Ok(())
    }
}

fn task_processor() -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name("task-processor");
    let profile = if cfg!(debug_assertions) { "" } else { " --release" };
    ensure!(
        path.is_file(),
        "{} is missing; build it with `cargo build{profile} -p task-processor`",
        path.display()
    );
    Ok(path)
}

fn bind(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is in use; stop the program that has it, or choose another port with --listen")
        }
        _ => anyhow!("cannot listen on {address}: {error}; --listen takes HOST:PORT"),
    })?;
    // The default backlog of 128 would make a burst of clients wait for a retransmission.
    rustix::net::listen(&listener, 4096)?;
    Ok(listener)
}

fn current_credentials(path: &Path) -> Result<Access> {
    let Ok(metadata) = path.metadata() else { return Access::generate() };
    let access = Access::read(path).context("delete the access file to get a new one")?;
    ensure!(
        metadata.permissions().mode() & 0o077 == 0,
        "other users can open the access file {}; replace it with `worker-server --new-credentials`",
        path.display()
    );
    TlsAcceptor::new(&access)?;
    Ok(access)
}

/// Records where clients on this machine find the worker.
fn publish(mut access: Access, mut address: SocketAddr, path: &Path) -> Result<()> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    if access.address == address && path.exists() {
        return Ok(());
    }
    access.address = address;
    access.write(path)
}

fn replace_credentials(path: &Path) -> Result<()> {
    let mut access = Access::generate()?;
    if path.exists() {
        access.address = Access::read(path)?.address;
    }
    access.write(path)?;
    println!("{} has new credentials; copies of the old file no longer work", path.display());
    Ok(())
}

/// Each connection and unfinished job holds a few files, and the usual soft limit is only 1024.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(1 << 16);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
