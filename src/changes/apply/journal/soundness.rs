//! The last check before a ref or an index is written: all that it names is on the host by now.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use super::step::{Step, slot_name};
use crate::common::dir::Dir;
use crate::common::tree::{Tree, read_up_to, split};
use crate::git::{Gap, GitFiles, MAX_FILE, Objects, Reach, StoredGitDir};

/// A git directory as it will be once some steps are taken.
struct Afterwards<'a> {
    host: StoredGitDir<'a>,
    slots: BorrowedFd<'a>,
    steps: BTreeMap<&'a Path, &'a Step>,
}

impl GitFiles for Afterwards<'_> {
    fn read(&self, name: &Path) -> Option<Vec<u8>> {
        match self.steps.get(name) {
            Some(step) => step
                .incoming()
                .and_then(|_| read_slot(self.slots, step.slot)),
            None => self.host.read(name),
        }
    }
}

pub fn read_slot(slots: BorrowedFd, slot: usize) -> Option<Vec<u8>> {
    let file = Dir::beneath(&slots).regular_file(&slot_name(slot)).ok()?;
    read_up_to(file, 0, MAX_FILE).ok()?
}

/// The paths that these steps of one root, none yet taken, would leave naming something missing.
/// A repository that the host does not have yet cannot be broken, and is not read.
pub fn gaps<'a>(
    tree: &'a Tree,
    slots: BorrowedFd<'a>,
    steps: impl Iterator<Item = &'a Step>,
) -> Vec<(PathBuf, Gap)> {
    let mut homes = HashMap::new();
    let mut repositories = BTreeMap::new();
    for step in steps.filter(|step| step.is_swap()) {
        let home = homes.entry(split(&step.path).0);
        if let Some(host) = *home.or_insert_with(|| StoredGitDir::holding(tree, &step.path))
            && let Ok(name) = step.path.strip_prefix(host.path)
        {
            let steps = BTreeMap::new();
            let after = repositories
                .entry(host.path)
                .or_insert(Afterwards { host, slots, steps });
            after.steps.insert(name, step);
        }
    }
    let mut found = Vec::new();
    for after in repositories.values() {
        let objects = Objects::on_host(&tree.path.join(after.host.path));
        let mut reach = Reach::new(&objects, (&objects, after.host.refs().into_values()), after);
        for (name, step) in &after.steps {
            if step.incoming().is_some_and(|new| !new.is_directory()) {
                reach.trust_file(name, &after.host);
                found.extend(
                    reach
                        .file(name, after)
                        .err()
                        .map(|gap| (step.path.to_path_buf(), gap)),
                );
            }
        }
    }
    found
}
