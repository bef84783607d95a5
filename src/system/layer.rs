//! The system layer: what `sudo` has changed in the system's directories. It is kept as a cache is,
//! in the box and then with the project, and is laid out from `/`.

use std::fs::{self};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::extent::{self, Contents};
use super::packages::{self, DATABASES, RECORDS};
use crate::common::dir::Dir;
use crate::common::dirs::{Dirs, remove_if_possible};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::stored;
use crate::common::text::{count, show};
use crate::isolation::{Entry, MountPlan, Patch, Source};
use crate::overlay::marks::has_origin;
use crate::overlay::{BoxName, Kept, SYSTEM_LAYER, StagedBox};
use crate::policy::{self, Policy, Setting};

/// At the top of the layer, where no run can reach.
const HOST_RECORD: &str = "host-packages.json";
const FORMAT: u32 = 1;
const PASSWORDS: &str = "/var/cache/debconf/passwords.dat";
const MOST_NAMED: usize = 40;

/// The state of the host's package databases when the layer took its copies of them.
#[derive(PartialEq, Serialize, Deserialize)]
struct HostRecord {
    version: u32,
    /// The size and the time of each.
    databases: Vec<Option<(u64, i64, i64)>>,
}

impl HostRecord {
    fn now() -> Self {
        let stamp = |database| {
            let it = Path::new("/").join(database).metadata().ok()?;
            Some((it.len(), it.mtime(), it.mtime_nsec()))
        };
        Self {
            version: FORMAT,
            databases: DATABASES.map(stamp).into(),
        }
    }
}

/// The directories that hold the layer, topmost first.
pub struct SystemLayer(Vec<PathBuf>);

impl SystemLayer {
    pub fn of(kept: &Kept, staged: Option<&StagedBox>) -> Self {
        let upper = staged.map(|staged| staged.cache_upper(SYSTEM_LAYER.as_ref()));
        let parts = upper.into_iter().chain([kept.layer(SYSTEM_LAYER.as_ref())]);
        Self(parts.filter(|part| part.is_dir()).collect())
    }

    pub fn packages(&self) -> Vec<String> {
        packages::installed(&self.0)
    }

    /// Lays it, read-only, over the system's directories of a view.
    pub fn add_to(&self, plan: &mut MountPlan, policy: &Policy) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        for tree in extent::trees(plan).collect::<Vec<_>>() {
            let layers = self.directories(tree);
            if layers.is_empty() {
                continue;
            }
            let (host, patch) = match plan.steps.remove(tree) {
                Some(Source::Read { host, patch, .. }) => (Some(host), patch),
                _ => (None, Contents::of(tree, plan, &[]).patch),
            };
            if host.is_none() {
                let is_covered = |path: &Path, source: &Source| {
                    path.starts_with(tree) && matches!(source, Source::File { .. })
                };
                plan.steps.retain(|path, source| !is_covered(path, source));
                self.add_records(tree, plan, policy);
            }
            refuse_copies_of_hidden(tree, &layers, &patch)?;
            plan.steps.insert(
                tree.to_owned(),
                Source::Layered {
                    layers,
                    host,
                    patch,
                },
            );
        }
        Ok(())
    }

    /// So that `dpkg -l` and its kin work without `sudo`.
    fn add_records(&self, tree: &Path, plan: &mut MountPlan, policy: &Policy) {
        for (record, patch) in records(policy).filter(|(record, _)| record.starts_with(tree)) {
            let layers = self.directories(record);
            if !layers.is_empty() && !plan.leads_to_a_step(record) {
                let host = Some(record.to_owned());
                plan.steps.insert(
                    record.to_owned(),
                    Source::Layered {
                        layers,
                        host,
                        patch,
                    },
                );
            }
        }
    }

    /// Where the layer has the directory `path`. A run may have put anything else in its place.
    fn directories(&self, path: &Path) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for directory in self.0.iter().map(|part| part.join(relative(path))) {
            match Dir::HOST.open(&directory, OFlags::PATH | OFlags::DIRECTORY) {
                Ok(_) => found.push(directory),
                Err(rustix::io::Errno::NOENT) => {}
                Err(_) => break,
            }
        }
        found
    }

    fn has_database(&self) -> bool {
        let has =
            |part: &PathBuf, database| Dir::HOST.open(&part.join(database), OFlags::PATH).is_ok();
        (self.0.iter()).any(|part| DATABASES.iter().any(|database| has(part, database)))
    }

    /// A warning, if the layer's packages were installed over others than the host has now.
    pub fn check_host(&self, box_flag: &str) -> Option<Error> {
        let read = |part: &PathBuf| {
            stored::read::<HostRecord>(&part.join(HOST_RECORD), FORMAT)
                .or_log("the host's packages are not compared")?
        };
        let then = self.0.iter().find_map(read)?;
        if then == HostRecord::now() || !self.has_database() {
            return None;
        }
        let warning = Error::new(
            "the host's packages have changed since `sudo` installed some for this project, and the two may not fit",
        );
        let names = self.packages();
        let again = match names.len() {
            1..=MOST_NAMED => format!(
                "sh -c 'sudo apt-get update && sudo apt-get install -y {}'",
                names.join(" ")
            ),
            0 => "COMMAND".into(),
            many => format!(
                "COMMAND, for the {} that `safebox status --json` lists",
                count(many, "package")
            ),
        };
        Some(warning.hint(format!(
            "to install them again, which drops all that `sudo` wrote, a server's data too, add your \
             mirror's `--allow-host` to: safebox run{box_flag} --fresh-system -- {again}"
        )))
    }

    /// Call it before `upper` is mounted to be written.
    pub(super) fn record_host(&self, upper: &Path) -> Result<()> {
        match self.has_database() {
            true => Ok(()),
            false => stored::write(&upper.join(HOST_RECORD), &HostRecord::now()),
        }
    }

    /// Once a run's `sudo` has ended. One that wrote nothing leaves no layer.
    pub fn settle(staged: &StagedBox) -> Result<()> {
        let upper = staged.cache_upper(SYSTEM_LAYER.as_ref());
        if fs::read_dir(&upper).is_ok_and(|entries| entries.count() == 1) {
            remove_if_possible(upper.join(HOST_RECORD));
        }
        staged.name_cache(SYSTEM_LAYER.as_ref())
    }

    /// For `--fresh-system`: the box's part, and the project's, which no run may be using.
    pub fn remove(dirs: &Dirs, project: &Path, name: &BoxName) -> Result<()> {
        for staged in StagedBox::each(dirs)?
            .flatten()
            .filter(|it| it.project() == project)
        {
            staged.require_idle("drop what `sudo` installed")?;
        }
        if let Some(staged) = StagedBox::open(dirs, project, name)? {
            let upper = staged.cache_upper(SYSTEM_LAYER.as_ref());
            (upper.parent().filter(|cache| cache.exists()))
                .map_or(Ok(()), |cache| staged.throw_away(cache))?;
        }
        let kept = Kept::of(dirs, project).layer(SYSTEM_LAYER.as_ref());
        let kept = kept.parent().unwrap_or(&kept);
        crate::overlay::remove_tree(kept).with_context(|| format!("cannot remove {}", show(kept)))
    }
}

