//! A log that is replayed over any other version of a database's main file destroys it. So its
//! files never merge: if the host changed any of them, all are in conflict.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Outline;
use crate::changes::change::UnitKind;
use crate::changes::change::{Change, Conflict, Kind, Role};
use crate::changes::database::{SIDECARS, files_of, has_signature, is_cache};
use crate::changes::plan::resolve::host_is_base;
use crate::changes::plan::scan_upper::UpperScan;
use crate::changes::side::Side;
use crate::common::error::OrLog;
use crate::common::path_order;
use crate::common::tree::FileKind;

const SMALLEST_PAGE: u64 = 512;

/// Notes each database that has a change, and holds those that the host changed too.
pub fn settle(outline: &mut Outline) {
    let mut mains = BTreeSet::new();
    for change in outline
        .changes
        .iter()
        .filter(|change| change.role == Role::File && change.kind != Kind::Mode)
    {
        let name = change.path.as_os_str().as_bytes();
        let stem = SIDECARS
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix.as_bytes()));
        mains.extend(
            stem.filter(|stem| !matches!(stem, [] | [.., b'/']))
                .map(|stem| PathBuf::from(OsStr::from_bytes(stem))),
        );
        if change
            .old
            .iter()
            .chain(&change.new)
            .any(|side| side.size > 0 && side.size % SMALLEST_PAGE == 0)
        {
            mains.insert(change.path.to_path_buf());
        }
    }
    let (mut replaced, mut replacements) = (BTreeSet::new(), Vec::new());
    for main in mains {
        let files: Vec<_> = files_of(&main)
            .map(|path| File::at(&outline.scan, path))
            .collect();
        let mut sides = files
            .iter()
            .flat_map(|file| file.host.iter().chain(&file.own));
        let is_plain = sides.clone().all(|side| side.kind == FileKind::File);
        if !is_plain || !sides.any(has_signature) || outline.scan.is_hidden(&main) {
            continue;
        }
        let conflict = conflict(&outline.scan, &files);
        if !files.iter().any(|file| file.was_written(&outline.scan)) {
            // The run only read it.
            replaced.extend(files.into_iter().map(|file| file.path));
            continue;
        }
        for File { path, host, .. } in &files {
            let node = host
                .as_ref()
                .and_then(Side::stored_file)
                .map(|host| host.node);
            outline.scan.consulted.insert(path.clone(), node);
        }
        outline
            .indivisible
            .extend(files.iter().map(|file| file.path.clone()));
        outline.wholes.push((UnitKind::Database, main.into()));
        // A reader on the host makes and removes sidecars with no data, which conflict with nothing.
        let is_held = |file: &File| {
            let changes = &outline.changes[outline.within(&file.path)];
            changes.iter().any(|change| change.conflict.is_some())
        };
        let has_no_data = |file: &File| is_cache(&file.path) || !File::has_data(&file.host);
        for (number, file) in files.into_iter().enumerate() {
            if conflict.is_some() || (number > 0 && has_no_data(&file) && is_held(&file)) {
                replaced.insert(file.path.clone());
                replacements.push((file, conflict));
            }
        }
    }
    outline.indivisible.sort();
    if replaced.is_empty() {
        return;
    }
    outline
        .changes
        .retain(|change| !replaced.contains(&change.path));
    for (File { path, host, own }, conflict) in replacements {
        if !Side::are_same(host.as_ref(), own.as_ref()) {
            let change = Change::new(&outline.scan.host.path, &path, host, own);
            outline.changes.push(Change { conflict, ..change });
        }
    }
    path_order::sort(&mut outline.changes, |it| &it.path);
    outline.changes.dedup_by(|a, b| a.path == b.path);
}

struct File {
    path: Arc<Path>,
    host: Option<Side>,
    /// Only what the box has a copy of. A program that writes to a database opens all its files.
    own: Option<Side>,
}

impl File {
    fn at(scan: &UpperScan, path: Arc<Path>) -> Self {
        let host = scan
            .host_node(&path)
            .or_log("a database's file counts as absent")
            .flatten();
        Self {
            host: host.and_then(|node| Side::stored(&scan.host, &path, node).ok()),
            own: scan.item(&path).and_then(|item| scan.box_side(item)),
            path,
        }
    }

    fn was_written(&self, scan: &UpperScan) -> bool {
        let Some(base) = scan
            .item(&self.path)
            .map(|item| item.base())
            .filter(|_| !is_cache(&self.path))
        else {
            return false;
        };
        match (base.version(), &self.own) {
            (Some(base), Some(own)) => !base.matches(own),
            (Some(base), None) => base.node.size > 0,
            (None, own) => Self::has_data(own) || !base.is_absent(),
        }
    }

    fn has_data(side: &Option<Side>) -> bool {
        side.as_ref().is_some_and(|side| side.size > 0)
    }
}

fn conflict(scan: &UpperScan, files: &[File]) -> Option<Conflict> {
    let (main, sidecars) = files.split_first()?;
    let logs = || sidecars.iter().filter(|file| !is_cache(&file.path));
    if scan.item(&main.path).is_none() && main.host.is_some() {
        // Nothing says which version of the main file the box's log continues.
        let is_foreign = |log: &File| {
            File::has_data(&log.own) && !Side::are_same(log.host.as_ref(), log.own.as_ref())
        };
        return logs().any(is_foreign).then_some(Conflict::LoneLog);
    }
    let host_changed = |file: &File| match scan.item(&file.path) {
        Some(item) => {
            let was_empty = item
                .base()
                .version()
                .map_or(item.base().is_absent(), |it| it.node.size == 0);
            !host_is_base(item, file.host.as_ref()) && (File::has_data(&file.host) || !was_empty)
        }
        None => File::has_data(&file.host),
    };
    // An empty log is the same as none.
    let differs = |file: &File| {
        (File::has_data(&file.host) || File::has_data(&file.own))
            && !Side::are_same(file.host.as_ref(), file.own.as_ref())
    };
    let data = || logs().chain([main]);
    (data().any(host_changed) && data().any(differs)).then_some(Conflict::Database)
}
