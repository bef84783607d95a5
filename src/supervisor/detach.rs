//! Leaving the user's terminal, and taking another.
//!
//! The supervisor keeps the run's pty throughout. `safebox attach` only lends it a terminal and
//! waits, so nothing that happens to that process can harm the run.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::SocketFlags;

use super::session::Session;
use super::terminal::{Relay, UserTerminal};
use crate::common::channel::Channel;
use crate::common::error::{Context, OrLog, Result};
use crate::common::sync::lock;
use crate::detached::{KeptRun, OutputFile, Released, Told, Visit};
use crate::sys;

/// The channel to the process that the user's shell waits for.
pub type Client = Channel<Told, Visit>;

pub struct Detacher {
    /// The process that started the run, until the run detaches; then any `attach`.
    client: Option<Client>,
    /// An `attach` that has connected, and not yet sent its terminal.
    arriving: Option<Client>,
    /// There from the first time that the run detaches.
    away: Option<DetachedIo>,
}

struct DetachedIo {
    listener: OwnedFd,
    messages: File,
    /// How many bytes of `messages` a terminal has shown.
    shown: u64,
    /// `None` once it cannot be written; the run's end then tries again.
    output: Option<OutputFile>,
}

impl Detacher {
    /// A run without a `starter` cannot detach.
    pub fn new(starter: Option<Client>) -> Self {
        Self {
            client: starter,
            arriving: None,
            away: None,
        }
    }

    pub fn can_detach(&self) -> bool {
        self.client.is_some() || self.has_left_its_job()
    }

    /// Whether no shell can stop or continue the run any more.
    pub fn has_left_its_job(&self) -> bool {
        self.away.is_some()
    }

    pub fn interests(&self) -> [Option<BorrowedFd<'_>>; 3] {
        let listener = self.away.as_ref().map(|away| away.listener.as_fd());
        [
            self.client.as_ref().map(AsFd::as_fd),
            self.arriving.as_ref().map(AsFd::as_fd),
            listener,
        ]
    }

    /// Takes the events of `interests`. True if the run has a new terminal.
    pub fn serve(
        &mut self,
        [client, arriving, listener]: [bool; 3],
        session: &Session,
        relay: &mut Relay,
    ) -> Result<bool> {
        match self
            .client
            .as_ref()
            .filter(|_| client)
            .map(Channel::receive)
        {
            Some(Ok(Some(Visit::Resized))) => relay.resize(),
            Some(_) => self.detach(session, relay)?,
            None => {}
        }
        let mut is_attached = false;
        if let Some(client) = self.arriving.take_if(|_| arriving)
            && let Ok(Some(Visit::Attach(terminal))) = client.receive()
        {
            self.leave(session, relay, true)?;
            is_attached = self
                .attach(terminal, relay)
                .or_log("cannot attach")
                .is_some();
            self.client = is_attached.then_some(client);
            self.client
                .iter()
                .for_each(|client| client.offer(&Told::Attached));
        }
        if let Some(away) = self.away.as_ref().filter(|_| listener) {
            let accepted = rustix::net::accept_with(&away.listener, SocketFlags::CLOEXEC);
            self.arriving = accepted
                .or_log("cannot accept an `attach`")
                .map(Channel::from);
        }
        Ok(is_attached)
    }

    /// Adds what the run has printed since the last call, if it has ever detached.
    pub fn save_output(&mut self, session: &Session, relay: &mut Relay) {
        let Some(DetachedIo { output, .. }) = &mut self.away else {
            return;
        };
        let new = relay.take_new_output();
        *output = output.take().and_then(|mut file| {
            if file.size != relay.size() || !file.has_room_for(&new) {
                return session.keep_output(relay);
            }
            file.append(&new).or_log("the run's output is not kept")?;
            Some(file)
        });
    }

    pub fn detach(&mut self, session: &Session, relay: &mut Relay) -> Result<()> {
        self.leave(session, relay, false)
    }

    fn leave(&mut self, session: &Session, relay: &mut Relay, is_taken_over: bool) -> Result<()> {
        const FAILURE: &str = "cannot detach the run";
        let null = File::options()
            .read(true)
            .write(true)
            .open("/dev/null")
            .context(FAILURE)?;
        let away = match &mut self.away {
            Some(away) => away,
            never => {
                let kept = session.keep_results()?;
                let (listener, messages) = (
                    kept.listen().context(FAILURE)?,
                    kept.messages().context(FAILURE)?,
                );
                never.insert(DetachedIo {
                    listener,
                    messages,
                    shown: 0,
                    output: session.keep_output(relay),
                })
            }
        };
        relay.leave(UserTerminal::of(null.try_clone().context(FAILURE)?.into()));
        sys::replace_streams([true, true, false], &null).context(FAILURE)?;
        sys::replace_streams([false, false, true], &away.messages).context(FAILURE)?;
        // Both fail harmlessly after the first time.
        let _ = rustix::process::set_parent_process_death_signal(None);
        let _ = rustix::process::setsid();
        if let Some(client) = self.client.take() {
            let run = session.run_id.clone();
            client.offer(&Told::Released(Released { run, is_taken_over }));
        }
        Ok(())
    }

    fn attach(&mut self, terminal: OwnedFd, relay: &mut Relay) -> io::Result<()> {
        let mut unseen = String::new();
        if let Some(away) = &mut self.away {
            away.messages.seek(SeekFrom::Start(away.shown))?;
            away.shown += away.messages.read_to_string(&mut unseen)? as u64;
        }
        let user = UserTerminal::lent(terminal.as_fd()).ok_or(rustix::io::Errno::NOTTY)?;
        sys::replace_streams([false, false, true], &terminal)?;
        relay.arrive(user, &unseen);
        Ok(())
    }

    /// A client must stay connected until this process has sent its last message.
    pub fn finish(self) {
        std::mem::forget(self.client);
    }
}

impl Session {
    /// The request can come before or after the end.
    pub fn keep_results(&self) -> Result<KeptRun> {
        let mut results = lock(&self.results);
        let mut kept = match results.kept.take() {
            Some(kept) => kept,
            None => KeptRun::create(
                &self.dirs,
                &self.run_id,
                &self.policy.project,
                &self.box_name,
                self.copy_of.as_ref(),
            )?,
        };
        kept.record.status = results.status;
        let kept = results.kept.insert(kept);
        kept.save().map(|()| kept.clone())
    }

    /// `wait` must not take an older, detached run for the box's latest, nor miss a run that is in
    /// a copy of the box. Other runs are spared the record.
    pub fn keep_results_if_needed(&self) {
        let is_followed = |run: &KeptRun| {
            run.record.is_of(&self.policy.project, &self.box_name) && run.is_detached()
        };
        if self.copy_of.is_some() || KeptRun::all(&self.dirs).iter().any(is_followed) {
            self.keep_results()
                .or_log("`wait` will not know of this run");
        }
    }

    /// Only that of a detached run, which may have had no terminal to show it.
    pub fn keep_output(&self, relay: &mut Relay) -> Option<OutputFile> {
        let (mut results, size) = (lock(&self.results), relay.size());
        let kept = results.kept.as_mut().filter(|it| it.is_detached())?;
        relay.take_new_output();
        (kept.keep_output(relay.output(), size)).or_log("the run's output is not kept")
    }

    pub fn keep_status(&self, status: u8) {
        let mut results = lock(&self.results);
        results.status = Some(status);
        if let Some(kept) = &mut results.kept {
            kept.record.status = Some(status);
            kept.save()
                .unwrap_or_else(|error| self.reporter.warn_of(&error));
        }
    }
}
