//! Changing a file of the box in place, so that a kill half-way leaves nothing torn for good.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::changes::format;
use crate::changes::limits::MERGED_SIZE;
use crate::common::dir::Dir;
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Node, read_up_to};
use crate::sys::link_to;

const INTENT: &str = "overwriting";

#[derive(Serialize, Deserialize)]
struct PendingWrite {
    #[serde(with = "format::path")]
    path: PathBuf,
    old: Vec<u8>,
    new: Vec<u8>,
}

/// `file` is open for reading at `path`, in an upper, and nobody else can use it meanwhile.
pub fn overwrite(records_dir: &Path, path: &Path, file: &File, new: &[u8]) -> io::Result<()> {
    match read(file)? {
        old if old == new => Ok(()),
        old => replace(
            records_dir,
            path,
            &File::options().write(true).open(link_to(file))?,
            old,
            new,
        ),
    }
}

/// The same for a file that is open for writing too.
pub fn overwrite_open(records_dir: &Path, path: &Path, file: &File, new: &[u8]) -> io::Result<()> {
    replace(records_dir, path, file, read(file)?, new)
}

fn replace(
    records_dir: &Path,
    path: &Path,
    file: &File,
    old: Vec<u8>,
    new: &[u8],
) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, new.len() as u64) {
        Ok(()) | Err(Errno::OPNOTSUPP | Errno::INVAL) => {}
        Err(error) => return Err(error.into()),
    }
    let (path, new) = (path.to_owned(), new.to_owned());
    let intent = PendingWrite { path, old, new };
    format::write(&records_dir.join(INTENT), &intent).map_err(io::Error::other)?;
    write(file, &intent.new)?;
    format::remove(&records_dir.join(INTENT)).map_err(io::Error::other)
}

/// Completes an `overwrite` that was cut short. The caller holds the box's lock.
pub fn finish_interrupted(records_dir: &Path) {
    let Ok(Some(PendingWrite { path, old, new })) = format::read(&records_dir.join(INTENT)) else {
        return;
    };
    let finish = || {
        let file = Dir::HOST.regular_file(&path)?;
        let found = read(&file)?;
        let written = found.iter().zip(&new).take_while(|(a, b)| a == b).count();
        let is_torn = found != old && found[written..] == *old.get(written..).unwrap_or_default();
        match is_torn {
            true => write(&File::options().write(true).open(link_to(&file))?, &new),
            false => Ok(()),
        }
    };
    finish().or_log("a file that a sync was writing stays as it is");
    format::remove(&records_dir.join(INTENT)).or_log("an old intent stays");
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    let node = Node::of(file)?;
    let bytes = (node.kind == FileKind::File).then(|| read_up_to(file, node.size, MERGED_SIZE));
    let bytes = bytes.transpose()?.flatten();
    bytes.ok_or_else(|| io::ErrorKind::FileTooLarge.into())
}

fn write(file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)
}
