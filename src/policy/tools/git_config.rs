//! The user's git settings, without credentials and without what would fail inside.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::named::{bring_file, bring_for_setting, harmless_file};
use super::signing::{self, Signing};
use super::ssh::SshAgent;
use crate::git::{ConfigEntry, config_entries};
use crate::policy::credentials::{holds_credential, is_credential_name};
use crate::policy::secret_files::looks_secret;
use crate::policy::spelling::{path_in_text, path_variable, well_known};
use crate::policy::view::{LeftOut, View, entries};

const PART: &str = "git settings";
const MOST_INCLUDES: usize = 32;

/// Other work trees are out of the run's sight, and must not be pruned for that.
const ADDED: &str = "[gc]\n\tworktreePruneExpire = never\n";

/// Keys whose value is a file or directory that git reads.
const NAMING_A_PATH: [(&str, &str); 5] = [
    ("core", "excludesfile"),
    ("core", "attributesfile"),
    ("core", "hookspath"),
    ("commit", "template"),
    ("init", "templatedir"),
];

pub struct GitSettings {
    pub variables: Vec<(&'static str, OsString)>,
    /// Whether commits would be signed on the host, and are not in the run.
    pub drops_signatures: bool,
}

/// `of_repository` is the text of the repository's own configuration.
pub fn offer_git_settings(
    view: &mut View,
    of_repository: &str,
    agent: Option<&SshAgent>,
) -> GitSettings {
    let home = &view.dirs.home;
    let in_xdg =
        |name| well_known(home, "$XDG_CONFIG_HOME/git").map(|directory| directory.join(name));
    let system = Path::new("/etc/gitconfig");
    let system_text = view.read_settings(system).unwrap_or_default();
    let mut signing = Signing::default();
    let unwanted: Vec<_> = config_entries(system_text.as_bytes())
        .inspect(|entry| signing.read(entry, false))
        .filter(is_credential)
        .collect();
    // The system's settings go in front of the user's: a change to /etc would cost a mount, which
    // only a credential is worth, and not the mere name of a helper.
    let mut files = Vec::new();
    if !unwanted.is_empty() && std::env::var_os("GIT_CONFIG_NOSYSTEM").is_none() {
        files.push(system.to_owned());
    }
    if holds_credential(&system_text) || unwanted.iter().any(|entry| entry.name != "helper") {
        view.generate(system, "", PART);
    }
    match path_variable("GIT_CONFIG_GLOBAL") {
        Some(chosen) => files.push(chosen),
        None => files.extend(
            in_xdg("config")
                .into_iter()
                .chain([home.join(".gitconfig")]),
        ),
    }
    let mut copier = Copier {
        view,
        signing: &mut signing,
        includes: 0,
    };
    let mut text: String = files.iter().map(|file| copier.copy(file, false)).collect();
    for entry in config_entries(of_repository.as_bytes()) {
        signing.read_of_repository(&entry);
        leave_out_for_repository(view, &entry);
    }
    let mut variables = Vec::new();
    let is_unsigned = signing.would_fail(agent, view);
    if is_unsigned {
        text += signing::UNSIGNED;
        variables.extend(signing::unsigned_variables());
    }
    view.generate(&home.join(".gitconfig"), text + ADDED, PART);
    for file in ["ignore", "attributes"].into_iter().filter_map(in_xdg) {
        if let Some(text) = view.read_settings(&file) {
            view.generate(&file, text, PART);
        }
    }
    variables.extend((!unwanted.is_empty()).then(|| ("GIT_CONFIG_NOSYSTEM", "1".into())));
    GitSettings {
        variables,
        drops_signatures: is_unsigned && signing.signs_commits,
    }
}

struct Copier<'v, 'a> {
    view: &'v mut View<'a>,
    signing: &'v mut Signing,
    includes: usize,
}

impl Copier<'_, '_> {
    fn copy(&mut self, file: &Path, is_conditional: bool) -> String {
        let text = self.view.read_settings(file).unwrap_or_default();
        // Dotfiles can be the project, and then a run may have chosen the paths in them.
        let is_trusted = (self.view.resolver.find(file))
            .is_some_and(|found| !self.view.resolver.is_untrusted(&found.path));
        let mut copy = String::new();
        let mut header = String::new();
        for mut entry in config_entries(text.as_bytes()) {
            if is_credential(&entry) {
                continue;
            }
            self.signing.read(&entry, is_conditional);
            let key = (entry.section.as_str(), entry.name.as_str());
            let named = self.path_in(&entry, file).filter(|_| is_trusted);
            if matches!(key, ("include" | "includeif", "path")) {
                let is_conditional = is_conditional || key.0 == "includeif";
                let Some(included) = named.and_then(|path| self.include(&path, is_conditional))
                else {
                    continue;
                };
                entry.value = Some(included.into_os_string().into_encoded_bytes());
                anchor_condition(&mut entry, file);
            } else if let Some(path) = named.filter(|_| NAMING_A_PATH.contains(&key)) {
                self.view.offer_read(&path, PART);
                if key.1 == "hookspath" {
                    bring_linked_hooks(self.view, &path);
                }
            } else if let Some(value) = entry
                .value
                .as_deref()
                .filter(|_| is_trusted && !matches!(key.0, "user" | "safe"))
            {
                let value = String::from_utf8_lossy(value);
                bring_for_setting(self.view, key.1, value.trim_start_matches('!'));
            }
            write_entry(&entry, &mut header, &mut copy);
        }
        copy
    }

