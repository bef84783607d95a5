//! Finding an object, loose or packed, and putting its deltas together.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use flate2::read::ZlibDecoder;
use rustix::fs::OFlags;

use super::Cursor;
use super::id::{ObjectFormat, from_hex, to_hex};
use super::pack::{Entry, Pack, apply_delta};
use crate::common::dir::Dir;
use crate::common::tree::{Tree, names_in, read_up_to};

/// Git writes no longer chain.
const MAX_DELTA_DEPTH: usize = 4095;
/// Each takes two descriptors. Git repacks at fifty.
const MAX_PACKS: usize = 128;
/// The bytes that one `Objects` inflates and assembles before it stops answering.
const BUDGET: u64 = 2 << 30;
/// What a step costs beside its bytes: opening, searching and starting to inflate.
const STEP_COST: u64 = 2 << 10;

pub(super) const COMMIT: &str = "commit";
pub(super) const TAG: &str = "tag";
pub(super) const TREE: &str = "tree";
const BLOB: &str = "blob";
/// In the order of their numbers in a pack.
pub(super) const KINDS: [&str; 4] = [COMMIT, TREE, BLOB, TAG];

pub(super) struct Object {
    pub kind: &'static str,
    pub bytes: Vec<u8>,
}

pub struct Objects {
    directories: Vec<OwnedFd>,
    packs: OnceCell<Vec<Pack>>,
    budget: Cell<u64>,
}

impl Objects {
    /// Takes `objects` directories, in the order in which to search them.
    pub fn open(directories: Vec<OwnedFd>) -> Self {
        Self {
            directories,
            packs: OnceCell::new(),
            budget: Cell::new(BUDGET),
        }
    }

    /// Those of a git directory, in each of these trees in turn.
    pub fn of<const N: usize>(trees: [&Tree; N], git_dir: &Path) -> Self {
        let open = |tree: &Tree| tree.directory(&git_dir.join("objects")).ok()?;
        Self::open(trees.into_iter().filter_map(open).collect())
    }

    pub fn blob(&self, id: &str, limit: u64) -> Option<Vec<u8>> {
        let object = self.read(id, limit)?;
        (object.kind == BLOB).then_some(object.bytes)
    }

    /// An object whose hash is `id`, whatever the file that holds it claims.
    pub(super) fn read(&self, id: &str, limit: u64) -> Option<Object> {
        let raw = from_hex(id)?;
        let format = ObjectFormat::of(&raw)?;
        let loose = (self.directories.iter()).filter_map(|within| self.loose(within, &raw, limit));
        let packed = std::iter::once_with(|| self.packs())
            .flatten()
            .filter_map(|pack| self.packed(pack, &raw, limit));
        loose.chain(packed).find(|object| {
            let mut hasher = format.hasher(object.kind, object.bytes.len() as u64);
            hasher.update(&object.bytes);
            hasher.finish() == id
        })
    }

    fn loose(&self, directory: &OwnedFd, id: &[u8], limit: u64) -> Option<Object> {
        let name = format!("{}/{}", to_hex(&id[..1]), to_hex(&id[1..]));
        let file = open_regular(directory, name.as_ref())?;
        let compressed = file.take(compressed_bound(limit));
        let mut stream = BufReader::new(ZlibDecoder::new(compressed));
        let mut header = Vec::new();
        stream.by_ref().take(32).read_until(0, &mut header).ok()?;
        let mut header = Cursor(&header);
        let named = header.until(b' ')?;
        let kind = KINDS.into_iter().find(|kind| kind.as_bytes() == named)?;
        let size = str::from_utf8(header.until(0)?).ok()?.parse().ok()?;
        self.spend(size, limit)?;
        let bytes = read_up_to(stream, size, size).ok()??;
        Some(Object { kind, bytes })
    }

    /// A pack on disk holds the bases of all its deltas.
    fn packed(&self, pack: &Pack, id: &[u8], limit: u64) -> Option<Object> {
        let mut offset = pack.find(id)?;
        let mut deltas = Vec::new();
        let mut room = limit.saturating_mul(4);
        while deltas.len() <= MAX_DELTA_DEPTH {
            let (entry, data) = pack.entry(offset, id.len())?;
            self.spend(data.size, limit.min(room))?;
            room -= data.size;
            let mut bytes = pack.inflate(&data)?;
            match entry {
                Entry::Delta { base } => {
                    deltas.push(bytes);
                    offset = base;
                }
                Entry::Whole(kind) => {
                    for delta in deltas.iter().rev() {
                        bytes = apply_delta(&bytes, delta, limit)?;
                        self.spend(bytes.len() as u64, limit)?;
                    }
                    return Some(Object { kind, bytes });
                }
            }
        }
        None
    }

    fn spend(&self, size: u64, limit: u64) -> Option<()> {
        let cost = size.checked_add(STEP_COST).filter(|_| size <= limit)?;
        self.budget.set(self.budget.get().checked_sub(cost)?);
        Some(())
    }

    fn packs(&self) -> &[Pack] {
        self.packs
            .get_or_init(|| self.directories.iter().flat_map(packs_in).collect())
    }
}

fn packs_in(directory: &OwnedFd) -> Vec<Pack> {
    let listing = Dir::beneath(directory).open("pack", OFlags::DIRECTORY).ok();
    let names = listing.and_then(|listing| names_in(listing).ok());
    let open = |index: &Path| {
        let data = open_regular(directory, &index.with_extension("pack"))?;
        Pack::new(open_regular(directory, index)?, data)
    };
    (names.into_iter().flatten())
        .map(|name| Path::new("pack").join(name))
        .filter(|path| path.extension().is_some_and(|extension| extension == "idx"))
        .filter_map(|index| open(&index))
        .take(MAX_PACKS)
        .collect()
}

/// More than zlib ever needs for `size` bytes. A stream could otherwise go on saying nothing.
pub(super) fn compressed_bound(size: u64) -> u64 {
    size.saturating_mul(2).saturating_add(1024)
}

fn open_regular(directory: &OwnedFd, path: &Path) -> Option<File> {
    Dir::beneath(directory).regular_file(path).ok()
}
