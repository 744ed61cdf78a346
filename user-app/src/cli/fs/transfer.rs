//! Copies files and folders to and from a file system, as `cp -r` would, with a progress bar.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use protocol::fs::{Edit, FileInfo, Scope};
use signal_hook::consts::TERM_SIGNALS;

use super::system::{FileSystem, local_files};

/// Copying such a file is mostly waiting for the store, so many are copied at once.
const SMALL_FILE: u64 = 1 << 20;

/// Copies this machine's `sources` to `target`, and returns the files written.
pub fn put(
    sources: &[FileInfo],
    files: &mut FileSystem,
    target: &str,
    overwrite: bool,
) -> Result<Vec<String>> {
    let local = local_files()?;
    let steps = plan(&mut FileSystem::Here(local_files()?), sources, files, target, overwrite)?;
    let meter = Meter::new(steps.iter().map(|(source, _)| source.size).sum(), target)?;
    let is_here = matches!(files, FileSystem::Here(_));
    let (small, others): (Vec<_>, Vec<_>) =
        steps.iter().partition(|(source, _)| is_here && !source.is_folder && source.size < SMALL_FILE);
    let put_one = |files: &mut FileSystem, (source, target): &(FileInfo, String)| match source.is_folder {
        true => files.edit(Edit::MakeFolder(target.clone())),
        false => files.write(target, overwrite, meter.watch(local.open(&source.path)?)),
    };
    others.into_iter().try_for_each(|step| put_one(files, step))?;
    storage::in_parallel(&small, |step| put_one(&mut FileSystem::Here(local.clone()), step))?;
    Ok(files_written(steps))
}

pub fn put_stdin(files: &mut FileSystem, target: &str, overwrite: bool) -> Result<()> {
    ensure!(!target.ends_with('/'), "standard input has no name to give it in {target}; name a file");
    files.write(target, overwrite, Meter::new(0, target)?.watch(io::stdin()))
}

/// Copies `sources` to this machine's `target`, and returns the files written.
pub fn get(
    files: &mut FileSystem,
    sources: &[FileInfo],
    target: &str,
    overwrite: bool,
) -> Result<Vec<String>> {
    let local = local_files()?;
    let steps = plan(files, sources, &mut FileSystem::Here(local_files()?), target, overwrite)?;
    let meter = Meter::new(steps.iter().map(|(source, _)| source.size).sum(), target)?;
    for (source, target) in &steps {
        if source.is_folder {
            local.edit(&Edit::MakeFolder(target.clone()))?;
            continue;
        }
        let mut writer = local.create(target, overwrite)?;
        files.read(&source.path, meter.watch(&mut writer))?;
        writer.finish()?;
    }
    Ok(files_written(steps))
}

/// Where each of `sources` goes: into `target` if that is a folder, and otherwise to `target` itself.
pub fn destinations(sources: &[FileInfo], files: &mut FileSystem, target: &str) -> Result<Vec<String>> {
    let is_folder = target.ends_with('/') || files.stat(target)?.is_some_and(|found| found.is_folder);
    ensure!(
        is_folder || sources.len() == 1,
        "{target} is not a folder, so it cannot take several files; end it with / to make one"
    );
    let inside = |source: &FileInfo| format!("{}/{}", target.trim_end_matches('/'), source.name());
    let destinations = Vec::from_iter(
        sources.iter().map(|source| if is_folder { inside(source) } else { target.to_owned() }),
    );
    let mut seen = HashSet::new();
    if let Some(twice) = destinations.iter().find(|path| !seen.insert(*path)) {
        bail!("two sources would both become {twice}; copy them one at a time");
    }
    Ok(destinations)
}

/// Pairs each file and folder with its target. A file in the way is refused before anything is copied.
fn plan(
    from: &mut FileSystem,
    sources: &[FileInfo],
    to: &mut FileSystem,
    target: &str,
    overwrite: bool,
) -> Result<Vec<(FileInfo, String)>> {
    let mut steps = Vec::new();
    for (top, destination) in sources.iter().zip(destinations(sources, to, target)?) {
        let must_check = !overwrite && to.stat(&destination)?.is_some();
        for source in from.find(&top.path, Scope::Tree)? {
            // A worker's answer must not steer a write out of the folder that the user named.
            let below =
                source.path.strip_prefix(top.path.trim_end_matches('/')).context("a listing is malformed")?;
            let target = format!("{destination}{below}");
            let leaves = top.name() == ".."
                || below.split('/').any(|name| name == "..")
                || !(below.is_empty() || below.starts_with('/'));
            ensure!(!leaves, "a listing is malformed");
            let in_the_way = must_check && !source.is_folder && to.stat(&target)?.is_some();
            ensure!(!in_the_way, "`{target}': File exists; add -f to replace it");
            steps.push((source, target));
        }
    }
    Ok(steps)
}

fn files_written(steps: Vec<(FileInfo, String)>) -> Vec<String> {
    steps.into_iter().filter(|(source, _)| !source.is_folder).map(|(_, target)| target).collect()
}

/// Counts bytes for the progress bar, and turns Ctrl-C into an error.
struct Meter {
    bar: ProgressBar,
    interrupted: Arc<AtomicBool>,
}

struct Metered<'a, T>(&'a Meter, T);

impl Meter {
    fn new(total: u64, target: &str) -> Result<Meter> {
        let template = if total == 0 {
            "{bytes} {bytes_per_sec}"
        } else {
            "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"
        };
        let bar = ProgressBar::new(total)
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
        let interrupted = Arc::new(AtomicBool::new(false));
        // A local file with no name vanishes with the process, but an upload must be taken back.
        if target.contains("://") {
            for &signal in TERM_SIGNALS {
                signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
                signal_hook::flag::register(signal, interrupted.clone())?;
            }
        }
        Ok(Meter { bar, interrupted })
    }

    fn watch<T>(&self, stream: T) -> Metered<'_, T> {
        Metered(self, stream)
    }

    fn count(&self, bytes: usize) -> io::Result<usize> {
        self.bar.inc(bytes as u64);
        if self.interrupted.load(Ordering::Relaxed) {
            Err(io::Error::other("interrupted"))
        } else {
            Ok(bytes)
        }
    }
}

impl<T: Read> Read for Metered<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.count(self.1.read(buffer)?)
    }
}

impl<T: Write> Write for Metered<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.count(self.1.write(bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
