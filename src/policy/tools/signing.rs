//! Whether git signs inside. A run has no keys, and a commit that cannot be signed fails.

use std::ffi::OsString;

use super::ssh::SshAgent;
use crate::git::ConfigEntry;
use crate::policy::view::View;

/// Ends the run's own configuration file.
pub const UNSIGNED: &str = "[commit]\n\tgpgSign = false\n[push]\n\tgpgSign = false\n\
                            [tag]\n\tgpgSign = false\n\tforceSignAnnotated = false\n";

/// The same as variables, which also beat a repository's configuration.
const UNSIGNED_VARIABLES: [(&str, &str); 9] = [
    ("GIT_CONFIG_COUNT", "4"),
    ("GIT_CONFIG_KEY_0", "commit.gpgSign"),
    ("GIT_CONFIG_VALUE_0", "false"),
    ("GIT_CONFIG_KEY_1", "tag.gpgSign"),
    ("GIT_CONFIG_VALUE_1", "false"),
    ("GIT_CONFIG_KEY_2", "tag.forceSignAnnotated"),
    ("GIT_CONFIG_VALUE_2", "false"),
    ("GIT_CONFIG_KEY_3", "push.gpgSign"),
    ("GIT_CONFIG_VALUE_3", "false"),
];

/// What git's configuration files say of signing, read from the weakest to the strongest. The
/// condition of an include is not judged.
#[derive(Default)]
pub struct Signing {
    pub signs_commits: bool,
    /// Whether any file asks for a signature, or leads to one that was not read.
    may_sign: bool,
    formats: Vec<String>,
    keys: Vec<String>,
    has_own_program: bool,
}

impl Signing {
    pub fn read(&mut self, entry: &ConfigEntry, is_conditional: bool) {
        let value = String::from_utf8_lossy(entry.value.as_deref().unwrap_or(b"true"));
        let is_on = !matches!(&*value.to_lowercase(), "" | "false" | "no" | "off" | "0");
        match (&*entry.section, &*entry.name) {
            (section, "gpgsign" | "forcesignannotated") => {
                self.may_sign |= is_on;
                if section == "commit" {
                    self.signs_commits = is_on || is_conditional && self.signs_commits;
                }
            }
            ("gpg", "format") => self.formats.push(value.into()),
            ("gpg", "program") => {
                self.has_own_program |= entry.subsection.as_deref() == Some(b"ssh")
            }
            ("user", "signingkey") => self.keys.push(value.into()),
            _ => {}
        }
    }

    pub fn read_of_repository(&mut self, entry: &ConfigEntry) {
        self.read(entry, false);
        let section = &*entry.section;
        self.may_sign |= matches!(section, "include" | "includeif" | "submodule")
            || entry.name == "worktreeconfig";
    }

    /// Whether signing must be switched off. Only an ssh agent that has the key can sign for a run.
    pub fn would_fail(&self, agent: Option<&SshAgent>, view: &mut View) -> bool {
        let is_by_ssh = !self.formats.is_empty() && self.formats.iter().all(|it| it == "ssh");
        let can_sign = |agent: &SshAgent| {
            !self.keys.is_empty() && self.keys.iter().all(|key| agent.can_sign_with(view, key))
        };
        self.may_sign && !(is_by_ssh && !self.has_own_program && agent.is_some_and(can_sign))
    }
}

pub fn unsigned_variables() -> impl Iterator<Item = (&'static str, OsString)> {
    (UNSIGNED_VARIABLES.into_iter()).map(|(name, value)| (name, value.into()))
}
