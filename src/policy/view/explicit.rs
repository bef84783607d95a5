//! Paths that the user asked for.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::{Resolved, View, entries, is_within};
use crate::common::dirs;
use crate::common::error::{Error, Result};
use crate::common::text::{quote, show};
use crate::policy::{Access, FileGrant, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Stage,
    Read,
    Write,
    Cache,
    Socket,
    Device,
}

impl View<'_> {
    pub fn stage_project(&mut self) -> Result<()> {
        self.check_writable(self.project).map_err(|why| {
            Error::new(format!(
                "cannot use {} as the project: {why}",
                show(self.project)
            ))
            .hint("`cd` to a project's own directory, or name it with `-C DIR`")
        })?;
        self.add(self.project, Access::Staged, Origin::BuiltIn("project"));
        Ok(())
    }

    /// Marks a path that runs can write to, before any grant is resolved through it.
    pub fn expect_writes(&mut self, path: &Path) {
        if let Some(found) = self.resolver.find(path).filter(Resolved::is_dir) {
            self.resolver.distrust(&found.path);
        }
    }

    /// Grants a path, replacing an earlier grant of it. Returns where it is, or `None` if nothing
    /// is there.
    pub fn grant(&mut self, mode: Mode, path: &Path, origin: &Origin) -> Result<Option<PathBuf>> {
        let found = self.resolve_grant(path)?;
        let Some(kind) = found.kind else {
            return Ok(None);
        };
        check_kind(mode, &found.path, kind)?;
        if matches!(mode, Mode::Stage | Mode::Write | Mode::Cache) {
            self.check_writable(&found.path).map_err(|why| {
                Error::new(format!(
                    "cannot let a run write to {}: {why}",
                    show(&found.path)
                ))
                .hint("grant the directories in it that the run needs, or use `--allow-read`")
            })?;
        }
        if mode == Mode::Stage && !found.is_dir() {
            self.check_staged_file(&found.path)?;
        }
        self.keep_links(&found.links, origin);
        let host = found.path.clone();
        let access = match mode {
            Mode::Read | Mode::Stage if host == self.project => return Ok(Some(host)),
            Mode::Stage => Access::Staged,
            Mode::Read => Access::Read { host },
            Mode::Write => Access::Write { host },
            Mode::Cache => Access::Cache { host },
            Mode::Socket => Access::Socket { host },
            Mode::Device if found.is_dir() => return Ok(Some(self.grant_devices(host, origin))),
            Mode::Device => Access::Device { host },
        };
        let grant = FileGrant::new(&found.path, access, origin.clone());
        self.grants.insert(found.path.clone(), grant);
        Ok(Some(found.path))
    }

    /// A writable host directory at another path. It is made if it is missing.
    pub fn grant_state(&mut self, host: &Path, inside: &Path, origin: &Origin) -> Result<()> {
        let found = self.resolve_grant(host)?;
        let refusal = |why: &str| {
            Error::new(format!(
                "cannot keep {} in {}: {why}",
                show(inside),
                show(host)
            ))
            .hint("give each a directory of its own, such as ~/tool-state:~/.tool")
        };
        self.check_writable(&found.path)
            .map_err(|why| refusal(&why))?;
        check_kind(
            Mode::Write,
            &found.path,
            found.kind.unwrap_or(FileType::Directory),
        )?;
        let place = self
            .resolver
            .resolve(inside)
            .map_err(|why| why.into_error(inside))?;
        if is_within(self.project, &place.path) || is_within(&place.path, self.project) {
            return Err(refusal("that would cover the project, or part of it"));
        }
        if kernel_directory(&place.path).is_some() {
            return Err(refusal("that path belongs to the kernel"));
        }
        if found.kind.is_none() {
            dirs::create_private(&found.path)?;
        }
        self.keep_links(&place.links, origin);
        let grant = FileGrant::new(
            &place.path,
            Access::Write { host: found.path },
            origin.clone(),
        );
        self.grants.insert(place.path, grant);
        Ok(())
    }

    /// Why a directory cannot be staged or written to, if it cannot.
    pub fn check_writable(&self, path: &Path) -> Result<(), String> {
        if path == "/" {
            Err("it is the whole file system".into())
        } else if path == self.dirs.home {
            Err("it is your home directory, with all its secrets".into())
        } else if is_within(&self.dirs.home, path) {
            Err("it holds your home directory, with all its secrets".into())
        } else if self.is_own(path) {
            Err("safebox keeps its own files there".into())
        } else if let Some(own) = self.dirs.own().find(|own| is_within(own, path)) {
            Err(format!("safebox keeps its own files in {}", show(own)))
        } else if let Some(directory) = kernel_directory(path) {
            Err(format!("{directory} belongs to the kernel"))
        } else {
            Ok(())
        }
    }

    fn resolve_grant(&mut self, path: &Path) -> Result<Resolved> {
        let found = self
            .resolver
            .resolve(path)
            .map_err(|why| why.into_error(path))?;
        if self.is_own(&found.path) {
            return Err(Error::new(format!(
                "cannot grant {}: safebox keeps its own files there, out of every run's reach",
                show(path)
            ))
            .hint("copy what the run needs to another directory"));
        }
        let is_named = self.secrets.named_by(path).is_some();
        if self.secrets.include(&found.path) && !is_named {
            return Err(Error::new(format!(
                "cannot grant {}: it leads to {}, which holds secrets",
                show(path),
                show(&found.path)
            ))
            .hint(format!(
                "if you mean that, give its exact path: {}",
                quote(&found.path)
            )));
        }
        Ok(found)
    }

    fn check_staged_file(&self, file: &Path) -> Result<()> {
        self.check_writable(file.parent().unwrap_or(file))
            .map_err(|why| {
                Error::new(format!(
                    "cannot stage {}: a file is staged through its directory, and {why}",
                    show(file)
                ))
                .hint("use `--allow-read`, or `--allow-write` to let the run change it unreviewed")
            })
    }

    /// Every device in a directory such as /dev/dri.
    fn grant_devices(&mut self, directory: PathBuf, origin: &Origin) -> PathBuf {
        // In a container each is mounted over a plain file, so the listing's types are no guide.
        for (host, _) in entries(&directory) {
            match self
                .resolver
                .find(&host)
                .filter(|found| found.links.is_empty())
                .and_then(|found| found.kind)
            {
                Some(FileType::Directory) => drop(self.grant_devices(host, origin)),
                Some(FileType::CharacterDevice) => {
                    self.add(&host.clone(), Access::Device { host }, origin.clone())
                }
                _ => {}
            }
        }
        directory
    }
}

