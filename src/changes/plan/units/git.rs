//! The units that git makes: a repository's state, a linked work tree, and a sparse checkout.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Unit, UnitKind};
use crate::changes::change::{Change, Kind, Role};
use crate::changes::plan::ChangePlan;
use crate::changes::plan::git::soundness::BoxGitDir;
use crate::changes::plan::symlinks::Links;
use crate::changes::side::Side;
use crate::common::tree::{innermost, split};
use crate::git::effective_config::MAX_CONFIG;
use crate::git::layout::{UNFINISHED, WORK_TREES, in_git_dir};
use crate::git::{GitFiles, WorkTree, config_values};

const SPARSE_KEYS: [&str; 4] = [
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
    "extensions.worktreeconfig",
];

pub fn find(plan: &mut ChangePlan) -> Vec<Unit> {
    let mut units = Vec::new();
    let mut indexed = BTreeSet::new();
    for index in 0..plan.changes.len() {
        let change = &plan.changes[index];
        let (directory, name) = split(&change.path);
        if !matches!(
            name.as_bytes(),
            b".git" | b"gitdir" | b"index" | b"sparse-checkout"
        ) || !in_git_dir(&change.root, &change.path)
        {
            continue;
        }
        let directory: PathBuf = change.root.join(directory).components().collect();
        match name.as_bytes() {
            b".git" => units.extend(directory_of_work_tree(plan, index)),
            b"gitdir" if split(&directory).0.ends_with(WORK_TREES) => {
                units.push(records(plan, index, &directory))
            }
            b"index" if change.repository.is_some() => drop(indexed.insert(directory)),
            b"sparse-checkout" if directory.ends_with("info") => {
                _ = indexed.insert(split(&directory).0.to_owned())
            }
            _ => {}
        }
    }
    let elsewhere: BTreeSet<_> = units.iter().flat_map(|unit| unit.members.clone()).collect();
    let places = plan.repositories.iter().map(|it| it.git_dir.clone());
    let mut states: Vec<_> = places
        .map(|place| Unit::new(UnitKind::Repository, place, []))
        .collect();
    for (index, change) in plan.changes.iter().enumerate() {
        if let Some(repository) = change.repository
            && change.role != Role::GitObject
            && !elsewhere.contains(&index)
        {
            states[repository].members.push(index);
        }
        // Without its records, a rebase's HEAD and index could be neither continued nor aborted.
        if change.runs_on_host == Some(UNFINISHED) && !elsewhere.contains(&index) {
            let places = states.iter().map(|unit| &unit.place);
            if let Some((number, _)) = innermost((0..).zip(places), &change.absolute()) {
                let state: &mut Unit = &mut states[number];
                state.members.push(index);
            }
        }
    }
    units.extend(states);
    units.extend(
        indexed
            .iter()
            .filter_map(|git_dir| sparse_checkout(plan, git_dir)),
    );
    units
}

/// The path in a one-line file of git's, which is relative to `directory`.
fn pointed_to(side: &Side, prefix: &str, directory: &Path) -> Option<PathBuf> {
    let text = side.snapshot(4096)?;
    let named = OsStr::from_bytes(text.strip_prefix(prefix.as_bytes())?.trim_ascii());
    Links::on_host().trail(&directory.join(named)).pop()
}

/// `pointer` is a `.git` file. If it comes or goes, so does all beside it.
fn directory_of_work_tree(plan: &mut ChangePlan, pointer: usize) -> Option<Unit> {
    let change = &plan.changes[pointer];
    let top = split(&change.absolute()).0.to_owned();
    let records = pointed_to(
        change.old.as_ref().xor(change.new.as_ref())?,
        "gitdir:",
        &top,
    )?;
    let mut unit = Unit::new(UnitKind::WorkTree, top.clone(), plan.beneath(&top));
    if split(&records).0.ends_with(WORK_TREES) {
        plan.changes[pointer].runs_on_host = Some("a git work tree");
        return Some(unit);
    }
    // A submodule's configuration names its directory.
    unit.members.extend(plan.at(&records.join("config")));
    (records.iter().any(|name| name == "modules")).then_some(unit)
}

