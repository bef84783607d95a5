//! A directory tree reached only through descriptors, with no symlink followed.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, Stat, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::dir::Dir;
use super::error::{Context, OrAbsent, Result};
use super::path_order::normal;
use super::text::show;

/// As many as a whole box may have.
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    Fifo,
    /// A socket or a device, whiteouts included. None crosses to the host.
    Special,
}

/// Nanoseconds since 1970.
pub type Time = i64;
pub const SECOND: Time = 1_000_000_000;

/// Longer than a tick of the clock that stamps files.
pub const TICK: Time = 11_000_000;

pub fn now() -> Time {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    time(now.tv_sec, now.tv_nsec)
}

pub fn birth_of(file: impl AsFd) -> Option<Time> {
    let stat = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok()?;
    (stat.stx_mask & StatxFlags::BTIME.bits() != 0)
        .then(|| time(stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec.into()))
}

fn time(seconds: i64, nanoseconds: i64) -> Time {
    seconds.saturating_mul(SECOND).saturating_add(nanoseconds)
}

/// What `stat` says of a path. Two equal nodes are one file that has not been written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: FileKind,
    /// Only the bits that may cross to the host.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub mtime: Time,
    pub ctime: Time,
}

impl Node {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::from(rustix::fs::fstat(file)?))
    }

    pub fn at(directory: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<Option<Self>> {
        let stat = rustix::fs::statat(directory, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW);
        Ok(if_present(stat)?.map(Self::from))
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// Whether nothing has touched this inode since `moment`.
    pub fn predates(&self, moment: Time) -> bool {
        // A file system that keeps whole seconds rounds down, by up to two.
        let rounding = if self.ctime % SECOND == 0 { 2 } else { 0 };
        self.ctime.saturating_add(rounding * SECOND) < moment
    }

    /// Equality that survives a rename, which changes the ctime.
    pub fn is_moved(&self, other: &Self) -> bool {
        let ctime = other.ctime;
        Self { ctime, ..*self } == *other
    }
}

impl From<Stat> for Node {
    fn from(stat: Stat) -> Self {
        let (kind, mask) = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => (FileKind::File, 0o777),
            FileType::Directory => (FileKind::Directory, 0o7777),
            FileType::Symlink => (FileKind::Symlink, 0o777),
            FileType::Fifo => (FileKind::Fifo, 0o777),
            _ => (FileKind::Special, 0),
        };
        Self {
            kind,
            mode: stat.st_mode & mask,
            size: stat.st_size as u64,
            inode: stat.st_ino,
            mtime: time(stat.st_mtime, stat.st_mtime_nsec as i64),
            ctime: time(stat.st_ctime, stat.st_ctime_nsec as i64),
        }
    }
}

/// The bytes free on the file system of `file`.
pub fn free_space(file: impl AsFd) -> u64 {
    rustix::fs::fstatvfs(file).map_or(0, |space| space.f_bavail.saturating_mul(space.f_frsize))
}

#[derive(Debug)]
pub struct Tree {
    pub path: Arc<Path>,
    /// `None` for a tree that is not there, and so has nothing in it.
    top: Option<OwnedFd>,
}