/// The kernel's file system that a path is on. The run has its own of each.
pub fn kernel_directory(path: &Path) -> Option<&'static str> {
    ["/proc", "/sys", "/dev"]
        .into_iter()
        .find(|directory| is_within(path, directory.as_ref()))
        .filter(|_| !is_within(path, "/dev/shm".as_ref()))
}

fn check_kind(mode: Mode, path: &Path, kind: FileType) -> Result<()> {
    use FileType::{BlockDevice, CharacterDevice, Directory, Fifo, RegularFile, Socket};
    let kernel = kernel_directory(path);
    let (what, next) = match (mode, kind) {
        (Mode::Socket, Socket) | (Mode::Device, CharacterDevice | BlockDevice) => return Ok(()),
        (Mode::Device, Directory) if kernel == Some("/dev") && path != "/dev" => return Ok(()),
        (_, Socket) => ("is a socket", "use `--allow-socket`"),
        (_, CharacterDevice | BlockDevice) => ("is a device", "use `--allow-device`"),
        (Mode::Socket, _) => ("is not a unix socket", "name the socket itself"),
        (Mode::Device, _) => (
            "is not a device",
            "name one, or a directory such as /dev/dri",
        ),
        _ if kernel == Some("/proc") => ("is in /proc", "a run has a /proc of its own"),
        _ if kernel == Some("/dev") => ("is in /dev", "use `--allow-device` for each device"),
        (_, Directory) | (Mode::Read | Mode::Write | Mode::Stage, RegularFile) => return Ok(()),
        (Mode::Write, Fifo) => return Ok(()),
        (_, Fifo) => ("is a named pipe", "use `--allow-write`"),
        _ => ("is not a directory", "name its directory"),
    };
    Err(Error::new(format!("cannot grant {}: it {what}", show(path))).hint(next))
}
