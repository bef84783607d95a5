//! The supervisor's main thread while the command runs. It waits for nothing but events.

mod job;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::process::{Pid, Signal};

use super::calls::Calls;
use super::detach::{Client, Detacher};
use super::session::Session;
use super::siblings::{self, Shared};
use super::start::Started;
use super::terminal::{Choice, Relay};
use super::{follow, requests, steps};
use crate::common::error::{Context, Error, Result};
use crate::common::exit;
use crate::common::sync::lock;
use crate::common::wait::wait_for_any;
use crate::init::{Order, Report};
use crate::questions::Question;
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
    detacher: Detacher,
    /// The process that the shell waits for, if that is not this one.
    starter: Option<Pid>,
    heard: Vec<job::RecentSignal>,
    ending: Ending,
}

#[derive(Default)]
pub struct Ending {
    pub status: u8,
    /// Why the command did not start.
    pub failure: Option<Error>,
    pub timed_out: bool,
    pub wrote_to_scratch: bool,
    pub interrupt: Option<Interrupt>,
}

/// How the user's Ctrl-C reached the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interrupt {
    /// As a key, so that the rest of the user's job knows nothing of it.
    Typed,
    Signalled,
}

impl<'a> EventLoop<'a> {
    pub fn new(session: &'a Arc<Session>, run: &'a mut Started, starter: Option<Client>) -> Self {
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
            starter: starter.as_ref().and_then(|_| rustix::process::getppid()),
            detacher: Detacher::new(starter),
            heard: Vec::new(),
            ending: Ending {
                status: exit::FAILED,
                ..Ending::default()
            },
        }
    }

    /// Returns once no process of the run is left.
    pub fn run(mut self, detaches_at_once: bool) -> Result<Ending> {
        if let Some(relay) = &mut self.run.relay {
            self.session
                .policy
                .clipboard
                .then(|| relay.allow_clipboard());
            self.detacher.can_detach().then(|| relay.allow_detaching());
            relay.wants_to_detach = detaches_at_once;
        }
        let result = self.serve_clients([false; 3]).and_then(|()| self.serve());
        self.session.abandon_questions("the end of the run");
        self.run.init.end();
        self.session.siblings.end();
        if let Some(mut relay) = self.run.relay.take() {
            relay.finish(self.ending.status >= exit::TIMED_OUT);
            note_clipboard(&mut relay, self.session);
            self.session.keep_output(&mut relay);
            if relay.was_interrupted {
                self.ending.interrupt = Some(Interrupt::Typed);
            }
        }
        if let Some(calls) = self.calls {
            calls.finish(self.session);
        }
        self.detacher.finish();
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
            let [client, arriving, attaching] = self.detacher.interests().map(|fd| readable(fd?));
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
                client,
                arriving,
                attaching,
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
                clients @ ..,
            ] = others.map(|events| !events.is_empty());

            self.pump([user, pty]);
            if let Some(fd) = self.listener.take_if(|_| !listener.is_empty())
                && listener.contains(PollFlags::IN)
            {
                self.calls = Some(match self.run.broker.take() {
                    Some(scope) => Calls::broker(fd, scope, self.session)?,
                    None => Calls::serve(fd, self.session)?,
                });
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
            self.serve_clients(clients)?;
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
            steps::start(self.session, self.run.init.pid);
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
        if self.run.relay.as_ref().is_some_and(Relay::is_detached) {
            lock(&self.session.questions).give_more_time();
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
        note_clipboard(relay, self.session);
        match (before, (relay.wants_keyboard(), relay.has_hung_up())) {
            ((_, false), (_, true)) if self.survives_hangup() => {}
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
        if let Some(shared) = self.run.shared.clone() {
            (self.session).in_background(move |session| serve(session, &shared, socket));
        }
    }

    fn on_alarm(&self) {
        let _ = rustix::io::read(&self.session.alarm, &mut [0; 8]);
        if self.session.is_told_to_end.swap(false, Ordering::Relaxed) {
            self.run.init.order(&Order::End);
            self.session.abandon_questions("safebox kill");
        }
    }

    fn on_connection(&self) {
        let accepted = self.run.control.accept();
        self.session.in_background(|session| {
            let (connection, _) = accepted.context("cannot take a request")?;
            let mut _replying = None;
            control::serve(&connection, |request| {
                _replying = Some(session.replying.read());
                requests::handle(session, request)
            });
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
            self.session.abandon_questions("the end of the run");
        }
        match report {
            Report::Listening(listener) => self.listener = Some(listener),
            Report::Missing(warning) => self.session.reporter.warn_of(&warning),
            Report::Failed(error) => self.ending.failure = Some(error),
            Report::Stopped(signal) => self.on_stop(Signal::from_named_raw(signal)),
            Report::TimedOut => self.ending.timed_out = true,
            Report::Ended {
                status,
                wrote_to_scratch,
            } => {
                (self.ending.status, self.ending.wrote_to_scratch) = (status, wrote_to_scratch);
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
}

fn note_clipboard(relay: &mut Relay, session: &Session) {
    if relay.take_clipboard_refusal() {
        let cure = "allow with --allow-clipboard".into();
        session.note_refusal("use", "the clipboard".into(), cure, "not granted", None);
    }
}
