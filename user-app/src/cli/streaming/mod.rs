//! `user-app streaming`: runs a job that is described by Hadoop Streaming's own arguments.

mod conf;
mod fetcher;
mod options;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use self::fetcher::Fetcher;
use self::options::{Options, USAGE};
use super::{Globals, attached, wrong_call};

/// Gives the real path or URL of an input, output or cached file.
pub type MapPath<'a> = &'a dyn Fn(&str) -> Result<String>;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "HADOOP_STREAMING_ARGS")]
    pub words: Vec<String>,
}

pub fn run(globals: &Globals, arguments: Vec<String>, map_path: MapPath<'_>) -> Result<ExitCode> {
    if arguments.is_empty() {
        return Err(wrong_call(format!("the job needs -input and -output\n\n{USAGE}")));
    }
    let options = Options::parse(&arguments).map_err(wrong_call)?;
    if ["h", "help", "info"].into_iter().any(|name| options.has(name)) {
        writeln!(io::stdout(), "{USAGE}")?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut fetcher = Fetcher::new(globals);
    let conf = conf::job_conf(&options, map_path, &mut fetcher).map_err(wrong_call)?;
    attached::run_job(globals, &conf, options.has("background"))
}
