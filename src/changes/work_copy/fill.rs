//! Making a work copy, or bringing it up to date, while no run is in it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use super::collect::is_users_attribute;
use super::compare::{Stray, Update, strays, updates};
use super::index::{Entry, Index, Source};
use super::sides::Sides;
use crate::changes::access::{editing, handle};
use crate::changes::copy::{copy_attributes, copy_data, create_file, timestamps};
use crate::changes::limits::DISK_RESERVE;
use crate::changes::parallel;
use crate::common::error::{Context, Error, Result};
use crate::common::report::{Progress, Reporter};
use crate::common::text::{count, show, size};
use crate::common::tree::{FileKind, Node, free_space, now, split};
use crate::overlay::{CopyPlace, remove_tree};
use crate::sys::link_to;

const BLOCK: u64 = 4096;

pub fn fill(
    place: &CopyPlace,
    sides: &Sides,
    index: &mut Index,
    reporter: &dyn Reporter,
) -> Result<()> {
    let top = &sides.part.path;
    let failure = || format!("cannot copy {}", show(top));
    let (found, needed) = std::thread::scope(|scope| {
        let found = scope.spawn(|| strays(sides, index));
        let needed = updates(sides, index, top, true);
        let failed = |_| Err(io::Error::other("its thread failed"));
        (found.join().unwrap_or_else(failed), needed)
    });
    let (found, mut needed) = (found.with_context(failure)?, needed.with_context(failure)?);
    if !found.is_empty() {
        clear(place, sides, index, &found, reporter).with_context(failure)?;
        needed = updates(sides, index, top, true).with_context(failure)?;
    }
    if needed.is_empty() {
        return Ok(());
    }
    require_room(place, sides, &needed)?;
    let progress = reporter.progress("copying the project", Some(needed.len() as u64));
    (index.set_updating(true))
        .and_then(|()| apply(sides, index, &needed, &*progress))
        .with_context(failure)
}

/// Takes the strays out of the copy, and keeps those that could be somebody's work.
pub fn clear(
    place: &CopyPlace,
    sides: &Sides,
    index: &mut Index,
    strays: &[Stray],
    reporter: &dyn Reporter,
) -> io::Result<()> {
    let (aside, mut kept) = (place.aside().join(now().to_string()), 0);
    for Stray { path, may_be_work } in strays {
        let (parent, name) = split(path);
        let Some(parent) = sides.own_directory(parent)? else {
            index.set(path, None);
            continue;
        };
        let own = Path::new(&link_to(&parent)).join(name);
        if *may_be_work && !index.is_updating {
            let new = aside.join(
                path.strip_prefix(&place.project)
                    .unwrap_or(&path.iter().skip(1).collect::<PathBuf>()),
            );
            fs::create_dir_all(split(&new).0)?;
            editing(&parent, || fs::rename(&own, &new))?;
            kept += 1;
        } else {
            editing(&parent, || remove_tree(&own))?;
        }
        index.set(path, None);
    }
    if kept > 0 {
        reporter.warn(format!(
            "the work copy had {} that the box lacks: outside what is staged, or from before a crash",
            count(kept, "changed path")
        ));
        reporter.hint(format!("take what you need from {}", show(aside)));
    }
    index.save()
}

fn require_room(place: &CopyPlace, sides: &Sides, needed: &[Update]) -> Result<()> {
    let files = || needed.iter().filter_map(|it| Some((&it.path, it.source?)));
    let rounded = |bytes: u64| bytes.next_multiple_of(BLOCK);
    let tree = File::open(&place.tree).context("cannot open the work copy")?;
    let free = free_space(&tree);
    let room = free - DISK_RESERVE.min(free / 10);
    let mut bytes: u64 = files().map(|(_, it)| rounded(it.node().size)).sum();
    if bytes > room {
        // Holes take no room, and neither does what the file system can share.
        let shares = files().any(|(path, it)| can_share(sides, &tree, path, it));
        let allocated = |(path, source): (&PathBuf, Source)| {
            let stat = open_source(sides, path, source).and_then(|it| Ok(rustix::fs::fstat(it)?));
            stat.map_or(BLOCK, |stat| rounded(stat.st_blocks as u64 * 512))
        };
        bytes = if shares {
            0
        } else {
            files().map(allocated).sum()
        };
    }
    let inodes = rustix::fs::fstatvfs(&tree).ok().filter(|it| it.f_files > 0);
    let problem = match inodes.map(|it| it.f_favail) {
        _ if bytes > room => format!("{}, and has {} to spare", size(bytes), size(room)),
        Some(left) if left < files().count() as u64 => {
            format!("{} files, and has room for {left}", files().count())
        }
        _ => return Ok(()),
    };
    let (top, copies) = (show(&sides.part.path), show(split(&place.tree).0));
    Err(
        Error::new(format!("cannot copy {top}: {copies} would need {problem}")).hint(
            "run `safebox gc` and set SAFEBOX_COPY_DIR to a larger disk, or leave a large directory out with `--hide`",
        ),
    )
}

