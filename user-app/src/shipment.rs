//! Gathers a job's plugin and side files, and sends them and the conf to the worker.

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use protocol::wire::{AskPlatform, Caller, SideFile, SideFileKind, Submit, Upload};
use protocol::{Connection, Digest, JobConf, Platform, keys, limits};
use storage::{Entry, InputFile, Kind, Storage};

use crate::{Runner, Submission, crate_build, paths};

pub fn submit(runner: &Runner, conf: &JobConf) -> Result<Submission> {
    limits::check_conf(conf)?;
    // Before the conf is stored, or a path is quoted in an error.
    for key in [keys::INPUT, keys::OUTPUT, keys::FILES, keys::ARCHIVES] {
        conf.list(key).into_iter().try_for_each(storage::refuse_credentials)?;
    }
    let conf = &paths::normalize(conf)?;
    if let Some(pipe) = paths::inherited_input(conf) {
        ensure!(runner.is_embedded(), "{runner} cannot read {pipe}, a pipe of this process; use `--input -`");
    }
    let platform = || runner.is_remote().then(|| runner.call(&AskPlatform)).transpose();
    let library = conf.get(keys::PLUGIN).map(|plugin| find_library(plugin, platform)).transpose()?.flatten();
    if !runner.is_remote() {
        paths::protect_shipped(conf, library.as_deref())?;
    }

    let mut connection = runner.connect()?;
    let mut ship_library = |path: &Path| {
        upload(&mut connection, File::open(path)?).with_context(|| format!("cannot ship {}", path.display()))
    };
    let plugin = library.as_deref().map(&mut ship_library).transpose()?;
    let side_files = ship_side_files(conf, &mut connection)?;
    let caller = match runner.is_remote() {
        true => None,
        false => Some(Caller { folder: env::current_dir()?, environment: env::vars_os().collect() }),
    };
    let id = connection.call(&Submit { conf: conf.clone(), plugin, side_files, caller })?;
    Ok(Submission { id, reads_stdin: conf.reads_stdin(), connection, runner: runner.clone() })
}

/// The library file of `plugin`, or `None` for a shipped one. `platform` is asked only if a crate is built,
/// and answers `None` for this machine.
pub fn find_library(
    plugin: &str,
    platform: impl FnOnce() -> Result<Option<Platform>>,
) -> Result<Option<PathBuf>> {
    let path = Path::new(plugin);
    if keys::SHIPPED_PLUGINS.contains(&plugin) {
        if path.join("Cargo.toml").exists() {
            log::warn!("`{plugin}` is the shipped plugin; write ./{plugin} for the crate of that name");
        }
        return Ok(None);
    }
    if path.is_file() {
        return Ok(Some(path.to_owned()));
    }
    ensure!(
        path.join("Cargo.toml").is_file(),
        "the plugin `{plugin}` is not a library file, a crate folder or a shipped plugin ({})",
        keys::SHIPPED_PLUGINS.join(", ")
    );
    crate_build::build(path, platform()?).map(Some)
}

/// Splits `PATH[#ALIAS]`. A file whose own name holds a `#` needs no escape.
pub fn split_alias(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once('#') {
        Some((path, alias)) if !Path::new(entry).exists() => (path, Some(alias)),
        _ => (entry, None),
    }
}

fn ship_side_files(conf: &JobConf, connection: &mut Connection) -> Result<Vec<SideFile>> {
    let mut files = Vec::<SideFile>::new();
    for (key, is_archive) in [(keys::FILES, false), (keys::ARCHIVES, true)] {
        for entry in conf.list(key) {
            let (path, alias) = split_alias(entry);
            let file = ship_side_file(path, alias, is_archive, connection)
                .with_context(|| format!("cannot ship the side file {path}"))?;
            if !files.contains(&file) {
                files.push(file);
            }
        }
    }
    Ok(files)
}

fn ship_side_file(
    path: &str,
    alias: Option<&str>,
    is_archive: bool,
    connection: &mut Connection,
) -> Result<SideFile> {
    let storage = Storage::new(Path::new("."), false)?;
    let location = storage.resolve(path)?;
    let entry = location.stat()?.with_context(|| format!("{location} does not exist"))?;
    let (file, kind) = match entry.is_folder() {
        true => (pack(&storage, entry)?, SideFileKind::Archive),
        false if is_archive => (open(entry)?, SideFileKind::Archive),
        false if is_executable(&entry) => (open(entry)?, SideFileKind::Executable),
        false => (open(entry)?, SideFileKind::Plain),
    };
    // A link goes by its own name, not by that of its target.
    let own_name = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(location.name());
    Ok(SideFile { alias: alias.unwrap_or(own_name).to_owned(), digest: upload(connection, file)?, kind })
}

fn is_executable(entry: &Entry) -> bool {
    entry.status.mode & 0o111 != 0
}

/// A file is read twice, to name it and to send it, so anything but a local one is copied first.
fn open(entry: Entry) -> Result<File> {
    if let (Kind::File, Some(path)) = (entry.status.kind, entry.location.local_path()) {
        return Ok(File::open(path)?);
    }
    let source = InputFile::try_from(entry)?;
    limits::check_upload(source.size)?;
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source.open(0..source.size)?.take(limits::MAX_UPLOAD + 1), &mut copy)?;
    Ok(copy)
}

/// Leaves out times and owners, so that an unchanged folder is found in the worker's cache.
fn pack(storage: &Storage, folder: Entry) -> Result<File> {
    let mut archive = tar::Builder::new(BufWriter::new(tempfile::tempfile()?));
    let (top, mut total_size) = (folder.location.to_string(), 0);
    storage.walk(folder, |entry| matches!(entry.status.kind, Kind::File | Kind::Folder), &mut |entry| {
        let name = Path::new(".").join(Path::new(&entry.location.to_string()).strip_prefix(&top)?);
        let mut header = tar::Header::new_gnu();
        header.set_mode(if is_executable(&entry) { 0o700 } else { 0o600 });
        if entry.is_folder() {
            header.set_entry_type(tar::EntryType::Directory);
            header.set_size(0);
            return Ok(archive.append_data(&mut header, name, io::empty())?);
        }
        total_size += entry.status.size;
        limits::check_upload(total_size)?;
        let file = InputFile::try_from(entry)?;
        io::copy(&mut file.open(0..file.size)?, &mut archive.append_writer(&mut header, name)?)?;
        Ok(())
    })?;
    Ok(archive.into_inner()?.into_inner()?)
}

fn upload(connection: &mut Connection, mut file: File) -> Result<Digest> {
    let size = file.metadata()?.len();
    limits::check_upload(size)?;
    file.rewind()?;
    let digest = Digest::of(&file)?;
    if connection.call(&Upload { digest, size })? {
        file.rewind()?;
        connection.sender.send_stream(&file)?;
        connection.receiver.reply::<()>()?;
    }
    Ok(digest)
}
