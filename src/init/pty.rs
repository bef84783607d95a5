//! The run's own terminal.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    OptionalActions, Winsize, tcgetattr, tcgetwinsize, tcsetattr, tcsetpgrp, tcsetwinsize,
};

use crate::sys;

/// For a run that starts detached, with no terminal to copy.
const USUAL_SIZE: Winsize = Winsize {
    ws_row: 24,
    ws_col: 80,
    ws_xpixel: 0,
    ws_ypixel: 0,
};

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct PtySettings {
    /// Which of the standard streams are terminals.
    pub replaces: [bool; 3],
    /// If not, the command stops when it first needs the keyboard, and the supervisor hears of it.
    pub starts_in_foreground: bool,
}

pub struct Pty {
    slave: OwnedFd,
    settings: PtySettings,
}

impl AsFd for Pty {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.slave.as_fd()
    }
}

impl Pty {
    /// Makes the session's controlling terminal, like the user's, and returns its master too.
    pub fn open(settings: PtySettings) -> io::Result<(OwnedFd, Self)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut streams = sys::standard_streams().into_iter();
        let model = streams.find(|stream| stream.is_terminal());
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        if let Some(model) = model {
            tcsetattr(&slave, OptionalActions::Now, &tcgetattr(model)?)?;
        }
        tcsetwinsize(&slave, model.map_or(Ok(USUAL_SIZE), tcgetwinsize)?)?;
        rustix::process::ioctl_tiocsctty(&slave)?;
        Ok((master, Self { slave, settings }))
    }

    /// Takes the user's terminal away from this process, which leads a process group.
    pub fn adopt(&self) -> io::Result<()> {
        sys::replace_streams(self.settings.replaces, &self.slave)?;
        if self.settings.starts_in_foreground {
            self.give_foreground(rustix::process::getpid())?;
        }
        Ok(())
    }

    pub fn give_foreground(&self, group: Pid) -> io::Result<()> {
        Ok(tcsetpgrp(&self.slave, group)?)
    }
}
