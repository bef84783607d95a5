//! What each path in a git directory is for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::refs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Named by its contents, so it is only ever added.
    Object,
    Ref,
    PackedRefs,
    Index,
    /// HEAD and the like. If both sides changed it, the repository is held.
    State,
    /// Only appended to.
    Log,
    /// Of passing use. If both sides changed it, the host's stays.
    Note,
    /// A lock, or a cache of objects that the host keeps for itself. It never crosses.
    Local,
    /// Git may run it or be steered by it.
    Active(&'static str),
}

/// Holds a directory of records for each linked work tree.
pub const WORK_TREES: &str = "worktrees";
pub const UNKNOWN: Class = Class::Active("git data of an unknown kind");
pub const UNFINISHED: &str = "an unfinished rebase or bisection, which can run commands";
pub const OPERATION: Class = Class::Active(UNFINISHED);

/// The class of a regular file, by its path within the git directory.
pub fn classify(path: &Path) -> Class {
    let Some(text) = path.to_str() else {
        return if refs::is_name(path) {
            Class::Ref
        } else {
            UNKNOWN
        };
    };
    match text.split('/').collect::<Vec<_>>()[..] {
        ["hooks", name] if name.ends_with(".sample") => Class::Note,
        ["hooks", ..] => Class::Active("a git hook"),
        ["objects", "info", "alternates" | "http-alternates"] => UNKNOWN,
        ["objects", fan, rest] if fan.len() == 2 && refs::is_id(&[fan, rest].concat()) => {
            Class::Object
        }
        ["objects", "pack", name] if is_pack(name) => Class::Object,
        ["lfs", "objects", _, _, _] => Class::Object,
        ["objects" | "lfs", ..] | ["info", "refs"] | ["gc.pid" | "gc.log"] => Class::Local,
        [.., name] if name.ends_with(".lock") => Class::Local,
        _ if path.starts_with(refs::HOST_REFS) => Class::Local,
        ["refs", ..] if refs::is_name(path) => Class::Ref,
        [refs::PACKED] => Class::PackedRefs,
        ["shallow"] => Class::State,
        ["description" | "opencode"] | ["rr-cache", ..] => Class::Note,
        ["worktrees", _, ref own @ ..] => classify_per_work_tree(own),
        ref own => classify_per_work_tree(own),
    }
}

fn classify_per_work_tree(path: &[&str]) -> Class {
    match path {
        ["config" | "config.worktree" | "commondir" | "gitdir"] | ["info", "attributes"] => {
            Class::Active("git configuration")
        }
        ["info", "sparse-checkout"] => Class::Active("the patterns of a sparse checkout"),
        ["info", "exclude"] => Class::Active("git's private ignore rules"),
        ["rebase-merge" | "rebase-apply" | "sequencer", ..] => OPERATION,
        [name] if name.starts_with("BISECT_") => OPERATION,
        ["index"] => Class::Index,
        [name] if name.starts_with("sharedindex.") => Class::Object,
        ["HEAD" | "MERGE_HEAD" | "MERGE_MODE" | "CHERRY_PICK_HEAD" | "REVERT_HEAD"]
        | ["refs" | "reftable", _, ..] => Class::State,
        ["logs", _, ..] => Class::Log,
        ["ORIG_HEAD" | "FETCH_HEAD" | "REBASE_HEAD" | "AUTO_MERGE" | "MERGE_RR"]
        | ["COMMIT_EDITMSG" | "MERGE_MSG" | "SQUASH_MSG" | "TAG_EDITMSG"] => Class::Note,
        _ => UNKNOWN,
    }
}

/// If `name` is a work tree's HEAD, the directory of that work tree's records.
pub fn records_with_head(name: &Path) -> Option<&Path> {
    let records = name.parent().filter(|_| name.ends_with("HEAD"))?;
    let is_linked = records.parent() == Some(Path::new(WORK_TREES));
    (is_linked || records.as_os_str().is_empty()).then_some(records)
}

/// The id that a path ending in `objects/XX/REST` stands for.
pub fn loose_object_id(path: &Path) -> Option<String> {
    let mut names = path.iter().rev().map(OsStr::to_str);
    let (rest, fan) = (names.next()??, names.next()??);
    Some([fan, rest].concat()).filter(|id| names.next() == Some(Some("objects")) && refs::is_id(id))
}

fn is_pack(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(stem, extension)| {
        stem.rsplit_once('-').is_some_and(|(_, id)| refs::is_id(id))
            && !stem.starts_with('.')
            && matches!(extension, "pack" | "idx" | "rev" | "mtimes" | "promisor")
    })
}

/// Whether git makes and removes directories here as it needs them.
pub fn has_incidental_directories(path: &Path) -> bool {
    ["refs", "logs", "objects", "lfs"]
        .iter()
        .any(|top| path.starts_with(top))
}

/// Whether a path leads through `.git`, or lies in a root that is a bare `NAME.git`.
pub fn in_git_dir(root: &Path, path: &Path) -> bool {
    root.as_os_str().as_bytes().ends_with(b".git")
        || root.iter().chain(path).any(|name| name == ".git")
}

/// Whether an absolute path is where git keeps an index.
pub fn is_index(path: &Path) -> bool {
    let is_gits = |name: &OsStr| name.as_bytes().ends_with(b".git") || name == "worktrees";
    path.ends_with("index") && path.iter().any(is_gits)
}

/// Whether this directory within a git directory is large, and needs no bases.
pub fn is_bulk(path: &Path) -> bool {
    matches!(
        path.file_name().and_then(OsStr::to_str),
        Some("objects" | "lfs")
    ) && !path.iter().any(|name| name == "refs")
}

/// The nearest `.git` at or above `path`.
pub fn git_dir_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|up| up.ends_with(".git"))
}

/// The class of an absolute path, if it lies in `.git` and is no hook or configuration there.
pub fn inert_class(path: &Path) -> Option<Class> {
    // Most paths end here, sooner than their names could be told apart.
    memchr::memmem::find(path.as_os_str().as_bytes(), b".git")?;
    let git_dir = git_dir_of(path)?;
    let class = classify(path.strip_prefix(git_dir).ok()?);
    (class == UNKNOWN || !matches!(class, Class::Active(_))).then_some(class)
}
