//! A run's paused system calls: starting the thread that answers them, and acting on its notices.

mod broker;
mod caller;
mod connecting;
mod fake_root;
mod identity;
mod links;
mod listening;
mod messages;
mod owners;
mod programs;
mod rename;
mod replace;
mod saved;
mod thread;

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::c_long;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

pub use self::broker::Scope;
use self::messages::{Assignment, Notice, ProgramRules};
use super::session::Session;
use crate::common::channel::Channel;
use crate::common::error::{Context, Result};
use crate::common::sync::lock;
use crate::common::text::{quote, show};
use crate::isolation::seccomp::{LINK, RENAMES, RMDIRS};
use crate::policy::{Access, FileGrant, Origin, Policy, Questions};
use crate::questions::{Outcome, Subject};
use crate::sys;
use crate::sys::seccomp::{Listener, Verdict};
use crate::system::Extent;

const NOT_GRANTED: &str = "not granted";
/// From here up, ports are picked by the kernel, mostly for servers that only the run looks for.
const FIRST_EPHEMERAL: u16 = 32768;

/// Readable when there is a notice. Once it is gone, paused calls fail.
pub struct Calls {
    thread: JoinHandle<()>,
    channel: Channel<Assignment, Notice>,
    listener: Arc<Listener>,
    /// Ports of the run's loopback that `--explain` has dealt with.
    known_ports: RefCell<HashSet<u16>>,
}

pub fn to_pause(policy: &Policy) -> Vec<c_long> {
    let mut calls = [RENAMES, &[LINK.number], &to_pause_for_programs(policy)].concat();
    if policy.questions != Questions::Off {
        calls.push(libc::SYS_listen);
    }
    if policy.questions == Questions::Explain {
        calls.push(libc::SYS_connect);
    }
    if has_saved_work(policy) {
        calls.extend(RMDIRS);
    }
    calls
}

fn has_saved_work(policy: &Policy) -> bool {
    policy.files.iter().any(|it| it.origin == Origin::SAVED)
}

pub fn to_pause_for_programs(policy: &Policy) -> Vec<c_long> {
    match policy.exec.deny.is_empty() && policy.exec.ask.is_empty() {
        true => Vec::new(),
        false => vec![libc::SYS_execve, libc::SYS_execveat],
    }
}

fn program_rules(policy: &Policy) -> ProgramRules {
    let path = policy.env.iter().find(|(name, _)| name == "PATH");
    ProgramRules {
        deny: policy.exec.deny.clone(),
        ask: policy.exec.ask.clone(),
        allow: policy.exec.allow.clone(),
        search_path: path.map(|(_, value)| value.clone()).unwrap_or_default(),
    }
}

/// An answer or `safebox allow` may grant one later, but only a run that asks pays for that.
fn may_have_granted_file(session: &Session) -> bool {
    let is_file = |grant: &FileGrant| {
        matches!(grant.access, Access::Write { .. } | Access::Staged)
            && grant.host().is_some_and(Path::is_file)
    };
    session.policy.questions == Questions::Ask || lock(&session.files).iter().any(is_file)
}

pub fn to_pause_under_sudo(policy: &Policy) -> Vec<c_long> {
    [to_pause(policy), fake_root::calls()].concat()
}

impl Calls {
    pub fn serve(listener: OwnedFd, session: &Session) -> Result<Self> {
        Self::serve_in(&*session.mount_namespace()?, None, listener, session)
    }

    /// For a run with no namespaces.
    pub fn broker(listener: OwnedFd, scope: Scope, session: &Session) -> Result<Self> {
        let (listener, programs) = (
            Arc::new(Listener::new(listener)),
            program_rules(&session.policy),
        );
        let start = || {
            let ((channel, theirs), heard) = (Channel::new()?, listener.clone());
            let broker = move || broker::main(theirs, heard, scope, &programs);
            std::io::Result::Ok(Self {
                thread: std::thread::Builder::new().spawn(broker)?,
                channel,
                listener,
                known_ports: RefCell::default(),
            })
        };
        start().context("cannot handle the run's intercepted system calls")
    }

    /// `pretended_root` is there for the calls of `sudo`'s processes, whose view is `namespace`.
    pub fn serve_in(
        namespace: &OwnedFd,
        pretended_root: Option<Extent>,
        listener: OwnedFd,
        session: &Session,
    ) -> Result<Self> {
        let policy = &session.policy;
        let has_landlock = !policy.features.nested || pretended_root.is_some();
        let start = || {
            let (channel, theirs) = Channel::new()?;
            let thread = sys::process::spawn_with_own_descriptors(theirs, thread::main)?;
            channel.send(&Assignment {
                listener: listener.try_clone()?,
                namespace: namespace.try_clone()?,
                programs: program_rules(policy),
                replaces_files: may_have_granted_file(session),
                performs_moves: has_landlock && !session.abi.allows_moves(),
                has_saved_work: pretended_root.is_none() && has_saved_work(policy),
                pretended_root,
            })?;
            let listener = Arc::new(Listener::new(listener));
            std::io::Result::Ok(Self {
                thread,
                channel,
                listener,
                known_ports: RefCell::default(),
            })
        };
        start().context("cannot handle the run's intercepted system calls")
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
            Notice::MountPoint {
                call_id,
                path,
                is_rename,
            } => {
                let verdict = saved::answer(session, path.as_ref(), is_rename);
                (self.listener).answer(call_id, verdict.unwrap_or(Verdict::Continue));
            }
            Notice::Listening { process, port } => {
                self.known_ports.borrow_mut().insert(port);
                let is_of_interest =
                    port < FIRST_EPHEMERAL || session.policy.questions == Questions::Explain;
                if is_of_interest && !lock(&session.published).contains(&port) {
                    session.ask(Subject::Listen(port), || process, Box::new(drop));
                }
            }
            Notice::Loopback(port) => {
                const DNS: u16 = 53;
                if port != DNS
                    && self.known_ports.borrow_mut().insert(port)
                    && !session.policy.network.opens_local(port)
                    && connecting::host_listens_on(port)
                {
                    let cure = format!(
                        "the host's server is out of reach; allow with --allow-local {port}"
                    );
                    session.note_refusal(
                        "connect",
                        format!("localhost:{port}"),
                        cure,
                        NOT_GRANTED,
                        None,
                    );
                }
            }
            Notice::AbsentSocket(path) if connecting::is_hosts_socket(path.as_ref()) => {
                let cure = format!(
                    "--allow-socket {} would give the run all of that server's power",
                    quote(&path)
                );
                session.note_refusal("connect", show(path), cure, NOT_GRANTED, None);
            }
            Notice::AbsentSocket(_) => {}
            Notice::NoUserNamespace { process } => {
                let (target, cure) = (
                    format!("a user namespace for {process}"),
                    "allow with --nested".into(),
                );
                session.note_refusal("make", target, cure, NOT_GRANTED, None);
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
