//! Holding what the user could not write on the host. A run sees every file of a project as the
//! user's own, whoever has it and whatever mount it is on.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, Mode, Statx, StatxAttributes, StatxFlags, accessat, statx};
use rustix::io::Errno;

use crate::changes::change::{Change, Conflict, Kind, Obstacle};
use crate::common::error::OrAbsent;
use crate::common::tree::{Tree, split};

/// What is known of one root's directories.
pub struct Rights<'a> {
    host: &'a Tree,
    user: u32,
    /// The last that was looked into, if it exists.
    open: Option<(PathBuf, Option<OwnedFd>)>,
    obstacles: HashMap<PathBuf, Option<Obstacle>>,
}

impl<'a> Rights<'a> {
    pub fn in_tree(host: &'a Tree) -> Self {
        Self {
            host,
            user: rustix::process::geteuid().as_raw(),
            open: None,
            obstacles: HashMap::new(),
        }
    }

    pub fn hold(&mut self, change: &mut Change) {
        if change.conflict.is_some_and(Conflict::admits_only_host) {
            return;
        }
        let replaced = change.old.as_ref().map(|_| change.old_path());
        let of_file = replaced.and_then(|path| self.of_file(path, change));
        let mut of_directories = || {
            let mut paths = change.paths().filter(|_| change.kind != Kind::Mode);
            paths.find_map(|path| self.of_directory(split(path).0))
        };
        if let Some(obstacle) = of_file.or_else(&mut of_directories) {
            change.conflict = Some(Conflict::Unwritable(obstacle));
        }
    }

    /// What keeps the user from making or removing an entry there, or the directory itself.
    fn of_directory(&mut self, path: &Path) -> Option<Obstacle> {
        if let Some(&known) = self.obstacles.get(path) {
            return known;
        }
        let obstacle = match self.host.directory(path) {
            Ok(Some(directory)) => {
                obstacle_to_writing(&directory, Path::new("."), Obstacle::Directory)
            }
            Ok(None) => path.parent().and_then(|parent| self.of_directory(parent)),
            Err(_) => None,
        };
        self.obstacles.insert(path.to_owned(), obstacle);
        obstacle
    }

    fn of_file(&mut self, path: &Path, change: &Change) -> Option<Obstacle> {
        let (parent, name) = split(path);
        if self.open.as_ref().is_none_or(|(open, _)| open != parent) {
            self.open = Some((
                parent.to_owned(),
                self.host.directory(parent).or_absent(parent).flatten(),
            ));
        }
        let directory = self.open.as_ref()?.1.as_ref()?;
        let file = status(directory, name.as_ref())?;
        let is_shared = || {
            status(directory, Path::new(".")).is_some_and(|it| {
                it.stx_uid != self.user
                    && Mode::from_raw_mode(it.stx_mode.into()).contains(Mode::SVTX)
            })
        };
        let is_regular = rustix::fs::FileType::from_raw_mode(file.stx_mode.into()).is_file();
        match change.kind {
            // Root may do all of this, as far as the mount lets it.
            Kind::Mode if file.stx_uid != self.user && self.user != 0 => Some(Obstacle::Owner),
            Kind::Mode => obstacle_to_writing(directory, name.as_ref(), Obstacle::File)
                .filter(|it| *it == Obstacle::ReadOnly),
            _ if file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => {
                Some(Obstacle::MountPoint)
            }
            _ if file.stx_uid == self.user || self.user == 0 => None,
            _ if is_shared() => Some(Obstacle::Owner),
            Kind::Modified if is_regular => {
                obstacle_to_writing(directory, name.as_ref(), Obstacle::File)
            }
            _ => None,
        }
    }
}

fn obstacle_to_writing(directory: &OwnedFd, name: &Path, if_denied: Obstacle) -> Option<Obstacle> {
    match accessat(directory, name, Access::WRITE_OK, AtFlags::EACCESS) {
        Err(Errno::ROFS) => Some(Obstacle::ReadOnly),
        Err(Errno::ACCESS | Errno::PERM) => Some(if_denied),
        _ => None,
    }
}

fn status(directory: &OwnedFd, name: &Path) -> Option<Statx> {
    statx(
        directory,
        name,
        AtFlags::SYMLINK_NOFOLLOW,
        StatxFlags::UID | StatxFlags::MODE | StatxFlags::TYPE,
    )
    .ok()
}
