//! Answering the kernel with a result.

use std::io;
use std::time::Duration;

use fuser::{
    FileAttr, FileHandle, FopenFlags, Generation, ReplyCreate, ReplyEmpty, ReplyEntry, ReplyOpen,
};

/// Nothing is cached: the host changes, and so do the grants.
pub const UNCACHED: &Duration = &Duration::ZERO;

/// Sends `$result`'s error, or calls `$success` with its value.
macro_rules! respond {
    ($reply:ident, $result:expr, $success:expr) => {{
        let result: io::Result<_> = $result;
        match result {
            Ok(value) => $success(value),
            Err(error) => $reply.error(error.into()),
        }
    }};
}
pub(crate) use respond;

pub fn send_entry(reply: ReplyEntry, entry: io::Result<FileAttr>) {
    respond!(reply, entry, |entry| reply.entry(
        UNCACHED,
        &entry,
        Generation(0)
    ));
}

pub fn send_handle(reply: ReplyOpen, handle: io::Result<FileHandle>) {
    respond!(reply, handle, |handle| reply
        .opened(handle, FopenFlags::empty()));
}

pub fn send_done(reply: ReplyEmpty, result: io::Result<()>) {
    respond!(reply, result, |()| reply.ok());
}

pub fn send_created(reply: ReplyCreate, created: io::Result<(FileAttr, FileHandle)>) {
    let flags = FopenFlags::empty();
    match created {
        Ok((entry, handle)) => reply.created(UNCACHED, &entry, Generation(0), handle, flags),
        Err(error) => reply.error(error.into()),
    }
}
