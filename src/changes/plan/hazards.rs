//! Marks the changes that the host would run, by their names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::verdicts::HeldBefore;
use crate::changes::change::Change;
use crate::changes::side::Side;
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, split};

const LIST: &str = include_str!("hazards.txt");
/// Packages ship their authors' editor settings, and nobody works in them.
const PACKAGE_DIRECTORIES: [&str; 2] = ["node_modules", "site-packages"];
const MAX_MANIFEST: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Scripts,
    Mark,
    Hold,
}

struct Rule {
    level: Level,
    pattern: &'static str,
    what: &'static str,
}

impl Rule {
    fn parse(line: &'static str) -> Option<Self> {
        let (level, rest) = line.split_once(' ')?;
        let (pattern, what) = rest.trim_start().split_once(' ')?;
        let level = match level {
            "hold" => Level::Hold,
            "mark" => Level::Mark,
            "scripts" => Level::Scripts,
            _ => return None,
        };
        let what = what.trim_start();
        Some(Self {
            level,
            pattern,
            what,
        })
    }
}

pub struct Hazards {
    /// Each with its pattern's names, last first.
    rules: Vec<(Rule, Vec<&'static [u8]>)>,
}

impl Hazards {
    pub fn load() -> Self {
        let rules = LIST.lines().filter_map(Rule::parse).map(|rule| {
            let names = rule.pattern.rsplit('/').map(str::as_bytes).collect();
            (rule, names)
        });
        Self {
            rules: rules.collect(),
        }
    }

    /// The held names that need no matching, and what each is.
    pub fn held_names(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let held = self
            .rules
            .iter()
            .filter(|(rule, _)| rule.level == Level::Hold);
        held.map(|(rule, _)| (rule.pattern, rule.what))
    }

    /// `changes` are of one root, in sorted order.
    pub fn mark(&self, virtualenvs: &[PathBuf], held_before: &HeldBefore, changes: &mut [Change]) {
        let mut last: Option<(std::sync::Arc<Path>, Option<&Rule>)> = None;
        for change in changes {
            if change.repository.is_some() || change.runs_on_host.is_some() {
                continue;
            }
            let parent = split(&change.path).0;
            let inherited = match &last {
                Some((sibling, rule)) if split(sibling).0 == parent => *rule,
                _ => self.covering(&change.root, parent),
            };
            last = Some((change.path.clone(), inherited));
            let own = self.matching(&change.root, &change.path);
            let rule = [inherited, own, self.led_to(change)].into_iter().flatten();
            let Some(rule) = rule.max_by_key(|rule| rule.level) else {
                continue;
            };
            let is_installed = change.ignored.is_some()
                || virtualenvs.iter().any(|top| change.path.starts_with(top));
            let is_package = is_installed
                && !held_before.includes(change)
                && change
                    .path
                    .iter()
                    .any(|name| PACKAGE_DIRECTORIES.iter().any(|known| name == *known))
                && !change
                    .path
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(".git"));
            match rule.level {
                Level::Hold if !is_package => change.runs_on_host = Some(rule.what),
                _ if change.ignored.is_some() || is_package => {}
                Level::Scripts if !changes_install_scripts(change) => {}
                _ => change.attention = Some(rule.what),
            }
        }
    }

    fn covering(&self, root: &Path, directory: &Path) -> Option<&Rule> {
        let found = directory
            .ancestors()
            .filter_map(|path| self.matching(root, path));
        // A staged root may itself be, say, `.git/hooks`.
        let in_git = (root.iter().any(|name| name == ".git"))
            .then(|| self.matching(root, Path::new(".git")));
        found.chain(in_git.flatten()).max_by_key(|rule| rule.level)
    }

    fn matching(&self, root: &Path, path: &Path) -> Option<&Rule> {
        let last = path.file_name().or(root.file_name())?.as_bytes();
        let names = || {
            path.iter()
                .rev()
                .chain(root.iter().rev())
                .map(OsStr::as_bytes)
        };
        // Most rules fail on this byte, and each is tried on every change.
        let end = last.last()?.to_ascii_lowercase();
        let may_end_so = |pattern: &[u8]| {
            (pattern.last()).is_some_and(|&it| it == b'*' || it.to_ascii_lowercase() == end)
        };
        let found = self.rules.iter().find(|(_, patterns)| {
            may_end_so(patterns[0])
                && matches(patterns[0], last)
                && patterns
                    .iter()
                    .zip(names())
                    .all(|(pattern, name)| matches(pattern, name))
        });
        found.map(|(rule, _)| rule)
    }

    /// A symlink named `.vscode` decides what `.vscode/tasks.json` is.
    fn led_to(&self, change: &Change) -> Option<&Rule> {
        change
            .new
            .as_ref()
            .filter(|new| new.kind == FileKind::Symlink)?;
        let name = change.path.file_name()?.as_bytes();
        let leads = |patterns: &[&[u8]]| {
            let mut above = patterns[1..].iter().filter(|pattern| **pattern != b"*");
            above.any(|pattern| matches(pattern, name))
        };
        let found = self.rules.iter().find(|(_, patterns)| leads(patterns));
        found.map(|(rule, _)| rule)
    }
}

pub fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| matches(rest, &name[skip..])),
        ([a, pattern @ ..], [b, name @ ..]) => a.eq_ignore_ascii_case(b) && matches(pattern, name),
        _ => false,
    }
}

/// A manifest that cannot be read counts as having new ones.
fn changes_install_scripts(change: &Change) -> bool {
    let scripts = |side: &Option<Side>| side.as_ref().map_or(Some(Vec::new()), install_scripts);
    scripts(&change.new).is_none_or(|new| !new.is_empty() && Some(new) != scripts(&change.old))
}

/// The scripts that a package manager runs unasked.
fn install_scripts(manifest: &Side) -> Option<Vec<String>> {
    let manifest: serde_json::Value = serde_json::from_slice(&manifest.snapshot(MAX_MANIFEST)?)
        .or_log("a manifest that does not parse counts as having install scripts")?;
    let runs_unasked = |name: &str| {
        let events = [
            "install", "prepare", "publish", "pack", "-update-", "autoload",
        ];
        events.iter().any(|event| name.contains(event))
    };
    let scripts = manifest["scripts"].as_object().into_iter().flatten();
    let scripts = scripts.filter(|(name, _)| runs_unasked(name));
    Some(
        scripts
            .map(|(name, script)| format!("{name} {script}"))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_list_is_a_rule() {
        let lines = LIST
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        assert_eq!(lines.count(), Hazards::load().rules.len());
    }
}
