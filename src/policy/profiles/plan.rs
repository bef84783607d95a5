//! What a profile adds to a run's view and rules. Nothing here changes the host.

pub mod keys;
mod variables;

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use super::backends;
use super::companions::{bring_companions, bring_companions_of};
use crate::common::error::Result;
use crate::common::report::Reporter;
use crate::policy::agent_spec::{BackendSpec, Spec, StateSpec};
use crate::policy::pattern::Pattern;
use crate::policy::spelling::first_known;
use crate::policy::tools::secrets_in;
use crate::policy::view::{LeftOut, View, entries, is_within};
use crate::policy::{Access, Origin, Rule, Setting, document, is_hidden_by, read_small};
use crate::wire::rules::Publish;

const PART: &str = "agent";

#[derive(Clone, Debug)]
pub struct AgentPlan {
    pub name: String,
    pub spec: Spec,
    /// Holds the agent's state for this project.
    pub home: PathBuf,
    pub directories: Vec<Directory>,
    /// Whether a rule hides the host's login, so that the run gets none.
    pub hides_login: bool,
    pub common: Common,
    /// Whether there is neither a login nor a key.
    pub needs_login: bool,
    pub guards_keys: bool,
    backend: Option<BackendSpec>,
    /// What may be a secret among the skills that the run reads in place.
    secrets: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Directory {
    pub spec: StateSpec,
    /// The host's own, which the run never sees.
    pub host: PathBuf,
    pub inside: PathBuf,
    /// What the run sees in its place.
    pub private: PathBuf,
    /// Where a login that was made inside is kept for all projects.
    pub common: PathBuf,
    /// Where a login is kept once a run has replaced it.
    pub backups: PathBuf,
    /// Settings that are symlinks in the run too, each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// The name of the directory that holds an agent's state for a project, or for one attempt in it.
pub fn state_key(project: &Path, hides_login: bool, attempt: Option<&str>) -> String {
    let key = blake3::hash(project.as_os_str().as_encoded_bytes()).to_hex();
    // Runs that overlap share their state, and the login is in it.
    let login = if hides_login { "-no-login" } else { "" };
    let attempt = attempt.map(|name| format!("@{name}")).unwrap_or_default();
    format!("{}{login}{attempt}", &key[..24])
}

impl AgentPlan {
    pub fn new(
        name: String,
        spec: Spec,
        attempt: Option<&str>,
        rules: &[Rule],
        view: &mut View,
    ) -> Self {
        let hides_login = spec.state.iter().any(|state| {
            let host = first_known(&view.dirs.home, &state.path.0);
            (host.zip(state.login.as_ref()))
                .is_some_and(|(host, login)| is_hidden(&host.join(&login.file), rules, view))
        });
        let home = format!(
            "agents/{name}/projects/{}",
            state_key(view.project, hides_login, attempt)
        );
        let mut plan = Self {
            name,
            spec,
            home: view.dirs.state.join(home),
            directories: Vec::new(),
            hides_login,
            common: Common::Withheld,
            needs_login: false,
            guards_keys: false,
            backend: None,
            secrets: Vec::new(),
        };
        for state in plan.spec.state.clone() {
            let directory = plan.place_state(state, rules, view);
            plan.directories.extend(directory);
        }
        plan.offer_files(rules, view);
        plan
    }

    fn has_login_in(&self, place: impl Fn(&Directory) -> &Path) -> bool {
        let has_login = |directory: &Directory| {
            directory.spec.login.as_ref().is_some_and(|login| {
                read_small(&place(directory).join(&login.file))
                    .is_ok_and(|it| login.holds_login(&it))
            })
        };
        !self.hides_login && self.directories.iter().any(has_login)
    }

    fn place_state(
        &mut self,
        mut spec: StateSpec,
        rules: &[Rule],
        view: &mut View,
    ) -> Option<Directory> {
        let host = first_known(&view.dirs.home, &spec.path.0)?;
        let name = spec
            .usual_path()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let name = name.trim_matches('-').to_lowercase();
        let private = self.home.join(&name);
        if is_within(view.project, &host) || is_within(&view.dirs.home, &host) {
            return None;
        }
        let access = Access::Write {
            host: private.clone(),
        };
        let inside = view.place(&host, access, Origin::BuiltIn("agent state"))?;
        for shared in &spec.shared {
            if let Some(found) = view
                .resolver
                .find(&host.join(shared))
                .filter(|found| view.is_offerable(&found.path))
                && !is_hidden(&host.join(shared), rules, view)
            {
                view.place(
                    &inside.join(shared),
                    Access::Read { host: found.path },
                    Origin::BuiltIn(PART),
                );
            }
        }
        let agent = view.dirs.state.join("agents").join(&self.name);
        let is_shared = |name: &Path| spec.shared.iter().any(|it| name.starts_with(it));
        let mut companions = bring_companions(view, &spec, &host);
        companions.copied.retain(|name| !is_shared(name.as_ref()));
        companions.links.retain(|(name, _)| !is_shared(name));
        spec.settings.extend(companions.copied);
        self.spec.variables.extend(companions.variables);
        Some(Directory {
            spec,
            host,
            inside,
            private,
            common: agent.join("login").join(&name),
            backups: agent.join("replaced").join(&name),
            links: companions.links,
        })
    }

    fn offer_files(&mut self, rules: &[Rule], view: &mut View) {
        let home = &view.dirs.home;
        for path in self
            .spec
            .install
            .iter()
            .filter_map(|place| first_known(home, &place.0))
        {
            let mut offered = Vec::from_iter(view.offer_read(&path, PART));
            // Skills are often links to where they are written.
            for (link, _) in entries(&path).iter().filter(|(_, kind)| kind.is_symlink()) {
                if view
                    .resolver
                    .find(link)
                    .is_some_and(|it| view.must_split(&it.path).is_none())
                {
                    offered.extend(view.offer_read(link, PART));
                }
            }
            if path.ends_with("skills") {
                (self.secrets).extend(offered.iter().flat_map(|it| secrets_in(&it.path)));
            }
        }
        for path in self
            .spec
            .files
            .iter()
            .filter_map(|place| first_known(home, &place.0))
        {
            if let Some(text) = view.read_settings(&path)
                && !is_hidden(&path, rules, view)
            {
                view.generate(&path, text, PART);
                (self.spec.variables).extend(bring_companions_of(view, path).variables);
            }
        }
        for (place, fields) in &self.spec.system {
            let Some(path) = first_known(home, &place.0) else {
                continue;
            };
            let hosts = view
                .read_settings(&path)
                .and_then(|text| document::parse(&path, text.as_bytes()));
            let mut settings = hosts.unwrap_or_default();
            for (field, value) in fields {
                document::set(&mut settings, &field.keys(view.project), value);
            }
            if let Ok(contents) = document::print(&path, &settings) {
                view.generate(&path, contents, PART);
            }
        }
    }

    /// The rules that depend on the user's keys, login and command. `theirs` are all the others.
    pub fn rules(
        &mut self,
        command: &[OsString],
        theirs: &[Rule],
        view: &mut View,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Rule>> {
        self.warn_of_own_sandbox(command, reporter);
        let is_login = command.iter().skip(1).take(2).any(|word| word == "login");
        let has_login = self.has_login_in(|directory| &directory.host);
        let has_common = !has_login && self.has_login_in(|directory| &directory.common);
        let keys = keys::decide(self, has_login || is_login, theirs, view, reporter)?;
        self.guards_keys = keys.is_guarded;
        self.backend = keys.backend;
        self.needs_login = !(has_login || has_common || keys.has_key);
        self.common = match (is_login, keys.has_key) {
            (true, _) => Common::Replaced,
            (false, true) => Common::Withheld,
            (false, false) => Common::Used,
        };
        if has_common && self.common == Common::Withheld {
            reporter.note(format!(
                "{} has a key, so it does not get the login that was made in safebox",
                self.name
            ));
        }
        if self.hides_login {
            reporter.note(format!(
                "a rule hides {}'s login, so the run has none",
                self.name
            ));
        }
        let mut settings = keys.settings;
        settings.extend(self.hide_secrets(view, reporter));
        settings.extend(self.variables_of_granted_state(theirs, view));
        for Directory { spec, inside, .. } in &self.directories {
            settings.extend(
                (spec.variable.clone()).map(|name| Setting::SetVariable(name, inside.into())),
            );
        }
        // An open port is a way in, so it is there only when a login is likely.
        if is_login || reporter.can_ask() && self.needs_login {
            let is_free = |port: &&u16| TcpListener::bind((Ipv4Addr::LOCALHOST, **port)).is_ok();
            let ports = self.spec.callback.iter().filter(is_free);
            settings.extend(ports.map(|&port| {
                Setting::Publish(Publish {
                    host_port: port,
                    port,
                })
            }));
        }
        let origin = Origin::Profile(self.name.as_str().into());
        let rules = settings.into_iter().map(|setting| Rule {
            setting,
            origin: origin.clone(),
        });
        Ok(rules.collect())
    }

    fn hide_secrets(&self, view: &View, reporter: &dyn Reporter) -> Vec<Setting> {
        let is_offered = |path: &&PathBuf| {
            let grant = view.showing(path).filter(|_| !view.is_hidden(path));
            grant.is_some_and(|it| it.origin == Origin::BuiltIn(PART))
        };
        let mut paths: Vec<_> = self.secrets.iter().filter(is_offered).cloned().collect();
        let hide = |path: &PathBuf| Setting::Hide(Pattern::exactly(path));
        let settings = paths.iter().map(hide).collect();
        paths.retain(|path| !path.ends_with(".git"));
        LeftOut::Secret.tell(&paths, &view.dirs.home, reporter);
        settings
    }

    /// Without its variable, an agent may keep part of its state beside the user's directory.
    fn variables_of_granted_state(&self, rules: &[Rule], view: &View) -> Vec<Setting> {
        let variable_of = |state: &StateSpec| {
            let path = first_known(&view.dirs.home, &state.path.0)?;
            let is_granted = (rules.iter()).any(
                |rule| matches!(&rule.setting, Setting::State { inside, .. } if *inside == path),
            );
            let name = state.variable.clone().filter(|_| is_granted)?;
            Some(Setting::SetVariable(name, path.into()))
        };
        self.spec.state.iter().filter_map(variable_of).collect()
    }

    fn warn_of_own_sandbox(&self, command: &[OsString], reporter: &dyn Reporter) {
        let mut values = command
            .iter()
            .filter_map(|word| word.to_str()?.rsplit('=').next());
        if let Some(value) =
            values.find(|value| self.spec.sandbox_arguments.iter().any(|it| it == value))
        {
            reporter.warn(format!("`{value}` starts {}'s own sandbox, which cannot work in this one: its tools will fail", self.name));
            reporter.hint("leave that option out; all of the run's changes are staged anyway");
        }
    }

    pub fn tell_of_dropped(
        &self,
        env: &[(OsString, OsString)],
        rules: &[Rule],
        reporter: &dyn Reporter,
    ) {
        let backend = self.backend.as_ref();
        backends::tell_of_dropped(&self.name, &self.spec, backend, (env, rules), reporter);
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Guards the state of all the agent's projects, and its logins.
    pub fn lock_path(&self) -> &Path {
        self.home.parent().unwrap_or(&self.home)
    }
}

/// Whether a rule hides one of the host's paths, or what it leads to.
fn is_hidden(path: &Path, rules: &[Rule], view: &mut View) -> bool {
    let found = view.resolver.find(path);
    found.is_some_and(|found| is_hidden_by(rules, path) || is_hidden_by(rules, &found.path))
}

/// What a run may do with the common login.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Common {
    /// The run has a key.
    Withheld,
    /// It may make one, and refresh it.
    Used,
    /// The user's command is a login, so it may be to another account.
    Replaced,
}
