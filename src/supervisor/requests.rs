//! What the supervisor does for `allow`, `requests`, `answer`, `sync`, `rewind` and `kill`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::asking::release;
use super::session::Session;
use super::{follow, steps};
use crate::common::error::{Error, Result};
use crate::common::sync::lock;
use crate::control::{Reply, Request, Response};
use crate::questions::{Decision, Outcome, Question, Subject};

pub fn handle(session: &Arc<Session>, request: Request) -> Reply {
    let (mut had_already, mut synced, mut rewound) = (false, None, None);
    match request {
        Request::AllowPath { path, writable } => {
            let mut covered = Vec::new();
            let granted = session.grant_path(&path, writable, &mut covered);
            release(
                covered,
                if granted.is_ok() {
                    Outcome::Granted
                } else {
                    Outcome::Refused
                },
            );
            (_, had_already) = granted?;
        }
        Request::AllowHost(rule) => session.grant_host(&rule.parse()?)?,
        Request::Publish(port) => session.publish(port.parse()?)?,
        Request::Sync(request) => synced = follow::sync(session, &request)?,
        Request::Rewind(request) => rewound = Some(steps::rewind(session, &request, false)?),
        Request::Questions => {}
        Request::KeepResults => drop(session.keep_results()?),
        Request::Answer { id, decision } => answer(session, id, decision)?,
        Request::End => {
            session.is_told_to_end.store(true, Ordering::Relaxed);
            session.wake();
        }
    }
    let questions = lock(&session.questions)
        .questions()
        .map(Question::listing)
        .collect();
    Ok(Response {
        questions,
        had_already,
        synced,
        rewound,
    })
}

fn answer(session: &Arc<Session>, id: u64, decision: Decision) -> Result<()> {
    let question = lock(&session.questions)
        .questions()
        .find(|question| question.id == id)
        .cloned();
    let question =
        question.ok_or_else(|| Error::new(format!("question {id} is no longer open")))?;
    if !question.subject.answers().contains(&decision.answer) {
        let cause = format!(
            "question {id} cannot be answered `{}`: what it grants cannot be revoked",
            decision.answer.word()
        );
        return Err(Error::usage(cause).hint("answer `run`, `always` or `no`"));
    }
    if (decision.directory || decision.writable)
        && !matches!(question.subject, Subject::File { .. })
    {
        let cause = format!("question {id} is not about a file");
        return Err(Error::usage(cause).hint("answer without `--directory` and `--write`"));
    }
    session.decide(&question, decision, "safebox answer")
}
