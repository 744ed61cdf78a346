//! `user-app ui`: a read-only page about a worker's jobs, which the client serves on loopback.
//!
//! ```text
//! site (who may ask, and for what) -> job_list, job_page -> charts, layout
//! ```

mod charts;
mod job_list;
mod job_page;
mod layout;
mod site;

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, anyhow};
use storage::TASK_DIR_MARKER;

use self::site::Site;
use super::{Globals, render, wrong_call};
use crate::{Runner, RunnerOptions, Target};

/// A browser asks for a page and its two files at once.
const THREADS: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    /// Show the jobs in this task directory instead of a worker's
    #[arg(long, value_name = "FOLDER", conflicts_with = "worker")]
    task_dir: Option<PathBuf>,
    /// The loopback port to serve on [default: a free one]
    #[arg(long)]
    port: Option<u16>,
}

/// Serves until the process is interrupted.
pub fn run(globals: &Globals, options: Options) -> Result<ExitCode> {
    let site = Site::new(runner(globals, options.task_dir)?)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port.unwrap_or(0)))
        .context("cannot listen on that port; choose another, or leave --port out")?;
    let url = format!("http://{}{}", listener.local_addr()?, site.root());
    let server = tiny_http::Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;

    let link = if globals.json { render::json(&serde_json::json!({ "url": url })) } else { url + "\n" };
    io::stdout().write_all(link.as_bytes())?;
    render::note(format_args!("showing {}; Ctrl-C stops\n", site.source()));
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| server.incoming_requests().for_each(|request| site.answer(request)));
        }
    });
    Err(anyhow!("the page's server stopped accepting connections"))
}

fn runner(globals: &Globals, task_dir: Option<PathBuf>) -> Result<Runner> {
    let Some(folder) = task_dir else { return globals.runner_to_view() };
    if !folder.join(TASK_DIR_MARKER).exists() {
        let folder = folder.display();
        return Err(wrong_call(format!(
            "{folder} is not a task directory; name the folder that holds `jobs`"
        )));
    }
    Runner::new(RunnerOptions { target: Target::Local, access: None, task_dir: Some(folder) })
}
