//! Letting a run rename a directory that exists on the host.
//!
//! An unprivileged overlay refuses that with EXDEV. So the directory is first rebuilt in the
//! upper, and the kernel then runs the call itself, with all of its own checks.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::{
    Access, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat, Statx, StatxAttributes, StatxFlags,
    Timespec, Timestamps, accessat, fstat, mkdirat, renameat, renameat_with, statat, unlinkat,
};
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySet;

use super::caller::{Caller, READING_MEMORY};
use super::replace::overwrite;
use crate::common::dir::Dir;
use crate::common::machine::OVERLAYFS;
use crate::isolation::privileges;
use crate::isolation::seccomp::RENAMES;
use crate::sys::seccomp::Verdict;

/// Each level holds two descriptors.
const DEEPEST: usize = 200;

/// One end of a rename.
struct End {
    parent: OwnedFd,
    name: CString,
}

/// With `performs_moves`, also carries out the moves between directories that the first version
/// of Landlock forbids the run.
pub fn assist(caller: &Caller<'_>, performs_moves: bool, replaces_files: bool) -> Option<Verdict> {
    let here = libc::AT_FDCWD as u64;
    let [from_base, from_path, to_base, to_path, flags, _] = match caller.call.arguments {
        all if caller.call.number == RENAMES[0] => all,
        [a, b, c, d, ..] if caller.call.number == RENAMES[1] => [a, b, c, d, 0, 0],
        [from, to, ..] => [here, from, here, to, 0, 0],
    };
    let flags = RenameFlags::from_bits(flags as u32)?;
    let is_exchange = flags.contains(RenameFlags::EXCHANGE);
    let from_path = PathBuf::from(caller.string_at(from_path)?);
    let to_path = || caller.string_at(to_path).map(PathBuf::from);
    // Nearly every call ends here, so it is worth as few system calls as can be.
    let is_file = |stat: Statx| !FileType::from_raw_mode(stat.stx_mode.into()).is_dir();
    let may_replace_a_mount = || {
        to_path().is_none_or(|path| match caller.glance_at(to_base, &path) {
            Ok(stat) => stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            Err(error) => error != Errno::NOENT,
        })
    };
    let needs_help = performs_moves
        || is_exchange
        || !caller.glance_at(from_base, &from_path).is_ok_and(is_file)
        || (replaces_files && may_replace_a_mount());
    if !needs_help {
        return None;
    }
    let from = End::find(caller, from_base, &from_path)?;
    let to = End::find(caller, to_base, &to_path()?)?;
    if !caller.is_waiting() {
        return None;
    }
    if replaces_files
        && flags.is_empty()
        && let Some(verdict) = overwrite(
            (&from.parent, &from.name),
            (&to.parent, &to.name),
            caller.proc,
        )
    {
        return Some(verdict);
    }
    let mut ends = vec![(&from, &to)];
    ends.extend(is_exchange.then_some((&to, &from)));
    for (moved, target) in ends {
        let repaired = match moved
            .is_directory()
            .then(|| could_succeed(moved, target, flags))
        {
            Some(Ok(true)) => rebuild(moved),
            other => other.transpose().map(drop),
        };
        // After any other failure the kernel gives its own error, or EXDEV, on which callers copy.
        if let Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::NOTEMPTY)) = repaired {
            return Some(Verdict::Fail(error));
        }
    }
    let is_move = || identity(&from.parent).ok() != identity(&to.parent).ok();
    (performs_moves && is_move()).then(|| {
        renameat_with(&from.parent, &from.name, &to.parent, &to.name, flags)
            .map_or_else(Verdict::Fail, |()| Verdict::Done)
    })
}

impl End {
    fn find(caller: &Caller<'_>, base: u64, path: &Path) -> Option<Self> {
        let name = CString::new(path.file_name()?.as_encoded_bytes()).ok()?;
        let parent = caller.open(base, path.parent()?)?;
        Some(Self { parent, name })
    }

    fn is_directory(&self) -> bool {
        statat(&self.parent, &self.name, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|stat| is_directory(&stat))
    }
}

