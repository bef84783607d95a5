//! Which API keys a run gets, in what form, and the hosts that they are for.

use std::path::Path;

use super::spec::{Name, Spec};
use super::{Plan, document};
use crate::error::{Error, Result};
use crate::net::{Backend, HostRule, Secret};
use crate::policy::view::View;
use crate::policy::{Origin, Rule, Setting, is_passed_by_name};
use crate::ui::Ui;

/// One place that the agent may send its requests to.
struct Endpoint {
    variable: Option<String>,
    url: Option<String>,
    /// Whether the user chose the place.
    is_custom: bool,
    protect: bool,
}

/// The rules that follow from the keys and base URLs that the user has set. `theirs` are all
/// other rules.
pub fn rules(plan: &Plan, theirs: &[Rule], view: &mut View, ui: &Ui) -> Result<Vec<Rule>> {
    let mut settings = Vec::new();
    let endpoints = endpoints(plan, theirs, view, &mut settings);
    let is_clear_text = |endpoint: &Endpoint| {
        endpoint
            .url
            .as_ref()
            .is_some_and(|url| url.to_lowercase().starts_with("http://"))
    };
    for endpoint in &endpoints {
        let variable = endpoint
            .variable
            .as_deref()
            .filter(|name| value_of(name, theirs).is_some());
        if variable.is_none() && !endpoint.is_custom {
            continue;
        }
        let host = endpoint.url.as_ref().and_then(|url| {
            let host = url.parse::<HostRule>();
            host.inspect_err(|error| {
                ui.warn(format!("{}'s base URL is not granted: {error}", plan.name))
            })
            .ok()
        });
        settings.extend(host.clone().map(Setting::AllowHost));
        let Some(variable) = variable.filter(|name| !is_decided(name, theirs)) else {
            continue;
        };
        let mut same_key = endpoints
            .iter()
            .filter(|other| other.variable == endpoint.variable);
        match host.filter(|_| endpoint.protect) {
            Some(_) if same_key.any(is_clear_text) => {
                if is_clear_text(endpoint) {
                    ui.note(format!("the run holds the real {variable}: a key is protected only on its way to an https:// URL"));
                    settings.push(Setting::PassVariable(variable.to_owned()));
                }
            }
            // The host would take no credential but the key, and the login is what is paid for.
            Some(host) if plan.has_login && !endpoint.is_custom => ui.note(format!(
                "{} uses your login; to use {variable} instead, add `--secret {variable}@{host}`",
                plan.name
            )),
            Some(host) => {
                check_backend(variable, theirs)?;
                settings.push(Setting::Secret(Secret {
                    variable: variable.to_owned(),
                    host,
                }));
            }
            None if endpoint.protect => {}
            None => settings.push(Setting::PassVariable(variable.to_owned())),
        }
    }
    let origin = Origin::Profile(plan.name.as_str().into());
    Ok(settings
        .into_iter()
        .map(|setting| Rule {
            setting,
            origin: origin.clone(),
        })
        .collect())
}

fn endpoints(
    plan: &Plan,
    theirs: &[Rule],
    view: &mut View,
    settings: &mut Vec<Setting>,
) -> Vec<Endpoint> {
    let Spec {
        keys, providers, ..
    } = &plan.spec;
    let project = view.project;
    let mut read = |file: &Name| {
        let path = plan.directories.first()?.host.join(file);
        // A file in the project grants nothing.
        view.resolver
            .find(&path)
            .filter(|found| !view.resolver.is_untrusted(&found.path))?;
        document::parse(&path, view.read_settings(&path)?.as_bytes())
    };
    let text = |value: Option<&serde_json::Value>| Some(value?.as_str()?.to_owned());
    let mut endpoints = Vec::new();
    if let Some((providers, file)) = providers
        .as_ref()
        .and_then(|it| Some((it, read(&it.file)?)))
    {
        endpoints.extend(
            providers
                .tables
                .select(&file, project)
                .iter()
                .map(|(_, table)| Endpoint {
                    variable: text(providers.variable.as_ref().and_then(|key| table.get(key))),
                    url: text(table.get(&providers.url)),
                    is_custom: true,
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

/// Whether the user has said what becomes of a key.
fn is_decided(variable: &str, rules: &[Rule]) -> bool {
    is_passed_by_name(rules, variable)
        || rules.iter().any(|rule| match &rule.setting {
            Setting::Secret(secret) => secret.variable == variable,
            Setting::DenyVariable(pattern) => {
                crate::policy::variable_matches(pattern, variable.as_ref())
            }
            _ => false,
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
