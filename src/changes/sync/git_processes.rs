//! Detecting whether git is running in a box.

use std::fs;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{fstat, major, minor};

/// Whether a process named `git` has the file system of `mount` among its mounts. Every run of a
/// box has the same overlay, and so the same device number.
pub fn runs_git(mount: BorrowedFd) -> io::Result<bool> {
    let device = fstat(mount)?.st_dev;
    let device = format!("{}:{}", major(device), minor(device));
    let is_of_device = |line: &[u8]| line.split(|&c| c == b' ').nth(2) == Some(device.as_bytes());
    any_git(|process| {
        read(process, "mountinfo")
            .split(|&c| c == b'\n')
            .any(is_of_device)
    })
}

/// The same for a work copy, beneath whose top git has its working directory.
pub fn runs_git_in(copy: &Path) -> io::Result<bool> {
    any_git(|process| fs::read_link(process.join("cwd")).is_ok_and(|it| it.starts_with(copy)))
}

fn any_git(is_of_box: impl Fn(&Path) -> bool) -> io::Result<bool> {
    for entry in fs::read_dir("/proc")? {
        let process = entry?.path();
        if read(&process, "comm") == b"git\n" && is_of_box(&process) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Empty for an entry that is no process, and for one that has ended.
fn read(process: &Path, name: &str) -> Vec<u8> {
    fs::read(process.join(name)).unwrap_or_default()
}
