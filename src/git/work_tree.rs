//! The repository that a directory on the host belongs to.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::{ObjectFormat, TrackedPaths, config_values};
use crate::common::tree::read_up_to;

const MAX_TEXT: u64 = 1 << 20;
const MAX_INDEX: u64 = 128 << 20;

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
        match last_value([self.common_dir.join("config")], "extensions.objectformat") {
            Some(name) if name == b"sha256" => ObjectFormat::Sha256,
            _ => ObjectFormat::Sha1,
        }
    }

    pub fn tracked_paths(&self) -> Option<TrackedPaths> {
        TrackedPaths::of(&read(&self.git_dir.join("index"), MAX_INDEX)?)
    }

    /// The files that configure this repository, the weakest first.
    pub fn config_files(&self) -> [PathBuf; 5] {
        [
            "/etc/gitconfig".into(),
            user_dir().join("config"),
            env::home_dir().unwrap_or_default().join(".gitconfig"),
            self.common_dir.join("config"),
            self.git_dir.join("config.worktree"),
        ]
    }

    /// The user's ignore rules, then the repository's, then those of its top directory.
    pub fn ignore_rules(&self) -> Vec<u8> {
        let home = env::home_dir().unwrap_or_default();
        let global = match last_value(self.config_files(), "core.excludesfile") {
            Some(name) => match name.strip_prefix(b"~/") {
                Some(rest) => home.join(as_path(rest)),
                None => self.top.join(as_path(&name)),
            },
            None => user_dir().join("ignore"),
        };
        [
            global,
            self.common_dir.join("info/exclude"),
            self.top.join(".gitignore"),
        ]
        .map(|path| read(&path, MAX_TEXT).unwrap_or_default())
        .join(&b'\n')
    }
}

fn user_dir() -> PathBuf {
    let chosen = env::var_os("XDG_CONFIG_HOME").filter(|directory| !directory.is_empty());
    let default = || env::home_dir().unwrap_or_default().join(".config");
    chosen.map_or_else(default, PathBuf::from).join("git")
}

fn last_value<const N: usize>(files: [PathBuf; N], key: &str) -> Option<Vec<u8>> {
    (files.iter().rev()).find_map(|file| config_values(&read(file, MAX_TEXT)?, key).pop())
}

fn as_path(line: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(line.trim_ascii()))
}

/// A regular file of the host's. An earlier commit may have put a FIFO in its place.
pub fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let size = file.metadata().ok().filter(fs::Metadata::is_file)?.len();
    read_up_to(file, size, limit).ok()?
}
