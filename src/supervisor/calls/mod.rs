//! The thread that answers a run's paused system calls. It works from inside the run's view,
//! with the run's ids, so a path that the run names leads nowhere that the run could not go.

mod caller;
mod rename;

use std::ffi::c_long;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use self::caller::Caller;
use super::session::Session;
use crate::error::{Context, Result};
use crate::isolation::privileges;
use crate::isolation::seccomp::RENAMES;
use crate::policy::Policy;
use crate::sys;
use crate::sys::seccomp::{Listener, Verdict};
use crate::wait::ready_by;

/// The one capability that the thread works with.
const READING_MEMORY: CapabilitySet = CapabilitySet::SYS_PTRACE;

pub fn to_pause(_policy: &Policy) -> Vec<c_long> {
    RENAMES.to_vec()
}

/// The thread ends with the last process of the run. If it fails, paused calls fail too.
pub fn serve(listener: OwnedFd, session: &Arc<Session>) -> Result<JoinHandle<()>> {
    let (namespace, session) = (session.mount_namespace()?, session.clone());
    let work = move || match enter(namespace).context("cannot answer the run's paused calls") {
        Ok(proc) => answer_all(&Listener::new(listener), &proc, &session),
        Err(error) => session.ui.warn_of(&error),
    };
    std::thread::Builder::new()
        .spawn(work)
        .context("cannot start a thread")
}

/// Returns the host's `/proc`.
fn enter(namespace: OwnedFd) -> io::Result<OwnedFd> {
    let proc = rustix::fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    sys::process::separate_thread(UnshareFlags::empty())?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
    privileges::keep(READING_MEMORY, CapabilitySet::DAC_OVERRIDE)?;
    Ok(proc)
}

fn answer_all(listener: &Listener, proc: &OwnedFd, session: &Arc<Session>) {
    while !ready_by(listener, PollFlags::IN, None).contains(PollFlags::HUP) {
        let Some(call) = listener.receive() else {
            continue;
        };
        let caller = Caller {
            call,
            listener,
            proc,
        };
        let verdict = rename::assist(&caller, !session.abi.allows_moves());
        listener.answer(&call, verdict.unwrap_or(Verdict::Continue));
    }
}
