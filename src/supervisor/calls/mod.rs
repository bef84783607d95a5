//! The thread that answers a run's paused system calls. It works from inside the run's view,
//! with the run's ids, so a path that the run names leads nowhere that the run could not go.

mod caller;
mod links;
mod listening;
mod programs;
mod rename;

use std::ffi::c_long;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use self::caller::Caller;
use super::session::Session;
use crate::common::error::{Context, Result};
use crate::common::wait::wait_for_any;
use crate::isolation::privileges;
use crate::isolation::seccomp::{LINK, RENAMES};
use crate::policy::{Policy, Questions};
use crate::sys;
use crate::sys::seccomp::{Listener, Verdict};

/// The one capability that the thread works with.
const READING_MEMORY: CapabilitySet = CapabilitySet::SYS_PTRACE;

/// Work that touches the host's files, which the thread leaves to the main one.
type Errand = Box<dyn FnOnce(&Session) + Send>;

pub struct Calls {
    thread: JoinHandle<()>,
    errands: Receiver<Errand>,
    /// Closed to end the thread.
    leash: PipeWriter,
}

struct Inside {
    session: Arc<Session>,
    errands: SyncSender<Errand>,
    leash: PipeReader,
}

pub fn to_pause(policy: &Policy) -> Vec<c_long> {
    let mut calls = [RENAMES, &[LINK.number]].concat();
    if !policy.exec.deny.is_empty() || !policy.exec.ask.is_empty() {
        calls.extend([libc::SYS_execve, libc::SYS_execveat]);
    }
    if policy.questions != Questions::Off {
        calls.push(libc::SYS_listen);
    }
    calls
}

impl Calls {
    /// If the thread fails, the listener closes, and paused calls fail.
    pub fn serve(listener: OwnedFd, session: &Arc<Session>) -> Result<Self> {
        let namespace = session.mount_namespace()?;
        let (sender, errands) = sync_channel(64);
        let (held_end, leash) = io::pipe().context("cannot make a pipe")?;
        let inside = Inside {
            leash: held_end,
            session: session.clone(),
            errands: sender,
        };
        let work = move || match inside
            .enter(namespace, &listener)
            .context("cannot answer the run's paused calls")
        {
            Ok(proc) => inside.answer_all(&Arc::new(Listener::new(listener)), &proc),
            Err(error) => inside.session.reporter.warn_of(&error),
        };
        let thread = std::thread::Builder::new()
            .spawn(work)
            .context("cannot start a thread")?;
        Ok(Self {
            thread,
            errands,
            leash,
        })
    }

    pub fn run_errands(&self, session: &Session) {
        self.errands
            .try_iter()
            .take(64)
            .for_each(|errand| errand(session));
    }

    /// Waits for the thread, which may be rebuilding a directory.
    pub fn finish(self, session: &Session) {
        drop(self.leash);
        self.errands.iter().for_each(|errand| errand(session));
        let _ = self.thread.join();
    }
}

impl Inside {
    /// Returns the host's `/proc`.
    fn enter(&self, namespace: Arc<OwnedFd>, listener: &OwnedFd) -> io::Result<OwnedFd> {
        let proc = rustix::fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        sys::process::separate_thread(UnshareFlags::empty())?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        drop(namespace);
        privileges::keep(READING_MEMORY, CapabilitySet::DAC_OVERRIDE)?;
        sys::process::keep_in_this_thread(&[
            proc.as_fd(),
            listener.as_fd(),
            self.leash.as_fd(),
            self.session.alarm.as_fd(),
        ])?;
        Ok(proc)
    }

    fn answer_all(&self, listener: &Arc<Listener>, proc: &OwnedFd) {
        let interests = [listener.as_fd(), self.leash.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
        while let [calls, leash] = wait_for_any(interests, None)
            && !(calls | leash).contains(PollFlags::HUP)
        {
            let Some(call) = calls
                .contains(PollFlags::IN)
                .then(|| listener.receive())
                .flatten()
            else {
                continue;
            };
            let caller = Caller {
                call,
                listener,
                proc,
            };
            let verdict = match call.number {
                libc::SYS_execve | libc::SYS_execveat => programs::judge(&caller, self),
                libc::SYS_listen => {
                    listening::offer(&caller, self);
                    Some(Verdict::Continue)
                }
                number if number == LINK.number => {
                    links::refuse_gits(&caller).or(Some(Verdict::Continue))
                }
                _ => rename::assist(&caller, !self.session.abi.allows_moves())
                    .or(Some(Verdict::Continue)),
            };
            if let Some(verdict) = verdict {
                listener.answer(&call, verdict);
            }
        }
    }

    fn on_the_host(&self, errand: impl FnOnce(&Session) + Send + 'static) {
        let _ = self.errands.send(Box::new(errand));
        self.session.wake();
    }
}
