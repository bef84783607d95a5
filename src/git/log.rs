//! New commits in full: who made each, what it says, and which paths it changes.

use std::collections::HashSet;

use super::history::{MAX_COMMIT_BYTES, MAX_NEW_COMMITS, fields};
use super::objects::Objects;
use super::tree::TreeChange;

pub struct LogEntry {
    pub id: String,
    pub parents: Vec<String>,
}

pub struct Log {
    /// Newest first.
    pub entries: Vec<LogEntry>,
    /// Whether there are more.
    pub capped: bool,
}

/// Bytes that a run may have chosen.
pub struct CommitText {
    /// `NAME <ADDRESS> SECONDS ZONE`
    pub author: Vec<u8>,
    pub message: Vec<u8>,
}

impl Objects {
    /// The commits that can be reached from one of `tips` and from none of `known`.
    pub fn log(&self, tips: &[String], known: &[String]) -> Log {
        let (new, is_complete) = self.new_commits(tips, known);
        Log {
            capped: !is_complete || new.len() > MAX_NEW_COMMITS,
            entries: (new.into_iter().take(MAX_NEW_COMMITS))
                .map(|commit| LogEntry {
                    id: commit.id,
                    parents: commit.parents,
                })
                .collect(),
        }
    }

    /// The newest commit that both lead to.
    pub fn merge_base(&self, own: &str, other: &str) -> Option<String> {
        let log = self.log(&[own.to_owned()], &[other.to_owned()]);
        if log.entries.is_empty() || log.capped {
            return (!log.capped).then(|| own.to_owned());
        }
        let new: HashSet<_> = log.entries.iter().map(|entry| &entry.id).collect();
        let parents = log.entries.iter().flat_map(|entry| &entry.parents);
        let shared = parents.filter(|parent| !new.contains(parent));
        let newer = |a, b| if self.leads_to(a, b) { b } else { a };
        shared.map(String::as_str).reduce(newer).map(str::to_owned)
    }

    /// Against the first parent. Of a merge, only the paths that differ from every parent.
    pub fn changes_of(&self, entry: &LogEntry) -> Option<Vec<TreeChange>> {
        let mut parents = entry.parents.iter().map(String::as_str);
        let mut changes = self.tree_diff(parents.next(), &entry.id)?;
        for parent in parents {
            let others = self.tree_diff(Some(parent), &entry.id)?;
            let differing: HashSet<_> = others.into_iter().map(|other| other.path).collect();
            changes.retain(|change| differing.contains(&change.path));
        }
        Some(changes)
    }

    pub fn commit_text(&self, id: &str) -> Option<CommitText> {
        let bytes = self.read(id, MAX_COMMIT_BYTES)?.bytes;
        let start = memchr::memmem::find(&bytes, b"\n\n").map_or(bytes.len(), |gap| gap + 2);
        let author = fields(&bytes, "author ").next().unwrap_or_default();
        Some(CommitText {
            author: author.to_vec(),
            message: bytes[start..].to_vec(),
        })
    }
}
