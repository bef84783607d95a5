//! The single description of a box's changes that `status` and `diff` show and `commit` applies.

pub mod git;
pub mod hazards;
pub mod links;
pub mod moved;
pub mod outline;
pub mod renames;
pub mod resolve;
pub mod scan_upper;
pub mod shown;
pub mod symlinks;
pub mod units;
mod unwritable;
pub mod verdicts;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::git::Repository;
use self::hazards::Hazards;
use self::outline::Outline;
use self::scan_upper::UpperScan;
use self::units::{Unit, virtualenv};
use self::verdicts::HeldBefore;
use crate::changes::base::base_index::Layer;
use crate::changes::base::runs::Runs;
use crate::changes::base::version::{BaseContents, Digest};
use crate::changes::change::{Change, Conflict, Kind, OtherName, Role};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::side::Side;
use crate::changes::upper::{Seen, Upper};
use crate::common::error::{Context, Result};
use crate::common::tree::{FileKind, Node, Time, Tree, innermost, now};
use crate::git::ignored::IgnoreRules;
use crate::overlay::{Root, StagedBox};

/// Longer than a tick of the clock that stamps files.
const TICK: Duration = Duration::from_millis(11);
const ATTEMPTS: usize = 3;
/// Reading commits is for the summary, which has no room for more.
const DESCRIBED_REPOSITORIES: usize = 50;
/// A full file system ends a write at a multiple of this.
const BLOCK: u64 = 4096;

/// From today's host to the merged result. It stays usable after the box's lock is dropped.
pub struct ChangePlan {
    pub project: PathBuf,
    pub live: bool,
    /// By root, then by path. A directory is here only if it is empty or its mode or type changed.
    pub changes: Vec<Change>,
    pub repositories: Vec<Repository>,
    pub units: Vec<Unit>,
    /// When the reading of the host began.
    started: Time,
    /// By change, what the host had in the files that differ from their bases.
    pub(in crate::changes) host_digests: BTreeMap<usize, Digest>,
    pub(in crate::changes) roots: Vec<PlannedRoot>,
    /// For each repository, the place of its root in `roots`, and its path there.
    pub(in crate::changes) git_dirs: Vec<(usize, Arc<Path>)>,
    /// Whether no git command was at work in the box while it was read.
    pub(in crate::changes) git_is_steady: bool,
    /// The box's directory of records, which every run and every command that edits it changes.
    pub(in crate::changes) records: Option<Node>,
}

pub(in crate::changes) struct PlannedRoot {
    pub scan: UpperScan,
    /// The directories that come and go with the changes beneath them, sorted.
    pub implied: Vec<Change>,
}

impl ChangePlan {
    pub fn of(staged: &StagedBox) -> Result<Self> {
        let (runs, base_contents) = (Runs::load(staged)?, BaseContents::of(staged));
        let live = staged.is_live();
        let (first_started, mut attempt) = (now(), 1);
        let (outlines, git_is_steady) = loop {
            let started = now();
            let layers = Layer::all_of(staged).into_iter();
            let outlines = layers.map(|layer| Outline::of(staged, layer, &runs, &base_contents));
            let outlines = outlines.collect::<Result<Vec<_>>>()?;
            // What a full store has no room for is found again by the next plan.
            outlines
                .iter()
                .for_each(|outline| drop(outline.scan.save()));
            let is_steady = !live
                || outlines
                    .iter()
                    .all(|outline| git_is_steady(outline, started));
            if is_steady || attempt == ATTEMPTS {
                break (outlines, is_steady);
            }
            attempt += 1;
            std::thread::sleep(TICK);
        };
        Ok(Self {
            live,
            git_is_steady,
            started: first_started,
            ..Self::of_idle(staged, outlines, &base_contents)
        })
    }

    /// From outlines of the box as it is now.
    pub(in crate::changes) fn of_idle(
        staged: &StagedBox,
        mut outlines: Vec<Outline>,
        base_contents: &BaseContents,
    ) -> Self {
        let wholes = outlines.iter_mut().enumerate().flat_map(|(root, outline)| {
            virtualenv::note(outline);
            (outline.wholes.iter()).map(move |(kind, path)| (root, *kind, path.clone()))
        });
        let wholes = wholes.collect();
        let mut plan = Self::from_outlines(staged, outlines, base_contents);
        if staged.may_have_filled_store() {
            plan.changes.iter_mut().for_each(hold_if_cut_short);
        }
        for root in &plan.roots {
            let mut rights = unwritable::Rights::in_tree(&root.scan.host);
            let changes = plan
                .changes
                .iter_mut()
                .filter(|change| change.root == root.scan.host.path);
            changes.for_each(|change| rights.hold(change));
        }
        plan.find_units(wholes);
        let digest = |(index, change): (usize, &Change)| {
            let differs = change.role == Role::File && (change.merged || change.conflict.is_some());
            let old = change
                .old
                .as_ref()
                .filter(|old| differs && old.size <= MERGED_SIZE)?;
            Some((index, Digest::of(old, &change.absolute())?))
        };
        plan.host_digests = plan.changes.iter().enumerate().filter_map(digest).collect();
        Self {
            records: records_node(staged),
            ..plan
        }
    }

