//! The base of every path that a box has touched.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::version::{BaseContents, Version};
use crate::changes::format::{self, Found};
use crate::changes::side::Side;
use crate::common::error::Result;
use crate::common::path_map::PathMap;
use crate::common::tree::FileKind;
use crate::git::refs::PackedRefs;
use crate::overlay::{Root, StagedBox};

/// The host's version of a path that the box's was made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Base {
    Absent,
    Known(Box<Version>),
    /// No file, but a line in `packed-refs` with this object id.
    PackedRef(Box<PackedId>),
    /// The host changed it during the run, before anything was learnt of it.
    Unknown,
    /// The box's version undoes an edit that the host made during the run.
    Doubtful(Box<Version>),
}

/// It is boxed as a whole, since a box of text would make every base a half larger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PackedId(pub String);

impl Base {
    pub fn packed(id: String) -> Self {
        Self::PackedRef(Box::new(PackedId(id)))
    }

    pub fn version(&self) -> Option<&Version> {
        match self {
            Self::Known(version) => Some(version),
            _ => None,
        }
    }

    /// The version, even if it is in doubt.
    pub fn likely_version(&self) -> Option<&Version> {
        match self {
            Self::Known(version) | Self::Doubtful(version) => Some(version),
            _ => None,
        }
    }

    pub fn doubted(self) -> Self {
        match self {
            Self::Known(version) | Self::Doubtful(version) => Self::Doubtful(version),
            _ => Self::Unknown,
        }
    }

    pub fn of_packed(packed: &PackedRefs, name: &Path) -> Self {
        (packed.get(name)).map_or(Self::Absent, Self::packed)
    }

    /// Whether `side` is this version. `None` is no file.
    pub fn matches(&self, side: Option<&Side>) -> bool {
        match side {
            None => self.is_absent(),
            Some(side) => self.version().is_some_and(|base| base.matches(side)),
        }
    }

    /// Whether the two are known to be the same version.
    pub fn is_alike(&self, other: &Self) -> bool {
        match (self.version(), other.version()) {
            (Some(a), Some(b)) if (a.node.kind, a.node.mode) != (b.node.kind, b.node.mode) => false,
            (Some(a), Some(b)) => match (a.node.kind, a.digest, b.digest) {
                (FileKind::Directory | FileKind::Fifo, ..) => true,
                (_, Some(a), Some(b)) => a == b,
                _ => a.node.is_moved(&b.node),
            },
            _ => self.is_absent() && other.is_absent(),
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent | Self::PackedRef(_))
    }
}

impl From<Version> for Base {
    fn from(version: Version) -> Self {
        Self::Known(Box::new(version))
    }
}

/// A change that the host made to a path under a live run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostEdit {
    /// `Base::Unknown` stands for a version that came and went before it could be recorded.
    pub before: Base,
    /// `Base::Unknown` stands for a version that is not recorded, so that the base stayed.
    pub after: Base,
    /// Whether the run has read the file since.
    pub is_read: bool,
    /// Whether the run saw the host's file directly, and so each version as it was written.
    pub was_exposed: bool,
}

impl HostEdit {
    pub fn is_unrecorded(&self) -> bool {
        matches!(self.after, Base::Unknown)
    }

    pub fn unread(before: Base, after: Base) -> Self {
        Self {
            before,
            after,
            is_read: false,
            was_exposed: true,
        }
    }
}

/// A base with its contents, so that it can outlast the box's base contents.
#[derive(Clone, Serialize, Deserialize)]
pub struct PackedBase {
    base: Base,
    contents: Option<Vec<u8>>,
}

impl PackedBase {
    pub fn of(base: &Base, base_contents: &BaseContents) -> Self {
        let contents = base
            .likely_version()
            .and_then(|it| it.contents(base_contents));
        let base = base.clone();
        Self { base, contents }
    }

    /// `path` is where the file belongs on the host.
    pub fn unpack(&self, path: &Path, base_contents: &BaseContents) -> Base {
        let mut base = self.base.clone();
        if let (Base::Known(version) | Base::Doubtful(version), Some(bytes)) =
            (&mut base, &self.contents)
        {
            **version = Version::of_bytes(version.node, bytes, path, base_contents);
        }
        base
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(with = "format::path")]
    pub path: Arc<Path>,
    pub base: Base,
    /// The box covers whatever the host has beneath this path, and all that a run could see there
    /// has a record. What the host adds later was never seen, so the box did not delete it.
    pub sealed: bool,
    /// Committed under a live run. Its overlay may not know that the host now has the file, and
    /// then leaves no whiteout when the run deletes it.
    pub committed_live: bool,
    /// Only an earlier release sets this, on a base that it had guessed and not yet confirmed.
    pub is_provisional: bool,
}

impl Record {
    pub fn new(path: &Arc<Path>, base: Base) -> Self {
        Self {
            path: path.clone(),
            base,
            sealed: false,
            committed_live: false,
            is_provisional: false,
        }
    }

    /// Whether an upper with no entry here means that the box deleted the file. It does not once
    /// a sync has deleted it, which `edits` would show.
    pub fn outlives_entry(&self, edits: &[HostEdit]) -> bool {
        (self.committed_live || matches!(self.base, Base::PackedRef(_)))
            && !edits.iter().any(|edit| edit.after.is_absent())
    }
}

/// One root's upper and its records, in the box itself or in a checkpoint.
#[derive(Clone)]
pub struct Layer {
    pub root: Root,
    pub base_index: PathBuf,
}

impl Layer {
    pub fn all_of(staged: &StagedBox) -> Vec<Self> {
        let roots = staged.roots().iter();
        roots.map(|root| Self::of(staged, root)).collect()
    }

    pub fn of(staged: &StagedBox, root: &Root) -> Self {
        Self {
            root: root.clone(),
            base_index: staged.records_dir().join(format!("{}.ledger", root.key())),
        }
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        let hidden = &self.root.hidden;
        let is_listed = |path| hidden.binary_search_by(|it| it.as_path().cmp(path)).is_ok();
        !hidden.is_empty() && path.ancestors().any(is_listed)
    }

    /// Sorted by path. `None` if a crash has destroyed them.
    pub fn read_records(&self) -> Result<Option<Vec<Record>>> {
        Ok(match format::find(&self.base_index)? {
            Found::Nothing => Some(Vec::new()),
            Found::Damaged => None,
            Found::Value(records) => Some(records),
        })
    }

    pub fn write_records<'a>(&self, records: impl Iterator<Item = &'a Record>) -> Result<()> {
        match records.collect::<Vec<_>>() {
            records if records.is_empty() => format::remove(&self.base_index),
            records => format::write(&self.base_index, &records),
        }
    }
}

/// A layer's records, open for editing.
pub struct BaseIndex<'a> {
    layer: &'a Layer,
    pub records: PathMap<Record>,
}

impl<'a> BaseIndex<'a> {
    pub fn load(layer: &'a Layer) -> Result<Self> {
        let records = format::read::<Vec<Record>>(&layer.base_index)?
            .into_iter()
            .flatten();
        let records = records.map(|record| (record.path.clone(), record));
        let records = records.collect();
        Ok(Self { layer, records })
    }

    pub fn save(&self) -> Result<()> {
        self.layer
            .write_records(self.records.iter().map(|(_, it)| it))
    }

    /// The recorded paths that are `path` or lie beneath it.
    pub fn within(&self, path: &Path) -> impl Iterator<Item = &Arc<Path>> {
        self.records.within(path).map(|(path, _)| path)
    }
}
