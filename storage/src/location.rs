//! A place in any store, and what is found there.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::guard::real_path;
use crate::store::{self, FileWriter, NamedWriter, Store};

/// An absolute local path, or a URL.
#[derive(Clone)]
pub struct Location {
    pub(crate) store: Arc<dyn Store>,
    /// Absolute within the store, with no `.` or `..`.
    pub(crate) path: PathBuf,
    /// The last part of `path`, kept as text because a local name need not be UTF-8.
    name: Box<str>,
}

/// Something that exists. A symlink is described by what it points to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub location: Location,
    pub status: Status,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub kind: Kind,
    pub size: u64,
    pub modified: SystemTime,
    /// Unix permission bits.
    pub mode: u32,
    pub is_link: bool,
    /// Changes when another file takes this one's place, but not when this one grows.
    pub(crate) version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    /// A named pipe, device or socket.
    Stream,
    BrokenLink,
    /// A link that leads out of a confined base. It can be listed, moved and removed, but is never followed.
    OutwardLink,
}

impl Location {
    /// The last part of the path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// As Hadoop writes it: `file:/data/a.txt` or `hdfs://host:8020/data/a.txt`.
    pub fn uri(&self) -> String {
        if self.is_remote() { self.to_string() } else { format!("file:{self}") }
    }

    /// `relative` starts here even if it begins with a slash.
    pub fn join(&self, relative: impl AsRef<Path>) -> Location {
        let mut path = self.path.clone();
        for component in relative.as_ref().components() {
            match component {
                Component::Normal(name) => path.push(name),
                Component::ParentDir => {
                    // As in the kernel, `..` leaves the folder that a link points to.
                    if !self.is_remote() {
                        path = real_path(&path).unwrap_or(path);
                    }
                    path.pop();
                }
                _ => {}
            }
        }
        self.with_path(path)
    }

    pub fn parent(&self) -> Option<Location> {
        Some(self.with_path(self.path.parent()?.to_owned()))
    }

    pub fn is_remote(&self) -> bool {
        !self.store.root().is_empty()
    }

    pub fn local_path(&self) -> Option<&Path> {
        (!self.is_remote()).then_some(&self.path)
    }

    /// Whether `other` is this place or lies under it.
    pub fn holds(&self, other: &Location) -> bool {
        other.path.starts_with(&self.path) && self.store.root() == other.store.root()
    }

    /// `None` if nothing is there.
    pub fn stat(&self) -> Result<Option<Entry>> {
        let status = self.store.stat(&self.path).with_context(|| format!("cannot look up {self}"))?;
        Ok(status.map(|status| Entry { location: self.clone(), status }))
    }

    /// Makes this folder and those above it.
    pub fn make_folders(&self) -> Result<()> {
        self.store.make_folders(&self.path).with_context(|| format!("cannot make the folder {self}"))
    }

    /// All that this folder holds, sorted by name.
    pub(crate) fn list(&self) -> Result<Vec<Entry>> {
        let mut children = self.store.list(&self.path).with_context(|| format!("cannot list {self}"))?;
        children.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(children
            .into_iter()
            .map(|(name, status)| Entry { location: self.with_path(self.path.join(name)), status })
            .collect())
    }

    /// Starts a file that appears, in the place of any old one, only when it is finished.
    pub fn create_whole(&self) -> Result<Box<dyn FileWriter>> {
        let real = self.real()?;
        let writer = real.store.create_whole(&real.path).with_context(|| format!("cannot create {self}"))?;
        Ok(Box::new(NamedWriter { writer, name: self.to_string() }))
    }

    /// Removes a file, a link or a whole folder, if it is there.
    pub(crate) fn remove(&self) -> Result<()> {
        self.store.remove(&self.path).with_context(|| format!("cannot remove {self}"))
    }

    /// The same place with symlinks resolved.
    pub(crate) fn real(&self) -> Result<Location> {
        self.local_path().map_or_else(|| Ok(self.clone()), |path| Ok(self.with_path(real_path(path)?)))
    }

    pub(crate) fn local(path: impl Into<PathBuf>) -> Location {
        Location::new(store::local(), path.into())
    }

    /// Splits a URL into the top folder of its store and the path in it. `None` for a plain path.
    pub(crate) fn split_url(text: &str) -> Result<Option<(Location, &str)>> {
        if let Some(path) = text.strip_prefix("file:").filter(|path| path.starts_with('/')) {
            let path = path.strip_prefix("//localhost").or(path.strip_prefix("//")).unwrap_or(path);
            ensure!(path.starts_with('/'), "{text} names a host; a local file is written file:///PATH");
            return Ok(Some((Location::local("/"), path)));
        }
        let is_scheme =
            |scheme: &str| !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let Some((scheme, rest)) = text.split_once(':') else { return Ok(None) };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if is_scheme(scheme) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None if scheme == "hdfs" && rest.starts_with('/') => ("", rest),
            _ => return Ok(None),
        };
        Ok(Some((Location::new(store::remote(scheme, authority)?, "/".into()), path)))
    }

    fn new(store: Arc<dyn Store>, path: PathBuf) -> Location {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        Location { store, path, name }
    }

    fn with_path(&self, path: PathBuf) -> Location {
        Location::new(self.store.clone(), path)
    }
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        self.status.kind == Kind::Folder
    }

    /// Jobs pass over such names as `_SUCCESS` and `.git`.
    pub fn is_hidden(&self) -> bool {
        self.location.name().starts_with(['_', '.'])
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Location) -> bool {
        // The cheapest test comes first, since a job's whole list of files is compared.
        self.name == other.name && self.path == other.path && self.store.root() == other.store.root()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.store.root())?;
        // `display` is ten times slower, which shows with many files.
        match self.path.to_str() {
            Some(path) => formatter.write_str(path),
            None => self.path.display().fmt(formatter),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Only for our own processes: a location that is read back has not passed `Storage`'s checks.
impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.store.root(), self.path.as_os_str().as_bytes()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Location {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Location, D::Error> {
        let (root, path) = <(String, Vec<u8>)>::deserialize(deserializer)?;
        let top =
            Location::split_url(&root).map_err(|error| serde::de::Error::custom(format!("{error:#}")))?;
        let store = top.map_or_else(store::local, |(top, _)| top.store);
        Ok(Location::new(store, OsStr::from_bytes(&path).into()))
    }
}
