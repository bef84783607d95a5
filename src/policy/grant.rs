//! One path of a run's view, and where it came from.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::common::text::show;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileGrant {
    /// Absolute, with no symlink among its parents. No two grants of a policy share one.
    pub inside: PathBuf,
    pub access: Access,
    /// What the run must not see, relative to `inside`. The parent of each exists, and none is
    /// beneath another. In a `Write` grant, each exists itself.
    pub hidden: Vec<PathBuf>,
    pub origin: Origin,
}

impl FileGrant {
    pub fn new(inside: impl Into<PathBuf>, access: Access, origin: Origin) -> Self {
        Self {
            inside: inside.into(),
            access,
            hidden: Vec::new(),
            origin,
        }
    }

    /// The host's file or directory that the grant shows, if it shows one.
    pub fn host(&self) -> Option<&Path> {
        match &self.access {
            Access::Staged => Some(&self.inside),
            Access::Read { host }
            | Access::Write { host }
            | Access::Cache { host }
            | Access::Socket { host }
            | Access::Device { host } => Some(host),
            Access::Symlink { .. } | Access::File { .. } | Access::Directory => None,
        }
    }

    /// Whether the run sees at `inside` what the host has at that same path.
    pub fn mirrors_host(&self) -> bool {
        self.host().map(Path::as_os_str) == Some(self.inside.as_os_str())
    }

    pub fn hides(&self, path: &Path) -> bool {
        path.strip_prefix(&self.inside)
            .is_ok_and(|rest| self.hidden.iter().any(|hidden| rest.starts_with(hidden)))
    }
}

/// Every `host` is absolute and free of symlinks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// A file or a directory.
    Read {
        host: PathBuf,
    },
    /// A file or a directory whose changes go straight to the host.
    Write {
        host: PathBuf,
    },
    /// The host's file or directory at `inside`, with changes kept in the box.
    Staged,
    /// A directory whose changes are kept with the box, and never committed.
    Cache {
        host: PathBuf,
    },
    Socket {
        host: PathBuf,
    },
    Device {
        host: PathBuf,
    },
    Symlink {
        target: PathBuf,
    },
    /// A generated file. Under HOME the run may change its copy.
    File {
        contents: Vec<u8>,
    },
    /// An empty directory that lasts for the run.
    Directory,
}

impl Access {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Read { .. } => "read",
            Self::Write { .. } => "write",
            Self::Staged => "staged",
            Self::Cache { .. } => "cache",
            Self::Socket { .. } => "socket",
            Self::Device { .. } => "device",
            Self::Symlink { .. } => "symlink",
            Self::File { .. } => "generated",
            Self::Directory => "scratch",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// One of safebox's defaults, such as `system` or `toolchain`.
    BuiltIn(&'static str),
    Flag(&'static str),
    Line {
        file: Arc<Path>,
        line: usize,
    },
    /// A built-in profile.
    Profile(Arc<str>),
    /// Granted while the run was live.
    Live,
    /// Granted to an earlier run, whose changes there are still in the box.
    Pending,
}

impl Origin {
    /// Of a directory that an earlier run left, and that is put back.
    pub const SAVED: Self = Self::BuiltIn("saved");
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(part) => write!(f, "built in: {part}"),
            Self::Flag(flag) => f.write_str(flag),
            Self::Line { file, line } => write!(f, "{}:{line}", show(&**file)),
            Self::Profile(name) => write!(f, "profile {name}"),
            Self::Live => f.write_str("granted during the run"),
            Self::Pending => f.write_str("has pending changes"),
        }
    }
}
