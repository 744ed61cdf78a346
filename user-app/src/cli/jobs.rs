//! `user-app jobs`, `status`, `logs` and `cancel`.

use std::io;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use protocol::wire::Tail;
use protocol::{JobId, JobState};

use super::render::{self, Bar};
use super::{Globals, attached, wrong_call};
use crate::Update;

#[derive(clap::Args)]
pub struct Selected {
    /// The job's number, as `user-app jobs` shows it
    id: JobId,
}

#[derive(clap::Args)]
pub struct LogOptions {
    #[command(flatten)]
    job: Selected,
    /// Go on until the job ends, and exit as `run` would
    #[arg(short, long)]
    follow: bool,
}

pub fn list(globals: &Globals) -> Result<ExitCode> {
    let runner = globals.runner_to_view()?;
    let jobs = runner.jobs()?;
    if jobs.is_empty() {
        render::note(format_args!("no jobs on {runner}\n"));
    }
    globals.print(&jobs, |jobs| render::table(jobs))
}

pub fn status(globals: &Globals, job: &Selected) -> Result<ExitCode> {
    globals.print(&globals.runner_to_view()?.job(job.id)?, render::status)
}

pub fn cancel(globals: &Globals, job: &Selected) -> Result<ExitCode> {
    let runner = globals.runner()?;
    if let Some(notice) = globals.fallback_notice(&runner) {
        return Err(wrong_call(format!("{notice}; add --local to cancel job {} there", job.id)));
    }
    let job = runner.cancel(job.id)?;
    let (id, state) = (job.status.id, job.status.state);
    globals.print(&job, |_| format!("job {id} {state}\n"))?;
    ensure!(state == JobState::Cancelled, "job {id} had already ended");
    Ok(ExitCode::SUCCESS)
}

/// With `--json`, each line of the log is an object on a line of its own.
pub fn logs(globals: &Globals, options: &LogOptions) -> Result<ExitCode> {
    let bar = Bar::new();
    let print_lines = |lines: &[u8]| {
        if !globals.json {
            return bar.print(io::stdout(), lines);
        }
        let object = |line| render::json(&serde_json::json!({ "line": line }));
        bar.print(
            io::stdout(),
            String::from_utf8_lossy(lines).lines().map(object).collect::<String>().as_bytes(),
        )
    };
    let mut unfinished_line = Vec::new();
    let request = Tail { id: options.job.id, follow: options.follow, last_bytes: None };
    let job = globals.runner_to_view()?.tail(&request, |update| {
        match update {
            Update::Progress(progress) => bar.show(progress),
            Update::Log(bytes) => {
                unfinished_line.extend_from_slice(&bytes);
                let end = unfinished_line.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
                print_lines(unfinished_line.drain(..end).as_slice())?;
            }
            _ => {}
        }
        Ok(())
    })?;
    print_lines(&unfinished_line)?;
    drop(bar);
    if !options.follow {
        return Ok(ExitCode::SUCCESS);
    }
    render::note(render::summary(&job));
    Ok(attached::exit_code(&job))
}