/// Whether the overlay's refusal could be all that stands in the way.
fn could_succeed(moved: &End, target: &End, flags: RenameFlags) -> Result<bool> {
    let (mount, _) = identity(&moved.parent)?;
    if rustix::fs::fstatfs(&moved.parent)?.f_type as u32 != OVERLAYFS
        || identity(&target.parent)?.0 != mount
    {
        return Ok(false);
    }
    accessat(&target.parent, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
    let is_free = match statat(&target.parent, &target.name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(error) => error == Errno::NOENT && !flags.contains(RenameFlags::EXCHANGE),
        Ok(_) if flags.contains(RenameFlags::EXCHANGE) => true,
        Ok(_) if flags.contains(RenameFlags::NOREPLACE) => false,
        Ok(_) if identity_of(moved) == identity_of(target) => false,
        Ok(_) if names_in(&open_directory(&target.parent, &target.name)?)?.is_empty() => true,
        Ok(_) => return Err(Errno::NOTEMPTY),
    };
    let itself = identity_of(moved)?;
    let above_target = std::iter::successors(step(&target.parent, c".").ok(), |below| {
        step(below, c"..").ok()
    });
    let is_into_itself = above_target
        .take(DEEPEST)
        .any(|above| identity(above) == Ok(itself));
    Ok(is_free && !is_into_itself)
}

/// Moves the entries to a new directory, which then takes the old one's name.
fn rebuild(End { parent, name }: &End) -> Result<()> {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let draft = CString::new(format!(".safebox-renaming-{}{}", now.tv_sec, now.tv_nsec))
        .map_err(|_| Errno::INVAL)?;
    mkdirat(parent, &draft, Mode::RWXU)?;
    let rebuilt = match is_refused_by_overlay(parent, name, &draft) {
        Ok(true) => ignoring_modes(|| {
            let (old, new) = (
                open_directory(parent, name)?,
                open_directory(parent, &draft)?,
            );
            let is_moved = AtomicBool::new(false);
            let moved = std::thread::scope(|scope| {
                let copy = || copy_up_from_the_end(&old, &is_moved, DEEPEST);
                let _ = std::thread::Builder::new().spawn_scoped(scope, copy);
                let moved = move_directory(&old, &new, DEEPEST);
                is_moved.store(true, Relaxed);
                moved
            });
            moved
                .and_then(|()| renameat(parent, &draft, parent, name))
                .or_else(|error| move_entries(&new, &old, DEEPEST).and(Err(error)))
        }),
        other => other.map(drop),
    };
    let _ = unlinkat(parent, &draft, AtFlags::REMOVEDIR);
    rebuilt
}

/// A rename onto a directory that is not empty always fails, and the overlay objects first.
fn is_refused_by_overlay(parent: &OwnedFd, name: &CStr, empty: &CStr) -> Result<bool> {
    let filler = Path::new(as_os_str(empty)).join("filler");
    mkdirat(parent, &filler, Mode::RWXU)?;
    let is_refused = renameat(parent, name, parent, empty) == Err(Errno::XDEV);
    unlinkat(parent, &filler, AtFlags::REMOVEDIR)?;
    Ok(is_refused)
}

/// A directory can be renamed whatever the modes of those within it. The run owns them, and
/// could change their modes itself.
fn ignoring_modes(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (none, overriding) = (CapabilitySet::empty(), CapabilitySet::DAC_OVERRIDE);
    privileges::keep(READING_MEMORY | overriding, none).map_err(|_| Errno::PERM)?;
    let result = work();
    privileges::keep(READING_MEMORY, overriding).map_err(|_| Errno::PERM)?;
    result
}

/// A rename copies its file up under a lock of the whole overlay, and opening it for writing does
/// not. So a second thread does that for the files that the first will come to last.
fn copy_up_from_the_end(
    directory: &OwnedFd,
    is_moved: &AtomicBool,
    depth_left: usize,
) -> Result<()> {
    let entries = rustix::fs::Dir::read_from(directory)?.collect::<Result<Vec<_>>>()?;
    for entry in entries.iter().rev().take_while(|_| !is_moved.load(Relaxed)) {
        let name = entry.file_name();
        match entry.file_type() {
            FileType::Directory if depth_left > 0 && name != c"." && name != c".." => {
                copy_up_from_the_end(&open_directory(directory, name)?, is_moved, depth_left - 1)?;
            }
            FileType::RegularFile => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::NOFOLLOW;
                // The threads have met, or the rename will say what is wrong.
                Dir::beneath(directory).on_one_mount().open(name, flags)?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn move_directory(old: &OwnedFd, new: &OwnedFd, depth_left: usize) -> Result<()> {
    let stat = fstat(old)?;
    rustix::fs::fchmod(new, Mode::from_raw_mode(stat.st_mode))?;
    move_entries(old, new, depth_left)?;
    let time = |tv_sec, nanoseconds| Timespec {
        tv_sec,
        tv_nsec: nanoseconds as _,
    };
    let times = Timestamps {
        last_access: time(stat.st_atime, stat.st_atime_nsec),
        last_modification: time(stat.st_mtime, stat.st_mtime_nsec),
    };
    rustix::fs::futimens(new, &times)
}

/// Merges into directories that `to` has already, so that it can also undo a move cut short.
fn move_entries(from: &OwnedFd, to: &OwnedFd, depth_left: usize) -> Result<()> {
    let depth_left = depth_left.checked_sub(1).ok_or(Errno::LOOP)?;
    for name in names_in(from)? {
        match renameat_with(from, &name, to, &name, RenameFlags::NOREPLACE) {
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(Errno::XDEV) => mkdirat(to, &name, Mode::RWXU)?,
            Err(Errno::EXIST) => {}
            Err(error) => return Err(error),
        }
        move_directory(
            &open_directory(from, &name)?,
            &open_directory(to, &name)?,
            depth_left,
        )?;
        unlinkat(from, &name, AtFlags::REMOVEDIR)?;
    }
    Ok(())
}

fn names_in(directory: &OwnedFd) -> Result<Vec<CString>> {
    let names =
        rustix::fs::Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_owned()));
    names
        .filter(|name| {
            !name
                .as_deref()
                .is_ok_and(|name| name == c"." || name == c"..")
        })
        .collect()
}

fn open_directory(parent: &OwnedFd, name: &CStr) -> Result<OwnedFd> {
    Dir::beneath(parent)
        .on_one_mount()
        .open(name, OFlags::DIRECTORY)
}

fn step(from: &OwnedFd, name: &CStr) -> Result<OwnedFd> {
    Dir::around(from)
        .on_one_mount()
        .open(name, OFlags::PATH | OFlags::NOFOLLOW)
}

fn identity_of(end: &End) -> Result<(u64, u64)> {
    identity(step(&end.parent, &end.name)?)
}

/// The mount and the inode.
fn identity(file: impl AsFd) -> Result<(u64, u64)> {
    let stat = rustix::fs::statx(
        file,
        "",
        AtFlags::EMPTY_PATH,
        StatxFlags::MNT_ID | StatxFlags::INO,
    )?;
    Ok((stat.stx_mnt_id, stat.stx_ino))
}

fn is_directory(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_dir()
}

fn as_os_str(name: &CStr) -> &OsStr {
    std::os::unix::ffi::OsStrExt::from_bytes(name.to_bytes())
}
