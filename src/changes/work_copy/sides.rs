//! The three trees behind one part of a work copy: the copy's, the upper and the host's.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::Source;
use super::located::records_its_path;
use crate::changes::access::open_any_directory;
use crate::changes::limits::MERGED_SIZE;
use crate::changes::merge::is_text;
use crate::changes::side::Side;
use crate::changes::upper::{Seen, Upper};
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::common::tree::{FileKind, Tree, innermost};
use crate::overlay::{CopyPlace, Part, Relocation, StagedBox};

/// Paths are the host's, and absolute.
pub struct Sides {
    pub part: Part,
    /// The top of the whole copy. A run may have replaced any directory beneath it.
    copy: Arc<Tree>,
    /// These two are of the box's root that holds the part.
    pub host: Arc<Tree>,
    pub upper: Option<Upper>,
    pub relocation: Relocation,
    pub records_dir: PathBuf,
}

impl Sides {
    pub fn of(staged: &StagedBox, place: &CopyPlace, parts: &[Part]) -> Result<Vec<Self>> {
        let moved = parts.iter().map(|part| &*part.path);
        let (relocation, copy) = (
            Relocation::new(&place.tree, moved),
            Tree::open(&place.tree)?,
        );
        let open = |part: &Part| {
            let roots = staged.roots().iter().filter(|_| part.is_staged);
            let root = innermost(roots.map(|it| (it, &it.host)), &part.path).map(|(root, _)| root);
            if part.is_staged && root.is_none() {
                return Err(Error::new(format!(
                    "the staged directory {} is missing from the box",
                    show(&part.path)
                )));
            }
            Ok(Self {
                part: part.clone(),
                copy: copy.clone(),
                host: Tree::open_or_empty(root.map_or(&part.path, |root| &root.host))?,
                upper: root.map(Upper::open).transpose()?,
                relocation: relocation.clone(),
                records_dir: staged.records_dir(),
            })
        };
        parts.iter().map(open).collect()
    }

    /// The path within `host` and `upper`.
    pub fn within<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.host.path).unwrap_or(path)
    }

    pub fn hides(&self, path: &Path) -> bool {
        (self.part.hidden.iter()).any(|hidden| path.starts_with(hidden))
    }

    /// A directory of the copy, open for reading.
    pub fn own_directory(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        let beneath = path.strip_prefix("/").unwrap_or(path);
        match self.copy.directory(beneath) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            other => return other,
        }
        beneath
            .iter()
            .try_fold(Some(self.copy.top()?), |parent, name| {
                parent.map_or(Ok(None), |parent| open_any_directory(parent, name))
            })
    }

    /// What an overlay would show.
    pub fn source(&self, path: &Path) -> io::Result<Option<Source>> {
        let within = self.within(path);
        let seen = (self.upper.as_ref()).map_or(Ok(Seen::Host), |upper| upper.look_up(within));
        Ok(match seen? {
            Seen::Own(node) => Some(Source::Upper(node)),
            Seen::Host if !self.hides(path) => (self.host.node(within)?)
                .filter(|node| node.kind != FileKind::Special)
                .map(Source::Host),
            _ => None,
        })
    }

    pub fn side(&self, path: &Path, source: Source) -> io::Result<Side> {
        Side::stored(
            self.tree_of(source),
            &self.within(path).into(),
            source.node(),
        )
    }

    pub fn tree_of(&self, source: Source) -> &Arc<Tree> {
        match (source, &self.upper) {
            (Source::Upper(_), Some(upper)) => upper,
            _ => &self.host,
        }
    }

    /// Whether the copy may need another text than the source has.
    pub fn may_relocate(&self, path: &Path, kind: FileKind) -> bool {
        let exists = |other: &Path| matches!(self.source(other), Ok(Some(_)));
        kind == FileKind::Symlink || (kind == FileKind::File && records_its_path(path, exists))
    }

    /// `side` as the copy is to have it at `path`.
    pub fn relocated(&self, path: &Path, side: &Side) -> Side {
        let text = self.may_relocate(path, side.kind);
        let text = text.then(|| side.snapshot(MERGED_SIZE)).flatten();
        let is_absolute = |text: &[u8]| Path::new(OsStr::from_bytes(text)).is_absolute();
        let text =
            text.filter(|it| is_text(it) && (side.kind == FileKind::File || is_absolute(it)));
        match text.and_then(|text| self.relocation.inward(&text)) {
            Some(text) => Side::of_bytes(side.kind, side.mode, text),
            None => side.clone(),
        }
    }
}