/// `back_link` is the `gitdir` file among a work tree's records, which names its `.git` file.
fn records(plan: &mut ChangePlan, back_link: usize, records: &Path) -> Unit {
    let change = plan.changes[back_link].clone();
    let is_record = |index: &usize| {
        let other = &plan.changes[*index];
        other.role != Role::GitObject
            && (change.kind != Kind::Modified || other.repository.is_none())
    };
    let mut unit = Unit::new(
        UnitKind::WorkTree,
        records.to_owned(),
        plan.beneath(records).filter(is_record),
    );
    let mut is_explained = true;
    for (side, is_new) in [(&change.old, false), (&change.new, true)] {
        let Some(side) = side else { continue };
        let pointer = pointed_to(side, "", records).unwrap_or_default();
        let names_records = |index: &usize| {
            let other = &plan.changes[*index];
            let side = if is_new { &other.new } else { &other.old };
            side.as_ref()
                .and_then(|side| pointed_to(side, "gitdir:", split(&pointer).0))
                .as_deref()
                == Some(records)
        };
        match plan
            .at(&pointer)
            .filter(|_| pointer.ends_with(".git"))
            .filter(names_records)
        {
            Some(index) => {
                unit.members.push(index);
                unit.place = split(&pointer).0.to_owned();
            }
            None => {
                is_explained = false;
                if !is_new && pointer.exists() {
                    plan.changes[back_link].runs_on_host =
                        Some("the records of a work tree that still exists");
                }
            }
        }
    }
    // Accepting the work tree accepts the two files that only tie it to this repository.
    if is_explained {
        let common = split(split(records).0).0;
        let is_usual = |index: &usize| {
            let new = plan.changes[*index].new.as_ref();
            new.is_none_or(|new| pointed_to(new, "", records).as_deref() == Some(common))
        };
        for index in plan
            .at(&records.join("commondir"))
            .filter(is_usual)
            .into_iter()
            .chain([back_link])
        {
            plan.changes[index].runs_on_host = None;
        }
    }
    unit
}

/// The patterns, their switches, the index, and the files that these bring in or take away.
fn sparse_checkout(plan: &ChangePlan, git_dir: &Path) -> Option<Unit> {
    let patterns = git_dir.join("info/sparse-checkout");
    let mut members = Vec::from_iter(plan.at(&patterns));
    if members.is_empty() && !patterns.exists() {
        return None;
    }
    let (above, _) = split(git_dir);
    let common = if above.ends_with(WORK_TREES) {
        split(above).0
    } else {
        git_dir
    };
    let switches = |side: &Option<Side>| {
        let text = side
            .as_ref()
            .and_then(|side| side.snapshot(MAX_CONFIG))
            .unwrap_or_default();
        SPARSE_KEYS.map(|key| config_values(&text, key))
    };
    let is_switched =
        |index: &usize| switches(&plan.changes[*index].old) != switches(&plan.changes[*index].new);
    let files = [common.join("config"), git_dir.join("config.worktree")];
    members.extend(
        files
            .iter()
            .filter_map(|file| plan.at(file))
            .filter(is_switched),
    );
    let own = WorkTree::enclosing(&plan.project)
        .filter(|own| own.git_dir.canonicalize().is_ok_and(|it| it == git_dir));
    let top = own.map_or(above.to_owned(), |own| own.top);
    let index = plan.at(&git_dir.join("index"));
    if let Some(index) = index {
        members.extend(shown_or_hidden(plan, &plan.changes[index], &top));
    }
    (!members.is_empty()).then(|| {
        Unit::new(
            UnitKind::SparseCheckout,
            top,
            members.into_iter().chain(index),
        )
    })
}

/// The files that come or go because the index now expects them, or no longer does.
fn shown_or_hidden(plan: &ChangePlan, index: &Change, top: &Path) -> Vec<usize> {
    let (scan, (path, name)) = (plan.scan_of(index), split(&index.path));
    let skipped = |files: &dyn GitFiles| files.index(name.as_ref()).unwrap_or_default().skipped();
    let (before, after) = (
        skipped(&scan.host_git_dir(path)),
        skipped(&BoxGitDir { scan, path }),
    );
    let hidden = after.difference(&before).map(|path| (path, Kind::Deleted));
    let shown = before.difference(&after).map(|path| (path, Kind::Added));
    let changes = hidden.chain(shown).flat_map(|(path, kind)| {
        (plan.beneath(&top.join(path))).filter(move |&index| plan.changes[index].kind == kind)
    });
    changes.collect()
}
