//! Reading an overlay's upper directory.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::XattrFlags;

use crate::common::tree::{FileKind, Node, Tree, parents};

/// What a sync calls a file that it is about to put in place, beside that place.
pub const SYNC_DRAFT: &str = ".safebox-sync";
pub const OPAQUE: &str = "user.overlay.opaque";
const ORIGIN: &str = "user.overlay.origin";

/// A sync that is killed can leave a draft, or a file that it had set aside to delete.
pub fn is_left_by_sync(path: &Path) -> bool {
    path.ends_with(SYNC_DRAFT) || path.ends_with(Path::new(SYNC_DRAFT).with_extension("old"))
}

pub fn is_opaque(directory: impl AsFd) -> bool {
    let mut value = [0];
    rustix::fs::fgetxattr(directory, OPAQUE, &mut value[..]) == Ok(1) && value == *b"y"
}

/// Whether the kernel made this file or directory by copying one of the host's.
pub fn was_copied_up(upper: &Tree, path: &Path) -> bool {
    let has_origin = |file: OwnedFd| rustix::fs::fgetxattr(file, ORIGIN, &mut [0; 256][..]).is_ok();
    let directory = upper.directory(path).ok().flatten();
    (directory.or_else(|| Some(upper.file(path).ok()?.0.into()))).is_some_and(has_origin)
}

/// Without this mark the kernel lists a directory's whiteouts once the host's directory is gone.
pub fn mark_as_merged(directory: impl AsFd) -> io::Result<()> {
    match rustix::fs::fsetxattr(directory, ORIGIN, b"", XattrFlags::CREATE) {
        Err(rustix::io::Errno::EXIST) => Ok(()),
        other => Ok(other?),
    }
}

/// What a run finds at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Own(Node),
    Nothing,
    Host,
}

pub fn look_up(upper: &Tree, path: &Path) -> io::Result<Seen> {
    if let Some(node) = upper.node(path)? {
        return Ok(match node.kind {
            FileKind::Special => Seen::Nothing,
            _ => Seen::Own(node),
        });
    }
    for parent in parents(path) {
        let covers = match upper.directory(parent)? {
            Some(directory) => is_opaque(directory),
            None => upper.node(parent)?.is_some(),
        };
        if covers {
            return Ok(Seen::Nothing);
        }
    }
    Ok(Seen::Host)
}
