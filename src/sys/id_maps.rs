//! The one user and the one group that a new user namespace maps.

use std::io;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Gid, Uid};

pub struct IdMaps {
    user: String,
    group: String,
}

impl IdMaps {
    pub fn new(inside: (Uid, Gid), outside: (Uid, Gid)) -> Self {
        let line = |inside: u32, outside: u32| format!("{inside} {outside} 1");
        Self {
            user: line(inside.0.as_raw(), outside.0.as_raw()),
            group: line(inside.1.as_raw(), outside.1.as_raw()),
        }
    }

    /// For the user namespace that this process has just entered. It allocates nothing.
    pub fn write(&self) -> io::Result<()> {
        let files = [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.user),
            (c"/proc/self/gid_map", &self.group),
        ];
        for (path, text) in files {
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            let file = rustix::fs::openat(rustix::fs::CWD, path, flags, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
        Ok(())
    }
}
