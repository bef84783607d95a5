//! Telling the user of what a setting names and a run does not get.

use std::path::{Path, PathBuf};

use super::View;
use crate::common::report::Reporter;
use crate::common::text::some_of;
use crate::policy::spelling::abbreviate;

const MOST_NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    Secret,
    BehindLink,
    OfRepository,
    /// The same, where no grant is suggested.
    SecretOfRepository,
    Patch,
}

impl LeftOut {
    pub fn tell(self, paths: &[PathBuf], home: &Path, reporter: &dyn Reporter) {
        let why = match self {
            _ if paths.is_empty() => return,
            Self::Secret => "which may hold or print a secret; `--allow-read PATH` grants one",
            Self::BehindLink => {
                "where a library path leads by a symlink that a run could have made; \
                 `--allow-read PATH` grants one"
            }
            Self::OfRepository => {
                "which the repository's git settings name, so git goes without; \
                 if you set that, `--allow-read PATH` grants one"
            }
            Self::SecretOfRepository => {
                "which the repository's git settings name, and which may hold a secret"
            }
            Self::Patch => "which cargo's settings patch in; `--allow-read PATH` grants one",
        };
        let names = some_of(paths.iter().map(|path| abbreviate(path, home)), MOST_NAMED);
        reporter.note(format!("the run does not get {names}, {why}"));
    }
}

impl View<'_> {
    /// Notes a path to be named, unless the run has it or the user hides it.
    pub fn leave_out(&mut self, path: &Path, why: LeftOut) {
        if let Some(found) = self.resolver.find(path)
            && self.showing(&found.path).is_none()
            && !self.is_own(&found.path)
            && !self.is_hidden(path)
            && !self.is_hidden(&found.path)
        {
            // Nothing else keeps the symlinks on the way to what a repository names.
            let is_spelt = why == LeftOut::OfRepository;
            let named = if is_spelt { path } else { &found.path };
            (self.left_out.entry(why).or_default()).insert(named.to_owned());
        }
    }

    pub fn tell_of_left_out(&mut self, reporter: &dyn Reporter) {
        for (why, paths) in std::mem::take(&mut self.left_out) {
            // A later offer may have brought it, or a copy.
            let is_missing =
                |path: &PathBuf| self.showing(path).is_none() && !self.grants.contains_key(path);
            let paths: Vec<_> = paths.into_iter().filter(is_missing).collect();
            why.tell(&paths, &self.dirs.home, reporter);
        }
    }
}
