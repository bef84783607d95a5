//! A plan condensed for reading: build output and git's own data fold into a line each.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::changes::{Change, ChangePlan, Conflict};

/// Up to this many overwritten or deleted files in an ignored place are listed by name.
const MAX_NAMED_LOSSES: usize = 5;

/// The part of a plan that the user asked about.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Absolute. None means everything.
    pub paths: Vec<PathBuf>,
    /// Fold nothing.
    pub all: bool,
}

impl Scope {
    pub fn covers(&self, change: &Change) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|path| change.is_within(path))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|place| path.starts_with(place))
    }

    pub fn indexes<'a>(&'a self, plan: &'a ChangePlan) -> impl Iterator<Item = usize> + 'a {
        (0..plan.changes.len()).filter(|&index| self.covers(&plan.changes[index]))
    }

    /// Whether the user asked for this place itself or for something in it, not just around it.
    pub fn looks_into(&self, place: &Path) -> bool {
        self.all || self.paths.iter().any(|path| path.starts_with(place))
    }
}

/// Numbers index `ChangePlan::changes`.
#[derive(Clone)]
pub enum Item {
    Change(usize),
    /// An ignored directory, or a pattern such as `src/*.o`.
    Ignored {
        place: PathBuf,
        is_directory: bool,
        members: Vec<usize>,
    },
    /// A large directory that the host lacks.
    Added {
        place: PathBuf,
        members: Vec<usize>,
    },
    /// `repository` indexes `ChangePlan::repositories`.
    Git {
        repository: usize,
        members: Vec<usize>,
    },
}

impl Item {
    pub fn members(&self) -> &[usize] {
        match self {
            Self::Change(index) => std::slice::from_ref(index),
            Self::Ignored { members, .. }
            | Self::Added { members, .. }
            | Self::Git { members, .. } => members,
        }
    }

    /// A repository's refs, HEAD and index are one conflict.
    pub fn conflict(&self, plan: &ChangePlan) -> Option<Conflict> {
        match self {
            Self::Ignored { .. } | Self::Added { .. } => None,
            _ => self
                .members()
                .iter()
                .find_map(|&index| plan.changes[index].conflict),
        }
    }

    pub fn runs_on_host(&self, plan: &ChangePlan) -> bool {
        self.change(plan)
            .is_some_and(|change| change.runs_on_host.is_some())
    }

    pub fn is_held(&self, plan: &ChangePlan) -> bool {
        self.runs_on_host(plan) || self.conflict(plan).is_some()
    }

    /// The change, unless this is a fold.
    pub fn change<'a>(&self, plan: &'a ChangePlan) -> Option<&'a Change> {
        match self {
            Self::Change(index) => Some(&plan.changes[*index]),
            _ => None,
        }
    }
}

/// Plain changes, then ignored output, git, and last whatever is held.
pub fn outline(
    plan: &ChangePlan,
    indexes: impl Iterator<Item = usize>,
    scope: &Scope,
) -> Vec<Item> {
    items(plan, indexes, scope).collect()
}

/// The same, one by one.
pub fn items(
    plan: &ChangePlan,
    indexes: impl Iterator<Item = usize>,
    scope: &Scope,
) -> impl Iterator<Item = Item> + Clone {
    let (mut plain, mut held) = (Vec::new(), Vec::new());
    let mut ignored: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    let mut git: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for index in indexes {
        let change = &plan.changes[index];
        let is_folded =
            |&repository: &usize| !scope.looks_into(&plan.repositories[repository].git_dir);
        let is_held_alone = change.runs_on_host.is_some()
            || change.conflict.is_some_and(|why| !why.is_of_repository());
        if let Some(repository) = change.repository.filter(is_folded)
            && !is_held_alone
        {
            git.entry(repository).or_default().push(index);
        } else if change.held().is_some() {
            held.push(index);
        } else if let Some(place) = ignored_place(change, scope) {
            ignored.entry(place).or_default().push(index);
        } else {
            plain.push(index);
        }
    }

    let mut folds = Vec::new();
    for ((place, is_directory), mut members) in ignored {
        let existed = |index: &usize| plan.changes[*index].old.is_some();
        if members.iter().filter(|index| existed(index)).count() <= MAX_NAMED_LOSSES {
            plain.extend(members.extract_if(.., |index| existed(index)));
        }
        match members[..] {
            [] => {}
            [only] if !is_directory => plain.push(only),
            _ => folds.push(Item::Ignored {
                place: place.into(),
                is_directory,
                members,
            }),
        }
    }
    plain.sort_unstable();
    let git = git.into_iter().map(|(repository, members)| Item::Git {
        repository,
        members,
    });
    folds.extend(git);
    let plain = Rc::new(plain);
    ((0..plain.len()).map(move |position| Item::Change(plain[position])))
        .chain(folds)
        .chain(held.into_iter().map(Item::Change))
}

/// Files that are ignored one by one fold by extension, so that `.env` is never lost among `*.o`.
fn ignored_place(change: &Change, scope: &Scope) -> Option<(OsString, bool)> {
    let prefix = change
        .ignored_prefix()
        .filter(|_| change.attention.is_none())?;
    let mut place = change.root.join(&prefix);
    if scope.looks_into(&place) {
        return None;
    }
    let is_directory = prefix.as_os_str() != change.path.as_os_str();
    if let Some(extension) = prefix.extension().filter(|_| !is_directory) {
        place.set_file_name(Path::new("*").with_extension(extension));
    }
    Some((place.into(), is_directory))
}
