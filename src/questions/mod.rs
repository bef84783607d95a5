//! The questions that a run has open, and what it was refused. Nothing here grants anything.

mod process;
mod subject;

use std::time::{Duration, Instant};

pub use process::{UNKNOWN_PROCESS, name_of, owner_of_socket};
use serde::{Deserialize, Serialize};
use subject::LISTEN;
pub use subject::{Answer, Decision, FileAccess, Subject};

use crate::common::report::Reporter;
use crate::common::text::count;

/// Less than the time for which a `connect` keeps trying.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(100);
const MOST_OPEN: usize = 16;
const MOST_WAITERS: usize = 1024;
/// Past this many, every new question is refused.
const MOST_REFUSALS: usize = 200;
const REFUSALS_LISTED: usize = 40;

/// What a waiting call is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Refused,
    Once,
    Granted,
}

pub type Waiter = Box<dyn FnOnce(Outcome) + Send>;

#[derive(Clone, Debug)]
pub struct Question {
    pub id: u64,
    /// Escaped.
    pub process: String,
    pub subject: Subject,
    pub expires: Instant,
}

/// A question as `safebox requests` shows it. All of its text is escaped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub id: u64,
    pub process: String,
    pub access: String,
    pub target: String,
    pub grants: String,
    pub answers: Vec<Answer>,
    pub seconds_left: u64,
}

pub struct Open {
    pub question: Question,
    pub waiters: Vec<Waiter>,
}

#[derive(Default)]
pub struct PendingQuestions {
    open: Vec<Open>,
    refusals: Vec<Refusal>,
    pub refuses_all: bool,
}

struct Refusal {
    access: &'static str,
    target: String,
    cure: String,
    times: usize,
    /// Present if the same question is not to be asked again.
    answered: Option<Subject>,
}

pub enum Arrival {
    New(Waiter),
    Merged,
    Refused(Waiter, &'static str),
}

impl Question {
    pub fn time_left(&self) -> Duration {
        self.expires.saturating_duration_since(Instant::now())
    }

    pub fn listing(&self) -> Listing {
        Listing {
            id: self.id,
            process: self.process.clone(),
            access: self.subject.verb().into(),
            target: self.subject.target(),
            grants: self.subject.grant(),
            answers: self.subject.answers().to_vec(),
            seconds_left: self.time_left().as_secs(),
        }
    }
}

impl PendingQuestions {
    /// Starts each question's time anew.
    pub fn give_more_time(&mut self) {
        for open in &mut self.open {
            open.question.expires = Instant::now() + ANSWER_TIMEOUT;
        }
    }

    /// Ends each question's time.
    pub fn expire_all(&mut self) {
        for open in &mut self.open {
            open.question.expires = Instant::now();
        }
    }

    pub fn receive(&mut self, subject: &Subject, waiter: Waiter) -> Arrival {
        let was_answered = |refusal: &Refusal| {
            refusal
                .answered
                .as_ref()
                .is_some_and(|it| it.is_same_as(subject))
        };
        let is_flooded = self.open.len() >= MOST_OPEN || self.refusals.len() >= MOST_REFUSALS;
        match self
            .open
            .iter_mut()
            .find(|open| open.question.subject.is_same_as(subject))
        {
            Some(open) if open.waiters.len() < MOST_WAITERS => {
                open.waiters.push(waiter);
                Arrival::Merged
            }
            _ if self.refuses_all || self.refusals.iter().any(was_answered) => {
                Arrival::Refused(waiter, "the answer was no")
            }
            None if !is_flooded => Arrival::New(waiter),
            _ => Arrival::Refused(waiter, "too many questions"),
        }
    }

    pub fn open(&mut self, question: Question, waiters: Vec<Waiter>) {
        self.open.push(Open { question, waiters });
    }

    /// Oldest first.
    pub fn questions(&self) -> impl Iterator<Item = &Question> {
        self.open.iter().map(|open| &open.question)
    }

    pub fn take(&mut self, mut is_taken: impl FnMut(&Question) -> bool) -> Vec<Open> {
        self.open
            .extract_if(.., |open| is_taken(&open.question))
            .collect()
    }

    /// Whether this is the first time. With `answered`, the question is not asked again.
    pub fn note_refusal(
        &mut self,
        access: &'static str,
        target: &str,
        cure: String,
        answered: Option<&Subject>,
    ) -> bool {
        let is_this = |known: &&mut Refusal| known.access == access && known.target == target;
        if let Some(known) = self.refusals.iter_mut().find(is_this) {
            known.times += 1;
            known.answered = known.answered.take().or(answered.cloned());
            return false;
        }
        let has_room = self.refusals.len() < MOST_REFUSALS;
        if has_room {
            self.refusals.push(Refusal {
                access,
                target: target.to_owned(),
                cure,
                times: 1,
                answered: answered.cloned(),
            });
        }
        has_room
    }

    /// Whether anything was refused. The network lists its own refusals.
    pub fn list_refusals(&self, reporter: &dyn Reporter) -> bool {
        // A `listen` succeeds whatever the answer.
        let (ports, refusals): (Vec<_>, Vec<_>) =
            (self.refusals.iter()).partition(|refusal| refusal.access == LISTEN);
        for Refusal { target, cure, .. } in ports.iter().take(REFUSALS_LISTED) {
            reporter.say(format!(
                "the run listened on port {target}, which was not published: {cure}"
            ));
        }
        let total = refusals.len();
        if total > 0 {
            reporter.say("the run was refused:");
        }
        for Refusal {
            access,
            target,
            cure,
            times,
            ..
        } in refusals.iter().take(REFUSALS_LISTED)
        {
            reporter.say(format!(
                "  {access} {target} ({}): {cure}",
                count(*times, "time")
            ));
        }
        if total > REFUSALS_LISTED {
            reporter.say("  and more, which `safebox audit` lists");
        }
        total > 0
    }
}
