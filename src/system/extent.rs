//! Which parts of a view the system layer covers, and what else is there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::packages::RECORDS;
use crate::common::channel::{As, RawPath};
use crate::isolation::{Entry, MountPlan, Patch, Source};

/// Each as the view has it from the host, if it has.
const FROM_THE_HOST: [&str; 9] = [
    "/bin", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/sbin", "/usr",
];
/// The view has none of these. They start empty, but for the package managers' records.
const OF_THE_LAYER: [&str; 8] = [
    "/var/backups",
    "/var/cache",
    "/var/lib",
    "/var/local",
    "/var/log",
    "/var/opt",
    "/var/spool",
    "/var/www",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    #[serde(with = "As::<Vec<RawPath>>")]
    pub trees: Vec<PathBuf>,
    /// Other mounts within them, such as a project in `/opt`. None is beneath another.
    #[serde(with = "As::<Vec<RawPath>>")]
    pub others: Vec<PathBuf>,
}

impl Extent {
    pub fn contains(&self, path: &Path) -> bool {
        let is_within = |places: &[PathBuf]| places.iter().any(|place| path.starts_with(place));
        is_within(&self.trees) && !is_within(&self.others)
    }
}

/// What the view shows in one of its directories.
#[derive(Default)]
pub struct Contents {
    /// Parts that are the host's own.
    pub from_host: Vec<PathBuf>,
    /// Relative to the directory. It hides what the host has beneath each of `others`.
    pub patch: Patch,
    pub others: Vec<PathBuf>,
}

/// The directories that the layer can lie over. One that was granted otherwise stays as granted.
pub fn trees(plan: &MountPlan) -> impl Iterator<Item = &'static Path> {
    let is_free = |tree: &Path| tree.ancestors().all(|path| !plan.steps.contains_key(path));
    let is_systems = |tree: &Path| {
        plan.steps
            .get(tree)
            .is_some_and(|it| system_part(tree, it).is_some())
    };
    let from_host = FROM_THE_HOST
        .iter()
        .map(Path::new)
        .filter(move |tree| is_systems(tree));
    let own = OF_THE_LAYER.iter().map(Path::new);
    from_host.chain(own.filter(move |tree| is_systems(tree) || is_free(tree)))
}

impl Contents {
    /// `granted` are the mounts that were added to the live view.
    pub fn of(directory: &Path, plan: &MountPlan, granted: &[(PathBuf, Entry)]) -> Self {
        let mut contents = Self::default();
        let steps = plan.steps.range(directory.to_owned()..);
        for (path, source) in steps.take_while(|(path, _)| path.starts_with(directory)) {
            let within = path.strip_prefix(directory).unwrap_or(path);
            let may_be_systems = path == directory || RECORDS.iter().any(|record| path == *record);
            match (system_part(path, source).filter(|_| may_be_systems), source) {
                _ if contents.others.iter().any(|other| path.starts_with(other)) => {}
                (Some((is_hosts, patch)), _) => {
                    contents.from_host.extend(is_hosts.then(|| path.clone()));
                    contents.patch.absorb(within, patch);
                }
                (_, Source::Symlink { target }) => {
                    contents.patch.add(within, Entry::Symlink(target.clone()))
                }
                (_, Source::File { contents: bytes }) => {
                    contents.patch.add(within, Entry::File(bytes.clone()))
                }
                (_, Source::Gate { .. }) => {}
                _ if path == directory => {}
                _ => contents.lift(directory, path, source.mount_point()),
            }
        }
        for (path, mount_point) in granted
            .iter()
            .filter(|(path, _)| path.starts_with(directory))
        {
            if !contents.others.iter().any(|other| path.starts_with(other)) && path != directory {
                contents.lift(directory, path, mount_point.clone());
            }
        }
        contents
    }

    fn lift(&mut self, directory: &Path, path: &Path, mount_point: Entry) {
        let within = path.strip_prefix(directory).unwrap_or(path);
        self.others.retain(|other| !other.starts_with(path));
        self.others.push(path.to_owned());
        self.patch
            .added
            .retain(|(added, _)| !added.starts_with(within));
        self.patch
            .absorb(Path::new(""), &Patch::hiding(vec![within.to_owned()]));
        self.patch.add(within, mount_point);
    }
}

/// If the step shows a system directory to read: whether the host's is in it, and how it differs.
fn system_part<'a>(path: &Path, source: &'a Source) -> Option<(bool, &'a Patch)> {
    match source {
        Source::Read { host, patch, .. } if host == path => Some((true, patch)),
        Source::Layered { host, patch, .. } => Some((host.is_some(), patch)),
        _ => None,
    }
}