    pub(in crate::changes) fn from_outlines(
        staged: &StagedBox,
        mut outlines: Vec<Outline>,
        base_contents: &BaseContents,
    ) -> Self {
        if outlines.iter().any(|outline| !outline.changes.is_empty()) {
            for outline in &mut outlines {
                moved::follow_host_renames(staged, outline, base_contents);
            }
            let (hazards, held_before) = (Hazards::load(), HeldBefore::load(staged));
            for outline in &mut outlines {
                mark_ignored(&outline.scan.host, &mut outline.changes);
                hazards.mark(&outline.virtualenvs(), &held_before, &mut outline.changes);
            }
            links::mark(&mut outlines, &hazards, &held_before);
        }
        let mut plan = Self::empty(staged.project());
        outlines
            .into_iter()
            .for_each(|outline| plan.add(outline, base_contents));
        plan
    }

    /// Changes that no box holds, by root and sorted by path. It is only for showing.
    pub(in crate::changes) fn of_differences(
        project: &Path,
        roots: Vec<(Arc<Tree>, Vec<Change>)>,
    ) -> Self {
        let mut plan = Self::empty(project);
        for (host, mut changes) in roots {
            mark_ignored(&host, &mut changes);
            take_implied(&mut changes);
            join_renames(None, &mut changes);
            plan.changes.append(&mut changes);
        }
        plan
    }

    fn empty(project: &Path) -> Self {
        Self {
            project: project.to_owned(),
            live: false,
            changes: Vec::new(),
            repositories: Vec::new(),
            units: Vec::new(),
            started: Time::MIN,
            host_digests: BTreeMap::new(),
            roots: Vec::new(),
            git_dirs: Vec::new(),
            git_is_steady: true,
            records: None,
        }
    }

    fn add(&mut self, outline: Outline, base_contents: &BaseContents) {
        let Outline {
            scan,
            mut changes,
            repositories,
            ..
        } = outline;
        for index in changes
            .iter_mut()
            .filter_map(|change| change.repository.as_mut())
        {
            *index += self.repositories.len();
        }
        for (git_dir, mut repository) in repositories {
            if self.repositories.len() < DESCRIBED_REPOSITORIES {
                git::describe(&scan, &git_dir, &mut repository);
            }
            repository.see_from(&self.project);
            self.repositories.push(repository);
            self.git_dirs.push((self.roots.len(), git_dir));
        }
        let implied = take_implied(&mut changes);
        join_renames(Some((&scan, base_contents)), &mut changes);
        if self.changes.is_empty() {
            self.changes = changes;
        } else {
            self.changes.append(&mut changes);
        }
        self.roots.push(PlannedRoot { scan, implied });
    }

    /// The place in `roots` of a change's root.
    pub(in crate::changes) fn root_of(&self, change: &Change) -> usize {
        let is_its = |root: &PlannedRoot| Arc::ptr_eq(&root.scan.host.path, &change.root);
        self.roots.iter().position(is_its).unwrap_or_default()
    }

    pub(in crate::changes) fn scan_of(&self, change: &Change) -> &UpperScan {
        &self.roots[self.root_of(change)].scan
    }

    /// Whether a host file could have been written since it was read, and still have these times.
    pub(in crate::changes) fn is_racy(&self, node: &Node) -> bool {
        !node.predates(self.started.saturating_sub(TICK.as_nanos() as Time))
    }

    /// Whether nothing can have happened to the box since this plan was made.
    pub(in crate::changes) fn is_current(&self, staged: &StagedBox) -> bool {
        !self.live && !staged.is_live() && self.records == records_node(staged)
    }
}

pub(in crate::changes) fn records_node(staged: &StagedBox) -> Option<Node> {
    Node::at(rustix::fs::CWD, staged.records_dir()).ok()?
}

/// A walk lists objects before refs, so a ref that moved during it may name an object it missed.
fn git_is_steady(outline: &Outline, started: Time) -> bool {
    let scan = &outline.scan;
    let settled = started - TICK.as_nanos() as Time;
    let mut items = (outline.repositories.iter()).flat_map(|(git_dir, _)| scan.within(git_dir));
    items.all(|item| {
        let Some(node) = item.boxed.filter(|node| !node.is_directory()) else {
            return true;
        };
        let is_object = item.path().iter().any(|name| name == "objects");
        let is_lock = item
            .path()
            .extension()
            .is_some_and(|extension| extension == "lock");
        is_object
            || (!is_lock
                && node.ctime < settled
                && scan.upper.node(item.path()).ok() == Some(Some(node)))
    })
}

