//! Merging an edit with a rename on the other side, as git would.

use std::path::{Path, PathBuf};

use super::files::FileSync;
use super::trees::OpenRoot;
use super::writer::Refusal;
use crate::changes::base::version::Version;
use crate::changes::change::Conflict;
use crate::changes::plan::moved;
use crate::changes::side::Side;
use crate::changes::three_way::combine;
use crate::changes::upper::Seen;

/// Settles those of a sync's conflicts in which one side's deletion is half of a rename.
/// The host may yet put back what it has only just moved away, at the sorted `fresh` paths.
pub fn follow_renames(sync: &mut FileSync, fresh: &[PathBuf]) {
    let may_return = |(path, conflict): &mut (PathBuf, Conflict)| {
        *conflict == Conflict::HostDeleted && fresh.binary_search(path).is_ok()
    };
    let waiting = sync.report.conflicts.extract_if(.., may_return);
    sync.report.unsettled.extend(waiting.map(|(path, _)| path));
    for root in sync.trees.roots.clone() {
        for is_hosts in [false, true] {
            let deletion = match is_hosts {
                true => Conflict::HostDeleted,
                false => Conflict::HostChanged,
            };
            let conflicts = sync.report.conflicts.iter();
            let gone: Vec<_> = (conflicts.filter(|(_, conflict)| *conflict == deletion))
                .filter_map(|(path, _)| DeletedFile::at(path, &root, sync))
                .collect();
            for (place, to) in destinations(&gone, &root, sync, is_hosts) {
                let (gone, mut is_merged) = (&gone[place], true);
                sync.attempt(&gone.path, |sync| {
                    is_merged = gone.merge_into(&to, sync, is_hosts)?;
                    Ok(())
                });
                if is_merged {
                    sync.report
                        .conflicts
                        .retain(|it| *it != (gone.path.clone(), deletion));
                }
            }
        }
    }
}

struct DeletedFile {
    path: PathBuf,
    base: Version,
    side: Side,
}

impl DeletedFile {
    fn at(path: &Path, root: &OpenRoot, sync: &FileSync) -> Option<Self> {
        let (holder, _) = sync.trees.locate(path)?;
        let base = sync.trees.base(path)?.version()?.clone();
        Some(Self {
            path: Some(path.to_owned()).filter(|_| holder.host.path == root.host.path)?,
            side: base.side(&sync.trees.contents)?,
            base,
        })
    }

    /// Says whether the two changes go together.
    fn merge_into(&self, to: &Path, sync: &mut FileSync, is_hosts: bool) -> Result<bool, Refusal> {
        let trees = &*sync.trees;
        let [seen, seen_there] = [trees.seen(&self.path)?, trees.seen(to)?];
        let [host, host_there] = [trees.record_host(&self.path)?, trees.record_host(to)?];
        let own_there = trees.own_side(to, seen_there)?;
        let (edited, moved) = match is_hosts {
            // An editor that saves by way of a backup has put it back since.
            true if host.side.is_some() => return Ok(false),
            true => (trees.own_side(&self.path, seen)?, host_there.side.clone()),
            false => (host.side.clone(), own_there.clone()),
        };
        let text = |base: &Version| base.contents(&trees.contents);
        let Some(Ok(merged)) = (moved.zip(edited)).map(|(a, b)| combine(&self.base, text, &a, &b))
        else {
            return Ok(false);
        };
        // The box must have no change under the new name, but what an interrupted try left there.
        let is_free = seen_there == Seen::Host
            || host_there.base.matches(own_there.as_ref())
            || Side::are_same(own_there.as_ref(), Some(&merged));
        if is_hosts && !is_free {
            return Ok(false);
        }
        if is_hosts {
            // The file's arrival is no edit that a run's write could have missed.
            sync.trees.snapshot.set(to, None);
            sync.trees.snapshot.advance(to, host_there.base, Vec::new());
        }
        sync.write(to, seen_there, Some(&merged), None)?;
        if is_hosts {
            sync.write(&self.path, seen, None, None)?;
        }
        sync.advance(&self.path, &self.base.clone().into(), &host, false);
        sync.report.brought.push(to.to_owned());
        Ok(true)
    }
}

fn destinations(
    gone: &[DeletedFile],
    root: &OpenRoot,
    sync: &FileSync,
    is_hosts: bool,
) -> Vec<(usize, PathBuf)> {
    let trees = &*sync.trees;
    let named: Vec<_> = gone.iter().map(|it| (&*it.path, &it.side)).collect();
    let inodes: Vec<_> = gone.iter().map(|it| it.base.node.inode).collect();
    let is_new = |path: &Path, node| {
        let absolute = root.host.path.join(path);
        let was_there = |it: &crate::changes::base::snapshot::Entry| {
            !it.is_synced && it.base.version().is_some()
        };
        trees.locate(&absolute).is_some()
            && match is_hosts {
                true => {
                    !trees.snapshot.entry(&absolute).is_some_and(was_there)
                        && moved::has_arrived(
                            &root.host,
                            path,
                            node,
                            &inodes,
                            trees.runs.first_start(),
                        )
                }
                false => matches!(root.host.node(path), Ok(None)),
            }
    };
    let tree = if is_hosts { &root.host } else { &root.upper };
    let found = moved::find(&named, (tree, &root.host), is_new).into_iter();
    (found.map(|(place, to, _)| (place, root.host.path.join(to)))).collect()
}
