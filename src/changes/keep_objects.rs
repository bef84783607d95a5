//! Copies into an idle box the git objects that only it still needs, so that the host's `git gc`
//! cannot take them away. It is done as far as there is room; a gap later holds the box's refs.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::base::base_index::Layer;
use super::plan::git::soundness::{BoxGitDir, GitDirWithFile, objects_of, written};
use super::plan::outline::Outline;
use super::upper::Upper;
use super::upper_editor::Editor;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::tree::{Node, Tree, free_space, split};
use crate::git::layout::{Class, classify};
use crate::git::{GitFiles, Objects, Reach, reftable};
use crate::overlay::StagedBox;

/// Each becomes a file, and a box has a limit on those.
const MAX_KEPT_OBJECTS: usize = 50_000;
/// A packed object is put together in memory.
const MAX_UNPACKED: u64 = 512 << 20;

/// Says whether it added anything to the box.
pub fn keep_objects(staged: &StagedBox, outline: &Outline) -> bool {
    let mut has_added = false;
    for (git_dir, _) in &outline.repositories {
        let (objects, files) = needed(outline, git_dir);
        if objects.is_empty() && files.is_empty() {
            continue;
        }
        has_added = true;
        let layer = &outline.scan.layer;
        (copy_from_host(staged, layer, &files))
            .and_then(|()| copy_objects(staged, layer, git_dir, &objects))
            .or_log("the box does not have all its git objects to itself");
    }
    has_added
}

/// The ids and the tables that the box's state names, it lacks, and the host's refs do not keep.
fn needed(outline: &Outline, path: &Path) -> (Vec<String>, Vec<PathBuf>) {
    let (scan, mut tables) = (&outline.scan, Vec::new());
    let (host, own) = (scan.host_git_dir(path), BoxGitDir { scan, path });
    let mut refs = host.refs();
    if refs.is_empty() {
        return Default::default();
    }
    // The user is expected to delete these.
    refs.retain(|name, _| !name.starts_with("refs/safebox") && name != "refs/stash");
    let [all, hosts] = objects_of(scan, path);
    let mut reach = Reach::new(&all, (&hosts, refs.values().cloned()), &own);
    let changes = outline.changes[outline.within(path)].iter();
    let own_changes = changes.filter(|change| {
        (change.repository).is_some_and(|index| *outline.repositories[index].0 == *path)
    });
    for (name, new) in own_changes.filter_map(|change| written(change, path)) {
        match classify(name) {
            Class::PackedRefs => continue,
            Class::Index => {
                let head = refs.get(&name.with_file_name("HEAD")).into_iter();
                let branch = |head: &String| refs.get(Path::new(head.strip_prefix("ref: ")?));
                head.for_each(|head| reach.trust_tree_of(branch(head).unwrap_or(head)));
            }
            Class::Log => reach.trust_file(name, &host),
            _ if name.ends_with(reftable::LIST) => {
                reach.trust_file(name, &host);
                let list = own.read(name).unwrap_or_default();
                let names = reftable::table_names(&list).into_iter().flatten();
                tables.extend(names.map(|table| path.join(name).with_file_name(table)));
            }
            _ => {}
        }
        (reach.file(
            name,
            &GitDirWithFile {
                rest: &own,
                file: (name, new),
            },
        ))
        .or_log("too late to keep an object");
    }
    let in_box = Objects::of([&scan.upper], path);
    let lacking = reach.found.into_iter().filter(|id| !in_box.contains(id));
    tables.retain(|table| scan.item(table).is_none());
    (lacking.take(MAX_KEPT_OBJECTS).collect(), tables)
}

/// Gives the box its own copy of each of these files that the host has.
pub fn copy_from_host(staged: &StagedBox, layer: &Layer, paths: &[PathBuf]) -> Result<()> {
    let mut editor = Editor::open(staged, layer)?;
    let (host, upper) = (editor.host.clone(), editor.upper.clone());
    let copy = |path: &PathBuf| {
        let failure = || host.cannot("read", path);
        let Some((parent, name)) = host.parent(path).with_context(failure)? else {
            return Ok(());
        };
        match Node::at(&parent, name).with_context(failure)? {
            Some(node) if !node.is_directory() && matches!(upper.node(path), Ok(None)) => {
                require_room(&upper, node.size)?;
                editor.put_copy(path, (parent.as_fd(), name), &node)
            }
            _ => Ok(()),
        }
    };
    let copied = paths.iter().try_for_each(copy);
    editor.finish().and(copied)
}

fn copy_objects(staged: &StagedBox, layer: &Layer, git_dir: &Path, ids: &[String]) -> Result<()> {
    let name = |id: &String| git_dir.join("objects").join(&id[..2]).join(&id[2..]);
    let host = Tree::open(&layer.root.host)?;
    let (loose, others): (Vec<_>, Vec<_>) = ids
        .iter()
        .partition(|id| matches!(host.node(&name(id)), Ok(Some(_))));
    copy_from_host(
        staged,
        layer,
        &loose.into_iter().map(name).collect::<Vec<_>>(),
    )?;

    let (objects, upper) = (
        Objects::on_host(&host.path.join(git_dir)),
        Upper::open(&layer.root)?,
    );
    let draft = staged.records_dir().join("object");
    let records = File::open(split(&draft).0).context("cannot open the box")?;
    let mut editor = Editor::open(staged, layer)?;
    let copy = |id: &String| {
        let node = File::create(&draft)
            .and_then(|file| {
                objects
                    .write_loose(id, MAX_UNPACKED, &file)
                    .and_then(|()| Node::of(file))
            })
            .with_context(|| format!("cannot copy object {id}"))?;
        require_room(&upper, node.size)?;
        editor.put_copy(
            &name(id),
            (records.as_fd(), split(&draft).1),
            &Node {
                mode: 0o444,
                ..node
            },
        )
    };
    let copied = others.into_iter().try_for_each(copy);
    super::format::remove(&draft)
        .and(editor.finish())
        .and(copied)
}

/// The run's own files come first.
fn require_room(upper: &Tree, size: u64) -> Result<()> {
    const RESERVE: u64 = 1 << 20;
    let free = upper.top().map_or(0, free_space);
    (size.saturating_mul(2).saturating_add(RESERVE) < free)
        .then_some(())
        .ok_or_else(|| Error::new("the space for boxes is nearly full"))
}
