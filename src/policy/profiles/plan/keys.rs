//! Which API keys a run gets, in what form, and the hosts that they are for.

use std::path::Path;

use serde_json::Value;

use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::policy::agent_spec::{BackendSpec, Name, Spec};
use crate::policy::profiles::{AgentPlan, backends};
use crate::policy::view::View;
use crate::policy::{Rule, Setting, document, is_passed_by_name, variable_matches};
use crate::wire::rules::{Backend, HostRule, Secret};

/// One place that the agent may send its requests to.
struct Endpoint {
    variable: Option<String>,
    url: Option<String>,
    /// Whether the user chose the place.
    is_custom: bool,
    /// Whether it is one of several that the user has defined, and so perhaps not in use.
    is_provider: bool,
    protect: bool,
}

/// What follows from the keys and base URLs that the user has set.
#[derive(Default)]
pub struct Keys {
    pub settings: Vec<Setting>,
    /// Whether the agent is meant to use a key, and no login.
    pub has_key: bool,
    /// Whether that key is kept from the run.
    pub is_guarded: bool,
    pub backend: Option<BackendSpec>,
}

/// `theirs` are all other rules. With `prefers_login`, a key for the agent's usual host is unused.
pub fn decide(
    plan: &AgentPlan,
    prefers_login: bool,
    theirs: &[Rule],
    view: &mut View,
    reporter: &dyn Reporter,
) -> Result<Keys> {
    let mut keys = Keys::default();
    let in_settings = (plan.spec.variables_in.as_ref()).and_then(|(file, field)| {
        document::get(&read(plan, file, view)?, &field.keys(Path::new(""))).cloned()
    });
    let in_settings = in_settings.unwrap_or_default();
    let lookup = |name: &str| match &in_settings[name] {
        Value::Null => value_of(name, theirs),
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    };
    // The usual hosts stay closed, so that losing the variable cannot send code to them.
    if let Some(backend) = backends::chosen(&plan.spec, &lookup) {
        let urls = backend.urls(&lookup);
        let hosts = urls.iter().filter_map(|url| host_of(plan, url, reporter));
        keys.settings = hosts
            .map(Setting::AllowHost)
            .chain(backend.passed())
            .collect();
        (keys.has_key, keys.backend) = (true, Some(backend.clone()));
        return Ok(keys);
    }
    let endpoints = endpoints(plan, theirs, view, &mut keys.settings);
    warn_of_unparsed(plan, view, reporter);
    let (mut hosts, mut closed) = (Vec::new(), Vec::new());
    for endpoint in &endpoints {
        let variable = endpoint
            .variable
            .as_deref()
            .filter(|name| value_of(name, theirs).is_some());
        if variable.is_none() && !endpoint.is_custom {
            continue;
        }
        let host = endpoint
            .url
            .as_deref()
            .and_then(|url| host_of(plan, url, reporter));
        if endpoint.is_custom || !variable.is_some_and(|name| is_denied(name, theirs)) {
            hosts.extend(host.clone());
        }
        let Some(variable) = variable else {
            continue;
        };
        keys.has_key = true;
        let mut same_key = endpoints
            .iter()
            .filter(|other| other.variable == endpoint.variable);
        let guards = !(prefers_login && endpoint.is_provider);
        match host.filter(|_| endpoint.protect) {
            _ if is_secret(variable, theirs) => keys.is_guarded |= endpoint.protect && guards,
            _ if is_passed_by_name(theirs, variable) && !is_denied(variable, theirs) => {}
            Some(_) if same_key.any(Endpoint::is_clear_text) => {
                if endpoint.is_clear_text() && !is_denied(variable, theirs) {
                    reporter.note(format!("the run holds the real {variable}: a key is protected only on its way to an https:// URL"));
                    keys.settings
                        .push(Setting::PassVariable(variable.to_owned()));
                }
            }
            // With the key set, the gateway would refuse the login, which is the user's subscription.
            Some(host) if prefers_login && !endpoint.is_custom => {
                if !is_denied(variable, theirs) {
                    reporter.note(format!(
                        "{} uses your login; to use {variable} instead, add `--secret {variable}@{host}`",
                        plan.name
                    ));
                }
            }
            // Anybody may deny a variable, so that must not open its host to other credentials.
            Some(host) if is_denied(variable, theirs) => {
                reporter.note(format!(
                    "{variable} is denied, so it grants no host; to use a login instead, unset it"
                ));
                keys.is_guarded |= guards;
                closed.push(host);
            }
            Some(host) => {
                check_backend(variable, theirs)?;
                keys.is_guarded |= guards;
                let variable = variable.to_owned();
                keys.settings
                    .push(Setting::Secret(Secret { variable, host }));
            }
            None if endpoint.protect => {}
            None => keys
                .settings
                .push(Setting::PassVariable(variable.to_owned())),
        }
    }
    if !keys.is_guarded {
        let login_hosts = plan.spec.login_hosts.iter();
        hosts.extend(login_hosts.filter_map(|host| host_of(plan, host, reporter)));
    }
    for host in hosts {
        let is_watched = (keys.settings.iter())
            .any(|it| matches!(it, Setting::Secret(secret) if secret.host == host));
        let is_granted = (keys.settings.iter())
            .any(|it| matches!(it, Setting::AllowHost(granted) if *granted == host));
        if !is_granted && (is_watched || !closed.contains(&host)) {
            keys.settings.push(Setting::AllowHost(host));
        }
    }
    Ok(keys)
}

