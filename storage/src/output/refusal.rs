//! What an output may never replace.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use super::SUCCESS;
use crate::{Entry, InputFile, Kind, Location};

/// Whether something exists at `target`, which may then be replaced.
pub(super) fn check(target: &Location, overwrite: bool, inputs: &[InputFile]) -> Result<bool> {
    let Some(existing) = target.stat()? else { return Ok(false) };
    let children = if existing.is_folder() { target.list()? } else { Vec::new() };

    // Only a file of the same version can be an input under another name, so few paths need resolving.
    let versions: HashSet<_> =
        children.iter().chain([&existing]).map(|entry| &entry.status.version).collect();
    for InputFile { location, status, .. } in inputs {
        let is_alias = versions.contains(&status.version) && target.holds(&location.real()?);
        let verb = if existing.is_folder() { "holds" } else { "is" };
        ensure!(
            !target.holds(location) && !is_alias,
            "the output {target} {verb} the input {location}; choose another output"
        );
    }

    ensure!(
        existing.status.kind != Kind::Stream,
        "the output {target} is a device or a pipe; name a file, or - for standard output"
    );
    if let Some(other) = children.iter().find(|child| !is_job_output(child)) {
        bail!(
            "the output {target} already exists, and even --overwrite keeps it because it holds {}, which is \
             not a job's part; choose another output",
            other.location.name()
        );
    }
    ensure!(overwrite, "the output {target} already exists; remove it, choose another or add --overwrite");
    Ok(true)
}

/// `part-00000`, `part-r-00000.gz`, `_SUCCESS`, and the `.NAME.crc` that Hadoop writes beside each.
pub(super) fn is_job_output(entry: &Entry) -> bool {
    let name = entry.location.name();
    let name = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(name);
    let stem =
        [".gz", ".bz2", ".zst", ".deflate"].iter().find_map(|codec| name.strip_suffix(codec)).unwrap_or(name);
    let number = ["part-r-", "part-m-", "part-"].iter().find_map(|prefix| stem.strip_prefix(prefix));
    let is_part =
        number.is_some_and(|number| number.len() >= 5 && number.bytes().all(|byte| byte.is_ascii_digit()));
    entry.status.kind == Kind::File && (is_part || name == SUCCESS)
}
