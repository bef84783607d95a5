//! The supervisor's main thread while the command runs.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::process::Signal;

use super::calls;
use super::room::Room;
use super::session::Session;
use super::start::Init;
use super::terminal::Relay;
use crate::error::{Error, Result};
use crate::init::{Order, Report, Vanishing};
use crate::sys::signal::{Mask, Received, Signals};
use crate::wait::wait_for_any;

pub struct EventLoop<'a> {
    session: &'a Arc<Session>,
    init: &'a mut Init,
    room: &'a mut Room,
    signals: Signals,
    relay: Option<Relay>,
    /// The seccomp listener, until the first paused call starts a thread for it.
    listener: Option<OwnedFd>,
    calls: Option<JoinHandle<()>>,
    /// Whether safebox itself was told to stop, and waits for the command to.
    is_stopping: bool,
    ending: Ending,
}

#[derive(Default)]
pub struct Ending {
    pub status: u8,
    /// Why the command did not start.
    pub failure: Option<Error>,
    pub timed_out: bool,
    pub vanishing: Vanishing,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        session: &'a Arc<Session>,
        init: &'a mut Init,
        room: &'a mut Room,
        signals: Signals,
        relay: Option<Relay>,
    ) -> Self {
        Self {
            session,
            init,
            room,
            signals,
            relay,
            listener: None,
            calls: None,
            is_stopping: false,
            ending: Ending::default(),
        }
    }

    /// Returns once no process of the run is left.
    pub fn run(mut self) -> Result<Ending> {
        let result = self.serve();
        if let Some(relay) = &mut self.relay {
            relay.suspend();
        }
        result?;
        // A directory may be halfway through being rebuilt.
        self.calls.map(JoinHandle::join);
        Ok(self.ending)
    }

    fn serve(&mut self) -> Result<()> {
        while !self.init.has_reported_end {
            let readable = |fd| Some((fd, PollFlags::IN));
            let [user, pty] = self.relay.as_ref().map_or([None; 2], Relay::interests);
            let listener = self.listener.as_ref().and_then(|fd| readable(fd.as_fd()));
            let interests = [
                user,
                pty,
                listener,
                readable(self.signals.as_fd()),
                readable(self.init.channel.as_fd()),
            ];
            let deadlines = [
                Some(self.room.next_look),
                self.relay.as_ref().and_then(Relay::deadline),
            ];
            let [user, pty, listener, signals, init] =
                wait_for_any(interests, deadlines.into_iter().flatten().min());

            self.pump([user, pty]);
            if let Some(fd) = self.listener.take_if(|_| !listener.is_empty())
                && listener.contains(PollFlags::IN)
            {
                self.calls = Some(calls::serve(fd, self.session)?);
            }
            if let Some(received) = (!signals.is_empty()).then(|| self.signals.take()).flatten() {
                self.on_signal(&received);
            }
            if !init.is_empty() {
                self.on_report()?;
            }
            if Instant::now() >= self.room.next_look {
                self.room.look(&self.session.ui);
            }
        }
        Ok(())
    }

    fn pump(&mut self, events: [PollFlags; 2]) {
        let Some(relay) = &mut self.relay else {
            return;
        };
        let before = (relay.wants_keyboard(), relay.has_hung_up());
        relay.pump(events);
        match (before, (relay.wants_keyboard(), relay.has_hung_up())) {
            ((_, false), (_, true)) => self.forward(Signal::HUP, true),
            ((false, _), (true, _)) => self.init.order(&Order::Foreground),
            _ => {}
        }
    }

    fn on_report(&mut self) -> Result<()> {
        let Some((report, mut descriptors)) = self.init.channel.receive() else {
            let killed = || {
                Error::new("the run's init was killed")
                    .hint("its changes so far are kept: see `safebox status`")
            };
            return Err(self.ending.failure.take().unwrap_or_else(killed));
        };
        match report {
            Report::Listening => self.listener = descriptors.pop(),
            Report::Missing(warning) => self.session.ui.warn_of(&warning),
            Report::Failed(error) => self.ending.failure = Some(error),
            Report::Stopped(signal) => self.on_stop(Signal::from_named_raw(signal)),
            Report::TimedOut => self.ending.timed_out = true,
            Report::Ended { status, vanishing } => {
                (self.ending.status, self.ending.vanishing) = (status, vanishing);
                self.init.has_reported_end = true;
            }
            Report::Ending | Report::Entered | Report::Gate | Report::Ready => {}
        }
        Ok(())
    }

    fn on_signal(&mut self, received: &Received) {
        match (received.signal, &mut self.relay) {
            (Signal::WINCH, Some(relay)) => relay.resize(),
            (Signal::CONT, relay) => {
                relay.as_mut().map(Relay::resume);
                self.forward(Signal::CONT, true);
            }
            (Signal::TSTP, _) => {
                self.is_stopping = true;
                self.forward(Signal::TSTP, true);
            }
            (signal, _) => self.forward(signal, received.from_kernel),
        }
    }

    /// The shell learns that a job has stopped from safebox stopping too.
    fn on_stop(&mut self, signal: Option<Signal>) {
        let was_told = std::mem::take(&mut self.is_stopping);
        match (&mut self.relay, signal) {
            (Some(relay), Some(Signal::TTIN | Signal::TTOU)) => {
                relay.want_keyboard();
                self.init.order(&Order::Foreground);
            }
            (Some(relay), _) => {
                // In raw mode Ctrl-Z reached the pty alone, and not the rest of the job.
                let whole_job = relay.has_keyboard() && !was_told && signal == Some(Signal::TSTP);
                relay.suspend();
                stop_until_continued(whole_job);
                relay.resume();
            }
            (None, _) if was_told => stop_until_continued(false),
            (None, _) => return,
        }
        self.forward(Signal::CONT, true);
    }

    fn forward(&self, signal: Signal, whole_group: bool) {
        self.init.order(&Order::Signal {
            number: signal.as_raw(),
            whole_group,
        });
    }
}

/// Returns at once where there is no job control, as the command itself would have.
fn stop_until_continued(whole_job: bool) {
    let _ = match whole_job {
        true => rustix::process::kill_current_process_group(Signal::TSTP),
        false => rustix::process::kill_process(rustix::process::getpid(), Signal::TSTP),
    };
    Mask::of(&[Signal::TSTP]).unblock().restore();
}
