//! The stages of a question: asked, then answered, granted and remembered, or refused.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Instant;

use super::session::Session;
use crate::audit::Event;
use crate::common::error::{Error, Result};
use crate::common::sync::lock;
use crate::policy::{self, Questions, Remembered};
use crate::questions::{
    ANSWER_TIMEOUT, Answer, Arrival, Decision, Open, Outcome, Question, Subject, Waiter,
};
use crate::wire::rules::Publish;

impl Session {
    /// Never waits: `waiter` is called with the outcome, now or from another thread.
    pub fn ask(&self, subject: Subject, process: impl FnOnce() -> String, waiter: Waiter) {
        let mut questions = lock(&self.questions);
        let arrival = match self.policy.questions {
            Questions::Ask => questions.receive(&subject, waiter),
            Questions::Explain | Questions::Off => Arrival::Refused(waiter, "not granted"),
        };
        match arrival {
            Arrival::Merged => {}
            Arrival::New(waiter) => questions.open(self.pose(subject, process()), vec![waiter]),
            Arrival::Refused(waiter, reason) => {
                drop(questions);
                self.refuse(&subject, reason, false);
                waiter(Outcome::Refused);
            }
        }
    }

    /// Carries out an answer. It can wait for the box and for the gate, so the main thread must
    /// not call it. If the grant fails, the run is refused.
    pub fn decide(
        self: &Arc<Self>,
        question: &Question,
        decision: Decision,
        by: &str,
    ) -> Result<()> {
        let Question { id, subject, .. } = question;
        let is_this = |open: &Question| open.id == *id;
        match decision.answer {
            Answer::No => self.refuse_where(is_this, by),
            Answer::Once => self.allow_once(is_this, by),
            Answer::Run | Answer::Always => {
                let opened = lock(&self.questions).take(is_this);
                if opened.is_empty() {
                    return Err(Error::new(format!("question {id} was answered already")));
                }
                self.record_answer(*id, decision.answer, by);
                let granted = self.grant(subject, decision, opened)?;
                if decision.answer == Answer::Always {
                    policy::remember(&self.dirs, &self.policy.project, granted)?;
                }
            }
        }
        Ok(())
    }

    /// Says no to the open questions that `is_refused` picks. One that has run out is asked
    /// again when the run next tries.
    pub fn refuse_where(&self, is_refused: impl FnMut(&Question) -> bool, by: &str) {
        let refused = lock(&self.questions).take(is_refused);
        for open in refused {
            self.record_answer(open.question.id, Answer::No, by);
            let Question { subject, .. } = &open.question;
            if !open.question.time_left().is_zero() {
                self.refuse(subject, "the answer was no", true);
            } else if matches!(subject, Subject::Host(_)) {
                // The gateway remembers a refusal, but asks again after a timeout.
                continue;
            } else {
                self.refuse(subject, "no answer in time", false);
            }
            release(vec![open], Outcome::Refused);
        }
    }

    /// Says no to every question, open or still to come.
    pub fn refuse_all(&self, by: &str) {
        lock(&self.questions).refuses_all = true;
        self.refuse_where(|_| true, by);
    }

    /// As `refuse_all`, for a run that is ending. Nobody said no, so the open questions count as
    /// unanswered.
    pub fn abandon_questions(&self, by: &str) {
        lock(&self.questions).expire_all();
        self.refuse_all(by);
    }

    /// Notes a refusal for the audit log and for the list at the end of the run.
    pub fn note_refusal(
        &self,
        access: &'static str,
        target: String,
        cure: String,
        reason: &str,
        answered: Option<&Subject>,
    ) {
        if lock(&self.questions).note_refusal(access, &target, cure, answered) {
            self.record(Event::Refusal {
                access: access.into(),
                target,
                reason: reason.into(),
            });
        }
    }

    pub fn record_answer(&self, id: u64, answer: Answer, by: &str) {
        self.audit.record(Event::Answer {
            id,
            answer: answer.word().into(),
            by: by.into(),
        });
        self.wake();
    }

