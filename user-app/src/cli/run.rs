//! `user-app run`: turns a job file and flags into a job conf.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use protocol::{JobConf, keys};

use super::{Globals, attached, wrong_call};
use crate::{Target, paths};

pub const DEFAULT_JOB_FILE: &str = "job.toml";

#[derive(Default, clap::Args)]
pub struct Options {
    /// A file of conf keys, over which flags win [default: job.toml, if there is no --plugin]
    #[arg(value_name = "JOB.toml")]
    job_file: Option<PathBuf>,
    /// A compiled library, a crate folder, `wordcount` or `examples`
    #[arg(long)]
    plugin: Option<String>,
    /// Which of the plugin's logics to run
    #[arg(long, value_name = "NAME")]
    logic: Option<String>,
    /// Files, folders or globs; `-` is standard input
    #[arg(long, value_name = "PATH", num_args = 1..)]
    input: Vec<String>,
    /// A file, or with --reducers a folder; `-` is standard output
    #[arg(long, value_name = "PATH")]
    output: Option<String>,
    /// lines, key-value, csv, jsonl, whole-file or one of the plugin's own
    #[arg(long, value_name = "NAME")]
    input_format: Option<String>,
    /// tsv, lines, csv, jsonl or one of the plugin's own
    #[arg(long, value_name = "NAME")]
    output_format: Option<String>,
    /// Set any conf key
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    define: Vec<String>,
    /// Ship a side file or folder with the job
    #[arg(long, value_name = "PATH[#ALIAS]")]
    file: Vec<String>,
    /// Ship a zip or tar file, which is unpacked for the job
    #[arg(long, value_name = "PATH[#ALIAS]")]
    archive: Vec<String>,
    /// Write a folder of this many part files
    #[arg(long, value_name = "N")]
    reducers: Option<String>,
    /// Threads to use [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// The job's memory budget, such as 256M [default: a share of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Fail the job if it runs for longer
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<String>,
    /// Replace an existing output, once the new one is complete
    #[arg(long)]
    overwrite: bool,
    /// Print the job's id and leave it to the worker-server
    #[arg(long)]
    detach: bool,
}

pub fn run(globals: &Globals, options: Options) -> Result<ExitCode> {
    let conf = options.conf(globals).map_err(wrong_call)?;
    attached::run_job(globals, &conf, options.detach)
}

impl Options {
    fn conf(&self, globals: &Globals) -> Result<JobConf> {
        let flags = self.flags()?;
        let default_file = Some(Path::new(DEFAULT_JOB_FILE))
            .filter(|path| flags.get(keys::PLUGIN).is_none() && path.exists());
        let Some(path) = self.job_file.as_deref().or(default_file) else {
            return check(&flags).map(|()| flags);
        };
        let mut conf = JobConf::read(path)?;
        let target = globals.target(&conf.iter().chain(flags.iter()).collect())?;
        anchor_paths(&mut conf, path.parent().unwrap_or(Path::new("")), &target);
        let conf: JobConf = conf.iter().chain(flags.iter()).collect();
        check(&conf)?;
        if !matches!(target, Target::Worker(_)) {
            paths::protect(&conf, "job file", path)?;
        }
        Ok(conf)
    }

    fn flags(&self) -> Result<JobConf> {
        let mut conf = JobConf::default();
        for setting in &self.define {
            match setting.split_once('=') {
                Some((key, value)) if !key.trim().is_empty() => conf.set(key.trim(), value),
                _ => bail!("-D takes KEY=VALUE, and got `{setting}`"),
            }
        }
        let values = [
            (keys::PLUGIN, &self.plugin),
            (keys::LOGIC, &self.logic),
            (keys::OUTPUT, &self.output),
            (keys::INPUT_FORMAT, &self.input_format),
            (keys::OUTPUT_FORMAT, &self.output_format),
            (keys::REDUCERS, &self.reducers),
            (keys::THREADS, &self.threads),
            (keys::MEMORY, &self.memory),
            (keys::TIME_LIMIT, &self.time_limit),
            (keys::OVERWRITE, &self.overwrite.then(|| "true".to_owned())),
        ];
        for (key, value) in values {
            if let Some(value) = value {
                conf.set(key, value);
            }
        }
        for (key, paths) in
            [(keys::INPUT, &self.input), (keys::FILES, &self.file), (keys::ARCHIVES, &self.archive)]
        {
            for path in paths {
                ensure!(!path.is_empty(), "a path for {key} is empty; is a shell variable unset?");
                ensure!(
                    !path.contains('\n'),
                    "the path {path:?} holds a line end; pass each path as its own word"
                );
            }
            if !paths.is_empty() {
                conf.set_list(key, paths);
            }
        }
        Ok(conf)
    }
}

/// Makes a job file's relative paths start at its own folder, so that it works from anywhere.
fn anchor_paths(conf: &mut JobConf, folder: &Path, target: &Target) {
    let data_keys: &[_] =
        if matches!(target, Target::Worker(_)) { &[] } else { &[keys::INPUT, keys::OUTPUT] };
    for &key in [keys::PLUGIN, keys::FILES, keys::ARCHIVES].iter().chain(data_keys) {
        let anchor = |path: &str| {
            let is_shipped = key == keys::PLUGIN && keys::SHIPPED_PLUGINS.contains(&path);
            let is_url = path.contains(":/");
            match is_shipped || is_url || path == keys::STANDARD_STREAM {
                true => path.to_owned(),
                false => folder.join(path).to_string_lossy().into_owned(),
            }
        };
        let paths: Vec<_> = conf.list(key).into_iter().map(anchor).collect();
        if !paths.is_empty() {
            conf.set_list(key, &paths);
        }
    }
}

fn check(conf: &JobConf) -> Result<()> {
    let is_streaming = conf.parse(keys::STREAMING)? == Some(true);
    for (key, flag) in [(keys::PLUGIN, "--plugin"), (keys::INPUT, "--input"), (keys::OUTPUT, "--output")] {
        let is_set = !conf.list(key).is_empty() || (is_streaming && key == keys::PLUGIN);
        ensure!(is_set, "the job needs {flag}, or {key} in its job file");
    }
    ensure!(conf.list(keys::OUTPUT).len() == 1, "a job has one output, and {} lists several", keys::OUTPUT);
    conf.parse::<bool>(keys::OVERWRITE)?;
    conf.parse::<u32>(keys::REDUCERS)?;
    conf.resources().map(drop)
}
