//! The rules for a job's paths that only the client can apply.

use std::path::{Path, PathBuf};
use std::{fs, iter};

use anyhow::{Result, bail, ensure};
use protocol::{JobConf, keys};

use crate::shipment::split_alias;

/// `conf` with `-` for each other name of standard input or output, which in the task process would mean its
/// own streams. Refuses an output that cannot be what was meant.
pub fn normalize(conf: &JobConf) -> Result<JobConf> {
    let is_streaming = conf.parse(keys::STREAMING)? == Some(true);
    let mut normal = conf.clone();
    for (key, stream) in [(keys::INPUT, 0), (keys::OUTPUT, 1)] {
        let mut paths = conf.list(key);
        for path in &mut paths {
            if is_streaming {
                check_streaming_path(path)?;
            }
            match descriptor(path) {
                Some(number) if number == stream => *path = keys::STANDARD_STREAM,
                Some(_) if key == keys::OUTPUT => {
                    bail!("the output {path} is a pipe or an open file; name a file, or use `--output -`")
                }
                Some(1 | 2) => bail!("the input {path} is an output stream; `-` is standard input"),
                _ => {}
            }
        }
        if paths.contains(&keys::STANDARD_STREAM) {
            normal.set_list(key, &paths);
        }
    }
    let is_one_file = !is_streaming && conf.get(keys::REDUCERS).is_none();
    let output = conf.get(keys::OUTPUT).unwrap_or_default();
    ensure!(
        !(is_one_file && (output.ends_with('/') || output.ends_with("/."))),
        "the output {output} names a folder, but the job writes one file; name a file, or add --reducers N"
    );
    Ok(normal)
}

pub fn check_streaming_path(path: &str) -> Result<()> {
    ensure!(
        path != keys::STANDARD_STREAM && !matches!(descriptor(path), Some(0 | 1)),
        "a Streaming job cannot use `{path}`, which is a standard stream; name a file or folder"
    );
    Ok(())
}

/// An input such as `<(command)`, which only a child of this process inherits.
pub fn inherited_input(conf: &JobConf) -> Option<&str> {
    conf.list(keys::INPUT).into_iter().find(|path| descriptor(path).is_some())
}

/// The task works on copies of what is shipped, so it cannot see that its output would replace the original.
pub fn protect_shipped(conf: &JobConf, library: Option<&Path>) -> Result<()> {
    let side_files = [keys::FILES, keys::ARCHIVES].into_iter().flat_map(|key| conf.list(key));
    let side_files = side_files.map(|entry| ("side file", without_scheme(split_alias(entry).0)));
    side_files
        .chain(library.map(|path| ("plugin", path)))
        .try_for_each(|(role, path)| protect(conf, role, path))
}

/// Refuses an output that would replace `path`.
pub fn protect(conf: &JobConf, role: &str, path: &Path) -> Result<()> {
    let Some(output) = conf.get(keys::OUTPUT).filter(|path| !path.is_empty() && !conf.writes_stdout()) else {
        return Ok(());
    };
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let (source, target) = (real(path), real(without_scheme(output)));
    let verb = if source == target { "is" } else { "holds" };
    ensure!(
        !source.starts_with(&target),
        "the output {output} {verb} the {role} {}; choose another output",
        path.display()
    );
    Ok(())
}

/// The file descriptor of this process that `path` leads to, as `/dev/stdin` does to 0.
fn descriptor(path: &str) -> Option<u32> {
    const MAX_LINKS: usize = 40;
    let own = fs::canonicalize("/proc/self/fd").ok()?;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let is_own = |link: &PathBuf| link.parent().and_then(|up| up.canonicalize().ok()).as_ref() == Some(&own);
    let link =
        iter::successors(Some(without_scheme(path).to_owned()), follow).take(MAX_LINKS).find(is_own)?;
    link.file_name()?.to_str()?.parse().ok()
}

fn without_scheme(path: &str) -> &Path {
    let local = ["file://localhost", "file:"].iter().find_map(|scheme| path.strip_prefix(scheme));
    Path::new(local.filter(|local| local.starts_with('/')).unwrap_or(path))
}
