//! The tree of the box's last commit, with the box's uncommitted work added to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::repository::ProjectRepository;
use crate::changes::base::version::BaseContents;
use crate::changes::change::{Change, Conflict, Kind, UnitKind};
use crate::changes::limits::{HASHED_SIZE, MERGED_SIZE};
use crate::changes::merge::merge;
use crate::changes::plan::resolve::host_is_base;
use crate::changes::plan::scan_upper::{Item, UpperScan};
use crate::changes::side::Side;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::common::tree::{FileKind, SECOND, parents};
use crate::git::add::{AddRules, Conversion};
use crate::git::tree::TreeEntry;
use crate::git::write::TreeEditor;
use crate::git::{Config, GitFiles, ObjectFormat, index_entries};

/// Why a change is not on the branch, and so stays in the box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stays {
    Ignored,
    /// Outside the work tree, or in a submodule or a nested repository.
    Elsewhere,
    /// An empty directory, a FIFO, a mode, or the deletion of an untracked file.
    BeyondGit,
    Filtered,
    /// A commit would part it from its log.
    Database,
    RunsOnHost(&'static str),
    Conflict(Conflict),
}

impl Stays {
    /// Whether a branch could have had it.
    pub fn is_held(self) -> bool {
        matches!(
            self,
            Self::Filtered | Self::Database | Self::RunsOnHost(_) | Self::Conflict(_)
        )
    }
}

impl fmt::Display for Stays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ignored => f.write_str("git ignores it"),
            Self::Elsewhere => f.write_str("it is not this repository's"),
            Self::BeyondGit => f.write_str("a commit cannot record it"),
            Self::Filtered => f.write_str("it goes through a filter"),
            Self::Database => f.write_str("the database is complete only with its log"),
            Self::RunsOnHost(what) => write!(f, "runs on the host: {what}"),
            Self::Conflict(conflict) => write!(f, "conflict: {conflict}"),
        }
    }
}

/// One path's part in a change.
enum Edit {
    AlreadyCommitted,
    Remove,
    Put {
        entry: TreeEntry,
        contents: Side,
        has_host_edits: bool,
    },
}

pub struct Uncommitted<'a> {
    pub repository: &'a ProjectRepository<'a>,
    pub base_contents: &'a BaseContents,
    pub config: &'a Config,
    pub format: ObjectFormat,
    pub rules: AddRules<'a>,
    /// The box's last commit, and the newest one that the host's HEAD leads to as well.
    pub tip: TreeEditor<'a>,
    pub fork: TreeEditor<'a>,
    /// For each path that differs from the last commit, what it is to have.
    pub edits: BTreeMap<PathBuf, Option<TreeEntry>>,
    pub blobs: BTreeMap<String, Side>,
    /// Paths whose uncommitted edits on the host could not be told from the box's.
    pub with_host_edits: Vec<PathBuf>,
}