fn can_share(sides: &Sides, tree: &File, path: &Path, source: Source) -> bool {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let clone = || {
        let copy = rustix::fs::openat(tree, ".", flags, Mode::RUSR)?;
        io::Result::Ok(rustix::fs::ioctl_ficlone(
            copy,
            open_source(sides, path, source)?,
        )?)
    };
    matches!(source, Source::Host(node) if node.size > 1 << 20) && clone().is_ok()
}

fn open_source(sides: &Sides, path: &Path, source: Source) -> io::Result<File> {
    Ok(sides.tree_of(source).file(sides.within(path))?.0)
}

fn apply(
    sides: &Sides,
    index: &mut Index,
    needed: &[Update],
    progress: &dyn Progress,
) -> io::Result<()> {
    let (mut directories, mut files) = (Vec::new(), Vec::new());
    let mut parent = Parent::default();
    for Update { path, source } in needed {
        let is_directory = source.is_some_and(|it| it.node().is_directory());
        let (known, name) = (index.get(path), split(path).1);
        let stays =
            is_directory && (known.is_some_and(|it| it.is_directory()) || index.is_part(path));
        if known.is_some() && !stays {
            let parent = parent.of(sides, path)?;
            editing(parent, || {
                remove_tree(&Path::new(&link_to(parent)).join(name))
            })?;
            index.set(path, None);
        }
        if is_directory && !stays {
            let parent = parent.of(sides, path)?;
            editing(parent, || {
                Ok(rustix::fs::mkdirat(parent, name, Mode::RWXU)?)
            })?;
        }
        match source {
            Some(source) if is_directory => directories.push((path, *source)),
            Some(source) => files.push((path, *source)),
            None => progress.advance(1),
        }
    }
    let copied = copy_all(sides, &files, progress)?;
    // The deepest first, since a mode may shut out its owner.
    for &(path, source) in directories.iter().rev() {
        let (parent, name) = (parent.of(sides, path)?, split(path).1);
        let made = handle(parent, name, OFlags::DIRECTORY)?.ok_or(io::ErrorKind::NotFound)?;
        let times = timestamps(source.node().mtime);
        rustix::fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        rustix::fs::chmod(link_to(&made), Mode::from_raw_mode(source.node().mode))?;
        index.set(path, Some(settled(Some(Node::of(made)?), source)));
        progress.advance(1);
    }
    for (path, entry) in copied {
        index.set(path, Some(entry));
    }
    Ok(())
}

fn settled(own: Option<Node>, source: Source) -> Entry {
    Entry {
        own,
        source,
        is_settled: true,
    }
}

fn copy_all<'a>(
    sides: &Sides,
    files: &[(&'a PathBuf, Source)],
    progress: &dyn Progress,
) -> io::Result<Vec<(&'a PathBuf, Entry)>> {
    let batches: Vec<_> = files.chunks(parallel::BATCH).collect();
    let copied = parallel::map_in_batches(&batches, 1, |batch| {
        let mut parent = Parent::default();
        let copy = |&(path, source): &(&'a PathBuf, Source)| {
            let own = copy_one(sides, parent.of(sides, path)?, path, source)?;
            progress.advance(1);
            Ok((path, settled(own, source)))
        };
        batch.iter().map(copy).collect::<io::Result<Vec<_>>>()
    });
    Ok(copied?.concat())
}

/// `None` if the source cannot be read, or has just gone.
fn copy_one(
    sides: &Sides,
    parent: &OwnedFd,
    path: &Path,
    source: Source,
) -> io::Result<Option<Node>> {
    let (node, name) = (source.node(), split(path).1);
    let is_plain = node.kind == FileKind::File && !sides.may_relocate(path, node.kind);
    let copy = || {
        if !is_plain {
            let side = sides.relocated(path, &sides.side(path, source)?);
            editing(parent, || {
                side.create_at((parent.as_fd(), name), node.mtime)
            })?;
            return Node::at(parent, name);
        }
        let from = open_source(sides, path, source)?;
        let to = editing(parent, || create_file(parent, name, node.mode))?;
        // The kernel shares the blocks where the file system can.
        copy_data(&from, &to, node.size)?;
        copy_attributes(&from, &to, is_users_attribute)?;
        rustix::fs::futimens(&to, &timestamps(node.mtime))?;
        Node::of(to).map(Some)
    };
    use io::ErrorKind::{NotFound, PermissionDenied, WouldBlock};
    match copy() {
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied | WouldBlock) => {
            log::debug!("{} is not copied: {error}", show(path));
            let _ = rustix::fs::unlinkat(parent, name, AtFlags::empty());
            Ok(None)
        }
        other => other,
    }
}

/// The directory of the copy that held the last path.
#[derive(Default)]
struct Parent(Option<(PathBuf, OwnedFd)>);

impl Parent {
    fn of(&mut self, sides: &Sides, path: &Path) -> io::Result<&OwnedFd> {
        let parent = split(path).0;
        let known = (self.0.take()).filter(|(last, _)| last.as_os_str() == parent.as_os_str());
        let opened = match known {
            Some(known) => known,
            None => {
                let opened = sides.own_directory(parent)?;
                (parent.to_owned(), opened.ok_or(io::ErrorKind::NotFound)?)
            }
        };
        Ok(&self.0.insert(opened).1)
    }
}
