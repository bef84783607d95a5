//! Whether all the objects that a ref, a reflog or an index leads to exist.
//!
//! Like git's own connectivity check, it stops at what the repository's refs already reach.

use std::cell::LazyCell;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::fmt;
use std::path::Path;

use super::git_dir::GitFiles;
use super::history::{Commit, ids};
use super::id::{BLOB, COMMIT, ObjectFormat, TAG, TREE};
use super::index::Index;
use super::layout::{Class, classify};
use super::objects::Objects;
use super::refs::{PackedRefs, is_id};
use super::reftable;
use super::tree::TreeEntry;

const MAX_OBJECT: u64 = 64 << 20;
const MAX_NEW_OBJECTS: usize = 2_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    /// This object is absent or damaged.
    Object(String),
    /// An index or a reftable is damaged, or a file that it is made of is absent.
    File,
    /// There is more than one command reads.
    TooMany,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) => write!(f, "object {id} is missing"),
            Self::File => f.write_str("a part of an index or a reftable is missing"),
            Self::TooMany => f.write_str("there are too many new objects to check"),
        }
    }
}

pub struct Reach<'a> {
    objects: &'a Objects,
    known: Known<'a>,
    /// Commits whose parents were never fetched.
    shallow: HashSet<String>,
    is_partial_clone: bool,
    /// Objects whose every descendant exists.
    whole: HashSet<String>,
    /// Those of them that nothing known led to, in the order found.
    pub found: Vec<String>,
}

