//! The broker of a run with no namespaces. It performs the calls that Landlock cannot judge, on
//! what it has resolved itself, so nothing that the run changes meanwhile can lead it elsewhere.

mod datagrams;
mod metadata;
mod processes;
mod scope;
mod sockets;
mod special_files;
mod unix;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::thread::CapabilitySet;

pub use self::scope::Scope;
use self::scope::{Broker, Reply};
use self::sockets::Sockets;
use super::caller::Caller;
use super::messages::{Notice, ProgramRules, ToMain, next_call, serve};
use super::programs;
use crate::isolation::broker_filter::{ON_A_PROCESS, SIGNALS, legacy};
use crate::isolation::privileges;
use crate::sys::seccomp::{Listener, Verdict};

/// Ends when the main thread stops sending, or the run has no process left.
pub fn main(socket: OwnedFd, listener: Arc<Listener>, scope: Scope, programs: &ProgramRules) {
    serve(socket, |main| answer_all(main, listener, scope, programs));
}

fn answer_all(
    main: &ToMain,
    listener: Arc<Listener>,
    scope: Scope,
    programs: &ProgramRules,
) -> io::Result<()> {
    // Even for root, it must be able to do no more than its callers.
    privileges::keep(CapabilitySet::empty(), CapabilitySet::empty())?;
    let broker = Arc::new(Broker::new(listener, scope)?);
    let mut sockets = Sockets::default();
    while let Some(call) = next_call(&broker.listener, main) {
        let (caller, mut notice) = (broker.caller(call), None);
        let reply = match call.number {
            libc::SYS_execve | libc::SYS_execveat => {
                let verdict;
                (verdict, notice) = programs::judge(&caller, programs);
                match notice {
                    Some(Notice::Ask { .. }) => Ok(Reply::Later),
                    _ => Ok(Reply::Now(verdict.unwrap_or(Verdict::Continue))),
                }
            }
            _ => answer(&broker, &caller, &mut sockets, &mut notice),
        };
        notice.map_or(Ok(()), |notice| main.send(&notice))?;
        broker.reply(&call, reply);
    }
    Ok(())
}

fn answer(
    broker: &Arc<Broker>,
    caller: &Caller<'_>,
    sockets: &mut Sockets,
    notice: &mut Option<Notice>,
) -> rustix::io::Result<Reply> {
    match caller.call.number {
        libc::SYS_socket => sockets.make(broker, caller),
        libc::SYS_bind => sockets.bind(broker, caller),
        libc::SYS_listen => sockets.listen(broker, caller, notice),
        libc::SYS_connect => sockets.connect(broker, caller, notice),
        libc::SYS_sendto
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_getsockname
        | libc::SYS_getpeername
        | libc::SYS_setsockopt => sockets.resolvers.answer(broker, caller),
        libc::SYS_ioctl => special_files::open_pty_peer(caller),
        libc::SYS_openat | legacy::OPEN => special_files::open(broker, caller),
        number if legacy::LINKS.contains(&number) => special_files::link_or_unlink(broker, caller),
        libc::SYS_kill | libc::SYS_fcntl | libc::SYS_setpriority | libc::SYS_ioprio_set => {
            processes::judge(broker.scope.init, &caller.call)
        }
        number if ON_A_PROCESS.contains(&number) || SIGNALS.contains(&number) => {
            processes::judge(broker.scope.init, &caller.call)
        }
        _ => metadata::change(broker, caller),
    }
}
