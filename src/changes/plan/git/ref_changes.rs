//! Refs are compared by value, whether loose or packed, and arrive as loose files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{RefUpdate, Repository};
use crate::changes::base::base_index::Base;
use crate::changes::base::version::BaseContents;
use crate::changes::change::{Change, Conflict};
use crate::changes::plan::resolve::host_is_base;
use crate::changes::plan::scan_upper::{Item, UpperScan};
use crate::changes::side::Side;
use crate::common::error::{OrAbsent, OrLog};
use crate::common::tree::{FileKind, Node};
use crate::git::refs::{self, PackedRefs};
use crate::git::{History, Objects};

const MAX_VALUE: u64 = 4096;
/// About 200,000 refs. With more, the repository is held.
const MAX_PACKED: u64 = 16 << 20;
/// Histories are for the summary, and this many are enough for one.
const DESCRIBED_REFS: usize = 20;
const COMPARED_BRANCHES: usize = 100;

/// An object id or `ref: NAME`; `None` if there is no such ref.
type Value = Option<String>;

pub fn value_of(side: &Side) -> Value {
    refs::parse(
        &side
            .snapshot(MAX_VALUE)
            .filter(|_| side.kind == FileKind::File)?,
    )
}

pub struct RefChanges<'a> {
    scan: &'a UpperScan,
    base_contents: &'a BaseContents,
    git_dir: &'a Path,
    host_text: Vec<u8>,
    host_packed: PackedRefs,
    pub changes: Vec<Change>,
    pub updates: Vec<RefUpdate>,
    pub consulted: Vec<(Arc<Path>, Option<Node>)>,
}

impl<'a> RefChanges<'a> {
    /// `names` are the refs whose loose files the box touched. A repository that `is_new` has its
    /// `packed-refs` copied as it is.
    pub fn find(
        scan: &'a UpperScan,
        base_contents: &'a BaseContents,
        git_dir: &'a Path,
        mut names: BTreeSet<PathBuf>,
        is_new: bool,
    ) -> Self {
        let mut found = Self {
            scan,
            base_contents,
            git_dir,
            host_text: Vec::new(),
            host_packed: PackedRefs::default(),
            changes: Vec::new(),
            updates: Vec::new(),
            consulted: Vec::new(),
        };
        let path: Arc<Path> = git_dir.join(refs::PACKED).into();
        let item = scan.item(&path).filter(|_| !is_new);
        if item.is_none() && names.is_empty() {
            return found;
        }
        let host = found.consult(&path);
        let text_of =
            |side: Option<&Side>| side.map_or(Some(Vec::new()), |side| side.snapshot(MAX_PACKED));
        let own = item.and_then(|item| scan.box_side(item));
        let (Some(host_text), Some(own_text)) = (text_of(host.as_ref()), text_of(own.as_ref()))
        else {
            let change = Change::new(&scan.host.path, &path, host, own);
            found.changes.push(change.conflicting(Conflict::Repository));
            return found;
        };
        found.host_packed = PackedRefs::parse(&host_text);
        found.host_text = host_text;
        let own = PackedRefs::parse(&own_text);
        let base = item.map_or(Some(Vec::new()), |item| found.base_contents(item));
        let base = base.as_deref().map(PackedRefs::parse);
        let other = base.as_ref().unwrap_or(&found.host_packed);
        let packed = own.0.keys().chain(other.0.keys());
        names.extend(
            packed
                .filter(|name| own.0.get(*name) != other.0.get(*name))
                .cloned(),
        );
        for name in names.iter().filter(|it| !it.starts_with(refs::HOST_REFS)) {
            found.compare(name, &own, base.as_ref());
        }
        found.unpack_deleted(&path, host);
        found
    }

    /// The host's file, noted so that the commit fails if it changes.
    fn consult(&mut self, path: &Arc<Path>) -> Option<Side> {
        let node = self
            .scan
            .host_node(path)
            .or_log("a ref of the host's counts as absent")
            .flatten();
        self.consulted.push((path.clone(), node));
        Side::stored(&self.scan.host, path, node?).or_absent(path)
    }

    fn base_contents(&self, item: &Item) -> Option<Vec<u8>> {
        let host = self.scan.host_side(item);
        match item.base() {
            Base::Absent => Some(Vec::new()),
            Base::PackedRef(id) => Some(id.0.as_bytes().to_vec()),
            Base::Known(base) if base.node.is_directory() => Some(Vec::new()),
            Base::Known(_) if host_is_base(item, host.as_ref()) => host?.snapshot(MAX_PACKED),
            Base::Known(base) => base.contents(self.base_contents),
            Base::Unknown | Base::Doubtful(_) => None,
        }
    }

