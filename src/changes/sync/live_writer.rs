//! Writing into a box under a live run, through its overlay, so that watchers inside hear of it.
//!
//! A file is changed in place and under a lease: the kernel grants one only while nobody else has
//! the file open, and makes whoever opens it meanwhile wait. A rename over it would not do, since
//! a writer that had already looked the name up would write to a file that is gone.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, UTIME_OMIT, renameat_with};
use rustix::io::Errno;

use super::git_processes::runs_git;
use super::mount::{Mount, Through, Watcher};
use super::writer::{BoxWriter, Refusal, Slot};
use crate::changes::copy::{create_node, timestamps};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::overwrite::overwrite;
use crate::changes::side::Side;
use crate::changes::upper::{SYNC_DRAFT, Seen, look_up, mark_as_merged};
use crate::common::dir::Dir;
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Node, Time, if_present, now, split};
use crate::sys::{Lease, link_to};

pub(super) struct LiveWriter<'a> {
    pub mounts: &'a [Mount],
    pub records_dir: PathBuf,
    pub watch: Watcher<'a>,
}

impl BoxWriter for LiveWriter<'_> {
    fn write(&mut self, slot: Slot, new: Option<&Side>, mtime: Time) -> Result<(), Refusal> {
        let parent = match new {
            Some(_) => self.make_parent(slot)?,
            None => match self.parent(slot)? {
                Some(parent) => parent,
                None => return Ok(()),
            },
        };
        let name = split(slot.path).1;
        let found = Node::at(&parent, name)?;
        let is_file = |kind| kind == FileKind::File;
        let are_files =
            found.is_none_or(|it| is_file(it.kind)) && new.is_none_or(|it| is_file(it.kind));
        if are_files && slot.root.is_git_data(slot.path) {
            return replace_as_git(slot, &parent, new);
        }
        match (found, new) {
            (Some(found), Some(new)) if found.is_directory() && new.is_directory() => {
                let directory = open_at(&parent, name, OFlags::DIRECTORY)?;
                Ok(rustix::fs::fchmod(
                    directory,
                    Mode::from_raw_mode(new.mode),
                )?)
            }
            (Some(found), Some(new))
                if are_files
                    && found.size.max(new.size) <= MERGED_SIZE
                    && !has_other_names(slot, &parent) =>
            {
                self.write_in_place(slot, &parent, new, mtime)
            }
            // In one step, so that the run never finds the name missing.
            (Some(found), Some(new))
                if slot.seen == Seen::Host && [found.kind, new.kind] == [FileKind::Symlink; 2] =>
            {
                let draft = Draft::of(&parent, new, mtime)?;
                require_unchanged(slot)?;
                Ok(rustix::fs::renameat(
                    draft.parent,
                    SYNC_DRAFT,
                    &parent,
                    name,
                )?)
            }
            _ => {
                // A full store must fail before anything is removed.
                let file = new.filter(|new| !new.is_directory());
                let draft = file.map(|new| Draft::of(&parent, new, mtime)).transpose()?;
                match found {
                    Some(found) => remove(slot, &parent, found)?,
                    None => require_unchanged(slot)?,
                }
                match (draft, new) {
                    (Some(draft), _) => self.publish(slot, draft),
                    // A directory that was renamed into place would cover the host's.
                    (None, Some(new)) => make_directory(&parent, name, new.mode).map(drop),
                    (None, None) => Ok(()),
                }
            }
        }
    }

    fn is_live(&self) -> bool {
        true
    }

    fn is_in_use(&mut self, slot: Slot) -> bool {
        let probe = || -> Result<_, Refusal> {
            let parent = self.parent(slot)?.ok_or(Refusal::NotEmpty)?;
            lease(slot, &parent)
        };
        matches!(slot.seen, Seen::Own(own) if own.kind == FileKind::File)
            && !slot.root.is_git_data(slot.path)
            && matches!(probe(), Err(Refusal::InUse))
    }

    /// Git closes a lock file long before it gives it up, and libraries keep theirs open.
    fn may_hold_lock(&mut self, slot: Slot) -> bool {
        let probe = || -> io::Result<bool> {
            Lease::against_writers(slot.root.upper.file(slot.path)?.0)?;
            runs_git(self.way_to(slot)?.0)
        };
        probe().unwrap_or(true)
    }

    fn announce(&mut self, slot: Slot) {
        let Ok(Some(parent)) = self.parent(slot) else {
            return;
        };
        let name = split(slot.path).1;
        let announced = match open_at(&parent, name, OFlags::DIRECTORY) {
            Ok(directory) => set_mtime(directory, now()),
            // Unlike a file, an empty directory cannot have been written to by the time it goes.
            Err(Errno::NOENT) => rustix::fs::mkdirat(&parent, name, Mode::empty())
                .and_then(|()| rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR)),
            Err(_) => Ok(()),
        };
        announced.or_log("watchers in the run hear nothing of a change");
    }

    /// An overlay makes a whiteout only over something, so this one is put in the upper itself.
    /// The overlay must then be refreshed.
    fn cover_absence(&mut self, slot: Slot) -> Result<(), Refusal> {
        let Some(parent) = self.parent(slot)? else {
            let path = split(slot.path).0;
            return self.cover_absence(Slot { path, ..slot });
        };
        if slot.root.upper.parent(slot.path)?.is_none() {
            set_mtime(&parent, Node::of(&parent)?.mtime)?;
        }
        let (parent, name) = slot.root.upper.parent(slot.path)?.ok_or(Errno::NOENT)?;
        mark_as_merged(&parent)?;
        match create_node(parent, name, FileKind::Special, 0) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn watch(&mut self, slot: Slot) -> Result<(), Refusal> {
        let Some(parent) = self.parent(slot)? else {
            return Ok(());
        };
        let file = open_at(&parent, split(slot.path).1, OFlags::PATH)?;
        if slot.seen == Seen::Host {
            require_hosts(slot, &file)?;
        }
        (self.watch)(&absolute(slot), file.as_fd());
        require_unchanged(slot)
    }
}

