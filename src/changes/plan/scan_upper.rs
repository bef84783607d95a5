//! One walk of an upper beside the host and the base index. It gives each new path its base.

mod synced;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::iter::Peekable;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::changes::base::base_index::{Base, Layer, Record};
use crate::changes::base::runs::Runs;
use crate::changes::base::snapshot::Snapshot;
use crate::changes::base::unscanned::{Evidence, FirstBases};
use crate::changes::base::version::{BaseContents, Digest};
use crate::changes::limits::{MAX_DEPTH, MAX_NAME_BYTES, MAX_PATH_BYTES, MAX_PATHS};
use crate::changes::overwrite::finish_interrupted;
use crate::changes::side::Side;
use crate::changes::upper::{Seen, Upper, hides_host};
use crate::common::error::{Context, Error, OrAbsent, Result};
use crate::common::path_order;
use crate::common::text::{quote, show, size};
use crate::common::tree::{Node, Time, Tree, names_in, open_directory, parents};
use crate::git::StoredGitDir;
use crate::overlay::StagedBox;

/// A path where a run would not simply see the host's file.
pub struct Item {
    pub record: Record,
    /// `None` if the box deleted it.
    pub boxed: Option<Node>,
    pub host: Option<Node>,
    /// Deleted with no whiteout to show for it.
    pub vanished: bool,
    /// The base that the syncs of the live runs have given it, which the record does not have yet.
    synced: Option<Box<Base>>,
    /// Whether the box's version replaces lines that the host wrote during a run.
    pub replaces_host_lines: bool,
}

impl Item {
    pub fn path(&self) -> &Arc<Path> {
        &self.record.path
    }

    pub fn base(&self) -> &Base {
        self.synced.as_deref().unwrap_or(&self.record.base)
    }
}

pub struct UpperScan {
    pub layer: Layer,
    pub host: Arc<Tree>,
    pub upper: Upper,
    /// Sorted by path, so each directory is followed by what is beneath it.
    pub items: Vec<Item>,
    /// What the host had at other paths that a decision rests on.
    pub consulted: BTreeMap<Arc<Path>, Option<Node>>,
    /// Git's HEAD files, as the box last got them from the host.
    heads: BTreeMap<PathBuf, Side>,
    /// The same for its indexes.
    indexes: BTreeMap<PathBuf, Digest>,
    /// Whether the base index lacks something that was learnt.
    is_news: bool,
}

impl UpperScan {
    pub fn take(
        staged: &StagedBox,
        layer: Layer,
        runs: &Runs,
        base_contents: &BaseContents,
    ) -> Result<Self> {
        finish_interrupted(&staged.records_dir());
        let mut snapshot = Snapshot::load(&staged.records_dir())?;
        let host = Tree::open_or_empty(&layer.root.host)?;
        let upper = Upper::open(&layer.root)?;
        let records = layer.read_records()?;
        // Without its base index, nothing says which run first touched a path.
        let since = if records.is_some() {
            runs.since
        } else {
            Time::MIN
        };
        let nested = staged.roots().iter();
        let nested = nested.filter_map(|root| root.host.strip_prefix(&host.path).ok());
        let records = records.unwrap_or_default();
        let mut walk = Walk {
            staged,
            layer: &layer,
            nested_roots: nested.collect(),
            snapshot: &snapshot,
            first_bases: FirstBases::new(&layer, since, (&host, &upper), &snapshot, base_contents),
            // Growing would leave its earlier copies behind in the heap.
            items: Vec::with_capacity(records.len()),
            records: records.into_iter().peekable(),
            name_bytes: 0,
            is_news: false,
        };
        let open = |tree: &Tree| {
            tree.top()
                .with_context(|| tree.cannot("read", Path::new("")))
        };
        let host_top = host.exists().then(|| open(&host)).transpose()?;
        walk.directory(&Directory {
            path: Path::new(""),
            depth: 0,
            evidence: {
                let top = host_top.as_ref().and_then(|top| Node::of(top).ok());
                Evidence::of_root(runs, &layer.root, top, since)
            },
            upper: Some(open(&upper)?),
            host: host_top,
            covers: false,
            sealed: false,
        })?;
        let Walk { items, is_news, .. } = walk;
        let mut scan = Self {
            layer,
            host,
            upper,
            items,
            consulted: BTreeMap::new(),
            heads: BTreeMap::new(),
            indexes: BTreeMap::new(),
            is_news,
        };
        if runs.has_killed_run() && !staged.is_live() {
            synced::note_missed_edits(&mut snapshot, &scan);
        }
        scan.apply_syncs(&snapshot, base_contents);
        Ok(scan)
    }

