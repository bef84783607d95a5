//! Changing a file's mode, owner, times, attributes or length: of the run's own files, and no other.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};

use super::scope::{Broker, Reply, descriptor, is_within, resolve};
use crate::isolation::broker_filter::legacy;
use crate::overlay::marks::is_overlay_attribute;
use crate::supervisor::calls::caller::Caller;
use crate::sys::link_to;

const LONGEST_ATTRIBUTE: u64 = 64 << 10;

/// How a call names its file. The numbers are of its arguments.
enum Named {
    Path,
    /// The same, but a symlink is not followed.
    Link,
    Descriptor,
    /// A directory and a path, and perhaps flags.
    At(Option<usize>),
}

pub fn change(broker: &Broker, caller: &Caller<'_>) -> Result<Reply> {
    let (number, arguments) = (caller.call.number, caller.call.arguments);
    let named = match number {
        legacy::LCHOWN | libc::SYS_lsetxattr | libc::SYS_lremovexattr => Named::Link,
        libc::SYS_fchmod | libc::SYS_fchown | libc::SYS_fsetxattr | libc::SYS_fremovexattr => {
            Named::Descriptor
        }
        libc::SYS_fchmodat | legacy::FUTIMESAT => Named::At(None),
        libc::SYS_fchownat => Named::At(Some(4)),
        libc::SYS_utimensat => Named::At(Some(3)),
        _ => Named::Path,
    };
    let rest = &arguments[if matches!(named, Named::At(_)) { 2 } else { 1 }..];
    let file = find(caller, &named)?;
    if !is_own(broker, caller, &file) {
        return Err(Errno::PERM);
    }
    // A magic link leads to the file itself, even if that is a symlink.
    let path = link_to(&file);
    match number {
        legacy::CHMOD | libc::SYS_fchmod | libc::SYS_fchmodat => match kind(&file)? {
            FileType::Symlink => Err(Errno::OPNOTSUPP),
            _ => rustix::fs::chmod(path, Mode::from_raw_mode(rest[0] as u32)),
        },
        legacy::CHOWN | legacy::LCHOWN | libc::SYS_fchown | libc::SYS_fchownat => {
            let [user, group] =
                [rest[0], rest[1]].map(|id| Some(id as u32).filter(|&id| id != u32::MAX));
            rustix::fs::chown(path, user.map(Uid::from_raw), group.map(Gid::from_raw))
        }
        legacy::UTIME | legacy::UTIMES | legacy::FUTIMESAT | libc::SYS_utimensat => {
            rustix::fs::utimensat(CWD, path, &times(caller, rest[0])?, AtFlags::empty())
        }
        libc::SYS_setxattr | libc::SYS_lsetxattr | libc::SYS_fsetxattr => {
            let mut value = vec![
                0;
                Some(rest[2])
                    .filter(|&it| it <= LONGEST_ATTRIBUTE)
                    .ok_or(Errno::TOOBIG)? as usize
            ];
            caller.read(rest[1], &mut value)?;
            let flags = XattrFlags::from_bits_retain(rest[3] as u32);
            rustix::fs::setxattr(path, attribute(caller, rest[0])?, &value, flags)
        }
        libc::SYS_removexattr | libc::SYS_lremovexattr | libc::SYS_fremovexattr => {
            rustix::fs::removexattr(path, attribute(caller, rest[0])?)
        }
        libc::SYS_truncate => match kind(&file)? {
            FileType::RegularFile => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                rustix::fs::ftruncate(rustix::fs::open(path, flags, Mode::empty())?, rest[0])
            }
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        },
        _ => Err(Errno::NOSYS),
    }?;
    Reply::DONE
}

fn find(caller: &Caller<'_>, named: &Named) -> Result<OwnedFd> {
    let arguments = caller.call.arguments;
    let (base, path, flags) = match *named {
        Named::Descriptor if (arguments[0] as i32) < 0 => return Err(Errno::BADF),
        Named::Descriptor => return descriptor(caller, arguments[0]),
        Named::Path => (libc::AT_FDCWD as u64, arguments[0], 0),
        Named::Link => (
            libc::AT_FDCWD as u64,
            arguments[0],
            libc::AT_SYMLINK_NOFOLLOW,
        ),
        Named::At(flags) => (
            arguments[0],
            arguments[1],
            flags.map_or(0, |at| arguments[at] as i32),
        ),
    };
    let sets_times = matches!(caller.call.number, libc::SYS_utimensat | legacy::FUTIMESAT);
    if path == 0 && sets_times && base as i32 >= 0 {
        return descriptor(caller, base);
    }
    match caller.string_at(path).ok_or(Errno::FAULT)? {
        path if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 => descriptor(caller, base),
        path => resolve(
            caller,
            base,
            path.as_ref(),
            flags & libc::AT_SYMLINK_NOFOLLOW == 0,
        ),
    }
}

/// Pipes, sockets and memfds are in no directory, and reach a run only as descriptors.
fn is_own(broker: &Broker, caller: &Caller<'_>, file: &OwnedFd) -> bool {
    let is_anonymous = || {
        let has_no_name = rustix::fs::fstat(file).is_ok_and(|stat| stat.st_nlink == 0);
        caller.path_of(file).is_some_and(|path| {
            let path = path.as_os_str().as_bytes();
            path.starts_with(b"pipe:")
                || path.starts_with(b"socket:")
                || (has_no_name && path.starts_with(b"/memfd:"))
        })
    };
    is_within(caller, file, &broker.scope.writable) || is_anonymous()
}

fn kind(file: &OwnedFd) -> Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode))
}

fn attribute(caller: &Caller<'_>, address: u64) -> Result<OsString> {
    match caller.string_at(address).ok_or(Errno::FAULT)? {
        // In the box, these would be orders to an overlay.
        name if is_overlay_attribute(name.as_bytes()) => Err(Errno::OPNOTSUPP),
        name => Ok(name),
    }
}

fn times(caller: &Caller<'_>, address: u64) -> Result<Timestamps> {
    let (number, mut bytes) = (caller.call.number, [0; 32]);
    let length = if number == legacy::UTIME { 16 } else { 32 };
    if address != 0 {
        caller.read(address, &mut bytes[..length])?;
    }
    let word = |at: usize| i64::from_ne_bytes(bytes.as_chunks().0[at]);
    let [last_access, last_modification] = [0, 1].map(|at| {
        let (tv_sec, tv_nsec) = match number {
            _ if address == 0 => (0, rustix::fs::UTIME_NOW),
            legacy::UTIME => (word(at), 0),
            libc::SYS_utimensat => (word(2 * at), word(2 * at + 1)),
            _ => (word(2 * at), word(2 * at + 1).saturating_mul(1000)),
        };
        Timespec { tv_sec, tv_nsec }
    });
    Ok(Timestamps {
        last_access,
        last_modification,
    })
}