impl LiveWriter<'_> {
    /// The mount that shows a slot, and the way from there to its directory.
    fn way_to(&self, slot: Slot) -> Result<(BorrowedFd<'_>, PathBuf), Errno> {
        let directory = slot.root.host.path.join(split(slot.path).0);
        let mounts = self.mounts.iter();
        let ways = mounts.filter_map(|it| Some((it, directory.strip_prefix(&it.host).ok()?)));
        let shortest = ways.min_by_key(|(_, way)| way.as_os_str().len());
        let (mount, way) = shortest.ok_or(Errno::XDEV)?;
        let Through::Overlay(mount) = &mount.through else {
            return Err(Errno::XDEV);
        };
        Ok((mount.as_fd(), Path::new(".").join(way)))
    }

    fn parent(&self, slot: Slot) -> io::Result<Option<OwnedFd>> {
        let (mount, way) = self.way_to(slot)?;
        if_present(open_at(mount, way.as_os_str(), OFlags::DIRECTORY))
    }

    fn make_parent(&self, slot: Slot) -> Result<OwnedFd, Refusal> {
        if let Some(parent) = self.parent(slot)? {
            return Ok(parent);
        }
        let (path, seen) = (split(slot.path).0, Seen::Nothing);
        if path.as_os_str().is_empty() {
            return Err(Errno::NOENT.into());
        }
        let above = self.make_parent(Slot { path, seen, ..slot })?;
        let host = slot.root.host.node(path)?.filter(Node::is_directory);
        let name = split(path).1;
        match Node::at(&above, name)? {
            // The box has a file or a symlink here.
            Some(found) if !found.is_directory() => Err(Refusal::NotEmpty),
            _ => make_directory(&above, name, host.map_or(0o755, |host| host.mode)),
        }
    }

    fn write_in_place(
        &mut self,
        slot: Slot,
        parent: &OwnedFd,
        new: &Side,
        mtime: Time,
    ) -> Result<(), Refusal> {
        let bytes = new.snapshot(MERGED_SIZE).ok_or(Refusal::InUse)?;
        let lease = lease(slot, parent)?;
        if slot.seen == Seen::Host {
            require_hosts(slot, lease.file())?;
            // This has the kernel copy the file up.
            set_mtime(lease.file(), mtime)?;
        }
        let (own, node) = slot.root.upper.file(slot.path)?;
        let leased = Node::of(lease.file())?;
        if (node.ctime, node.mtime, node.size) != (leased.ctime, leased.mtime, leased.size) {
            return Err(Refusal::InUse);
        }
        let path = slot.root.upper.path.join(slot.path);
        overwrite(&self.records_dir, &path, &own, &bytes)?;
        if node.mode != new.mode {
            rustix::fs::fchmod(lease.file(), Mode::from_raw_mode(new.mode))?;
        }
        set_mtime(lease.file(), mtime)?;
        (self.watch)(&absolute(slot), lease.file().as_fd());
        let file = lease.release();
        // Some watchers wait for a file to be closed after writing.
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let _ = rustix::fs::open(link_to(&file), flags, Mode::empty());
        // If the run has just renamed another file over it, the watch is on the wrong inode.
        match slot.root.upper.node(slot.path)? {
            Some(now) if now.inode == node.inode => Ok(()),
            _ => Err(Refusal::InUse),
        }
    }

    fn publish(&mut self, slot: Slot, draft: Draft) -> Result<(), Refusal> {
        let (name, flags) = (split(slot.path).1, RenameFlags::NOREPLACE);
        let file = open_at(draft.parent, SYNC_DRAFT.as_ref(), OFlags::PATH)?;
        renameat_with(draft.parent, SYNC_DRAFT, draft.parent, name, flags)?;
        if draft.kind == FileKind::File {
            (self.watch)(&absolute(slot), file.as_fd());
        }
        Ok(())
    }
}

