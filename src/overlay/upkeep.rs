//! Measuring boxes, moving them to disk, and clearing what crashes leave.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::kept::PLACE;
use super::store::{self, Store};
use super::{StagedBox, remove_tree};
use crate::common::dirs::{Dirs, create_private};
use crate::common::error::{Context, OrLog, Result};
use crate::common::text::show;

const COPIED_FROM: &str = "copied-from";

pub struct Usage {
    pub bytes: u64,
    /// Seconds since the epoch.
    pub last_changed: u64,
}

impl StagedBox {
    /// Where to measure, once the box has been let go.
    pub fn meter(&self) -> impl FnOnce() -> Usage + use<> {
        let dir = self.dir().to_owned();
        move || {
            let entries = walkdir::WalkDir::new(dir).into_iter().flatten();
            let all = entries.filter_map(|entry| rustix::fs::lstat(entry.path()).ok());
            all.fold(
                Usage {
                    bytes: 0,
                    last_changed: 0,
                },
                |so_far, it| Usage {
                    bytes: so_far.bytes + it.st_blocks.max(0) as u64 * 512,
                    last_changed: so_far.last_changed.max(it.st_ctime.max(0) as u64),
                },
            )
        }
    }

    /// The copy takes its name only once it is whole and synced, and from then on it is the box.
    pub fn move_to_disk(
        self,
        dirs: &Dirs,
        copy_tree: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let disk = Store::disk(dirs);
        let (draft, lock) = disk.draft()?;
        let copy = || {
            let copy = draft.join("box");
            copy_tree(self.dir(), &copy)?;
            fs::write(copy.join(COPIED_FROM), self.stamp()?)?;
            rustix::fs::syncfs(&lock)?;
            fs::rename(copy, disk.place_of(self.project(), self.name()))?;
            File::open(&disk.path)?.sync_all()
        };
        let copied = copy().with_context(|| format!("cannot copy the box to {}", show(&disk.path)));
        remove_tree(&draft).or_log("half of a copied box stays until `gc`");
        copied.map_err(|error| {
            error.hint("it is still in memory; free some disk space, or commit it")
        })?;
        self.discard()
    }

    /// Gives an empty box the changes, records and caches of another of its project.
    pub fn copy_from(
        &mut self,
        source: &Self,
        copy_tree: impl Fn(&Path, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let replace = |from: &Path, to: &Path| {
            (remove_tree(to).and_then(|()| copy_tree(from, to)))
                .with_context(|| format!("cannot copy the box {}", source.name()))
        };
        // The deepest first, since a directory within a root does not become one.
        let mut roots: Vec<_> = source.roots().iter().collect();
        roots.sort_by_key(|root| std::cmp::Reverse(root.host.as_os_str().len()));
        for root in roots {
            let own = self.stage(&root.host, &root.hidden)?;
            replace(&root.upper, &own.upper)?;
        }
        for cache in source.filled_caches() {
            let own = self
                .dir()
                .join(cache.dir.strip_prefix(source.dir()).unwrap_or(&cache.dir));
            create_private(&own)?;
            replace(&cache.upper, &own.join("upper"))?;
            replace(&cache.dir.join(PLACE), &own.join(PLACE))?;
        }
        replace(&source.records_dir(), &self.records_dir())?;
        replace(
            &source.dir().join("granted.json"),
            &self.dir().join("granted.json"),
        )?;
        self.set_follows(source.follows())
    }

    /// Whether `store` holds this very box, as it is now, and not another of the same name.
    pub(super) fn has_copy_in(&self, store: &Store) -> bool {
        let origin = fs::read_to_string(
            store
                .place_of(self.project(), self.name())
                .join(COPIED_FROM),
        );
        origin.is_ok_and(|origin| self.stamp().is_ok_and(|stamp| stamp == origin))
    }

    /// Every run changes it, by being recorded.
    fn stamp(&self) -> io::Result<String> {
        let records = rustix::fs::stat(self.records_dir())?;
        Ok(format!(
            "{} {}.{}",
            records.st_ino, records.st_ctime, records.st_ctime_nsec
        ))
    }
}

/// Removes half-made and half-deleted boxes, and returns how many there were.
pub fn remove_leftovers(dirs: &Dirs) -> Result<usize> {
    let mut removed = 0;
    for store in Store::existing(dirs)? {
        for path in store.entries().filter(|path| store::is_leftover(path)) {
            let Some(_lock) = File::open(&path).ok().filter(|dir| dir.try_lock().is_ok()) else {
                continue;
            };
            remove_tree(&path).with_context(|| format!("cannot remove {}", show(&path)))?;
            removed += 1;
        }
    }
    Ok(removed)
}
