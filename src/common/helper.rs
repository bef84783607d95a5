//! Work that outlives a command, done by a fresh copy of safebox. `cli` knows each by its title.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::thread::UnshareFlags;

use crate::sys;

pub const INIT: &str = "safebox-init";
pub const DIAGNOSE: &str = "safebox-diagnose";
pub const REMOVE: &str = "safebox-remove";
pub const SYNC: &str = "safebox-syncfs";
pub const TIDY_CGROUP: &str = "safebox-tidy-cgroup";

pub fn start_detached(title: &str, arguments: &[&OsStr]) -> io::Result<()> {
    if cfg!(any(test, fuzzing)) {
        return Err(io::Error::other("this program is not safebox"));
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    sys::process::reexec(title, arguments, [null.as_fd(); 3], UnshareFlags::empty()).map(drop)
}
