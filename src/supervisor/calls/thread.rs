//! The thread that answers a run's paused system calls. It works from inside the run's view,
//! with the run's ids, so a path that the run names leads nowhere that the run could not go.
//!
//! It has its own descriptor table, and shares nothing with the other threads but messages.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::thread::CapabilitySet;

use super::caller::{Caller, READING_MEMORY};
use super::fake_root::FakeRoot;
use super::messages::{Notice, ToMain, next_call, serve};
use super::{connecting, links, listening, programs, rename, saved};
use crate::isolation::seccomp::{LINK, RMDIRS};
use crate::isolation::{enter_mount_namespace, privileges};
use crate::sys::seccomp::{Listener, Verdict};

/// Ends when the main thread stops sending, or the run has no process left.
pub fn main(socket: OwnedFd) {
    serve(socket, answer_all);
}

fn answer_all(main: &ToMain) -> io::Result<()> {
    let Some(assignment) = main.receive()? else {
        return Ok(());
    };
    let proc = rustix::fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    enter_mount_namespace(&assignment.namespace)?;
    privileges::keep(READING_MEMORY, CapabilitySet::DAC_OVERRIDE)?;

    let (performs_moves, replaces_files) = (assignment.performs_moves, assignment.replaces_files);
    let mut fake_root = assignment.pretended_root.map(FakeRoot::new);
    // The calls on attributes take no directory to start from.
    fake_root
        .as_ref()
        .map_or(Ok(()), |_| rustix::process::fchdir(&proc))?;

    let listener = Listener::new(assignment.listener);
    while let Some(call) = next_call(&listener, main) {
        let caller = Caller {
            call,
            listener: &listener,
            proc: &proc,
        };
        let (verdict, notice) = match call.number {
            _ if let Some(verdict) = fake_root.as_mut().and_then(|it| it.answer(&caller)) => {
                (Some(verdict), None)
            }
            libc::SYS_clone | libc::SYS_unshare => {
                let process = caller.name();
                (
                    Some(Verdict::Fail(rustix::io::Errno::PERM)),
                    Some(Notice::NoUserNamespace { process }),
                )
            }
            libc::SYS_execve | libc::SYS_execveat => programs::judge(&caller, &assignment.programs),
            libc::SYS_listen => (None, listening::notice(&caller)),
            libc::SYS_connect => (None, connecting::notice(&caller)),
            number if number == LINK.number => (links::refuse_gits(&caller), None),
            _ if assignment.has_saved_work
                && let Some(notice) = saved::notice(&caller) =>
            {
                (None, Some(notice))
            }
            number if RMDIRS.contains(&number) => (None, None),
            _ => (
                rename::assist(&caller, performs_moves, replaces_files),
                None,
            ),
        };
        let is_left_waiting =
            matches!(notice, Some(Notice::Ask { .. } | Notice::MountPoint { .. }));
        notice.map_or(Ok(()), |notice| main.send(&notice))?;
        if !is_left_waiting {
            listener.answer(call.id, verdict.unwrap_or(Verdict::Continue));
        }
    }
    Ok(())
}
