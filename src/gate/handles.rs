//! The open files and directories of a FUSE file system: the gate's, a mirror's or that of `open`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::sync::{Arc, Mutex};

use fuser::{FileHandle, FileType, INodeNo, ReplyDirectory};
use rustix::io::Errno;

use crate::common::sync::lock;

/// For an entry of a listing, where the number does not matter.
pub const ANY_INODE: INodeNo = INodeNo(u64::MAX);

/// `F` is what the file system keeps of an open file.
pub enum Handle<F> {
    File(Arc<F>),
    Directory(Vec<(OsString, FileType, INodeNo)>),
}

/// The last number that was given out, and those that are in use.
pub struct Handles<F>(Mutex<(u64, HashMap<u64, Handle<F>>)>);

impl<F> Handles<F> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn count(&self) -> usize {
        lock(&self.0).1.len()
    }

    pub fn keep(&self, handle: Handle<F>) -> FileHandle {
        let (last, handles) = &mut *lock(&self.0);
        *last += 1;
        handles.insert(*last, handle);
        FileHandle(*last)
    }

    pub fn file(&self, handle: FileHandle) -> io::Result<Arc<F>> {
        match lock(&self.0).1.get(&handle.0) {
            Some(Handle::File(file)) => Ok(file.clone()),
            Some(Handle::Directory(_)) => Err(Errno::ISDIR.into()),
            None => Err(Errno::BADF.into()),
        }
    }

    pub fn list(&self, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        if let Some(Handle::Directory(entries)) = lock(&self.0).1.get(&handle.0) {
            let mut rest = (1..).zip(entries).skip(offset as usize);
            let _is_full =
                rest.any(|(next, (name, kind, inode))| reply.add(*inode, next, *kind, name));
        }
        reply.ok();
    }

    pub fn close(&self, handle: FileHandle) {
        lock(&self.0).1.remove(&handle.0);
    }
}

/// Implements the operations on them, through the file system's `handles` and `read_at`. One that
/// is not `read_only` has a `write_at` too.
macro_rules! serve_handles {
    () => {
        serve_handles!(read_only);

        fn write(
            &self,
            _: &Request,
            _: INodeNo,
            handle: FileHandle,
            offset: u64,
            data: &[u8],
            _: fuser::WriteFlags,
            _: OpenFlags,
            _: Option<fuser::LockOwner>,
            reply: fuser::ReplyWrite,
        ) {
            match self.write_at(handle, data, offset) {
                Ok(()) => reply.written(data.len() as u32),
                Err(error) => reply.error(error.into()),
            }
        }
    };
    (read_only) => {
        fn readdir(
            &self,
            _: &Request,
            _: INodeNo,
            handle: FileHandle,
            offset: u64,
            reply: fuser::ReplyDirectory,
        ) {
            self.handles().list(handle, offset, reply);
        }

        fn read(
            &self,
            _: &Request,
            node: INodeNo,
            handle: FileHandle,
            offset: u64,
            size: u32,
            _: OpenFlags,
            _: Option<fuser::LockOwner>,
            reply: ReplyData,
        ) {
            let mut buffer = vec![0; size as usize];
            match self.read_at(node, handle, &mut buffer, offset) {
                Ok(length) => reply.data(&buffer[..length]),
                Err(error) => reply.error(error.into()),
            }
        }

        fn release(
            &self,
            request: &Request,
            node: INodeNo,
            handle: FileHandle,
            flags: OpenFlags,
            _: Option<fuser::LockOwner>,
            _: bool,
            reply: ReplyEmpty,
        ) {
            self.releasedir(request, node, handle, flags, reply);
        }

        fn releasedir(
            &self,
            _: &Request,
            _: INodeNo,
            handle: FileHandle,
            _: OpenFlags,
            reply: ReplyEmpty,
        ) {
            self.handles().close(handle);
            reply.ok();
        }
    };
}
pub(crate) use serve_handles;
