//! Writing into a box under a live run, through its overlay, so that watchers inside get events.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, UTIME_OMIT};
use rustix::io::Errno;

use super::git_processes::runs_git;
use super::mount::{Mount, Through, Watcher};
use super::writer::{BoxWriter, Refusal, Slot};
use crate::changes::copy::{Place, create_node, timestamps};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::overwrite::overwrite;
use crate::changes::replace::{LiveEntry, replace};
use crate::changes::side::Side;
use crate::changes::upper::Seen;
use crate::common::dir::Dir;
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Node, Time, if_present, innermost, now, split};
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
        let entry = OverlayEntry {
            records_dir: &self.records_dir,
            watch: RefCell::new(&mut self.watch),
            slot,
            parent,
        };
        let found = Node::at(&entry.parent, split(slot.path).1)?;
        // As if git had just written it.
        let mtime = if entry.is_git_data() { now() } else { mtime };
        Ok(replace(&entry, found, new, mtime).map(drop)?)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn is_in_use(&mut self, slot: Slot) -> bool {
        let probe = || -> Result<_, Refusal> {
            let parent = self.parent(slot)?.ok_or(Refusal::NotEmpty)?;
            Ok(lease(slot, &parent)?)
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
        Ok(slot.root.upper.add_whiteout(slot.path)?)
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
        Ok(require_unchanged(slot)?)
    }
}

impl LiveWriter<'_> {
    /// The mount that shows a slot, and the way from there to its directory.
    fn way_to(&self, slot: Slot) -> Result<(BorrowedFd<'_>, PathBuf), Errno> {
        let directory = slot.root.host.path.join(split(slot.path).0);
        let mounts = self.mounts.iter().map(|mount| (mount, &mount.host));
        let (mount, way) = innermost(mounts, &directory).ok_or(Errno::XDEV)?;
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
            _ => {
                let mode = host.map_or(0o755, |host| host.mode);
                create_node(&above, name, FileKind::Directory, mode)?;
                Ok(open_at(above, name, OFlags::DIRECTORY)?)
            }
        }
    }
}

struct OverlayEntry<'a, 'w> {
    records_dir: &'a Path,
    watch: RefCell<&'a mut Watcher<'w>>,
    slot: Slot<'a>,
    /// The slot's directory, opened through the overlay.
    parent: OwnedFd,
}

impl LiveEntry for OverlayEntry<'_, '_> {
    fn place(&self) -> Place<'_> {
        (self.parent.as_fd(), split(self.slot.path).1)
    }

    fn is_git_data(&self) -> bool {
        self.slot.root.is_git_data(self.slot.path)
    }

    fn require_unchanged(&self) -> io::Result<()> {
        require_unchanged(self.slot)
    }

    fn is_lower(&self) -> bool {
        self.slot.seen.own().is_none()
    }

    fn is_renamed_to(&self, name: &OsStr) -> io::Result<bool> {
        let Slot { root, path, seen } = self.slot;
        let moved = root.upper.node(&path.with_file_name(name))?.zip(seen.own());
        Ok(moved.is_some_and(|(moved, own)| moved.is_moved(&own)))
    }

    fn lease(&self) -> io::Result<Option<Lease>> {
        lease(self.slot, &self.parent).map(Some)
    }

    fn write_in_place(&self, new: &Side, mtime: Time) -> io::Result<Option<Node>> {
        let (slot, (parent, name)) = (self.slot, self.place());
        let stat = || rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
        if !self.is_lower() && stat().is_ok_and(|it| it.st_nlink > 1) {
            return Ok(None);
        }
        let bytes = new.snapshot(MERGED_SIZE).ok_or(Errno::AGAIN)?;
        let lease = lease(slot, &self.parent)?;
        if slot.seen == Seen::Host {
            require_hosts(slot, lease.file())?;
            // This has the kernel copy the file up.
            set_mtime(lease.file(), mtime)?;
        }
        let (own, node) = slot.root.upper.file(slot.path)?;
        let leased = Node::of(lease.file())?;
        if (node.ctime, node.mtime, node.size) != (leased.ctime, leased.mtime, leased.size) {
            return Err(Errno::AGAIN.into());
        }
        let path = slot.root.upper.path.join(slot.path);
        overwrite(self.records_dir, &path, &own, &bytes)?;
        if node.mode != new.mode {
            rustix::fs::fchmod(lease.file(), Mode::from_raw_mode(new.mode))?;
        }
        set_mtime(lease.file(), mtime)?;
        self.on_new_file(lease.file().as_fd());
        let file = lease.release();
        // Some watchers wait for a file to be closed after writing.
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open(link_to(&file), flags, Mode::empty()).or_log("watchers hear no close");
        // If the run has just renamed another file over it, the watch is on the wrong inode.
        match slot.root.upper.node(slot.path)? {
            Some(now) if now.inode == node.inode => Ok(Some(now)),
            _ => Err(Errno::AGAIN.into()),
        }
    }

    fn on_new_file(&self, file: BorrowedFd) {
        (self.watch.borrow_mut())(&absolute(self.slot), file);
    }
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
fn require_hosts(slot: Slot, shown: impl AsFd) -> io::Result<()> {
    let stamp = |node: Node| (node.size, node.mtime, node.ctime);
    match slot.root.host.node(slot.path)?.map(stamp) == Some(stamp(Node::of(shown)?)) {
        true => Ok(()),
        false => Err(Errno::AGAIN.into()),
    }
}

pub(super) fn require_unchanged(slot: Slot) -> io::Result<()> {
    match (slot.seen, slot.root.upper.look_up(slot.path)?) {
        (Seen::Own(then), Seen::Own(now)) if then.is_directory() && now.is_directory() => Ok(()),
        // Making its parents can change how an absent file is covered.
        (Seen::Nothing | Seen::Host, Seen::Nothing | Seen::Host)
            if slot.root.upper.node(slot.path)?.is_none() =>
        {
            Ok(())
        }
        (then, now) if then == now => Ok(()),
        _ => Err(Errno::AGAIN.into()),
    }
}

/// Has the file to itself, and knows that it is still what was seen.
fn lease(slot: Slot, parent: &OwnedFd) -> io::Result<Lease> {
    let (directory, flags) = (Dir::beneath(parent), OFlags::NOCTTY | OFlags::NOFOLLOW);
    let file = match (directory.on_one_mount()).open_unless_leased(split(slot.path).1, flags) {
        Err(Errno::NOENT | Errno::LOOP) => return Err(Errno::AGAIN.into()),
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
