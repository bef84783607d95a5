//! What a run's witness saw of the host, as it is stored and as it is questioned.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::format;
use crate::changes::limits::MERGED_SIZE;
use crate::common::error::Result;
use crate::common::tree::{Node, Tree, is_top, parents, split};
use crate::git::{Objects, WorkTree};
use crate::overlay::{Root, StagedBox};

/// Something that was true of a path when the run began.
#[derive(Serialize, Deserialize)]
pub enum Fact<'a> {
    /// A directory's sorted names, and their inodes.
    Listing(Vec<(OsString, u64)>),
    Node(Node, #[serde(borrow)] Contents<'a>),
    /// An ignored directory, which was not entered.
    Ignored,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Contents<'a> {
    Unread,
    Bytes(&'a [u8]),
    /// The file was clean, and git has its contents under this id.
    Blob(&'a str),
}

#[derive(Serialize, Deserialize)]
struct Statement<'a> {
    #[serde(borrow, with = "format::path")]
    path: &'a Path,
    #[serde(borrow)]
    fact: Fact<'a>,
}

fn path_of(staged: &StagedBox, root: &Root) -> PathBuf {
    let name = format!("{}.witness-{}", root.key(), format::VERSION);
    staged.records_dir().join(name)
}

/// Appends facts. A reader sees whole batches, and at worst the start of one more.
pub struct Recorder {
    pub file: File,
    batch: Vec<u8>,
}

impl Recorder {
    pub fn open(staged: &StagedBox, root: &Root) -> io::Result<Self> {
        let path = path_of(staged, root);
        let file = File::options().append(true).create(true).open(path)?;
        let batch = Vec::new();
        Ok(Self { file, batch })
    }

    pub fn add(&mut self, path: &Path, fact: Fact) {
        let _ = postcard::to_io(&Statement { path, fact }, &mut self.batch);
    }

    /// Returns how many bytes that took.
    pub fn flush(&mut self) -> io::Result<u64> {
        let batch = std::mem::take(&mut self.batch);
        self.file.write_all(&batch).map(|()| batch.len() as u64)
    }
}

pub enum Answer {
    Absent,
    Present(Node, Option<Vec<u8>>),
    /// It was there, and no more is known.
    Listed,
    /// It lies in an ignored directory.
    Ignored,
    None,
}

#[derive(Default)]
pub struct Testimony {
    root: PathBuf,
    stored: Vec<u8>,
    /// `None` for an ignored directory.
    listings: HashMap<PathBuf, Option<Vec<(OsString, u64)>>>,
    /// Where each `Fact::Node` starts in `stored`.
    nodes: HashMap<PathBuf, usize>,
    objects: OnceCell<Option<Objects>>,
}

impl Testimony {
    pub fn load(staged: &StagedBox, root: &Root) -> Self {
        let stored = std::fs::read(path_of(staged, root)).unwrap_or_default();
        let (mut listings, mut nodes) = (HashMap::new(), HashMap::new());
        let mut rest = &stored[..];
        while let Ok((Statement { path, fact }, after)) = postcard::take_from_bytes(rest) {
            let path = path.to_owned();
            match fact {
                Fact::Listing(entries) => drop(listings.insert(path, Some(entries))),
                Fact::Ignored => drop(listings.entry(path).or_insert(None)),
                Fact::Node(..) => drop(nodes.insert(path, stored.len() - rest.len())),
            }
            rest = after;
        }
        Self {
            root: root.host.clone(),
            stored,
            listings,
            nodes,
            objects: OnceCell::new(),
        }
    }

    pub fn remove(staged: &StagedBox) -> Result<()> {
        let mut roots = staged.roots().iter();
        roots.try_for_each(|root| format::remove(&path_of(staged, root)))
    }

    /// The inode that was at `path`, or that none was; `None` if that is not known.
    pub fn inode(&self, path: &Path) -> Option<Option<u64>> {
        let (parent, name) = split(path);
        match self.listings.get(parent) {
            Some(Some(entries)) => {
                let found = entries.binary_search_by(|(listed, _)| (**listed).cmp(name));
                Some(found.ok().map(|index| entries[index].1))
            }
            _ if !is_top(parent) && self.inode(parent) == Some(None) => Some(None),
            _ => self.node(path).map(|(node, _)| Some(node.inode)),
        }
    }

    pub fn about(&self, path: &Path) -> Answer {
        let is_ignored = |parent| matches!(self.listings.get(parent), Some(None));
        match (self.node(path), self.inode(path)) {
            (Some((node, contents)), _) => Answer::Present(node, self.read(contents, node.size)),
            (None, Some(None)) => Answer::Absent,
            (None, Some(Some(_))) => Answer::Listed,
            (None, None) if parents(path).any(is_ignored) => Answer::Ignored,
            (None, None) => Answer::None,
        }
    }

    fn node(&self, path: &Path) -> Option<(Node, Contents<'_>)> {
        let statement: Statement =
            postcard::from_bytes(&self.stored[*self.nodes.get(path)?..]).ok()?;
        match statement.fact {
            Fact::Node(node, contents) => Some((node, contents)),
            _ => None,
        }
    }

    fn read(&self, contents: Contents, size: u64) -> Option<Vec<u8>> {
        match contents {
            Contents::Unread => None,
            Contents::Bytes(bytes) => Some(bytes.to_vec()),
            Contents::Blob(id) => {
                let open = || {
                    let objects = WorkTree::enclosing(&self.root)?.common_dir.join("objects");
                    Some(Objects::open(vec![Tree::open(&objects).ok()?.top().ok()?]))
                };
                let blob = self
                    .objects
                    .get_or_init(open)
                    .as_ref()?
                    .blob(id, MERGED_SIZE)?;
                // A filter, such as one for line endings, makes the blob differ from the file.
                (blob.len() as u64 == size).then_some(blob)
            }
        }
    }
}
