//! What the gate shows, and when it lets a call through.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use fuser::{FileAttr, FileHandle, FileType, INodeNo};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use super::Authorizer;
use super::entries::is_dotfile;
use super::files::{attributes_of, blank_attributes};
use super::handles::{Handle, Handles};
use super::nodes::Nodes;
use crate::common::dir::Dir;
use crate::common::sync::lock;
use crate::isolation::{Granted, MountPlan, Source};
use crate::questions::{FileAccess, Outcome};

/// Each is a descriptor of the supervisor's.
const MOST_HANDLES: usize = 256;
const NOBODY: u32 = 65534;

pub struct Gate {
    authorizer: Arc<dyn Authorizer>,
    as_root: bool,
    /// Until the view is built, the kind of each path that it needs. Looking at the host instead
    /// could hang on a network mount that the run would never have touched.
    planned: Mutex<BTreeMap<PathBuf, FileType>>,
    pub(super) nodes: Mutex<Nodes>,
    pub(super) handles: Handles<File>,
}

/// How a call may go on.
pub(super) enum Pass {
    /// Its path was granted before it came.
    Through(Granted),
    /// It waited, and a mount now covers its path.
    JustGranted(Granted),
    /// It may read this one file.
    Once(File),
}

impl Pass {
    /// On ESTALE the kernel walks the path once more, and finds the new mount.
    pub fn or_walk_again(self) -> io::Result<Granted> {
        match self {
            Self::JustGranted(_) => Err(Errno::STALE.into()),
            other => other.mount(),
        }
    }

    pub fn mount(self) -> io::Result<Granted> {
        match self {
            Self::Through(granted) | Self::JustGranted(granted) => Ok(granted),
            Self::Once(_) => Err(Errno::ACCESS.into()),
        }
    }
}

impl Gate {
    pub fn new(authorizer: Arc<dyn Authorizer>, plan: &MountPlan, as_root: bool) -> Self {
        let mut planned = BTreeMap::new();
        for (path, source) in &plan.steps {
            if let Source::Gate { is_directory } = source {
                planned.extend(
                    path.ancestors()
                        .map(|above| (above.to_owned(), FileType::Directory)),
                );
                planned.extend((!is_directory).then(|| (path.clone(), FileType::RegularFile)));
            }
        }
        Self {
            authorizer,
            as_root,
            planned: Mutex::new(planned),
            nodes: Mutex::new(Nodes::new()),
            handles: Handles::new(),
        }
    }

    pub fn view_is_built(&self) {
        lock(&self.planned).clear();
    }

    pub(super) fn path(&self, node: INodeNo) -> io::Result<PathBuf> {
        lock(&self.nodes).path(node.0).ok_or(Errno::STALE.into())
    }

    pub(super) fn child(&self, parent: INodeNo, name: &OsStr) -> io::Result<PathBuf> {
        Ok(self.path(parent)?.join(name))
    }

    /// A handle that is good for metadata alone.
    pub(super) fn locate(&self, path: &Path) -> io::Result<File> {
        match self.authorizer.granted(path) {
            Some(granted) => granted.open(path, OFlags::PATH, Mode::empty()),
            None if self.may_offer(path) => open_on_host(path, OFlags::PATH),
            None => Err(Errno::NOENT.into()),
        }
    }

    /// Counts as a lookup.
    pub(super) fn entry(&self, path: &Path) -> io::Result<FileAttr> {
        let attributes = self.attributes(INodeNo(0), path)?;
        Ok(FileAttr {
            ino: INodeNo(lock(&self.nodes).look_up(path)),
            ..attributes
        })
    }

    pub(super) fn attributes(&self, node: INodeNo, path: &Path) -> io::Result<FileAttr> {
        if let Some(&kind) = lock(&self.planned).get(path) {
            return Ok(self.blank(node, kind));
        }
        self.describe(node, &self.locate(path)?.metadata()?)
    }

    pub(super) fn describe(&self, node: INodeNo, metadata: &Metadata) -> io::Result<FileAttr> {
        let found = attributes_of(node, metadata)?;
        let own = self.blank(node, found.kind);
        let inside = |id, outside, inside| if id == outside { inside } else { NOBODY };
        Ok(FileAttr {
            uid: inside(found.uid, geteuid().as_raw(), own.uid),
            gid: inside(found.gid, getegid().as_raw(), own.gid),
            ..found
        })
    }

    /// Calls `then`, now or after the answer, with whether `access` to `path` may go on.
    pub(super) fn pass(
        self: &Arc<Self>,
        pid: u32,
        path: io::Result<PathBuf>,
        access: FileAccess,
        then: impl FnOnce(&Arc<Self>, io::Result<(Pass, PathBuf)>) + Send + 'static,
    ) {
        let path = match path {
            Ok(path) => path,
            Err(error) => return then(self, Err(error)),
        };
        let sufficient = move |gate: &Self, path: &Path| {
            gate.authorizer
                .granted(access.needs(path))
                .filter(|granted| granted.writable || !access.writes())
        };
        if let Some(granted) = sufficient(self, &path) {
            return then(self, Ok((Pass::Through(granted), path)));
        }
        if !self.may_offer(&path) {
            return then(self, Err(Errno::ACCESS.into()));
        }
        let (gate, asked) = (self.clone(), path.clone());
        let waiter = move |outcome| {
            let pass = match outcome {
                Outcome::Once if access == FileAccess::Read => {
                    open_on_host(&path, OFlags::NONBLOCK).map(Pass::Once)
                }
                Outcome::Granted => sufficient(&gate, &path)
                    .map(Pass::JustGranted)
                    .ok_or(Errno::ACCESS.into()),
                _ => Err(Errno::ACCESS.into()),
            };
            then(&gate, pass.map(|pass| (pass, path)));
        };
        self.authorizer.ask(pid, asked, access, Box::new(waiter));
    }

    pub(super) fn keep(&self, handle: Handle<File>) -> io::Result<FileHandle> {
        match self.handles.count() < MOST_HANDLES {
            true => Ok(self.handles.keep(handle)),
            false => Err(Errno::NFILE.into()),
        }
    }

    /// The user's own, as the run knows the user: the kernel lets no other owner's be changed.
    fn blank(&self, ino: INodeNo, kind: FileType) -> FileAttr {
        let (uid, gid) = match self.as_root {
            true => (0, 0),
            false => (geteuid().as_raw(), getegid().as_raw()),
        };
        FileAttr {
            uid,
            gid,
            ..blank_attributes(ino, kind)
        }
    }

    fn may_offer(&self, path: &Path) -> bool {
        !path.file_name().is_some_and(is_dotfile) && self.authorizer.may_offer(path)
    }
}

fn open_on_host(path: &Path, flags: OFlags) -> io::Result<File> {
    Ok(Dir::HOST.open(path, flags | OFlags::NOFOLLOW)?.into())
}