    fn compare(&mut self, name: &Path, own_packed: &PackedRefs, base_packed: Option<&PackedRefs>) {
        let path: Arc<Path> = self.git_dir.join(name).into();
        let item = self.scan.item(&path);
        let own_file = item.and_then(|item| self.scan.box_side(item));
        let own = own_file
            .as_ref()
            .and_then(value_of)
            .or_else(|| own_packed.get(name));
        let base: Option<Value> = match item {
            Some(item) => self
                .base_contents(item)
                .map(|contents| refs::parse(&contents)),
            None => base_packed.map(|packed| packed.get(name)),
        };
        if base.as_ref() == Some(&own) {
            return;
        }
        let host_file = self.consult(&path);
        let host = host_file
            .as_ref()
            .and_then(value_of)
            .or_else(|| self.host_packed.get(name));
        let diverged = base.as_ref() != Some(&host);
        // Both sides fetched; the next fetch sets it right.
        if own == host || (diverged && name.starts_with("refs/remotes")) {
            return;
        }
        let new = match &own {
            Some(value) => {
                let mode = own_file
                    .filter(|file| !file.is_directory())
                    .map_or(0o644, |file| file.mode);
                Some(Side::file(mode, format!("{value}\n").into_bytes()))
            }
            None => own_file.filter(Side::is_directory),
        };
        if new.is_some() || host_file.is_some() {
            let mut change = Change::new(&self.scan.host.path, &path, host_file, new);
            change.conflict = diverged.then_some(Conflict::Repository);
            self.changes.push(change);
        }
        self.updates.push(RefUpdate {
            name: name.to_owned(),
            old: host,
            new: own,
            commits: History::default(),
            diverged,
        });
    }

    fn deleted(&self) -> BTreeSet<PathBuf> {
        let deleted = self.updates.iter().filter(|update| update.new.is_none());
        deleted.map(|update| update.name.clone()).collect()
    }

    fn unpack_deleted(&mut self, path: &Arc<Path>, host: Option<Side>) {
        let deleted = self.deleted();
        let text = refs::packed_without(&self.host_text, |name| deleted.contains(name));
        if let Some(host) = host.filter(|_| text != self.host_text) {
            let new = Side::file(host.mode, text);
            let change = Change::new(&self.scan.host.path, path, Some(host), Some(new));
            self.changes.push(change);
        }
    }
}

/// Finds the commits that each moved ref brings.
pub fn describe(scan: &UpperScan, git_dir: &Path, repository: &mut Repository) {
    let is_described =
        |update: &&mut RefUpdate| update.new.is_some() && !update.name.starts_with("refs/remotes");
    let mut updates = repository.refs.iter_mut().filter(is_described).peekable();
    if updates.peek().is_none() {
        return;
    }
    let objects = Objects::of([&scan.upper, &scan.host], git_dir);
    let tips = host_tips(scan, git_dir);
    for update in updates.take(DESCRIBED_REFS) {
        // A branch that moved is told from where it was; a new one, from every other.
        let known = update.old.as_ref().map_or(&tips[..], std::slice::from_ref);
        let known = if known.iter().all(|tip| refs::is_id(tip)) {
            known
        } else {
            &tips
        };
        update.commits = objects.history(update.new.as_deref().unwrap_or_default(), known);
    }
}

/// The current branch's comes first.
pub(super) fn host_tips(scan: &UpperScan, git_dir: &Path) -> Vec<String> {
    let read = |name: &Path, limit| scan.host.small_file(&git_dir.join(name), limit);
    let packed = PackedRefs::parse(&read(refs::PACKED.as_ref(), MAX_PACKED).unwrap_or_default());
    let value = |name: &Path| {
        let loose = read(name, MAX_VALUE).and_then(|contents| refs::parse(&contents));
        loose.or_else(|| packed.get(name))
    };
    let heads = Path::new("refs/heads");
    let current = value("HEAD".as_ref()).unwrap_or_default();
    let current = PathBuf::from(current.strip_prefix("ref: ").unwrap_or("HEAD"));
    let loose = scan.host.names(&git_dir.join(heads)).unwrap_or_default();
    let names = std::iter::once(current)
        .chain(loose.into_iter().map(|name| heads.join(name)))
        .chain(
            packed
                .0
                .keys()
                .filter(|name| name.starts_with(heads))
                .cloned(),
        );
    let tips = names
        .take(COMPARED_BRANCHES)
        .filter_map(|name| value(&name));
    tips.filter(|tip| refs::is_id(tip)).collect()
}
