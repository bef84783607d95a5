//! The run's own terminal.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, Termios, Winsize, tcsetattr, tcsetpgrp, tcsetwinsize};

use crate::sys;

#[derive(Clone)]
pub struct PtySettings {
    /// Which of the standard streams are terminals.
    pub replaces: [bool; 3],
    pub modes: Termios,
    pub size: Winsize,
    /// If not, the command stops when it first needs the keyboard, and the supervisor hears of it.
    pub starts_in_foreground: bool,
}

pub struct Pty {
    slave: OwnedFd,
    settings: PtySettings,
}

impl Pty {
    /// Makes the session's controlling terminal, and returns its master too.
    pub fn open(settings: &PtySettings) -> io::Result<(OwnedFd, Self)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;
        tcsetattr(&slave, OptionalActions::Now, &settings.modes)?;
        tcsetwinsize(&slave, settings.size)?;
        rustix::process::ioctl_tiocsctty(&slave)?;
        let settings = settings.clone();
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
