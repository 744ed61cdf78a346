//! `hadoop fs`: Hadoop's flags, output and exit codes on the `fs` modules.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use protocol::fs::{Edit, FileInfo, Scope};
use task_processor::Codec;

use super::namespace::Namespace;
use super::report;
use crate::cli::fs::listing::{Matches, all_matches, contents};
use crate::cli::fs::system::{FileSystem, local_files};
use crate::cli::fs::{self, split_target, transfer};
use crate::cli::is_closed_pipe;

/// Hadoop's status for a wrong call.
pub const WRONG_CALL: u8 = 255;

pub struct Shell<'a> {
    pub files: &'a mut FileSystem,
    pub namespace: &'a Namespace,
    flags: Vec<&'a str>,
}

struct Spec {
    names: &'static [&'static str],
    /// A flag that ends with `=` takes a value. Those that only tune Hadoop's copying are ignored.
    flags: &'static [&'static str],
    operands: &'static str,
    min_operands: usize,
    action: Action,
}

enum Action {
    /// Runs once for each path, and goes on after one that fails.
    Each(fn(&mut Shell<'_>, &str) -> Result<()>),
    All(fn(&mut Shell<'_>, &[String]) -> Result<()>),
    Test,
}

const COPY_FLAGS: &[&str] = &["f", "p", "l", "d", "crc", "ignoreCrc", "ignorecrc", "t=", "q="];

#[rustfmt::skip]
const COMMANDS: &[Spec] = &[
    Spec { names: &["ls", "lsr"], flags: &["R", "d", "h", "C", "q", "t", "S", "r"], operands: "[PATH...]", min_operands: 0, action: Action::Each(report::list) },
    Spec { names: &["du", "dus"], flags: &["s", "h", "x"], operands: "[PATH...]", min_operands: 0, action: Action::Each(report::disk_usage) },
    Spec { names: &["cat"], flags: &["ignoreCrc"], operands: "PATH...", min_operands: 1, action: Action::Each(cat) },
    Spec { names: &["text"], flags: &["ignoreCrc"], operands: "PATH...", min_operands: 1, action: Action::Each(text) },
    Spec { names: &["put", "copyFromLocal"], flags: COPY_FLAGS, operands: "LOCAL... [PATH]", min_operands: 1, action: Action::All(put) },
    Spec { names: &["get", "copyToLocal"], flags: COPY_FLAGS, operands: "PATH... [LOCAL]", min_operands: 1, action: Action::All(get) },
    Spec { names: &["getmerge"], flags: &["nl", "skip-empty-file"], operands: "PATH... LOCAL", min_operands: 2, action: Action::All(merge) },
    Spec { names: &["cp"], flags: COPY_FLAGS, operands: "PATH... TARGET", min_operands: 2, action: Action::All(copy) },
    Spec { names: &["mv"], flags: &[], operands: "PATH... TARGET", min_operands: 2, action: Action::All(rename) },
    Spec { names: &["mkdir"], flags: &["p"], operands: "PATH...", min_operands: 1, action: Action::Each(make_folder) },
    Spec { names: &["rm", "rmr"], flags: &["r", "R", "f", "skipTrash", "safely"], operands: "PATH...", min_operands: 1, action: Action::Each(remove) },
    Spec { names: &["touchz"], flags: &[], operands: "PATH...", min_operands: 1, action: Action::Each(touch) },
    Spec { names: &["test"], flags: &["e", "d", "f", "s", "z"], operands: "PATH", min_operands: 1, action: Action::Test },
];

pub fn run(args: &[String], files: &mut FileSystem, namespace: &Namespace) -> Result<ExitCode> {
    let name = args.first().map_or("", |name| name.trim_start_matches('-'));
    if matches!(name, "help" | "usage") {
        write!(io::stdout(), "{}", usage(COMMANDS))?;
        return Ok(ExitCode::SUCCESS);
    }
    let Some(spec) = COMMANDS.iter().find(|spec| spec.names.contains(&name)) else {
        eprint!("-{name}: Unknown command. These are supported:\n{}", usage(COMMANDS));
        return Ok(WRONG_CALL.into());
    };
    let (flags, operands) = match parse(spec, name, &args[1..]) {
        Ok(parsed) => parsed,
        Err(error) => {
            eprint!("-{name}: {error}\n{}", usage(std::slice::from_ref(spec)));
            return Ok(WRONG_CALL.into());
        }
    };
    let operands = if operands.is_empty() { &[".".to_owned()] } else { operands };
    let mut shell = Shell { files, namespace, flags };
    let mut status = ExitCode::SUCCESS;
    let mut note = |result: Result<()>| match result {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("{name}: {error:#}");
            status = ExitCode::FAILURE;
            Ok(())
        }
        result => result,
    };
    match spec.action {
        Action::Each(action) => operands.iter().try_for_each(|path| note(action(&mut shell, path)))?,
        Action::All(action) => note(action(&mut shell, operands))?,
        Action::Test => match test(&mut shell, &operands[0]) {
            Ok(false) => return Ok(ExitCode::FAILURE),
            result => note(result.map(drop))?,
        },
    }
    Ok(status)
}

impl Shell<'_> {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    pub fn matches(&mut self, path: &str) -> Result<Matches> {
        Matches::of(path, self.files, &|path| self.namespace.locate(path))
    }

    fn all_matches(&mut self, paths: &[String]) -> Result<Vec<FileInfo>> {
        all_matches(paths, self.files, &|path| self.namespace.locate(path))
    }

    /// What `path` matches, all of which must be files.
    fn files_of(&mut self, path: &str) -> Result<Vec<FileInfo>> {
        let matches = self.matches(path)?;
        match matches.found.iter().find(|file| file.is_folder) {
            Some(folder) => bail!("`{}': Is a directory", matches.show(folder)),
            None => Ok(matches.found),
        }
    }
}

fn parse<'a>(spec: &Spec, name: &str, mut args: &'a [String]) -> Result<(Vec<&'a str>, &'a [String])> {
    let mut flags = match name {
        "lsr" | "rmr" => vec!["R"],
        "dus" => vec!["s"],
        _ => Vec::new(),
    };
    while let Some(flag) = args.first().and_then(|arg| arg.strip_prefix('-')).filter(|flag| !flag.is_empty())
    {
        args = &args[1..];
        if flag == "-" {
            break;
        } else if spec.flags.contains(&&*format!("{flag}=")) {
            args = args.get(1..).unwrap_or_default();
        } else {
            ensure!(spec.flags.contains(&flag), "Illegal option -{flag}");
            flags.push(flag);
        }
    }
    ensure!(
        args.len() >= spec.min_operands,
        "Not enough arguments: expected {} but got {}",
        spec.min_operands,
        args.len()
    );
    ensure!(name != "test" || (flags.len(), args.len()) == (1, 1), "Give one test flag and one path");
    Ok((flags, args))
}

