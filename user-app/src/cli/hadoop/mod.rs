//! `user-app hadoop` and `user-app hdfs`, which also answer to symlinks of those names.

mod namespace;
mod report;
mod shell;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use protocol::{JobConf, keys};

use self::namespace::Namespace;
use super::{Globals, attached, fs, streaming, wrong_call};

#[derive(clap::Args)]
pub struct Options {
    /// `jar JAR ...`, `fs ...` or `version`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

const SUPPORTED: &str = "mymr supports `hadoop jar` with the Streaming jar or the examples jar's wordcount, \
                         `hadoop fs`, `hdfs dfs` and `hadoop version`";

/// The process's arguments. Started as `hadoop` or `hdfs`, that name is the subcommand.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = env::args_os().collect();
    let name = arguments.first().and_then(|program| Path::new(program).file_name());
    if name.is_some_and(|name| name == "hadoop" || name == "hdfs") {
        arguments.splice(..1, ["user-app".into(), "hadoop".into()]);
    }
    arguments
}

pub fn run(globals: &Globals, Options { args }: Options) -> Result<ExitCode> {
    let Some((command, rest)) = args.split_first() else { return Err(wrong_call(SUPPORTED)) };
    match (command.as_str(), rest) {
        ("--config", [folder, ..]) => restart_with_conf_folder(folder),
        ("--loglevel", [_, rest @ ..]) => run(globals, Options { args: rest.to_vec() }),
        ("version", _) => {
            // Tools choose their flags by the number on the first line.
            let release = env!("CARGO_PKG_VERSION");
            writeln!(
                io::stdout(),
                "Hadoop 3.5.0\nThis is mymr {release}, which takes that release's commands."
            )?;
            Ok(ExitCode::SUCCESS)
        }
        ("fs" | "dfs", _) => {
            let (properties, rest) = generic_options(rest)?;
            shell::run(rest, &mut fs::file_system(globals)?, &namespace(globals, &properties)?)
        }
        ("jar", [jar, rest @ ..]) => run_jar(globals, jar, rest),
        ("jar", []) => Err(wrong_call("`hadoop jar` needs the jar's name, which may be that of no file")),
        _ => Err(wrong_call(format!("`{command}` is not supported; {SUPPORTED}"))),
    }
}

fn run_jar(globals: &Globals, jar: &str, mut args: &[String]) -> Result<ExitCode> {
    let is_jar = |word: &String| word.ends_with(".jar");
    let name = jar.rsplit('/').next().unwrap_or(jar);
    if name.contains("streaming") {
        // A shell glob for the jar can match its sources and tests too.
        while args.first().is_some_and(is_jar) {
            args = &args[1..];
        }
        let namespace = namespace(globals, &properties_anywhere(args)?)?;
        return streaming::run(globals, args.to_vec(), &|path| namespace.locate(path));
    }
    match args {
        [program, args @ ..] if name.contains("examples") && program == "wordcount" => {
            word_count(globals, args)
        }
        _ => Err(wrong_call(format!("{name} is Java code, which cannot run here; {SUPPORTED}"))),
    }
}

fn word_count(globals: &Globals, args: &[String]) -> Result<ExitCode> {
    let (properties, paths) = generic_options(args)?;
    let (output, inputs) = paths
        .split_last()
        .filter(|(_, inputs)| !inputs.is_empty())
        .ok_or_else(|| wrong_call("Usage: wordcount <in> [<in>...] <out>"))?;
    let namespace = namespace(globals, &properties)?;
    let mut conf = JobConf::from_iter([(keys::PLUGIN, "wordcount"), (keys::REDUCERS, "1")]);
    for (name, value) in properties.iter() {
        match name {
            "mapreduce.job.reduces" | "mapred.reduce.tasks" => conf.set(keys::REDUCERS, value),
            "mapreduce.job.name" | "mapred.job.name" => conf.set(keys::NAME, value),
            DEFAULT_FS => {}
            // The job warns of each key that it does not read.
            _ => conf.set(name, value),
        }
    }
    let inputs = inputs.iter().map(|input| namespace.locate(input)).collect::<Result<Vec<_>>>();
    conf.set_list(keys::INPUT, &inputs.map_err(wrong_call)?);
    conf.set(keys::OUTPUT, namespace.locate(output).map_err(wrong_call)?);
    attached::run_job(globals, &conf, false)
}

const DEFAULT_FS: &str = "fs.defaultFS";

fn namespace(globals: &Globals, properties: &JobConf) -> Result<Namespace> {
    Namespace::new(properties.get(DEFAULT_FS).map(str::to_owned), globals.worker.is_some())
}

/// The properties that leading `-D`, `-fs` and `-conf` options set, and the arguments after them.
fn generic_options(mut args: &[String]) -> Result<(JobConf, &[String])> {
    let mut properties = JobConf::default();
    while let Some(rest) = take_property(args, &mut properties)? {
        args = rest;
    }
    Ok((properties, args))
}

fn properties_anywhere(mut args: &[String]) -> Result<JobConf> {
    let mut properties = JobConf::default();
    while !args.is_empty() {
        args = take_property(args, &mut properties)?.unwrap_or(&args[1..]);
    }
    Ok(properties)
}

/// If `args` start with an option that sets properties, applies it and returns the rest.
fn take_property<'a>(args: &'a [String], properties: &mut JobConf) -> Result<Option<&'a [String]>> {
    let split = |setting: &str| {
        Vec::from_iter(setting.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())))
    };
    let (settings, rest) = match args {
        [option, url, rest @ ..] if option == "-fs" || option == "-dfs" => {
            (vec![(DEFAULT_FS.to_owned(), url.clone())], rest)
        }
        [option, file, rest @ ..] if option == "-conf" => (storage::read_hadoop_conf(file.as_ref())?, rest),
        [option, setting, rest @ ..] if option == "-D" || option == "-jobconf" => (split(setting), rest),
        [option, rest @ ..] if option.starts_with("-D") => (split(&option[2..]), rest),
        _ => return Ok(None),
    };
    for (name, value) in settings {
        properties.set(if name == "fs.default.name" { DEFAULT_FS } else { &name }, value.trim());
    }
    Ok(Some(rest))
}

/// `--config DIR` sets a variable that storage and the job read, so the command starts again without it.
fn restart_with_conf_folder(folder: &str) -> Result<ExitCode> {
    let mut arguments = arguments();
    let position = arguments.iter().position(|argument| argument == "--config").context("no --config")?;
    arguments.drain(position..position + 2);
    let folder =
        Path::new(folder).canonicalize().with_context(|| format!("cannot use the conf folder {folder}"))?;
    Err(Command::new(env::current_exe()?).args(&arguments[1..]).env("HADOOP_CONF_DIR", folder).exec().into())
}
