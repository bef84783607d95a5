//! Reading what has been appended to a log since the last look.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// How much of which file a reader has taken in.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub inode: u64,
    pub offset: u64,
}

impl Position {
    /// The bytes that follow. If the file was replaced, cut or removed, the offset goes back to 0.
    pub fn read_on(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                *self = Self::default();
                return Ok(bytes);
            }
            other => other?,
        };
        let metadata = file.metadata()?;
        if metadata.ino() != self.inode || metadata.len() < self.offset {
            (self.inode, self.offset) = (metadata.ino(), 0);
        }
        if metadata.len() > self.offset {
            file.seek(SeekFrom::Start(self.offset))?;
            file.read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }
}
