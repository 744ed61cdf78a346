//! Submits a job and stays with it: the progress bar, Ctrl-C and the closing summary.

use std::io::{self, Write};
use std::process::{self, ExitCode};
use std::thread;

use anyhow::{Result, anyhow};
use protocol::{JobConf, JobDetails, JobId, JobState, is_disconnect, keys};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::render::{self, Bar};
use super::{Globals, wrong_call};
use crate::{Runner, Submission, Target, Update, paths};

/// Runs any job, a plugin's or a Streaming one, and gives the command's exit status.
pub fn run_job(globals: &Globals, conf: &JobConf, detach: bool) -> Result<ExitCode> {
    let conf = &paths::normalize(&globals.with_spark(conf)?).map_err(wrong_call)?;
    let pipe = paths::inherited_input(conf);
    if detach && let Some(pipe) = pipe {
        return Err(wrong_call(format!("a job that reads a pipe ({pipe}) cannot be detached; name a file")));
    }
    let target = match globals.target(conf)? {
        Target::Auto if pipe.is_some() => Target::Local,
        target => target,
    };
    let (runner, command) = (globals.runner_for(target.clone())?, globals.command_for(&target));
    if detach && conf.needs_client() {
        return Err(wrong_call("a detached job cannot use `-` as its input or output"));
    }
    if detach && runner.is_embedded() {
        return Err(wrong_call("--detach needs a worker that stays; start `worker-server` first"));
    }

    let submission = runner.submit(conf)?;
    let id = submission.id();
    if detach {
        submission.detach()?;
        globals.print(&serde_json::json!({ "id": id }), |_| format!("{id}\n"))?;
        render::note(format_args!("job {id} is on {runner}; follow it with `{command} logs {id} -f`\n"));
        return Ok(ExitCode::SUCCESS);
    }

    let job = cancel_on_signal(&runner, id, || {
        render::note(format_args!("job {id} is on {runner}\n"));
        watch(submission, globals.verbose)
    });
    let job = job.map_err(|error| match is_disconnect(&error) {
        true if conf.needs_client() => {
            anyhow!("{error:#}; see what became of the job with `{command} status {id}`")
        }
        true => anyhow!("{error:#}; the job goes on, and `{command} logs {id} -f` follows it again"),
        false => error,
    })?;
    render::note(render::summary(&job));
    if conf.get(keys::STREAMING).is_some() {
        render::note(render::hadoop_counters(&job));
    }
    match globals.json {
        true if conf.writes_stdout() => render::note(render::json(&job)),
        // A reader that has gone away must not change the exit status of a job that has ended.
        true => drop(io::stdout().write_all(render::json(&job).as_bytes())),
        false => {}
    }
    Ok(exit_code(&job))
}

pub fn exit_code(job: &JobDetails) -> ExitCode {
    if job.status.state == JobState::Succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn watch(submission: Submission, verbose: bool) -> Result<JobDetails> {
    let bar = Bar::new();
    submission.run(io::stdin(), |update| {
        match update {
            Update::Progress(progress) => bar.show(progress),
            Update::Output(bytes) => bar.print(io::stdout(), &bytes)?,
            Update::Log(bytes) if verbose => drop(bar.print(io::stderr(), &bytes)),
            _ => {}
        }
        Ok(())
    })
}

/// Ctrl-C cancels the job, and a second one stops waiting for that. Other signals end only the client,
/// unless the worker would end with it.
fn cancel_on_signal<T>(runner: &Runner, id: JobId, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    let wanted: &[_] = if runner.is_embedded() { &[SIGINT, SIGTERM, SIGHUP] } else { &[SIGINT] };
    // `nohup` and a shell's `&` ask for a signal to be ignored.
    let mut signals = Signals::new(wanted.iter().filter(|&&signal| !is_ignored(signal)))?;
    let handle = signals.handle();
    thread::scope(|scope| {
        scope.spawn(move || {
            for (count, signal) in signals.forever().enumerate() {
                if count > 0 {
                    process::exit(128 + signal);
                }
                scope.spawn(move || {
                    runner.cancel(id).inspect_err(|error| log::warn!("cannot cancel: {error:#}"))
                });
            }
        });
        let result = wait();
        handle.close();
        result
    })
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
