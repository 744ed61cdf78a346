//! Finds what a typed path matches, and shows it under the name that the user would type.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use protocol::fs::{FileInfo, Scope};

use super::system::FileSystem;

/// Maps a path as typed to the one that storage knows.
pub type Locate<'a> = &'a dyn Fn(&str) -> Result<String>;

/// What a path or glob matches, which is never nothing.
pub struct Matches {
    pub found: Vec<FileInfo>,
    /// The start of the pattern that has no wildcards: as typed, and as storage calls it.
    typed_start: String,
    real_start: String,
}

impl Matches {
    pub fn of(typed: &str, files: &mut FileSystem, locate: Locate<'_>) -> Result<Matches> {
        let matches = Matches::if_any(typed, files, locate)?;
        ensure!(!matches.found.is_empty(), "`{typed}': No such file or directory");
        Ok(matches)
    }

    pub fn if_any(typed: &str, files: &mut FileSystem, locate: Locate<'_>) -> Result<Matches> {
        let found = files.find(&locate(typed)?, Scope::Matches)?;
        let (typed_start, start) = match typed.find(['*', '?', '[', '{', '\\']) {
            None => (typed, found.first().cloned()),
            Some(wildcard) => {
                let folder = &typed[..typed[..wildcard].rfind('/').map_or(0, |slash| slash + 1)];
                (folder, files.stat(&locate(if folder.is_empty() { "." } else { folder })?)?)
            }
        };
        let real_start = start.map(|start| start.path.trim_end_matches('/').to_owned()).unwrap_or_default();
        Ok(Matches { found, typed_start: typed_start.to_owned(), real_start })
    }

    /// The name of a match, or of something under one, in the form that was typed.
    pub fn show(&self, file: &FileInfo) -> String {
        match file.path.strip_prefix(&self.real_start).map(|below| below.trim_start_matches('/')) {
            None => file.path.clone(),
            Some("") => self.typed_start.clone(),
            Some(below) if matches!(&*self.typed_start, "" | ".") => below.to_owned(),
            Some(below) => {
                format!("{}/{below}", self.typed_start.strip_suffix('/').unwrap_or(&self.typed_start))
            }
        }
    }
}

/// All that several patterns match, in their order.
pub fn all_matches(typed: &[String], files: &mut FileSystem, locate: Locate<'_>) -> Result<Vec<FileInfo>> {
    let mut found = Vec::new();
    for pattern in typed {
        found.extend(Matches::of(pattern, files, locate)?.found);
    }
    Ok(found)
}

/// What `ls` shows for one match: a file itself, or what a folder holds.
pub fn contents(top: &FileInfo, files: &mut FileSystem, recursive: bool) -> Result<Vec<FileInfo>> {
    match (top.is_folder, recursive) {
        (false, _) => Ok(vec![top.clone()]),
        (true, false) => files.find(&top.path, Scope::Children),
        (true, true) => Ok(files.find(&top.path, Scope::Tree)?.into_iter().skip(1).collect()),
    }
}

/// As in `drwxr-xr-x`.
pub fn mode_text(file: &FileInfo) -> String {
    let bits = "rwxrwxrwx"
        .chars()
        .zip((0..9).rev())
        .map(|(letter, bit)| if file.mode >> bit & 1 == 1 { letter } else { '-' });
    std::iter::once(if file.is_folder { 'd' } else { '-' }).chain(bits).collect()
}

pub fn time_text(file: &FileInfo) -> String {
    let time = Timestamp::from_second(file.modified as i64).unwrap_or_default();
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M").to_string()
}
