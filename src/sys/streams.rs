//! Standard input, output and error, by number.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::fs::FileType;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};

pub fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [stdin(), stdout(), stderr()]
}

pub fn replace_streams(chosen: [bool; 3], with: &impl AsFd) -> io::Result<()> {
    let replacers = [dup2_stdin, dup2_stdout, dup2_stderr];
    for (replace, _) in replacers
        .into_iter()
        .zip(chosen)
        .filter(|&(_, is_chosen)| is_chosen)
    {
        replace(with)?;
    }
    Ok(())
}

pub fn is_piped(stream: impl AsFd) -> bool {
    let kind = rustix::fs::fstat(stream).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

/// A copy of a descriptor that the user passed by number. No program that safebox starts gets either.
pub fn copy_inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call only reads the table, and fails if the number is not open.
    let copy = super::checked(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    if number > 2 {
        // SAFETY: the flag has no effect in this process.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    // SAFETY: the copy is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy as RawFd) })
}
