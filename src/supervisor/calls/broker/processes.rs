//! Signalling a process, or changing its limits or priority: one of the run's, and no other.
//!
//! The target is in a register, so a call that is found harmless can go on as it is.

use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::scope::Reply;
use crate::common::processes::{Process, descendants, is_descendant};
use crate::sys::seccomp::Call;

pub fn judge(init: Pid, call: &Call) -> Result<Reply> {
    let [first, second, third, ..] = call.arguments.map(|it| it as i32);
    // As for `kill`, a negative number is a process group.
    let target = match call.number {
        libc::SYS_kill if first == -1 => return signal_all(init, call.thread, second),
        libc::SYS_kill => first,
        libc::SYS_fcntl => third,
        libc::SYS_setpriority | libc::SYS_ioprio_set if second >= 0 => match (call.number, first) {
            (libc::SYS_setpriority, 0) | (libc::SYS_ioprio_set, 1) => second,
            (libc::SYS_setpriority, 1) | (libc::SYS_ioprio_set, 2) => -second,
            // Every process of the user's.
            _ => return Err(Errno::PERM),
        },
        _ if first < 0 || matches!(call.number, libc::SYS_setpriority | libc::SYS_ioprio_set) => {
            return Err(Errno::INVAL);
        }
        _ => first,
    };
    // A group never spans sessions, and a run's sessions hold no process of the host's.
    let is_runs = match Pid::from_raw(target.checked_abs().ok_or(Errno::SRCH)?) {
        None => true,
        Some(process) if target > 0 => is_descendant(process, init),
        Some(group) => descendants(init).iter().any(|it| it.group == Some(group)),
    };
    let exists = || {
        Pid::from_raw(target.max(0))
            .and_then(Process::find)
            .is_some()
    };
    match is_runs {
        true => Reply::CONTINUE,
        false if exists() => Err(Errno::PERM),
        false => Err(Errno::SRCH),
    }
}

fn signal_all(init: Pid, caller: Pid, signal: i32) -> Result<Reply> {
    let is_caller = |it: &Process| {
        let thread = format!("/proc/{}/task/{}", it.id.as_raw_pid(), caller.as_raw_pid());
        std::path::Path::new(&thread).exists()
    };
    for process in descendants(init).iter().filter(|it| !is_caller(it)) {
        Signal::from_named_raw(signal).map(|signal| kill_process(process.id, signal));
    }
    Reply::DONE
}
