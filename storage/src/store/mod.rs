//! The few operations that each kind of store provides. Paths are absolute within the store.

#[cfg(feature = "hdfs")]
mod hdfs;
mod local;
#[cfg(any(feature = "hdfs", feature = "s3"))]
mod network;
#[cfg(feature = "s3")]
pub(crate) mod s3;
mod writers;

use std::any::Any;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail};

pub(crate) use self::writers::{NamedWriter, on_finish};
use crate::Status;

pub trait FileWriter: Write + Send {
    /// The file is complete and durable only once this has succeeded.
    fn finish(self: Box<Self>) -> Result<()>;
}

pub(crate) trait Store: Any + Send + Sync {
    /// What comes before a path in a URL, such as `s3://bucket`. Empty for local files.
    fn root(&self) -> &str;

    fn stat(&self, path: &Path) -> Result<Option<Status>>;

    fn list(&self, folder: &Path) -> Result<Vec<(OsString, Status)>>;

    /// Reads from `range.start` and may go on past `range.end`. Fails with [`REPLACED`] unless the file
    /// is still the one that `status` describes.
    fn open(&self, path: &Path, status: &Status, range: Range<u64>) -> Result<Box<dyn Read + Send>>;

    fn create(&self, path: &Path) -> Result<Box<dyn FileWriter>>;

    /// Like `create`, but the file appears only when it is finished, and a dropped writer leaves nothing.
    fn create_whole(self: Arc<Self>, path: &Path) -> Result<Box<dyn FileWriter>>;

    fn make_folders(&self, path: &Path) -> Result<()>;

    /// Removes a whole tree. It is no error if nothing is there.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Atomic, and fails if `to` exists.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Puts `new` in the place of `old` in one atomic step, which may leave the old one at `new`.
    /// Returns false, having done nothing, if the store cannot.
    fn replace(&self, new: &Path, old: &Path) -> Result<bool>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, _folder: &Path) -> Result<()> {
        Ok(())
    }
}

pub(crate) const REPLACED: &str = "it was replaced or rewritten while it was being read; run this again";

pub(crate) fn local() -> Arc<dyn Store> {
    Arc::new(local::Local)
}

/// Each store is set up once and shared, with its connections.
pub(crate) fn remote(scheme: &str, authority: &str) -> Result<Arc<dyn Store>> {
    static STORES: Mutex<Vec<Arc<dyn Store>>> = Mutex::new(Vec::new());

    let scheme = match scheme {
        "s3" | "s3a" | "s3n" => "s3",
        "hdfs" => "hdfs",
        _ => bail!("{scheme}:// is not supported; use a local path, hdfs://, s3:// or s3a://"),
    };
    let root = match (scheme, authority) {
        ("s3", "") => bail!("an S3 URL needs a bucket, as in s3://BUCKET/PATH"),
        ("hdfs", "") => crate::default_fs()?.filter(|url| url.starts_with("hdfs://") && url.len() > 7).context(
            "an hdfs: URL needs a NameNode: write hdfs://HOST:PORT/PATH, or set HADOOP_CONF_DIR to a folder \
             whose core-site.xml sets fs.defaultFS",
        )?,
        _ => format!("{scheme}://{authority}"),
    };
    let root = root.trim_end_matches('/');

    let mut stores = STORES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(store) = stores.iter().find(|store| store.root() == root) {
        return Ok(store.clone());
    }
    let store = connect(scheme, root).with_context(|| format!("cannot use {root}"))?;
    stores.push(store.clone());
    Ok(store)
}

#[cfg_attr(not(any(feature = "hdfs", feature = "s3")), expect(unused_variables))]
fn connect(scheme: &str, root: &str) -> Result<Arc<dyn Store>> {
    match scheme {
        #[cfg(feature = "hdfs")]
        "hdfs" => Ok(Arc::new(hdfs::Hdfs::new(root)?)),
        #[cfg(feature = "s3")]
        "s3" => Ok(Arc::new(s3::Bucket::new(root)?)),
        _ => bail!(
            "this build has no {scheme} support; add it with: cargo build --release --features {scheme}"
        ),
    }
}

/// A hidden name that no other process will choose.
pub(crate) fn temporary_name() -> String {
    format!(".mymr-{:016x}", RandomState::new().hash_one(std::process::id()))
}
