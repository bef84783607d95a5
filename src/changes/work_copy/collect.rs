//! Taking what runs have changed in a work copy into the box's upper.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::compare::undisturbed_directories;
use super::index::{Entry, Index, Source};
use super::sides::Sides;
use crate::changes::access::{handle, open_any_directory, with_rights};
use crate::changes::copy::{copy_attributes, copy_data, create_file, set_mtime, write_file};
use crate::changes::database;
use crate::changes::limits::{MAX_DEPTH, MERGED_SIZE, too_deep};
use crate::changes::merge::is_text;
use crate::changes::replace::is_temporary;
use crate::changes::side::Side;
use crate::changes::upper::{Upper, UpperWriter};
use crate::common::tree::{FileKind, Node, TICK, birth_of, names_in, now, split};
use crate::overlay::marks::{is_overlay_attribute, set_origin};
use crate::sys::{Lease, link_to};

/// How much to look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The path, and all beneath it if it is a new directory.
    Path,
    Tree,
    /// As `Path`, and the box gets its own version even of what has not changed.
    Forced,
}

#[derive(Default)]
pub struct Collected {
    /// The first path that stays in the copy alone, and why.
    pub failure: Option<(PathBuf, io::Error)>,
    /// Files that are not text, and have the copy's path in them.
    pub located: BTreeSet<PathBuf>,
}

pub struct Collector<'a> {
    sides: &'a Sides,
    upper: &'a Upper,
    writer: UpperWriter,
    index: &'a mut Index,
    collected: &'a mut Collected,
    /// While all of the part is looked at: the directories whose settled files need no look.
    undisturbed: HashSet<PathBuf>,
}

impl<'a> Collector<'a> {
    /// `None` for a part that runs can only read.
    pub fn new(
        sides: &'a Sides,
        index: &'a mut Index,
        collected: &'a mut Collected,
    ) -> io::Result<Option<Self>> {
        let Some(upper) = &sides.upper else {
            return Ok(None);
        };
        Ok(Some(Self {
            writer: UpperWriter::new(upper, &sides.host, sides.records_dir.join("collecting"))?,
            sides,
            upper,
            index,
            collected,
            undisturbed: HashSet::new(),
        }))
    }

    /// Starts from the highest directory on the way that has come or gone.
    pub fn collect(&mut self, path: &Path, reach: Reach) -> io::Result<()> {
        let mut at = self.sides.part.path.clone();
        let mut directory = self.sides.own_directory(&at)?;
        let mut names = path.strip_prefix(&at).unwrap_or(path).iter().peekable();
        while let Some(name) = names.next() {
            at.push(name);
            let Some(parent) = directory.take() else {
                break;
            };
            let was_directory = self.index.get(&at).is_some_and(|it| it.is_directory());
            if names.peek().is_some() && was_directory {
                directory = open_any_directory(&parent, name)?;
            }
            if directory.is_none() {
                let reach = if at == path { reach } else { Reach::Path };
                return self.visit(Some(&parent), &at, reach);
            }
        }
        // A run that has removed the part itself has removed all in it.
        let top = self.sides.part.path.clone();
        if let Some(own) = directory.as_ref().map(Node::of).transpose()? {
            self.note_directory(&top, own, Reach::Path)?;
        }
        self.undisturbed = undisturbed_directories(self.sides, self.index);
        let visited = self.visit_all_in(directory.as_ref(), &top);
        self.undisturbed.clear();
        visited
    }

