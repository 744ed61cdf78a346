//! Uploads, named by their content. A file's modification time is its last use.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use protocol::Digest;

pub struct Cache(PathBuf);

impl Cache {
    pub fn new(folder: PathBuf) -> Cache {
        Cache(folder)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.0.join(digest.to_string())
    }

    /// Counts as a use. Returns whether the upload is there.
    pub fn refresh(&self, digest: Digest) -> bool {
        File::open(self.path(digest)).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    /// `fill` writes the content. A name appears only once its content is on disk.
    pub fn store(&self, digest: Digest, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let draft = tempfile::NamedTempFile::new_in(&self.0)?;
        fill(draft.as_file())?;
        ensure!(Digest::of(draft.reopen()?)? == digest, "the file changed while it was sent; try again");
        draft.as_file().set_permissions(Permissions::from_mode(0o400))?;
        draft.as_file().sync_data()?;
        draft.persist(self.path(digest))?;
        Ok(())
    }

    /// For a plugin, which is only ever mapped. Side files are copied, because jobs may write to them.
    pub fn link(&self, digest: Digest, target: &Path) -> Result<()> {
        let source = self.path(digest);
        fs::hard_link(&source, target)
            .or_else(|_| fs::copy(&source, target).map(drop))
            .with_context(|| format!("cannot take {digest:.16} from the uploads"))
    }
}
