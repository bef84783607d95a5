//! Installing the seccomp filter, which the command inherits. Init makes none of the paused calls.

use std::ffi::c_long;
use std::io;
use std::os::fd::AsFd;

use super::channel::{Report, ToSupervisor};
use crate::error::Error;
use crate::isolation::seccomp;
use crate::sys;

pub fn install(paused: &[c_long], supervisor: &ToSupervisor) -> io::Result<()> {
    match sys::seccomp::install_with_listener(&seccomp::filter(paused)) {
        Ok(listener) => supervisor.send_with(&Report::Listening, &[listener.as_fd()]),
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
            let reason = "a program outside safebox holds the seccomp listener";
            if paused.contains(&libc::SYS_execve) {
                return Err(io::Error::other(format!(
                    "{reason}, which rules on programs need"
                )));
            }
            sys::seccomp::install(&seccomp::filter(&[]))?;
            let warning = Error::new(format!(
                "renaming existing directories and offers to publish ports are off: {reason}"
            ))
            .hint("`mv` still works, by copying; use it in place of `git mv`");
            supervisor.send(&Report::Missing(warning))
        }
        Err(error) => Err(error),
    }
}
