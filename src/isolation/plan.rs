//! A run's view as a list of steps, parents first. Making it changes nothing.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::landlock::Abi;
use super::patch::{Entry, Patch};
use crate::common::channel::{As, Bytes, RawPath, Same};
use crate::common::text::{count, show};
use crate::policy::{Access, FileGrant, Origin};

pub const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
/// Scratch space besides HOME in which a run may leave work.
pub const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Source {
    /// A tmpfs of its own.
    Scratch {
        mode: u32,
    },
    Directory,
    Symlink {
        #[serde(with = "As::<RawPath>")]
        target: PathBuf,
    },
    /// Written in place.
    File {
        #[serde(with = "As::<Bytes>")]
        contents: Vec<u8>,
    },
    /// Mounted read-only over a place that is the host's.
    Cover {
        #[serde(with = "As::<Bytes>")]
        contents: Vec<u8>,
    },
    Proc,
    Terminals,
    /// `sealed`: through an overlay, which cuts the host's sockets off.
    Read {
        #[serde(with = "As::<RawPath>")]
        host: PathBuf,
        patch: Patch,
        sealed: bool,
    },
    /// Read-only: directories of the system layer, topmost first, over the host's if it is shown.
    Layered {
        #[serde(with = "As::<Vec<RawPath>>")]
        layers: Vec<PathBuf>,
        #[serde(with = "As::<Option<RawPath>>")]
        host: Option<PathBuf>,
        patch: Patch,
    },
    Write {
        #[serde(with = "As::<RawPath>")]
        host: PathBuf,
    },
    Socket {
        #[serde(with = "As::<RawPath>")]
        host: PathBuf,
    },
    Device {
        #[serde(with = "As::<RawPath>")]
        host: PathBuf,
    },
    Overlay {
        #[serde(with = "As::<RawPath>")]
        host: PathBuf,
        patch: Patch,
        is_cache: bool,
    },
    /// The gate, which asks the user before the host's path is mounted here.
    Gate {
        is_directory: bool,
    },
}

/// What is at each path. Paths sort by component, so a directory comes before its contents.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct MountPlan {
    #[serde(with = "As::<BTreeMap<RawPath, Same>>")]
    pub steps: BTreeMap<PathBuf, Source>,
}

impl MountPlan {
    /// A whole view. `roots` are the directories that the box stages already.
    pub fn of_view(home: &Path, grants: &[FileGrant], roots: &[PathBuf], abi: Abi) -> Self {
        let mut steps = BTreeMap::from([
            ("/proc".into(), Source::Proc),
            ("/dev/pts".into(), Source::Terminals),
            (home.to_owned(), Source::Scratch { mode: 0o700 }),
        ]);
        for shared in ["/tmp", "/var/tmp", "/dev/shm"] {
            steps.insert(shared.into(), Source::Scratch { mode: 0o1777 });
        }
        let dev = Path::new("/dev");
        for host in DEVICES.map(|name| dev.join(name)) {
            steps.insert(host.clone(), Source::Device { host });
        }
        for (name, target) in DEVICE_LINKS {
            let target = target.into();
            steps.insert(dev.join(name), Source::Symlink { target });
        }
        // An account without a home of its own has `/` for one.
        steps.remove(Path::new("/"));
        Self { steps }.with(grants, roots, abi)
    }

    /// A part of a view, to be mounted over what is there.
    pub fn of_grants(grants: &[FileGrant], roots: &[PathBuf], abi: Abi) -> Self {
        let steps = BTreeMap::new();
        Self { steps }.with(grants, roots, abi)
    }

    /// Whether there is a step at `path` or beneath it.
    pub fn leads_to_a_step(&self, path: &Path) -> bool {
        let mut from_there = self.steps.range(path.to_owned()..);
        from_there
            .next()
            .is_some_and(|(step, _)| step.starts_with(path))
    }

    pub fn has_gate(&self) -> bool {
        self.steps
            .values()
            .any(|source| matches!(source, Source::Gate { .. }))
    }

    fn with(mut self, grants: &[FileGrant], roots: &[PathBuf], abi: Abi) -> Self {
        for grant in grants {
            self.steps
                .insert(grant.inside.clone(), source_of(grant, abi));
        }
        for grant in grants {
            if let Access::Write { host } = &grant.access {
                self.cover_hidden(grant, host);
            }
        }
        for root in roots {
            self.show_inner_root(root);
        }
        let mut fitted = Self {
            steps: BTreeMap::new(),
        };
        for (inside, source) in self.steps {
            fitted.fit(inside, source, roots);
        }
        fitted
    }

    /// No layer can lie over a directory whose writes go to the host, so what is hidden there is
    /// covered. The directories above it become mount points, which cannot be renamed.
    fn cover_hidden(&mut self, grant: &FileGrant, host: &Path) {
        for hidden in &grant.hidden {
            for parent in hidden.ancestors().skip(1).filter(|parent| *parent != "") {
                let host = host.join(parent);
                let step = self.steps.entry(grant.inside.join(parent));
                step.or_insert(Source::Write { host });
            }
            let is_directory = host
                .join(hidden)
                .symlink_metadata()
                .is_ok_and(|it| it.is_dir());
            let cover = match is_directory {
                true => Source::Scratch { mode: 0o700 },
                false => Source::Cover {
                    contents: Vec::new(),
                },
            };
            self.steps.entry(grant.inside.join(hidden)).or_insert(cover);
        }
    }

