//! Gives a job its own copies of its side files, and unpacks its archives.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use protocol::limits::{MAX_ARCHIVE_ENTRIES, MAX_UNPACKED};
use protocol::wire::{SideFile, SideFileKind};
use walkdir::WalkDir;

use crate::cache::Cache;
use crate::task_dir::remove_tree;

pub fn check_aliases(files: &[SideFile]) -> Result<()> {
    let mut seen = HashSet::new();
    for SideFile { alias, .. } in files {
        let is_name = Path::new(alias).file_name().is_some_and(|name| name == alias.as_str());
        ensure!(is_name, "the alias `{alias}` is not a plain file name; it may not hold `/` or be `..`");
        ensure!(seen.insert(alias), "two side files are named `{alias}`; rename one with PATH#ALIAS");
    }
    Ok(())
}

/// Starts afresh, because an interrupted attempt may have changed the files.
pub fn lay_out(files: &[SideFile], cache: &Cache, folder: &Path) -> Result<()> {
    remove_tree(folder)?;
    fs::create_dir(folder)?;
    for SideFile { alias, digest, kind } in files {
        let (source, target) = (cache.path(*digest), folder.join(alias));
        match kind {
            SideFileKind::Plain => copy(&source, &target, 0o600),
            SideFileKind::Executable => copy(&source, &target, 0o700),
            SideFileKind::Archive => unpack(&source, &target),
        }
        .with_context(|| format!("cannot set up the side file {alias}"))?;
    }
    Ok(())
}

fn copy(source: &Path, target: &Path, mode: u32) -> Result<()> {
    fs::copy(source, target)?;
    Ok(fs::set_permissions(target, Permissions::from_mode(mode))?)
}

fn unpack(source: &Path, target: &Path) -> Result<()> {
    fs::create_dir(target)?;
    let mut source = BufReader::new(File::open(source)?);
    let unpacked = match source.fill_buf()? {
        [b'P', b'K', 3 | 5, 4 | 6, ..] => unpack_zip(source, target),
        [0x1f, 0x8b, ..] => unpack_tar(MultiGzDecoder::new(source), target),
        _ => unpack_tar(source, target),
    };
    // What a refused archive left could be large.
    unpacked.and_then(|()| check_links(target)).inspect_err(|_| drop(remove_tree(target)))
}

fn unpack_zip(source: BufReader<File>, target: &Path) -> Result<()> {
    let mut archive = zip::ZipArchive::new(source)?;
    let mut size = 0u64;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        size = size.saturating_add(entry.size());
        check_entry(Path::new(&*String::from_utf8_lossy(entry.name_raw())), index, size)?;
    }
    // The sizes above are only what the archive claims.
    Ok(archive
        .extract_with_options(target, zip::read::ExtractOptions::default().with_size_limit(MAX_UNPACKED))?)
}

fn unpack_tar(source: impl Read, target: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(source);
    let mut size = 0u64;
    for (index, entry) in archive.entries()?.enumerate() {
        // The library's message would quote binary data.
        let mut entry = entry.ok().context("it is not an intact .zip, .jar, .tar, .tar.gz or .tgz file")?;
        let path = entry.path()?.into_owned();
        size = size.saturating_add(entry.size());
        check_entry(&path, index, size)?;
        entry.unpack_in(target)?;
        if entry.header().entry_type().is_dir() {
            // A read-only folder would refuse the entries that follow.
            let folder = target.join(path).canonicalize()?;
            ensure!(folder.starts_with(target.canonicalize()?), "a folder in it leads outside the archive");
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
    }
    // A gzip file's checksum comes after the tar's end.
    std::io::copy(&mut archive.into_inner().take(MAX_UNPACKED), &mut std::io::sink())?;
    Ok(())
}

fn check_entry(path: &Path, index: usize, size_so_far: u64) -> Result<()> {
    let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays_inside, "its entry {} leads outside the archive", path.display());
    ensure!(index < MAX_ARCHIVE_ENTRIES, "it has more than {MAX_ARCHIVE_ENTRIES} entries");
    ensure!(size_so_far <= MAX_UNPACKED, "it unpacks to more than the limit of {} GiB", MAX_UNPACKED >> 30);
    Ok(())
}

/// Removes links that lead nowhere, since something might appear there later.
fn check_links(folder: &Path) -> Result<()> {
    let folder = folder.canonicalize()?;
    for entry in WalkDir::new(&folder) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            continue;
        }
        match entry.path().canonicalize() {
            Ok(destination) => ensure!(
                destination.starts_with(&folder),
                "its link {} leads outside the archive; pack the file itself, as `tar --dereference` does",
                entry.path().strip_prefix(&folder)?.display()
            ),
            Err(_) => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}