/// A new file beside its place. Dropping it removes it, if it is still there.
struct Draft<'a> {
    parent: &'a OwnedFd,
    kind: FileKind,
}

impl<'a> Draft<'a> {
    fn of(parent: &'a OwnedFd, new: &Side, mtime: Time) -> io::Result<Self> {
        let draft = Self {
            parent,
            kind: new.kind,
        };
        draft.remove();
        new.create_at((parent.as_fd(), SYNC_DRAFT.as_ref()), mtime)?;
        Ok(draft)
    }

    fn remove(&self) {
        let _ = rustix::fs::unlinkat(self.parent, SYNC_DRAFT, AtFlags::empty());
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.remove();
    }
}

fn make_directory(parent: &OwnedFd, name: &OsStr, mode: u32) -> Result<OwnedFd, Refusal> {
    rustix::fs::mkdirat(parent, name, Mode::RWXU)?;
    let made = open_at(parent, name, OFlags::DIRECTORY)?;
    rustix::fs::fchmod(&made, Mode::from_raw_mode(mode))?;
    Ok(made)
}

/// A write in place would change the run's hard links too.
fn has_other_names(slot: Slot, parent: &OwnedFd) -> bool {
    let stat = || rustix::fs::statat(parent, split(slot.path).1, AtFlags::SYMLINK_NOFOLLOW);
    matches!(slot.seen, Seen::Own(_)) && stat().is_ok_and(|it| it.st_nlink > 1)
}

pub(super) fn absolute(slot: Slot) -> PathBuf {
    slot.root.host.path.join(slot.path)
}

/// Crossing a mount would lead out of the box, and a run chooses where its symlinks lead.
fn open_at(directory: impl AsFd, path: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    (Dir::beneath(&directory).on_one_mount()).open(path, flags | OFlags::NOFOLLOW)
}

/// Setting the mtime alone is what inotify reports as a modification.
fn set_mtime(file: impl AsFd, mtime: Time) -> Result<(), Errno> {
    let mut times = timestamps(mtime);
    times.last_access.tv_nsec = UTIME_OMIT;
    rustix::fs::futimens(file, &times)
}

