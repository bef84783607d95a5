//! Replacing one entry under a live run, and never over a write that the run is making.
//!
//! A file is changed in place and under a lease: the kernel grants one only while nobody else has
//! the file open, and makes whoever opens it meanwhile wait. A rename over it would not do, since
//! a writer that had already looked the name up would write to a file that is gone.
//!
//! `WouldBlock` means that the run has the file open, or has changed it. Nothing has then changed.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, renameat_with, unlinkat};
use rustix::io::Errno;

use super::copy::{Place, create_node};
use super::limits::MERGED_SIZE;
use super::side::Side;
use crate::common::dir::Dir;
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Node, Time, if_present};
use crate::sys::{Lease, link_to};

/// A new file, beside the place that it is about to take.
const DRAFT: &str = ".safebox-sync";
/// A file that is about to be deleted.
const ASIDE: &str = ".safebox-sync.old";

/// Whether this is one of a sync's temporary names. A sync that is killed can leave them behind.
pub fn is_temporary(path: &Path) -> bool {
    path.ends_with(DRAFT) || path.ends_with(ASIDE)
}

/// A name that a live run can see, through an overlay or in a work copy.
pub trait LiveEntry {
    fn place(&self) -> Place<'_>;

    fn is_git_data(&self) -> bool;

    /// Fails unless the entry is what the caller decided on.
    fn require_unchanged(&self) -> io::Result<()>;

    /// Whether the entry is the host's, seen through an overlay. A rename would copy it.
    fn is_lower(&self) -> bool {
        false
    }

    /// Whether the entry, unchanged, is what now has this name in the same directory.
    fn is_renamed_to(&self, name: &OsStr) -> io::Result<bool>;

    /// Has the unchanged file to itself. `None` if it is unchanged and cannot be leased.
    fn lease(&self) -> io::Result<Option<Lease>>;

    /// `None` if the file must be replaced instead, as when it has other names.
    fn write_in_place(&self, new: &Side, mtime: Time) -> io::Result<Option<Node>>;

    /// Called with a new file once it has the name.
    fn on_new_file(&self, _file: BorrowedFd) {}
}

/// Puts `new` in place of `old`, and returns what is there afterwards. A directory goes only if it
/// is empty.
pub fn replace(
    entry: &impl LiveEntry,
    old: Option<Node>,
    new: Option<&Side>,
    mtime: Time,
) -> io::Result<Option<Node>> {
    let (parent, name) = entry.place();
    let kinds = [old.map(|it| it.kind), new.map(|it| it.kind)];
    let are_all = |kind| kinds.iter().flatten().all(|it| *it == kind);
    match (old, new) {
        _ if entry.is_git_data() && are_all(FileKind::File) => replace_as_git(entry, new, mtime),
        (Some(_), Some(new)) if are_all(FileKind::Directory) => {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW;
            let found = if_present(Dir::beneath(&parent).on_one_mount().open(name, flags))?;
            let found = found.ok_or(Errno::AGAIN)?;
            rustix::fs::chmod(link_to(&found), Mode::from_raw_mode(new.mode))?;
            Node::of(found).map(Some)
        }
        (Some(old), Some(new))
            if are_all(FileKind::File) && old.size.max(new.size) <= MERGED_SIZE =>
        {
            match entry.write_in_place(new, mtime)? {
                None => remove_and_create(entry, Some(old), Some(new), mtime),
                written => Ok(written),
            }
        }
        (Some(_), Some(new)) if are_all(FileKind::Symlink) => replace_symlink(entry, new, mtime),
        _ => remove_and_create(entry, old, new, mtime),
    }
}

/// Git changes a file only while it holds `NAME.lock`, which it then renames over it.
fn replace_as_git(
    entry: &impl LiveEntry,
    new: Option<&Side>,
    mtime: Time,
) -> io::Result<Option<Node>> {
    let (parent, name) = entry.place();
    let (lock, empty) = (
        Path::new(name).with_added_extension("lock"),
        Side::file(0o600, []),
    );
    let locked = (new.unwrap_or(&empty)).create_at((parent, lock.as_ref()), mtime);
    if matches!(&locked, Err(error) if error.kind() == io::ErrorKind::AlreadyExists) {
        return Err(Errno::AGAIN.into());
    }
    let replaced = locked.and_then(|()| {
        entry.require_unchanged()?;
        match new {
            Some(_) => publish(entry, lock.as_ref(), RenameFlags::empty()),
            None => if_present(unlinkat(parent, name, AtFlags::empty())).map(|_| None),
        }
    });
    if replaced.is_err() || new.is_none() {
        unlinkat(parent, &lock, AtFlags::empty()).or_log("cannot remove a lock file of git's");
    }
    replaced
}

