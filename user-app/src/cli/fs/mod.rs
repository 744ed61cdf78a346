//! `user-app fs`. `hadoop fs` is another front end to the same three modules.

pub(super) mod listing;
pub(super) mod system;
pub(super) mod transfer;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;
use protocol::fs::{Edit, FileInfo};

use self::listing::{Matches, all_matches, contents, mode_text, time_text};
use self::system::{FileSystem, local_files};
use super::Globals;

#[derive(Subcommand)]
pub enum Command {
    /// List files, or what folders hold
    Ls {
        /// Also list what is in folders below
        #[arg(short = 'R', short_alias = 'r', long)]
        recursive: bool,
        #[arg(default_value = ".")]
        paths: Vec<String>,
    },
    /// Print files, or the parts in a job's output folder
    Cat {
        #[arg(required = true)]
        paths: Vec<String>,
    },
    /// Copy files and folders from this machine; - is standard input
    Put(Copy),
    /// Copy files and folders to this machine
    Get(Copy),
    /// Make folders, with any that are missing above them
    Mkdir {
        #[arg(required = true)]
        paths: Vec<String>,
        /// Accepted for habit's sake
        #[arg(short, hide = true)]
        parents: bool,
    },
    /// Remove files, or with -r folders
    Rm {
        /// Remove folders with all that they hold
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        /// A path that does not exist is no error
        #[arg(short, long)]
        force: bool,
        #[arg(required = true)]
        paths: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Copy {
    /// Replace files that exist
    #[arg(short = 'f', long, alias = "force")]
    overwrite: bool,
    /// The sources and then the target, which is `.` if there is only one path
    #[arg(required = true)]
    paths: Vec<String>,
}

pub fn run(globals: &Globals, command: Command) -> Result<ExitCode> {
    carry_out(command, &mut file_system(globals)?, globals.json).map(|()| ExitCode::SUCCESS)
}

/// Only `--worker` means other files than this machine's.
pub(super) fn file_system(globals: &Globals) -> Result<FileSystem> {
    Ok(match globals.worker {
        Some(_) => FileSystem::Worker(globals.runner()?.connect()?),
        None => FileSystem::Here(local_files()?),
    })
}

/// With `json`, `ls` prints the files, and a command that changes files prints their paths.
fn carry_out(command: Command, files: &mut FileSystem, json: bool) -> Result<()> {
    let changed = match command {
        Command::Ls { recursive, paths } => return list(&paths, files, recursive, json),
        Command::Cat { paths } => return print(&paths, files),
        Command::Put(Copy { overwrite, paths }) => match split_target(&paths) {
            ([source], target) if source == "-" => {
                transfer::put_stdin(files, target, overwrite)?;
                vec![target.to_owned()]
            }
            (sources, target) => transfer::put(&local_matches(sources)?, files, target, overwrite)?,
        },
        Command::Get(Copy { overwrite, paths }) => {
            let (sources, target) = split_target(&paths);
            if target == "-" {
                return print(sources, files);
            }
            let sources = all_matches(sources, files, &as_typed)?;
            transfer::get(files, &sources, target, overwrite)?
        }
        Command::Mkdir { paths, .. } => {
            paths.iter().try_for_each(|path| files.edit(Edit::MakeFolder(path.clone())))?;
            paths
        }
        Command::Rm { recursive, force, paths } => {
            let mut removed = Vec::new();
            for path in &paths {
                removed.extend(remove(path, files, &as_typed, recursive, force)?);
            }
            removed
        }
    };
    if json {
        writeln!(io::stdout(), "{}", serde_json::to_string(&changed)?)?;
    }
    Ok(())
}

/// Removes what `typed` matches, and returns the names.
pub(super) fn remove(
    typed: &str,
    files: &mut FileSystem,
    locate: listing::Locate<'_>,
    recursive: bool,
    force: bool,
) -> Result<Vec<String>> {
    let matches =
        if force { Matches::if_any(typed, files, locate)? } else { Matches::of(typed, files, locate)? };
    for file in &matches.found {
        ensure!(
            recursive || !file.is_folder,
            "`{}': Is a directory; add -r to remove it with all that it holds",
            matches.show(file)
        );
    }
    matches
        .found
        .iter()
        .map(|file| files.edit(Edit::Remove(file.path.clone())).map(|()| matches.show(file)))
        .collect()
}

/// What paths or globs match on this machine.
pub(super) fn local_matches(typed: &[String]) -> Result<Vec<FileInfo>> {
    all_matches(typed, &mut FileSystem::Here(local_files()?), &as_typed)
}

/// The sources and the target of a copy.
pub(super) fn split_target(paths: &[String]) -> (&[String], &str) {
    match paths {
        [sources @ .., target] if !sources.is_empty() => (sources, target),
        sources => (sources, "."),
    }
}

fn as_typed(path: &str) -> Result<String> {
    Ok(path.to_owned())
}

fn list(paths: &[String], files: &mut FileSystem, recursive: bool, json: bool) -> Result<()> {
    let mut listed = Vec::new();
    for path in paths {
        let matches = Matches::of(path, files, &as_typed)?;
        for top in &matches.found {
            let shown = |file: FileInfo| FileInfo { path: matches.show(&file), ..file };
            listed.extend(contents(top, files, recursive)?.into_iter().map(shown));
        }
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    if json {
        writeln!(out, "{}", serde_json::to_string(&listed)?)?;
    } else {
        let width = listed.iter().map(|file| file.size.to_string().len()).max().unwrap_or(0);
        for file in &listed {
            // A line end or an escape sequence in a name stays text.
            let path = file.path.replace(char::is_control, "?");
            writeln!(out, "{}  {:>width$}  {}  {path}", mode_text(file), file.size, time_text(file))?;
        }
    }
    Ok(out.flush()?)
}

fn print(paths: &[String], files: &mut FileSystem) -> Result<()> {
    for top in all_matches(paths, files, &as_typed)? {
        for file in contents(&top, files, false)? {
            if !(top.is_folder && file.name().starts_with(['_', '.'])) {
                files.read(&file.path, io::stdout().lock())?;
            }
        }
    }
    Ok(())
}
