//! The settings that make git run something, from git-config(1), and the files that they name.

use std::path::{Path, PathBuf};

use super::effective_config::Config;

/// `*` stands for any subsection, or in last place for any name.
const COMMAND_KEYS: &str = "alias.* alias.*.command browser.*.cmd browser.*.path \
    core.alternaterefscommand core.askpass core.editor core.fsmonitor core.gitproxy core.pager \
    core.sshcommand credential.helper credential.*.helper diff.external diff.*.command \
    diff.*.textconv difftool.*.cmd difftool.*.path filter.*.clean filter.*.process filter.*.smudge \
    gc.recentobjectshook gpg.program gpg.*.defaultkeycommand gpg.*.program guitool.*.cmd \
    hook.*.command imap.tunnel instaweb.httpd interactive.difffilter lfs.*.clean lfs.*.path \
    lfs.*.smudge man.*.cmd man.*.path merge.*.driver mergetool.*.cmd mergetool.*.path pager.* \
    remote.*.receivepack remote.*.uploadpack sendemail.cccmd sendemail.headercmd \
    sendemail.sendmailcmd sendemail.smtpserver sendemail.tocmd sendemail.*.cccmd \
    sendemail.*.headercmd sendemail.*.sendmailcmd sendemail.*.smtpserver sendemail.*.tocmd \
    sequence.editor submodule.*.update tar.*.command trailer.*.cmd trailer.*.command \
    uploadpack.packobjectshook";

impl Config {
    /// The directories whose every file git would run, or copy into new repositories.
    pub fn hook_directories(&self, top: &Path) -> Vec<PathBuf> {
        let entries = self.entries.iter();
        let naming = entries.filter(|it| it.is("core.hookspath") || it.is("init.templatedir"));
        // With an empty path, git looks in the root of the file system.
        let values = naming.filter_map(|it| it.value.as_ref().filter(|value| !value.is_empty()));
        values.map(|value| self.path(top, value)).collect()
    }

    /// Every path that a word of a configured command could stand for. Git runs them at `top`.
    /// A script may be any word, as in `sh -e tools/check`, so this errs on the side of more.
    pub fn command_words(&self, top: &Path, search_path: &[PathBuf]) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for entry in &self.entries {
            let value = entry.value.as_deref().unwrap_or_default();
            let command = match entry.section.as_str() {
                "alias" | "submodule" => value.strip_prefix(b"!"),
                "remote" if entry.name.ends_with("url") => value.strip_prefix(b"ext::"),
                _ => Some(value.strip_prefix(b"!").unwrap_or(value)),
            };
            let runs = entry.name.ends_with("url") && entry.section == "remote"
                || COMMAND_KEYS.split_whitespace().any(|key| entry.is(key));
            for word in command.filter(|_| runs).into_iter().flat_map(words) {
                let here = self.path(top, &word);
                match word.iter().position(|&c| c == b'/') {
                    None => {
                        found.extend(search_path.iter().map(|it| self.path(&top.join(it), &word)))
                    }
                    // `$PWD/x`, `$HOME/x`, or what follows `$(git rev-parse --show-toplevel)`.
                    Some(at) if at == 0 || word.starts_with(b"$") => found.extend([
                        self.path(top, &[b".", &word[at..]].concat()),
                        self.path(top, &[b"~", &word[at..]].concat()),
                    ]),
                    Some(_) => {}
                }
                found.push(here);
            }
        }
        found
    }
}

/// The command itself, its words as a shell splits them, and the pieces of those between operators.
fn words(command: &[u8]) -> Vec<Vec<u8>> {
    let pieces = command.split(|c| c.is_ascii_whitespace() || b"\"'`;&|()<>=".contains(c));
    let mut words = shlex::bytes::split(command).unwrap_or_default();
    words.extend(pieces.chain([command]).map(<[u8]>::to_vec));
    words.retain(|word| !word.is_empty());
    words.sort();
    words.dedup();
    words
}
