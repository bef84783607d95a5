//! The Landlock version, which the `landlock` crate tells only after it has restricted a thread.

use std::io;

pub fn landlock_abi() -> io::Result<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call takes a null pointer, and makes no descriptor.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
    super::checked(version).map(|version| version as u32)
}