/// In one step, so that the run never finds the name missing.
fn replace_symlink(entry: &impl LiveEntry, new: &Side, mtime: Time) -> io::Result<Option<Node>> {
    let (parent, name) = entry.place();
    let _draft = Draft::of(parent, new, mtime)?;
    entry.require_unchanged()?;
    if entry.is_lower() {
        return publish(entry, DRAFT.as_ref(), RenameFlags::empty());
    }
    let made = publish(entry, DRAFT.as_ref(), RenameFlags::EXCHANGE)?;
    if matches!(entry.is_renamed_to(DRAFT.as_ref()), Ok(true)) {
        return Ok(made);
    }
    renameat_with(parent, DRAFT, parent, name, RenameFlags::EXCHANGE)?;
    Err(Errno::AGAIN.into())
}

fn remove_and_create(
    entry: &impl LiveEntry,
    old: Option<Node>,
    new: Option<&Side>,
    mtime: Time,
) -> io::Result<Option<Node>> {
    let (parent, name) = entry.place();
    // A full store must fail before anything is removed.
    let file = new.filter(|new| !new.is_directory());
    let _draft = file.map(|new| Draft::of(parent, new, mtime)).transpose()?;
    match old {
        Some(old) => remove(entry, old.kind)?,
        None => entry.require_unchanged()?,
    }
    match new {
        None => Ok(None),
        // A directory that was renamed into an overlay would hide the host's.
        Some(new) if new.is_directory() => {
            create_node(parent, name, FileKind::Directory, new.mode)?;
            Node::at(parent, name)
        }
        Some(new) => {
            let file = Dir::beneath(&parent)
                .on_one_mount()
                .open(DRAFT, OFlags::PATH | OFlags::NOFOLLOW)?;
            let made = publish(entry, DRAFT.as_ref(), RenameFlags::NOREPLACE)?;
            if new.kind == FileKind::File {
                entry.on_new_file(file.as_fd());
            }
            Ok(made)
        }
    }
}

fn remove(entry: &impl LiveEntry, kind: FileKind) -> io::Result<()> {
    let (parent, name) = entry.place();
    let lease = match kind {
        FileKind::Directory => return Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?),
        FileKind::File => entry.lease()?,
        _ => entry.require_unchanged().map(|()| None)?,
    };
    if entry.is_lower() {
        return Ok(unlinkat(parent, name, AtFlags::empty())?);
    }
    // A lease does not stop a rename, so what is about to be deleted is first looked at again.
    rustix::fs::renameat(parent, name, parent, ASIDE)?;
    let is_expected = matches!(entry.is_renamed_to(ASIDE.as_ref()), Ok(true));
    if is_expected && lease.is_none_or(|it| it.has_no_waiting_writer()) {
        return Ok(unlinkat(parent, ASIDE, AtFlags::empty())?);
    }
    renameat_with(parent, ASIDE, parent, name, RenameFlags::NOREPLACE)?;
    Err(Errno::AGAIN.into())
}

/// What the run may write once the file has its name must not pass for this version.
fn publish(entry: &impl LiveEntry, draft: &OsStr, flags: RenameFlags) -> io::Result<Option<Node>> {
    let (parent, name) = entry.place();
    let made = Node::at(parent, draft)?;
    renameat_with(parent, draft, parent, name, flags)?;
    let moved = Node::at(parent, name)
        .or_log("cannot look at a new file")
        .flatten();
    Ok((moved.filter(|moved| made.is_some_and(|made| made.is_moved(moved)))).or(made))
}

/// Dropping it removes whatever has the draft's name in this directory.
struct Draft<'a>(BorrowedFd<'a>);

impl<'a> Draft<'a> {
    fn of(parent: BorrowedFd<'a>, new: &Side, mtime: Time) -> io::Result<Self> {
        let draft = Self(parent);
        draft.remove();
        new.create_at((parent, DRAFT.as_ref()), mtime)?;
        Ok(draft)
    }

    fn remove(&self) {
        if_present(unlinkat(self.0, DRAFT, AtFlags::empty())).or_log("cannot remove a draft");
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.remove();
    }
}
