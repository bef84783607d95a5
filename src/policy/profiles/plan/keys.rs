//! Which API keys a run gets, in what form, and the hosts that they are for.

use std::path::Path;

use serde_json::Value;

use super::variables::{Variables, read, value_of};
use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::policy::agent_spec::{BackendSpec, Name, Spec};
use crate::policy::credentials::is_credential_name;
use crate::policy::profiles::references::placeholders;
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
    /// The host that it would be otherwise.
    replaces: Option<String>,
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
    let variables = Variables::of(plan, theirs, view);
    variables.tell_of_ignored(plan, view, reporter);
    let lookup = |name: &str| variables.get(name);
    let is_selected = |backend: &&BackendSpec| {
        backend
            .selected_in
            .as_ref()
            .is_some_and(|(file, field, value)| {
                let file = read(plan, file, view).unwrap_or_default();
                document::get(&file, &field.keys(Path::new(""))).is_some_and(|it| it == value)
            })
    };
    let backend = backends::chosen(&plan.spec, &lookup)
        .or_else(|| plan.spec.backends.iter().find(is_selected));
    // The usual hosts stay closed, so that losing the variable cannot send code to them.
    if let Some(backend) = backend {
        let urls = backend.urls(&lookup);
        let hosts = urls.iter().filter_map(|url| host_of(plan, url, reporter));
        keys.settings = hosts
            .map(Setting::AllowHost)
            .chain(backend.passed())
            .collect();
        (keys.has_key, keys.backend) = (true, Some(backend.clone()));
        return Ok(keys);
    }
    let endpoints = endpoints(plan, theirs, &variables, view, &mut keys.settings);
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
        // A base URL takes its provider's place, whatever the agent then logs in with.
        let is_replaced = |host: &String| {
            let mut custom = endpoints.iter().filter(|it| it.is_custom);
            custom.any(|it| it.replaces.as_ref() == Some(host))
        };
        let login_hosts = plan.spec.login_hosts.iter().filter(|it| !is_replaced(it));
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
    variables: &Variables,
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
                    url: text(table.get(&providers.url))
                        .and_then(|url| with_variables(&url, theirs, settings)),
                    replaces: None,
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
        let in_env_file = || variables.get(key.base_url.as_ref()?);
        let custom = in_file.or(in_variable).or_else(in_env_file);
        endpoints.push(Endpoint {
            variable: Some(key.variable.clone()),
            is_custom: custom.is_some(),
            replaces: key.host.clone(),
            is_provider: false,
            url: custom.or_else(|| key.host.clone()),
            protect: key.protect,
        });
    }
    endpoints
}

/// Fills in each `{env:NAME}` of a URL, and passes that variable on. `None` if one is not set.
fn with_variables(url: &str, rules: &[Rule], settings: &mut Vec<Setting>) -> Option<String> {
    placeholders(url, "{env:").try_fold(url.to_owned(), |url, name| {
        let value = value_of(name, rules)?;
        if is_credential_name(name) {
            return Some(url);
        }
        settings.push(Setting::PassVariable(name.to_owned()));
        Some(url.replace(&format!("{{env:{name}}}"), &value))
    })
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
