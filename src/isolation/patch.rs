//! How a run's view of a host directory differs from it, and the overlay layers that make it so.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use crate::common::channel::{As, Bytes, RawPath, Same};
use crate::overlay::marks::create_whiteout;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Entry {
    File(#[serde(with = "As::<Bytes>")] Vec<u8>),
    Symlink(#[serde(with = "As::<RawPath>")] PathBuf),
    Directory,
}

/// Paths are relative to the directory.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Patch {
    #[serde(with = "As::<Vec<RawPath>>")]
    pub hidden: Vec<PathBuf>,
    /// These win over the host's, and may lie beneath what is hidden.
    #[serde(with = "As::<Vec<(RawPath, Same)>>")]
    pub added: Vec<(PathBuf, Entry)>,
}

impl Patch {
    pub fn hiding(hidden: Vec<PathBuf>) -> Self {
        let added = Vec::new();
        Self { hidden, added }
    }

    pub fn is_empty(&self) -> bool {
        self.hidden.is_empty() && self.added.is_empty()
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    pub fn add(&mut self, path: &Path, entry: Entry) {
        self.added.push((path.to_owned(), entry));
    }

    /// Takes in the patch of the subdirectory `within`.
    pub fn absorb(&mut self, within: &Path, inner: &Self) {
        self.hidden
            .extend(inner.hidden.iter().map(|path| within.join(path)));
        self.hidden.sort();
        self.hidden
            .dedup_by(|later, earlier| later.starts_with(earlier));
        for (path, entry) in &inner.added {
            self.add(&within.join(path), entry.clone());
        }
    }

    pub fn describe(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let hidden = self.hidden.iter().map(|path| ("hidden", path));
        hidden.chain(self.added.iter().map(|(path, _)| ("generated", path)))
    }

    /// Fills the empty directory `layer` with a whiteout for each hidden path.
    pub fn write_whiteouts(&self, layer: &Path, host: &Path) -> io::Result<()> {
        for path in &self.hidden {
            mirror_parents(layer, host, path)?;
            create_whiteout(CWD, &layer.join(path))?;
        }
        Ok(())
    }

    /// Writes what is added into `layer`.
    pub fn write_additions(&self, layer: &Path, host: &Path) -> io::Result<()> {
        for (path, entry) in &self.added {
            mirror_parents(layer, host, path)?;
            let place = layer.join(path);
            match entry {
                Entry::File(contents) => fs::write(place, contents)?,
                Entry::Symlink(target) => symlink(target, place)?,
                Entry::Directory => fs::create_dir_all(place)?,
            }
        }
        Ok(())
    }
}

/// A layer's directories stand in for the host's, so they take the host's modes.
fn mirror_parents(layer: &Path, host: &Path, path: &Path) -> io::Result<()> {
    let mut parent = PathBuf::new();
    for name in path.parent().into_iter().flatten() {
        parent.push(name);
        match fs::create_dir(layer.join(&parent)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            other => other?,
        }
        if let Some(mode) = directory_mode(&host.join(&parent)) {
            fs::set_permissions(layer.join(&parent), mode)?;
        }
    }
    Ok(())
}

pub fn directory_mode(path: &Path) -> Option<Permissions> {
    let metadata = path.symlink_metadata().ok()?;
    metadata.is_dir().then(|| metadata.permissions())
}
