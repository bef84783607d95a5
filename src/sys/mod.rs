//! System calls that have no safe wrapper elsewhere. The only module with `unsafe`.

mod id_maps;
mod landlock;
mod lease;
pub mod mount;
pub mod net;
pub mod process;
pub mod seccomp;
pub mod signal;
mod stat;
mod streams;
mod user_namespace;

use std::os::fd::{AsFd, AsRawFd};

pub use landlock::landlock_abi;
pub use lease::Lease;
pub use stat::bytes_of;
pub use streams::{copy_inherited, is_piped, replace_streams, standard_streams};
pub use user_namespace::{enter_user_namespace, gain_owner_access, map_ids};

/// Turns the C convention, -1 and `errno`, into a result.
fn checked(returned: impl Into<i64>) -> std::io::Result<i64> {
    match returned.into() {
        -1 => Err(std::io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Names an open file, for calls that take no descriptor.
pub fn link_to(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}
