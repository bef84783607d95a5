//! Following a host path one name at a time, so that every symlink on the way is known.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;

use crate::common::error::{Error, cause};
use crate::common::text::{quote, show};

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

#[derive(Debug)]
pub struct Resolved {
    /// Has no symlink in it.
    pub path: PathBuf,
    /// `None` when nothing is there.
    pub kind: Option<FileType>,
    pub links: Vec<Link>,
}

impl Resolved {
    pub fn is_dir(&self) -> bool {
        self.kind == Some(FileType::Directory)
    }

    pub fn is_file(&self) -> bool {
        self.kind == Some(FileType::RegularFile)
    }
}

#[derive(Debug)]
pub enum Unresolved {
    Failed(Errno),
    /// A link that a run or a cloned repository could have made leads out of its directory.
    Planted {
        link: PathBuf,
        leads_to: PathBuf,
    },
}

impl Unresolved {
    pub fn into_error(self, path: &Path) -> Error {
        match self {
            Self::Failed(errno) => Error::new(format!(
                "cannot use {}: {}",
                show(path),
                cause(&errno.into())
            )),
            Self::Planted { link, leads_to } => Error::new(format!(
                "cannot use {}: {} is a symlink out of a directory that runs can write to",
                show(path),
                show(link)
            ))
            .hint(format!("if you mean {}, give that path", quote(leads_to))),
        }
    }
}

#[derive(Clone)]
enum Node {
    Absent,
    Link(PathBuf),
    Other(FileType),
}

/// Remembers what it has seen, since most of a view's paths share their parents.
pub struct Resolver {
    /// Has no symlink in it, so a path beneath it is followed from there.
    home: PathBuf,
    /// The names in HOME, between slashes. Most well-known paths begin with one that is absent.
    home_names: Option<Vec<u8>>,
    seen: HashMap<OsString, Node>,
    untrusted: Vec<PathBuf>,
}

impl Resolver {
    pub fn new(home: &Path) -> Self {
        Self {
            home: home.to_owned(),
            seen: HashMap::with_capacity(100),
            home_names: list(home),
            untrusted: Vec::new(),
        }
    }

    /// Saves looking at a directory that is known to have no symlink in its path.
    pub fn assume_real(&mut self, directory: &Path) {
        for ancestor in directory.ancestors() {
            self.seen
                .insert(ancestor.into(), Node::Other(FileType::Directory));
        }
    }

    /// From now on, no symlink in `directory` leads out of it.
    pub fn distrust(&mut self, directory: &Path) {
        self.untrusted.push(directory.to_owned());
    }

    pub fn untrusted(&self) -> &[PathBuf] {
        &self.untrusted
    }

    pub fn is_untrusted(&self, path: &Path) -> bool {
        self.untrusted.iter().any(|root| is_within(path, root))
    }

    /// Resolves an absolute path, which need not exist.
    pub fn resolve(&mut self, path: &Path) -> Result<Resolved, Unresolved> {
        let resolved = self.follow(path).map_err(Unresolved::Failed)?;
        let leaves = |link: &&Link| {
            self.untrusted
                .iter()
                .any(|root| is_within(&link.path, root) && !is_within(&resolved.path, root))
        };
        match resolved.links.iter().find(leaves) {
            Some(link) => Err(Unresolved::Planted {
                link: link.path.clone(),
                leads_to: resolved.path,
            }),
            None => Ok(resolved),
        }
    }

    /// Resolves a path that is used only if it is there.
    pub fn find(&mut self, path: &Path) -> Option<Resolved> {
        self.resolve(path).ok().filter(|found| found.kind.is_some())
    }

    /// Follows every symlink, planted or not: for narrowing a view, never for widening it.
    pub fn follow(&mut self, path: &Path) -> Result<Resolved, Errno> {
        self.follow_far(path).map_err(|(error, _)| error)
    }

    /// What to hide so that a run cannot reach `path`: where it leads, or else the directory on the
    /// way that cannot be searched now, if a run could change that.
    pub fn follow_to_hide(&mut self, path: &Path) -> Option<Resolved> {
        match self.follow_far(path) {
            Ok(found) => Some(found),
            Err((Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG, _)) => None,
            Err((_, mut reached)) => {
                (reached.path.pop() && is_enterable(&reached.path)).then_some(reached)
            }
        }
    }

