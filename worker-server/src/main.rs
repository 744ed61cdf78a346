use std::process::ExitCode;

use clap::Parser;
use worker_server::cli::Options;

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("info"))
        .format_target(false)
        .init();
    match Options::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("worker-server: {error:#}");
            ExitCode::FAILURE
        }
    }
}
