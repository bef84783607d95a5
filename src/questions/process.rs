//! Naming the process behind a question. A process chooses its own name, so this is a label and
//! no proof.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::common::helper;
use crate::common::text::show;

pub const UNKNOWN_PROCESS: &str = "a process";
const LONGEST_NAME: usize = 40;

/// The escaped name of process `pid` of the `/proc` that is open as `proc`.
pub fn name_of(proc: impl AsFd, pid: u32) -> String {
    let read = |name: &str| {
        let file = rustix::fs::openat(
            &proc,
            format!("{pid}/{name}"),
            OFlags::CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        let mut bytes = Vec::new();
        File::from(file).take(4096).read_to_end(&mut bytes).ok()?;
        let first = bytes.split(|byte| b"\0\n".contains(byte)).next()?;
        Some(show(Path::new(OsStr::from_bytes(first)).file_name()?))
    };
    let name = read("cmdline").or_else(|| read("comm"));
    match name.as_deref() {
        // The command has init's name until its own `exec`.
        Some(helper::INIT | helper::SUBREAPER) => "the run".into(),
        Some(name) => format!("{name:.LONGEST_NAME$}"),
        None => UNKNOWN_PROCESS.into(),
    }
}

/// The process that has the TCP socket whose local address is `client`.
pub fn owner_of_socket(proc: impl AsFd, client: SocketAddr) -> Option<u32> {
    let proc = crate::sys::link_to(&proc);
    let port = format!(":{:04X}", client.port());
    // This process is in that `/proc` only if the run has no namespaces, and so has its network.
    let table = |name| {
        let read = |process| fs::read_to_string(format!("{proc}/{process}/net/{name}"));
        read("self").or_else(|_| read("1")).unwrap_or_default()
    };
    let tables = ["tcp", "tcp6"].map(table);
    let link = tables
        .iter()
        .flat_map(|table| table.lines())
        .find_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let inode = fields.get(9).filter(|inode| **inode != "0")?;
            fields[1]
                .ends_with(&port)
                .then(|| format!("socket:[{inode}]"))
        })?;
    let mut pids = fs::read_dir(&proc)
        .ok()?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // A broker has the socket too.
    pids.find(|&pid| {
        let mut descriptors = fs::read_dir(format!("{proc}/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        pid != std::process::id()
            && descriptors
                .any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == *link))
    })
}
