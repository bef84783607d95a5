//! The relay between the user's terminal and the run's pty.

mod keyboard;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub use keyboard::UserTerminal;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::termios::{tcgetwinsize, tcsetwinsize};

use crate::init::PtySettings;
use crate::wait::ready_by;

const BUFFER: usize = 64 * 1024;
/// `fg` sends no signal to a job that is running, so a job in the background has to look.
const FOREGROUND_CHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keyboard {
    /// Left to others, until the command stops for it.
    Unwanted,
    /// The same, or until a line is typed that no other program is there to read.
    Watched,
    Wanted,
    HungUp,
}

pub struct Relay {
    user: UserTerminal,
    pty: OwnedFd,
    keyboard: Keyboard,
    to_screen: Vec<u8>,
    to_run: Vec<u8>,
}

impl Relay {
    pub fn new(user: UserTerminal, settings: &PtySettings, pty: OwnedFd) -> Self {
        let _ = rustix::io::ioctl_fionbio(&pty, true);
        let keyboard = match (settings.starts_in_foreground, settings.replaces[0]) {
            (true, _) => Keyboard::Wanted,
            (false, true) => Keyboard::Watched,
            (false, false) => Keyboard::Unwanted,
        };
        let to_screen = Vec::with_capacity(BUFFER);
        let mut relay = Self {
            user,
            pty,
            keyboard,
            to_screen,
            to_run: Vec::new(),
        };
        relay.resume();
        relay
    }

    /// What to wait for on the user's terminal and on the pty.
    pub fn interests(&self) -> [Option<(BorrowedFd<'_>, PollFlags)>; 2] {
        let when = |condition, flags| if condition { flags } else { PollFlags::empty() };
        let reads_keys = self.user.is_taken() || self.keyboard == Keyboard::Watched;
        let user = when(reads_keys && self.to_run.is_empty(), PollFlags::IN)
            | when(!self.to_screen.is_empty(), PollFlags::OUT);
        let pty = when(self.to_screen.is_empty(), PollFlags::IN)
            | when(!self.to_run.is_empty(), PollFlags::OUT);
        [
            (!self.has_hung_up()).then(|| (self.user.as_fd(), user)),
            (!pty.is_empty()).then(|| (self.pty.as_fd(), pty)),
        ]
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waits_for_foreground()
            .then(|| Instant::now() + FOREGROUND_CHECK)
    }

    /// Moves what can be moved, given the events on the user's terminal and on the pty.
    pub fn pump(&mut self, [user, pty]: [PollFlags; 2]) {
        if self.waits_for_foreground() {
            self.resume();
        }
        if user.intersects(PollFlags::HUP | PollFlags::ERR) {
            self.keyboard = Keyboard::HungUp;
        } else if user.contains(PollFlags::IN) {
            self.read_keys();
        }
        if pty.contains(PollFlags::IN) {
            self.read_output();
        }
        write_some(&self.user, &mut self.to_screen);
        write_some(&self.pty, &mut self.to_run);
    }

    pub fn wants_keyboard(&self) -> bool {
        self.keyboard == Keyboard::Wanted
    }

    pub fn has_keyboard(&self) -> bool {
        self.user.is_taken()
    }

    pub fn has_hung_up(&self) -> bool {
        self.keyboard == Keyboard::HungUp
    }

    pub fn want_keyboard(&mut self) {
        if !self.has_hung_up() {
            self.keyboard = Keyboard::Wanted;
            self.resume();
        }
    }

    /// Takes the keyboard if the run wants it and the shell has not.
    pub fn resume(&mut self) {
        if !self.user.is_in_foreground() {
            self.user.give_back();
        } else if self.wants_keyboard() {
            self.to_run.extend(self.user.take());
            self.resize();
        }
    }

    /// Shows all of the run's output, and leaves the terminal as it was found.
    pub fn suspend(&mut self) {
        // What a pty holds, however fast a run that is still going refills it.
        for _ in 0..4 {
            while !self.to_screen.is_empty() {
                ready_by(&self.user, PollFlags::OUT, None);
                write_some(&self.user, &mut self.to_screen);
            }
            self.read_output();
        }
        self.user.give_back();
    }

    pub fn resize(&self) {
        let _ = tcgetwinsize(&self.user).and_then(|size| tcsetwinsize(&self.pty, size));
    }

    fn waits_for_foreground(&self) -> bool {
        self.wants_keyboard() && !self.user.is_taken()
    }

    fn read_keys(&mut self) {
        if self.user.is_taken() {
            read_some(&self.user, &mut self.to_run, 4096);
        } else if self.user.is_in_foreground() && self.user.edits_lines() {
            self.want_keyboard();
        } else if self.keyboard == Keyboard::Watched {
            self.keyboard = Keyboard::Unwanted;
        }
    }

    fn read_output(&mut self) {
        while self.to_screen.len() < BUFFER / 2
            && read_some(&self.pty, &mut self.to_screen, BUFFER / 2)
        {}
        // The pty has put a return before each newline already.
        if !self.to_screen.is_empty() && self.user.adds_returns() {
            let output = std::mem::take(&mut self.to_screen);
            let is_kept = |&(index, _): &(usize, &u8)| !output[index..].starts_with(b"\r\n");
            self.to_screen.extend(
                output
                    .iter()
                    .enumerate()
                    .filter(is_kept)
                    .map(|(_, byte)| byte),
            );
        }
    }
}

/// Whether anything came.
fn read_some(from: impl AsFd, buffer: &mut Vec<u8>, room: usize) -> bool {
    buffer.reserve(room);
    matches!(
        rustix::io::read(from, rustix::buffer::spare_capacity(buffer)),
        Ok(1..)
    )
}

/// What a terminal that has gone cannot take is dropped.
fn write_some(to: impl AsFd, buffer: &mut Vec<u8>) {
    if buffer.is_empty() {
        return;
    }
    match rustix::io::write(to, buffer) {
        Ok(written) => drop(buffer.drain(..written)),
        Err(Errno::AGAIN | Errno::INTR) => {}
        Err(_) => buffer.clear(),
    }
}
