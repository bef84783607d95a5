//! A run's paused system calls: starting the thread that answers them, and acting on its notices.

mod caller;
mod links;
mod listening;
mod messages;
mod programs;
mod rename;
mod thread;

use std::ffi::c_long;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use self::messages::{Assignment, Notice, ProgramRules};
use super::session::Session;
use crate::common::channel::Channel;
use crate::common::error::{Context, Result};
use crate::common::sync::lock;
use crate::common::text::quote;
use crate::isolation::seccomp::{LINK, RENAMES};
use crate::policy::{Policy, Questions};
use crate::questions::{Outcome, Subject};
use crate::sys;
use crate::sys::seccomp::{Listener, Verdict};

/// Readable when there is a notice. Once it is gone, paused calls fail.
pub struct Calls {
    thread: JoinHandle<()>,
    channel: Channel<Assignment, Notice>,
    listener: Arc<Listener>,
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
    pub fn serve(listener: OwnedFd, session: &Session) -> Result<Self> {
        let (policy, namespace) = (&session.policy, session.mount_namespace()?);
        let path = policy.env.iter().find(|(name, _)| name == "PATH");
        let start = || {
            let (channel, theirs) = Channel::new()?;
            let thread = sys::process::spawn_with_own_descriptors(theirs, thread::main)?;
            channel.send(&Assignment {
                listener: listener.try_clone()?,
                namespace: namespace.try_clone()?,
                programs: ProgramRules {
                    deny: policy.exec.deny.clone(),
                    ask: policy.exec.ask.clone(),
                    allow: policy.exec.allow.clone(),
                    search_path: path.map(|(_, value)| value.clone()).unwrap_or_default(),
                },
                performs_moves: !session.abi.allows_moves(),
            })?;
            let listener = Arc::new(Listener::new(listener));
            std::io::Result::Ok(Self {
                thread,
                channel,
                listener,
            })
        };
        start().context("cannot answer the run's paused calls")
    }

    /// Waits for a notice, and acts on it. False once the thread has ended.
    pub fn take_notice(&self, session: &Session) -> bool {
        let Ok(Some(notice)) = self.channel.receive() else {
            return false;
        };
        match notice {
            Notice::Denied { program, rule } => {
                let cure = format!("denied by --deny-exec {}", quote(rule));
                session.note_refusal("run", program, cure, "a rule denies it", None);
            }
            Notice::Ask {
                call_id,
                process,
                command,
                rules,
            } => {
                let listener = self.listener.clone();
                let answer = move |outcome| match outcome {
                    Outcome::Refused => listener.answer(call_id, programs::REFUSED),
                    _ => listener.answer(call_id, Verdict::Continue),
                };
                let is_granted = rules
                    .iter()
                    .any(|rule| lock(&session.allowed_programs).contains(rule));
                match rules.into_iter().next().filter(|_| !is_granted) {
                    Some(rule) => session.ask(
                        Subject::Program { command, rule },
                        || process,
                        Box::new(answer),
                    ),
                    None => answer(Outcome::Granted),
                }
            }
            Notice::Listening { port, .. } if lock(&session.published).contains(&port) => {}
            Notice::Listening { process, port } => {
                session.ask(Subject::Listen(port), || process, Box::new(drop));
            }
            Notice::Failed(error) => session.reporter.warn_of(&error),
        }
        true
    }

    /// Waits for the thread, which may be rebuilding a directory.
    pub fn finish(self, session: &Session) {
        self.channel.stop_sending();
        while self.take_notice(session) {}
        let _ = self.thread.join();
    }
}

impl AsFd for Calls {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
