//! The host's mount table. It can be long, so a run's start reads it only after a failure.

use crate::common::error::OrLog;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// A mount point strictly beneath `directory`, relative to it.
pub fn first_beneath(directory: &Path) -> Option<PathBuf> {
    all_beneath(directory).into_iter().next()
}

pub fn all_beneath(directory: &Path) -> Vec<PathBuf> {
    let table = std::fs::read("/proc/thread-self/mountinfo")
        .or_log("no mounts are known")
        .unwrap_or_default();
    table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4))
        .filter_map(|point| Some(unescape(point).strip_prefix(directory).ok()?.to_owned()))
        .filter(|relative| !relative.as_os_str().is_empty())
        .collect()
}

/// The kernel writes a space, tab, newline or backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        field = match field {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push((high & 7) << 6 | (middle & 7) << 3 | low & 7);
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}
