//! The process that a shell waits for, while a run that can detach is in its foreground.
//!
//! A supervisor cannot fork once its run is live, so it is a child from the start. The two share a
//! process group, and this one mirrors the other: its stops, its end, and the signals sent to it.

use std::os::fd::AsFd;

use rustix::event::PollFlags;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_parent_process_death_signal,
    waitpid,
};

use crate::common::channel::Channel;
use crate::common::error::{Context, Error, Result};
use crate::common::wait::wait_for_any;
use crate::detached::{Released, Told, Visit};
use crate::supervisor::Client;
use crate::sys;
use crate::sys::signal::{FORWARDED, Mask, Signals, die_of, use_default_action};

pub enum StarterExit {
    Detached(Released),
    Exited(u8),
}

/// Lets the child of `start` go on when its parent is killed.
pub fn outlive() {
    let _ = set_parent_process_death_signal(None);
}

/// Calls `supervise` in a child, which dies with this process unless it detaches. What it returns
/// beside the status is dropped once this process has that.
pub fn start<T>(supervise: impl FnOnce(Client) -> (u8, T)) -> Result<StarterExit> {
    const FAILURE: &str = "cannot start the run's supervisor";
    let (channel, theirs) = Channel::<Visit, Told>::new().context(FAILURE)?;
    let for_last_word = Client::from(theirs.try_clone().context(FAILURE)?);
    let watched = Mask::of(&[&FORWARDED[..], &[Signal::CHILD]].concat());
    use_default_action(Signal::CHILD);
    let (inherited, parent, mut channel) = (watched.block(), getpid(), Some(channel));
    let ours = &mut channel;
    let child = sys::process::fork(move || {
        *ours = None;
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        inherited.restore();
        if getppid() != Some(parent) {
            return crate::common::exit::FAILED;
        }
        let (status, _dropped_last) = supervise(theirs.into());
        outlive();
        // The terminal may hang up as soon as the parent has gone.
        watched.block();
        for_last_word.offer(&Told::Ended(status));
        status
    });
    let (child, signals) = (
        child.context(FAILURE)?,
        Signals::new(&watched).context(FAILURE)?,
    );
    loop {
        let interests = [channel.as_ref().map(AsFd::as_fd), Some(signals.as_fd())];
        let [message, _] = wait_for_any(interests.map(|fd| Some((fd?, PollFlags::IN))), None);
        let heard = channel.take_if(|_| !message.is_empty());
        if let Some(parting) = heard.and_then(last_word) {
            return Ok(parting);
        }
        let Some(received) = signals.take() else {
            continue;
        };
        if received.signal == Signal::CHILD {
            // A run may detach and end in the same instant.
            if let Some(status) = mirror(child)? {
                return Ok((channel.and_then(last_word)).unwrap_or(StarterExit::Exited(status)));
            }
        } else if ![Some(child), Some(parent)].contains(&received.sender)
            && (!received.from_kernel || received.signal == Signal::HUP)
        {
            // The terminal signals the whole group, but for a hangup, which is for a session's leader.
            let _ = kill_process(child, received.signal);
        }
    }
}

fn last_word(channel: Channel<Visit, Told>) -> Option<StarterExit> {
    match channel.receive().ok()?? {
        Told::Released(released) => Some(StarterExit::Detached(released)),
        Told::Ended(status) => Some(StarterExit::Exited(status)),
        Told::Attached => None,
    }
}

/// Stops or dies as the child has. Returns its status if it has exited.
fn mirror(child: Pid) -> Result<Option<u8>> {
    let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
    let mut is_stopped = false;
    while let Some((_, status)) =
        waitpid(Some(child), changes).context("cannot wait for the supervisor")?
    {
        if let Some(signal) = status.terminating_signal() {
            die_of(Signal::from_named_raw(signal).unwrap_or(Signal::KILL));
            return Err(Error::new("the run's supervisor was killed"));
        } else if let Some(status) = status.exit_status() {
            return Ok(Some(status as u8));
        }
        // Blocked for now, so that a CONT which comes first cancels it.
        is_stopped = status.stopped();
        let _ = kill_process(
            getpid(),
            if is_stopped {
                Signal::TSTP
            } else {
                Signal::CONT
            },
        );
    }
    if is_stopped {
        Mask::of(&[Signal::TSTP]).unblock().restore();
    }
    Ok(None)
}
