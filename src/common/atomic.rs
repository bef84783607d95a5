//! Replacing a file in one step, so that no reader sees half of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub const DRAFT_EXTENSION: &str = "safebox-new";

/// The next contents of a file, under a name that nobody reads. Dropping it removes them.
pub struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    /// The name is fixed, so that the next draft clears away what a crash left. The caller holds
    /// the lock that guards `target`.
    pub fn path_for(target: &Path) -> PathBuf {
        target.with_added_extension(DRAFT_EXTENSION)
    }

    /// An empty draft that only the user can read.
    pub fn new(target: &Path) -> io::Result<Self> {
        let path = Self::path_for(target);
        let (parent, name) =
            (path.parent().zip(path.file_name())).ok_or(io::ErrorKind::InvalidInput)?;
        let mut builder = tempfile::Builder::new();
        let file = builder.prefix(name).rand_bytes(0).make_in(parent, |path| {
            let create = || {
                File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path)
            };
            create().or_else(|error| {
                fs::remove_file(path)
                    .map_err(|_| error)
                    .and_then(|()| create())
            })
        })?;
        let target = target.to_owned();
        Ok(Self { file, target })
    }

    pub fn with(target: &Path, bytes: &[u8]) -> io::Result<Self> {
        let draft = Self::new(target)?;
        draft.file().write_all(bytes)?;
        Ok(draft)
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn synced(self) -> io::Result<Self> {
        self.file().sync_all().map(|()| self)
    }

    pub fn publish(self) -> io::Result<()> {
        Ok(self.file.persist(&self.target).map(drop)?)
    }
}
