//! Handing on what runs have installed or left outside the project.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, renameat, unlinkat};
use rustix::io::Errno;

use super::copy::copy_tree;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::common::tree::{Node, Tree, names_in, now, open_directory};
use crate::overlay::marks::{is_opaque, set_opaque};
use crate::overlay::{BoxName, CopyPlace, Relocation, StagedBox, remove_tree};
use crate::sys::link_to;

/// Afterwards no revert drops them. A live run goes on with the box's own, so those stay too.
pub fn keep_installs(staged: &StagedBox, reporter: &dyn Reporter) -> Result<()> {
    let is_live = staged.is_live();
    for cache in staged.filled_caches() {
        staged.kept().create()?;
        dirs::create_private(&cache.kept)?;
        let kept = cache
            .pass_name_on()
            .and_then(|()| merge_copy(&cache.upper, &cache.kept, Replaced::Removed, reporter));
        kept.with_context(|| format!("cannot keep what runs installed in {}", show(&cache.kept)))
            .map_err(|error| error.hint("free some disk space; it is still in the box"))?;
        if !is_live {
            staged.throw_away(&cache.dir)?;
        }
    }
    staged.settle_saved();
    Ok(())
}

/// Gives a box its own copy of the saved work that the runs of `source` have.
pub fn copy_saved(
    dirs: &Dirs,
    source: &BoxName,
    staged: &StagedBox,
    reporter: &dyn Reporter,
) -> Result<()> {
    for (path, theirs) in staged.kept().restorable(source, &dirs.home) {
        let own = staged.begin_saving(&path, &theirs)?;
        let copied = match own.symlink_metadata() {
            Ok(_) => merge_copy(&theirs, &own, Replaced::Renamed, reporter),
            Err(_) => copy_tree(&theirs, &own, &*reporter.progress("copying", None)),
        };
        let [from, to] =
            [source, staged.name()].map(|it| CopyPlace::of(dirs, staged.project(), it));
        (copied.and_then(|()| repoint_work_tree(&own, &from.tree, &to.tree)))
            .with_context(|| format!("cannot copy the saved {}", show(&theirs)))?;
    }
    Ok(())
}

/// A work tree that was made without namespaces names the git directory in its box's work copy.
fn repoint_work_tree(top: &Path, from: &Path, to: &Path) -> io::Result<()> {
    let tree = Tree::open(top).or_log("a copied work tree is left as it is");
    let pointer = tree.and_then(|it| it.small_file(".git".as_ref(), 4096));
    let Some(pointer) = pointer.and_then(|it| Relocation::respell(&it, from, to)) else {
        return Ok(());
    };
    std::fs::remove_file(top.join(".git"))?;
    File::create_new(top.join(".git"))?.write_all(&pointer)
}

/// What becomes of a directory that something else replaces.
#[derive(Clone, Copy)]
pub enum Replaced {
    Removed,
    /// For a tree that a live run may be writing to, and so could lead a removal out of.
    Renamed,
}

/// Lays a copy of `from` over `to`, as an overlay would show them. The copy is whole before any
/// of it moves.
pub fn merge_copy(
    from: &Path,
    to: &Path,
    replaced: Replaced,
    reporter: &dyn Reporter,
) -> io::Result<()> {
    let (parent, name) = to
        .parent()
        .zip(to.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let parent = File::open(parent)?;
    // Boxes of one project may be committed at the same moment.
    parent.lock()?;
    let draft = OsStr::new(".safebox-draft");
    let path = Path::new(&link_to(&parent)).join(draft);
    remove_tree(&path)?;
    let progress = reporter.progress("keeping installs", None);
    let merged = copy_tree(from, &path, &*progress)
        .and_then(|()| merge(&parent, draft, &parent, name, replaced));
    remove_tree(&path).and(merged)
}

/// No deeper than `copy_tree` goes.
fn merge(
    from: &dyn AsFd,
    name: &OsStr,
    to: &dyn AsFd,
    new_name: &OsStr,
    replaced: Replaced,
) -> io::Result<()> {
    let (from, to) = (from.as_fd(), to.as_fd());
    let source = open_directory(from, name)?;
    match (&source, open_directory(to, new_name)?) {
        (Some(source), Some(target)) if !is_opaque(source) => {
            return (names_in(source)?.iter())
                .try_for_each(|it| merge(source, it, &target, it, replaced));
        }
        (Some(source), None) if Node::at(to, new_name)?.is_some() => {
            // What it replaces hid the host's directory, and so must it.
            set_opaque(source)?;
        }
        _ => {}
    }
    match (unlinkat(to, new_name, AtFlags::empty()), replaced) {
        (Ok(()) | Err(Errno::NOENT), _) => {}
        (Err(Errno::ISDIR), Replaced::Removed) => {
            remove_tree(&Path::new(&link_to(to)).join(new_name))?
        }
        (Err(Errno::ISDIR), Replaced::Renamed) => {
            renameat(to, new_name, to, format!("replaced-{}", now()))?
        }
        (Err(error), _) => return Err(error.into()),
    }
    Ok(renameat(from, name, to, new_name)?)
}
