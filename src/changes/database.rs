//! The files of a database: the main file and its sidecars.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::side::Side;

/// SQLite's, then DuckDB's.
pub const SIDECARS: [&str; 4] = ["-wal", "-shm", "-journal", ".wal"];

/// Where in a file, and what: SQLite's main file, its log in either byte order, its rollback
/// journal, and DuckDB's main file. An encrypted database is known by its log.
const SIGNATURES: [(usize, &[u8]); 5] = [
    (0, b"SQLite format 3\0"),
    (0, b"\x37\x7f\x06\x82"),
    (0, b"\x37\x7f\x06\x83"),
    (0, b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7"),
    (8, b"DUCK"),
];

/// The main file, then each sidecar.
pub fn files_of(main: &Path) -> impl Iterator<Item = Arc<Path>> {
    let with = |suffix: &str| [main.as_os_str(), suffix.as_ref()].join(OsStr::new(""));
    std::iter::once("")
        .chain(SIDECARS)
        .map(move |suffix| PathBuf::from(with(suffix)).into())
}

/// The main file that `path` would be a sidecar of, or else itself.
pub fn main_of(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_encoded_bytes();
    let main = SIDECARS
        .iter()
        .find_map(|it| bytes.strip_suffix(it.as_bytes()));
    main.map_or(path, |main| Path::new(OsStr::from_bytes(main)))
}

/// It only indexes the log, is rebuilt from that, and changes whenever anyone reads.
pub fn is_cache(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"-shm")
}

pub fn has_signature(side: &Side) -> bool {
    let mut start = [0; 16];
    side.open()
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && SIGNATURES
            .iter()
            .any(|(at, signature)| start[*at..].starts_with(signature))
}
