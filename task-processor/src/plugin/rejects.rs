//! Bad rows: they fail the job, unless it allows so many.

use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use plugin_api::bstr::ByteSlice;

use crate::input::Place;
use crate::job::Job;

const LOGGED: u64 = 10;

pub struct Rejects<'a> {
    job: &'a Job,
    allowed: u64,
    saved: Mutex<(u64, Option<File>)>,
}

impl<'a> Rejects<'a> {
    pub fn new(job: &'a Job, allowed: u64) -> Self {
        Rejects { job, allowed, saved: Mutex::default() }
    }

    /// The error does not name `place`; the caller's does.
    pub fn add(&self, place: &Place, row: &[u8], reason: &str) -> Result<()> {
        let (count, file) = &mut *self.saved.lock().unwrap();
        let shown = row[..row.len().min(100)].as_bstr();
        if *count == self.allowed {
            bail!(
                "{reason}, in {shown:?}. Fix the row, or allow more than {count} bad rows with -D input.max.bad.rows=N"
            );
        }
        *count += 1;
        if *count <= LOGGED {
            log::warn!("{place}: {reason}, in {shown:?}");
        }
        let path = self.job.workspace.rejects();
        let line = [
            format!("{}\t{}\t{reason}\t", place.file.path, place.offset).as_bytes(),
            &row.replace("\r", "\\r").replace("\n", "\\n"),
            b"\n",
        ]
        .concat();
        let file = match file {
            Some(file) => Ok(file),
            None => File::create(&path).map(|created| file.insert(created)),
        };
        file.and_then(|file| file.write_all(&line))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn report(&self) {
        let count = self.saved.lock().unwrap().0;
        if count > 0 {
            self.job.monitor.count("input.bad.rows", count);
        }
        warn_of_rejects(self.job, count);
    }
}

pub fn warn_of_rejects(job: &Job, count: u64) {
    if count > 0 {
        job.monitor.warn(format!(
            "{count} bad rows were left out; they are in {}",
            job.workspace.rejects().display()
        ));
    }
}
