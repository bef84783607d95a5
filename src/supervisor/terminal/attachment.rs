//! Changing the terminal at the user's end of the relay.

use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::history::{History, render};
use super::keyboard::UserTerminal;
use super::keys::DetachKey;
use super::{Keyboard, Relay, write_some};
use crate::common::wait::ready_by;

/// The terminal may be behind a connection that has gone silent.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);

impl Relay {
    pub fn allow_detaching(&mut self) {
        (self.detach_key, self.history) = (Some(DetachKey::default()), Some(History::default()));
    }

    pub fn is_detached(&self) -> bool {
        self.keyboard == Keyboard::Detached
    }

    /// Leaves the terminal as a shell expects it, and goes on with `nobody` in its place.
    pub fn leave(&mut self, nobody: UserTerminal) {
        self.close_prompt();
        if self.user.is_taken() {
            self.to_screen
                .extend(self.screen.reset().bytes().chain(*b"\x1b[m\r\n"));
        }
        let deadline = Instant::now() + FAREWELL_TIMEOUT;
        while !self.to_screen.is_empty()
            && Instant::now() < deadline
            && !ready_by(&self.user, PollFlags::OUT, Some(deadline)).is_empty()
        {
            write_some(&self.user, &mut self.to_screen);
        }
        self.to_screen.clear();
        self.user.give_back_at_once();
        (self.user, self.keyboard, self.wants_to_detach) = (nobody, Keyboard::Detached, false);
    }

    /// Draws safebox's `messages` and the run's screen on a new terminal, and hands it the keys.
    pub fn arrive(&mut self, user: UserTerminal, messages: &str) {
        self.to_screen = messages.replace('\n', "\r\n").into();
        if let Some(history) = &mut self.history
            && (history.is_whole() || !self.screen.is_alternate())
        {
            self.to_screen
                .extend(render(history.bytes(), self.screen.sides()).bytes());
        }
        (self.user, self.keyboard) = (user, Keyboard::Wanted);
        self.resume();
        self.to_screen.extend(self.screen.restore());
    }

    pub fn output(&mut self) -> &[u8] {
        self.history.as_mut().map_or(&[], History::bytes)
    }

    /// What has come since the last call.
    pub fn take_new_output(&mut self) -> Vec<u8> {
        self.history.as_mut().map_or(Vec::new(), History::take_new)
    }

    /// Rows and columns.
    pub fn size(&self) -> (u16, u16) {
        let (rows, columns) = self.screen.sides();
        (rows.get(), columns.get())
    }
}
