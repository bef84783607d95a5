//! One repository as its base, the host and the box each have it.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::trees::Trees;
use crate::changes::base::base_index::Base;
use crate::changes::limits::HASHED_SIZE;
use crate::changes::upper::Seen;
use crate::common::dirs::resolve_existing;
use crate::common::error::OrAbsent;
use crate::git::refs::{self, PackedRefs};
use crate::git::{Index, Objects, Staged, WorkTree};

/// What git keeps while a command waits for the user, or is between its steps.
const OPERATIONS: [&str; 7] = [
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
];
const REFTABLE: &str = "reftable/tables.list";

#[derive(Clone, Copy)]
pub enum Source {
    Base,
    Host,
    /// The base, with the box's changes.
    Own,
    /// What the overlay shows now: the host, with the box's changes.
    Shown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// `None` if it is detached.
    pub branch: Option<PathBuf>,
    /// `None` before the first commit.
    pub commit: Option<String>,
}

/// Its paths are absolute. It keeps what it has read, so it lasts for one sync.
pub struct Repository {
    pub top: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
    packed: [OnceCell<PackedRefs>; 4],
    objects: OnceCell<Objects>,
}

impl Repository {
    /// `None` unless the box stages its git directory.
    pub fn of(work_tree: WorkTree, trees: &Trees) -> Option<Self> {
        let [git_dir, common_dir] =
            [work_tree.git_dir, work_tree.common_dir].map(|path| resolve_existing(&path));
        trees.locate(&git_dir).and(trees.locate(&common_dir))?;
        Some(Self {
            top: work_tree.top,
            git_dir,
            common_dir,
            packed: Default::default(),
            objects: OnceCell::new(),
        })
    }

    pub fn objects(&self, trees: &Trees) -> &Objects {
        self.objects
            .get_or_init(|| match trees.locate(&self.common_dir) {
                Some((root, within)) => {
                    Objects::of([&root.upper, &root.host], within).with_alternates(&self.common_dir)
                }
                None => Objects::open(Vec::new()),
            })
    }

    /// Whether the box has anything of its own in the git directory.
    pub fn is_touched(&self, trees: &Trees) -> bool {
        has_own_entries(trees, &self.common_dir)
    }

    /// Whether the box has the host's value of a ref that both have moved, under another name.
    pub fn has_host_aliases(&self, trees: &Trees) -> bool {
        has_own_entries(trees, &self.common_dir.join(refs::HOST_REFS))
    }

    pub fn read(&self, trees: &Trees, source: Source, path: &Path) -> Option<Vec<u8>> {
        let (root, within) = trees.locate(path)?;
        let host = || root.host.small_file(within, HASHED_SIZE);
        match source {
            Source::Host => host(),
            // What has no known base is taken to be as it was, and so is left alone.
            Source::Base => match trees.base(path) {
                Some(Base::Absent) => None,
                Some(Base::PackedRef(id)) => Some(id.0.as_bytes().to_vec()),
                Some(Base::Known(it)) if it.node.is_directory() => None,
                Some(Base::Known(it)) => it.contents(&trees.contents).or_else(host),
                _ => host(),
            },
            Source::Own | Source::Shown => match (trees.seen(path).or_absent(path)?, source) {
                (Seen::Own(_), _) => root.upper.small_file(within, HASHED_SIZE),
                (Seen::Nothing, _) => None,
                (Seen::Host, Source::Own) => self.read(trees, Source::Base, path),
                (Seen::Host, _) => host(),
            },
        }
    }

    pub fn packed_path(&self) -> PathBuf {
        self.common_dir.join(refs::PACKED)
    }

    pub fn packed(&self, trees: &Trees, source: Source) -> &PackedRefs {
        let read = || self.read(trees, source, &self.packed_path());
        self.packed[source as usize].get_or_init(|| PackedRefs::parse(&read().unwrap_or_default()))
    }

    /// An object id or `ref: NAME`, loose or packed.
    pub fn value(&self, trees: &Trees, source: Source, name: &Path) -> Option<String> {
        let path = self.common_dir.join(name);
        if matches!(source, Source::Own) && self.has_packed_anew(trees, name) {
            return self.packed(trees, source).get(name);
        }
        let loose = self.read(trees, source, &path);
        // A sync records a ref's value, wherever the host keeps it.
        let is_recorded = matches!(source, Source::Base)
            && trees.snapshot.entry(&path).is_some_and(|it| it.is_synced);
        match loose.and_then(|contents| refs::parse(&contents)) {
            None if !is_recorded => self.packed(trees, source).get(name),
            value => value,
        }
    }