impl Uncommitted<'_> {
    /// Adds the box's side of a change, or says why it cannot.
    pub fn add(&mut self, change: &Change, is_accepted: bool) -> Result<Option<Stays>> {
        if let Some(conflict @ (Conflict::Hidden | Conflict::CutShort | Conflict::LoneLog)) =
            change.conflict
        {
            return Ok(Some(Stays::Conflict(conflict)));
        }
        let unit = change.unit.map(|unit| &self.repository.plan.units[unit]);
        if let Some(unit) =
            unit.filter(|unit| unit.kind == UnitKind::Database && unit.members.len() > 1)
        {
            let is_ignored =
                |&member: &usize| self.repository.plan.changes[member].ignored.is_some();
            return Ok(Some(if unit.members.iter().all(is_ignored) {
                Stays::Ignored
            } else {
                Stays::Database
            }));
        }
        let scan = self.repository.plan.scan_of(change);
        let mut edits = Vec::new();
        for path in change.paths() {
            let (Some(item), Some(name)) =
                (scan.item(path), self.name_of(&change.root.join(path))?)
            else {
                return Ok(Some(
                    change
                        .runs_on_host
                        .map_or(Stays::Elsewhere, Stays::RunsOnHost),
                ));
            };
            match self.edit_for(change, scan, item, &name)? {
                Ok(edit) => edits.push((name, edit)),
                Err(stays) => return Ok(Some(stays)),
            }
        }
        let is_committed = edits
            .iter()
            .all(|(_, edit)| matches!(edit, Edit::AlreadyCommitted));
        if let Some(what) = change
            .runs_on_host
            .filter(|_| !is_accepted && !is_committed)
        {
            return Ok(Some(Stays::RunsOnHost(what)));
        }
        for (name, edit) in edits {
            match edit {
                Edit::AlreadyCommitted => {}
                Edit::Remove => drop(self.edits.insert(name, None)),
                Edit::Put {
                    entry,
                    contents,
                    has_host_edits,
                } => {
                    self.with_host_edits
                        .extend(has_host_edits.then(|| name.clone()));
                    self.blobs.insert(entry.id.clone(), contents);
                    self.edits.insert(name, Some(entry));
                }
            }
        }
        Ok(None)
    }

    /// For a path that the commits change and that has no pending change: takes their edit back if
    /// the box's file no longer has it, as after `revert PATH`. Says whether it did.
    pub fn take_back(&mut self, name: &Path) -> Result<bool> {
        let (plan, absolute) = (
            self.repository.plan,
            self.repository.work_tree.top.join(name),
        );
        let Some((root, path)) = plan.locate(&absolute) else {
            return Ok(false);
        };
        let scan = &plan.roots[root].scan;
        let (tip, fork) = (found(self.tip.file(name))?, found(self.fork.file(name))?);
        let is_submodule = tip
            .iter()
            .chain(&fork)
            .any(|entry| entry.mode == TreeEntry::GITLINK);
        if is_submodule || scan.is_hidden(path) {
            return Ok(false);
        }
        let has_edit = match (scan.view(&path.into()).filter(is_storable), &tip, &fork) {
            (None, None, _) | (Some(_), _, None) => true,
            (None, Some(_), _) => self.config.flag("core.sparsecheckout") == Some(true),
            (Some(_), None, _) => false,
            (Some(seen), Some(tip), Some(fork)) => self.has_edit(&seen, name, fork, tip),
        };
        if !has_edit {
            self.edits.insert(name.to_owned(), fork);
        }
        Ok(!has_edit)
    }

    /// Only a file that is shown to lack the edit from `fork` to `tip` counts as lacking it.
    fn has_edit(&mut self, seen: &Side, name: &Path, fork: &TreeEntry, tip: &TreeEntry) -> bool {
        let conversion = self.rules.conversion(name);
        let Some(bytes) = seen
            .snapshot(HASHED_SIZE)
            .filter(|_| conversion != Conversion::Filter)
        else {
            return true;
        };
        let bytes = conversion.apply(bytes, || self.blob(tip));
        let merged = || merge(&self.blob(fork)?, &bytes, &self.blob(tip)?).filter(|it| it.is_clean);
        match self.format.id_of("blob", &bytes) {
            id if id == tip.id => id != fork.id || self.mode_of(seen, Some(tip)) == tip.mode,
            id if id == fork.id => false,
            _ => merged().is_none_or(|merged| merged.text == bytes),
        }
    }

    /// The name in the repository's tree, if an absolute path belongs there.
    fn name_of(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let ProjectRepository {
            plan, work_tree, ..
        } = self.repository;
        let name = path.strip_prefix(&work_tree.top).ok();
        let Some(name) = name.filter(|name| TreeEditor::admits(name)) else {
            return Ok(None);
        };
        for directory in name.ancestors().filter(|up| !up.as_os_str().is_empty()) {
            if found(self.tip.file(directory))?.is_some_and(|it| it.mode == TreeEntry::GITLINK) {
                return Ok(None);
            }
        }
        let is_nested = parents(name).any(|directory| {
            let marker = work_tree.top.join(directory).join(".git");
            (plan.locate(&marker))
                .is_some_and(|(root, path)| plan.roots[root].scan.view(&path.into()).is_some())
        });
        Ok((!is_nested).then(|| name.to_owned()))
    }

    fn edit_for(
        &mut self,
        change: &Change,
        scan: &UpperScan,
        item: &Item,
        name: &Path,
    ) -> Result<Result<Edit, Stays>> {
        let (tip, fork) = (found(self.tip.file(name))?, found(self.fork.file(name))?);
        let own = scan.box_side(item);
        if own.is_some() != item.boxed.is_some() {
            return Err(changed_meanwhile(name));
        }
        if tip.is_none() && fork.is_none() {
            if change.ignored.is_some() || self.rules.ignores(name) {
                return Ok(Err(Stays::Ignored));
            }
            if !own.as_ref().is_some_and(is_storable) && *item.path() == change.path {
                return Ok(Err(Stays::BeyondGit));
            }
        }
        let own = match own {
            Some(own) if is_storable(&own) => own,
            Some(own) if !own.is_directory() => return Ok(Err(Stays::BeyondGit)),
            _ if tip.is_some() => return Ok(Ok(Edit::Remove)),
            _ => return Ok(Ok(Edit::AlreadyCommitted)),
        };
        let flips_execute = |old: &Side| (old.mode ^ own.mode) & 0o100 != 0;
        if change.kind == Kind::Mode && !change.old.as_ref().is_some_and(flips_execute) {
            return Ok(Err(Stays::BeyondGit));
        }
        let conversion = match own.kind {
            FileKind::File => self.rules.conversion(name),
            _ => Conversion::None,
        };
        let mode = self.mode_of(&own, tip.as_ref());
        let Some(mut contents) = self.cleaned(&own, conversion, tip.as_ref(), name)? else {
            let is_committed =
                tip.is_some_and(|tip| tip.mode == mode && self.index_vouches(item, &tip));
            return Ok(is_committed
                .then_some(Edit::AlreadyCommitted)
                .ok_or(Stays::Filtered));
        };
        let mut entry = TreeEntry {
            mode,
            id: self.id_of(&contents, name)?,
        };
        let mut has_host_edits = false;
        // What the box committed itself stands, whoever wrote it.
        if tip == fork && tip.as_ref() != Some(&entry) {
            match self.without_host_edits(scan, item, &contents, conversion, tip.as_ref()) {
                Some(own) => contents = own,
                None => has_host_edits = true,
            }
            entry.id = self.id_of(&contents, name)?;
        }
        Ok(Ok(match tip {
            Some(tip) if tip == entry => Edit::AlreadyCommitted,
            _ => Edit::Put {
                entry,
                contents,
                has_host_edits,
            },
        }))
    }

    /// The box's file was made from the host's, which may have had edits that no commit has. `None`
    /// if it had, and they cannot be taken out.
    fn without_host_edits(
        &self,
        scan: &UpperScan,
        item: &Item,
        own: &Side,
        conversion: Conversion,
        committed: Option<&TreeEntry>,
    ) -> Option<Side> {
        let host = scan
            .host_side(item)
            .filter(|host| host_is_base(item, Some(host)));
        let base = match host {
            Some(host) => host.snapshot(MERGED_SIZE).filter(|_| is_storable(&host)),
            None => (item.base().version()).and_then(|base| base.contents(self.base_contents)),
        };
        let Some(base) = base else {
            return Some(own.clone());
        };
        let committed = committed?;
        let base = conversion.apply(base, || self.blob(committed));
        if self.format.id_of("blob", &base) == committed.id {
            return Some(own.clone());
        }
        let merged = merge(&base, &self.blob(committed)?, &own.snapshot(MERGED_SIZE)?)?;
        merged.is_clean.then(|| Side::file(own.mode, merged.text))
    }

    /// What git would store. `None` if only git can tell.
    fn cleaned(
        &self,
        side: &Side,
        conversion: Conversion,
        tip: Option<&TreeEntry>,
        name: &Path,
    ) -> Result<Option<Side>> {
        Ok(match conversion {
            Conversion::None => Some(side.clone()),
            Conversion::Filter => None,
            _ if side.size > HASHED_SIZE => None,
            _ => {
                let bytes = side
                    .snapshot(HASHED_SIZE)
                    .ok_or_else(|| changed_meanwhile(name))?;
                let blob = conversion.apply(bytes, || self.blob(tip?));
                // Most files need nothing, and are better read again than kept in memory.
                Some(if blob.len() as u64 == side.size {
                    side.clone()
                } else {
                    Side::file(side.mode, blob)
                })
            }
        })
    }

    /// Whether git in the box has seen this very file give that blob.
    fn index_vouches(&self, item: &Item, entry: &TreeEntry) -> bool {
        let index = self.repository.read(&self.repository.own.join("index"));
        let entries = index.and_then(|index| index_entries(&index));
        (item.boxed.zip(entries)).is_some_and(|(node, entries)| {
            let mtime = ((node.mtime / SECOND) as u32, (node.mtime % SECOND) as u32);
            (entries.iter())
                .any(|it| it.oid == entry.id && it.mtime == mtime && it.size == node.size as u32)
        })
    }

    fn mode_of(&self, side: &Side, tip: Option<&TreeEntry>) -> u32 {
        match tip.map(|tip| tip.mode) {
            _ if side.kind == FileKind::Symlink => TreeEntry::SYMLINK,
            _ if self.config.flag("core.filemode") != Some(false) => {
                TreeEntry::canonical_mode(libc::S_IFREG | side.mode)
            }
            Some(TreeEntry::EXECUTABLE) => TreeEntry::EXECUTABLE,
            _ => TreeEntry::FILE,
        }
    }

    fn id_of(&self, side: &Side, name: &Path) -> Result<String> {
        (side.open())
            .and_then(|source| self.format.copy("blob", side.size, source, io::sink()))
            .with_context(|| format!("cannot read the box's {}", show(name)))
    }

    fn blob(&self, entry: &TreeEntry) -> Option<Vec<u8>> {
        self.repository.objects.blob(&entry.id, HASHED_SIZE)
    }
}

fn is_storable(side: &Side) -> bool {
    matches!(side.kind, FileKind::File | FileKind::Symlink)
}

/// For whatever reads the box's trees.
pub fn found<T>(read: Option<T>) -> Result<T> {
    read.ok_or_else(|| Error::new("a tree of the box's last commit is missing or damaged"))
}

pub fn changed_meanwhile(name: &Path) -> Error {
    Error::new(format!("the run changed {} just now", show(name)))
        .hint("nothing was committed; try again")
}
