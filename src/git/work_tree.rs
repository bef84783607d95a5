//! The repository that a directory on the host belongs to.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::layout::WORK_TREES;
use super::{Index, MAX_FILE, ObjectFormat, Objects, config_values};
use crate::common::dirs;
use crate::common::error::OrAbsent;
use crate::common::tree::read_up_to;

const MAX_TEXT: u64 = 1 << 20;

pub struct WorkTree {
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// What linked work trees share. Otherwise the same as `git_dir`.
    pub common_dir: PathBuf,
}

impl WorkTree {
    pub fn enclosing(directory: &Path) -> Option<Self> {
        directory.ancestors().find_map(Self::at)
    }

    pub fn at(top: &Path) -> Option<Self> {
        let mut git_dir = top.join(".git");
        if !fs::metadata(&git_dir).ok()?.is_dir() {
            let pointer = read(&git_dir, MAX_TEXT)?;
            git_dir = top.join(as_path(pointer.strip_prefix(b"gitdir:")?));
        }
        let common = read(&git_dir.join("commondir"), MAX_TEXT).unwrap_or_default();
        Some(Self {
            top: top.to_owned(),
            common_dir: git_dir.join(as_path(&common)),
            git_dir,
        })
    }

    pub fn object_format(&self) -> ObjectFormat {
        let config = read(&self.common_dir.join("config"), MAX_TEXT).unwrap_or_default();
        match config_values(&config, "extensions.objectformat").pop() {
            Some(name) if name == b"sha256" => ObjectFormat::Sha256,
            _ => ObjectFormat::Sha1,
        }
    }

    /// The index, with the files of a sparse one's directories among its entries.
    pub fn tracked_paths(&self) -> Option<Index> {
        let own = |name: &Path| read(&self.git_dir.join(name), MAX_FILE);
        let mut index = Index::parse(&own("index".as_ref())?, own)?;
        if index.is_sparse() {
            index.expand(&Objects::on_host(&self.common_dir));
        }
        Some(index)
    }

    /// The other work trees of the repository that it knows of, and that name it in turn.
    pub fn siblings(&self) -> Vec<Self> {
        let linked = dirs::entries(&self.common_dir.join(WORK_TREES)).filter_map(|record| {
            let pointer = record
                .path()
                .join(as_path(&read(&record.path().join("gitdir"), MAX_TEXT)?));
            let found = Self::at(&pointer.parent()?.canonicalize().ok()?)?;
            let is_its = found.git_dir.canonicalize().ok()? == record.path().canonicalize().ok()?;
            (is_its && found.top != self.top).then_some(found)
        });
        linked.collect()
    }
}

fn as_path(line: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(line.trim_ascii()))
}

/// A regular file of the host's. An earlier commit may have put a FIFO in its place.
pub fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).or_absent(path)?);
    let size = file.metadata().ok().filter(fs::Metadata::is_file)?.len();
    read_up_to(file, size, limit).or_absent(path)?
}
