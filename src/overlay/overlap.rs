//! What laying one tree of a run's over another would do. No symlink is followed.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Tree, split};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    /// The other has all of it already.
    Contained,
    Adds,
    /// Also if that cannot be told.
    Replaces,
}

pub fn overlap(new: &Path, old: &Path) -> Overlap {
    let open = |path| Tree::open_or_empty(split(path).0).or_log("two trees count as different");
    let compared = open(new).zip(open(old)).and_then(|(ours, theirs)| {
        compare(
            (&ours, split(new).1.as_ref()),
            (&theirs, split(old).1.as_ref()),
        )
        .or_log("two trees count as different")
    });
    compared.unwrap_or(Overlap::Replaces)
}

fn compare((ours, new): (&Tree, &Path), (theirs, old): (&Tree, &Path)) -> io::Result<Overlap> {
    let (mut pending, mut found) = (vec![(new.to_owned(), old.to_owned())], Overlap::Contained);
    while let Some((new, old)) = pending.pop() {
        let Some(own) = ours.node(&new)? else {
            continue;
        };
        let Some(other) = theirs.node(&old)? else {
            found = Overlap::Adds;
            continue;
        };
        let is_same = match own.kind {
            kind if kind != other.kind => false,
            FileKind::Directory => {
                let names = ours.names(&new)?;
                pending.extend(names.iter().map(|name| (new.join(name), old.join(name))));
                true
            }
            FileKind::File => {
                (own.size, own.mode) == (other.size, other.mode)
                    && hash(ours, &new)?.is_some_and(|it| hash(theirs, &old).ok() == Some(Some(it)))
            }
            FileKind::Symlink => ours.link_target(&new)? == theirs.link_target(&old)?,
            FileKind::Fifo | FileKind::Special => true,
        };
        if !is_same {
            return Ok(Overlap::Replaces);
        }
    }
    Ok(found)
}

/// `None` for a file with large holes, which take a run no time to make, and long to read.
fn hash(tree: &Tree, path: &Path) -> io::Result<Option<blake3::Hash>> {
    const MOST_HOLES: u64 = 1 << 20;
    let file = tree.file(path)?.0;
    let stat = file.metadata()?;
    if stat.len() > stat.blocks() * 512 + MOST_HOLES {
        return Ok(None);
    }
    let mut hasher = blake3::Hasher::new();
    Ok(Some(hasher.update_reader(file)?.finalize()))
}