    fn visit_all_in(&mut self, directory: Option<&OwnedFd>, path: &Path) -> io::Result<()> {
        if self.sides.within(path).iter().count() > MAX_DEPTH {
            return Err(too_deep());
        }
        let names = directory.map_or(Ok(Vec::new()), names_in)?;
        let listing = self.index.listing(path);
        let is_gone = |name: &&OsString| names.binary_search(name).is_err();
        let mut suspects: BTreeSet<_> = listing.keys().filter(is_gone).cloned().collect();
        let is_undisturbed = self.undisturbed.contains(path);
        suspects.extend(names.into_iter().filter(|name| {
            let now = || directory.and_then(|it| Node::at(it, name).ok()?);
            let own = listing.get(name).and_then(Entry::settled_file);
            own.is_none() || (!is_undisturbed && now() != own)
        }));
        for name in suspects {
            let path = path.join(name);
            match self.visit(directory, &path, Reach::Tree) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
                Err(error) => drop(self.collected.failure.get_or_insert((path, error))),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn visit(&mut self, parent: Option<&OwnedFd>, path: &Path, reach: Reach) -> io::Result<()> {
        let name = split(path).1;
        if self.index.is_part(path) || is_temporary(path) {
            return Ok(());
        }
        let found = parent.map(|parent| handle(parent, name, OFlags::empty()));
        let found = found.transpose()?.flatten();
        let own = found.as_ref().map(Node::of).transpose()?;
        let known = self.index.get(path);
        match (
            own.filter(|own| own.kind != FileKind::Special),
            found,
            parent,
        ) {
            (Some(own), Some(found), Some(parent)) if own.is_directory() => {
                if known.is_some_and(|it| {
                    is_made_anew(&found, own, &it) && !self.index.lacks_something_at(path, &it)
                }) {
                    // Plans tell a repository that was started afresh from one that was changed.
                    self.writer.delete(self.sides.within(path))?;
                    self.index.set(path, None);
                }
                let is_new = self.note_directory(path, own, reach)?;
                match is_new || reach == Reach::Tree {
                    true => self.visit_all_in(open_any_directory(parent, name)?.as_ref(), path),
                    false => Ok(()),
                }
            }
            (Some(own), Some(found), _) => {
                let same = known.filter(|it| it.own == Some(own) && reach != Reach::Forced);
                match same {
                    Some(same) if same.is_settled => Ok(()),
                    _ => (self.keep_database_of(parent, path))
                        .and_then(|()| self.take(path, &found, own, same)),
                }
            }
            _ => match known {
                // The run could not see all that is there, so it has deleted only the rest.
                Some(known) if self.index.lacks_something_at(path, &known) => {
                    self.visit_all_in(None, path)
                }
                None if reach != Reach::Forced => Ok(()),
                _ => {
                    self.writer.delete(self.sides.within(path))?;
                    self.index.set(path, None);
                    Ok(())
                }
            },
        }
    }

    /// A database's log fits only the version beside it, which the box must then have as its own.
    fn keep_database_of(&mut self, parent: Option<&OwnedFd>, path: &Path) -> io::Result<()> {
        let main = database::main_of(path);
        let is_hosts =
            |it: Entry| matches!(it.source, Source::Host(node) if node.kind == FileKind::File);
        match main != path
            && !database::is_cache(path)
            && self.index.get(main).is_some_and(is_hosts)
        {
            true => self.visit(parent, main, Reach::Forced),
            false => Ok(()),
        }
    }

    /// Says whether the directory is new.
    fn note_directory(&mut self, path: &Path, own: Node, reach: Reach) -> io::Result<bool> {
        let known = self.index.get(path).and_then(|it| it.own);
        let known = known.filter(Node::is_directory);
        let is_changed = known.is_none_or(|it| it.mode != own.mode);
        if is_changed || reach == Reach::Forced {
            // With no user namespace, what shuts its owner out could never be committed.
            let mode = own.mode | if is_changed { 0o700 } else { 0o500 };
            let made = (self.writer).put_directory(self.sides.within(path), mode)?;
            self.record(path, own, made, true);
        }
        Ok(known.is_none())
    }

    /// `unsettled` is its entry, if its `stat` data are as they were.
    fn take(
        &mut self,
        path: &Path,
        found: &OwnedFd,
        own: Node,
        unsettled: Option<Entry>,
    ) -> io::Result<()> {
        let within = self.sides.within(path);
        if own.kind != FileKind::File {
            let is_link = own.kind == FileKind::Symlink;
            let target = is_link.then(|| rustix::fs::readlinkat(found, "", Vec::new()));
            let target = target.transpose()?.unwrap_or_default().into_bytes();
            let target = self.sides.relocation.outward(&target).unwrap_or(target);
            let side = Side::of_bytes(own.kind, own.mode | 0o400, target);
            let made = self
                .writer
                .put(within, |to| side.create_at(to, own.mtime))?;
            self.record(path, own, made, true);
            return Ok(());
        }
        let (file, own, is_settled) = open_to_take(found)?;
        let text = self.read_small(path, &file, own)?;
        let is_as_taken = |entry: &Entry| {
            let side = self.sides.side(path, entry.source);
            let taken = side.ok().and_then(|side| side.snapshot(MERGED_SIZE));
            text.is_some() && taken == text
        };
        if let Some(entry) = unsettled.filter(is_as_taken) {
            let is_settled = is_settled && entry.own == Some(own);
            if is_settled {
                let entry = Entry {
                    is_settled,
                    ..entry
                };
                self.index.set(path, Some(entry));
            }
            return Ok(());
        }
        let is_from_host = self
            .index
            .get(path)
            .is_some_and(|known| match known.source {
                Source::Host(node) => node.kind == FileKind::File && known.own.is_some(),
                Source::Upper(_) => self.upper.was_copied_up(within),
            });
        let made = self.writer.put(within, |to| {
            let mode = own.mode | 0o400;
            let copy = match &text {
                Some(text) => write_file(to.0, to.1, mode, text)?,
                None => create_file(to.0, to.1, mode)
                    .and_then(|copy| copy_data(&file, &copy, own.size).map(|()| copy))?,
            };
            copy_attributes(&file, &copy, is_users_attribute)?;
            if is_from_host {
                with_rights(&copy, Mode::WUSR, || set_origin(&copy))?;
            }
            set_mtime(to, own.mtime)
        })?;
        self.record(path, own, made, is_settled);
        Ok(())
    }

    /// The contents as the box is to have them, unless they are large.
    fn read_small(&mut self, path: &Path, file: &File, own: Node) -> io::Result<Option<Vec<u8>>> {
        if own.size > MERGED_SIZE {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(own.size as usize + 1);
        file.take(own.size).read_to_end(&mut bytes)?;
        let relocation = &self.sides.relocation;
        if is_text(&bytes) {
            return Ok(Some(relocation.outward(&bytes).unwrap_or(bytes)));
        }
        // Object files and Python's bytecode have it only to name their sources.
        if own.mode & 0o100 != 0 && relocation.is_named_in(&bytes) {
            self.collected.located.insert(path.to_owned());
        }
        Ok(Some(bytes))
    }

    fn record(&mut self, path: &Path, own: Node, made: Node, is_settled: bool) {
        let entry = Entry {
            own: Some(own),
            source: Source::Upper(made),
            is_settled,
        };
        self.index.set(path, Some(entry));
    }
}

/// A new directory may get the inode of one that has just been removed.
fn is_made_anew(found: &OwnedFd, own: Node, known: &Entry) -> bool {
    let is_younger = |old: Node| birth_of(found).is_some_and(|birth| birth > old.ctime);
    (known.own).is_some_and(|old| old.is_directory() && (old.inode != own.inode || is_younger(old)))
}

/// With its `stat` data, and whether every write from now on is sure to change those. One through
/// a mapping may not, nor one within the same tick of the clock.
fn open_to_take(found: impl AsFd) -> io::Result<(File, Node, bool)> {
    // A run may hold a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = || Ok(rustix::fs::open(link_to(&found), flags, Mode::empty())?);
    let file = File::from(with_rights(&found, Mode::RUSR, open)?);
    let (looked_at, own) = (now(), Node::of(&file)?);
    let has_no_writer = Lease::against_writers(file.try_clone()?).map(Lease::release);
    Ok((
        file,
        own,
        has_no_writer.is_ok() && own.predates(looked_at - TICK),
    ))
}

/// An overlay's own marks mean something else in each tree.
pub fn is_users_attribute(name: &[u8]) -> bool {
    name.starts_with(b"user.") && !is_overlay_attribute(name)
}
