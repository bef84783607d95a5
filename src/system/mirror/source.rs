//! What a mirror shows of the host.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, FileType, FsWord, OFlags, Statx, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::common::channel::{As, RawPath};
use crate::common::dir::Dir;
use crate::sys::link_to;

/// What these hold depends on who reads them, and the reader would be on the host: proc, sysfs,
/// both cgroups, devpts, debugfs, tracefs, securityfs, bpf, nsfs and mqueue.
const KERNEL_FILE_SYSTEMS: [u32; 11] = [
    0x9fa0,
    0x6265_6572,
    0x0027_e0eb,
    0x6367_7270,
    0x1cd1,
    0x6462_6720,
    0x7472_6163,
    0x7363_6673,
    0xcafe_4a11,
    0x6e73_6673,
    0x1980_0202,
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    #[serde(with = "As::<RawPath>")]
    pub root: PathBuf,
    /// If there are any, all else is absent but the way to these. They are relative to `root`.
    #[serde(with = "As::<Vec<RawPath>>")]
    pub only: Vec<PathBuf>,
    /// Host paths that are absent wherever a mount beneath `root` shows them a second time.
    #[serde(with = "As::<Vec<RawPath>>")]
    pub withheld: Vec<PathBuf>,
    /// Whether a file that the user cannot read is absent, and such a directory empty, so that a
    /// program can make its own in that place.
    pub omits_unreadable: bool,
}

/// A device and an inode.
type FileId = (u32, u32, u64);

pub struct Source {
    scope: Scope,
    root: OwnedFd,
    root_mount: u64,
    withheld: Vec<FileId>,
}

impl Source {
    pub fn open(scope: Scope) -> io::Result<Self> {
        let root = Dir::HOST.open(&scope.root, OFlags::PATH | OFlags::DIRECTORY)?;
        let identify = |path: &PathBuf| {
            let file = Dir::HOST.open(path, OFlags::PATH | OFlags::NOFOLLOW).ok()?;
            Some(id_of(&status_of(&file).ok()?))
        };
        Ok(Self {
            root_mount: status_of(&root)?.stx_mnt_id,
            withheld: scope.withheld.iter().filter_map(identify).collect(),
            root,
            scope,
        })
    }

    pub fn status(&self, path: &Path) -> io::Result<Statx> {
        self.find(path).map(|(_, status)| status)
    }

    pub fn link_target(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (link, _) = self.find(path)?;
        Ok(rustix::fs::readlinkat(link, "", Vec::new())?.into_bytes())
    }

    pub fn file(&self, path: &Path) -> io::Result<(File, Statx)> {
        match self.find(path)? {
            (file, status) if kind_of(&status).is_file() => {
                Ok((File::open(link_to(&file))?, status))
            }
            _ => Err(Errno::STALE.into()),
        }
    }

    pub fn entries(&self, path: &Path) -> io::Result<Vec<(OsString, Statx)>> {
        let (directory, _) = self.find(path)?;
        let entries = match std::fs::read_dir(link_to(&directory)) {
            Err(error) if self.omits(&error) => return Ok(Vec::new()),
            other => other?,
        };
        let mut shown = Vec::new();
        for entry in entries {
            let name = entry?.file_name();
            // The user may be allowed to list a directory, and not to look into it.
            match self.status(&path.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                status => shown.push((name, status?)),
            }
        }
        Ok(shown)
    }

    pub fn space(&self) -> io::Result<rustix::fs::StatVfs> {
        Ok(rustix::fs::fstatvfs(&self.root)?)
    }

    fn find(&self, path: &Path) -> io::Result<(OwnedFd, Statx)> {
        let only = &self.scope.only;
        let leads_there = |shown: &PathBuf| shown.starts_with(path) || path.starts_with(shown);
        if !only.is_empty() && !only.iter().any(leads_there) {
            return Err(Errno::NOENT.into());
        }
        let flags = OFlags::PATH | OFlags::NOFOLLOW;
        let found = match Dir::beneath(&self.root).open(&Path::new(".").join(path), flags) {
            Err(error) if self.omits(&error.into()) => Err(Errno::NOENT),
            // The host has put something else in a directory's place.
            Err(Errno::LOOP | Errno::NOTDIR) => Err(Errno::NOENT),
            other => other,
        }?;
        let status = status_of(&found)?;
        let is_unreadable = || {
            kind_of(&status).is_file()
                && rustix::fs::access(link_to(&found), Access::READ_OK).is_err()
        };
        if (status.stx_mnt_id != self.root_mount && self.is_withheld(&found, &status)?)
            || (self.scope.omits_unreadable && is_unreadable())
        {
            return Err(Errno::NOENT.into());
        }
        Ok((found, status))
    }

    fn is_withheld(&self, file: &OwnedFd, status: &Statx) -> io::Result<bool> {
        let kind: FsWord = rustix::fs::fstatfs(file)?.f_type;
        Ok(KERNEL_FILE_SYSTEMS.contains(&(kind as u32)) || self.withheld.contains(&id_of(status)))
    }

    fn omits(&self, error: &io::Error) -> bool {
        self.scope.omits_unreadable && error.kind() == io::ErrorKind::PermissionDenied
    }
}

pub fn kind_of(status: &Statx) -> FileType {
    FileType::from_raw_mode(status.stx_mode.into())
}

fn id_of(status: &Statx) -> FileId {
    (status.stx_dev_major, status.stx_dev_minor, status.stx_ino)
}

fn status_of(file: &OwnedFd) -> io::Result<Statx> {
    let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
    Ok(rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, wanted)?)
}
