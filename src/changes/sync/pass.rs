//! One sync of the paths that may have changed on the host: git's state first, then the files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::databases::{sync_database, take_own_databases};
use super::files::{FileSync, Winner};
use super::hint::{Hint, Hints};
use super::history::{Files, notice_rejoining, sync_history};
use super::kept_out::KeptOut;
use super::renames::follow_renames;
use super::repository::Repository;
use super::scan::is_followed;
use super::summary::Report;
use super::trees::{Incoming, Trees};
use super::writer::{BoxWriter, Refusal};
use crate::changes::base::base_index::Base;
use crate::changes::base::snapshot::Listing;
use crate::changes::database::files_of;
use crate::changes::upper::Seen;
use crate::common::error::Result;
use crate::git::WorkTree;

/// What a sync is asked for.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Request {
    /// Whether the user asked, so that the host's edits enter even a box that does not follow.
    pub is_explicit: bool,
    /// Only what is at and beneath these absolute paths, if there are any.
    #[serde(with = "crate::common::stored::paths")]
    pub paths: Vec<PathBuf>,
    pub winner: Option<Winner>,
    /// Absolute paths that a commit of another box is about to change on the host.
    #[serde(with = "crate::common::stored::paths")]
    pub to_cover: Vec<PathBuf>,
}

impl Request {
    fn names(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|named| path.starts_with(named))
    }
}

pub fn sync(
    trees: &mut Trees,
    writer: &mut dyn BoxWriter,
    mut hints: Hints,
    request: &Request,
) -> Result<Report> {
    add_former_contents(trees, &mut hints);
    hints.retain(|path, _| is_followed(trees, path));
    let follows = trees.follows;
    let is_wanted = |path: &Path| follows || (request.is_explicit && request.names(path));
    let mut sync = FileSync::new(trees, writer, None);
    let mut repositories = Repositories::of(sync.trees, &hints);
    let mut verdicts = Vec::new();
    for repository in &repositories.all {
        let is_its = |path: &PathBuf, _: &mut Hint| path.starts_with(&repository.common_dir);
        verdicts.push(match is_wanted(&repository.git_dir) {
            true => {
                let own = hints.extract_if(.., is_its).collect();
                sync_history(&mut sync, repository, own, &mut hints)
            }
            false => {
                notice_rejoining(&mut sync, repository);
                Files::Follow
            }
        });
    }
    hints.retain(|path, _| is_followed(sync.trees, path));
    for main in take_own_databases(sync.trees, &mut hints, is_wanted) {
        let is_named = files_of(&main).any(|file| request.names(&file));
        sync.winner = request.winner.filter(|_| is_named);
        sync.attempt(&main, |sync| sync_database(sync, &main, is_wanted(&main)));
    }
    if !follows || verdicts.iter().any(|it| matches!(it, Files::KeepOut(_))) {
        add_absent_parents(sync.trees, &mut hints);
        let is_exposed = |path: &&PathBuf| matches!(sync.trees.seen(path), Ok(Seen::Host));
        sync.exposed = hints.keys().filter(is_exposed).cloned().collect();
    }
    let fresh = hints.iter().filter(|(_, hint)| hint.is_fresh);
    let fresh: Vec<_> = fresh.map(|(path, _)| path.clone()).collect();
    // Deletions come before additions, and a directory is deleted after its contents.
    let (mut later, mut is_removing) = (Vec::new(), true);
    let mut pending: Vec<_> = hints.into_iter().collect();
    while let Some((path, hint)) = pending.pop() {
        let place = repositories.holding(&path);
        let history = place.map(|place| (&repositories.all[place], &verdicts[place]));
        sync.winner = request.winner.filter(|_| request.names(&path));
        sync.attempt(&path, |sync| {
            let policy = Policy::of(&path, is_wanted(&path), history, sync.trees)
                .inspect_err(|_| sync.note_postponed(&path, hint))?;
            if is_removing
                && matches!(policy, Policy::Host)
                && sync.trees.host_node(&path)?.is_some()
            {
                later.push((path.clone(), hint));
                return Ok(());
            }
            match policy.incoming(&path, sync.trees)? {
                Some(it) if is_removing && it.side.is_some() => later.push((path.clone(), hint)),
                Some(incoming) => sync.bring(&path, hint, &incoming)?,
                None => {}
            }
            Ok(())
        });
        if pending.is_empty() && std::mem::take(&mut is_removing) {
            pending = std::mem::take(&mut later);
        }
    }
    for verdict in &verdicts {
        if let Files::KeepOut(kept_out) = verdict {
            kept_out.hide_new_directories(&mut sync);
        }
    }
    follow_renames(&mut sync, &fresh);
    // A reader soon closes its file. One that stays open is covered after the host's change.
    let deadline = Instant::now() + Duration::from_secs(1);
    for path in request.to_cover.iter().filter(|_| !follows) {
        if is_followed(sync.trees, path) {
            sync.attempt(path, |sync| {
                loop {
                    match sync.cover(path) {
                        Err(Refusal::InUse) if Instant::now() < deadline => {
                            std::thread::sleep(Duration::from_millis(1));
                        }
                        other => break other,
                    }
                }
            });
        }
    }
    let mut report = sync.report;
    report.conflicts.retain(|(path, _)| request.names(path));
    report.failed.retain(|(path, _)| request.names(path));
    trees.snapshot.save().map(|()| report)
}