fn usage(commands: &[Spec]) -> String {
    let line = |spec: &Spec| {
        let flags: String =
            spec.flags.iter().map(|flag| format!(" [-{}]", flag.replace('=', " N"))).collect();
        format!("Usage: hadoop fs -{}{flags} {}\n", spec.names[0], spec.operands)
    };
    commands.iter().map(line).collect()
}

fn cat(shell: &mut Shell<'_>, path: &str) -> Result<()> {
    shell.files_of(path)?.iter().try_for_each(|file| shell.files.read(&file.path, io::stdout().lock()))
}

fn text(shell: &mut Shell<'_>, path: &str) -> Result<()> {
    for file in shell.files_of(path)? {
        let (source, sink) = io::pipe()?;
        let files = &mut *shell.files;
        std::thread::scope(|scope| {
            let fetch = scope.spawn(|| files.read(&file.path, sink));
            let printed = decompress(file.name(), source)
                .and_then(|mut text| Ok(io::copy(&mut text, &mut io::stdout().lock())?));
            // When printing fails, fetching only sees its pipe close.
            match fetch.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Err(error) if !is_closed_pipe(&error) => Err(error),
                _ => printed.map(drop).map_err(|error| error.context(format!("`{}'", file.name()))),
            }
        })?;
    }
    Ok(())
}

fn decompress(name: &str, source: io::PipeReader) -> Result<Box<dyn io::Read>> {
    Ok(match Codec::of_name(name)? {
        Some(codec) => codec.decoder(io::BufReader::new(source), 1)?,
        None => Box::new(source),
    })
}

