//! The variables that an agent would have on the host, with those that it reads from files.

use std::path::Path;

use serde_json::Value;

use crate::common::report::Reporter;
use crate::common::text::show;
use crate::policy::agent_spec::Name;
use crate::policy::profiles::AgentPlan;
use crate::policy::spelling::first_known;
use crate::policy::view::View;
use crate::policy::{Rule, Setting, document};

pub struct Variables<'r> {
    rules: &'r [Rule],
    /// These win over the environment.
    in_settings: Value,
    /// These give way to it.
    in_env_file: Value,
}

impl<'r> Variables<'r> {
    pub fn of(plan: &AgentPlan, rules: &'r [Rule], view: &mut View) -> Self {
        let in_settings = (plan.spec.variables_in.as_ref()).and_then(|(file, field)| {
            document::get(&read(plan, file, view)?, &field.keys(Path::new(""))).cloned()
        });
        let in_env_file = (plan.spec.env_file.as_ref()).and_then(|file| read(plan, file, view));
        Self {
            rules,
            in_settings: in_settings.unwrap_or_default(),
            in_env_file: in_env_file.unwrap_or_default(),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        match &self.in_settings[name] {
            Value::Null => value_of(name, self.rules).or_else(|| text(&self.in_env_file[name])),
            value => text(value),
        }
    }

    /// Says where a file that grants nothing would send the agent to another provider.
    pub fn tell_of_ignored(&self, plan: &AgentPlan, view: &mut View, reporter: &dyn Reporter) {
        let spec = &plan.spec;
        let backends = spec.backends.iter();
        let mut switches: Vec<_> = (spec.keys.iter().flat_map(|key| &key.base_url))
            .chain(backends.flat_map(|it| it.base_url.iter().chain([&it.variable])))
            .collect();
        switches.dedup();
        for written in &spec.ignored_files {
            let path = match written.strip_prefix("./") {
                Some(name) => Some(view.project.join(name)),
                None => first_known(&view.dirs.home, written),
            };
            let Some(path) = path.filter(|it| !view.is_hidden(it)) else {
                continue;
            };
            let Some(file) = (view.read_settings(&path)).and_then(|it| parse(&path, &it)) else {
                continue;
            };
            let field = spec.variables_in.as_ref().filter(|_| !is_env_file(&path));
            let keys = field.map(|(_, field)| field.keys(Path::new("")));
            let table = document::get(&file, &keys.unwrap_or_default()).unwrap_or(&Value::Null);
            for name in &switches {
                if text(&table[name]).is_some_and(|value| Some(value) != self.get(name)) {
                    reporter.note(format!(
                        "{name} in {} grants no host; if you set it there, set it in your environment too",
                        show(&path)
                    ));
                }
            }
        }
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

/// A file of the first state directory. One in the project grants nothing.
pub fn read(plan: &AgentPlan, file: &Name, view: &mut View) -> Option<Value> {
    let path = plan.directories.first()?.host.join(file);
    let text = view
        .read_settings(&path)
        .filter(|_| view.is_trusted(&path))?;
    parse(&path, &text)
}

fn is_env_file(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b".env")
}

fn parse(path: &Path, text: &str) -> Option<Value> {
    if !is_env_file(path) {
        return document::parse_hosts(path, text);
    }
    let assignments = text.lines().filter_map(|line| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        let value = match value.trim().strip_prefix(['"', '\'', '`']) {
            Some(quoted) => quoted.split(['"', '\'', '`']).next()?,
            None => value.split('#').next()?.trim(),
        };
        Some((name.trim(), value))
    });
    Some(assignments.collect())
}

/// What a rule sets a variable to, or else the host has in it.
pub fn value_of(variable: &str, rules: &[Rule]) -> Option<String> {
    let set = rules.iter().rev().find_map(|rule| match &rule.setting {
        Setting::SetVariable(name, value) if name == variable => Some(value.clone()),
        _ => None,
    });
    let value = set.or_else(|| std::env::var_os(variable))?;
    value.into_string().ok().filter(|value| !value.is_empty())
}
