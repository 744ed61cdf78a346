//! Commit on S3, which cannot rename. Each attempt uploads straight to its final key, but leaves the upload
//! open and so invisible. The commit completes the accepted uploads, which copies no data.
//!
//! ```text
//! .mymr-ID/ATTEMPT   an upload, noted when it begins and again when its bytes are all sent
//! .mymr-ID/plan      the accepted attempts; it exists for as long as attempts may begin
//! ```
//!
//! Completing many uploads is not atomic, so `_SUCCESS` is absent while it goes on, and a commit that was
//! cut short is carried through from the plan.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::{Attempt, Committer, Layout, OutputTicket, SUCCESS, refusal};
use crate::store::Store;
use crate::store::s3::{Bucket, Upload, UploadWriter};
use crate::{FileWriter, in_parallel};

pub(super) struct ByUploads<'a> {
    pub bucket: &'a Bucket,
    pub ticket: &'a OutputTicket,
}

const PLAN: &str = "plan";

impl Committer for ByUploads<'_> {
    fn prepare(&self) -> Result<()> {
        if let Some(old) = self.ticket.target.stat()? {
            // The old one would have to go first, and some servers then still refuse the name.
            let is_same_kind = old.is_folder() == (self.ticket.layout == Layout::Parts);
            ensure!(
                is_same_kind,
                "on S3, a file and a folder cannot replace each other; remove it first, or choose another output"
            );
        }
        // These try out both rights that the commit will need.
        self.bucket.delete([&*self.note(PLAN)])?;
        self.bucket.put(&self.note(PLAN), Vec::new())
    }

    fn create(&self, attempt: &Attempt) -> Result<Box<dyn FileWriter>> {
        let path = self.ticket.target.join(&attempt.part).path;
        let upload = Upload::begin(self.bucket, &path)?;
        let note = self.note(&attempt.id);
        put_note(self.bucket, &note, &upload)?;
        let writer = UploadWriter::new(self.bucket, &path, Some(upload));
        Ok(Box::new(OpenUpload { writer, bucket: self.bucket.clone(), note }))
    }

    fn seal(&self, attempts: &[Attempt]) -> Result<()> {
        self.bucket.put(&self.note(PLAN), serde_json::to_vec(attempts)?)
    }

    fn publish(&self, target_exists: bool) -> Result<()> {
        let target = &self.ticket.target;
        let attempts: Vec<Attempt> = self.read(PLAN)?;
        let success = target.path.join(SUCCESS);
        if target_exists && self.ticket.layout == Layout::Parts {
            let kept: HashSet<&str> = attempts.iter().map(|attempt| &*attempt.part).collect();
            let mut old = target.list()?;
            old.retain(|entry| refusal::is_job_output(entry) && !kept.contains(entry.location.name()));
            // `_SUCCESS` goes first, and alone.
            self.bucket.delete([&*success])?;
            self.bucket.delete(old.iter().map(|entry| &*entry.location.path))?;
        }
        in_parallel(&attempts, |attempt| self.read::<Upload>(&attempt.id)?.complete(self.bucket))?;
        if self.ticket.layout == Layout::Parts { self.bucket.put(&success, Vec::new()) } else { Ok(()) }
    }

    fn settle(&self) -> Result<bool> {
        let Err(error) = self.publish(true) else { return Ok(true) };
        log::warn!("cannot finish the commit of {}, so its parts are removed: {error:#}", self.ticket.target);
        in_parallel(&self.read::<Vec<Attempt>>(PLAN)?, |attempt| {
            let upload: Upload = self.read(&attempt.id)?;
            self.bucket.delete(upload.is_complete(self.bucket)?.then_some(&*upload.path))
        })?;
        Ok(false)
    }

    fn clean_up(&self) -> Result<()> {
        self.bucket.delete([&*self.note(PLAN)])?;
        in_parallel(&self.ticket.folder.list()?, |note| match self.bucket.get(&note.location.path)? {
            Some(text) => serde_json::from_slice::<Upload>(&text)?.abort(self.bucket),
            None => Ok(()),
        })?;
        self.ticket.folder.remove()
    }
}

impl ByUploads<'_> {
    fn note(&self, name: &str) -> PathBuf {
        self.ticket.folder.path.join(name)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let text = self.bucket.get(&self.note(name))?;
        Ok(serde_json::from_slice(
            &text.with_context(|| format!("{} was removed while the job ran", self.ticket.folder))?,
        )?)
    }
}

/// Either cleaning up sees the note, or this sees that cleaning up has begun and takes the upload back.
fn put_note(bucket: &Bucket, note: &Path, upload: &Upload) -> Result<()> {
    let noted = bucket
        .put(note, serde_json::to_vec(upload)?)
        .and_then(|()| bucket.stat(&note.with_file_name(PLAN))?.context("the job has ended"));
    noted.map(drop).inspect_err(|_| drop(upload.abort(bucket).and_then(|()| bucket.delete([note]))))
}

struct OpenUpload {
    writer: UploadWriter,
    bucket: Bucket,
    note: PathBuf,
}

impl Write for OpenUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileWriter for OpenUpload {
    fn finish(self: Box<Self>) -> Result<()> {
        put_note(&self.bucket, &self.note, &self.writer.into_upload()?)
    }
}