    fn refuse(&self, subject: &Subject, reason: &str, is_final: bool) {
        // The gateway counts its own refusals.
        if !matches!(subject, Subject::Host(_)) {
            let cure = format!("allow with {}", subject.cure());
            let reason = match subject {
                Subject::Listen(_) => &format!("it listens, but is not published ({reason})"),
                _ => reason,
            };
            self.note_refusal(
                subject.verb(),
                subject.target(),
                cure,
                reason,
                is_final.then_some(subject),
            );
        }
    }

    /// One waiter goes on, and the others ask afresh.
    fn allow_once(&self, is_this: impl FnMut(&Question) -> bool, by: &str) {
        let opened = lock(&self.questions).take(is_this);
        for Open {
            question,
            mut waiters,
        } in opened
        {
            self.record_answer(question.id, Answer::Once, by);
            let others = waiters.split_off(1);
            if !others.is_empty() {
                lock(&self.questions).open(self.pose(question.subject, question.process), others);
            }
            waiters.into_iter().for_each(|waiter| waiter(Outcome::Once));
        }
    }

    fn grant(
        self: &Arc<Self>,
        subject: &Subject,
        decision: Decision,
        mut opened: Vec<Open>,
    ) -> Result<Remembered> {
        let granted = match (subject, subject.path_granted(decision)) {
            (_, Some((path, writable))) => {
                self.grant_path(path, writable, &mut opened)
                    .map(|(path, _)| match writable {
                        true => Remembered::Staged(path),
                        false => Remembered::Read(path),
                    })
            }
            (Subject::Host(target), _) => Ok(Remembered::Host(target.rule())),
            (&Subject::Listen(port), _) => {
                let publish = Publish {
                    host_port: port,
                    port,
                };
                self.publish(publish).map(|()| Remembered::Publish(publish))
            }
            (Subject::Program { rule, .. }, _) => {
                lock(&self.allowed_programs).push(rule.clone());
                let has_this_rule = |open: &Question| open.subject.cure() == subject.cure();
                opened.extend(self.take_covered(has_this_rule));
                Ok(Remembered::Exec(rule.clone()))
            }
            (Subject::File { .. }, None) => Err(Error::new("there is nothing to grant")),
        };
        if granted.is_err() {
            self.refuse(subject, "the grant failed", true);
        }
        release(
            opened,
            if granted.is_ok() {
                Outcome::Granted
            } else {
                Outcome::Refused
            },
        );
        granted
    }

    /// Takes the open questions that a grant has just answered.
    pub fn take_covered(&self, is_covered: impl FnMut(&Question) -> bool) -> Vec<Open> {
        let covered = lock(&self.questions).take(is_covered);
        for open in &covered {
            self.record_answer(open.question.id, Answer::Run, "another grant");
        }
        covered
    }

    fn pose(&self, subject: Subject, process: String) -> Question {
        let id = self.next_question_id();
        self.audit.record(Event::Question {
            id,
            process: process.clone(),
            access: subject.verb().into(),
            target: subject.target(),
        });
        self.wake();
        self.reporter.ring();
        Question {
            id,
            process,
            subject,
            expires: Instant::now() + ANSWER_TIMEOUT,
        }
    }

    /// The runs of a box count together, so that an id names one question among them all.
    fn next_question_id(&self) -> u64 {
        let mut last = lock(&self.last_question);
        let count = |path| -> std::io::Result<u64> {
            let counter = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(path)?;
            counter.lock()?;
            let mut bytes = [0; 8];
            counter.read_at(&mut bytes, 0)?;
            let id = u64::from_le_bytes(bytes).max(*last) + 1;
            counter.write_all_at(&id.to_le_bytes(), 0).map(|()| id)
        };
        *last = count(self.runs_dir.join("questions.count")).unwrap_or(*last + 1);
        *last
    }
}

pub fn release(opened: Vec<Open>, outcome: Outcome) {
    opened
        .into_iter()
        .flat_map(|open| open.waiters)
        .for_each(|waiter| waiter(outcome));
}
