//! The lines of the log.

use serde::{Deserialize, Serialize};

use crate::net;

/// Text from a run is escaped before it is put in an event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    Start {
        project: String,
        #[serde(rename = "box")]
        box_name: String,
        command: Vec<String>,
        policy: Summary,
    },
    /// The walls that were raised, such as `Landlock ABI 6`.
    Enforced {
        walls: Vec<String>,
        /// The back end in use.
        network: Option<String>,
    },
    Connection {
        target: String,
    },
    /// The real value of a secret was sent.
    SecretUsed {
        variable: String,
        target: String,
    },
    /// `access` is a verb: `connect`, `read`, `write`, `run`, `listen`.
    Refusal {
        access: String,
        target: String,
        reason: String,
    },
    Question {
        id: u64,
        process: String,
        access: String,
        target: String,
    },
    /// `by` says what gave the answer: the terminal, `safebox answer`, a time-out.
    Answer {
        id: u64,
        answer: String,
        by: String,
    },
    /// Made with `safebox allow`, or by an answer.
    Grant {
        access: String,
        target: String,
    },
    /// What became of a login that the run changed. `file` is the one outside the run.
    Login {
        file: String,
        outcome: String,
    },
    /// The box has a new step, which changed so many paths.
    Step {
        id: u64,
        label: String,
        paths: usize,
    },
    /// Events that came after the run had used up its share of the log.
    Dropped {
        count: u64,
    },
    Exit {
        status: u8,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// Each as `key value`, in the words of a policy file.
    pub rules: Vec<String>,
    /// Each as `access path`.
    pub files: Vec<String>,
    /// Names only.
    pub variables: Vec<String>,
}

impl From<net::Event> for Event {
    fn from(event: net::Event) -> Self {
        match event {
            net::Event::Connected(target) => Self::Connection {
                target: target.to_string(),
            },
            net::Event::Refused(net::Refusal { target, reason, .. }) => Self::Refusal {
                access: "connect".into(),
                target,
                reason,
            },
            net::Event::SecretUsed { variable, target } => Self::SecretUsed {
                variable,
                target: target.to_string(),
            },
        }
    }
}

impl Event {
    /// Every text that a user or a run had a hand in.
    pub(super) fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Start {
                command, policy, ..
            } => command.iter_mut().chain(&mut policy.rules).collect(),
            Self::Connection { target }
            | Self::SecretUsed { target, .. }
            | Self::Grant { target, .. } => vec![target],
            Self::Step { label, .. } => vec![label],
            Self::Refusal { target, reason, .. } => vec![target, reason],
            Self::Question {
                process, target, ..
            } => vec![process, target],
            Self::Enforced { .. }
            | Self::Login { .. }
            | Self::Answer { .. }
            | Self::Dropped { .. }
            | Self::Exit { .. } => Vec::new(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// RFC 3339, in UTC.
    pub time: String,
    pub run: String,
    /// The supervisor's.
    pub pid: u32,
    #[serde(flatten)]
    pub event: Event,
}
