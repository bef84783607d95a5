//! Finding the staged directories that have files of another owner or group.
//!
//! A user namespace maps one user and one group, and an overlay cannot copy up any other's file. A
//! mirror fixes that, but slows the run, and a full search would slow every start. So a start looks
//! at the top of the tree, and at the file that an earlier run's search found.

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{getegid, geteuid};

use crate::common::dirs::{self, Dirs};
use crate::common::error::{Error, OrLog};
use crate::common::report::Reporter;
use crate::common::text::{quote, show};
use crate::gate;
use crate::overlay::{first_mount_beneath, path_key};
use crate::policy::{Access, Isolation, Policy};

const SEEN_AT_START: usize = 64;
/// After a failed run a short search is worthwhile, since such a file may be the cause.
const SEEN_AFTER_FAILURE: usize = 5_000;
/// A run that lasts this long does not notice a search of the whole tree.
pub const FULL_SEARCH_AFTER: Duration = Duration::from_secs(5);

/// The staged directories of a run, by whether they get a mirror.
pub struct Owners {
    mirrored: Vec<PathBuf>,
    plain: Vec<PathBuf>,
}

impl Owners {
    /// Must precede the user namespace, in which other owners all look alike.
    pub fn find(policy: &Policy, dirs: &Dirs, reporter: &dyn Reporter) -> Self {
        let (mut mirrored, mut plain) = (Vec::new(), Vec::new());
        for grant in policy.files.iter().filter(|grant| {
            grant.access == Access::Staged && policy.isolation == Isolation::Namespaces
        }) {
            let root = &grant.inside;
            match noted(dirs, root).or_else(|| search(root, SEEN_AT_START)) {
                None => plain.push(root.clone()),
                Some(_) if gate::probe().is_ok() => mirrored.push(root.clone()),
                // The run is about to be refused for that, and `chown -R` would reach into the mount.
                Some(_) if first_mount_beneath(root).is_some() => {}
                Some((path, metadata)) => reporter.warn_of(&cannot_change(root, &path, &metadata)),
            }
        }
        Self { mirrored, plain }
    }

    /// `directory` is what an overlay lies on, which may be more than was granted.
    pub fn need_mirror(&self, directory: &Path) -> bool {
        self.mirrored.iter().any(|root| root.starts_with(directory))
    }

    /// Notes what it finds for the next run.
    pub fn search_all(&self, dirs: &Dirs) {
        self.search_and_note(dirs, usize::MAX);
    }

    /// Says what the run could not change, and the next one can.
    pub fn tell(&self, has_failed: bool, dirs: &Dirs, reporter: &dyn Reporter) {
        if has_failed {
            self.search_and_note(dirs, SEEN_AFTER_FAILURE);
        }
        for (path, _) in self.plain.iter().filter_map(|root| noted(dirs, root)) {
            reporter.warn(format!(
                "the run could not change {}, which has another owner or group",
                show(path)
            ));
            if gate::probe().is_ok() {
                reporter.hint("the next run can, and all such files beside it");
            }
        }
    }

    fn search_and_note(&self, dirs: &Dirs, most: usize) {
        for root in &self.plain {
            if let Some((path, _)) = search(root, most) {
                let note = note_of(dirs, root);
                note.parent().map(dirs::create_private);
                dirs::remove_if_possible(&note);
                symlink(path, note).or_log("a file of another owner is not noted");
            }
        }
    }
}

/// For a grant to a live run.
pub fn need_mirror(dirs: &Dirs, directory: &Path) -> bool {
    let found = noted(dirs, directory).or_else(|| search(directory, SEEN_AFTER_FAILURE));
    found.is_some() && gate::probe().is_ok()
}

/// A symlink to the file. It is only a hint of where to look, so losing it loses nothing.
fn note_of(dirs: &Dirs, root: &Path) -> PathBuf {
    dirs.state.join("other-owners").join(path_key(root))
}

fn noted(dirs: &Dirs, root: &Path) -> Option<(PathBuf, Metadata)> {
    let path = note_of(dirs, root).read_link().ok()?;
    let metadata = path.symlink_metadata().ok().filter(is_foreign)?;
    Some((path, metadata))
}

/// Breadth first, among the `most` entries nearest the top.
fn search(root: &Path, mut most: usize) -> Option<(PathBuf, Metadata)> {
    let is_foreign = is_foreign_to(geteuid().as_raw(), getegid().as_raw());
    let mut directories = VecDeque::from([root.to_owned()]);
    while let Some(directory) = directories.pop_front() {
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            most = most.checked_sub(1)?;
            match entry.metadata() {
                Ok(metadata) if is_foreign(&metadata) => return Some((entry.path(), metadata)),
                Ok(metadata) if metadata.is_dir() => directories.push_back(entry.path()),
                _ => {}
            }
        }
    }
    None
}

fn is_foreign(metadata: &Metadata) -> bool {
    is_foreign_to(geteuid().as_raw(), getegid().as_raw())(metadata)
}

fn is_foreign_to(uid: u32, gid: u32) -> impl Fn(&Metadata) -> bool {
    move |metadata| (metadata.uid(), metadata.gid()) != (uid, gid)
}

/// For a machine without /dev/fuse.
fn cannot_change(root: &Path, path: &Path, metadata: &Metadata) -> Error {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let chown = format!("chown -R {uid}:{gid} {}", quote(root));
    let (others, cure) = if metadata.uid() == uid {
        let group = group_name(metadata.gid());
        (
            format!("of the group {group}"),
            format!(
                "start it with that group, as in `sg {group} -c 'safebox run …'`, or `{chown}`"
            ),
        )
    } else if crate::policy::view::system::holds(root) {
        (
            "that you do not own".into(),
            "run safebox as their owner".into(),
        )
    } else {
        (
            "that you do not own".into(),
            format!(
                "run safebox as their owner; or, if all of them should be yours, `sudo {chown}`"
            ),
        )
    };
    Error::new(format!(
        "the run cannot change {}, or other files {others}",
        show(path)
    ))
    .hint("with /dev/fuse it could, and `safebox doctor` says how to get that")
    .hint(format!("or {cure}"))
}

fn group_name(gid: u32) -> String {
    let (groups, number) = (
        fs::read_to_string("/etc/group").unwrap_or_default(),
        gid.to_string(),
    );
    let entry = (groups.lines()).find(|line| line.split(':').nth(2) == Some(&number));
    (entry.and_then(|line| line.split(':').next())).map_or(number.clone(), quote)
}
