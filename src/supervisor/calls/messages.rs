//! What passes between the main thread and the one that answers paused calls.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};

use crate::common::channel::{As, Channel, Fd};
use crate::common::error::Error;
use crate::common::wait::wait_for_any;
use crate::sys::seccomp::{Call, Listener};

pub type ToMain = Channel<Notice, Assignment>;

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    #[serde(with = "As::<Fd>")]
    pub listener: OwnedFd,
    /// The run's mount namespace.
    #[serde(with = "As::<Fd>")]
    pub namespace: OwnedFd,
    pub programs: ProgramRules,
    /// Whether Landlock forbids the run to move files between directories.
    pub performs_moves: bool,
    /// Whether a file may have been granted by itself, to write to.
    pub replaces_files: bool,
    /// Whether the view has saved directories, which the run may remove.
    pub has_saved_work: bool,
    /// For the calls of `sudo`'s processes, where the system layer lies.
    pub pretended_root: Option<crate::system::Extent>,
}

#[derive(Serialize, Deserialize)]
pub struct ProgramRules {
    pub deny: Vec<String>,
    pub ask: Vec<Vec<String>>,
    pub allow: Vec<Vec<String>>,
    /// The run's PATH.
    pub search_path: OsString,
}

/// What needs the host's files or the session, and so is left to the main thread.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    Denied {
        program: String,
        rule: String,
    },
    /// The call waits for the main thread's answer. `rules` are those of `ask` that apply.
    Ask {
        call_id: u64,
        process: String,
        command: String,
        rules: Vec<Vec<String>>,
    },
    /// The call removes or renames this mount point, and waits likewise.
    MountPoint {
        call_id: u64,
        path: OsString,
        is_rename: bool,
    },
    Listening {
        process: String,
        port: u16,
    },
    /// The run connects to this port of its own loopback.
    Loopback(u16),
    AbsentSocket(OsString),
    NoUserNamespace {
        process: String,
    },
    Failed(Error),
}

/// Runs the thread's `work`, and tells the main thread if it fails.
pub fn serve(socket: OwnedFd, work: impl FnOnce(&ToMain) -> std::io::Result<()>) {
    let main = ToMain::from(socket);
    if let Err(error) = work(&main) {
        let error = Error::caused("cannot handle the run's intercepted system calls", error);
        let _ = main.send(&Notice::Failed(error));
    }
}

/// `None` once the main thread stops sending, or the run has no process left.
pub fn next_call(listener: &Listener, main: &ToMain) -> Option<Call> {
    let interests = [listener.as_fd(), main.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
    while let [calls, shutdown] = wait_for_any(interests, None)
        && !calls.contains(PollFlags::HUP)
        && shutdown.is_empty()
    {
        if calls.contains(PollFlags::IN)
            && let Some(call) = listener.receive()
        {
            return Some(call);
        }
    }
    None
}
