//! The variables that a run gets: an allow-list, and then the rules.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::credentials::without_passwords;
use super::setting::{Rule, Setting};
use super::{Origin, Policy};

/// Would name something that is not there, or replace what safebox generates.
const NOT_KEPT: &[&str] = &["TMPDIR", "TMP", "TEMP", "OLDPWD", "GIT_CONFIG_GLOBAL"];

/// Describe the shell, the terminal or the desktop, or are set anew by the run's network.
#[rustfmt::skip]
const OF_THE_SESSION: &[&str] = &[
    "_", "SHLVL", "PS1", "PROMPT*", "HIST*", "HOSTNAME", "MAIL", "MOTD_SHOWN", "BASH_FUNC_*",
    "LESSOPEN", "LESSCLOSE", "SAFEBOX*", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "SSH_AGENT_PID",
    "TMUX*", "STY", "WINDOW*", "VTE_*", "KITTY_*", "VSCODE_*", "XDG_*", "DBUS_*", "DISPLAY",
    "WAYLAND_*", "XAUTHORITY", "XMODIFIERS", "DESKTOP_*", "GDM*", "GNOME_*", "GTK*", "KDE_*", "QT_*",
    "SESSION_MANAGER", "SYSTEMD_*", "INVOCATION_ID", "JOURNAL_STREAM", "WSL*",
    "SSL_CERT_*", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
];

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// `passed` is the allow-list. `defaults` are safebox's own settings, which only a rule overrides.
pub fn compose(
    rules: &[Rule],
    home: &Path,
    cwd: &Path,
    passed: &[&str],
    defaults: Vec<(&str, OsString)>,
) -> Vec<(OsString, OsString)> {
    let keeps_all = rules.iter().rev().find_map(|rule| match rule.setting {
        Setting::KeepEnvironment(keeps) => Some(keeps),
        _ => None,
    });
    let host: Vec<_> = std::env::vars_os().collect();
    let mut inside = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
    for (name, value) in &host {
        if keeps_all == Some(true) {
            inside.extend((!is_among(name, NOT_KEPT)).then(|| (name.clone(), value.clone())));
        } else if is_among(name, passed) {
            let cleaned = value.to_str().map(without_passwords);
            inside.insert(
                name.clone(),
                cleaned.map_or_else(|| value.clone(), |text| (*text).into()),
            );
        }
    }
    let own = [
        ("HOME", home.into()),
        ("PWD", cwd.into()),
        ("SAFEBOX", "1".into()),
    ];
    inside.extend(
        own.into_iter()
            .chain(defaults)
            .map(|(name, value)| (name.into(), value)),
    );
    for rule in rules {
        match &rule.setting {
            Setting::PassVariable(pattern) => {
                inside.extend(
                    host.iter()
                        .filter(|(name, _)| matches(pattern, name))
                        .cloned(),
                );
            }
            Setting::SetVariable(name, value) => drop(inside.insert(name.into(), value.clone())),
            _ => {}
        }
    }
    for rule in rules {
        match &rule.setting {
            Setting::DenyVariable(pattern) => inside.retain(|name, _| !matches(pattern, name)),
            Setting::Secret(secret) => drop(inside.remove(OsStr::new(&secret.variable))),
            _ => {}
        }
    }
    inside.into_iter().collect()
}

/// The host's variables that a run lacks, and that a program might have wanted.
pub fn dropped_variables(policy: &Policy) -> Vec<OsString> {
    let is_there = |name: &OsString| {
        policy.env.iter().any(|(passed, _)| passed == name)
            || (policy.network.secrets.iter()).any(|secret| *name == *secret.variable)
    };
    let is_of_use = |name: &OsString| {
        let is_proxy = name.to_string_lossy().to_lowercase().ends_with("_proxy");
        !is_proxy && !is_among(name, NOT_KEPT) && !is_among(name, OF_THE_SESSION)
    };
    let names = std::env::vars_os().map(|(name, _)| name);
    let mut names: Vec<_> = names.filter(|it| !is_there(it) && is_of_use(it)).collect();
    names.sort_unstable();
    names
}

/// Whether one of the user's own rules gives the run this variable's real value.
pub fn is_passed_by_name(rules: &[Rule], variable: &str) -> bool {
    let by_user = rules
        .iter()
        .filter(|rule| !matches!(rule.origin, Origin::Profile(_)));
    by_user.map(|rule| &rule.setting).any(|setting| {
        matches!(setting, Setting::PassVariable(name) | Setting::SetVariable(name, _) if name == variable)
    })
}

pub fn matches(pattern: &str, name: &OsStr) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.as_encoded_bytes().starts_with(prefix.as_bytes()),
        None => name == pattern,
    }
}

fn is_among(name: &OsStr, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}
