//! What a journal's steps mean to git: whether all that they name is on the host by now, and which
//! values they give to refs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Transaction;
use super::step::{Step, slot_name};
use crate::changes::change::Role;
use crate::changes::format;
use crate::common::dir::Dir;
use crate::common::error::{OrLog, Result};
use crate::common::tree::{read_up_to, split};
use crate::git::layout::{Class, classify, records_with_head};
use crate::git::refs::{self, PackedRefs};
use crate::git::{Gap, GitFiles, MAX_FILE, Objects, Reach, StoredGitDir};

/// For `undo`, since git packs refs and rewrites its index without changing what they say. It is
/// stored next to the journal; an older journal has none.
#[derive(Default, Serialize, Deserialize)]
pub struct GitValues {
    pub repositories: Vec<RefMoves>,
    /// The digest of each index that is written, by its step's slot.
    pub indexes: BTreeMap<usize, [u8; 32]>,
}

#[derive(Serialize, Deserialize)]
pub struct RefMoves {
    pub root: usize,
    #[serde(with = "format::path")]
    pub git_dir: PathBuf,
    pub moves: Vec<RefMove>,
    /// Each work tree's HEAD, as the commit left it.
    pub heads: Vec<RefMove>,
}

#[derive(Serialize, Deserialize)]
pub struct RefMove {
    #[serde(with = "format::path")]
    pub name: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// A git directory as it will be once some steps are taken.
pub struct GitDirAfterSteps<'a> {
    pub root: usize,
    pub host: StoredGitDir<'a>,
    slots: BorrowedFd<'a>,
    steps: BTreeMap<&'a Path, &'a Step>,
}

impl GitFiles for GitDirAfterSteps<'_> {
    fn read(&self, name: &Path) -> Option<Vec<u8>> {
        let Some(step) = self.steps.get(name) else {
            return self.host.read(name);
        };
        let slot = step.incoming().map(|_| slot_name(step.slot))?;
        let file = Dir::beneath(&self.slots)
            .regular_file(&slot)
            .or_log("cannot open git's data in a journal")?;
        read_up_to(file, 0, MAX_FILE).or_log("cannot read git's data in a journal")?
    }
}

/// The values of refs that are kept in files.
pub struct RefFiles<'a> {
    files: &'a dyn GitFiles,
    pub packed: PackedRefs,
}

impl<'a> RefFiles<'a> {
    pub fn of(files: &'a dyn GitFiles) -> Self {
        let packed = PackedRefs::parse(&files.read(refs::PACKED.as_ref()).unwrap_or_default());
        Self { files, packed }
    }

    pub fn value(&self, name: &Path) -> Option<String> {
        let loose = self.files.read(name).and_then(|text| refs::parse(&text));
        loose.or_else(|| self.packed.get(name))
    }
}

impl Transaction {
    /// Each repository that these steps, none yet taken, write in. One that the host does not
    /// have yet cannot be broken, and is left out.
    fn repositories<'a>(&'a self, steps: &[&'a Step]) -> Result<Vec<GitDirAfterSteps<'a>>> {
        let (mut homes, mut found) = (HashMap::new(), BTreeMap::new());
        for &step in steps.iter().filter(|step| step.is_swap()) {
            let (root, tree) = (step.root, self.host(step.root)?);
            let home = homes.entry((root, split(&step.path).0));
            if let Some(host) = *home.or_insert_with(|| StoredGitDir::holding(tree, &step.path))
                && let Ok(name) = step.path.strip_prefix(host.path)
            {
                let after = found.entry((root, host.path)).or_insert(GitDirAfterSteps {
                    root,
                    host,
                    slots: self.slots(root, host.path),
                    steps: BTreeMap::new(),
                });
                after.steps.insert(name, step);
            }
        }
        Ok(found.into_values().collect())
    }

    /// Those of these steps that would write something which names a missing git object.
    pub fn gaps<'a>(&'a self, steps: &[&'a Step]) -> Result<Vec<(&'a Step, Gap)>> {
        let mut found = Vec::new();
        for after in self.repositories(steps)? {
            let objects = Objects::on_host(&after.host.tree.path.join(after.host.path));
            let mut reach = Reach::new(
                &objects,
                (&objects, after.host.refs().into_values()),
                &after,
            );
            for (name, &step) in &after.steps {
                if step.incoming().is_some_and(|new| !new.is_directory()) {
                    reach.trust_file(name, &after.host);
                    found.extend(reach.file(name, &after).err().map(|gap| (step, gap)));
                }
            }
        }
        Ok(found)
    }

    pub(super) fn git_values(&self, steps: &[Step]) -> Result<GitValues> {
        let state: Vec<_> = steps
            .iter()
            .filter(|step| step.role == Role::GitState)
            .collect();
        let mut values = GitValues::default();
        for after in self.repositories(&state)? {
            let (old, new) = (RefFiles::of(&after.host), RefFiles::of(&after));
            let unpacked = old
                .packed
                .0
                .keys()
                .filter(|name| !new.packed.0.contains_key(*name));
            let mut names: BTreeSet<&Path> = unpacked.map(PathBuf::as_path).collect();
            for (name, step) in &after.steps {
                match classify(name) {
                    Class::Ref => drop(names.insert(name)),
                    Class::Index => values
                        .indexes
                        .extend(after.index(name).map(|it| (step.slot, it.digest()))),
                    _ => {}
                }
            }
            let move_of = |name: &Path| RefMove {
                name: name.to_owned(),
                old: old.value(name),
                new: new.value(name),
            };
            let host_refs = after.host.refs();
            let heads = (host_refs.keys().map(PathBuf::as_path)).chain(after.steps.keys().copied());
            let heads = heads.filter(|name| records_with_head(name).is_some());
            values.repositories.push(RefMoves {
                root: after.root,
                git_dir: after.host.path.to_owned(),
                moves: (names.into_iter().map(move_of))
                    .filter(|it| it.old != it.new)
                    .collect(),
                heads: heads.map(move_of).collect(),
            });
        }
        Ok(values)
    }
}
