//! Holds a connection to an ungranted host until the user has answered for it.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, Semaphore, oneshot};

use super::Gateway;
use crate::net::lock;
use crate::net::report::{Answer, Question};
use crate::wire::access::Verdict;
use crate::wire::address::Scope;
use crate::wire::rules::{Host, HostRule, Target};

const MAX_WAITING_CONNECTIONS: usize = 256;
const STARTING: Duration = Duration::from_secs(20);
const MAX_HOSTS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Granted,
    Once,
    Ungranted,
    Declined,
    Unanswered,
    Needless,
    Denied,
}

/// Connections to one host take turns here, so that they make one question.
#[derive(Default)]
struct Turn {
    is_declined: bool,
    /// When the last question ran out. That was also the answer for all who waited behind it.
    ran_out: Option<Instant>,
}

pub struct Questions {
    may_ask: bool,
    began: Instant,
    needless: Mutex<Vec<HostRule>>,
    turns: Mutex<HashMap<HostRule, Arc<tokio::sync::Mutex<Turn>>>>,
    unspent: Mutex<HashSet<HostRule>>,
    waiting: Semaphore,
    grants_changed: Notify,
}

impl Questions {
    pub fn new(may_ask: bool, needless: Vec<HostRule>) -> Self {
        Self {
            may_ask,
            began: Instant::now(),
            needless: Mutex::new(needless),
            turns: Mutex::default(),
            unspent: Mutex::default(),
            waiting: Semaphore::new(MAX_WAITING_CONNECTIONS),
            grants_changed: Notify::new(),
        }
    }

    pub fn reconsider(&self) {
        self.grants_changed.notify_waiters();
    }

    /// Keeps a "once" whose client had given up, for that client's next try.
    pub fn keep_unspent(&self, target: &Target) {
        lock(&self.unspent).insert(target.rule());
    }

    /// True once for each, and only while the agent is starting: later it is the user's work.
    fn is_needless(&self, target: &Target) -> bool {
        let mut needless = lock(&self.needless);
        self.may_ask
            && self.began.elapsed() < STARTING
            && needless.extract_if(.., |rule| rule.grants(target)).count() > 0
    }

    fn turn_for(&self, rule: HostRule) -> Option<Arc<tokio::sync::Mutex<Turn>>> {
        let mut turns = lock(&self.turns);
        let has_room = turns.len() < MAX_HOSTS || turns.contains_key(&rule);
        has_room.then(|| turns.entry(rule).or_default().clone())
    }
}

impl Gateway {
    pub(super) async fn permission(&self, target: &Target, client: SocketAddr) -> Permission {
        if let Some(permission) = self.permission_by_rule(target) {
            return permission;
        }
        // Cloud libraries probe link-local addresses as a matter of routine.
        let may_offer = match target.host {
            Host::Name(_) => true,
            Host::Address(address) => matches!(Scope::of(address), Scope::Public | Scope::Private),
        };
        let (questions, arrived) = (&self.questions, Instant::now());
        if questions.is_needless(target) {
            Permission::Needless
        } else if questions.may_ask
            && may_offer
            && let Ok(_waiting) = questions.waiting.try_acquire()
            && let Some(turn) = questions.turn_for(target.rule())
        {
            tokio::select! {
                biased;
                permission = self.wait_for_rule(target) => permission,
                permission = async { self.ask(&mut *turn.lock().await, target, client, arrived).await } => {
                    permission
                }
            }
        } else {
            Permission::Ungranted
        }
    }

    fn permission_by_rule(&self, target: &Target) -> Option<Permission> {
        match lock(&self.access).judge(target) {
            Verdict::Granted => Some(Permission::Granted),
            Verdict::Denied => Some(Permission::Denied),
            Verdict::Ungranted => None,
        }
    }

    async fn wait_for_rule(&self, target: &Target) -> Permission {
        loop {
            let changed = self.questions.grants_changed.notified();
            if let Some(permission) = self.permission_by_rule(target) {
                return permission;
            }
            changed.await;
        }
    }

    async fn ask(
        &self,
        turn: &mut Turn,
        target: &Target,
        client: SocketAddr,
        arrived: Instant,
    ) -> Permission {
        if turn.is_declined {
            return Permission::Declined;
        } else if turn.ran_out.is_some_and(|time| arrived < time) {
            return Permission::Unanswered;
        } else if lock(&self.questions.unspent).remove(&target.rule()) {
            return Permission::Once;
        }
        let (sender, answer) = oneshot::channel();
        let reply = move |answer| {
            let _ = sender.send(answer);
        };
        let question = Question {
            target: target.clone(),
            client,
        };
        self.event_log.supervisor.ask(question, Box::new(reply));
        match answer.await {
            Ok(Answer::Once) => Permission::Once,
            Ok(Answer::Run) => {
                self.grant(target.rule());
                Permission::Granted
            }
            Ok(Answer::No) => {
                turn.is_declined = true;
                Permission::Declined
            }
            Err(_) => {
                turn.ran_out = Some(Instant::now());
                Permission::Unanswered
            }
        }
    }
}