/// What the box is to have of the host's at a path.
enum Policy<'a> {
    Host,
    Base,
    Uncommitted(&'a Repository, &'a KeptOut),
}

impl<'a> Policy<'a> {
    fn of(
        path: &Path,
        is_wanted: bool,
        history: Option<(&'a Repository, &'a Files)>,
        trees: &Trees,
    ) -> Result<Self, Refusal> {
        let is_ignored = || {
            trees.snapshot.listing(path) == Some(Listing::Ignored)
                || trees.snapshot.is_in_ignored_directory(path)
        };
        Ok(match history {
            _ if !is_wanted && !is_ignored() => Self::Base,
            Some((_, Files::Wait)) => return Err(Refusal::InUse),
            Some((repository, Files::KeepOut(it))) if it.bears_on(path) => {
                Self::Uncommitted(repository, it)
            }
            _ => Self::Host,
        })
    }

    fn incoming(&self, path: &Path, trees: &Trees) -> std::io::Result<Option<Incoming>> {
        match self {
            Self::Host => trees.record_host(path).map(Some),
            Self::Uncommitted(repository, kept_out) => kept_out.incoming(path, repository, trees),
            Self::Base => match trees.base(path) {
                // It changed before it was recorded, so this is the earliest version that there is.
                Some(Base::Unknown) => trees.record_host(path).map(Some),
                base => Ok(base.and_then(|base| trees.recall(base))),
            },
        }
    }
}

/// Adds the former contents of each directory that the host has deleted.
pub fn add_former_contents(trees: &Trees, hints: &mut Hints) {
    let mut former = Vec::new();
    for (path, hint) in hints.iter() {
        let was_directory = (trees.base(path))
            .is_some_and(|base| base.version().is_some_and(|it| it.node.is_directory()));
        if !was_directory || matches!(trees.host_node(path), Ok(Some(it)) if it.is_directory()) {
            continue;
        }
        former.extend(
            trees
                .snapshot
                .within(path)
                .map(|(path, _)| (path.to_owned(), hint.is_fresh)),
        );
        if let Some((root, within)) = trees.locate(path) {
            let records = root.records_within(within);
            former.extend(records.map(|it| (root.host.path.join(&it.path), hint.is_fresh)));
        }
    }
    for (path, is_fresh) in former {
        hints.entry(path).or_default().is_fresh |= is_fresh;
    }
}

/// A directory that the base lacks can be covered only once all in it is.
fn add_absent_parents(trees: &Trees, hints: &mut Hints) {
    let is_absent = |path: &&Path| trees.base(path).is_some_and(|base| base.is_absent());
    let parents = hints
        .keys()
        .flat_map(|it| it.ancestors().skip(1).take_while(is_absent));
    for parent in parents.map(PathBuf::from).collect::<Vec<_>>() {
        hints.entry(parent).or_default();
    }
}

/// The project's repository, and those within it that some paths belong to.
pub struct Repositories {
    /// The deepest git directory comes first.
    pub all: Vec<Repository>,
    /// By directory: the top of the work tree that holds it.
    tops: HashMap<PathBuf, Option<PathBuf>>,
}

impl Repositories {
    pub fn of(trees: &Trees, hints: &Hints) -> Self {
        let mut found = Self {
            all: Vec::new(),
            tops: HashMap::new(),
        };
        let parents = hints.keys().filter_map(|path| path.parent());
        for directory in parents.chain([&*trees.project]) {
            found.top_of(directory);
        }
        let mut tops: Vec<_> = found.tops.values().flatten().collect();
        tops.sort();
        tops.dedup();
        let work_trees = tops.into_iter().filter_map(|top| WorkTree::at(top));
        found.all = (work_trees.filter_map(|it| Repository::of(it, trees))).collect();
        (found.all).sort_by_key(|it| {
            let is_linked = it.git_dir != it.common_dir && !trees.project.starts_with(&it.top);
            (
                is_linked,
                std::cmp::Reverse(it.git_dir.components().count()),
            )
        });
        found
    }

    fn top_of(&mut self, directory: &Path) -> Option<PathBuf> {
        if let Some(known) = self.tops.get(directory) {
            return known.clone();
        }
        let top = match directory.join(".git").symlink_metadata() {
            Ok(_) => Some(directory.to_owned()),
            Err(_) => directory.parent().and_then(|parent| self.top_of(parent)),
        };
        self.tops.insert(directory.to_owned(), top.clone());
        top
    }

    fn holding(&mut self, path: &Path) -> Option<usize> {
        let top = self.top_of(path.parent()?)?;
        self.all.iter().position(|it| it.top == top)
    }
}
