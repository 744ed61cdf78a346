//! Multipart uploads. Their bytes stay invisible until they are completed, which another process may do.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};

use anyhow::Result;
use object_store::multipart::{MultipartStore, PartId};
use object_store::{Attribute, Attributes, GetOptions, ObjectStore};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::{Bucket, RUNTIME, call, explain, if_found, key};
use crate::FileWriter;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub path: PathBuf,
    id: String,
    /// Stored with the object, so that a completed upload can be told from an older object.
    token: String,
    part_tags: Vec<String>,
}

/// Sends parts in the background. Dropping it unfinished aborts the upload.
pub(crate) struct UploadWriter {
    bucket: Bucket,
    path: PathBuf,
    /// Begun only when it is needed, because a small file takes one PUT.
    upload: Option<Upload>,
    buffer: Vec<u8>,
    in_flight: VecDeque<JoinHandle<object_store::Result<PartId>>>,
}

const TOKEN: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("mymr-upload"));
const FIRST_PART_SIZE: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

impl Upload {
    pub fn begin(bucket: &Bucket, path: &Path) -> Result<Upload> {
        let token = crate::store::temporary_name();
        let attributes = Attributes::from_iter([(TOKEN, token.clone())]);
        let id = call(bucket.client.create_multipart_opts(&key(path)?, attributes.into()))?;
        Ok(Upload { path: path.to_owned(), id, token, part_tags: Vec::new() })
    }

    /// Makes the object appear, in the place of any old one. Idempotent.
    pub fn complete(&self, bucket: &Bucket) -> Result<()> {
        let parts = self.part_tags.iter().map(|tag| PartId { content_id: tag.clone() }).collect();
        match call(bucket.client.complete_multipart(&key(&self.path)?, &self.id, parts)) {
            Err(error) if !self.is_complete(bucket)? => Err(error),
            _ => Ok(()),
        }
    }

    pub fn is_complete(&self, bucket: &Bucket) -> Result<bool> {
        let options = GetOptions { head: true, ..Default::default() };
        let object = call(if_found(bucket.client.get_opts(&key(&self.path)?, options)))?;
        Ok(object
            .is_some_and(|object| object.attributes.get(&TOKEN).is_some_and(|token| **token == self.token)))
    }

    /// Does nothing to an upload that was completed or aborted.
    pub fn abort(&self, bucket: &Bucket) -> Result<()> {
        call(if_found(bucket.client.abort_multipart(&key(&self.path)?, &self.id))).map(drop)
    }
}

impl UploadWriter {
    pub fn new(bucket: &Bucket, path: &Path, upload: Option<Upload>) -> UploadWriter {
        UploadWriter {
            bucket: bucket.clone(),
            path: path.to_owned(),
            upload,
            buffer: Vec::new(),
            in_flight: VecDeque::new(),
        }
    }

    /// Sends what is left, and hands over an upload that only needs completing.
    pub fn into_upload(mut self) -> Result<Upload> {
        if !self.buffer.is_empty() || self.parts_sent() == 0 {
            self.send_part()?;
        }
        self.wait_until(0)?;
        Ok(self.upload.take().expect("sending a part begins the upload"))
    }

    fn parts_sent(&self) -> usize {
        self.upload.as_ref().map_or(0, |upload| upload.part_tags.len()) + self.in_flight.len()
    }

    /// An upload has at most 10,000 parts, so they grow.
    fn part_size(&self) -> usize {
        FIRST_PART_SIZE << (self.parts_sent() / 1000)
    }

    fn send_part(&mut self) -> Result<()> {
        self.wait_until(PARTS_IN_FLIGHT - 1)?;
        let index = self.parts_sent();
        let upload = match &self.upload {
            Some(upload) => upload,
            None => self.upload.insert(Upload::begin(&self.bucket, &self.path)?),
        };
        let (client, key, id) = (self.bucket.client.clone(), key(&self.path)?, upload.id.clone());
        let bytes = mem::take(&mut self.buffer);
        self.in_flight
            .push_back(RUNTIME.spawn(async move { client.put_part(&key, &id, index, bytes.into()).await }));
        Ok(())
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight.len() > in_flight
            && let (Some(request), Some(upload)) = (self.in_flight.pop_front(), &mut self.upload)
        {
            upload.part_tags.push(RUNTIME.block_on(request)?.map_err(explain)?.content_id);
        }
        Ok(())
    }
}

impl Write for UploadWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_size() {
            self.send_part().map_err(|error| io::Error::other(format!("{error:#}")))?;
        }
        let room = self.part_size() - self.buffer.len();
        self.buffer.reserve_exact(room);
        self.buffer.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileWriter for UploadWriter {
    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.upload.is_none() {
            return self.bucket.put(&self.path, mem::take(&mut self.buffer));
        }
        let bucket = self.bucket.clone();
        let upload = self.into_upload()?;
        upload.complete(&bucket).inspect_err(|_| drop(upload.abort(&bucket)))
    }
}

impl Drop for UploadWriter {
    fn drop(&mut self) {
        // A part that arrives after the abort would be kept, and billed.
        for request in self.in_flight.drain(..) {
            let _ = RUNTIME.block_on(request);
        }
        if let Some(Err(error)) = self.upload.as_ref().map(|upload| upload.abort(&self.bucket)) {
            log::warn!("cannot abort the upload of {}: {error:#}", self.path.display());
        }
    }
}
