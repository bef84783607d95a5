//! The two places where boxes are kept. Each is a flat directory with an entry for each box.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{BoxName, remove_tree};
use crate::common::dirs::{self, Dirs, StoreKind};
use crate::common::error::{Context, OrLog, Result};
use crate::common::helper;
use crate::common::text::show;

/// Marks a directory that is no box: one being built, or being deleted.
const LEFTOVER: &str = "leftover-";
const KEY_LENGTH: usize = 24;

#[derive(Clone, Debug)]
pub struct Store {
    pub kind: StoreKind,
    pub path: PathBuf,
    pub risk_notes: PathBuf,
    pub kept: PathBuf,
    pub contents: PathBuf,
    pub steps: PathBuf,
}

impl Store {
    pub fn of_kind(dirs: &Dirs, kind: StoreKind) -> Option<Self> {
        match kind {
            StoreKind::Memory => dirs.memory.clone().map(|path| Self {
                kind,
                path,
                risk_notes: notes_dir(dirs),
                kept: dirs.kept(),
                contents: dirs.contents(),
                steps: dirs.steps(),
            }),
            StoreKind::Disk => Some(Self::disk(dirs)),
        }
    }

    pub fn disk(dirs: &Dirs) -> Self {
        Self {
            kind: StoreKind::Disk,
            path: dirs.state.join("boxes"),
            risk_notes: notes_dir(dirs),
            kept: dirs.kept(),
            contents: dirs.contents(),
            steps: dirs.steps(),
        }
    }

    /// Memory comes first, since `save` moves a box from there while others wait for its lock.
    pub fn existing(dirs: &Dirs) -> Result<Vec<Self>> {
        let mut stores = Vec::new();
        for kind in [StoreKind::Memory, StoreKind::Disk] {
            if let Some(store) = Self::of_kind(dirs, kind)
                && dirs::exists_and_is_ours(&store.path)?
            {
                stores.push(store);
            }
        }
        Ok(stores)
    }

    pub fn create(&self) -> Result<()> {
        while !dirs::exists_and_is_ours(&self.path)? {
            dirs::create_private(&self.path)?;
        }
        Ok(())
    }

    pub fn place_of(&self, project: &Path, name: &BoxName) -> PathBuf {
        self.path.join(entry_name(project, name))
    }

    /// Boxes and leftovers, and nothing else that a user keeps in the same directory.
    pub fn entries(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let has_key = |name: &[u8]| {
            name.get(KEY_LENGTH) == Some(&b'-')
                && name[..KEY_LENGTH].iter().all(u8::is_ascii_hexdigit)
        };
        let entries = dirs::entries(&self.path);
        entries
            .filter(move |entry| {
                has_key(entry.file_name().as_encoded_bytes()) || is_leftover(&entry.path())
            })
            .map(|entry| entry.path())
    }

    /// A fresh name for a directory that `gc` removes once nobody has it locked.
    fn leftover_name(&self) -> PathBuf {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        let unique = format!("{}-{}-{}", std::process::id(), now.tv_sec, now.tv_nsec);
        self.path.join(format!("{LEFTOVER}{unique}"))
    }

    /// A new directory with such a name, and its lock.
    pub fn draft(&self) -> Result<(PathBuf, File)> {
        self.create()?;
        loop {
            let draft = self.leftover_name();
            dirs::create_private(&draft)?;
            let lock =
                lock_directory(&draft).with_context(|| format!("cannot lock {}", show(&draft)));
            // `gc` may have been quicker.
            if let Some(lock) = lock? {
                return Ok((draft, lock));
            }
        }
    }

    pub fn set_aside(&self, path: &Path) -> Result<PathBuf> {
        let leftover = self.leftover_name();
        fs::rename(path, &leftover).with_context(|| format!("cannot remove {}", show(path)))?;
        Ok(leftover)
    }

    /// Takes `path` out of use with one rename, and deletes it in the background.
    pub fn throw_away(&self, path: &Path) -> Result<()> {
        let leftover = self.set_aside(path)?;
        if helper::start_detached(helper::REMOVE, &[leftover.as_ref()])
            .or_log("deleting in the foreground")
            .is_none()
        {
            remove_tree(&leftover).or_log("a discarded box stays until `gc`");
        }
        Ok(())
    }
}

/// A directory that is out of use. Dropping this deletes it.
pub struct Leftover(pub(super) PathBuf);

impl Drop for Leftover {
    fn drop(&mut self) {
        remove_tree(&self.0).or_log("`gc` has a leftover to remove");
    }
}

/// The process that `throw_away` starts.
pub fn remove_leftover(path: &Path) -> io::Result<()> {
    let lock = is_leftover(path)
        .then(|| lock_directory(path))
        .transpose()?;
    lock.flatten().map_or(Ok(()), |_lock| remove_tree(path))
}

pub fn entry_name(project: &Path, name: &BoxName) -> String {
    format!("{}-{name}", key(project))
}

pub fn is_leftover(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(LEFTOVER.as_bytes()))
}

/// Stands for a path in a file name.
pub fn key(path: &Path) -> String {
    blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..KEY_LENGTH].to_owned()
}

/// Waits for the lock of the directory at `path`. `None` if there is none, or none any more.
pub fn lock_directory(path: &Path) -> io::Result<Option<File>> {
    loop {
        let directory = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        directory.lock()?;
        // Whoever held the lock may have renamed the directory away.
        let locked = rustix::fs::fstat(&directory)?;
        if rustix::fs::stat(path).is_ok_and(|now| now.st_ino == locked.st_ino) {
            return Ok(Some(directory));
        }
    }
}

pub(super) fn notes_dir(dirs: &Dirs) -> PathBuf {
    dirs.state.join("at-risk")
}
