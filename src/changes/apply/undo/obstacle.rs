//! What can stand in the way of an undo.

use crate::git::Gap;

/// Why a path stays as the commit left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Edited,
    /// The process, escaped.
    Open(String),
    CheckedOut,
    /// The work tree that was on this branch is on another now.
    LeftBehind,
    Pruned(Gap),
}

impl Obstacle {
    /// What to say after the path, unless it was simply edited.
    pub fn remark(&self) -> String {
        match self {
            Self::Edited => String::new(),
            Self::Open(process) => format!(": {process} has it open for writing"),
            Self::CheckedOut => ": a work tree is on this branch".to_owned(),
            Self::LeftBehind => ": you have left this branch; switch back to it first".to_owned(),
            Self::Pruned(gap) => {
                format!(": git has pruned the commit that it pointed to before ({gap})")
            }
        }
    }
}
