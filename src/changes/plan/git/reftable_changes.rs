//! A reftable's list and its tables are committed together, and only if the host has moved no ref in it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::RefUpdate;
use super::soundness::BoxGitDir;
use crate::changes::base::version::BaseContents;
use crate::changes::change::{Change, Conflict};
use crate::changes::plan::resolve::host_is_base;
use crate::changes::plan::scan_upper::{Item, UpperScan};
use crate::changes::side::Side;
use crate::common::error::OrLog;
use crate::common::tree::split;
use crate::git::reftable::{LIST, Stack, last_update_index, table_names};
use crate::git::{GitFiles, History, MAX_FILE};

/// Whether `path` is in the directory of a stack that both sides have.
pub fn is_in_shared_stack(scan: &UpperScan, path: &Path) -> bool {
    let list: Arc<Path> = path.with_file_name("tables.list").into();
    list.ends_with(LIST)
        && matches!(scan.host_node(&list), Ok(Some(_)))
        && scan.view(&list).is_some()
}

/// `item` is a `tables.list`. The refs are named as in their stack.
pub fn compare(
    scan: &UpperScan,
    item: &Item,
    base_contents: &BaseContents,
) -> Option<(Vec<Change>, Vec<RefUpdate>)> {
    let (host_side, own_side) = (scan.host_side(item)?, scan.box_side(item)?);
    let text = |side: &Side| side.snapshot(MAX_FILE).unwrap_or_default();
    let (host_list, own_list) = (text(&host_side), text(&own_side));
    let base_list = match host_is_base(item, Some(&host_side)) {
        true => Some(host_list.clone()),
        false => item
            .base()
            .version()
            .and_then(|base| base.contents(base_contents)),
    };
    if own_list == host_list || Some(&own_list) == base_list.as_ref() {
        return None;
    }
    let (directory, list) = split(item.path());
    let path = directory;
    let host = scan
        .host_git_dir(path)
        .stack(list.as_ref())
        .unwrap_or_default();
    let own = BoxGitDir { scan, path }.stack(list.as_ref());
    let since = base_list
        .as_deref()
        .and_then(last_update_index)
        .unwrap_or(0);
    let mut list = Change::new(
        &scan.host.path,
        item.path(),
        Some(host_side),
        Some(own_side),
    );
    let Some(own) = own else {
        return Some((vec![list.conflicting(Conflict::MissingObjects)], Vec::new()));
    };
    let (by_box, by_host) = (moved(&own, &host, since), moved(&host, &own, since));
    if by_box.is_empty() {
        return None;
    }
    let value = |stack: &Stack, name| stack.refs.get(name).map(|found| found.value.clone());
    let updates = by_box.iter().map(|&name| RefUpdate {
        name: name.to_owned(),
        old: value(&host, name),
        new: value(&own, name),
        commits: History::default(),
        diverged: by_host.contains(name),
    });
    list.conflict = (!by_host.is_empty()).then_some(Conflict::Reftable);
    let names = |list| {
        table_names(list)
            .into_iter()
            .flatten()
            .collect::<BTreeSet<_>>()
    };
    let (host_tables, own_tables) = (names(&host_list), names(&own_list));
    let tables = host_tables
        .symmetric_difference(&own_tables)
        .filter_map(|&name| {
            let path: Arc<Path> = directory.join(name).into();
            let old = scan
                .host_node(&path)
                .or_log("a table of the host's is passed over")?;
            let old = old.and_then(|node| Side::stored(&scan.host, &path, node).ok());
            match (own_tables.contains(name), old) {
                (true, None) => Some(Change::new(
                    &scan.host.path,
                    &path,
                    None,
                    Some(scan.view(&path)?),
                )),
                (false, Some(old)) if list.conflict.is_none() => {
                    Some(Change::new(&scan.host.path, &path, Some(old), None))
                }
                _ => None,
            }
        });
    let mut changes: Vec<_> = tables.collect();
    changes.push(list);
    Some((changes, updates.collect()))
}

/// The refs to which `stack` gave another value than `other` has, after transaction `since`.
fn moved<'a>(stack: &'a Stack, other: &'a Stack, since: u64) -> BTreeSet<&'a Path> {
    let written = stack.refs.iter().filter(|(name, found)| {
        let theirs = other.refs.get(*name);
        found.update_index > since && theirs.is_none_or(|theirs| theirs.value != found.value)
    });
    let deleted = (other.refs.iter())
        .filter(|(name, found)| found.update_index <= since && !stack.refs.contains_key(*name));
    written.chain(deleted).map(|(name, _)| &**name).collect()
}
