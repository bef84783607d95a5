//! What one file of an agent's settings or instructions refers to.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::tree::without_dots;
use crate::policy::agent_spec::Name;
use crate::policy::credentials::is_credential_name;
use crate::policy::spelling::path_in_text;
use crate::policy::tools::paths_in;

/// The keys under which a path is one to run or read. Under any other, it may be one to keep the
/// agent away from, as in a list of permissions.
#[rustfmt::skip]
const NAMING_KEYS: [&str; 9] = [
    "command", "args", "bash", "notify", "instructions", "plugin", "prompt", "read",
    "NODE_EXTRA_CA_CERTS",
];
/// Their value is one path, which may be relative to the file.
#[rustfmt::skip]
const FILE_KEYS: [&str; 5] = [
    "config_file", "model_instructions_file", "model_catalog_json", "fileName", "contextFileName",
];
/// Their command prints a credential.
const HELPER_KEYS: [&str; 4] = [
    "apiKeyHelper",
    "awsCredentialExport",
    "headersHelper",
    "otelHeadersHelper",
];
const VARIABLE_KEYS: [&str; 3] = ["env_vars", "env_http_headers", "bearer_token_env_var"];

#[derive(Default)]
pub struct References {
    pub files: Vec<PathBuf>,
    /// Files that hold or print a credential.
    pub secrets: Vec<PathBuf>,
    pub variables: Vec<String>,
}

/// Reads a file that lies in `directory`.
pub struct Reader<'a> {
    pub home: &'a Path,
    pub project: &'a Path,
    pub directory: &'a Path,
    pub found: &'a mut References,
}

impl Reader<'_> {
    /// `key` is the one that the value stands under, and `cwd` where its command would run.
    pub fn settings(&mut self, key: &str, value: &Value, cwd: Option<&Path>) {
        match value {
            Value::String(text) => self.setting(key, text, cwd),
            Value::Array(list) => list.iter().for_each(|it| self.settings(key, it, cwd)),
            Value::Object(table) => {
                let cwd = (table.get("cwd")).and_then(|it| path_in_text(self.home, it.as_str()?));
                for (inner, value) in table {
                    let is_rule = inner.starts_with("permission") || inner == "sandbox";
                    let is_elsewhere = key == "projects" && !self.project.starts_with(inner);
                    let is_item = inner.parse::<usize>().is_ok() || VARIABLE_KEYS.contains(&key);
                    if !is_rule && !is_elsewhere {
                        self.settings(if is_item { key } else { inner }, value, cwd.as_deref());
                    }
                }
            }
            _ => {}
        }
    }

    fn setting(&mut self, key: &str, text: &str, cwd: Option<&Path>) {
        for written in placeholders(text, "{file:") {
            let path = self.path(written);
            match is_credential_name(key) {
                true => self.found.secrets.push(path),
                false => self.found.files.push(path),
            }
        }
        let mut variables: Vec<_> = placeholders(text, "{env:").collect();
        if VARIABLE_KEYS.contains(&key) {
            variables.push(text);
        } else if FILE_KEYS.contains(&key) {
            self.found.files.push(self.path(text));
        } else if HELPER_KEYS.contains(&key) {
            self.found.secrets.extend(paths_in(self.home, None, text));
        } else if NAMING_KEYS.contains(&key) {
            for path in paths_in(self.home, cwd, text) {
                match key {
                    "instructions" => self.found.files.extend(matches_of(&path)),
                    _ => self.found.files.push(path),
                }
            }
        } else {
            variables.extend(placeholders(text, "${"));
        }
        variables.retain(|name| !name.contains('*'));
        (self.found.variables).extend(variables.into_iter().map(str::to_owned));
    }

    /// `@path`, outside code.
    pub fn instructions(&mut self, text: &str) {
        let text = text.replace("\\ ", "\0");
        let prose = (text.split("```").step_by(2)).flat_map(|it| it.split('`').step_by(2));
        for word in prose.flat_map(str::split_whitespace) {
            let word = word.trim_start_matches(['*', '_', '(', '[', '>']);
            if let Some(written) = word.strip_prefix('@').and_then(|it| it.split('#').next()) {
                let written = written.trim_end_matches([',', '.', ';', ':', ')', ']', '*', '_']);
                (self.found.files).push(self.path(&written.replace('\0', " ")));
            }
        }
    }

    /// Agents settle `..` without looking at the disk.
    fn path(&self, written: &str) -> PathBuf {
        let beside = || without_dots(&self.directory.join(written.trim_start_matches('/')));
        path_in_text(self.home, written).unwrap_or_else(beside)
    }
}

/// What stands between each `opening` and the next `}`.
pub fn placeholders<'t>(text: &'t str, opening: &'t str) -> impl Iterator<Item = &'t str> {
    (text.split(opening).skip(1)).filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// The last name may hold a `*`.
fn matches_of(path: &Path) -> Vec<PathBuf> {
    let name = (path.file_name()).and_then(|it| Name::try_from(it.to_str()?.to_owned()).ok());
    let Some((directory, name)) = path.parent().zip(name) else {
        return Vec::new();
    };
    let names = name.expand_in(directory);
    names.iter().map(|name| directory.join(name)).collect()
}
