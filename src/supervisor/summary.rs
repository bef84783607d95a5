//! What the user is told about how a run ended.

use std::sync::atomic::Ordering;

use super::event_loop::Ending;
use super::session::Session;
use crate::common::exit;
use crate::common::sync::lock;
use crate::policy::Questions;
use crate::{gate, net};

pub fn tell(ending: &Ending, refusals: &[net::Refusal], session: &Session, quiet: bool) {
    let (reporter, policy) = (&*session.reporter, &session.policy);
    if let Some(failure) = &ending.failure {
        reporter.error(failure);
    }
    if let Some(limit) = policy.limits.timeout.filter(|_| ending.timed_out) {
        reporter.warn(format!(
            "the run was ended by its timeout of {limit:?}; its changes are kept"
        ));
    }
    let listed_some = lock(&session.questions).list_refusals(reporter) || !refusals.is_empty();
    if !refusals.is_empty() {
        reporter.say("the network refused:");
        refusals
            .iter()
            .for_each(|refusal| reporter.say(format!("  {refusal}")));
    }
    if policy.questions == Questions::Explain {
        if !listed_some {
            reporter.say("no refusal was seen");
        }
        tell_blind_spots(session);
    }
    if quiet {
        return;
    }
    let has_failed = ending.status != 0
        && ending.failure.is_none()
        && !ending.timed_out
        && ending.status <= 128
        && ending.status != exit::FAILED;
    if has_failed && policy.questions != Questions::Explain {
        reporter
            .hint("if the sandbox was in the way, `safebox run --explain` lists what it refuses");
    }
}

/// The kernel refuses these by itself, and the supervisor never hears of them.
fn tell_blind_spots(session: &Session) {
    let reads = if gate::probe().is_err() || session.gate_has_failed.load(Ordering::Relaxed) {
        "any ungranted file, since files were not watched without /dev/fuse"
    } else {
        "a read of a dotfile, a secret, or of /var, /run, /sys or /tmp"
    };
    session.reporter.say(format!(
        "--explain cannot see:\n  {reads}: --allow-read PATH\n  \
         a write to a read-only path: --allow PATH\n  \
         a connection to the host's localhost: --allow-local PORT"
    ));
}