    pub fn save(&self) -> Result<()> {
        match self.is_news {
            true => (self.layer).write_records(self.items.iter().map(|item| &item.record)),
            false => Ok(()),
        }
    }

    /// For once no run can change the layer any more.
    pub fn save_for_good(&mut self) -> Result<()> {
        for item in &mut self.items {
            if let Some(base) = item.synced.take() {
                (item.record.base, self.is_news) = (*base, true);
            }
        }
        self.save()
    }

    pub fn item(&self, path: &Path) -> Option<&Item> {
        path_order::position(&self.items, |it| it.path(), path).map(|index| &self.items[index])
    }

    /// The items that are `path` or lie beneath it.
    pub fn within(&self, path: &Path) -> &[Item] {
        &self.items[path_order::within(&self.items, |it| it.path(), path)]
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.layer.is_hidden(path)
    }

    /// `None` also for a symlink that was replaced just now.
    pub fn box_side(&self, item: &Item) -> Option<Side> {
        Side::stored(&self.upper, item.path(), item.boxed?).or_absent(item.path())
    }

    pub fn host_side(&self, item: &Item) -> Option<Side> {
        Side::stored(&self.host, item.path(), item.host?).or_absent(item.path())
    }

    /// What the host has, or had when the scan passed.
    pub fn host_node(&self, path: &Path) -> Result<Option<Node>> {
        match self
            .item(path)
            .map(|item| &item.host)
            .or(self.consulted.get(path))
        {
            Some(node) => Ok(*node),
            None => (self.host.node(path)).with_context(|| self.host.cannot("read", path)),
        }
    }

    pub fn host_git_dir<'a>(&'a self, path: &'a Path) -> StoredGitDir<'a> {
        let tree = &self.host;
        StoredGitDir { tree, path }
    }

    /// What a run sees at any path.
    pub fn view(&self, path: &Arc<Path>) -> Option<Side> {
        if let Some(item) = self.item(path) {
            return self.box_side(item);
        }
        let is_covered = |parent| self.item(parent).is_some_and(|item| item.record.sealed);
        if self.is_hidden(path) || parents(path).any(is_covered) {
            return None;
        }
        Side::stored(&self.host, path, self.host.node(path).or_absent(path)??).ok()
    }
}

struct Directory<'a> {
    path: &'a Path,
    depth: usize,
    upper: Option<OwnedFd>,
    host: Option<OwnedFd>,
    /// Whether a run sees none of the host's entries here.
    covers: bool,
    /// See `Record::sealed`.
    sealed: bool,
    evidence: Evidence,
}

struct Walk<'a> {
    staged: &'a StagedBox,
    layer: &'a Layer,
    nested_roots: Vec<&'a Path>,
    snapshot: &'a Snapshot,
    first_bases: FirstBases<'a>,
    /// In the order of the walk.
    records: Peekable<std::vec::IntoIter<Record>>,
    items: Vec<Item>,
    name_bytes: usize,
    is_news: bool,
}

