//! The configuration that git would use in a work tree: every file, with its includes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_glob::wildmatch::Mode;

use super::config::{ConfigEntry, config_entries, is_true};
use super::reftable::{self, Stack};
use super::work_tree::{WorkTree, read};
use crate::common::tree::split;

pub const MAX_CONFIG: u64 = 1 << 20;
/// Git's own limit.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_FILES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// What git would read now.
    Effective,
    /// What it could come to read: on another branch, say, or in another shell.
    Possible,
}

/// Where a configuration comes from.
pub struct Sources<'a> {
    pub work_tree: &'a WorkTree,
    pub scope: Scope,
    pub variable: &'a dyn Fn(&str) -> Option<OsString>,
    pub file: &'a dyn Fn(&Path) -> Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Config {
    /// The weakest first.
    pub entries: Vec<ConfigEntry>,
    /// Each file that was looked for, whether or not it is there.
    pub files: Vec<PathBuf>,
    home: PathBuf,
}

impl Config {
    /// As the host's files and this process's variables have it.
    pub fn of(work_tree: &WorkTree) -> Self {
        Self::read(&Sources {
            work_tree,
            scope: Scope::Effective,
            variable: &|name| std::env::var_os(name),
            file: &|path| read(path, MAX_CONFIG),
        })
    }

    pub fn read(sources: &Sources) -> Self {
        let pass = |urls: Option<&[Vec<u8>]>| {
            let mut reader = Reader {
                sources,
                urls,
                needs_urls: false,
                config: Self {
                    home: (sources.variable)("HOME").unwrap_or_default().into(),
                    ..Self::default()
                },
            };
            reader.read_all();
            (reader.config, reader.needs_urls)
        };
        match pass(None) {
            (first, true) => {
                let urls = first.entries.into_iter().filter(|it| it.is("remote.*.url"));
                pass(Some(&urls.filter_map(|it| it.value).collect::<Vec<_>>())).0
            }
            (only, false) => only,
        }
    }

    /// The entry that wins for a key, as `ConfigEntry::is` spells it.
    pub fn last(&self, key: &str) -> Option<&ConfigEntry> {
        self.entries.iter().rfind(|entry| entry.is(key))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        is_true(self.last(key)?.value.as_deref())
    }

    /// A value that names a file. A relative one starts from `base`.
    pub fn path(&self, base: &Path, value: &[u8]) -> PathBuf {
        match value.strip_prefix(b"~/") {
            Some(rest) => self.home.join(OsStr::from_bytes(rest)),
            None => base.join(OsStr::from_bytes(value)),
        }
    }
}

/// `git` in the user's configuration directory.
pub fn user_directory(variable: &dyn Fn(&str) -> Option<OsString>) -> PathBuf {
    let chosen = variable("XDG_CONFIG_HOME").filter(|directory| !directory.is_empty());
    let default = || Path::new(&variable("HOME").unwrap_or_default()).join(".config");
    chosen.map_or_else(default, PathBuf::from).join("git")
}

struct Reader<'a> {
    sources: &'a Sources<'a>,
    /// Those of all remotes, once a first pass has found them.
    urls: Option<&'a [Vec<u8>]>,
    needs_urls: bool,
    config: Config,
}

