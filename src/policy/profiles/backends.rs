//! Variables that send an agent's requests to another provider, and those that a run does not get.

use std::ffi::OsString;

use crate::common::report::Reporter;
use crate::common::text::show;
use crate::policy::agent_spec::{BackendSpec, Spec};
use crate::policy::{Rule, Setting, variable_matches};

/// The back end that the user has switched on. `value_of` looks a variable up.
pub fn chosen<'s>(
    spec: &'s Spec,
    value_of: &dyn Fn(&str) -> Option<String>,
) -> Option<&'s BackendSpec> {
    let is_on = |value: String| !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off");
    (spec.backends.iter()).find(|backend| value_of(&backend.variable).is_some_and(is_on))
}

impl BackendSpec {
    /// The user's base URL, or else the usual hosts.
    pub fn urls(&self, value_of: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
        if let Some(url) = self.base_url.as_deref().and_then(value_of) {
            return vec![url];
        }
        let expand = |host: &String| {
            let Some((before, (alternatives, after))) =
                (host.split_once('{')).and_then(|(a, rest)| Some((a, rest.split_once('}')?)))
            else {
                return Some(host.clone());
            };
            let mut values = alternatives.split(" or ").filter_map(|it| {
                (it.strip_prefix('$')).map_or_else(|| Some(it.to_owned()), value_of)
            });
            let is_label = |it: &String| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            Some(format!(
                "{before}{}{after}",
                values.next().filter(is_label)?
            ))
        };
        self.hosts.iter().filter_map(expand).collect()
    }

    pub fn passed(&self) -> impl Iterator<Item = Setting> {
        let names = [&self.variable].into_iter().chain(&self.base_url);
        names.chain(&self.pass).cloned().map(Setting::PassVariable)
    }
}

/// Names those of the agent's own variables that are set on the host, and not in the run.
pub fn tell_of_dropped(
    name: &str,
    spec: &Spec,
    backend: Option<&BackendSpec>,
    (env, rules): (&[(OsString, OsString)], &[Rule]),
    reporter: &dyn Reporter,
) {
    let of_backend = backend
        .iter()
        .flat_map(|it| it.pass.iter().chain(&it.credentials));
    let base_urls = spec.keys.iter().filter_map(|key| key.base_url.as_ref());
    let watched: Vec<_> = (spec.variables.iter().chain(of_backend).chain(base_urls)).collect();
    let is_protected = |variable: &OsString| {
        (rules.iter())
            .any(|it| matches!(&it.setting, Setting::Secret(it) if *variable == *it.variable))
    };
    let mut dropped: Vec<_> = std::env::vars_os()
        .map(|(variable, _)| variable)
        .filter(|variable| watched.iter().any(|it| variable_matches(it, variable)))
        // What becomes of a key is said where that is decided.
        .filter(|variable| !spec.keys.iter().any(|key| *variable == *key.variable))
        .filter(|variable| !is_protected(variable) && env.iter().all(|(it, _)| it != variable))
        .map(show)
        .collect();
    dropped.sort_unstable();
    if !dropped.is_empty() {
        reporter.note(format!(
            "{name} does not get {}; `--env NAME` passes one on, unless a rule denies it",
            dropped.join(", ")
        ));
    }
}