impl Walk<'_> {
    fn directory(&mut self, directory: &Directory) -> Result<()> {
        let expands = directory.covers && !directory.sealed;
        let listed = [
            directory.upper.as_ref(),
            directory.host.as_ref().filter(|_| expands),
        ];
        let mut names = Vec::new();
        for listed in listed.into_iter().flatten() {
            let found = names_in(listed).map_err(|error| self.refusal(directory.path, &error))?;
            names.extend(found);
        }
        if directory.covers && directory.sealed {
            names.extend(self.synced_children(directory.path));
        }
        names.sort();
        names.dedup();
        let mut names = names.into_iter().peekable();
        loop {
            let recorded = self.next_recorded_child(directory.path);
            let is_next = |name: &OsString| recorded.is_none_or(|recorded| **name <= *recorded);
            let Some(name) = names
                .next_if(is_next)
                .or_else(|| recorded.map(OsStr::to_owned))
            else {
                return Ok(());
            };
            self.entry(directory, &name)?;
        }
    }

    /// What a sync has put where the box covers the host. Deleting it leaves no whiteout.
    fn synced_children(&self, path: &Path) -> Vec<OsString> {
        let directory = self.layer.root.host.join(path);
        let children = self.snapshot.children(&directory);
        let synced = children.filter(|(_, entry)| entry.is_synced && !entry.base.is_absent());
        synced
            .filter_map(|(child, _)| Some(child.file_name()?.to_owned()))
            .collect()
    }

    fn next_recorded_child(&mut self, path: &Path) -> Option<&OsStr> {
        let next = self.records.peek()?;
        next.path.strip_prefix(path).ok()?.iter().next()
    }

    fn entry(&mut self, parent: &Directory, name: &OsStr) -> Result<()> {
        let path: Arc<Path> = parent.path.join(name).into();
        if self.nested_roots.contains(&&*path) {
            while (self
                .records
                .next_if(|record| record.path.starts_with(&path)))
            .is_some()
            {}
            return Ok(());
        }
        self.check_limits(&path, parent.depth)?;
        let root = &self.layer.root.host;
        let failure = || format!("cannot read {}", show(root.join(&path)));
        let stat = |directory: &Option<OwnedFd>| match directory {
            Some(directory) => Node::at(directory, name).with_context(failure),
            None => Ok(None),
        };
        let open = |directory: &Option<OwnedFd>, node: Option<Node>| match directory {
            Some(directory) if node.is_some_and(|node| node.is_directory()) => {
                open_directory(directory, name).with_context(failure)
            }
            _ => Ok(None),
        };
        let (own, host) = (stat(&parent.upper)?, stat(&parent.host)?);
        let upper = open(&parent.upper, own)?;
        let seen = Seen::of(own, parent.covers);
        let covers = parent.covers || hides_host(own.is_some(), upper.as_ref());
        let (boxed, shows_host) = (seen.own(), seen == Seen::Host);

        let known = self.records.next_if(|record| record.path == path);
        let was_sealed = known.as_ref().map(|record| record.sealed);
        let hidden = self.layer.is_hidden(&path);
        let entry = self.snapshot.entry(&root.join(&path));
        let is_synced = entry.is_some_and(|it| it.is_synced && !it.base.is_absent());
        let record = match known {
            Some(record)
                if shows_host && !record.outlives_entry(entry.map_or(&[], |it| &it.edits)) =>
            {
                None
            }
            Some(record) if record.is_provisional => {
                self.is_news = true;
                Some(Record::new(&path, Base::Unknown))
            }
            Some(record) => Some(record),
            None if shows_host => None,
            None => {
                let base = match parent.sealed || hidden {
                    true => Base::Absent,
                    false => self.first_bases.base(&path, parent.evidence, own, host),
                };
                (own.is_some() || is_synced || !base.is_absent()).then(|| Record::new(&path, base))
            }
        };
        let sealed = parent.sealed || (covers && (was_sealed == Some(true) || hidden));
        // A directory that no run saw has nothing beneath it that one did.
        let sealed = sealed || (covers && record.is_none());
        self.is_news |= record.as_ref().map(|_| covers) != was_sealed;
        if let Some(record) = record {
            self.items.push(Item {
                record: Record {
                    sealed: covers,
                    ..record
                },
                boxed,
                host,
                vanished: shows_host,
                synced: None,
                replaces_host_lines: false,
            });
        }

        let expands = covers && !sealed && host.is_some_and(|host| host.is_directory());
        let has_synced = covers && is_synced && !self.synced_children(&path).is_empty();
        if upper.is_none() && !expands && !has_synced && self.next_recorded_child(&path).is_none() {
            return Ok(());
        }
        self.directory(&Directory {
            path: &path,
            depth: parent.depth + 1,
            evidence: self.first_bases.beneath(&path, parent.evidence, host),
            host: open(&parent.host, host)?,
            upper,
            covers,
            sealed,
        })
    }

    fn check_limits(&mut self, path: &Path, depth: usize) -> Result<()> {
        let length = path.as_os_str().len();
        self.name_bytes += length;
        let problem = if depth >= MAX_DEPTH {
            format!("it has more than {MAX_DEPTH} nested directories")
        } else if length > MAX_PATH_BYTES {
            format!("it has a path of more than {MAX_PATH_BYTES} bytes")
        } else if self.items.len() >= MAX_PATHS || self.name_bytes > MAX_NAME_BYTES {
            format!(
                "a box can show up to {MAX_PATHS} paths, of {} in all",
                size(MAX_NAME_BYTES as u64)
            )
        } else {
            return Ok(());
        };
        Err(self.refusal(path, &io::Error::other(problem)))
    }

    fn refusal(&self, path: &Path, cause: &io::Error) -> Error {
        let top: PathBuf = path.iter().take(1).collect();
        let place = self.layer.root.host.join(top);
        let cause = crate::common::error::cause(cause);
        let flag = self.staged.name().flag();
        Error::new(format!("cannot read the box's {}: {cause}", show(&place))).hint(format!(
            "drop that part with `safebox revert{flag} {}`, or delete some of it in `safebox shell{flag}`",
            quote(&place)
        ))
    }
}
