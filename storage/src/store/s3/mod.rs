//! S3 and its look-alikes. A folder is a prefix that some key has.

mod client;
mod upload;

use std::ffi::OsString;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use self::client::explain;
pub(crate) use self::upload::{Upload, UploadWriter};
use super::network::{RUNTIME, ReadAhead, as_text};
use super::{FileWriter, Store};
use crate::{Kind, Status};

#[derive(Clone)]
pub(crate) struct Bucket {
    root: String,
    client: AmazonS3,
}

/// Keeps an empty folder in being. Listings leave it out.
const FOLDER_MARKER: &str = ".mymr-folder";

impl Bucket {
    pub fn new(root: &str) -> Result<Bucket> {
        Ok(Bucket { root: root.to_owned(), client: client::connect(root.trim_start_matches("s3://"))? })
    }

    pub fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        call(self.client.put(&key(path)?, bytes.into())).map(drop)
    }

    pub fn get(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let key = key(path)?;
        call(if_found(async { Ok(self.client.get(&key).await?.bytes().await?.into()) }))
    }

    /// Removes single objects, up to 1,000 in a request.
    pub fn delete<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let keys = paths.into_iter().map(key).collect::<Result<Vec<_>>>()?;
        call(self.client.delete_stream(stream::iter(keys).map(Ok).boxed()).try_for_each(async |_| Ok(())))
    }

    fn is_folder(&self, key: &Key) -> Result<bool> {
        let prefix = if key.is_root() { String::new() } else { format!("{key}/") };
        let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        let page = call(self.client.list_paginated(Some(&prefix), options))?;
        Ok(key.is_root() || !page.result.objects.is_empty())
    }
}

impl Store for Bucket {
    fn root(&self) -> &str {
        &self.root
    }

    fn stat(&self, path: &Path) -> Result<Option<Status>> {
        let key = key(path)?;
        let head = if key.is_root() { Ok(None) } else { RUNTIME.block_on(if_found(self.client.head(&key))) };
        match head {
            // Some servers answer for a folder as for an empty object.
            Ok(Some(object)) if object.size > 0 => Ok(Some(status_of(&object))),
            Err(error) if !matches!(error, Error::PermissionDenied { .. }) => Err(explain(error)),
            // A refused HEAD has no body, so the listing's error is the one that names the cause.
            _ if self.is_folder(&key)? => Ok(Some(folder_status())),
            head => Ok(head.map_err(explain)?.as_ref().map(status_of)),
        }
    }

    fn list(&self, folder: &Path) -> Result<Vec<(OsString, Status)>> {
        let folder = key(folder)?;
        // The library follows the pages.
        let listing = call(self.client.list_with_delimiter(Some(&folder)))?;
        let files = listing.objects.iter().map(|object| (&object.location, status_of(object)));
        let folders = listing.common_prefixes.iter().map(|key| (key, folder_status()));
        let children =
            files.chain(folders).filter(|(key, _)| **key != folder && key.filename() != Some(FOLDER_MARKER));
        Ok(children.map(|(key, status)| (key.filename().unwrap_or_default().into(), status)).collect())
    }

    fn open(&self, path: &Path, status: &Status, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let (client, key) = (self.client.clone(), key(path)?);
        let if_match = Some(status.version.clone()).filter(|tag| !tag.is_empty());
        Ok(ReadAhead::boxed(status.size, range, move |range: Range<u64>| {
            let (client, key) = (client.clone(), key.clone());
            let options =
                GetOptions { if_match: if_match.clone(), range: Some(range.into()), ..Default::default() };
            async move { client.get_opts(&key, options).await.map_err(explain)?.bytes().await.map_err(explain) }
        }))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn FileWriter>> {
        Ok(Box::new(UploadWriter::new(self, path, None)))
    }

    fn create_whole(self: Arc<Self>, path: &Path) -> Result<Box<dyn FileWriter>> {
        self.create(path)
    }

    fn make_folders(&self, path: &Path) -> Result<()> {
        match self.stat(path)? {
            None => self.put(&path.join(FOLDER_MARKER), Vec::new()),
            Some(status) if status.kind == Kind::Folder => Ok(()),
            Some(_) => bail!("a file has that name"),
        }
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let key = key(path)?;
        let keys =
            self.client.list(Some(&key)).map_ok(|object| object.location).chain(stream::iter([Ok(key)]));
        call(self.client.delete_stream(keys.boxed()).try_for_each(async |_| Ok(())))
    }

    fn rename(&self, _from: &Path, _to: &Path) -> Result<()> {
        bail!("S3 cannot rename; copy the files and then remove them")
    }

    fn replace(&self, _new: &Path, _old: &Path) -> Result<bool> {
        Ok(false)
    }
}

fn key(path: &Path) -> Result<Key> {
    Ok(Key::parse(as_text(path)?)?)
}

fn call<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T> {
    RUNTIME.block_on(request).map_err(explain)
}

async fn if_found<T>(request: impl Future<Output = Result<T, Error>>) -> Result<Option<T>, Error> {
    match request.await {
        Err(Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}

fn status_of(object: &ObjectMeta) -> Status {
    Status {
        kind: Kind::File,
        size: object.size,
        modified: object.last_modified.into(),
        mode: 0o666,
        is_link: false,
        version: object.e_tag.clone().unwrap_or_default(),
    }
}

fn folder_status() -> Status {
    Status {
        kind: Kind::Folder,
        size: 0,
        modified: UNIX_EPOCH,
        mode: 0o777,
        is_link: false,
        version: String::new(),
    }
}
