//! Telling whether git is running in a box.

use std::fs;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{fstat, major, minor};

/// Whether a process named `git` has the file system of `mount` among its mounts. Every run of a
/// box has the same overlay, and so the same device number.
pub fn runs_git(mount: BorrowedFd) -> io::Result<bool> {
    let device = fstat(mount)?.st_dev;
    let device = format!("{}:{}", major(device), minor(device));
    let is_of_device = |line: &[u8]| line.split(|&c| c == b' ').nth(2) == Some(device.as_bytes());
    for entry in fs::read_dir("/proc")? {
        let process = entry?.path();
        // These fail for an entry that is no process, and for one that has ended.
        let read = |name| fs::read(process.join(name)).unwrap_or_default();
        if read("comm") == b"git\n" && read("mountinfo").split(|&c| c == b'\n').any(is_of_device) {
            return Ok(true);
        }
    }
    Ok(false)
}
