//! Syncing a box that has no live run: as one starts, or because the user asks.

use std::path::PathBuf;

use super::heads::Histories;
use super::hint::Hints;
use super::pass::{Repositories, Request, sync};
use super::scan::{Found, Scan};
use super::summary::Report;
use super::trees::Trees;
use super::writer::IdleWriter;
use crate::changes::base::base_index::Layer;
use crate::changes::base::stat_cache::StatCache;
use crate::changes::base::store::ContentStore;
use crate::changes::limits::MAX_RECORDED_PATHS;
use crate::common::error::{Error, OrAbsent, Result};
use crate::common::text::show;
use crate::git::ignored::IgnoreRules;
use crate::git::layout::{in_git_dir, is_bulk};
use crate::overlay::StagedBox;

/// Brings the host's edits in, or keeps them out. Every path of the box must have its base.
pub fn sync_idle(staged: &StagedBox, request: &Request) -> Result<Report> {
    sync_with(staged, &mut Trees::open(staged)?, &[], request)
}

/// The same as a run starts, which is about to see the directories `shown`. A box that does not
/// follow records all of them first. One that does lists only their tops, and leaves the rest to
/// the run's follower.
pub fn sync_at_start(staged: &StagedBox, shown: &[PathBuf]) -> Result<Report> {
    let mut trees = Trees::open(staged)?;
    if !trees.follows {
        return sync_with(staged, &mut trees, shown, &Request::default());
    }
    let report = match staged.is_untouched() && trees.snapshot.is_empty() {
        true => Report::default(),
        false => sync_with(staged, &mut trees, &[], &Request::default())?,
    };
    for directory in shown {
        Scan::list_quickly(&mut trees, directory);
    }
    trees.snapshot.save().map(|()| report)
}

fn sync_with(
    staged: &StagedBox,
    trees: &mut Trees,
    shown: &[PathBuf],
    request: &Request,
) -> Result<Report> {
    let hints = find_changed(staged, trees, shown)?;
    let layers = Layer::all_of(staged);
    let mut writer = IdleWriter::new(staged, &layers);
    let report = sync(trees, &mut writer, hints, request);
    writer.finish().and(report)
}

/// The paths at which the host may have left the base. In a box that follows, the work is in
/// proportion to the box, and not to the project.
pub fn find_changed(staged: &StagedBox, trees: &mut Trees, shown: &[PathBuf]) -> Result<Hints> {
    let mut hints = Hints::new();
    let mut tops = [trees.snapshot.tops(), shown.to_vec()].concat();
    changed_beneath_the_box(trees, &mut hints, &mut tops);
    tops.sort();
    tops.dedup_by(|later, earlier| later.starts_with(earlier));
    let mut scan = match trees.follows {
        true => Scan::default(),
        false => Scan::with(StatCache::load(&ContentStore::at(&staged.contents_dir()))),
    };
    tops.iter().for_each(|top| scan.add(trees, top));
    let mut found = |found: Found| {
        if let Found::Changed(path) = found {
            hints.entry(path.to_owned()).or_default();
        }
    };
    while !scan.is_done() {
        scan.advance(trees, &mut found, &|| false);
    }
    scan.save_cache(false);
    if scan.was_cut_short() && !trees.follows {
        let project = show(&trees.project);
        let problem = format!(
            "{project} has more than {MAX_RECORDED_PATHS} paths, too many to snapshot for `--no-follow`"
        );
        return Err(
            Error::new(problem).hint("have git ignore its large directories, or use `--follow`")
        );
    }
    Ok(hints)
}

/// Adds to `covered` the directories in which the box hides whatever the host adds.
pub fn changed_beneath_the_box(trees: &Trees, hints: &mut Hints, covered: &mut Vec<PathBuf>) {
    for root in &trees.roots {
        let mut rules = IgnoreRules::of(&root.host);
        let mut skipped = None;
        for record in root.records_within("".as_ref()) {
            let (path, base) = (&record.path, record.base.version().map(|it| it.node));
            if skipped.is_some_and(|directory| path.starts_with(directory)) {
                continue;
            }
            let (host, absolute) = (
                root.host.node(path).or_absent(path).flatten(),
                root.host.path.join(path),
            );
            let is_own_directory =
                || matches!(root.upper.node(path), Ok(Some(it)) if it.is_directory());
            let is_directory = host.is_some_and(|it| it.is_directory());
            let is_git_bulk = || root.is_git_data(path) && is_bulk(path);
            if (is_directory || is_own_directory()) && (is_git_bulk() || rules.skips(path)) {
                skipped = Some(path);
                continue;
            }
            if is_directory && (record.sealed || base.is_none_or(|it| !it.is_directory())) {
                covered.push(absolute.clone());
            }
            if host != base || (host.is_none() && !record.base.is_absent()) {
                hints.entry(absolute).or_default();
            }
        }
    }
}

pub fn has_git_data(staged: &StagedBox) -> bool {
    (staged.roots().iter())
        .any(|root| root.upper.join(".git").exists() || in_git_dir(&root.host, "".as_ref()))
}

/// Whether both sides have moved in git and the two histories may have joined since, by a rebase
/// in the box or a pull on the host. Only a sync would notice. `has_run` is whether a run has had
/// the box since its last sync.
pub fn may_have_rejoined(staged: &StagedBox, has_run: bool) -> Result<bool> {
    if !has_git_data(staged) {
        return Ok(false);
    }
    let trees = Trees::open(staged)?;
    let repositories = Repositories::of(&trees, &Hints::new()).all;
    Ok(repositories.iter().any(|repository| {
        Histories::of(repository, &trees).have_joined(repository, &trees)
            || (has_run && repository.has_host_aliases(&trees))
    }))
}

/// For the end of a run too short to have been scanned. If the box has touched the repository,
/// the next sync must know where the host's HEAD was.
pub fn record_git_state(staged: &StagedBox) -> Result<()> {
    if !has_git_data(staged) {
        return Ok(());
    }
    let mut trees = Trees::open(staged)?;
    let mut scan = Scan::default();
    for repository in Repositories::of(&trees, &Hints::new()).all {
        if repository.is_touched(&trees) {
            scan.add(&trees, &repository.common_dir);
        }
    }
    while !scan.is_done() {
        scan.advance(&mut trees, &mut |_| (), &|| false);
    }
    trees.snapshot.save()
}
