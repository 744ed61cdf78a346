//! `hadoop fs -ls` and `-du`, in the columns that scripts and mrjob parse.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use protocol::fs::FileInfo;

use super::shell::Shell;
use crate::cli::fs::listing::{contents, mode_text, time_text};

pub fn list(shell: &mut Shell<'_>, path: &str) -> Result<()> {
    let matches = shell.matches(path)?;
    let mut out = BufWriter::new(io::stdout().lock());
    for top in &matches.found {
        let recursive = shell.has("R");
        let mut files =
            if shell.has("d") { vec![top.clone()] } else { contents(top, shell.files, recursive)? };
        if top.is_folder && !files.is_empty() && !["R", "d", "C"].iter().any(|flag| shell.has(flag)) {
            writeln!(out, "Found {} items", files.len())?;
        }
        if shell.has("t") {
            files.sort_by_key(|file| Reverse(file.modified));
        } else if shell.has("S") {
            files.sort_by_key(|file| Reverse(file.size));
        }
        if shell.has("r") {
            files.reverse();
        }
        for file in &files {
            if !shell.has("C") {
                let replicas = if file.is_folder { '-' } else { '1' };
                let (user, size) = (&shell.namespace.user, size_text(shell, file.size));
                write!(
                    out,
                    "{}   {replicas} {user} supergroup {size:>10} {} ",
                    mode_text(file),
                    time_text(file)
                )?;
            }
            writeln!(out, "{}", matches.show(file).replace(char::is_control, "?"))?;
        }
    }
    Ok(out.flush()?)
}

pub fn disk_usage(shell: &mut Shell<'_>, path: &str) -> Result<()> {
    let matches = shell.matches(path)?;
    let mut rows = Vec::new();
    for top in &matches.found {
        let items = if shell.has("s") { vec![top.clone()] } else { contents(top, shell.files, false)? };
        for item in &items {
            let total = contents(item, shell.files, true)?.iter().map(|file: &FileInfo| file.size).sum();
            rows.push((size_text(shell, total), matches.show(item)));
        }
    }
    let width = rows.iter().map(|(size, _)| size.len()).max().unwrap_or(0);
    // The second column is the space that all replicas take.
    Ok(rows
        .iter()
        .try_for_each(|(size, name)| writeln!(io::stdout(), "{size:width$}  {size:width$}  {name}"))?)
}

/// With `-h`, as in `512`, `2 K` and `1.5 M`.
fn size_text(shell: &Shell<'_>, size: u64) -> String {
    let power = size.checked_ilog(1024).unwrap_or(0);
    if !shell.has("h") || power == 0 {
        return size.to_string();
    }
    let unit = 1024u64.pow(power);
    let decimals = usize::from(!size.is_multiple_of(unit));
    format!("{:.decimals$} {}", size as f64 / unit as f64, char::from(b"KMGTPE"[power as usize - 1]))
}
