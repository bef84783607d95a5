//! What a run can ask for, and how it can be answered.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::common::text::{command_line, quote, show};
use crate::wire::rules::Target;

pub(super) const LISTEN: &str = "listen";

#[derive(Clone, Debug)]
pub enum Subject {
    File {
        path: PathBuf,
        access: FileAccess,
    },
    Host(Target),
    Listen(u16),
    /// `command` is quoted for a shell, and `rule` is the one that it matched.
    Program {
        command: String,
        rule: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAccess {
    Read,
    Execute,
    List,
    Enter,
    Write,
    /// The mode or times of a directory.
    Alter,
    Create,
    Delete,
    Rename,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// This one time
    Once,
    /// For the rest of the run
    #[strum(to_string = "run", serialize = "yes")]
    Run,
    /// For every run of this project
    Always,
    /// Refuse, and do not ask again in this run
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub answer: Answer,
    /// For a file: its whole directory.
    pub directory: bool,
    /// For a read: staged writes too.
    pub writable: bool,
}

impl From<Answer> for Decision {
    fn from(answer: Answer) -> Self {
        Self {
            answer,
            directory: false,
            writable: false,
        }
    }
}

impl Answer {
    pub fn word(self) -> &'static str {
        match self {
            Self::Once => "once",
            Self::Run => "run",
            Self::Always => "always",
            Self::No => "no",
        }
    }
}

impl FileAccess {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::Execute | Self::List | Self::Enter)
    }

    pub fn is_of_a_file(self) -> bool {
        matches!(self, Self::Read | Self::Execute | Self::Write)
    }

    /// The least that must be granted for this access to `path`.
    pub fn needs(self, path: &Path) -> &Path {
        match self {
            Self::Create | Self::Delete | Self::Rename => path.parent().unwrap_or(path),
            _ => path,
        }
    }
}

impl Subject {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::File { access, .. } => match access {
                FileAccess::Read => "read",
                FileAccess::Execute => "execute",
                FileAccess::List => "list",
                FileAccess::Enter => "enter",
                FileAccess::Write | FileAccess::Alter => "write",
                FileAccess::Create => "create",
                FileAccess::Delete => "delete",
                FileAccess::Rename => "rename",
            },
            Self::Host(_) => "connect",
            Self::Listen(_) => LISTEN,
            Self::Program { .. } => "run",
        }
    }

    /// Escaped.
    pub fn target(&self) -> String {
        match self {
            Self::File { path, .. } => show(path),
            Self::Host(target) => target.to_string(),
            Self::Listen(port) => port.to_string(),
            Self::Program { command, .. } => command.clone(),
        }
    }

    /// What follows the name of the process in a question.
    pub fn wish(&self) -> String {
        let (verb, target) = (self.verb(), self.target());
        match self {
            Self::Host(_) => format!("wants to connect to {target}"),
            Self::Listen(_) => format!("listens on port {target}"),
            _ => format!("wants to {verb} {target}"),
        }
    }

    /// What an answer for the run would grant.
    pub fn grant(&self) -> String {
        match self {
            Self::File { path, access } if access.writes() => {
                format!(
                    "reading and writing {}, staged in the box",
                    show(access.needs(path))
                )
            }
            Self::File { path, .. } => format!("reading {}", show(path)),
            Self::Host(target) => format!("connecting to {target}"),
            Self::Listen(port) => {
                format!("serving it on this machine's loopback, at localhost:{port}")
            }
            Self::Program { rule, .. } => format!("every `{}`", command_line(rule)),
        }
    }

    /// What would have allowed it from the start. Subjects that share it are the same question.
    pub fn cure(&self) -> String {
        match self {
            Self::File { path, access } if access.writes() => {
                format!("--allow {}", quote(access.needs(path)))
            }
            Self::File { path, .. } => format!("--allow-read {}", quote(path)),
            Self::Host(target) => format!("--allow-host {}", quote(target.rule().to_string())),
            // The host keeps the low ports for root.
            Self::Listen(port @ ..1024) => format!("--publish {}:{port}", 8000 + port),
            Self::Listen(port) => format!("--publish {port}"),
            Self::Program { rule, .. } => {
                format!("--ask, or drop --ask-exec {}", quote(rule.join(" ")))
            }
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_program = matches!(self, Self::Program { .. });
        self.cure() == other.cure() && (!is_program || self.target() == other.target())
    }

    /// A mount cannot be taken back from a run, so "once" is for what needs none.
    pub fn answers(&self) -> &'static [Answer] {
        match self {
            Self::File {
                access: FileAccess::Read,
                ..
            }
            | Self::Host(_)
            | Self::Program { .. } => &[Answer::Once, Answer::Run, Answer::Always, Answer::No],
            _ => &[Answer::Run, Answer::Always, Answer::No],
        }
    }

    /// The path that `decision` grants, and whether it may be written to.
    pub fn path_granted(&self, decision: Decision) -> Option<(&Path, bool)> {
        let Self::File { path, access } = self else {
            return None;
        };
        let directory = path
            .parent()
            .filter(|_| decision.directory && access.is_of_a_file());
        Some((
            directory.unwrap_or(access.needs(path)),
            access.writes() || decision.writable,
        ))
    }
}