impl Reader<'_> {
    fn read_all(&mut self) {
        let Sources {
            work_tree,
            variable,
            ..
        } = self.sources;
        let is_generous = self.sources.scope == Scope::Possible;
        let chosen_or = |name: &str, usual: Vec<PathBuf>| match variable(name) {
            Some(chosen) if is_generous => [usual, vec![work_tree.top.join(chosen)]].concat(),
            Some(chosen) => vec![work_tree.top.join(chosen)],
            None => usual,
        };
        let mut files = Vec::new();
        let skips_system =
            variable("GIT_CONFIG_NOSYSTEM").and_then(|it| is_true(Some(it.as_bytes())));
        if is_generous || skips_system != Some(true) {
            files = chosen_or("GIT_CONFIG_SYSTEM", vec!["/etc/gitconfig".into()]);
        }
        let global = vec![
            user_directory(variable).join("config"),
            self.config.home.join(".gitconfig"),
        ];
        files.extend(chosen_or("GIT_CONFIG_GLOBAL", global));
        let local = work_tree.common_dir.join("config");
        let text = (self.sources.file)(&local).unwrap_or_default();
        let switch = config_entries(&text).filter(|it| it.is("extensions.worktreeconfig"));
        files.push(local);
        if is_generous || switch.last().and_then(|it| is_true(it.value.as_deref())) == Some(true) {
            files.push(work_tree.git_dir.join("config.worktree"));
        }
        files.into_iter().for_each(|file| self.read_file(file, 0));
        for entry in from_variables(variable) {
            self.add(entry, &work_tree.top, 0);
        }
    }

    fn read_file(&mut self, file: PathBuf, depth: usize) {
        if depth > MAX_INCLUDE_DEPTH || self.config.files.len() == MAX_FILES {
            return;
        }
        self.config.files.push(file.clone());
        let text = (self.sources.file)(&file).unwrap_or_default();
        config_entries(&text).for_each(|entry| self.add(entry, &file, depth));
    }

    fn add(&mut self, entry: ConfigEntry, file: &Path, depth: usize) {
        let includes = entry.is("include.path")
            || (entry.is("includeif.*.path")
                && self.holds(entry.subsection.as_deref().unwrap_or_default(), file));
        let included = (entry.value.as_ref().filter(|_| includes))
            .map(|value| self.config.path(split(file).0, value));
        self.config.entries.push(entry);
        if let Some(included) = included {
            self.read_file(included, depth + 1);
        }
    }

    fn holds(&mut self, condition: &[u8], file: &Path) -> bool {
        let after = |keyword: &str| condition.strip_prefix(keyword.as_bytes());
        if self.sources.scope == Scope::Possible {
            true
        } else if let Some(pattern) = after("gitdir:") {
            self.is_in(pattern, file, Mode::empty())
        } else if let Some(pattern) = after("gitdir/i:") {
            self.is_in(pattern, file, Mode::IGNORE_CASE)
        } else if let Some(pattern) = after("onbranch:") {
            (self.branch()).is_some_and(|name| matches(&widened(pattern), &name, Mode::empty()))
        } else if let Some(pattern) = after("hasconfig:remote.*.url:") {
            self.needs_urls = true;
            let mut urls = self.urls.into_iter().flatten();
            urls.any(|url| matches(pattern, url, Mode::empty()))
        } else {
            false
        }
    }

    fn is_in(&self, pattern: &[u8], file: &Path, mode: Mode) -> bool {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let literal = |path: &Path| -> Vec<u8> {
            let bytes = path.as_os_str().as_bytes().iter();
            let escape = |byte: &u8| b"*?[\\".contains(byte).then_some(b'\\');
            bytes
                .flat_map(|byte| escape(byte).into_iter().chain([*byte]))
                .collect()
        };
        let pattern = match pattern {
            [b'~', b'/', ..] => [&literal(&real(&self.config.home)), &pattern[1..]].concat(),
            [b'.', b'/', ..] => [&literal(split(&real(file)).0), &pattern[1..]].concat(),
            [b'/', ..] => pattern.to_owned(),
            _ => [b"**/", pattern].concat(),
        };
        let git_dir = &self.sources.work_tree.git_dir;
        [&real(git_dir), git_dir]
            .iter()
            .any(|path| matches(&widened(&pattern), path.as_os_str().as_bytes(), mode))
    }

    fn branch(&self) -> Option<Vec<u8>> {
        let own = |name: &Path| (self.sources.file)(&self.sources.work_tree.git_dir.join(name));
        let head = match own(reftable::LIST.as_ref()) {
            Some(list) => {
                let mut stack = Stack::read(&list, |name| own(&Path::new("reftable").join(name)))?;
                stack.refs.remove(Path::new("HEAD"))?.value.into_bytes()
            }
            None => own("HEAD".as_ref())?,
        };
        Some(
            head.trim_ascii()
                .strip_prefix(b"ref: refs/heads/")?
                .to_owned(),
        )
    }
}

/// A pattern that ends in a slash covers all beneath it.
fn widened(pattern: &[u8]) -> Vec<u8> {
    let tail: &[u8] = if pattern.ends_with(b"/") { b"**" } else { b"" };
    [pattern, tail].concat()
}

fn matches(pattern: &[u8], text: &[u8], mode: Mode) -> bool {
    gix_glob::wildmatch(
        pattern.into(),
        text.into(),
        mode | Mode::NO_MATCH_SLASH_LITERAL,
    )
}

/// `GIT_CONFIG_KEY_0` and its kin, then what an enclosing `git -c` passed on.
fn from_variables(variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<ConfigEntry> {
    let bytes = |name: &str| variable(name).map(OsString::into_encoded_bytes);
    let count = variable("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok());
    let numbered = (0..count.unwrap_or(0_usize)).map_while(|number| {
        let key = bytes(&format!("GIT_CONFIG_KEY_{number}"))?;
        ConfigEntry::named(&key, bytes(&format!("GIT_CONFIG_VALUE_{number}")))
    });
    let passed = bytes("GIT_CONFIG_PARAMETERS").and_then(|text| shlex::bytes::split(&text));
    let passed = passed.into_iter().flatten().filter_map(|word| {
        let mut parts = word.splitn(2, |&c| c == b'=');
        ConfigEntry::named(parts.next()?, parts.next().map(<[u8]>::to_vec))
    });
    numbered.chain(passed).collect()
}
