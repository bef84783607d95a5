//! The parts of the project's repository that lie outside it.
//!
//! A `.git` file and `commondir` say where those are, but a run or a cloned archive can write
//! both. So a git directory is staged only if it points back at this work tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::common::error::OrAbsent;
use crate::common::report::Reporter;
use crate::common::text::{count, quote, show};
use crate::git::{WorkTree, config_entries, config_values};
use crate::policy::credentials::holds_credential;
use crate::policy::view::{Hidden, Resolved, View, is_within};
use crate::policy::{Origin, read_small};

const PART: &str = "git directory";

/// The top of the work tree that the project is in, which is from now on as untrusted as it.
pub fn find_repository(view: &mut View) -> Option<PathBuf> {
    let project = view.project;
    for top in project.ancestors() {
        if view.check_writable(top).is_err() {
            break;
        }
        let Ok(marker) = top.join(".git").symlink_metadata() else {
            continue;
        };
        // As for git itself, a repository above the project that another user owns is ignored.
        let is_ours = marker.uid() == rustix::process::geteuid().as_raw();
        if top != project && !is_ours {
            break;
        }
        view.resolver.distrust(top);
        return Some(top.to_owned());
    }
    None
}

/// Returns its configuration, if git will work in the run.
pub fn offer_repository(view: &mut View, top: &Path, reporter: &dyn Reporter) -> Option<String> {
    let Resolved {
        path: git_dir,
        links,
        ..
    } = git_directory(view, top)?;
    let shared = if is_within(&git_dir, top) {
        Some(git_dir.clone())
    } else {
        vouched_for(view, top, &git_dir)
    };
    let Some(shared) = shared
        .filter(|shared| view.check_writable(shared).is_ok() && !view.secrets.include(shared))
    else {
        if view.showing(&git_dir).is_none() {
            reporter.warn(format!(
                "git will not work in the run: {} does not name this work tree as its own",
                show(&git_dir)
            ));
            reporter.hint(format!(
                "if the repository is yours, add `--allow {}`",
                quote(&git_dir)
            ));
        }
        return None;
    };
    let config = shared.join("config");
    let settings = view.read_settings(&config)?;
    // Without the rest of the work tree, git would take it for deleted.
    if top != view.project {
        view.offer_read(top, "repository");
    }
    if !is_within(&shared, view.project) {
        view.keep_links(&links, &Origin::BuiltIn(PART));
        view.offer_staged(&shared, PART);
    }
    show_other_work_trees(view, top, &shared);
    let mut entries = holds_credential(&settings)
        .then(|| config_entries(settings.as_bytes()))
        .into_iter()
        .flatten();
    if let Some(entry) = entries.find(|entry| {
        entry
            .value
            .as_ref()
            .is_some_and(|it| holds_credential(&String::from_utf8_lossy(it)))
    }) {
        reporter.warn(format!(
            "the run can read the credential in {} ({}.{})",
            show(&config),
            entry.section,
            entry.name
        ));
        reporter.hint("keep it in a credential helper instead, which runs do not get");
    }
    drop(entries);
    Some(settings)
}

/// Git prunes the records of a work tree whose `.git` it cannot see, so each gets a stand-in.
fn show_other_work_trees(view: &mut View, top: &Path, shared: &Path) {
    let own = WorkTree {
        top: top.to_owned(),
        git_dir: shared.to_owned(),
        common_dir: shared.to_owned(),
    };
    for other in own.siblings() {
        let pointer = other.top.join(".git");
        if view.showing(&pointer).is_none() && view.is_offerable(&pointer) {
            let text = [b"gitdir: ", other.git_dir.as_os_str().as_bytes(), b"\n"].concat();
            view.generate(&pointer, text, "another work tree");
        }
    }
}

/// Where `.git` says the git directory is.
fn git_directory(view: &mut View, top: &Path) -> Option<Resolved> {
    let mut found = view.resolver.follow(&top.join(".git")).ok()?;
    if found.is_file() && is_within(&found.path, top) {
        let pointer = read_small(&found.path).or_absent(&found.path)?;
        found = view
            .resolver
            .follow(&top.join(as_path(pointer.strip_prefix(b"gitdir:")?)))
            .ok()?;
    }
    found.is_dir().then_some(found)
}

/// The directory to stage for a git directory outside the work tree, if it names that work tree.
fn vouched_for(view: &mut View, top: &Path, git_dir: &Path) -> Option<PathBuf> {
    let mut names_top = |written: &[u8], suffix: &str| {
        let named = git_dir.join(as_path(written));
        let named = if suffix.is_empty() {
            Some(&*named)
        } else {
            named.parent().filter(|_| named.ends_with(suffix))
        };
        named.is_some_and(|named| {
            view.resolver
                .follow(named)
                .is_ok_and(|found| found.path == top)
        })
    };
    // A linked work tree's is COMMON/worktrees/NAME. Its place is proof; `commondir` is not.
    if let Some(worktrees) = git_dir
        .parent()
        .filter(|parent| parent.ends_with("worktrees"))
        && read_small(&git_dir.join("gitdir")).is_ok_and(|back| names_top(&back, ".git"))
    {
        let common = worktrees.parent()?;
        let is_repository = common.join("objects").is_dir() && common.join("HEAD").is_file();
        return is_repository.then(|| common.to_owned());
    }
    // A submodule's names its work tree in `core.worktree`.
    let config = read_small(&git_dir.join("config")).or_absent(git_dir)?;
    let work_tree = config_values(&config, "core.worktree").pop()?;
    names_top(&work_tree, "").then(|| git_dir.to_owned())
}

fn as_path(line: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(line.trim_ascii()))
}

pub fn warn_of_tracked(top: &Path, hidden: &[Hidden], reporter: &dyn Reporter) {
    let mut within = hidden
        .iter()
        .filter_map(|hidden| hidden.path.strip_prefix(top).ok())
        .peekable();
    let work_tree = within.peek().and_then(|_| WorkTree::at(top));
    let Some(tracked) = work_tree.and_then(|work_tree| work_tree.tracked_paths()) else {
        return;
    };
    let mut found = within.filter(|path| tracked.contains(path) || tracked.holds_within(path));
    if let Some(first) = found.next() {
        let others = match found.count() {
            0 => String::new(),
            more => format!(" (and {})", count(more, "other path")),
        };
        reporter.warn(format!(
            "{}{others} is hidden but tracked: the run can read it in git's history",
            show(first)
        ));
        reporter
            .hint("git in the run sees it as deleted, and `git commit -a` there would record that");
    }
}