fn put(shell: &mut Shell<'_>, paths: &[String]) -> Result<()> {
    let (sources, target) = split_target(paths);
    let (target, overwrite) = (shell.namespace.locate(target)?, shell.has("f"));
    match sources {
        [source] if source == "-" => transfer::put_stdin(shell.files, &target, overwrite),
        _ => transfer::put(&fs::local_matches(sources)?, shell.files, &target, overwrite).map(drop),
    }
}

fn get(shell: &mut Shell<'_>, paths: &[String]) -> Result<()> {
    let (sources, target) = split_target(paths);
    if target == "-" {
        return sources.iter().try_for_each(|path| cat(shell, path));
    }
    let (sources, overwrite) = (shell.all_matches(sources)?, shell.has("f"));
    transfer::get(shell.files, &sources, target, overwrite).map(drop)
}

fn merge(shell: &mut Shell<'_>, paths: &[String]) -> Result<()> {
    let (sources, target) = split_target(paths);
    let sources = shell.all_matches(sources)?;
    let mut writer = local_files()?.create(target, true)?;
    for top in sources {
        for file in contents(&top, shell.files, false)?.iter().filter(|file| !file.is_folder) {
            shell.files.read(&file.path, &mut writer)?;
            if shell.has("nl") && !(file.size == 0 && shell.has("skip-empty-file")) {
                writer.write_all(b"\n")?;
            }
        }
    }
    writer.finish()
}

fn copy(shell: &mut Shell<'_>, paths: &[String]) -> Result<()> {
    ensure!(
        matches!(shell.files, FileSystem::Here(_)),
        "a worker cannot copy its own files; use -get and -put"
    );
    let (sources, target) = split_target(paths);
    let (sources, overwrite) = (shell.all_matches(sources)?, shell.has("f"));
    transfer::put(&sources, shell.files, &shell.namespace.locate(target)?, overwrite).map(drop)
}

fn rename(shell: &mut Shell<'_>, paths: &[String]) -> Result<()> {
    let (sources, target) = split_target(paths);
    let sources = shell.all_matches(sources)?;
    for (source, to) in
        sources.iter().zip(transfer::destinations(&sources, shell.files, &shell.namespace.locate(target)?)?)
    {
        shell.files.edit(Edit::Rename { from: source.path.clone(), to })?;
    }
    Ok(())
}

/// Missing parents are made even without `-p`, because a private folder starts with none of a cluster's.
fn make_folder(shell: &mut Shell<'_>, path: &str) -> Result<()> {
    let real = shell.namespace.locate(path)?;
    if let Some(old) = shell.files.stat(&real)? {
        ensure!(old.is_folder, "`{path}': Is not a directory");
        ensure!(shell.has("p"), "`{path}': File exists");
    }
    shell.files.edit(Edit::MakeFolder(real))
}

fn remove(shell: &mut Shell<'_>, path: &str) -> Result<()> {
    ensure!(!shell.namespace.is_top(path), "`{path}' is the top folder, which cannot be removed");
    let (recursive, force) = (shell.has("r") || shell.has("R"), shell.has("f"));
    for name in fs::remove(path, shell.files, &|path| shell.namespace.locate(path), recursive, force)? {
        writeln!(io::stdout(), "Deleted {name}")?;
    }
    Ok(())
}

fn touch(shell: &mut Shell<'_>, path: &str) -> Result<()> {
    let real = shell.namespace.locate(path)?;
    if let Some(old) = shell.files.stat(&real)? {
        ensure!(!old.is_folder, "`{path}': Is a directory");
        ensure!(old.size == 0, "`{path}': Not a zero-length file");
    }
    shell.files.write(&real, true, io::empty())
}

fn test(shell: &mut Shell<'_>, path: &str) -> Result<bool> {
    let found = shell.files.find(&shell.namespace.locate(path)?, Scope::Matches)?;
    let passes = |file: &FileInfo| match shell.flags[0] {
        "d" => file.is_folder,
        "f" => !file.is_folder,
        "s" => file.size > 0,
        "z" => file.size == 0,
        _ => true,
    };
    Ok(!found.is_empty() && found.iter().all(passes))
}
