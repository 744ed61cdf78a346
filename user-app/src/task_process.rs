//! The program that an embedded worker starts for each job.

use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, iter};

use anyhow::{Context, Result};
use worker_server::TaskCommand;

const NAME: &str = "task-processor";

static CAN_START_ITSELF: AtomicBool = AtomicBool::new(false);

/// Lets an embedded worker run jobs in copies of this program, so that nothing else need be installed.
///
/// Call it first in `main`, before any thread is started. In such a copy it runs the job and exits;
/// otherwise it returns at once. Without it, a [`Runner`](crate::Runner) looks for `task-processor` beside
/// the program and on `PATH`.
pub fn act_as_task_process() {
    let mut arguments = env::args_os().skip(1).peekable();
    if arguments.peek().is_some_and(|first| first == NAME) {
        let code = task_processor::main(arguments);
        process::exit((0..=u8::MAX).find(|&number| ExitCode::from(number) == code).map_or(1, i32::from));
    }
    CAN_START_ITSELF.store(true, Ordering::Relaxed);
}

pub(crate) fn task_command() -> Result<TaskCommand> {
    let program = env::current_exe()?;
    if CAN_START_ITSELF.load(Ordering::Relaxed) {
        return Ok(TaskCommand { program, arguments: vec![NAME.to_owned()] });
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    let on_path =
        env::split_paths(&search_path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(NAME));
    let found: Option<PathBuf> =
        iter::once(program.with_file_name(NAME)).chain(on_path).find(|path| path.is_file());
    let program =
        found.context("task-processor is not on PATH; call user_app::act_as_task_process() first in main")?;
    Ok(TaskCommand { program, arguments: Vec::new() })
}
