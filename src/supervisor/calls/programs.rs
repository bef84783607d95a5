//! Rules on programs. They are guardrails: a run can copy a program, or bring its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::caller::Caller;
use super::messages::{Notice, ProgramRules};
use crate::common::text::{command_line, quote};
use crate::sys::seccomp::Verdict;

/// Not EACCES, on which a search of PATH goes on to the next directory.
pub const REFUSED: Verdict = Verdict::Fail(Errno::PERM);
const MOST_ARGUMENTS: usize = 64;
const LONGEST_SHOWN: usize = 2000;

/// A program that is about to be executed.
struct Program {
    /// As the caller named it.
    path: PathBuf,
    /// With symlinks resolved.
    real_path: PathBuf,
    identity: (u64, u64),
}

pub fn judge(caller: &Caller<'_>, rules: &ProgramRules) -> (Option<Verdict>, Option<Notice>) {
    let [base, path, arguments] = match caller.call.arguments {
        [path, arguments, ..] if caller.call.number == libc::SYS_execve => {
            [libc::AT_FDCWD as u64, path, arguments]
        }
        [base, path, arguments, ..] => [base, path, arguments],
    };
    let Some(path) = caller.string_at(path) else {
        return (Some(REFUSED), None);
    };
    // A search of PATH tries many names that do not exist.
    let Some(program) = Program::find(caller, base, path.into()) else {
        return (None, None);
    };
    let is_named = |name: &str| program.is_named(name, &rules.search_path);
    let mut words = vec![program.path.file_name().unwrap_or_default().to_owned()];
    words.extend(
        caller
            .strings_at(arguments, MOST_ARGUMENTS)
            .into_iter()
            .skip(1),
    );

    if let Some(rule) = rules.deny.iter().find(|rule| is_named(rule)) {
        let (program, rule) = (quote(&words[0]), rule.clone());
        return (Some(REFUSED), Some(Notice::Denied { program, rule }));
    }
    let applies = |rule: &Vec<String>| {
        rule.split_first()
            .is_some_and(|(name, leading)| starts_with(&words[1..], leading) && is_named(name))
    };
    let asking: Vec<_> = rules
        .ask
        .iter()
        .filter(|rule| applies(rule))
        .cloned()
        .collect();
    let notice = (!asking.is_empty() && !rules.allow.iter().any(applies)).then(|| Notice::Ask {
        call_id: caller.call.id,
        process: caller.name(),
        command: abridged(&words),
        rules: asking,
    });
    (None, notice)
}

fn abridged(words: &[OsString]) -> String {
    let line = command_line(words);
    let is_cut = words.len() == MOST_ARGUMENTS || line.chars().count() > LONGEST_SHOWN;
    format!(
        "{line:.LONGEST_SHOWN$}{}",
        if is_cut { " … (cut short)" } else { "" }
    )
}

fn starts_with(arguments: &[OsString], leading: &[String]) -> bool {
    leading.len() <= arguments.len()
        && leading
            .iter()
            .zip(arguments)
            .all(|(wanted, given)| given == wanted.as_str())
}

impl Program {
    fn find(caller: &Caller<'_>, base: u64, path: PathBuf) -> Option<Self> {
        let file = caller.open(base, &path)?;
        let (stat, real_path) = (rustix::fs::fstat(&file).ok()?, caller.path_of(&file)?);
        let path = if path == Path::new("") {
            real_path.clone()
        } else {
            path
        };
        Some(Self {
            path,
            real_path,
            identity: (stat.st_dev, stat.st_ino),
        })
    }

    fn is_named(&self, rule: &str, search_path: &OsStr) -> bool {
        let rule = Path::new(rule);
        let has_name = |path: &PathBuf| path == rule || path.file_name() == Some(rule.as_os_str());
        [&self.path, &self.real_path].into_iter().any(has_name)
            || std::env::split_paths(search_path)
                .any(|directory| self.is_alias_of(&directory.join(rule)))
    }

    /// Many programs can be one file, as `cargo` and `rustc` are `rustup`. So the same file counts
    /// only where it is named after the program, as `python3.11` is after `python3`.
    fn is_alias_of(&self, program: &Path) -> bool {
        let name = |path: &Path| {
            path.file_name()
                .unwrap_or_default()
                .as_encoded_bytes()
                .to_vec()
        };
        program
            .metadata()
            .is_ok_and(|it| (it.dev(), it.ino()) == self.identity)
            && program
                .canonicalize()
                .is_ok_and(|real| name(&real).starts_with(&name(program)))
    }
}
