//! The host's processes that have a file open for writing. If it were replaced, what they write
//! next would go to a file with no name.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::common::text::escape;
use crate::common::tree::Tree;
use crate::sys::Lease;

/// For each file, the process that was seen to have it open.
static SEEN: OnceLock<HashMap<PathBuf, u32>> = OnceLock::new();

/// Comes before `gain_access`, after which the descriptors of other processes cannot be listed.
pub fn look_for_writers() {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let files = pids.flat_map(|pid| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        descriptors.filter_map(move |link| {
            // The link's own mode is the descriptor's, and reading it does not touch the file.
            let path = fs::read_link(link.path())
                .ok()
                .filter(|path| path.is_absolute())?;
            (link.metadata().ok()?.mode() & 0o200 != 0).then_some((path, pid))
        })
    });
    SEEN.get_or_init(|| files.collect());
}

/// Who has one of the host's files open for writing, escaped.
pub fn writer_of(host: &Tree, path: &Path) -> Option<String> {
    let (file, _) = host.file(path).ok()?;
    let seen = || {
        let pid = SEEN.get()?.get(&host.path.join(path))?;
        let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(format!("{} (pid {pid})", escape(name.trim_ascii_end())))
    };
    match Lease::finds_writer(file) {
        Some(true) => Some(seen().unwrap_or_else(|| "a process".to_owned())),
        Some(false) => None,
        None => seen(),
    }
}