    /// A root inside a staged directory has an upper of its own, and so needs its own mount.
    fn show_inner_root(&mut self, root: &Path) {
        if !self.steps.contains_key(root)
            && let Some((
                within,
                Source::Overlay {
                    patch,
                    is_cache: false,
                    ..
                },
            )) = self.parent_of(root)
            && !patch.hides(within)
        {
            let hidden = patch
                .hidden
                .iter()
                .filter_map(|path| path.strip_prefix(within).ok());
            let inner = Source::Overlay {
                host: root.to_owned(),
                patch: Patch::hiding(hidden.map(Path::to_owned).collect()),
                is_cache: false,
            };
            self.steps.insert(root.to_owned(), inner);
        }
    }

    /// Adds a step in the form that the mount around it allows.
    fn fit(&mut self, inside: PathBuf, source: Source, roots: &[PathBuf]) {
        let fitted = match (self.parent_of(&inside), source) {
            (Some((_, Source::Scratch { .. })), source) => source,
            (
                Some((
                    within,
                    Source::Overlay {
                        patch,
                        is_cache: false,
                        ..
                    },
                )),
                Source::Overlay {
                    patch: inner,
                    is_cache: false,
                    ..
                },
            ) if !roots.contains(&inside) && !patch.hides(within) => {
                return patch.absorb(within, &inner);
            }
            (
                Some((
                    within,
                    Source::Read { host, patch, .. } | Source::Overlay { host, patch, .. },
                )),
                source,
            ) => {
                let is_absent =
                    || patch.hides(within) || host.join(within).symlink_metadata().is_err();
                match source {
                    Source::File { contents } => return patch.add(within, Entry::File(contents)),
                    Source::Symlink { target } if is_absent() => {
                        return patch.add(within, Entry::Symlink(target));
                    }
                    Source::Symlink { .. } => return,
                    source => {
                        if is_absent() {
                            patch.add(within, source.mount_point());
                        }
                        source.writable_anywhere()
                    }
                }
            }
            (Some((_, Source::Write { .. })), Source::File { contents }) => {
                Source::Cover { contents }
            }
            (_, source) => source.writable_anywhere(),
        };
        self.steps.insert(inside, fitted);
    }

    /// The nearest mount above `path`, and the rest of `path` within it.
    fn parent_of<'a>(&mut self, path: &'a Path) -> Option<(&'a Path, &mut Source)> {
        let is_mount =
            |above: &&Path| !matches!(self.steps.get(*above), None | Some(Source::Directory));
        let parent = path.ancestors().skip(1).find(is_mount)?;
        Some((path.strip_prefix(parent).ok()?, self.steps.get_mut(parent)?))
    }
}

fn source_of(grant: &FileGrant, abi: Abi) -> Source {
    let patch = || Patch::hiding(grant.hidden.clone());
    match grant.access.clone() {
        Access::Read { host } => Source::Read {
            sealed: !abi.guards_sockets()
                && (abi.0 == Abi::NONE.0
                    || !matches!(grant.origin, Origin::BuiltIn(part) if part != "repository"))
                && host.is_dir(),
            host,
            patch: patch(),
        },
        Access::Staged => Source::Overlay {
            host: grant.inside.clone(),
            patch: patch(),
            is_cache: false,
        },
        Access::Cache { host } => Source::Overlay {
            host,
            patch: patch(),
            is_cache: true,
        },
        Access::Write { host } => Source::Write { host },
        Access::Socket { host } => Source::Socket { host },
        Access::Device { host } => Source::Device { host },
        Access::Symlink { target } => Source::Symlink { target },
        Access::File { contents } => Source::File { contents },
        Access::Directory => Source::Directory,
    }
}

impl Source {
    fn writable_anywhere(self) -> Self {
        match self {
            Self::Directory => Self::Scratch { mode: 0o700 },
            other => other,
        }
    }

    pub fn mount_point(&self) -> Entry {
        match self {
            Self::Read { host, .. }
            | Self::Write { host }
            | Self::Socket { host }
            | Self::Device { host }
            | Self::Overlay {
                host,
                is_cache: false,
                ..
            } if !host.is_dir() => Entry::File(Vec::new()),
            Self::Cover { .. } => Entry::File(Vec::new()),
            _ => Entry::Directory,
        }
    }

    fn describe(&self) -> (&'static str, Option<&Path>, Option<&Patch>) {
        match self {
            Self::Scratch { .. } | Self::Directory => ("scratch", None, None),
            Self::Symlink { target } => ("symlink", Some(target), None),
            Self::File { .. } | Self::Cover { .. } => ("generated", None, None),
            Self::Proc => ("proc", None, None),
            Self::Terminals => ("devpts", None, None),
            Self::Read { host, patch, .. } => ("read", Some(host), Some(patch)),
            Self::Layered { host, patch, .. } => ("layered", host.as_deref(), Some(patch)),
            Self::Write { host } => ("write", Some(host), None),
            Self::Socket { host } => ("socket", Some(host), None),
            Self::Device { host } => ("device", Some(host), None),
            Self::Overlay {
                host,
                patch,
                is_cache: false,
            } => ("staged", Some(host), Some(patch)),
            Self::Overlay {
                host,
                patch,
                is_cache: true,
            } => ("cache", Some(host), Some(patch)),
            Self::Gate { .. } => ("ask", None, None),
        }
    }
}

impl Display for MountPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "view ({}):", count(self.steps.len(), "step"))?;
        for (inside, source) in &self.steps {
            let (label, target, patch) = source.describe();
            write!(f, "  {label:<9} {}", show(inside))?;
            match target.filter(|target| target != inside) {
                Some(target) => writeln!(f, " -> {}", show(target))?,
                None => writeln!(f)?,
            }
            for (label, path) in patch.iter().flat_map(|patch| patch.describe()) {
                writeln!(f, "  {label:<9} {}", show(inside.join(path)))?;
            }
        }
        Ok(())
    }
}
