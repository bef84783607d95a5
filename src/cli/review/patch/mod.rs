//! A change in git's patch format.

mod binary;
mod header;
mod quote;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use header::write_notes;
pub use quote::quote;

use super::canvas::Stream;
use super::describe::relative;
use super::file::for_each_chunk;
use super::lines::LineDiff;
use super::paint;
use crate::changes::{Change, ChangePlan, Kind, Side};
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::common::tree::FileKind;
use crate::git::{ObjectFormat, WorkTree};

/// A larger file is never loaded: it is summarised, or streamed into a binary patch.
const MAX_TEXT: u64 = 8 << 20;
/// As in git, a NUL this near the start makes a file binary.
const SNIFFED: usize = 8000;
pub const DEFAULT_CONTEXT: usize = 3;

pub struct Format {
    /// The directory that names are relative to.
    pub base: PathBuf,
    pub ids: ObjectFormat,
    pub context: usize,
    /// Spell out binary and large files for `git apply`.
    pub binary: bool,
    /// Take binary files for text.
    pub text: bool,
}

impl Format {
    /// Names start at the top of the repository: `git apply` silently skips any others.
    pub fn of(plan: &ChangePlan) -> Self {
        let work_tree = WorkTree::enclosing(&plan.project);
        Self {
            ids: work_tree
                .as_ref()
                .map(WorkTree::object_format)
                .unwrap_or_default(),
            base: work_tree.map_or_else(|| plan.project.clone(), |found| found.top),
            context: DEFAULT_CONTEXT,
            binary: false,
            text: false,
        }
    }
}

/// One `diff --git` section.
pub struct FilePatch {
    old: Option<Version>,
    new: Option<Version>,
    similarity: Option<u8>,
    pub body: Body,
    /// Of the old blob and the new, where they were read.
    ids: Option<[String; 2]>,
}

pub enum Body {
    Unchanged,
    Text(Rc<LineDiff>),
    Binary,
    Large,
}

/// A side that git can store.
struct Version {
    name: PathBuf,
    mode: u32,
    side: Side,
}

impl Version {
    fn of(side: Option<&Side>, root: &Path, path: &Path, format: &Format) -> Option<Self> {
        Some(Self {
            mode: git_mode(side?)?,
            name: relative(&root.join(path), &format.base),
            side: side?.clone(),
        })
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", show(&self.name))
    }
}

fn git_mode(side: &Side) -> Option<u32> {
    match side.kind {
        FileKind::File if side.mode & 0o100 == 0 => Some(0o100_644),
        FileKind::File => Some(0o100_755),
        FileKind::Symlink => Some(0o120_000),
        _ => None,
    }
}

impl FilePatch {
    /// None for what git cannot express, and two for a file that becomes a symlink or the reverse.
    pub fn of(change: &Change, format: &Format) -> Result<Vec<Self>> {
        let from = change.old_path();
        let old = Version::of(change.old.as_ref(), &change.root, from, format);
        let new = Version::of(change.new.as_ref(), &change.root, &change.path, format);
        let similarity = change.similarity();
        // In a conflict, the host's file is not the one that was moved.
        let has_same_bytes =
            (change.kind == Kind::Mode || similarity == Some(100)) && change.conflict.is_none();
        let pairs = match change.kind {
            Kind::Type => vec![(old, None), (None, new)],
            _ => vec![(old, new)],
        };
        let mut patches = Vec::new();
        for (old, new) in pairs {
            let mut patch = Self {
                old,
                new,
                similarity,
                body: Body::Unchanged,
                ids: None,
            };
            if !has_same_bytes {
                patch.compare(format)?;
            }
            let [old_mode, new_mode] = patch.versions().map(|version| Some(version?.mode));
            if old_mode != new_mode
                || similarity.is_some()
                || !matches!(patch.body, Body::Unchanged)
            {
                patches.push(patch);
            }
        }
        Ok(patches)
    }

    /// The lines of a change that can be committed in part: edits to a text file.
    pub fn divisible<'a>(change: &Change, patches: &'a [Self]) -> Option<&'a Rc<LineDiff>> {
        let is_file = |side: &Option<Side>| {
            side.as_ref()
                .is_some_and(|side| side.kind == FileKind::File)
        };
        let is_edit = is_file(&change.old) && is_file(&change.new) && change.conflict.is_none();
        match &patches.first()?.body {
            Body::Text(diff) if is_edit => Some(diff),
            _ => None,
        }
    }

    fn versions(&self) -> [Option<&Version>; 2] {
        [self.old.as_ref(), self.new.as_ref()]
    }

    pub fn sizes(&self) -> [u64; 2] {
        self.versions()
            .map(|version| version.map_or(0, |version| version.side.size))
    }

    fn compare(&mut self, format: &Format) -> Result<()> {
        if self.sizes().iter().any(|&size| size > MAX_TEXT) {
            self.body = Body::Large;
            if format.binary {
                let [old, new] = self
                    .versions()
                    .map(|version| streamed_id(version, format.ids));
                self.ids = Some([old?, new?]);
            }
            return Ok(());
        }
        let [old, new] = self.versions().map(|version| load(version, format.ids));
        let ((old, old_id), (new, new_id)) = (old?, new?);
        if old_id != new_id {
            let is_binary = |bytes: &[u8]| bytes[..bytes.len().min(SNIFFED)].contains(&0);
            self.body = if !format.text && (is_binary(&old) || is_binary(&new)) {
                Body::Binary
            } else {
                Body::Text(LineDiff::new(old, new).into())
            };
            self.ids = Some([old_id, new_id]);
        }
        Ok(())
    }

    pub fn write(&self, stream: &mut Stream<impl Write>, format: &Format) -> Result<()> {
        self.write_header(stream, format)?;
        match &self.body {
            Body::Text(diff) => paint::hunks(stream, diff, format.context),
            Body::Binary | Body::Large if format.binary => {
                let [old, new] = self.versions();
                write_literal(&mut stream.out, new)?;
                write_literal(&mut stream.out, old)
            }
            _ => Ok(()),
        }
    }
}

/// The contents of a side, and their id.
fn load(version: Option<&Version>, ids: ObjectFormat) -> Result<(Vec<u8>, String)> {
    let Some(version) = version else {
        return Ok((Vec::new(), streamed_id(None, ids)?));
    };
    let bytes = version
        .side
        .read(MAX_TEXT)
        .with_context(|| version.cannot_read())?;
    let bytes = bytes.unwrap_or_default();
    let mut hasher = ids.hasher("blob", bytes.len() as u64);
    hasher.update(&bytes);
    Ok((bytes, hasher.finish()))
}

fn streamed_id(version: Option<&Version>, ids: ObjectFormat) -> Result<String> {
    let Some(version) = version else {
        return Ok("00".repeat(ids.id_bytes()));
    };
    let mut hasher = ids.hasher("blob", version.side.size);
    stream(version, |chunk| {
        hasher.update(chunk);
        Ok(())
    })?;
    Ok(hasher.finish())
}

fn write_literal(out: impl Write, version: Option<&Version>) -> Result<()> {
    let size = version.map_or(0, |version| version.side.size);
    let mut literal = binary::Literal::start(out, size).map_err(Error::output)?;
    if let Some(version) = version {
        stream(version, |chunk| literal.add(chunk).map_err(Error::output))?;
    }
    literal.finish().map_err(Error::output)
}

fn stream(version: &Version, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let source = version.side.open().with_context(|| version.cannot_read())?;
    for_each_chunk(source, &version.name, take)
}
