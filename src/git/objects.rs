//! Finding an object, loose or packed, and putting its deltas together.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::ZlibDecoder;
use rustix::fs::{Mode, OFlags};

use super::Cursor;
use super::id::{BLOB, KINDS, ObjectFormat, from_hex, to_hex};
use super::pack::{Entry, Pack, apply_delta, compressed_bound};
use crate::common::dir::Dir;
use crate::common::error::{OrAbsent, OrLog};
use crate::common::tree::{Tree, names_in, read_up_to};

/// Git writes no longer chain.
const MAX_DELTA_DEPTH: usize = 4095;
/// Each takes two descriptors, so any more are opened for each search. Git repacks at fifty.
const OPEN_PACKS: usize = 64;
/// Git follows alternates of alternates five deep.
const MAX_ALTERNATES: usize = 32;
/// The room for objects that deltas were applied to, since the next delta often needs them too.
const CACHED_BYTES: usize = 32 << 20;
/// The bytes that one `Objects` inflates and assembles before it stops answering.
const BUDGET: u64 = 2 << 30;
/// What a step costs beside its bytes: opening, searching and starting to inflate.
const STEP_COST: u64 = 2 << 10;

pub(super) struct Object {
    pub kind: &'static str,
    pub bytes: Vec<u8>,
}

pub struct Objects {
    directories: Vec<OwnedFd>,
    packs: OnceCell<Vec<PackFile>>,
    cache: RefCell<Cache>,
    budget: Cell<u64>,
}

struct PackFile {
    /// Counts in `Objects::directories`.
    directory: usize,
    index: PathBuf,
    open: Option<Arc<Pack>>,
}

#[derive(Default)]
struct Cache {
    /// By the number of the pack, and the offset in it.
    objects: HashMap<(usize, u64), (&'static str, Vec<u8>)>,
    bytes: usize,
}

impl Cache {
    fn add(&mut self, place: (usize, u64), kind: &'static str, bytes: Vec<u8>) {
        if self.bytes + bytes.len() > CACHED_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes.len() + size_of::<Object>();
        self.objects.insert(place, (kind, bytes));
    }
}

impl Objects {
    /// Takes `objects` directories, in the order in which to search them.
    pub fn open(directories: Vec<OwnedFd>) -> Self {
        Self {
            directories,
            packs: OnceCell::new(),
            cache: RefCell::default(),
            budget: Cell::new(BUDGET),
        }
    }

    /// Those of a git directory, in each of these trees in turn.
    pub fn of<const N: usize>(trees: [&Tree; N], git_dir: &Path) -> Self {
        let open = |tree: &Tree| {
            tree.directory(&git_dir.join("objects"))
                .or_absent(git_dir)?
        };
        Self::open(trees.into_iter().filter_map(open).collect())
    }

    /// Those of one of the host's git directories.
    pub fn on_host(git_dir: &Path) -> Self {
        let own = File::open(git_dir.join("objects")).map(OwnedFd::from);
        Self::open(own.into_iter().collect()).with_alternates(git_dir)
    }

    /// Adds the stores that one of the host's git directories borrows from.
    pub fn with_alternates(mut self, git_dir: &Path) -> Self {
        let mut pending = vec![git_dir.join("objects")];
        while let Some(store) = pending.pop() {
            let list = super::read_host_file(&store.join("info/alternates"), 1 << 20);
            let lines = list.iter().flat_map(|list| list.split(|&c| c == b'\n'));
            for line in lines.filter(|line| !line.is_empty() && !line.starts_with(b"#")) {
                let other = store.join(OsStr::from_bytes(line));
                let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
                if self.directories.len() < MAX_ALTERNATES
                    && let Ok(directory) = rustix::fs::open(&other, flags, Mode::empty())
                {
                    self.directories.push(directory);
                    pending.push(other);
                }
            }
        }
        self
    }

    /// Whether a file or a pack claims to hold it. Nothing is inflated.
    pub fn contains(&self, id: &str) -> bool {
        let Some(raw) = from_hex(id).filter(|raw| ObjectFormat::of(raw).is_some()) else {
            return false;
        };
        self.loose_files(&raw).next().is_some()
            || self.packs().any(|(_, pack)| pack.find(&raw).is_some())
    }

    /// Whether it has read all that it will, and so may deny objects that exist.
    pub fn is_exhausted(&self) -> bool {
        self.budget.get() == 0
    }

    /// Writes the file that holds an object loose. A packed one must not be over `limit` bytes.
    pub fn write_loose(&self, id: &str, limit: u64, mut to: impl Write) -> io::Result<()> {
        let raw = from_hex(id).filter(|raw| ObjectFormat::of(raw).is_some());
        if let Some(mut file) = raw.and_then(|raw| self.loose_files(&raw).next()) {
            return io::copy(&mut file, &mut to).map(drop);
        }
        let object = self.read(id, limit).ok_or(io::ErrorKind::NotFound)?;
        let mut stream = flate2::write::ZlibEncoder::new(to, flate2::Compression::fast());
        write!(stream, "{} {}\0", object.kind, object.bytes.len())?;
        stream.write_all(&object.bytes)?;
        stream.finish().map(drop)
    }

    pub fn blob(&self, id: &str, limit: u64) -> Option<Vec<u8>> {
        let object = self.read(id, limit)?;
        (object.kind == BLOB).then_some(object.bytes)
    }

