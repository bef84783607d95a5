//! The supervisor's main thread while the command runs. It waits for nothing but events.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::process::Signal;

use super::calls::Calls;
use super::session::Session;
use super::siblings::{self, Shared};
use super::start::Started;
use super::terminal::{Choice, Relay};
use super::{follow, requests};
use crate::common::error::{Context, Error, Result};
use crate::common::exit;
use crate::common::sync::lock;
use crate::common::wait::wait_for_any;
use crate::init::{Init, Order, Report, Vanishing};
use crate::questions::Question;
use crate::sys::signal::{Mask, Received};
use crate::{control, net};

const NOTED_AFTER: std::time::Duration = std::time::Duration::from_millis(500);

pub struct EventLoop<'a> {
    session: &'a Arc<Session>,
    run: &'a mut Started,
    /// The seccomp listener, until the first paused call starts a thread for it.
    listener: Option<OwnedFd>,
    calls: Option<Calls>,
    follows_from: Option<Instant>,
    /// When the run has lasted long enough to be worth noting.
    settles_at: Option<Instant>,
    /// The last question that was answered on the terminal, and the last that was announced.
    answered: u64,
    announced: u64,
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
    pub fn new(session: &'a Arc<Session>, run: &'a mut Started) -> Self {
        Self {
            session,
            run,
            listener: None,
            calls: None,
            follows_from: Some(Instant::now() + follow::DELAY),
            settles_at: Some(Instant::now() + NOTED_AFTER),
            answered: 0,
            announced: 0,
            is_stopping: false,
            ending: Ending {
                status: exit::FAILED,
                ..Ending::default()
            },
        }
    }

    /// Returns once no process of the run is left.
    pub fn run(mut self) -> Result<Ending> {
        let result = self.serve();
        self.session.refuse_all("the end of the run");
        self.run.init.end();
        self.session.siblings.end();
        if let Some(relay) = self.run.relay.take() {
            relay.finish(self.ending.status >= exit::TIMED_OUT);
        }
        if let Some(calls) = self.calls {
            calls.finish(self.session);
        }
        result.map(|()| self.ending)
    }

    fn serve(&mut self) -> Result<()> {
        while !self.run.init.has_reported_end {
            let next_expiry = self.present_questions();
            let Started {
                init,
                relay,
                room,
                signals,
                control,
                activity_fd,
                sudo,
                engine,
                ..
            } = &*self.run;
            let readable = |fd| Some((fd, PollFlags::IN));
            let [user, pty] = relay.as_ref().map_or([None; 2], Relay::interests);
            let interests = [
                user,
                pty,
                self.listener.as_ref().and_then(|fd| readable(fd.as_fd())),
                activity_fd.as_ref().and_then(|fd| readable(fd.as_fd())),
                self.calls
                    .as_ref()
                    .and_then(|calls| readable(calls.as_fd())),
                sudo.as_ref().and_then(|fd| readable(fd.as_fd())),
                engine.as_ref().and_then(|fd| readable(fd.as_fd())),
                readable(self.session.alarm.as_fd()),
                readable(control.as_fd()),
                readable(signals.as_fd()),
                readable(init.channel.as_fd()),
            ];
            let deadlines = [
                Some(room.next_look),
                self.follows_from,
                self.settles_at,
                next_expiry,
                relay.as_ref().and_then(Relay::deadline),
            ];
            let [user, pty, listener, others @ ..] =
                wait_for_any(interests, deadlines.into_iter().flatten().min());
            let [
                activity_fd,
                notice,
                sudo,
                engine,
                alarm,
                control,
                signals,
                init,
            ] = others.map(|events| !events.is_empty());

            self.pump([user, pty]);
            if let Some(fd) = self.listener.take_if(|_| !listener.is_empty())
                && listener.contains(PollFlags::IN)
            {
                self.calls = Some(Calls::serve(fd, self.session)?);
            }
            if activity_fd {
                self.run.activity_fd = None;
                lock(&self.session.network)
                    .as_ref()
                    .map(net::Network::start_serving);
            }
            if let Some(calls) = self
                .calls
                .take_if(|calls| notice && !calls.take_notice(self.session))
            {
                calls.finish(self.session);
            }
            if let Some(socket) = self.run.sudo.take_if(|_| sudo) {
                self.start_sibling(siblings::serve_sudo, socket);
            }
            if let Some(socket) = self.run.engine.take_if(|_| engine) {
                self.start_sibling(siblings::serve_engine, socket);
            }
            if alarm {
                self.on_alarm();
            }
            if control {
                self.on_connection();
            }
            if let Some(received) = signals.then(|| self.run.signals.take()).flatten() {
                self.on_signal(&received);
            }
            if init {
                self.on_report()?;
            }
            self.keep_time();
        }
        Ok(())
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        if now >= self.run.room.next_look {
            self.run.room.look(&*self.session.reporter);
        }
        if self.follows_from.take_if(|time| now >= *time).is_some() {
            follow::start(self.session);
        }
        if self.settles_at.take_if(|time| now >= *time).is_some() {
            self.session.in_background(|session| {
                std::thread::sleep(super::owners::FULL_SEARCH_AFTER);
                session.owners.search_all(&session.dirs);
                Ok(())
            });
            self.session.in_background(|session| {
                session
                    .lock_box()
                    .map(|staged| staged.note_risk())
                    .or(Ok(()))
            });
        }
        self.session
            .refuse_where(|question| now >= question.expires, "no answer in time");
    }

    /// Puts the oldest question on the screen, or says where to answer. Returns when one expires.
    fn present_questions(&mut self) -> Option<Instant> {
        let open: Vec<Question> = lock(&self.session.questions).questions().cloned().collect();
        let unanswered = &open[open.partition_point(|question| question.id <= self.answered)..];
        if !self
            .run
            .relay
            .as_mut()
            .is_some_and(|relay| relay.present(unanswered))
        {
            for Question {
                id,
                process,
                subject,
                ..
            } in open.iter().filter(|question| question.id > self.announced)
            {
                let flag = self.session.box_name.flag();
                self.session.reporter.note(format!(
                    "{process} {}; decide with `safebox answer{flag} {id} run` or `no`",
                    subject.wish()
                ));
            }
            self.announced = open
                .last()
                .map_or(self.announced, |question| question.id.max(self.announced));
        }
        open.first().map(|question| question.expires)
    }

    fn pump(&mut self, events: [PollFlags; 2]) {
        let Some(relay) = &mut self.run.relay else {
            return;
        };
        let before = (relay.wants_keyboard(), relay.has_hung_up());
        let chosen = relay.pump(events);
        match (before, (relay.wants_keyboard(), relay.has_hung_up())) {
            ((_, false), (_, true)) => self.interrupt(Signal::HUP, true),
            ((false, _), (true, _)) => self.run.init.order(&Order::Foreground),
            _ => {}
        }
        match chosen {
            Some((question, Choice::Decide(decision))) => {
                self.answered = question.id;
                self.session.in_background(move |session| {
                    session.decide(&question, decision, "the terminal")
                });
            }
            Some((_, Choice::NoToAll)) => self.session.refuse_all("the terminal"),
            None => {}
        }
    }

    fn start_sibling(&self, serve: fn(&Session, &Shared, OwnedFd) -> Result<()>, socket: OwnedFd) {
        let shared = self.run.shared.clone();
        (self.session).in_background(move |session| serve(session, &shared, socket));
    }

    fn on_alarm(&self) {
        let _ = rustix::io::read(&self.session.alarm, &mut [0; 8]);
        if self.session.is_told_to_end.swap(false, Ordering::Relaxed) {
            self.run.init.order(&Order::End);
            self.session.refuse_all("safebox kill");
        }
    }

    fn on_connection(&self) {
        let accepted = self.run.control.accept();
        self.session.in_background(|session| {
            let (connection, _) = accepted.context("cannot take a request")?;
            control::serve(&connection, |request| requests::handle(session, request));
            Ok(())
        });
    }

    fn on_report(&mut self) -> Result<()> {
        let Some(report) = self.run.init.receive()? else {
            let killed = || {
                Error::new("the run's init was killed")
                    .hint("its changes so far are kept: see `safebox status`")
            };
            return Err(self.ending.failure.take().unwrap_or_else(killed));
        };
        // A process that waits at the gate cannot die until it has its answer.
        if matches!(report, Report::TimedOut | Report::Ending) {
            self.session.refuse_all("the end of the run");
        }
        match report {
            Report::Listening(listener) => self.listener = Some(listener),
            Report::Missing(warning) => self.session.reporter.warn_of(&warning),
            Report::Failed(error) => self.ending.failure = Some(error),
            Report::Stopped(signal) => self.on_stop(Signal::from_named_raw(signal)),
            Report::TimedOut => self.ending.timed_out = true,
            Report::Ended { status, vanishing } => {
                (self.ending.status, self.ending.vanishing) = (status, vanishing);
                self.run.init.has_reported_end = true;
            }
            Report::Ending => {}
            Report::Step(_)
            | Report::Entered(_)
            | Report::Gate(_)
            | Report::Mirror(_)
            | Report::Ready(_) => {
                return Err(report.out_of_turn());
            }
        }
        Ok(())
    }

    fn on_signal(&mut self, received: &Received) {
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

    fn interrupt(&self, signal: Signal, whole_group: bool) {
        forward(&self.run.init, signal, whole_group);
        self.session.refuse_where(|_| true, "a signal");
    }

    /// The shell learns that a job has stopped from safebox stopping too.
    fn on_stop(&mut self, signal: Option<Signal>) {
        let was_told = std::mem::take(&mut self.is_stopping);
        match (&mut self.run.relay, signal) {
            (Some(relay), Some(Signal::TTIN | Signal::TTOU)) => {
                relay.want_keyboard();
                self.run.init.order(&Order::Foreground);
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
