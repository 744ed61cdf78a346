//! Runs one mymr job.

pub mod guardian;
pub mod streaming;

/// `args[0]` is the program's name.
pub fn main(_args: impl IntoIterator<Item = std::ffi::OsString>) -> std::process::ExitCode {
    eprintln!("task-processor: this build has no engine");
    std::process::ExitCode::FAILURE
}
