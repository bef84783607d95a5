//! The fuzz target for the gate. It plays the kernel, with the names and flags that a run could cause.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memchr::memmem;
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::{Authorizer, Gate};
use crate::isolation::{Granted, MountPlan};
use crate::questions::{FileAccess, Outcome, Waiter};

const PRIVATE: &str = "the host's own bytes";
/// On the host, each of the first three is a directory that holds `file`.
const NAMES: [&str; 6] = ["granted", "refused", "hidden", "file", "link", ".dot"];

// The opcodes of <linux/fuse.h>.
const LOOKUP: u32 = 1;
const SETATTR: u32 = 4;
const READLINK: u32 = 5;
const SYMLINK: u32 = 6;
const MKDIR: u32 = 9;
const UNLINK: u32 = 10;
const RMDIR: u32 = 11;
const RENAME: u32 = 12;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const INIT: u32 = 26;
const OPENDIR: u32 = 27;
const READDIR: u32 = 28;
const CREATE: u32 = 35;
const DESTROY: u32 = 38;

/// Says yes to `granted`, whose writes go to a stand-in for the box, and no to the rest.
struct User {
    grant: Granted,
    has_agreed: AtomicBool,
}

impl Authorizer for User {
    fn may_offer(&self, path: &Path) -> bool {
        !path.starts_with(self.grant.inside.with_file_name("hidden"))
    }

    fn granted(&self, path: &Path) -> Option<Granted> {
        (self.has_agreed.load(Relaxed) && path.starts_with(&self.grant.inside))
            .then(|| self.grant.clone())
    }

    fn ask(&self, _: u32, path: PathBuf, _: FileAccess, waiter: Waiter) {
        assert!(self.may_offer(&path));
        let agrees = path.starts_with(&self.grant.inside);
        self.has_agreed.fetch_or(agrees, Relaxed);
        waiter(if agrees {
            Outcome::Granted
        } else {
            Outcome::Refused
        });
    }
}

struct Kernel(File);

impl Kernel {
    /// The first word of a successful reply, which is the node or handle if it makes one.
    fn call(&self, opcode: u32, node: u64, words: &[u32], text: &str) -> Option<u64> {
        let length = (40 + 4 * words.len() + text.len()) as u32;
        let header = [length, opcode, 1, 0, node as u32, 0, 0, 0, 1, 0];
        let numbers = header.iter().chain(words).flat_map(|it| it.to_ne_bytes());
        (&self.0)
            .write_all(&Vec::from_iter(numbers.chain(text.bytes())))
            .unwrap();
        let mut reply = [0; 8192];
        assert!(retry_on_intr(|| rustix::io::read(&self.0, &mut reply)).unwrap() >= 16);
        assert!(memmem::find(&reply, PRIVATE.as_bytes()).is_none());
        (reply[4..8] == [0; 4]).then(|| u64::from_ne_bytes(reply[16..24].try_into().unwrap()))
    }
}

/// No call reads or changes a file of the host's, whatever symlinks it has made. Four bytes are a call.
pub fn gate(bytes: &[u8]) {
    let top = tempfile::Builder::new()
        .prefix("safebox-gate-")
        .tempdir()
        .unwrap();
    let [host, staged] = ["host", "box"].map(|name| top.path().canonicalize().unwrap().join(name));
    for directory in &NAMES[..3] {
        fs::create_dir_all(host.join(directory)).unwrap();
        fs::write(host.join(directory).join("file"), PRIVATE).unwrap();
    }
    fs::create_dir(&staged).unwrap();
    let before = describe(&host);
    let mount = Arc::new(File::open(staged).unwrap().into());
    let grant = Granted {
        inside: host.join("granted"),
        mount,
        writable: true,
    };
    let user = Arc::new(User {
        grant,
        has_agreed: false.into(),
    });
    let gate = Arc::new(Gate::new(user, &MountPlan { steps: [].into() }, false));
    let (ours, device) = socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )
    .unwrap();
    let (kernel, server) = (
        Kernel(ours.into()),
        std::thread::spawn(|| super::serve(gate, device)),
    );

    kernel
        .call(INIT, 0, &[[7, 31].as_slice(), &[0; 14]].concat(), "")
        .unwrap();
    let descend = |node, name: &std::ffi::OsStr| {
        kernel.call(LOOKUP, node, &[], &format!("{}\0", name.display()))
    };
    let (mut nodes, mut handles) = (
        vec![host.iter().skip(1).try_fold(1, descend).unwrap()],
        vec![0],
    );
    for &[call, node, name, other] in bytes.as_chunks().0 {
        let pick = |from: &[u64], index: u8| from[usize::from(index) % from.len()];
        let named = |index: u8| format!("{}\0", NAMES[usize::from(index) % NAMES.len()]);
        let (node, handle, name) = (
            pick(&nodes, node),
            pick(&handles, other) as u32,
            named(name),
        );
        let flags = u32::from(other) & 3 | u32::from(other & 0xf0) << 3;
        let transfer = |size| [handle, 0, 0, 0, size, 0, 0, 0, 0, 0];
        let target = format!(
            "{}/{}",
            host.join(["", "refused"][usize::from(other >> 7)])
                .display(),
            named(other)
        );
        let ask = |opcode, words: &[u32], text: &str| kernel.call(opcode, node, words, text);
        match call % 14 {
            0 => nodes.extend(ask(LOOKUP, &[], &name)),
            1 => nodes.extend(ask(CREATE, &[flags, 0o600, 0, 0], &name)),
            2 => nodes.extend(ask(MKDIR, &[0o700, 0], &name)),
            3 => nodes.extend(ask(SYMLINK, &[], &(name + &target))),
            4 => handles.extend(ask(OPEN, &[flags, 0], "")),
            5 => handles.extend(ask(OPENDIR, &[0, 0], "")),
            6 => _ = ask(READ, &transfer(4096), ""),
            7 => _ = ask(READDIR, &transfer(4096), ""),
            8 => _ = ask(WRITE, &transfer(3), "new"),
            9 => _ = ask(UNLINK, &[], &name),
            10 => _ = ask(RMDIR, &[], &name),
            11 => {
                _ = ask(
                    RENAME,
                    &[pick(&nodes, other) as u32, 0],
                    &(name + &named(other >> 4)),
                )
            }
            12 => _ = ask(READLINK, &[], ""),
            // Sets the size to nothing.
            _ => _ = ask(SETATTR, &[[1 << 3].as_slice(), &[0; 21]].concat(), ""),
        }
    }
    kernel.call(DESTROY, 0, &[], "");
    server.join().unwrap().unwrap();
    assert_eq!(describe(&host), before);
}

fn describe(tree: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let entries = walkdir::WalkDir::new(tree).sort_by_file_name().into_iter();
    entries
        .map(|it| it.unwrap().into_path())
        .map(|path| (path.clone(), fs::read(path).ok()))
        .collect()
}
