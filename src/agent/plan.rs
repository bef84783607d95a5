//! What a profile adds to a run's view and rules. Nothing here changes the host.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use super::spec::{Spec, StateSpec};
use super::{document, keys};
use crate::error::Result;
use crate::net::Publish;
use crate::policy::spelling::first_known;
use crate::policy::view::{View, is_within};
use crate::policy::{Access, Origin, Rule, Setting};
use crate::ui::Ui;

const PART: &str = "agent";

#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) name: String,
    pub(super) spec: Spec,
    /// Holds the agent's state for this project.
    pub(super) home: PathBuf,
    pub(super) directories: Vec<Directory>,
    pub(super) has_login: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Directory {
    pub spec: StateSpec,
    /// The host's own, which the run never sees.
    pub host: PathBuf,
    pub inside: PathBuf,
    /// What the run sees in its place.
    pub private: PathBuf,
    /// Where a login that was made inside is kept for all projects.
    pub common: PathBuf,
}

impl Plan {
    pub fn new(name: String, spec: Spec, view: &mut View) -> Self {
        let key = blake3::hash(view.project.as_os_str().as_encoded_bytes()).to_hex();
        let home = view
            .dirs
            .state
            .join(format!("agents/{name}/projects/{}", &key[..24]));
        let mut plan = Self {
            name,
            spec,
            home,
            directories: Vec::new(),
            has_login: false,
        };
        plan.directories = (plan.spec.state.iter())
            .filter_map(|state| plan.place_state(state, view))
            .collect();
        plan.has_login = plan.directories.iter().any(|directory| {
            let file = directory.spec.login.as_ref().map(|login| &login.file);
            file.is_some_and(|file| {
                directory.host.join(file).exists() || directory.common.join(file).exists()
            })
        });
        plan.offer_files(view);
        plan
    }

    fn place_state(&self, spec: &StateSpec, view: &mut View) -> Option<Directory> {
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
            {
                view.place(
                    &inside.join(shared),
                    Access::Read { host: found.path },
                    Origin::BuiltIn(PART),
                );
            }
        }
        let common = view
            .dirs
            .state
            .join(format!("agents/{}/login/{name}", self.name));
        Some(Directory {
            spec: spec.clone(),
            host,
            inside,
            private,
            common,
        })
    }

    fn offer_files(&self, view: &mut View) {
        let home = &view.dirs.home;
        for path in self
            .spec
            .install
            .iter()
            .filter_map(|place| first_known(home, &place.0))
        {
            view.offer_read(&path, PART);
        }
        for path in self
            .spec
            .files
            .iter()
            .filter_map(|place| first_known(home, &place.0))
        {
            if let Some(text) = view.read_settings(&path) {
                view.generate(&path, text, PART);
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
            view.generate(&path, document::print(&path, &settings), PART);
        }
    }

    /// The rules that depend on the user's keys, login and command. `theirs` are all the others.
    pub fn rules(
        &self,
        command: &[OsString],
        theirs: &[Rule],
        view: &mut View,
        ui: &Ui,
    ) -> Result<Vec<Rule>> {
        self.warn_of_own_sandbox(command, ui);
        let mut rules = keys::rules(self, theirs, view, ui)?;
        let mut settings = Vec::new();
        for Directory { spec, inside, .. } in &self.directories {
            settings.extend(
                (spec.variable.clone()).map(|name| Setting::SetVariable(name, inside.into())),
            );
        }
        // An open port is a way in, so it is there only when a login is likely.
        let is_login = command.iter().skip(1).take(2).any(|word| word == "login");
        if is_login || ui.can_ask() && !self.has_login && !self.has_key() {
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
        rules.extend(settings.into_iter().map(|setting| Rule {
            setting,
            origin: origin.clone(),
        }));
        Ok(rules)
    }

    fn warn_of_own_sandbox(&self, command: &[OsString], ui: &Ui) {
        let mut values = command
            .iter()
            .filter_map(|word| word.to_str()?.rsplit('=').next());
        if let Some(value) =
            values.find(|value| self.spec.sandbox_arguments.iter().any(|it| it == value))
        {
            ui.warn(format!("`{value}` starts {}'s own sandbox, which cannot work in this one: its tools will fail", self.name));
            ui.hint("leave that option out; all of the run's changes are staged anyway");
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn has_key(&self) -> bool {
        self.spec
            .keys
            .iter()
            .any(|key| std::env::var_os(&key.variable).is_some_and(|value| !value.is_empty()))
    }

    /// Guards the state of all the agent's projects, and its logins.
    pub(super) fn lock_path(&self) -> &Path {
        self.home.parent().unwrap_or(&self.home)
    }
}
