//! Standard input, output and error, by number.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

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