    /// Copies an included file to a place of its own, so that git still judges the condition.
    fn include(&mut self, file: &Path, is_conditional: bool) -> Option<PathBuf> {
        let is_secret = |view: &mut View| {
            view.resolver
                .find(file)
                .is_none_or(|found| view.secrets.include(&found.path))
        };
        if self.includes == MOST_INCLUDES || is_secret(self.view) {
            return None;
        }
        self.includes += 1;
        let place = self
            .view
            .dirs
            .home
            .join(format!(".gitconfig-include-{}", self.includes));
        let text = self.copy(file, is_conditional);
        self.view.generate(&place, text, PART);
        Some(place)
    }

    fn path_in(&self, entry: &ConfigEntry, file: &Path) -> Option<PathBuf> {
        let value = str::from_utf8(entry.value.as_ref()?).ok()?;
        match value.strip_prefix("~/") {
            Some(rest) => Some(self.view.dirs.home.join(rest)),
            None if entry.name == "path" || value.starts_with('/') => {
                Some(file.parent()?.join(value))
            }
            None => None,
        }
    }
}

fn linked_hooks(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    (entries(directory).into_iter()).filter_map(|(path, kind)| kind.is_symlink().then_some(path))
}

/// Git skips a hook whose symlink leads nowhere, and says nothing.
fn bring_linked_hooks(view: &mut View, directory: &Path) {
    for hook in linked_hooks(directory) {
        match harmless_file(view, &hook) {
            Some(_) => bring_file(view, &hook),
            None => view.leave_out(&hook, LeftOut::Secret),
        }
    }
}

/// A run or an archive may have written a repository's settings, so they bring nothing.
fn leave_out_for_repository(view: &mut View, entry: &ConfigEntry) {
    let key = (entry.section.as_str(), entry.name.as_str());
    let is_path = NAMING_A_PATH.contains(&key) || matches!(key, ("include" | "includeif", "path"));
    let value = entry.value.as_deref().filter(|_| is_path);
    let Some(path) = value.and_then(|it| path_in_text(&view.dirs.home, str::from_utf8(it).ok()?))
    else {
        return;
    };
    let hooks = (key.1 == "hookspath").then(|| linked_hooks(&path));
    for path in hooks.into_iter().flatten().chain([path.clone()]) {
        if let Some(found) = view.resolver.find(&path)
            && (found.is_file() || found.is_dir())
        {
            let why = match view.is_offerable(&found.path) && !looks_secret(&found.path) {
                true => LeftOut::OfRepository,
                false => LeftOut::SecretOfRepository,
            };
            view.leave_out(&path, why);
        }
    }
}

/// `gitdir:./` is relative to the file that it stands in, and the copy is elsewhere.
fn anchor_condition(entry: &mut ConfigEntry, file: &Path) {
    if let (Some(condition), Some(directory)) = (&mut entry.subsection, file.parent()) {
        let anchored = format!(":{}/", directory.display());
        *condition = String::from_utf8_lossy(condition)
            .replacen(":./", &anchored, 1)
            .into();
    }
}

fn is_credential(entry: &ConfigEntry) -> bool {
    let holds = |bytes: &Option<Vec<u8>>| {
        bytes
            .as_ref()
            .is_some_and(|bytes| holds_credential(&String::from_utf8_lossy(bytes)))
    };
    // The user names an alias, so only its command can tell.
    if entry.section == "alias" {
        return holds(&entry.value);
    }
    matches!(entry.section.as_str(), "credential" | "sendemail" | "imap")
        || matches!(
            entry.name.as_str(),
            "extraheader" | "askpass" | "sslkey" | "sslcert" | "proxy"
        )
        || is_credential_name(&entry.name)
        || holds(&entry.subsection)
        || holds(&entry.value)
}

fn write_entry(entry: &ConfigEntry, last_header: &mut String, text: &mut String) {
    let quoted = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes).replace('\\', "\\\\");
        format!("\"{}\"", text.replace('"', "\\\"").replace('\n', "\\n"))
    };
    let header = match &entry.subsection {
        Some(subsection) => format!("[{} {}]\n", entry.section, quoted(subsection)),
        None => format!("[{}]\n", entry.section),
    };
    if header != *last_header {
        text.push_str(&header);
        *last_header = header;
    }
    let _ = match &entry.value {
        Some(value) => writeln!(text, "\t{} = {}", entry.name, quoted(value)),
        None => writeln!(text, "\t{}", entry.name),
    };
}