impl<'a> Reach<'a> {
    /// Looks for objects in `objects`, and trusts all that `tips` lead to in `known`.
    pub fn new(
        objects: &'a Objects,
        (known, tips): (&'a Objects, impl IntoIterator<Item = String>),
        files: &dyn GitFiles,
    ) -> Self {
        let tips: Vec<_> = tips.into_iter().filter(|tip| is_id(tip)).collect();
        let shallow = files.read("shallow".as_ref()).unwrap_or_default();
        Self {
            objects,
            shallow: ids_in(&shallow, 1).map(str::to_owned).collect(),
            is_partial_clone: files.is_partial_clone(),
            whole: tips.iter().cloned().collect(),
            found: Vec::new(),
            known: Known {
                objects: known,
                unread: tips,
                commits: HashSet::new(),
                frontier: BinaryHeap::new(),
            },
        }
    }

    /// Trusts what one of the host's own indexes or reflogs names, since `git gc` keeps that too.
    pub fn trust_file(&mut self, name: &Path, host: &dyn GitFiles) {
        match classify(name) {
            Class::Index => {
                let index = host.index(name).unwrap_or_default();
                self.whole.extend(index.objects().map(|(id, _)| id));
            }
            Class::Log => {
                let log = host.read(name).unwrap_or_default();
                self.whole.extend(ids_in(&log, 2).map(str::to_owned));
            }
            _ if name.ends_with(reftable::LIST) => {
                let stack = host.stack(name).unwrap_or_default();
                self.whole.extend(stack.logged_ids().map(str::to_owned));
            }
            _ => {}
        }
    }

    /// Trusts all that is in the tree of a known commit.
    pub fn trust_tree_of(&mut self, commit: &str) {
        let mut pending = Vec::from_iter(self.known.objects.tree_of(commit));
        while let Some(id) = pending.pop() {
            for (_, mode, entry) in entries(self.known.objects, &id).unwrap_or_default() {
                if self.whole.insert(entry.clone()) && mode == TreeEntry::DIRECTORY {
                    pending.push(entry);
                }
            }
            self.whole.insert(id);
        }
    }

    /// Follows all that one file of a git directory names.
    pub fn file(&mut self, name: &Path, files: &dyn GitFiles) -> Result<(), Gap> {
        let text = LazyCell::new(|| files.read(name).unwrap_or_default());
        match classify(name) {
            Class::Index => self.index(&files.index(name).ok_or(Gap::File)?),
            _ if name.ends_with(reftable::LIST) => {
                let stack = files.stack(name).ok_or(Gap::File)?;
                let values = stack.refs.values().map(|found| &*found.value);
                (values.chain(stack.logged_ids())).try_for_each(|id| self.value(id))
            }
            Class::Ref | Class::State if !name.ends_with("shallow") => {
                ids_in(&text, 1).try_for_each(|id| self.value(id))
            }
            Class::Log => self.log_entries(&text),
            Class::PackedRefs => {
                (PackedRefs::parse(&text).0.values()).try_for_each(|id| self.value(id))
            }
            _ => Ok(()),
        }
    }

    pub fn log_entries(&mut self, lines: &[u8]) -> Result<(), Gap> {
        ids_in(lines, 2).try_for_each(|id| self.value(id))
    }

    /// Follows a ref's value. One that is symbolic or all zeros names no object.
    pub fn value(&mut self, value: &str) -> Result<(), Gap> {
        if !is_id(value) || value.bytes().all(|digit| digit == b'0') {
            return Ok(());
        }
        self.attempt(|reach| reach.history(value))
    }

    fn index(&mut self, index: &Index) -> Result<(), Gap> {
        self.attempt(|reach| {
            index.objects().try_for_each(|(id, is_tree)| match is_tree {
                true => reach.tree(id, Vec::new()),
                false => reach.blob(id),
            })
        })
    }

    /// An object counts as whole as soon as it is entered, so a failure takes that back.
    fn attempt(&mut self, walk: impl FnOnce(&mut Self) -> Result<(), Gap>) -> Result<(), Gap> {
        let before = self.found.len();
        walk(self).map_err(|gap| {
            for id in self.found.drain(before..) {
                self.whole.remove(&id);
            }
            match self.objects.is_exhausted() {
                true => Gap::TooMany,
                false => gap,
            }
        })
    }

    /// Parents come first, so that a tree need only be compared with theirs.
    fn history(&mut self, tip: &str) -> Result<(), Gap> {
        enum Task {
            Enter(String),
            Leave(Commit),
        }
        let mut tasks = vec![Task::Enter(tip.to_owned())];
        let mut entered = HashSet::new();
        while let Some(task) = tasks.pop() {
            let id = match task {
                Task::Enter(id) if self.whole.contains(&id) || !entered.insert(id.clone()) => {
                    continue;
                }
                Task::Enter(_) if entered.len() > MAX_NEW_OBJECTS => return Err(Gap::TooMany),
                Task::Enter(id) => id,
                Task::Leave(commit) => {
                    let parents = commit.parents.iter();
                    let earlier = parents.filter_map(|parent| self.objects.tree_of(parent));
                    let tree = commit.tree.ok_or_else(|| Gap::Object(commit.id.clone()))?;
                    self.tree(tree, earlier.collect())?;
                    self.add(commit.id)?;
                    continue;
                }
            };
            let missing = || Gap::Object(id.clone());
            let object = self.objects.read(&id, MAX_OBJECT).ok_or_else(missing)?;
            match object.kind {
                COMMIT => {
                    let mut commit = Commit::parse(id, &object.bytes);
                    if self.known.reaches(&commit) {
                        self.whole.insert(commit.id);
                        continue;
                    }
                    let parents = ids(&object.bytes, "parent ").map(str::to_owned);
                    commit.parents = parents
                        .filter(|_| !self.shallow.contains(&commit.id))
                        .collect();
                    let parents = commit.parents.clone();
                    tasks.push(Task::Leave(commit));
                    tasks.extend(parents.into_iter().map(Task::Enter));
                }
                TAG => {
                    let target = ids(&object.bytes, "object ").next().ok_or_else(missing)?;
                    tasks.push(Task::Enter(target.to_owned()));
                    self.add(id)?;
                }
                BLOB => self.add(id)?,
                _ => self.tree(id, Vec::new())?,
            }
        }
        Ok(())
    }

    /// `earlier` are whole trees from the same path, whose entries need no second look.
    fn tree(&mut self, id: String, earlier: Vec<String>) -> Result<(), Gap> {
        let mut pending = vec![(id, earlier)];
        while let Some((id, earlier)) = pending.pop() {
            if self.whole.contains(&id) || earlier.contains(&id) || is_empty_tree(&id) {
                continue;
            }
            let Some(own) = entries(self.objects, &id) else {
                self.excuse(id)?;
                continue;
            };
            self.add(id)?;
            let mut before: HashMap<_, Vec<_>> = HashMap::new();
            for (name, mode, id) in earlier
                .iter()
                .filter_map(|id| entries(self.objects, id))
                .flatten()
            {
                before.entry((name, mode)).or_default().push(id);
            }
            for (name, mode, id) in own {
                let earlier = before.remove(&(name, mode)).unwrap_or_default();
                match mode {
                    TreeEntry::DIRECTORY => pending.push((id, earlier)),
                    _ if mode == TreeEntry::GITLINK || earlier.contains(&id) => {}
                    _ => self.blob(id)?,
                }
            }
        }
        Ok(())
    }

    fn blob(&mut self, id: String) -> Result<(), Gap> {
        if self.whole.contains(&id) {
            Ok(())
        } else if self.objects.contains(&id) {
            self.add(id)
        } else {
            self.excuse(id)
        }
    }

    fn excuse(&self, id: String) -> Result<(), Gap> {
        (self.is_partial_clone && !self.objects.is_exhausted())
            .then_some(())
            .ok_or(Gap::Object(id))
    }

    fn add(&mut self, id: String) -> Result<(), Gap> {
        self.whole.insert(id.clone());
        self.found.push(id);
        (self.found.len() <= MAX_NEW_OBJECTS)
            .then_some(())
            .ok_or(Gap::TooMany)
    }
}

/// The history of the trusted tips, read newest first and only as far back as a question needs.
struct Known<'a> {
    objects: &'a Objects,
    unread: Vec<String>,
    commits: HashSet<String>,
    /// The time and the parents of each commit whose parents are yet to be read.
    frontier: BinaryHeap<(i64, Vec<String>)>,
}

