//! A rule: one setting from a flag, a file or a profile, and where it was written.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::pattern::Pattern;
use super::spelling::abbreviate;
use super::view::Mode;
use super::{Origin, Questions};
use crate::common::dirs::StoreKind;
use crate::common::text::{self, command_line, show};
use crate::wire::rules::{Backend, HostRule, HttpRule, Port, Publish, Secret};

#[derive(Clone, Debug)]
pub struct Rule {
    pub setting: Setting,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Setting {
    Path(Mode, PathBuf),
    State {
        host: PathBuf,
        inside: PathBuf,
    },
    Hide(Pattern),
    Gpu(bool),
    SshAgent(bool),
    AllowHost(HostRule),
    DenyHost(HostRule),
    AllowNet(bool),
    Backend(Backend),
    AllowLocal(Port),
    Publish(Publish),
    Secret(Secret),
    Http(HttpRule),
    DenyExec(String),
    AskExec(Vec<String>),
    AllowExec(Vec<String>),
    /// A name, or a prefix followed by `*`.
    PassVariable(String),
    SetVariable(String, OsString),
    DenyVariable(String),
    KeepEnvironment(bool),
    Memory(u64),
    Pids(u64),
    Cpus(f64),
    Timeout(Duration),
    Store(StoreKind),
    Isolation(super::Isolation),
    Follow(bool),
    Clipboard(bool),
    OnHangup(super::OnHangup),
    Steps(bool),
    Questions(Questions),
    Root(bool),
    Sudo(bool),
    Nested(bool),
    Containers(bool),
    Audit(bool),
}

impl Setting {
    /// Whether it can only take away from a run, so that anybody may ask for it.
    pub fn only_restricts(&self) -> bool {
        matches!(
            self,
            Self::Hide(_)
                | Self::DenyHost(_)
                | Self::DenyExec(_)
                | Self::AskExec(_)
                | Self::DenyVariable(_)
                | Self::Gpu(false)
                | Self::SshAgent(false)
                | Self::AllowNet(false)
                | Self::KeepEnvironment(false)
                | Self::Root(false)
                | Self::Sudo(false)
                | Self::Nested(false)
                | Self::Containers(false)
                | Self::Clipboard(false)
                | Self::OnHangup(super::OnHangup::End)
                | Self::Isolation(super::Isolation::Namespaces)
                | Self::Audit(true)
                | Self::Steps(true)
        )
    }

    pub fn limit(&self) -> Option<f64> {
        match self {
            Self::Memory(count) | Self::Pids(count) => Some(*count as f64),
            Self::Cpus(count) => Some(*count),
            Self::Timeout(time) => Some(time.as_secs_f64()),
            _ => None,
        }
    }

    /// Its key in a policy file, and its value. The value of a variable is left out.
    pub fn describe(&self, home: &Path) -> (&'static str, String) {
        let path = |path: &Path| abbreviate(path, home);
        match self {
            Self::Path(Mode::Stage, it) => ("files.allow", path(it)),
            Self::Path(Mode::Read, it) => ("files.read", path(it)),
            Self::Path(Mode::Write, it) => ("files.write", path(it)),
            Self::Path(Mode::Cache, it) => ("files.cache", path(it)),
            Self::Path(Mode::Socket, it) => ("files.sockets", path(it)),
            Self::Path(Mode::Device, it) => ("files.devices", path(it)),
            Self::State { host, inside } => {
                ("files.state", format!("{}:{}", path(host), path(inside)))
            }
            Self::Hide(pattern) => ("files.hide", path(&pattern.as_path())),
            Self::Gpu(on) => ("files.gpu", on.to_string()),
            Self::AllowHost(rule) => ("network.allow", rule.to_string()),
            Self::DenyHost(rule) => ("network.deny", rule.to_string()),
            Self::SshAgent(on) => ("network.ssh_agent", on.to_string()),
            Self::AllowNet(on) => ("network.all", on.to_string()),
            Self::Backend(backend) => ("network.backend", backend.to_string()),
            Self::AllowLocal(port) => ("network.local", port.to_string()),
            Self::Publish(ports) => ("network.publish", ports.to_string()),
            Self::Secret(secret) => ("network.secrets", secret.to_string()),
            Self::Http(rule) => ("network.http", rule.to_string()),
            Self::DenyExec(program) => ("exec.deny", show(program)),
            Self::AskExec(words) => ("exec.ask", command_line(words)),
            Self::AllowExec(words) => ("exec.allow", command_line(words)),
            Self::PassVariable(name) => ("env.pass", show(name)),
            Self::SetVariable(name, _) => ("env.set", show(name)),
            Self::DenyVariable(name) => ("env.deny", show(name)),
            Self::KeepEnvironment(on) => ("env.keep", on.to_string()),
            Self::Memory(bytes) => ("limits.memory", text::size(*bytes)),
            Self::Pids(count) => ("limits.pids", count.to_string()),
            Self::Cpus(count) => ("limits.cpus", count.to_string()),
            Self::Timeout(time) => ("limits.timeout", format!("{time:?}")),
            Self::Store(kind) => ("run.store", <&str>::from(kind).into()),
            Self::Isolation(kind) => ("run.isolation", <&str>::from(kind).into()),
            Self::Questions(questions) => ("run.questions", <&str>::from(questions).into()),
            Self::Clipboard(on) => ("run.clipboard", on.to_string()),
            Self::OnHangup(action) => ("run.on_hangup", <&str>::from(action).into()),
            Self::Follow(on) => ("run.follow", on.to_string()),
            Self::Steps(on) => ("run.steps", on.to_string()),
            Self::Root(on) => ("run.root", on.to_string()),
            Self::Sudo(on) => ("run.sudo", on.to_string()),
            Self::Nested(on) => ("run.nested", on.to_string()),
            Self::Containers(on) => ("run.containers", on.to_string()),
            Self::Audit(on) => ("run.audit", on.to_string()),
        }
    }
}

pub(super) fn hide_patterns(rules: &[Rule]) -> Vec<(&Pattern, &Origin)> {
    let patterns = rules.iter().filter_map(|rule| match &rule.setting {
        Setting::Hide(pattern) => Some((pattern, &rule.origin)),
        _ => None,
    });
    patterns.collect()
}

/// Rules that also hide the project's `.env` for `/.env`. A file above the project roots it too.
pub(super) fn hidden_as_in_gitignore(rules: &[Rule], project: &Path) -> Vec<Rule> {
    let mut added = Vec::new();
    for (pattern, origin) in hide_patterns(rules) {
        let above = match origin {
            Origin::Line { file, .. } => file
                .parent()
                .filter(|it| *it != project && project.starts_with(it)),
            _ => None,
        };
        let rooted = ([project].into_iter().chain(above)).filter_map(|it| pattern.rooted_at(it));
        added.extend(rooted.map(|pattern| Rule {
            setting: Setting::Hide(pattern),
            origin: origin.clone(),
        }));
    }
    added
}

pub fn is_hidden_by(rules: &[Rule], path: &Path) -> bool {
    (hide_patterns(rules).iter()).any(|(pattern, _)| pattern.covers(path))
}
