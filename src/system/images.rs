//! Where a project keeps its container images, containers and volumes.
//!
//! ```text
//! containers/PROJECT/N/    lock, and storage/ for one engine at a time
//! ```
//!
//! Subordinate ids own some of the files, so nothing else of safebox's can copy or remove them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::WaitOptions;
use rustix::thread::UnshareFlags;

use super::subordinate;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrLog, Result};
use crate::common::helper;
use crate::common::text::show;
use crate::overlay::{path_key, remove_tree};
use crate::sys;

/// A directory that no other engine has while `lock` is open.
pub struct Storage {
    pub path: PathBuf,
    _lock: File,
}

impl Storage {
    /// Runs of one project side by side each get one, with its own images.
    pub fn take(dirs: &Dirs, project: &Path) -> Result<Self> {
        let mut number = 0;
        loop {
            let place = root(dirs).join(path_key(project)).join(number.to_string());
            let path = place.join("storage");
            dirs::create_private(&path)?;
            if let Some(_lock) =
                lock(&place).with_context(|| format!("cannot lock {}", show(&place)))?
            {
                return Ok(Self { path, _lock });
            }
            number += 1;
        }
    }
}

/// The storage of every project.
pub fn each(dirs: &Dirs) -> Vec<PathBuf> {
    entries(&root(dirs))
        .flat_map(|project| stores_in(&project))
        .collect()
}

pub fn of(dirs: &Dirs, project: &Path) -> impl Iterator<Item = PathBuf> {
    stores_in(&root(dirs).join(path_key(project)))
}

fn stores_in(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(directory).filter(|place| place.join("storage").exists())
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dirs::entries(directory).map(|it| it.path())
}

/// Removes one of `each`, unless an engine has it. The process must be in the user's own namespace.
pub fn remove(place: &Path) -> Result<bool> {
    let remove = || {
        let Some(_lock) = lock(place)? else {
            return Ok(false);
        };
        let (null, storage) = (File::open("/dev/null")?, place.join("storage"));
        let streams = [std::os::fd::AsFd::as_fd(&null); 3];
        let remover = sys::process::reexec(
            helper::REMOVE_IMAGES,
            &[storage.as_ref()],
            streams,
            UnshareFlags::empty(),
        )?;
        rustix::process::waitpid(Some(remover), WaitOptions::empty())?;
        match storage.exists() {
            true => Err(io::Error::other(
                "subordinate ids that you no longer have may own some of it",
            )),
            false => {
                // Another run may be about to use either.
                let _ = fs::remove_file(place.join("lock")).and_then(|()| fs::remove_dir(place));
                let _ = place.parent().map(fs::remove_dir);
                Ok(true)
            }
        }
    };
    remove().with_context(|| format!("cannot remove {}", show(place)))
}

/// The helper's process.
pub fn remove_as_every_owner(storage: &Path) -> io::Result<()> {
    if subordinate::enter_namespace()
        .or_log("only your own files can be removed")
        .is_none()
    {
        sys::gain_owner_access()?;
    }
    remove_tree(storage)
}

fn lock(place: &Path) -> io::Result<Option<File>> {
    let lock = File::create(place.join("lock"))?;
    match lock.try_lock() {
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(lock))?),
    }
}

fn root(dirs: &Dirs) -> PathBuf {
    dirs.state.join("containers")
}