    /// Whether the box has moved a ref into its own `packed-refs`. Where the host had packed it too,
    /// removing the loose file left no whiteout to tell of that.
    fn has_packed_anew(&self, trees: &Trees, name: &Path) -> bool {
        let path = self.common_dir.join(name);
        matches!(trees.seen(&self.packed_path()), Ok(Seen::Own(_)))
            && matches!(
                (trees.seen(&path), trees.host_node(&path)),
                (Ok(Seen::Host), Ok(None))
            )
            && (self.packed(trees, Source::Own).get(name)).is_some_and(|own| {
                [Source::Base, Source::Host]
                    .iter()
                    .all(|&it| self.packed(trees, it).get(name).as_ref() != Some(&own))
            })
    }

    pub fn head(&self, trees: &Trees, source: Source) -> Head {
        // A reftable is not followed ref by ref. Its list of tables stands for all that it holds.
        if let Some(tables) = self.read(trees, source, &self.common_dir.join(REFTABLE)) {
            let commit = Some(blake3::hash(&tables).to_hex()[..32].to_owned());
            let branch = None;
            return Head { branch, commit };
        }
        let contents = self.read(trees, source, &self.git_dir.join("HEAD"));
        let value = contents.and_then(|contents| refs::parse(&contents));
        let branch = value.as_deref().and_then(|it| it.strip_prefix("ref: "));
        match branch.map(PathBuf::from) {
            Some(branch) => Head {
                commit: self.value(trees, source, &branch),
                branch: Some(branch),
            },
            None => Head {
                branch: None,
                commit: value,
            },
        }
    }

    /// Whether the box is in the middle of a rebase, a merge or the like of its own.
    pub fn has_operation(&self, trees: &Trees) -> bool {
        OPERATIONS.iter().any(|name| {
            let path = self.git_dir.join(name);
            matches!(trees.seen(&path), Ok(Seen::Own(_)))
                && trees
                    .base(&path)
                    .is_none_or(|base| base.version().is_none())
        })
    }

    /// The same of the host.
    pub fn is_host_busy(&self, trees: &Trees) -> bool {
        (OPERATIONS.iter())
            .any(|name| matches!(trees.host_node(&self.git_dir.join(name)), Ok(Some(_))))
    }

    /// The box's lock files for HEAD, the index and `branch`, each with what was seen there.
    pub fn locks(&self, trees: &Trees, branch: Option<&Path>) -> Vec<(PathBuf, Seen)> {
        let own = ["index", "HEAD"].map(|name| self.git_dir.join(name));
        let shared = branch.map(|name| self.common_dir.join(name));
        let files = own.into_iter().chain(shared).chain([self.packed_path()]);
        let lock_of = |file: PathBuf| {
            let lock = file.with_added_extension("lock");
            match trees.seen(&lock) {
                Ok(seen @ Seen::Own(_)) => Some((lock, seen)),
                _ => None,
            }
        };
        files.filter_map(lock_of).collect()
    }

    /// What the index holds, whether it is plain, split or sparse.
    pub fn staged(&self, trees: &Trees, source: Source) -> Option<Staged> {
        let bytes = self.read(trees, source, &self.git_dir.join("index"))?;
        let shared = |name: &Path| {
            let read = |source| self.read(trees, source, &self.git_dir.join(name));
            read(Source::Shown).or_else(|| read(Source::Host))
        };
        let mut index = Index::parse(&bytes, shared)?;
        if index.is_sparse() {
            index.expand(self.objects(trees));
        }
        index.staged()
    }

    /// The ref's name, if `path` is where a loose ref would be.
    pub fn ref_at<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let name = path.strip_prefix(&self.common_dir).ok();
        name.filter(|name| refs::is_name(name))
    }

    /// Whether `path` says what this work tree has checked out, or is doing.
    pub fn is_checkout_state(&self, path: &Path) -> bool {
        let is_state = |name: &Path| {
            let first = name.iter().next().and_then(|it| it.to_str());
            name == Path::new("logs/HEAD")
                || first.is_some_and(|first| {
                    ["index", "AUTO_MERGE", "reftable"].contains(&first)
                        || OPERATIONS.contains(&first)
                        || first.ends_with("HEAD") && first != "FETCH_HEAD"
                        || first.starts_with("MERGE_")
                        || first.starts_with("BISECT_")
                })
        };
        path.strip_prefix(&self.git_dir).is_ok_and(is_state)
            || path.starts_with(self.common_dir.join("reftable"))
    }
}

fn has_own_entries(trees: &Trees, directory: &Path) -> bool {
    trees
        .locate(directory)
        .is_some_and(|(root, within)| root.upper.names(within).is_ok_and(|it| !it.is_empty()))
}
