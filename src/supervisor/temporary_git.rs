//! Telling git work in a run's temporary directories from what test suites leave there.
//!
//! Work is a linked work tree of a repository that outlasts the run, or a changed clone or copy of
//! one. A repository that began in a temporary directory is neither, nor is a clone of a fixture.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::common::tree::{FileKind, Tree, split, subdirectories_in, without_dots};
use crate::git::ignored::IgnoreRules;
use crate::git::tree::TreeEntry;
use crate::git::{Index, MAX_FILE, ObjectFormat, Objects, StoredGitDir, WorkTree, read_host_file};
use crate::overlay::Relocation;
use crate::sys::link_to;

const HEAD_LOG: &str = "logs/HEAD";
/// What one search reads at most. A repository that it then cannot judge counts as work.
const MOST_READ: u64 = 256 << 20;

struct Budget(Cell<u64>);

impl Budget {
    /// `None` if the file is missing, or too large for what is left.
    fn read(&self, tree: &Tree, path: &Path) -> Option<Vec<u8>> {
        let size = tree.node(path).ok()??.size;
        self.0.set(self.0.get().checked_sub(size)?);
        tree.small_file(path, size)
    }
}

/// Paths are those of a view of mounts, whichever walls the run had.
pub struct Search<'a> {
    pub project: &'a Path,
    /// Whether a path ends with the run.
    pub is_temporary: &'a dyn Fn(&Path) -> bool,
    /// Leads from the paths in a run's files to these.
    pub relocations: &'a [Relocation],
}

impl Search<'_> {
    /// The tops of the work in `tree`, relative to it. The run had it at `scratch`.
    pub fn work_in(&self, tree: &Tree, scratch: &Path) -> Vec<PathBuf> {
        let (mut work, mut linked) = (Vec::new(), Vec::new());
        let (mut pending, budget) = (vec![PathBuf::new()], Budget(MOST_READ.into()));
        while let Some(directory) = pending.pop() {
            let marker = directory.join(".git");
            match tree.node(&marker).ok().flatten().map(|it| it.kind) {
                _ if directory == Path::new("") => {}
                Some(FileKind::Directory) if self.is_changed_clone(tree, &directory, &budget) => {
                    work.push(directory);
                    continue;
                }
                Some(FileKind::File) => {
                    let text = tree.small_file(&marker, 4096).unwrap_or_default();
                    if let Some(git_dir) = text.strip_prefix(b"gitdir:") {
                        let git_dir = self.path_in(git_dir, &scratch.join(&directory));
                        linked.push((directory.clone(), git_dir));
                    }
                }
                _ => {}
            }
            let opened = tree.directory(&directory).ok().flatten();
            let names = opened.and_then(|it| subdirectories_in(it).ok());
            let names = names.iter().flatten().filter(|name| *name != ".git");
            pending.extend(names.map(|name| directory.join(name)));
        }
        for (top, git_dir) in linked {
            let is_of_work = work.iter().any(|it| git_dir.starts_with(scratch.join(it)));
            if split(&git_dir).0.ends_with("worktrees")
                && (is_of_work || !(self.is_temporary)(&git_dir))
            {
                work.push(top);
            }
        }
        work.sort();
        work.dedup_by(|inner, outer| inner.starts_with(outer));
        work
    }

    fn is_changed_clone(&self, tree: &Tree, top: &Path, budget: &Budget) -> bool {
        let git_dir = top.join(".git");
        let has = |name| matches!(tree.node(&git_dir.join(name)), Ok(Some(_)));
        let Some(log) = budget.read(tree, &git_dir.join(HEAD_LOG)) else {
            return has(HEAD_LOG);
        };
        let first = lines(&log).next().unwrap_or_default();
        let own = WorkTree::enclosing(self.project);
        let own = own.and_then(|it| read_host_file(&it.common_dir.join(HEAD_LOG), MAX_FILE));
        let after_copying = (own.filter(|own| lines(own).next() == Some(first)))
            .map(|own| log.strip_prefix(&own[..]).unwrap_or(&log));
        let source = message(first).strip_prefix(b"clone: from ");
        if after_copying.is_none() && !source.is_some_and(|it| self.is_real_source(it)) {
            return false;
        }
        let is_move = |line| {
            [&b"clone:"[..], b"checkout:"]
                .iter()
                .any(|it| message(line).starts_with(it))
        };
        !lines(after_copying.unwrap_or(&log)).all(is_move)
            || has("worktrees")
            || has("logs/refs/stash")
            || is_as_checked_out(tree, top, budget) != Some(true)
    }

    fn is_real_source(&self, url: &[u8]) -> bool {
        let url = url.strip_prefix(b"file://").unwrap_or(url);
        if !url.starts_with(b"/") {
            return true;
        }
        let path = self.path_in(url, Path::new("/"));
        let is_fixture = (path.strip_prefix(self.project))
            .is_ok_and(|rest| rest != Path::new("") && rest != Path::new(".git"));
        !is_fixture && !(self.is_temporary)(&path)
    }

    /// It is only compared, and never opened.
    fn path_in(&self, text: &[u8], base: &Path) -> PathBuf {
        let outward = |text: Vec<u8>, it: &Relocation| it.outward(&text).unwrap_or(text);
        let text = (self.relocations.iter()).fold(text.trim_ascii().to_vec(), outward);
        without_dots(&base.join(OsStr::from_bytes(&text)))
    }
}

