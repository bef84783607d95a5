//! Installing the seccomp filter, which the command inherits. Init makes none of the paused calls.

use std::ffi::c_long;
use std::io;
use std::os::fd::OwnedFd;

use super::messages::Report;
use crate::common::error::Error;
use crate::isolation::seccomp::{self, Nesting};
use crate::sys;

const NO_LISTENER: &str = "a program outside safebox holds the seccomp listener";

pub struct Filter {
    listener: Option<OwnedFd>,
}

impl Filter {
    pub fn install(paused: &[c_long], nesting: Nesting) -> io::Result<Self> {
        let listener = match sys::seccomp::install_with_listener(&seccomp::filter(paused, nesting))
        {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                if paused.contains(&libc::SYS_execve) {
                    let message = format!("{NO_LISTENER}, which rules on programs need");
                    return Err(io::Error::other(message));
                }
                let nesting = if nesting == Nesting::Reported {
                    Nesting::Refused
                } else {
                    nesting
                };
                sys::seccomp::install(&seccomp::filter(&[], nesting))?;
                None
            }
            other => Some(other?),
        };
        Ok(Self { listener })
    }

    /// Hands the listener over, or says what goes missing without one.
    pub fn into_report(self) -> Report {
        if let Some(listener) = self.listener {
            return Report::Listening(listener);
        }
        let warning = Error::new(format!(
            "renaming existing directories and offers to publish ports are off: {NO_LISTENER}"
        ));
        let hint = "`mv` still works, by copying; use it in place of `git mv`";
        Report::Missing(warning.hint(hint))
    }
}
