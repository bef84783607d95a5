//! File leases: the one lock that programs respect without asking for it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::checked;

/// Linux's number on every architecture; the C library's headers hide it.
const F_SETSIG: libc::c_int = 10;
/// NFS, SMB, SMB2 and FUSE, where a lease may be refused for other reasons.
const REMOTE_FILE_SYSTEMS: [u32; 4] = [0x6969, 0xff53_4d42, 0xfe53_4d42, 0x6573_5546];

/// Until it is dropped or released, whoever opens the file in a conflicting way waits.
pub struct Lease(File);

impl Lease {
    /// Fails with `WouldBlock` if anyone else has the file open.
    pub fn exclusive(file: File) -> io::Result<Self> {
        Self::take(file, libc::F_WRLCK)
    }

    /// Fails with `WouldBlock` if anyone has the file open, or mapped, for writing.
    pub fn against_writers(file: File) -> io::Result<Self> {
        Self::take(file, libc::F_RDLCK)
    }

    /// Whether anyone has the file open for writing, where a lease can tell.
    pub fn finds_writer(file: File) -> Option<bool> {
        let is_local = rustix::fs::fstatfs(&file)
            .is_ok_and(|it| !REMOTE_FILE_SYSTEMS.contains(&(it.f_type as u32)));
        match is_local.then(|| Self::against_writers(file))? {
            Ok(_) => Some(false),
            Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
        }
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Whether nobody is waiting to open the file for writing. The kernel reports what a lease is
    /// being broken to, which for a reader is a read lease.
    pub fn has_no_waiting_writer(&self) -> bool {
        control(&self.0, libc::F_GETLEASE, 0).is_ok_and(|kind| kind != i64::from(libc::F_UNLCK))
    }

    /// Lets others in. Closing the file does too.
    pub fn release(self) -> File {
        let _ = control(&self.0, libc::F_SETLEASE, libc::F_UNLCK);
        self.0
    }

    fn take(file: File, kind: libc::c_int) -> io::Result<Self> {
        // The holder is signalled when someone waits. SIGIO would kill it, and SIGURG is ignored.
        control(&file, F_SETSIG, libc::SIGURG)?;
        control(&file, libc::F_SETLEASE, kind)?;
        Ok(Self(file))
    }
}

fn control(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<i64> {
    // SAFETY: the descriptor is open, and the commands of this file take an integer, not a pointer.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}
