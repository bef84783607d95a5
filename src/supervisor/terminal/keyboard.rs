//! The user's terminal: taking its keyboard for the run, and giving it back.

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, QueueSelector, SpecialCodeIndex, Termios, tcflush,
    tcgetattr, tcgetpgrp, tcsetattr,
};

use crate::common::wait::ready_by;
use crate::init::PtySettings;
use crate::sys;

const MOST_LINES_TYPED_AHEAD: usize = 4096;

pub struct UserTerminal {
    fd: OwnedFd,
    /// Other programs of a pipeline write here too, and need their newlines translated.
    is_shared: bool,
    /// The modes to go back to, while the keyboard is taken.
    saved: Option<Termios>,
}

impl UserTerminal {
    /// The terminal among the standard streams, and how to make one like it for the run.
    pub fn find() -> Option<(Self, PtySettings)> {
        let streams = sys::standard_streams();
        let replaces = streams.map(|stream| stream.is_terminal());
        let fd = reopen(streams.into_iter().find(IsTerminal::is_terminal)?)?;
        let is_shared = sys::is_piped(streams[1]);
        let settings = PtySettings {
            replaces,
            // In a pipeline the keyboard may be a pager's, so it is taken only on demand.
            starts_in_foreground: replaces[0] && !is_shared,
        };
        Some((
            Self {
                fd,
                is_shared,
                saved: None,
            },
            settings,
        ))
    }

    /// The terminal of a `safebox attach`.
    pub fn lent(terminal: BorrowedFd<'_>) -> Option<Self> {
        reopen(terminal)
            .filter(IsTerminal::is_terminal)
            .map(Self::of)
    }

    /// A terminal that no pipeline shares, or /dev/null for none.
    pub fn of(fd: OwnedFd) -> Self {
        Self {
            fd,
            is_shared: false,
            saved: None,
        }
    }

    /// Whether the run's output can reach it by way of another program.
    pub fn is_bypassed(&self) -> bool {
        self.is_shared || sys::is_piped(std::io::stderr())
    }

    pub fn is_taken(&self) -> bool {
        self.saved.is_some()
    }

    /// A terminal that does not control this process has no background.
    pub fn is_in_foreground(&self) -> bool {
        tcgetpgrp(&self.fd).map_or(true, |group| group == rustix::process::getpgrp())
    }

    /// Whether no program is reading single keys from it.
    pub fn edits_lines(&self) -> bool {
        tcgetattr(&self.fd).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
    }

    /// Whether it turns a newline into a carriage return and a newline.
    pub fn adds_returns(&self) -> bool {
        let translating = OutputModes::OPOST | OutputModes::ONLCR;
        (self.is_shared || !self.is_taken())
            && tcgetattr(&self.fd).is_ok_and(|modes| modes.output_modes.contains(translating))
    }

    /// Switches to raw mode, and returns what had been typed ahead.
    pub fn take(&mut self) -> Vec<u8> {
        let Some(modes) = self.saved.clone().or_else(|| tcgetattr(&self.fd).ok()) else {
            return Vec::new();
        };
        let typed = self.finished_lines(modes.special_codes[SpecialCodeIndex::VEOF]);
        let mut raw = modes.clone();
        raw.make_raw();
        if self.is_shared {
            raw.output_modes = modes.output_modes;
        }
        if tcsetattr(&self.fd, OptionalActions::Now, &raw).is_ok() {
            self.saved = Some(modes);
        }
        typed
    }

    /// Unread input is dropped: it may be the terminal's reply to something that the run printed,
    /// which the user's shell would take for typing.
    pub fn give_back(&mut self) {
        if let Some(modes) = self.saved.take().filter(|_| self.is_in_foreground()) {
            let _ = tcsetattr(&self.fd, OptionalActions::Flush, &modes);
        }
    }

    /// The same without waiting for output to drain, which it may never do.
    pub fn give_back_at_once(&mut self) {
        if let Some(modes) = self.saved.take().filter(|_| self.is_in_foreground()) {
            let _ = tcflush(&self.fd, QueueSelector::IFlush);
            let _ = tcsetattr(&self.fd, OptionalActions::Now, &modes);
        }
    }

    /// Raw mode would turn each Ctrl-D among these into a zero byte.
    fn finished_lines(&self, end_of_file: u8) -> Vec<u8> {
        let (mut typed, mut line) = (Vec::new(), [0; 4096]);
        for _ in 0..MOST_LINES_TYPED_AHEAD {
            let is_waiting =
                ready_by(&self.fd, PollFlags::IN, Some(Instant::now())) == PollFlags::IN;
            let Some(Ok(length)) =
                (is_waiting && self.edits_lines()).then(|| rustix::io::read(&self.fd, &mut line))
            else {
                break;
            };
            typed.extend(&line[..length]);
            if !line[..length].ends_with(b"\n") {
                typed.push(end_of_file);
            }
        }
        typed
    }
}

impl AsFd for UserTerminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for UserTerminal {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// A description of safebox's own, which can be non-blocking without the shell's being so.
/// After `su` the terminal may be another user's, and then the shared one has to do.
fn reopen(stream: BorrowedFd<'_>) -> Option<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = |path: &str| rustix::fs::open(path, flags, Mode::empty()).ok();
    open(&sys::link_to(stream))
        .or_else(|| tcgetpgrp(stream).ok().and_then(|_| open("/dev/tty")))
        .or_else(|| stream.try_clone_to_owned().ok())
}
