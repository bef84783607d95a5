//! From one path of a box to the change that it makes on the host.

use super::scan_upper::{Item, UpperScan};
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::change::{Change, Conflict, Kind};
use crate::changes::replace::is_temporary;
use crate::changes::side::Side;
use crate::changes::three_way::{Resolution, three_way};
use crate::common::tree::FileKind;

/// Whether the host still has the base.
pub fn host_is_base(item: &Item, host: Option<&Side>) -> bool {
    item.base().matches(host)
}

/// `None` if the host has nothing to gain from this path.
pub fn resolve(scan: &UpperScan, item: &Item, contents: &BaseContents) -> Option<Change> {
    let (host, boxed) = (scan.host_side(item), scan.box_side(item));
    let change = Change::new(&scan.host.path, item.path(), host.clone(), boxed.clone());
    let (host, boxed, base) = (host.as_ref(), boxed.as_ref(), item.base());

    if is_temporary(item.path()) && host.is_none() {
        return None;
    }
    // A symlink was replaced as it was read.
    if (host.is_some(), boxed.is_some()) != (item.host.is_some(), item.boxed.is_some()) {
        return Some(change.conflicting(Conflict::NoBase));
    }
    if host.is_some_and(|host| host.kind == FileKind::Special) {
        return boxed.map(|_| change.conflicting(Conflict::Type));
    }
    if host.is_some() && scan.is_hidden(item.path()) {
        let is_moot = change.kind == Kind::Mode || base.matches(boxed);
        return (!is_moot).then(|| change.conflicting(Conflict::Hidden));
    }
    let has_same_contents = |side: &Side| host.is_some_and(|host| host.has_contents_of(side));
    let kind_of = |side: Option<&Side>| match side.is_some_and(has_same_contents) {
        true => Kind::Mode,
        false => change.kind,
    };
    let attention = (item.replaces_host_lines).then_some("replaces lines that you edited");
    let text = |base: &Version| base.contents(contents);
    Some(match three_way(base, text, host, boxed) {
        Resolution::Keep => return None,
        Resolution::Take => Change {
            attention,
            ..change
        },
        Resolution::TakeMode => Change {
            kind: Kind::Mode,
            ..change
        },
        Resolution::Merged(merged) => Change {
            kind: kind_of(Some(&merged)),
            new: Some(merged),
            merged: true,
            attention,
            ..change
        },
        Resolution::Conflict(conflict) => Change {
            kind: kind_of(boxed),
            ..change.conflicting(conflict)
        },
    })
}
