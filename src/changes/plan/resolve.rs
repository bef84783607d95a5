//! The three-way decision for one path: its base, the host's version and the box's.

use super::scan_upper::{Item, UpperScan};
use crate::changes::base::base_index::Base;
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::change::{Change, Conflict, Kind};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::merge::merge;
use crate::changes::side::Side;
use crate::common::tree::FileKind;

/// Whether the host still has the base.
pub fn host_is_base(item: &Item, host: Option<&Side>) -> bool {
    let is_untouched = |base: &Version| Some(base.node) == item.host;
    item.base().version().is_some_and(is_untouched) || is_base(item.base(), host)
}

pub fn is_base(base: &Base, side: Option<&Side>) -> bool {
    match side {
        None => base.is_absent(),
        Some(side) => base.version().is_some_and(|base| base.matches(side)),
    }
}

pub fn is_same(a: Option<&Side>, b: Option<&Side>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.mode == b.mode && a.has_contents_of(b),
        (a, b) => a.is_none() && b.is_none(),
    }
}

/// `None` if the host has nothing to gain from this path.
pub fn resolve(scan: &UpperScan, item: &Item, base_contents: &BaseContents) -> Option<Change> {
    let (host, boxed) = (scan.host_side(item), scan.box_side(item));
    let base = item.base();
    let mut change = Change::new(&scan.host.path, item.path(), host.clone(), boxed.clone());
    let (host, boxed) = (host.as_ref(), boxed.as_ref());

    // A symlink was replaced as it was read.
    if (host.is_some(), boxed.is_some()) != (item.host.is_some(), item.boxed.is_some()) {
        return Some(change.conflicting(Conflict::NoBase));
    }
    if host.is_some_and(|host| host.kind == FileKind::Special) {
        return boxed.map(|_| change.conflicting(Conflict::Type));
    }
    if host.is_some() && scan.is_hidden(item.path()) {
        let is_moot = change.kind == Kind::Mode || is_base(base, boxed);
        return (!is_moot).then(|| change.conflicting(Conflict::Hidden));
    }
    let host_is_base = host_is_base(item, host);
    if !host_is_base && is_base(base, boxed) {
        return None;
    }
    match (host, boxed) {
        (None, None) => return None,
        (Some(host), Some(boxed)) if host.has_contents_of(boxed) => {
            if host.mode == boxed.mode {
                return None;
            }
            change.kind = Kind::Mode;
        }
        _ => {}
    }
    if host_is_base {
        return Some(change);
    }

    let was_directory = base.version().is_none_or(|base| base.node.is_directory());
    let conflict = match (host, boxed) {
        // Only an empty directory is ever removed, so nothing is at stake in these two.
        (None, Some(_)) if change.is_directory() && was_directory => return Some(change),
        (Some(host), _)
            if host.is_directory()
                && was_directory
                && !base.is_absent()
                && change.kind != Kind::Mode =>
        {
            return Some(change);
        }
        (Some(_), Some(_)) if change.is_directory() && base.is_absent() => return None,
        (Some(host), Some(boxed)) if host.kind != boxed.kind => Conflict::Type,
        _ if matches!(base, Base::Unknown | Base::Doubtful(_)) => Conflict::NoBase,
        (None, _) => Conflict::HostDeleted,
        (_, None) => Conflict::HostChanged,
        (Some(host), Some(boxed)) => match base.version() {
            None => Conflict::BothAdded,
            Some(base) => match combine(base, host, boxed, base_contents) {
                Ok(merged) => return merged_change(change, host, merged),
                Err(conflict) => conflict,
            },
        },
    };
    Some(change.conflicting(conflict))
}

fn merged_change(change: Change, host: &Side, merged: Side) -> Option<Change> {
    let kind = match merged.has_contents_of(host) {
        true if merged.mode == host.mode => return None,
        true => Kind::Mode,
        false => Kind::Modified,
    };
    Some(Change {
        kind,
        new: Some(merged),
        merged: true,
        ..change
    })
}

pub fn merged_mode(base: u32, host: u32, boxed: u32) -> Option<u32> {
    match (host == base, boxed == base || boxed == host) {
        (true, _) => Some(boxed),
        (_, true) => Some(host),
        _ => None,
    }
}

fn combine(
    base: &Version,
    host: &Side,
    boxed: &Side,
    base_contents: &BaseContents,
) -> Result<Side, Conflict> {
    if base.node.kind != host.kind {
        return Err(Conflict::BothAdded);
    }
    let mode = merged_mode(base.node.mode, host.mode, boxed.mode).ok_or(Conflict::Mode)?;
    if base.has_contents_of(host) {
        return Ok(boxed.with_mode(mode));
    }
    if base.has_contents_of(boxed) || host.has_contents_of(boxed) {
        return Ok(host.with_mode(mode));
    }
    let merged = || {
        let read = |side: &Side| side.snapshot(MERGED_SIZE);
        merge(&base.contents(base_contents)?, &read(host)?, &read(boxed)?)
    };
    match merged().ok_or(Conflict::Contents)? {
        merged if merged.is_clean => Ok(Side::file(mode, merged.text)),
        _ => Err(Conflict::Lines),
    }
}