fn lines(log: &[u8]) -> impl Iterator<Item = &[u8]> {
    log.split(|&c| c == b'\n').filter(|line| !line.is_empty())
}

fn message(line: &[u8]) -> &[u8] {
    line.splitn(2, |&c| c == b'\t').nth(1).unwrap_or_default()
}

/// Whether the index and the files are HEAD's, but for what git ignores. `None` if that cannot be told.
fn is_as_checked_out(tree: &Tree, top: &Path, budget: &Budget) -> Option<bool> {
    let opened = tree.directory(top).ok()??;
    let tree = Tree::open(link_to(&opened).as_ref()).ok()?;
    let git_dir = Path::new(".git");
    let refs = StoredGitDir {
        tree: &tree,
        path: git_dir,
    }
    .refs();
    let head = refs.get(Path::new("HEAD"))?;
    let head = (head.strip_prefix("ref: ")).map_or(Some(head), |name| refs.get(Path::new(name)))?;
    let tracked = Objects::of([&*tree], git_dir)
        .tree_diff(None, head)?
        .into_iter();
    let tracked: HashMap<_, _> = tracked.filter_map(|it| Some((it.path, it.new?))).collect();
    let staged = Index::parse(&budget.read(&tree, &git_dir.join("index"))?, |_| None)?.staged()?;
    let committed = tracked.iter().map(|(path, entry)| (&**path, Some(entry)));
    if staged.reset(committed, true) != staged {
        return Some(false);
    }
    for (path, entry) in tracked
        .iter()
        .filter(|(_, it)| it.mode != TreeEntry::GITLINK)
    {
        if !is_blob(&tree, path, entry, budget)? {
            return Some(false);
        }
    }
    let (mut rules, mut pending) = (IgnoreRules::of(&tree), vec![PathBuf::new()]);
    while let Some(path) = pending.pop() {
        let is_directory = tree.node(&path).ok()??.is_directory();
        match is_directory {
            false if tracked.contains_key(&path) => {}
            _ if path == git_dir || rules.covering(&path, is_directory).is_some() => {}
            true => pending.extend(tree.names(&path).ok()?.iter().map(|it| path.join(it))),
            false => return Some(false),
        }
    }
    Some(true)
}

fn is_blob(tree: &Tree, path: &Path, entry: &TreeEntry, budget: &Budget) -> Option<bool> {
    let is_executable = tree.node(path).ok()??.mode & 0o100 != 0;
    let bytes = match entry.mode {
        TreeEntry::SYMLINK => tree.link_target(path).ok()?.into_os_string().into_vec(),
        mode if is_executable != (mode == TreeEntry::EXECUTABLE) => return Some(false),
        _ => budget.read(tree, path)?,
    };
    let format = match entry.id.len() == 2 * ObjectFormat::Sha1.id_bytes() {
        true => ObjectFormat::Sha1,
        false => ObjectFormat::Sha256,
    };
    let mut hasher = format.hasher("blob", bytes.len() as u64);
    hasher.update(&bytes);
    Some(hasher.finish() == entry.id)
}
