//! The relay between the user's terminal and the run's pty.

mod attachment;
mod clipboard;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod keyboard;
mod keys;
mod modes;
mod prompt;
mod screen;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

pub use history::render;
pub use keyboard::UserTerminal;
pub use prompt::Choice;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::termios::{
    LocalModes, SpecialCodeIndex, Winsize, tcgetattr, tcgetwinsize, tcsetwinsize,
};

use self::clipboard::ClipboardFilter;
use self::history::History;
use self::keys::DetachKey;
use self::prompt::Prompt;
use self::screen::Screen;
use crate::common::wait::ready_by;
use crate::init::PtySettings;
use crate::questions::Question;

const UNKNOWN_SIZE: Winsize = Winsize {
    ws_row: 0,
    ws_col: 0,
    ws_xpixel: 0,
    ws_ypixel: 0,
};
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
    Detached,
}

pub struct Relay {
    user: UserTerminal,
    pty: OwnedFd,
    keyboard: Keyboard,
    to_screen: Vec<u8>,
    to_run: Vec<u8>,
    screen: Screen,
    /// While there is one, the run gets no keys, and its output waits in the pty.
    prompt: Option<Prompt>,
    /// `None` if the clipboard is granted.
    clipboard: Option<ClipboardFilter>,
    /// This field and the next are set if the run can detach.
    detach_key: Option<DetachKey>,
    history: Option<History>,
    /// Whether the user has pressed the keys for it.
    pub wants_to_detach: bool,
    /// Whether the user has typed a Ctrl-C that the run's pty turned into a signal.
    pub was_interrupted: bool,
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
        let screen = Screen::new(tcgetwinsize(&pty).unwrap_or(UNKNOWN_SIZE));
        let mut relay = Self {
            user,
            pty,
            keyboard,
            to_screen,
            to_run: Vec::new(),
            screen,
            prompt: None,
            clipboard: Some(ClipboardFilter::default()),
            detach_key: None,
            history: None,
            wants_to_detach: false,
            was_interrupted: false,
        };
        relay.resume();
        relay
    }

    /// What to wait for on the user's terminal and on the pty.
    pub fn interests(&self) -> [Option<(BorrowedFd<'_>, PollFlags)>; 2] {
        let when = |condition, flags| if condition { flags } else { PollFlags::empty() };
        let reads_keys = self.user.is_taken() || self.keyboard == Keyboard::Watched;
        let user = when(
            reads_keys && (self.to_run.is_empty() || self.prompt.is_some()),
            PollFlags::IN,
        ) | when(!self.to_screen.is_empty(), PollFlags::OUT);
        let pty = when(
            self.to_screen.is_empty() && self.prompt.is_none(),
            PollFlags::IN,
        ) | when(!self.to_run.is_empty(), PollFlags::OUT);
        [
            self.has_user().then(|| (self.user.as_fd(), user)),
            (!pty.is_empty()).then(|| (self.pty.as_fd(), pty)),
        ]
    }

    pub fn deadline(&self) -> Option<Instant> {
        let check = self
            .waits_for_foreground()
            .then(|| Instant::now() + FOREGROUND_CHECK);
        check.or(self.detach_key.as_ref().and_then(|key| key.deadline))
    }

    /// Moves what can be moved, given the events on the user's terminal and on the pty. Returns
    /// the answer to the question on the screen, if one was typed.
    pub fn pump(&mut self, [user, pty]: [PollFlags; 2]) -> Option<(Question, Choice)> {
        let mut chosen = None;
        if self.waits_for_foreground() {
            self.resume();
        }
        if user.intersects(PollFlags::HUP | PollFlags::ERR) {
            self.keyboard = Keyboard::HungUp;
        } else if user.contains(PollFlags::IN) && self.prompt.is_some() {
            chosen = self.read_answer();
        } else if user.contains(PollFlags::IN) {
            self.read_keys();
        }
        if let Some(key) = &mut self.detach_key
            && key.deadline.is_some_and(|it| it <= Instant::now())
        {
            key.release(&mut self.to_run);
        }
        if pty.contains(PollFlags::IN) {
            self.read_output();
        }
        write_some(&self.user, &mut self.to_screen);
        write_some(&self.pty, &mut self.to_run);
        chosen
    }

    /// Shows the first of `questions`, or the run's screen again. False if they cannot be shown:
    /// through a pipeline, the run could draw over them.
    pub fn present(&mut self, questions: &[Question]) -> bool {
        let can_show =
            || self.has_user() && !self.user.is_bypassed() && self.user.is_in_foreground();
        let Some((question, others)) = questions.split_first().filter(|_| can_show()) else {
            self.close_prompt();
            return questions.is_empty();
        };
        if self.prompt.is_none() {
            self.read_output();
            self.to_run.extend(self.user.take());
            self.to_screen.extend(self.screen.cover().bytes());
        }
        let prompt = match &mut self.prompt {
            Some(prompt) if prompt.question.id == question.id => prompt,
            stale => stale.insert(Prompt::new(question.clone())),
        };
        self.to_screen
            .extend(prompt.redraw(self.screen.size(), others.len()).bytes());
        true
    }

    /// With `was_killed`, also undoes the modes that the command had no chance to.
    pub fn finish(&mut self, was_killed: bool) {
        self.close_prompt();
        self.drain();
        if was_killed {
            self.to_screen.extend(self.screen.reset().bytes());
            self.drain();
        }
        self.user.give_back();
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
        if self.has_user() {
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
        self.close_prompt();
        self.drain();
        self.user.give_back();
    }

    pub fn resize(&mut self) {
        if let Ok(size) = tcgetwinsize(&self.user) {
            self.screen.resize(size);
            let _ = tcsetwinsize(&self.pty, size);
        }
    }

    fn drain(&mut self) {
        // More than a pty holds, and no more, since a run that is still going can refill it.
        for _ in 0..4 {
            self.read_output();
            while !self.to_screen.is_empty() {
                ready_by(&self.user, PollFlags::OUT, None);
                write_some(&self.user, &mut self.to_screen);
            }
        }
    }

    fn close_prompt(&mut self) {
        if self.prompt.take().is_some() {
            self.to_screen.extend(self.screen.uncover());
            if !self.wants_keyboard() {
                self.user.give_back();
            }
        }
    }

    fn read_answer(&mut self) -> Option<(Question, Choice)> {
        let (prompt, mut keys) = (self.prompt.as_mut()?, Vec::new());
        read_some(&self.user, &mut keys, 4096);
        if let Some(key) = &mut self.detach_key
            && key.feed(&keys, &mut Vec::new())
        {
            self.wants_to_detach = true;
            return None;
        }
        prompt
            .press(&keys)
            .map(|choice| (prompt.question.clone(), choice))
    }

    fn has_user(&self) -> bool {
        !matches!(self.keyboard, Keyboard::HungUp | Keyboard::Detached)
    }

    fn is_interrupt_among(&self, keys: &[u8]) -> bool {
        tcgetattr(&self.pty).is_ok_and(|modes| {
            modes.local_modes.contains(LocalModes::ISIG)
                && keys.contains(&modes.special_codes[SpecialCodeIndex::VINTR])
        })
    }

    pub fn allow_clipboard(&mut self) {
        self.clipboard = None;
    }

    /// Whether the run has tried to use the clipboard since this was last asked.
    pub fn take_clipboard_refusal(&mut self) -> bool {
        self.clipboard
            .as_mut()
            .is_some_and(|filter| std::mem::take(&mut filter.has_refused))
    }

    fn waits_for_foreground(&self) -> bool {
        self.wants_keyboard() && !self.user.is_taken()
    }

    fn read_keys(&mut self) {
        if self.user.is_taken() {
            let mut keys = Vec::new();
            read_some(&self.user, &mut keys, 4096);
            self.was_interrupted |= self.is_interrupt_among(&keys);
            match &mut self.detach_key {
                Some(key) => self.wants_to_detach |= key.feed(&keys, &mut self.to_run),
                None => self.to_run.extend(keys),
            }
        } else if self.user.is_in_foreground() && self.user.edits_lines() {
            self.want_keyboard();
        } else if self.keyboard == Keyboard::Watched {
            self.keyboard = Keyboard::Unwanted;
        }
    }

    fn read_output(&mut self) {
        let start = self.to_screen.len();
        while self.to_screen.len() < BUFFER / 2
            && read_some(&self.pty, &mut self.to_screen, BUFFER / 2)
        {}
        if let Some(filter) = &mut self.clipboard {
            filter.feed(&self.to_screen.split_off(start), &mut self.to_screen);
        }
        let output = &self.to_screen[start..];
        // A run that never reads its replies must not pile them up.
        let replies = (self.keyboard == Keyboard::Detached && self.to_run.is_empty())
            .then_some(&mut self.to_run);
        self.screen.observe(output, replies);
        self.history
            .iter_mut()
            .for_each(|history| history.push(output));
        // The pty has put a return before each newline already.
        if self.to_screen.len() > start && self.user.adds_returns() {
            let output = self.to_screen.split_off(start);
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

/// Returns whether any bytes were read.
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