impl Endpoint {
    fn is_clear_text(&self) -> bool {
        (self.url.as_ref()).is_some_and(|url| url.to_lowercase().starts_with("http://"))
    }
}

fn host_of(plan: &AgentPlan, url: &str, reporter: &dyn Reporter) -> Option<HostRule> {
    let warn =
        |error: &_| reporter.warn(format!("a host of {} is not granted: {error}", plan.name));
    url.parse::<HostRule>().inspect_err(warn).ok()
}

/// A file of the first state directory. One in the project grants nothing.
fn read(plan: &AgentPlan, file: &Name, view: &mut View) -> Option<Value> {
    let path = plan.directories.first()?.host.join(file);
    let text = view
        .read_settings(&path)
        .filter(|_| view.is_trusted(&path))?;
    document::parse_hosts(&path, &text)
}

fn warn_of_unparsed(plan: &AgentPlan, view: &mut View, reporter: &dyn Reporter) {
    let files = (plan.spec.providers.iter()).flat_map(|it| [&it.file].into_iter().chain(&it.also));
    for path in files.filter_map(|file| Some(plan.directories.first()?.host.join(file))) {
        let text = view.read_settings(&path).filter(|it| !it.trim().is_empty());
        if text.is_some_and(|text| document::parse_hosts(&path, &text).is_none()) {
            let path = show(&path);
            reporter.warn(format!(
                "{path} cannot be parsed, so no host that it names is granted"
            ));
        }
    }
}

fn endpoints(
    plan: &AgentPlan,
    theirs: &[Rule],
    view: &mut View,
    settings: &mut Vec<Setting>,
) -> Vec<Endpoint> {
    let Spec {
        keys, providers, ..
    } = &plan.spec;
    let project = view.project;
    let mut read = |file: &Name| read(plan, file, view);
    let text = |value: Option<&Value>| Some(value?.as_str()?.to_owned());
    let mut endpoints = Vec::new();
    let files = providers.iter().flat_map(|it| {
        [&it.file]
            .into_iter()
            .chain(&it.also)
            .map(move |file| (it, file))
    });
    for (providers, file) in files.filter_map(|(it, file)| Some((it, read(file)?))) {
        endpoints.extend(
            providers
                .tables
                .select(&file, project)
                .iter()
                .map(|(_, table)| Endpoint {
                    variable: text(providers.variable.as_ref().and_then(|key| table.get(key))),
                    url: text(table.get(&providers.url)),
                    is_custom: true,
                    is_provider: true,
                    protect: true,
                }),
        );
    }
    for key in keys {
        let in_file = key.base_url_in.as_ref().and_then(|(file, field)| {
            text(document::get(&read(file)?, &field.keys(Path::new(""))))
        });
        let in_variable = key.base_url.as_ref().and_then(|name| {
            let url = value_of(name, theirs)?;
            settings.push(Setting::PassVariable(name.clone()));
            Some(url)
        });
        let custom = in_file.or(in_variable);
        endpoints.push(Endpoint {
            variable: Some(key.variable.clone()),
            is_custom: custom.is_some(),
            is_provider: false,
            url: custom.or_else(|| key.host.clone()),
            protect: key.protect,
        });
    }
    endpoints
}

/// What a rule sets a variable to, or else the host has in it.
fn value_of(variable: &str, rules: &[Rule]) -> Option<String> {
    let set = rules.iter().rev().find_map(|rule| match &rule.setting {
        Setting::SetVariable(name, value) if name == variable => Some(value.clone()),
        _ => None,
    });
    let value = set.or_else(|| std::env::var_os(variable))?;
    value.into_string().ok().filter(|value| !value.is_empty())
}

fn is_secret(variable: &str, rules: &[Rule]) -> bool {
    (rules.iter())
        .any(|rule| matches!(&rule.setting, Setting::Secret(it) if it.variable == variable))
}

pub fn is_denied(variable: &str, rules: &[Rule]) -> bool {
    rules.iter().any(|rule| {
        matches!(&rule.setting, Setting::DenyVariable(pattern) if variable_matches(pattern, variable.as_ref()))
    })
}

fn check_backend(variable: &str, rules: &[Rule]) -> Result<()> {
    let backend = rules.iter().rev().find_map(|rule| match rule.setting {
        Setting::Backend(backend) => Some(backend),
        _ => None,
    });
    match backend {
        None | Some(Backend::Builtin) => Ok(()),
        Some(backend) => Err(
            Error::new(format!("{backend} cannot keep {variable} from the run")).hint(format!(
                "use `--net-backend builtin`, or give the run the real key with `--env {variable}`"
            )),
        ),
    }
}
