//! What each file of a work copy was when it last agreed with the box.
//!
//! It is a log, since the runs of a box and the commands beside them all add to it, each under
//! the box's lock. A frame that was lost only has a file compared or copied again.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::tail::Position;
use crate::common::tree::{Node, split};
use crate::overlay::Part;

const HEADER: &[u8] = b"safebox-copy\x01";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Host(Node),
    Upper(Node),
}

impl Source {
    pub fn node(self) -> Node {
        match self {
            Self::Host(node) | Self::Upper(node) => node,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// What the copy has. `None` if the source could not be read.
    pub own: Option<Node>,
    pub source: Source,
    /// Whether any later write is sure to change `own`.
    pub is_settled: bool,
}

impl Entry {
    /// What the copy has, if that is a file which `stat` can show to be unchanged.
    pub fn settled_file(&self) -> Option<Node> {
        self.own
            .filter(|own| self.is_settled && !own.is_directory())
    }

    pub fn is_directory(&self) -> bool {
        self.own.is_some_and(|own| own.is_directory())
    }
}

#[derive(Serialize, Deserialize)]
enum Frame<'a> {
    Parts(Vec<Part>),
    Updating(bool),
    /// A directory, a name in it, and what is there. An empty directory is that of the last frame.
    Set(&'a [u8], &'a [u8], Option<Entry>),
}

pub type Listing = BTreeMap<OsString, Entry>;

/// Paths are the host's, and absolute.
#[derive(Default)]
pub struct Index {
    pub parts: Vec<Part>,
    /// Whether safebox itself was changing the copy, with no run in it.
    pub is_updating: bool,
    directories: HashMap<OsString, Listing>,
    last_directory: OsString,
    frames: usize,
    file: PathBuf,
    /// How much of the file was sound.
    read: Position,
    unsaved: Vec<u8>,
}

impl Index {
    pub fn at(file: PathBuf) -> Self {
        Self {
            file,
            ..Self::default()
        }
    }

    /// Reads what others have added.
    pub fn catch_up(&mut self) -> io::Result<()> {
        if !self.unsaved.is_empty() {
            self.read = Position::default();
        }
        let bytes = self.read.read_on(&self.file)?;
        if self.read.offset == 0 {
            *self = Self {
                read: self.read,
                ..Self::at(std::mem::take(&mut self.file))
            };
        }
        let mut rest = match (self.read.offset, bytes.strip_prefix(HEADER)) {
            (0, Some(frames)) => frames,
            (0, None) if bytes.starts_with(&HEADER[..HEADER.len() - 1]) => {
                return Err(io::Error::other("a newer safebox wrote its index"));
            }
            (0, None) => return Ok(()),
            _ => &bytes[..],
        };
        while let Ok((frame, after)) = postcard::take_from_bytes(rest) {
            self.apply(frame);
            rest = after;
        }
        self.read.offset += (bytes.len() - rest.len()) as u64;
        Ok(())
    }

    pub fn save(&mut self) -> io::Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.file)?;
        // This drops the start of a frame that a killed writer left.
        file.set_len(self.read.offset)?;
        if self.read.offset == 0 {
            self.unsaved.splice(..0, HEADER.iter().copied());
        }
        file.write_all_at(&self.unsaved, self.read.offset)?;
        let length = std::mem::take(&mut self.unsaved).len() as u64;
        self.read.inode = file.metadata()?.ino();
        self.read.offset += length;
        Ok(())
    }

    /// Starts the log afresh, if most of it is out of date.
    pub fn compact(&mut self) -> io::Result<()> {
        if self.frames < 100 + 2 * self.directories.values().map(Listing::len).sum::<usize>() {
            return Ok(());
        }
        let mut fresh = Self::at(self.file.with_added_extension("new"));
        fresh.log(Frame::Parts(self.parts.clone()));
        for (directory, listing) in &self.directories {
            for (name, entry) in listing {
                fresh.set_in(directory, name, Some(*entry));
            }
        }
        fresh.save()?;
        fs::rename(&fresh.file, &self.file)?;
        fresh.file = std::mem::take(&mut self.file);
        *self = fresh;
        Ok(())
    }

    pub fn get(&self, path: &Path) -> Option<Entry> {
        let (directory, name) = split(path);
        self.listing(directory).get(name).copied()
    }

    pub fn listing(&self, directory: &Path) -> &Listing {
        static NONE: Listing = Listing::new();
        (self.directories.get(directory.as_os_str())).unwrap_or(&NONE)
    }

    /// Each directory at and beneath `top`.
    pub fn listings<'a>(&'a self, top: &Path) -> Vec<(&'a Path, &'a Listing)> {
        let all = (self.directories.iter()).map(|(path, listing)| (Path::new(path), listing));
        all.filter(|(path, _)| path.starts_with(top)).collect()
    }

    /// Whether the copy lacks something at or beneath `path` that could not be read.
    pub fn lacks_something_at(&self, path: &Path, entry: &Entry) -> bool {
        entry.own.is_none()
            || (entry.is_directory()
                && (self.listing(path).iter())
                    .any(|(name, entry)| self.lacks_something_at(&path.join(name), entry)))
    }

    pub fn is_part(&self, path: &Path) -> bool {
        (self.parts.iter()).any(|part| part.path.as_os_str() == path.as_os_str())
    }

    /// Anything but a directory takes the place of all that was beneath it.
    pub fn set(&mut self, path: &Path, entry: Option<Entry>) {
        let (directory, name) = split(path);
        self.set_in(directory.as_os_str(), name, entry);
    }

    pub fn set_parts(&mut self, parts: &[Part]) {
        if self.parts != parts {
            self.log(Frame::Parts(parts.to_vec()));
        }
    }

    pub fn set_updating(&mut self, is_updating: bool) -> io::Result<()> {
        if self.is_updating != is_updating {
            self.log(Frame::Updating(is_updating));
        }
        self.save()
    }

    fn set_in(&mut self, directory: &OsStr, name: &OsStr, entry: Option<Entry>) {
        let is_last = directory == self.last_directory;
        let directory = if is_last { b"" } else { directory.as_bytes() };
        self.log(Frame::Set(directory, name.as_bytes(), entry));
    }

    fn log(&mut self, frame: Frame) {
        // Writing to memory cannot fail.
        let _ = postcard::to_io(&frame, &mut self.unsaved);
        self.apply(frame);
    }

    fn apply(&mut self, frame: Frame) {
        self.frames += 1;
        let (directory, name, entry) = match frame {
            Frame::Parts(parts) => return self.parts = parts,
            Frame::Updating(is_updating) => return self.is_updating = is_updating,
            Frame::Set(directory, name, entry) => (directory, OsStr::from_bytes(name), entry),
        };
        if !directory.is_empty() {
            self.last_directory = OsStr::from_bytes(directory).to_owned();
        }
        let listing = match self.directories.get_mut(&self.last_directory) {
            Some(listing) => listing,
            None => (self.directories.entry(self.last_directory.clone())).or_default(),
        };
        let before = match entry {
            Some(entry) => listing.insert(name.to_owned(), entry),
            None => listing.remove(name),
        };
        if before.is_some_and(|it| it.is_directory()) && !entry.is_some_and(|it| it.is_directory())
        {
            let mut gone = vec![Path::new(&self.last_directory).join(name)];
            while let Some(directory) = gone.pop() {
                let listing = self.directories.remove(directory.as_os_str());
                let beneath = listing.iter().flatten().filter(|(_, it)| it.is_directory());
                gone.extend(beneath.map(|(name, _)| directory.join(name)));
            }
        }
    }
}