impl Known<'_> {
    /// Clocks that were wrong can make this a false no, which only costs a longer walk.
    fn reaches(&mut self, commit: &Commit) -> bool {
        if !self.objects.contains(&commit.id) {
            return false;
        }
        loop {
            for id in std::mem::take(&mut self.unread) {
                if !self.commits.contains(&id)
                    && let Some(found) = self.objects.commit(&id)
                    && self.commits.insert(found.id)
                {
                    self.frontier.push((found.time, found.parents));
                }
            }
            let is_newer = |(time, _): &(i64, _)| *time >= commit.time;
            if self.commits.contains(&commit.id) || !self.frontier.peek().is_some_and(is_newer) {
                return self.commits.contains(&commit.id);
            }
            self.unread = self.frontier.pop().unwrap_or_default().1;
        }
    }
}

/// Git knows it without storing it.
fn is_empty_tree(id: &str) -> bool {
    (ObjectFormat::ALL.iter()).any(|format| format.hasher(TREE, 0).finish() == id)
}

/// Each name, mode and id.
fn entries(objects: &Objects, id: &str) -> Option<Vec<(Vec<u8>, u32, String)>> {
    let entries = objects.tree_entries(id, MAX_OBJECT)?.into_iter();
    Some((entries.map(|(name, it)| (name.into_encoded_bytes(), it.mode, it.id))).collect())
}

/// The object ids among the first `words` of each line.
fn ids_in(text: &[u8], words: usize) -> impl Iterator<Item = &str> {
    (text.split(|&c| c == b'\n'))
        .flat_map(move |line| line.split(u8::is_ascii_whitespace).take(words))
        .filter_map(|word| str::from_utf8(word).ok().filter(|word| is_id(word)))
}