impl Tree {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let top = rustix::fs::open(path, flags, Mode::empty())
            .with_context(|| format!("cannot open {}", show(path)))?;
        let path = path.into();
        Ok(Arc::new(Self {
            path,
            top: Some(top),
        }))
    }

    /// The same for a root that may have been deleted since it was staged.
    pub fn open_or_empty(path: &Path) -> Result<Arc<Self>> {
        Self::open(path).or_else(|error| match path.try_exists() {
            Ok(false) => Ok(Arc::new(Self {
                path: path.into(),
                top: None,
            })),
            _ => Err(error),
        })
    }

    pub fn exists(&self) -> bool {
        self.top.is_some()
    }

    /// The top directory, open for reading.
    pub fn top(&self) -> io::Result<OwnedFd> {
        Ok(self.resolve(Path::new(""), OFlags::DIRECTORY)?)
    }

    /// The start of an error message about `path`.
    pub fn cannot(&self, verb: &str, path: &Path) -> String {
        format!("cannot {verb} {}", show(self.path.join(path)))
    }

    /// `None` where a component is missing, or is a symlink or a file.
    pub fn directory(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        if_present(self.resolve(path, OFlags::DIRECTORY))
    }

    /// The directory that holds `path`, and its name there.
    pub fn parent<'a>(&self, path: &'a Path) -> io::Result<Option<(OwnedFd, &'a OsStr)>> {
        let (parent, name) = split(path);
        Ok(self.directory(parent)?.map(|parent| (parent, name)))
    }

    pub fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let found = if_present(self.resolve(path, OFlags::PATH))?;
        found.map(Node::of).transpose()
    }

    /// When the inode at `path` was made, if its file system says.
    pub fn birth(&self, path: &Path) -> Option<Time> {
        birth_of(self.resolve(path, OFlags::PATH).ok()?)
    }

    /// Opens a regular file. Whatever else has taken its place neither blocks nor is read.
    pub fn file(&self, path: &Path) -> io::Result<(File, Node)> {
        let file = File::from(self.resolve(path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
        match Node::of(&file)? {
            node if node.kind == FileKind::File => Ok((file, node)),
            _ => Err(io::Error::other("it is no longer a regular file")),
        }
    }

    /// A regular file of at most `limit` bytes, if there is one and it can be read.
    pub fn small_file(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let (file, node) = self.file(path).or_absent(path)?;
        read_up_to(file, node.size, limit).or_absent(path)?
    }

    pub fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        let link = self.resolve(path, OFlags::PATH)?;
        let target = rustix::fs::readlinkat(link, "", Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// The sorted names in a directory; none if there is no such directory.
    pub fn names(&self, path: &Path) -> io::Result<Vec<OsString>> {
        self.directory(path)?.map_or(Ok(Vec::new()), names_in)
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let path = if is_top(path) { Path::new(".") } else { path };
        let top = self.top.as_ref().ok_or(Errno::NOENT)?;
        Dir::beneath(top).open(path, flags | OFlags::NOFOLLOW)
    }
}

pub fn open_directory(parent: impl AsFd, name: &OsStr) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    if_present(rustix::fs::openat(parent, name, flags, Mode::empty()))
}

/// The sorted names in a directory that was just opened.
pub fn names_in(directory: impl AsFd) -> io::Result<Vec<OsString>> {
    let entries = entries_in(directory, MAX_ENTRIES)?;
    let too_many = || io::Error::other(format!("it has more than {MAX_ENTRIES} entries"));
    let names = entries.ok_or_else(too_many)?.into_iter();
    Ok(names.map(|(name, _)| name).collect())
}

/// The same with inode numbers, or `None` if there are more than `limit`.
pub fn entries_in(directory: impl AsFd, limit: usize) -> io::Result<Option<Vec<(OsString, u64)>>> {
    entries_where(directory, limit, |_| true)
}

/// The names that may be directories, with no `stat` of each.
pub fn subdirectories_in(directory: impl AsFd) -> io::Result<Vec<OsString>> {
    let may_be_one = |kind| matches!(kind, FileType::Directory | FileType::Unknown);
    let entries = entries_where(directory, usize::MAX, may_be_one)?;
    Ok(entries
        .into_iter()
        .flatten()
        .map(|(name, _)| name)
        .collect())
}

fn entries_where(
    directory: impl AsFd,
    limit: usize,
    is_wanted: impl Fn(FileType) -> bool,
) -> io::Result<Option<Vec<(OsString, u64)>>> {
    let mut buffer = Vec::with_capacity(32 << 10);
    let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
    let mut names = Vec::new();
    while let Some(entry) = entries.next() {
        let Some(entry) = if_present(entry)? else {
            break;
        };
        let name = entry.file_name().to_bytes();
        if name != b"." && name != b".." && is_wanted(entry.file_type()) {
            names.push((OsStr::from_bytes(name).to_owned(), entry.ino()));
        }
        if names.len() > limit {
            return Ok(None);
        }
    }
    names.sort_unstable();
    Ok(Some(names))
}

/// All of `source`, which should hold `size` bytes, or `None` if it holds more than `limit`.
pub fn read_up_to(source: impl io::Read, size: u64, limit: u64) -> io::Result<Option<Vec<u8>>> {
    if size > limit {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    io::Read::read_to_end(&mut source.take(limit.saturating_add(1)), &mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

pub fn if_present<T>(result: Result<T, Errno>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn is_top(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

pub fn split(path: &Path) -> (&Path, &OsStr) {
    (
        path.parent().unwrap_or(path),
        path.file_name().unwrap_or(OsStr::new(".")),
    )
}

/// The candidate whose directory holds `path` most closely, and the path within that directory.
pub fn innermost<T>(
    candidates: impl IntoIterator<Item = (T, impl AsRef<Path>)>,
    path: &Path,
) -> Option<(T, &Path)> {
    let path_within = |directory: &Path| {
        // Parsing both is the slow way to an answer that is nearly always in their bytes.
        let rest = (path.as_os_str().as_bytes()).strip_prefix(directory.as_os_str().as_bytes());
        match rest {
            Some([b'/', rest @ ..])
                if !is_top(directory) && matches!(normal(path), Cow::Borrowed(_)) =>
            {
                Some(Path::new(OsStr::from_bytes(rest)))
            }
            _ => path.strip_prefix(directory).ok(),
        }
    };
    let within = |(it, directory): (T, _)| Some((it, path_within(AsRef::as_ref(&directory))?));
    (candidates.into_iter().filter_map(within)).min_by_key(|(_, rest)| rest.as_os_str().len())
}

/// Takes each `..` for the directory above, whatever symlinks the disk has.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// The directories between the top and `path`, deepest first.
pub fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|parent| !is_top(parent))
}
