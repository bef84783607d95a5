//! Finding where a work copy differs from its index, and where the box and the host do.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::index::{Entry, Index, Listing, Source};
use super::sides::Sides;
use crate::changes::access::open_any_directory;
use crate::changes::limits::{MAX_DEPTH, too_deep};
use crate::changes::parallel;
use crate::changes::upper::hides_host;
use crate::common::tree::{FileKind, Node, names_in, open_directory};

/// A path at which the copy is to get `source`, or to have nothing. Directories come before what
/// is in them.
pub struct Update {
    pub path: PathBuf,
    pub source: Option<Source>,
}

/// What the copy needs to show what an overlay would at `path`. It looks beneath a directory that
/// the copy has only if `is_deep`.
pub fn updates(
    sides: &Sides,
    index: &Index,
    path: &Path,
    is_deep: bool,
) -> io::Result<Vec<Update>> {
    let mut walk = Walk {
        sides,
        index,
        updates: Vec::new(),
    };
    let source = sides.source(path)?;
    if !walk.note(path, index.get(path), source) && !is_deep {
        return Ok(walk.updates);
    }
    if source.is_some_and(|it| it.node().is_directory()) {
        let within = sides.within(path);
        let (mut own, mut shows_host) = (None, !sides.hides(path));
        if let Some(upper) = &sides.upper {
            own = upper.directory(within)?;
            shows_host &= !hides_host(false, own.as_ref()) && !upper.hides_host_above(within)?;
        }
        let host = shows_host.then(|| sides.host.directory(within));
        walk.directory(path, own, host.transpose()?.flatten())?;
    }
    Ok(walk.updates)
}

struct Walk<'a> {
    sides: &'a Sides,
    index: &'a Index,
    updates: Vec<Update>,
}

impl Walk<'_> {
    /// Says whether the copy has no directory there.
    fn note(&mut self, path: &Path, known: Option<Entry>, source: Option<Source>) -> bool {
        if !is_current(known, source) {
            let path = path.to_owned();
            self.updates.push(Update { path, source });
        }
        !known.is_some_and(|it| it.is_directory())
    }

    fn directory(
        &mut self,
        path: &Path,
        upper: Option<OwnedFd>,
        host: Option<OwnedFd>,
    ) -> io::Result<()> {
        if self.sides.within(path).iter().count() > MAX_DEPTH {
            return Err(too_deep());
        }
        let listing = self.index.listing(path);
        let mut names: Vec<OsString> = Vec::new();
        for directory in [&upper, &host].into_iter().flatten() {
            names.extend(names_in(directory)?);
        }
        names.sort();
        let gone = listing.keys().filter(|it| names.binary_search(it).is_err());
        names.extend(gone.cloned().collect::<Vec<_>>());
        names.dedup();
        let hides_any = (self.sides.part.hidden.iter()).any(|it| it.parent() == Some(path));
        for name in names {
            let is_hidden = hides_any && self.sides.hides(&path.join(&name));
            let host = host.as_ref().filter(|_| !is_hidden);
            let stat = |directory: Option<&OwnedFd>| directory.map(|it| Node::at(it, &name));
            let source = match stat(upper.as_ref()).transpose()?.flatten() {
                Some(own) => Some(Source::Upper(own)),
                None => stat(host).transpose()?.flatten().map(Source::Host),
            };
            let source = source.filter(|it| it.node().kind != FileKind::Special);
            let known = listing.get(&name).copied();
            let is_directory = source.is_some_and(|it| it.node().is_directory());
            if !is_directory && is_current(known, source) {
                continue;
            }
            let path = path.join(&name);
            if self.index.is_part(&path) {
                continue;
            }
            self.note(&path, known, source);
            if is_directory {
                let open = |parent: Option<&OwnedFd>| parent.map(|it| open_directory(it, &name));
                let upper = open(upper.as_ref()).transpose()?.flatten();
                match open(host.filter(|_| !hides_host(false, upper.as_ref()))).transpose() {
                    Ok(host) => self.directory(&path, upper, host.flatten())?,
                    // A run on the host could not have looked into it either.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}

fn is_current(known: Option<Entry>, source: Option<Source>) -> bool {
    match (known, source.map(Source::node)) {
        // A directory's times move with its entries.
        (Some(known), Some(node)) if node.is_directory() => {
            known.is_directory() && known.source.node().mode == node.mode
        }
        (known, _) => known.map(|it| it.source) == source,
    }
}

/// The directories of the copy in which `stat` shows each settled file to be unchanged. Nearly all
/// are, and this finds that out on several cores.
pub fn undisturbed_directories(sides: &Sides, index: &Index) -> HashSet<PathBuf> {
    let check = |&(path, listing): &(&Path, &Listing)| {
        let directory = sides.own_directory(path).ok().flatten();
        let is_undisturbed = directory.is_some_and(|directory| {
            let is_same = |name, own| Node::at(&directory, name).is_ok_and(|it| it == Some(own));
            (listing.iter())
                .all(|(name, it)| it.settled_file().is_none_or(|own| is_same(name, own)))
        });
        Ok::<_, Infallible>(is_undisturbed.then(|| path.to_owned()))
    };
    let Ok(found) = parallel::map_in_batches(&index.listings(&sides.part.path), 8, check);
    found.into_iter().flatten().collect()
}

/// A path at which the copy is not as its index says.
pub struct Stray {
    pub path: PathBuf,
    /// Whether something is there that may exist nowhere else.
    pub may_be_work: bool,
}

pub fn strays(sides: &Sides, index: &Index) -> io::Result<Vec<Stray>> {
    let (top, mut found) = (&sides.part.path, Vec::new());
    strays_in(sides.own_directory(top)?, top, index, &mut found)?;
    Ok(found)
}

fn strays_in(
    directory: Option<OwnedFd>,
    path: &Path,
    index: &Index,
    found: &mut Vec<Stray>,
) -> io::Result<()> {
    let (listing, names) = (index.listing(path), directory.as_ref().map(names_in));
    let names = names.transpose()?.unwrap_or_default();
    let gone = listing.keys().filter(|it| names.binary_search(it).is_err());
    for name in gone.chain(&names) {
        let known = listing.get(name).and_then(|it| it.own);
        let own = directory.as_ref().map(|it| Node::at(it, name));
        let own = own.transpose()?.flatten();
        if own == known && !own.is_some_and(|it| it.is_directory()) {
            continue;
        }
        let path = path.join(name);
        let may_be_work = match (known, own, &directory) {
            _ if index.is_part(&path) => continue,
            (Some(known), Some(own), Some(parent))
                if known.is_directory() && own.is_directory() =>
            {
                strays_in(open_any_directory(parent, name)?, &path, index, found)?;
                continue;
            }
            (Some(known), Some(own), _) => (known.size, known.mtime) != (own.size, own.mtime),
            (_, own, _) => own.is_some_and(|own| own.kind != FileKind::Special),
        };
        found.push(Stray { path, may_be_work });
    }
    Ok(())
}
