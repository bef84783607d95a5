//! Bringing the host's refs into a box. They are compared by value, whether loose or packed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::FileSync;
use super::heads::Histories;
use super::hint::Hints;
use super::repository::{Repository, Source};
use super::writer::Refusal;
use crate::changes::base::base_index::Base;
use crate::changes::side::Side;
use crate::changes::upper::Seen;
use crate::common::error::OrAbsent;
use crate::git::refs::{self, HOST_REFS};

/// Takes the refs out of `hints`, and syncs them.
pub fn sync_refs(
    sync: &mut FileSync,
    repository: &Repository,
    histories: &Histories,
    hints: &mut Hints,
) {
    let trees = &*sync.trees;
    let is_directory = |path: &Path| {
        let base = trees.base(path).and_then(|it| Some(it.version()?.node));
        (trees.host_node(path).or_absent(path).flatten().or(base))
            .is_some_and(|it| it.is_directory())
    };
    let loose = hints.extract_if(.., |path, _| {
        repository.ref_at(path).is_some() && !is_directory(path)
    });
    let mut names: BTreeSet<PathBuf> = loose
        .filter_map(|(path, _)| repository.ref_at(&path).map(PathBuf::from))
        .collect();
    let packed_path = repository.packed_path();
    if hints.contains_key(&packed_path) {
        let [base, host] = [Source::Base, Source::Host].map(|it| &repository.packed(trees, it).0);
        let all = base.keys().chain(host.keys());
        names.extend(all.filter(|it| base.get(*it) != host.get(*it)).cloned());
        // The box's own copy stays, with its base, so that `commit` can tell what it changed.
        if !matches!(trees.seen(&packed_path), Ok(Seen::Host)) {
            hints.remove(&packed_path);
        }
    }
    names.extend(
        [&histories.own.branch, &histories.host.branch]
            .into_iter()
            .flatten()
            .cloned(),
    );
    names.retain(|name| !name.starts_with(HOST_REFS));
    for name in names {
        let path = repository.common_dir.join(&name);
        sync.attempt(&path, |sync| sync_ref(sync, repository, histories, &name));
    }
}

fn sync_ref(
    sync: &mut FileSync,
    repository: &Repository,
    histories: &Histories,
    name: &Path,
) -> Result<(), Refusal> {
    let path = repository.common_dir.join(name);
    let seen = sync.trees.seen(&path)?;
    let [base, host, own] = [Source::Base, Source::Host, Source::Own]
        .map(|source| repository.value(sync.trees, source, name));
    // Were its base to advance now, no sync would ever see that the host had moved.
    if histories.host.branch.as_deref() == Some(name) && host != histories.host.commit {
        return Err(Refusal::InUse);
    }
    let is_pinned = histories.pins(name, repository, sync.trees);
    let leads = |earlier: &Option<String>, later: &Option<String>| {
        let objects = || repository.objects(sync.trees);
        (earlier.as_ref().zip(later.as_ref())).is_some_and(|(a, b)| objects().leads_to(a, b))
    };
    let (value, has_hosts) = match () {
        () if host == base || own == host => (&own, true),
        () if is_pinned => (&own, false),
        () if own == base || name.starts_with("refs/remotes") || leads(&own, &host) => {
            (&host, true)
        }
        // A host that went back has dropped commits, which the box must not bring again.
        () => (&own, leads(&host, &own) && !leads(&host, &base)),
    };
    let [old, new] = [&base, &host].map(|it| sync.trees.record_made(&path, as_file(it.as_ref())));
    if !has_hosts {
        // From now on the base must not depend on what the host packs.
        sync.trees
            .snapshot
            .advance(&path, old.base.clone(), Vec::new());
    }
    set(sync, repository, name, seen, value.as_ref())?;
    if has_hosts && host != base {
        // A loose ref that is absent may be packed, so a base that says so must be a sync's.
        sync.trees
            .snapshot
            .advance(&path, old.base.clone(), Vec::new());
        sync.advance(&path, &old.base, &new, false);
        sync.report.brought.push(path);
    } else if has_hosts && matches!(sync.trees.base(&path), Some(Base::Unknown)) && own == host {
        sync.trees.snapshot.advance(&path, new.base, Vec::new());
    }
    let Some(alias) = refs::host_alias(name) else {
        return Ok(());
    };
    let seen = sync.trees.seen(&repository.common_dir.join(&alias))?;
    // After a kill, the alias is all that says that the base has yet to advance.
    if matches!(seen, Seen::Own(_)) {
        sync.trees.snapshot.save().map_err(Refusal::Failed)?;
    }
    set(
        sync,
        repository,
        &alias,
        seen,
        host.as_ref().filter(|_| !has_hosts),
    )
}

fn as_file(value: Option<&String>) -> Option<Side> {
    value.map(|value| Side::file(0o644, format!("{value}\n").into_bytes()))
}

/// Makes a run see `value` for a ref, at whose loose file it saw `seen`.
fn set(
    sync: &mut FileSync,
    repository: &Repository,
    name: &Path,
    seen: Seen,
    value: Option<&String>,
) -> Result<(), Refusal> {
    if repository.value(sync.trees, Source::Shown, name).as_ref() == value {
        return Ok(());
    }
    if value.is_none()
        && repository
            .packed(sync.trees, Source::Shown)
            .get(name)
            .is_some()
    {
        let path = repository.packed_path();
        let seen = sync.trees.seen(&path)?;
        let text = repository.read(sync.trees, Source::Shown, &path);
        let text = refs::packed_without(&text.unwrap_or_default(), |it| it == name);
        sync.write(&path, seen, Some(&Side::file(0o644, text)), None)?;
    }
    sync.write(
        &repository.common_dir.join(name),
        seen,
        as_file(value).as_ref(),
        None,
    )
}