    /// An error comes with the path that could not be looked at.
    fn follow_far(&mut self, path: &Path) -> Result<Resolved, (Errno, Resolved)> {
        let mut resolved = Resolved {
            path: PathBuf::with_capacity(path.as_os_str().len()),
            kind: Some(FileType::Directory),
            links: Vec::new(),
        };
        let mut rest = path.as_os_str().as_bytes();
        if self.home != Path::new("/")
            && is_within(path, &self.home)
            && path.as_os_str() != self.home.as_os_str()
        {
            resolved.path.push(&self.home);
            rest = &rest[self.home.as_os_str().len()..];
            rest = &rest[rest.iter().take_while(|&&byte| byte == b'/').count()..];
        }
        match self.walk(OsStr::from_bytes(rest).as_ref(), &mut resolved) {
            Ok(()) => Ok(resolved),
            Err(error) => Err((error, resolved)),
        }
    }

    fn walk(&mut self, path: &Path, at: &mut Resolved) -> Result<(), Errno> {
        for component in path.components() {
            match component {
                Component::CurDir | Component::Prefix(_) => {}
                Component::RootDir => at.path.push("/"),
                Component::ParentDir if at.is_dir() => drop(at.path.pop()),
                Component::ParentDir => return Err(Errno::NOENT),
                Component::Normal(name) => {
                    at.path.push(name);
                    match at.kind {
                        Some(FileType::Directory) => self.step(at)?,
                        Some(_) => return Err(Errno::NOTDIR),
                        None => {}
                    }
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, at: &mut Resolved) -> Result<(), Errno> {
        match self.node(&at.path)? {
            Node::Absent => at.kind = None,
            Node::Other(kind) => at.kind = Some(kind),
            Node::Link(_) if at.links.len() == MOST_LINKS => return Err(Errno::LOOP),
            Node::Link(target) => {
                at.links.push(Link {
                    path: at.path.clone(),
                    target: target.clone(),
                });
                at.path.pop();
                self.walk(&target, at)?;
            }
        }
        Ok(())
    }

    fn is_unlisted(&self, path: &[u8]) -> bool {
        match (
            &self.home_names,
            path.strip_prefix(self.home.as_os_str().as_bytes()),
        ) {
            (Some(names), Some([b'/', name @ ..])) if !name.contains(&b'/') => {
                // A name that is part of another costs no more than a lookup.
                memchr::memmem::find(names, name).is_none()
            }
            _ => false,
        }
    }

    fn node(&mut self, path: &Path) -> Result<Node, Errno> {
        if self.is_unlisted(path.as_os_str().as_bytes()) {
            return Ok(Node::Absent);
        }
        if let Some(node) = self.seen.get(path.as_os_str()) {
            return Ok(node.clone());
        }
        let node = match rustix::fs::lstat(path).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Err(Errno::NOENT) => Node::Absent,
            Ok(FileType::Symlink) => Node::Link(path.read_link().map_err(errno_of)?),
            other => Node::Other(other?),
        };
        self.seen.insert(path.into(), node.clone());
        Ok(node)
    }
}

/// Whether a run could enter a directory, now or after `chmod`.
pub fn is_enterable(directory: &Path) -> bool {
    directory.symlink_metadata().is_ok_and(|metadata| {
        metadata.is_dir()
            && (metadata.uid() == rustix::process::geteuid().as_raw()
                || rustix::fs::access(directory, rustix::fs::Access::EXEC_OK).is_ok())
    })
}

/// `None` for a directory so large that looking each name up is cheaper.
fn list(directory: &Path) -> Option<Vec<u8>> {
    const MOST_BYTES: usize = 2048;
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(
        rustix::fs::open(directory, flags, Mode::empty()).ok()?,
        &mut buffer,
    );
    let mut names = Vec::with_capacity(MOST_BYTES);
    while let Some(entry) = entries.next() {
        names.extend_from_slice(entry.ok()?.file_name().to_bytes());
        names.push(b'/');
        if names.len() > MOST_BYTES {
            return None;
        }
    }
    Some(names)
}

fn errno_of(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// `Path::starts_with` for resolved paths, at a fraction of its cost.
pub fn is_within(path: &Path, directory: &Path) -> bool {
    let directory = directory.as_os_str().as_encoded_bytes();
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(directory);
    rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || directory == b"/")
}
