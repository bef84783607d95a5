//! Replacing one entry of a work copy under a live run, and never over a write that it is making.
//!
//! `WouldBlock` means that the run has the file open, or has changed it. Nothing has then changed.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, renameat_with, unlinkat};
use rustix::io::Errno;

use super::access::{editing, handle};
use crate::changes::copy::{create_node, timestamps};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::overwrite::overwrite_open;
use crate::changes::side::Side;
use crate::changes::upper::SYNC_DRAFT;
use crate::common::tree::{FileKind, Node, Time};
use crate::sys::{Lease, link_to};

pub struct Slot<'a> {
    pub parent: &'a OwnedFd,
    pub name: &'a OsStr,
    /// Where it is in the file system.
    pub path: &'a Path,
    /// What the index says is there.
    pub expected: Option<Node>,
    pub is_git_data: bool,
    pub records_dir: &'a Path,
}

impl Slot<'_> {
    /// Returns what is there afterwards. A directory goes only if it is empty.
    pub fn replace(&self, new: Option<&Side>, mtime: Time) -> io::Result<Option<Node>> {
        let is_file = |kind| kind == FileKind::File;
        let (old_kind, new_kind) = (self.expected.map(|it| it.kind), new.map(|it| it.kind));
        editing(self.parent, || match (old_kind, new) {
            _ if self.is_git_data && old_kind.into_iter().chain(new_kind).all(is_file) => {
                self.replace_as_git(new, mtime)
            }
            (Some(FileKind::Directory), Some(new)) if new.is_directory() => {
                let found =
                    handle(self.parent, self.name, OFlags::DIRECTORY)?.ok_or(Errno::AGAIN)?;
                rustix::fs::chmod(link_to(&found), Mode::from_raw_mode(new.mode))?;
                Node::of(found).map(Some)
            }
            (Some(FileKind::File), Some(new)) if is_file(new.kind) => {
                match self.write_in_place(new, mtime)? {
                    None => self.remove_and_create(Some(new), mtime),
                    written => Ok(written),
                }
            }
            _ => self.remove_and_create(new, mtime),
        })
    }

    /// A rename over the file would lose the write of a process that has just looked it up. `None`
    /// if it is large or cannot be written to, or has other names, which must not change.
    fn write_in_place(&self, new: &Side, mtime: Time) -> io::Result<Option<Node>> {
        if self.expected.map_or(0, |it| it.size).max(new.size) > MERGED_SIZE {
            return Ok(None);
        }
        let bytes = new.snapshot(MERGED_SIZE).ok_or(Errno::AGAIN)?;
        let lease = match self.lease(OFlags::RDWR) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        };
        let file = lease.file();
        if rustix::fs::fstat(file)?.st_nlink > 1 {
            return Ok(None);
        }
        overwrite_open(self.records_dir, self.path, file, &bytes)?;
        rustix::fs::fchmod(file, Mode::from_raw_mode(new.mode))?;
        rustix::fs::futimens(file, &timestamps(mtime))?;
        Node::of(file).map(Some)
    }

    fn remove_and_create(&self, new: Option<&Side>, mtime: Time) -> io::Result<Option<Node>> {
        let (parent, draft) = (self.parent, OsStr::new(SYNC_DRAFT));
        let file = new.filter(|new| !new.is_directory());
        let replace = || {
            // A full disk must fail before anything is removed.
            file.map_or(Ok(()), |new| new.create_at((parent.as_fd(), draft), mtime))?;
            self.remove()?;
            match new {
                Some(new) if new.is_directory() => {
                    create_node(parent, self.name, FileKind::Directory, new.mode)?;
                    Node::at(parent, self.name)
                }
                Some(_) => self.publish(draft, RenameFlags::NOREPLACE),
                None => Ok(None),
            }
        };
        let _ = unlinkat(parent, draft, AtFlags::empty());
        replace().inspect_err(|_| _ = unlinkat(parent, draft, AtFlags::empty()))
    }

    /// What the run may write once it has the name must not pass for this version.
    fn publish(&self, draft: &OsStr, flags: RenameFlags) -> io::Result<Option<Node>> {
        let made = Node::at(self.parent, draft)?;
        renameat_with(self.parent, draft, self.parent, self.name, flags)?;
        let moved = Node::at(self.parent, self.name)?;
        Ok((moved.filter(|moved| made.is_some_and(|made| made.is_moved(moved)))).or(made))
    }

    fn remove(&self) -> io::Result<()> {
        let (parent, name) = (self.parent, self.name);
        let Some(expected) = self.expected else {
            return self.require_unchanged();
        };
        if expected.is_directory() {
            return Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?);
        }
        let lease = match (expected.kind == FileKind::File).then(|| self.lease(OFlags::RDONLY)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            other => other.and_then(Result::ok),
        };
        self.require_unchanged()?;
        // A lease does not stop a rename, so what is about to be deleted is first looked at again.
        let aside = Path::new(SYNC_DRAFT).with_extension("old");
        rustix::fs::renameat(parent, name, parent, &aside)?;
        let is_expected = Node::at(parent, &aside)?.is_some_and(|it| it.is_moved(&expected));
        if is_expected && lease.is_none_or(|it| it.is_unchallenged()) {
            return Ok(unlinkat(parent, &aside, AtFlags::empty())?);
        }
        renameat_with(parent, &aside, parent, name, RenameFlags::NOREPLACE)?;
        Err(Errno::AGAIN.into())
    }

    /// Git changes a file only while it holds `NAME.lock`, which it then renames over it.
    fn replace_as_git(&self, new: Option<&Side>, mtime: Time) -> io::Result<Option<Node>> {
        let (parent, lock) = (
            self.parent,
            Path::new(self.name).with_added_extension("lock"),
        );
        let empty = Side::file(0o600, []);
        let locked = (new.unwrap_or(&empty)).create_at((parent.as_fd(), lock.as_ref()), mtime);
        if matches!(&locked, Err(error) if error.kind() == io::ErrorKind::AlreadyExists) {
            return Err(Errno::AGAIN.into());
        }
        let replaced = locked.and_then(|()| {
            self.require_unchanged()?;
            match (new, self.expected) {
                (Some(_), _) => self.publish(lock.as_ref(), RenameFlags::empty()),
                (None, Some(_)) => {
                    Ok(unlinkat(parent, self.name, AtFlags::empty()).map(|()| None)?)
                }
                (None, None) => Ok(None),
            }
        });
        if replaced.is_err() || new.is_none() {
            let _ = unlinkat(parent, &lock, AtFlags::empty());
        }
        replaced
    }

    /// Has the file to itself, and knows that it is still what the index says.
    fn lease(&self, access: OFlags) -> io::Result<Lease> {
        let found = handle(self.parent, self.name, OFlags::empty())?;
        let found = found.filter(|it| Node::of(it).ok() == self.expected);
        let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let link = link_to(found.as_ref().ok_or(Errno::AGAIN)?);
        let lease = Lease::exclusive(File::from(rustix::fs::open(link, flags, Mode::empty())?))?;
        self.require_unchanged().map(|()| lease)
    }

    fn require_unchanged(&self) -> io::Result<()> {
        match Node::at(self.parent, self.name)? == self.expected {
            true => Ok(()),
            false => Err(Errno::AGAIN.into()),
        }
    }
}