    /// An object whose hash is `id`, whatever the file that holds it claims.
    pub(super) fn read(&self, id: &str, limit: u64) -> Option<Object> {
        let raw = from_hex(id)?;
        let format = ObjectFormat::of(&raw)?;
        let loose = (self.loose_files(&raw)).filter_map(|file| self.loose(file, limit));
        let packed = std::iter::once_with(|| self.packs())
            .flatten()
            .filter_map(|(number, pack)| self.packed(number, &pack, &raw, limit));
        loose.chain(packed).find(|object| {
            let mut hasher = format.hasher(object.kind, object.bytes.len() as u64);
            hasher.update(&object.bytes);
            hasher.finish() == id
        })
    }

    fn loose_files(&self, id: &[u8]) -> impl Iterator<Item = File> + use<'_> {
        let name = format!("{}/{}", to_hex(&id[..1]), to_hex(&id[1..]));
        (self.directories.iter()).filter_map(move |within| open_regular(within, name.as_ref()))
    }

    fn loose(&self, file: File, limit: u64) -> Option<Object> {
        let (kind, size, stream) = open_loose(file.take(compressed_bound(limit)))?;
        self.spend(size, limit)?;
        let bytes = read_up_to(stream, size, size).ok()??;
        Some(Object { kind, bytes })
    }

    /// A pack on disk holds the bases of all its deltas.
    fn packed(&self, number: usize, pack: &Pack, id: &[u8], limit: u64) -> Option<Object> {
        let mut offset = pack.find(id)?;
        let mut deltas = Vec::new();
        let mut room = limit.saturating_mul(4);
        let mut cache = self.cache.borrow_mut();
        let (kind, mut bytes) = loop {
            if let Some((kind, bytes)) = cache.objects.get(&(number, offset)) {
                self.spend(bytes.len() as u64, limit)?;
                break (*kind, bytes.clone());
            }
            let (entry, data) = pack.entry(offset, id.len())?;
            self.spend(data.size, limit.min(room))?;
            room -= data.size;
            match entry {
                Entry::Whole(kind) => break (kind, pack.inflate(&data)?),
                Entry::Delta { .. } if deltas.len() == MAX_DELTA_DEPTH => return None,
                Entry::Delta { base } => {
                    deltas.push((base, pack.inflate(&data)?));
                    offset = base;
                }
            }
        };
        for (base, delta) in deltas.iter().rev() {
            let result = apply_delta(&bytes, delta, limit)?;
            self.spend(result.len() as u64, limit)?;
            cache.add((number, *base), kind, std::mem::replace(&mut bytes, result));
        }
        Some(Object { kind, bytes })
    }

    fn spend(&self, size: u64, limit: u64) -> Option<()> {
        let cost = size.checked_add(STEP_COST).filter(|_| size <= limit)?;
        self.budget.set(self.budget.get().saturating_sub(cost));
        (!self.is_exhausted()).then_some(())
    }

    fn packs(&self) -> impl Iterator<Item = (usize, Arc<Pack>)> {
        let files = self
            .packs
            .get_or_init(|| self.list_packs())
            .iter()
            .enumerate();
        files.filter_map(|(number, file)| {
            let reopen = || self.spend(0, 0).and_then(|()| self.open_pack(file));
            Some((number, file.open.clone().or_else(reopen)?))
        })
    }

    fn list_packs(&self) -> Vec<PackFile> {
        let mut found = Vec::new();
        for (number, directory) in self.directories.iter().enumerate() {
            let listing = Dir::beneath(directory)
                .open("pack", OFlags::DIRECTORY)
                .or_absent("objects/pack".as_ref());
            let names =
                listing.and_then(|listing| names_in(listing).or_log("git's packs count as absent"));
            let paths = (names.into_iter().flatten()).map(|name| Path::new("pack").join(name));
            for index in paths.filter(|path| path.extension().is_some_and(|end| end == "idx")) {
                let mut file = PackFile {
                    directory: number,
                    index,
                    open: None,
                };
                if let Some(pack) = self.open_pack(&file) {
                    file.open = (found.len() < OPEN_PACKS).then_some(pack);
                    found.push(file);
                }
            }
        }
        found
    }

    fn open_pack(&self, file: &PackFile) -> Option<Arc<Pack>> {
        let open = |path: &Path| open_regular(&self.directories[file.directory], path);
        Pack::new(
            open(&file.index)?,
            open(&file.index.with_extension("pack"))?,
        )
        .map(Arc::new)
    }
}

/// The kind and the size of a loose object, and a reader of its contents.
fn open_loose(file: impl Read) -> Option<(&'static str, u64, impl BufRead)> {
    let mut stream = BufReader::new(ZlibDecoder::new(file));
    let mut header = Vec::new();
    stream.by_ref().take(32).read_until(0, &mut header).ok()?;
    let mut header = Cursor(&header);
    let named = header.until(b' ')?;
    let kind = KINDS.into_iter().find(|kind| kind.as_bytes() == named)?;
    let size = str::from_utf8(header.until(0)?).ok()?.parse().ok()?;
    Some((kind, size, stream))
}

/// Whether a file holds the object `id`. Git never writes one again that it seems to have.
pub fn is_sound_loose_object(file: impl Read, id: &str) -> bool {
    let hash = || {
        let (kind, size, stream) = open_loose(file)?;
        let mut hasher = ObjectFormat::of(&from_hex(id)?)?.hasher(kind, size);
        let mut stream = stream.take(size.checked_add(1)?);
        while let chunk @ [_, ..] = stream.fill_buf().ok()? {
            let length = chunk.len();
            hasher.update(chunk);
            stream.consume(length);
        }
        Some(hasher.finish())
    };
    hash().is_some_and(|hash| hash == id)
}

fn open_regular(directory: &OwnedFd, path: &Path) -> Option<File> {
    Dir::beneath(directory).regular_file(path).or_absent(path)
}
