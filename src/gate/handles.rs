//! The FUSE operations on open files and directories, which the gate and `open` serve alike.

/// Implements them through the file system's `with_entries`, `read_at`, `write_at` and `close`.
macro_rules! serve_handles {
    () => {
        fn readdir(
            &self,
            _: &Request,
            _: INodeNo,
            handle: FileHandle,
            offset: u64,
            mut reply: fuser::ReplyDirectory,
        ) {
            self.with_entries(handle, |entries| {
                let mut rest = (1..).zip(entries).skip(offset as usize);
                let _is_full = rest
                    .any(|(next, (name, kind))| reply.add(INodeNo(u64::MAX), next, *kind, name));
            });
            reply.ok();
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
            self.close(handle);
            reply.ok();
        }
    };
}
pub(crate) use serve_handles;
