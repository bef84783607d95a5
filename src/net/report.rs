//! The network's reports and questions to its supervisor.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::common::error::Error;
use crate::wire::rules::Target;

const MAX_EVENTS: usize = 4096;
const MAX_REFUSALS: usize = 100;

/// Called from the network's thread: no method may block.
pub trait Supervisor: Send + Sync {
    fn record(&self, event: Event);
    /// Dropping `reply` means that nobody answered. One question is open for a target at a time.
    fn ask(&self, question: Question, reply: Box<dyn FnOnce(Answer) + Send>);
    fn warn(&self, warning: Error);
}

/// Each distinct event is reported once in a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Connected(Target),
    Refused(Refusal),
    /// The real value of a secret was sent.
    SecretUsed {
        variable: String,
        target: Target,
    },
}

#[derive(Clone, Debug)]
pub struct Question {
    pub target: Target,
    /// The local address of the socket that waits.
    pub client: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// One connection.
    Once,
    /// Grants `target.rule()` for the rest of the run.
    Run,
    /// Remembered for the rest of the run.
    No,
}

/// All of its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub target: String,
    pub count: u64,
    pub reason: String,
    /// What would allow it, quoted for a shell.
    pub flag: Option<String>,
}

impl Refusal {
    pub(super) fn new(target: impl Display, reason: impl Display) -> Self {
        Self {
            target: target.to_string(),
            count: 1,
            reason: reason.to_string(),
            flag: None,
        }
    }

    pub(super) fn allowed_by(mut self, flag: String) -> Self {
        self.flag = Some(flag);
        self
    }

    /// The body of an HTTP reply, from which an agent can tell its user what to do.
    pub(super) fn for_the_run(&self) -> String {
        let flag = (self.flag.as_ref()).map(|flag| format!("; allow with {flag}"));
        let flag = flag.unwrap_or_default();
        format!("safebox refused {}: {}{flag}\n", self.target, self.reason)
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = crate::common::text::count(self.count as usize, "time");
        write!(f, "{} ({times}): {}", self.target, self.reason)?;
        (self.flag.iter()).try_for_each(|flag| write!(f, "; allow with {flag}"))
    }
}

/// Passes events on, and counts refusals, in bounded memory.
pub struct EventLog {
    pub supervisor: Arc<dyn Supervisor>,
    events: Mutex<HashSet<Event>>,
    refusals: Mutex<Vec<Refusal>>,
}

impl EventLog {
    pub fn new(supervisor: Arc<dyn Supervisor>) -> Self {
        Self {
            supervisor,
            events: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    pub fn record(&self, event: Event) {
        let mut events = lock(&self.events);
        // Clearing it repeats some events. If it stayed full, later hosts would go unreported.
        if events.len() == MAX_EVENTS {
            events.clear();
        }
        if events.insert(event.clone()) {
            drop(events);
            self.supervisor.record(event);
        }
    }

    pub fn refuse(&self, refusal: Refusal) {
        self.record(Event::Refused(refusal.clone()));
        let mut refusals = lock(&self.refusals);
        let is_same = |a: &Refusal, b: &Refusal| a.target == b.target && a.reason == b.reason;
        let is_listed = refusals.iter().any(|listed| is_same(listed, &refusal));
        let refusal = match is_listed || refusals.len() < MAX_REFUSALS {
            true => refusal,
            false => Refusal::new("others", "too many to list; see `safebox audit`"),
        };
        match refusals.iter_mut().find(|it| is_same(it, &refusal)) {
            Some(listed) => listed.count += 1,
            None => refusals.push(refusal),
        }
    }

    /// In the order in which they first happened.
    pub fn refusals(&self) -> Vec<Refusal> {
        lock(&self.refusals).clone()
    }
}