/// The package managers' records that the host has, each with what is hidden in it.
pub(super) fn records(policy: &Policy) -> impl Iterator<Item = (&'static Path, Patch)> {
    let is_hidden = |path: &Path| policy::is_hidden_by(&policy.rules, path);
    let may_hide = |rule: &policy::Rule| matches!(&rule.setting, Setting::Hide(it) if it.as_path().starts_with("/var"));
    let needs_search = policy.rules.iter().any(may_hide);
    let present = RECORDS.iter().map(Path::new).filter(move |record| {
        Dir::HOST
            .open(*record, OFlags::PATH | OFlags::DIRECTORY)
            .is_ok()
            && !is_hidden(record)
    });
    present.map(move |record| {
        let entries = needs_search
            .then(|| walkdir::WalkDir::new(record))
            .into_iter()
            .flatten();
        let hidden = entries
            .flatten()
            .map(|entry| entry.into_path())
            .filter(|path| is_hidden(path));
        let hidden = hidden.chain([PASSWORDS.into()]);
        let hidden = hidden.filter_map(|path| Some(path.strip_prefix(record).ok()?.to_owned()));
        let mut patch = Patch::default();
        patch.absorb(Path::new(""), &Patch::hiding(hidden.collect()));
        (record, patch)
    })
}

/// Hiding happens beneath the layer, which must not have a copy from a run that could see the file.
fn refuse_copies_of_hidden(tree: &Path, layers: &[PathBuf], patch: &Patch) -> Result<()> {
    let is_mount_point = |path: &PathBuf| {
        patch
            .added
            .iter()
            .any(|(added, entry)| added == path && !matches!(entry, Entry::Symlink(_)))
    };
    let was_copied =
        |path: PathBuf| (Dir::HOST.open(&path, OFlags::NONBLOCK)).is_ok_and(has_origin);
    let mut hidden = patch.hidden.iter().filter(|path| !is_mount_point(path));
    match hidden.find(|path| layers.iter().any(|layer| was_copied(layer.join(path)))) {
        None => Ok(()),
        Some(path) => Err(Error::new(format!(
            "cannot hide {}: `sudo` has made a copy of it",
            show(tree.join(path))
        ))
        .hint(
            "`--no-sudo` runs without what `sudo` wrote, and `--fresh-system` drops all of that",
        )),
    }
}

pub(super) fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