fn hold_if_cut_short(change: &mut Change) {
    if let (Kind::Modified, Some(old), Some(new)) = (change.kind, &change.old, &change.new)
        && new.size < old.size
        && new.size % BLOCK == 0
        && change.repository.is_none()
    {
        change.conflict.get_or_insert(Conflict::CutShort);
    }
}

fn mark_ignored(host: &Arc<Tree>, changes: &mut [Change]) {
    let mut rules = IgnoreRules::of(host);
    for change in changes {
        let depth = rules.covering(&change.path, change.is_directory());
        change.ignored = depth.and_then(|depth| depth.try_into().ok());
    }
}

fn take_implied(changes: &mut Vec<Change>) -> Vec<Change> {
    let holds_next = |pair: &[Change]| {
        let comes_or_goes = matches!(pair[0].kind, Kind::Added | Kind::Deleted);
        comes_or_goes && pair[0].is_directory() && pair[1].path.starts_with(&pair[0].path)
    };
    let is_implied: Vec<_> = changes.windows(2).map(holds_next).collect();
    let mut is_implied = is_implied.into_iter();
    changes
        .extract_if(.., |_| is_implied.next() == Some(true))
        .collect()
}

/// Folds each deletion that has a like addition into it. What the host changed in the deleted
/// file is merged into the added one, or else the pair is held as one.
fn join_renames(bases: Option<(&UpperScan, &BaseContents)>, changes: &mut Vec<Change>) {
    let candidates = |kind| {
        changes.iter().enumerate().filter(move |(_, change)| {
            let is_file = |side: &Side| matches!(side.kind, FileKind::File | FileKind::Symlink);
            (change.kind, change.role) == (kind, Role::File)
                && change.old.iter().chain(&change.new).all(is_file)
                && (change.ignored, change.repository, change.runs_on_host) == (None, None, None)
                && matches!(change.conflict, None | Some(Conflict::HostChanged))
        })
    };
    let as_deleted = |change: &Change| {
        let (scan, base_contents) = bases?;
        let base = scan
            .item(&change.path)?
            .base()
            .version()
            .filter(|_| change.conflict.is_some())?;
        Some(Side::file(base.node.mode, base.contents(base_contents)?))
    };
    let gone: Vec<_> = candidates(Kind::Deleted)
        .filter_map(|(index, change)| Some((index, as_deleted(change).or(change.old.clone())?)))
        .collect();
    if gone.is_empty() {
        return;
    }
    let added: Vec<_> = candidates(Kind::Added)
        .filter_map(|(index, change)| Some((index, change.new.clone()?)))
        .collect();
    let pairs = renames::pair(&named(changes, &gone), &named(changes, &added));
    let mut is_joined = vec![false; changes.len()];
    for (from, to, similarity) in pairs {
        let (from, to) = (gone[from].0, added[to].0);
        is_joined[from] = true;
        changes[to] = Change {
            kind: Kind::Renamed,
            other_name: Some(OtherName::From(changes[from].path.clone(), similarity).into()),
            old: changes[from].old.clone(),
            conflict: changes[from].conflict,
            attention: changes[to].attention.or(changes[from].attention),
            ..changes[to].clone()
        };
        if let Some((scan, base_contents)) = bases {
            moved::merge_across_rename(scan, &mut changes[to], base_contents);
        }
    }
    let mut is_joined = is_joined.into_iter();
    changes.retain(|_| is_joined.next() == Some(false));
}

fn named<'a>(changes: &'a [Change], sides: &'a [(usize, Side)]) -> Vec<(&'a Path, &'a Side)> {
    let named = sides
        .iter()
        .map(|(index, side)| (&*changes[*index].path, side));
    named.collect()
}

/// A file as a run would see it, by its absolute path. `None` if it would see none, and outside
/// the box's roots.
pub fn read_file(staged: &StagedBox, path: &Path) -> Result<Option<Side>> {
    let Some((root, path)) = root_holding(staged, path) else {
        return Ok(None);
    };
    let (host, upper) = (Tree::open(&root.host)?, Upper::open(root)?);
    let side = || match upper.look_up(path)? {
        Seen::Own(node) => Side::stored(&upper, &path.into(), node).map(Some),
        Seen::Host if !root.hidden.iter().any(|hidden| path.starts_with(hidden)) => {
            let node = host.node(path)?;
            node.map(|node| Side::stored(&host, &path.into(), node))
                .transpose()
        }
        _ => Ok(None),
    };
    side().with_context(|| host.cannot("read", path))
}

/// The deepest root that holds an absolute path, and the path within it.
pub(in crate::changes) fn root_holding<'a>(
    staged: &'a StagedBox,
    path: &'a Path,
) -> Option<(&'a Root, &'a Path)> {
    innermost(staged.roots().iter().map(|root| (root, &root.host)), path)
}
