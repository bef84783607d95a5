//! Which paths git ignores, by the rules that the host has. A run's own rules count for nothing.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_glob::pattern::Case;
use gix_glob::{Pattern, wildmatch};

use super::effective_config::user_directory;
use super::{Config, Index, WorkTree, read_host_file};
use crate::common::error::OrLog;
use crate::common::tree::{Tree, split};

const MAX_RULES_BYTES: u64 = 1 << 20;

/// Reads the rules of a directory when a path first leads through it. Fastest in sorted order.
pub struct IgnoreRules {
    host: Arc<Tree>,
    /// From the top of the repository down to the root; empty until first needed.
    outer: Vec<Level>,
    /// From beneath the root down to the parent of the last path.
    inner: Vec<Level>,
}

struct Level {
    directory: PathBuf,
    name: OsString,
    state: State,
    /// The weakest first.
    rules: Vec<Pattern>,
    /// Where a repository starts, the rules above it end.
    repository: Option<Repository>,
}

struct Repository {
    work_tree: WorkTree,
    case: Case,
    tracked: OnceCell<Option<Index>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    OnHost,
    New,
    Ignored,
    GitData,
}

impl IgnoreRules {
    pub fn of(host: &Arc<Tree>) -> Self {
        Self {
            host: host.clone(),
            outer: Vec::new(),
            inner: Vec::new(),
        }
    }

    /// How many leading components of `path` name the topmost thing that is ignored.
    pub fn covering(&mut self, path: &Path, is_directory: bool) -> Option<usize> {
        if self.outer.is_empty() {
            self.enter_root();
        }
        let name = path.file_name()?;
        self.enter(split(path).0);
        let absolute = self.host.path.join(path);
        let depth = match self.levels().next()?.state {
            State::GitData => return None,
            State::Ignored => self.inner.len(),
            _ if name != ".git" && self.matches(&absolute, is_directory) => self.inner.len() + 1,
            _ => return None,
        };
        (!self.ask_index(&absolute, Index::contains)).then_some(depth)
    }

    /// Whether a directory is ignored, and nothing in it is tracked.
    pub fn skips(&mut self, directory: &Path) -> bool {
        self.covering(directory, true).is_some()
            && !self.ask_index(&self.host.path.join(directory), Index::holds_within)
    }

    /// Whether a file is ignored along with its directory, and not by a rule of its own.
    pub fn skips_file(&mut self, file: &Path) -> bool {
        self.covering(split(file).0, true).is_some() && self.covering(file, false).is_some()
    }

    fn enter_root(&mut self) {
        let root = self.host.path.clone();
        let top = WorkTree::enclosing(&root).map_or(root.to_path_buf(), |found| found.top);
        let mut directories: Vec<_> = root
            .ancestors()
            .take_while(|up| up.starts_with(&top))
            .collect();
        while let Some(directory) = directories.pop() {
            let rules = || {
                Tree::open(directory)
                    .or_log("a root has no ignore rules")?
                    .small_file(".gitignore".as_ref(), MAX_RULES_BYTES)
            };
            if directory.ends_with(".git") {
                return self
                    .outer
                    .push(Level::without_rules(directory, State::GitData));
            }
            // A project is not output, even in a repository of dotfiles that ignores all else.
            if self.matches(directory, true) {
                self.outer.clear();
            }
            self.outer.push(Level::on_host(directory, rules));
        }
    }

    /// Makes `inner` lead to `parent`, or to the directory above it that settles the question.
    fn enter(&mut self, parent: &Path) {
        let shared = self
            .inner
            .iter()
            .zip(parent)
            .take_while(|(level, name)| level.name == *name)
            .count();
        self.inner.truncate(shared);
        for name in parent.iter().skip(shared) {
            let is_open = |above: &&Level| matches!(above.state, State::OnHost | State::New);
            let Some(above) = self.levels().next().filter(is_open) else {
                break;
            };
            self.inner.push(self.level_beneath(above, name));
        }
    }

    fn level_beneath(&self, above: &Level, name: &OsStr) -> Level {
        let directory = above.directory.join(name);
        let relative = directory
            .strip_prefix(&self.host.path)
            .unwrap_or(&directory);
        let state = if name == ".git" {
            State::GitData
        } else if self.matches(&directory, true) {
            State::Ignored
        } else if above.state == State::OnHost
            && matches!(self.host.directory(relative), Ok(Some(_)))
        {
            let rules = || {
                self.host
                    .small_file(&relative.join(".gitignore"), MAX_RULES_BYTES)
            };
            return Level::on_host(&directory, rules);
        } else {
            State::New
        };
        Level::without_rules(&directory, state)
    }

    /// Deepest first.
    fn levels(&self) -> impl Iterator<Item = &Level> + use<'_> {
        self.outer.iter().chain(&self.inner).rev()
    }

    fn repository(&self) -> Option<&Repository> {
        self.levels().find_map(|level| level.repository.as_ref())
    }

    fn matches(&self, path: &Path, is_directory: bool) -> bool {
        let case = self.repository().map_or(Case::Sensitive, |it| it.case);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        for level in self.levels() {
            if !level.rules.is_empty()
                && let Ok(relative) = path.strip_prefix(&level.directory)
            {
                let relative = relative.as_os_str().as_bytes();
                let name = memchr::memrchr(b'/', relative).map(|slash| slash + 1);
                let applies = |rule: &&Pattern| {
                    rule.matches_repo_relative_path(
                        relative.into(),
                        name,
                        Some(is_directory),
                        case,
                        mode,
                    )
                };
                if let Some(rule) = level.rules.iter().rfind(applies) {
                    return !rule.is_negative();
                }
            }
            if level.repository.is_some() {
                break;
            }
        }
        false
    }

    fn ask_index(&self, path: &Path, question: fn(&Index, &Path) -> bool) -> bool {
        let Some(Repository {
            work_tree, tracked, ..
        }) = self.repository()
        else {
            return false;
        };
        let tracked = tracked.get_or_init(|| work_tree.tracked_paths());
        (tracked.as_ref().zip(path.strip_prefix(&work_tree.top).ok()))
            .is_some_and(|(tracked, relative)| question(tracked, relative))
    }
}

impl Level {
    fn without_rules(directory: &Path, state: State) -> Self {
        Self {
            directory: directory.to_owned(),
            name: split(directory).1.to_owned(),
            state,
            rules: Vec::new(),
            repository: None,
        }
    }

    fn on_host(directory: &Path, own_rules: impl FnOnce() -> Option<Vec<u8>>) -> Self {
        let mut level = Self::without_rules(directory, State::OnHost);
        let mut texts = Vec::new();
        if let Some(work_tree) = WorkTree::at(directory) {
            let config = Config::of(&work_tree);
            let chosen = config
                .last("core.excludesfile")
                .and_then(|it| it.value.as_ref());
            let users = match chosen {
                Some(name) => config.path(directory, name),
                None => user_directory(&|name| std::env::var_os(name)).join("ignore"),
            };
            let files = [users, work_tree.common_dir.join("info/exclude")];
            texts.extend(files.map(|file| read_host_file(&file, MAX_RULES_BYTES)));
            level.repository = Some(Repository {
                work_tree,
                case: match config.flag("core.ignorecase") {
                    Some(true) => Case::Fold,
                    _ => Case::Sensitive,
                },
                tracked: OnceCell::new(),
            });
        }
        texts.push(own_rules());
        for text in texts.iter().flatten() {
            let lines = gix_ignore::parse(text, false);
            level.rules.extend(lines.map(|(pattern, ..)| pattern));
        }
        level
    }
}