/// An overlay goes on showing a replaced file while a run has it open. And if the host renames a
/// file that was copied up, it shows the copy under the new name for as long as that is in use.
fn require_hosts(slot: Slot, shown: impl AsFd) -> Result<(), Refusal> {
    let stamp = |node: Node| (node.size, node.mtime, node.ctime);
    match slot.root.host.node(slot.path)?.map(stamp) == Some(stamp(Node::of(shown)?)) {
        true => Ok(()),
        false => Err(Refusal::InUse),
    }
}

pub(super) fn require_unchanged(slot: Slot) -> Result<(), Refusal> {
    match (slot.seen, look_up(&slot.root.upper, slot.path)?) {
        (Seen::Own(then), Seen::Own(now)) if then.is_directory() && now.is_directory() => Ok(()),
        // Making its parents can change how an absent file is covered.
        (Seen::Nothing | Seen::Host, Seen::Nothing | Seen::Host)
            if slot.root.upper.node(slot.path)?.is_none() =>
        {
            Ok(())
        }
        (then, now) if then == now => Ok(()),
        _ => Err(Refusal::InUse),
    }
}

/// Has the file to itself, and knows that it is still what was seen.
fn lease(slot: Slot, parent: &OwnedFd) -> Result<Lease, Refusal> {
    let (directory, flags) = (Dir::beneath(parent), OFlags::NOCTTY | OFlags::NOFOLLOW);
    let file = match (directory.on_one_mount()).open_unless_leased(split(slot.path).1, flags) {
        Err(Errno::NOENT | Errno::LOOP) => return Err(Refusal::InUse),
        other => other?,
    };
    let lease = Lease::exclusive(file.into())?;
    require_unchanged(slot)?;
    if matches!(slot.seen, Seen::Own(_)) {
        // A mapping keeps open the upper's file, and not the overlay's.
        Lease::against_writers(slot.root.upper.file(slot.path)?.0)?;
    }
    Ok(lease)
}

fn remove(slot: Slot, parent: &OwnedFd, found: Node) -> Result<(), Refusal> {
    let name = split(slot.path).1;
    if found.is_directory() {
        return Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?);
    }
    let lease = match found.kind {
        FileKind::File => Some(lease(slot, parent)?),
        _ => require_unchanged(slot).map(|()| None)?,
    };
    let Seen::Own(own) = slot.seen else {
        return Ok(rustix::fs::unlinkat(parent, name, AtFlags::empty())?);
    };
    // A lease does not stop a rename, so what is about to be deleted is first looked at again.
    let aside = Path::new(SYNC_DRAFT).with_extension("old");
    rustix::fs::renameat(parent, name, parent, &aside)?;
    let moved = slot.root.upper.node(&slot.path.with_file_name(&aside))?;
    if moved.is_some_and(|it| it.is_moved(&own)) && lease.is_none_or(|it| it.is_unchallenged()) {
        return Ok(rustix::fs::unlinkat(parent, &aside, AtFlags::empty())?);
    }
    renameat_with(parent, &aside, parent, name, RenameFlags::NOREPLACE)?;
    Err(Refusal::InUse)
}

/// Git changes a file only while it holds `NAME.lock`, which it then renames over it.
fn replace_as_git(slot: Slot, parent: &OwnedFd, new: Option<&Side>) -> Result<(), Refusal> {
    let name = split(slot.path).1;
    let lock = Path::new(name).with_added_extension("lock");
    let empty = Side::file(0o600, []);
    let locked = new
        .unwrap_or(&empty)
        .create_at((parent.as_fd(), lock.as_ref()), now());
    if matches!(&locked, Err(error) if error.kind() == io::ErrorKind::AlreadyExists) {
        return Err(Refusal::InUse);
    }
    let replace = || {
        locked?;
        require_unchanged(slot)?;
        match new {
            Some(_) => rustix::fs::renameat(parent, &lock, parent, name)?,
            None => drop(if_present(rustix::fs::unlinkat(
                parent,
                name,
                AtFlags::empty(),
            ))?),
        }
        Ok(())
    };
    let replaced = replace();
    if replaced.is_err() || new.is_none() {
        rustix::fs::unlinkat(parent, &lock, AtFlags::empty()).or_log("a lock of git's stays");
    }
    replaced
}
