//! The run as a job of the user's shell: its signals, its stops, and leaving that shell.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{EventLoop, Interrupt};
use crate::common::error::Result;
use crate::common::sync::lock;
use crate::init::{Init, Order};
use crate::policy::OnHangup;
use crate::supervisor::terminal::Relay;
use crate::sys::signal::{Mask, Received};

/// A signal for the whole job comes twice: directly, and by way of the starter within this time.
const ECHO_TIME: Duration = Duration::from_millis(500);

/// A signal that may arrive a second time.
pub struct RecentSignal {
    signal: Signal,
    by_way_of_starter: bool,
    time: Instant,
}

impl EventLoop<'_> {
    /// Takes the events of the detacher's interests.
    pub(super) fn serve_clients(&mut self, events: [bool; 3]) -> Result<()> {
        let Some(relay) = &mut self.run.relay else {
            return Ok(());
        };
        if self.detacher.serve(events, self.session, relay)? {
            lock(&self.session.questions).give_more_time();
            // The kernel sends none if the size is the same.
            forward(&self.run.init, Signal::WINCH, true);
        }
        if relay.wants_to_detach {
            self.detacher.detach(self.session, relay)?;
        }
        self.detacher.save_output(self.session, relay);
        Ok(())
    }

    /// Detaches, if the run is to outlive a terminal that has closed.
    pub(super) fn survives_hangup(&mut self) -> bool {
        let is_wanted =
            self.session.policy.on_hangup == OnHangup::Detach || self.detacher.has_left_its_job();
        let relay = self
            .run
            .relay
            .as_mut()
            .filter(|_| is_wanted && self.detacher.can_detach());
        relay
            .map(|relay| relay.wants_to_detach = !relay.is_detached())
            .is_some()
    }

    fn is_echo(&mut self, received: &Received) -> bool {
        let Some(starter) = self
            .starter
            .filter(|_| !received.from_kernel || received.signal == Signal::HUP)
        else {
            return false;
        };
        let (signal, by_way_of_starter) = (received.signal, received.sender == Some(starter));
        self.heard.retain(|it| it.time.elapsed() < ECHO_TIME);
        let first = self
            .heard
            .iter()
            .position(|it| it.signal == signal && it.by_way_of_starter != by_way_of_starter);
        match first {
            Some(first) => drop(self.heard.remove(first)),
            None => self.heard.push(RecentSignal {
                signal,
                by_way_of_starter,
                time: Instant::now(),
            }),
        }
        first.is_some()
    }

    pub(super) fn on_signal(&mut self, received: &Received) {
        if self.is_echo(received) || received.signal == Signal::HUP && self.survives_hangup() {
            return;
        } else if received.signal == Signal::INT {
            self.ending.interrupt = Some(Interrupt::Signalled);
        }
        match (received.signal, &mut self.run.relay) {
            (Signal::WINCH, Some(relay)) => relay.resize(),
            (Signal::CONT, relay) => {
                relay.as_mut().map(Relay::resume);
                forward(&self.run.init, Signal::CONT, true);
            }
            (Signal::TSTP, _) => {
                self.is_stopping = true;
                forward(&self.run.init, Signal::TSTP, true);
            }
            (signal @ (Signal::HUP | Signal::INT | Signal::QUIT | Signal::TERM), _) => {
                self.interrupt(signal, received.from_kernel)
            }
            (signal, _) => forward(&self.run.init, signal, received.from_kernel),
        }
    }

    pub(super) fn interrupt(&self, signal: Signal, whole_group: bool) {
        forward(&self.run.init, signal, whole_group);
        self.session.refuse_where(|_| true, "a signal");
    }

    /// The shell learns that a job has stopped from safebox stopping too.
    pub(super) fn on_stop(&mut self, signal: Option<Signal>) {
        let was_told = std::mem::take(&mut self.is_stopping);
        match (&mut self.run.relay, signal) {
            (Some(relay), Some(Signal::TTIN | Signal::TTOU)) => {
                relay.want_keyboard();
                self.run.init.order(&Order::Foreground);
            }
            // No shell is there to continue it.
            _ if self.detacher.has_left_its_job() => {}
            (Some(relay), _) => {
                // In raw mode Ctrl-Z reached the pty alone, and not the rest of the job.
                let whole_job = relay.has_keyboard() && !was_told && signal == Some(Signal::TSTP);
                relay.suspend();
                self.session
                    .stop_without_box(|| stop_until_continued(whole_job));
                relay.resume();
            }
            (None, _) if was_told => self
                .session
                .stop_without_box(|| stop_until_continued(false)),
            (None, _) => return,
        }
        forward(&self.run.init, Signal::CONT, true);
    }
}

fn forward(init: &Init, signal: Signal, whole_group: bool) {
    init.order(&Order::Signal {
        number: signal.as_raw(),
        whole_group,
    });
}

/// Returns at once where there is no job control, as the command itself would have.
fn stop_until_continued(whole_job: bool) {
    let _ = match whole_job {
        true => rustix::process::kill_current_process_group(Signal::TSTP),
        false => rustix::process::kill_process(rustix::process::getpid(), Signal::TSTP),
    };
    Mask::of(&[Signal::TSTP]).unblock().restore();
}
