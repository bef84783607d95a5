//! The files that an agent's settings and instructions name: hooks' scripts, servers, imports.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::policy::agent_spec::{Name, StateSpec};
use crate::policy::credentials::is_credential_name;
use crate::policy::document;
use crate::policy::spelling::path_in_text;
use crate::policy::tools::{bring_file, harmless_file, paths_in};
use crate::policy::view::{View, entries};

const MOST_FILES: usize = 500;

/// The keys under which a path is one to run or read. Under any other, it may be one to keep the
/// agent away from, as in a list of permissions.
const NAMING_KEYS: [&str; 11] = [
    "command",
    "args",
    "bash",
    "notify",
    "instructions",
    "plugin",
    "prompt",
    "read",
    "config_file",
    "model_instructions_file",
    "model_catalog_json",
];
const SCRIPTS: [&str; 8] = ["sh", "py", "js", "mjs", "cjs", "ts", "rb", "pl"];

/// Offers those that lie elsewhere, and returns those in the state directory `host`, to be copied.
pub fn bring_companions(view: &mut View, spec: &StateSpec, host: &Path) -> Vec<Name> {
    let edited = spec
        .edit
        .iter()
        .map(|edit| edit.source(&view.dirs.home, host));
    let mut pending: Vec<_> = edited.collect();
    for name in &spec.settings {
        for path in name.expand_in(host).iter().map(|name| host.join(name)) {
            let within = entries(&path).into_iter().map(|(path, _)| path);
            pending.extend(within.filter(|_| path.ends_with("rules") || path.ends_with("hooks")));
            pending.push(path);
        }
    }
    follow(view, pending, Some(host))
}

/// The same for a file that is in no state directory.
pub fn bring_companions_of(view: &mut View, file: PathBuf) {
    follow(view, vec![file], None);
}

fn follow(view: &mut View, mut pending: Vec<PathBuf>, state: Option<&Path>) -> Vec<Name> {
    let (mut seen, mut copied) = (BTreeSet::new(), Vec::new());
    while let Some(file) = pending.pop().filter(|_| seen.len() < MOST_FILES) {
        for path in named_in(view, &file) {
            if !seen.insert(path.clone()) || harmless_file(view, &path).is_none() {
                continue;
            }
            for path in with_its_modules(view, &path) {
                let within = state.and_then(|state| path.strip_prefix(state).ok()?.to_str());
                match within.and_then(|name| Name::try_from(name.to_owned()).ok()) {
                    Some(name) => copied.push(name),
                    None => bring_file(view, &path),
                }
            }
            pending.extend(has_extension(&path, &["md"]).then_some(path));
        }
    }
    copied
}

fn named_in(view: &mut View, file: &Path) -> Vec<PathBuf> {
    let is_readable = has_extension(file, &["md", "json", "jsonc", "toml", "yaml", "yml"]);
    let is_followed = is_readable && view.is_trusted(file) && !view.is_hidden(file);
    let Some(text) = is_followed.then(|| view.read_settings(file)).flatten() else {
        return Vec::new();
    };
    let (home, mut paths) = (&view.dirs.home, Vec::new());
    match document::parse_hosts(file, &text) {
        Some(settings) => collect(home, &settings, false, &mut paths),
        None => paths.extend(imports(home, file, &text)),
    }
    paths
}

fn collect(home: &Path, value: &Value, is_named: bool, paths: &mut Vec<PathBuf>) {
    match value {
        Value::String(text) if is_named => {
            let text = text
                .strip_prefix("{file:")
                .map_or(&**text, |it| it.trim_end_matches('}'));
            paths.extend(paths_in(home, text));
        }
        Value::Array(list) => list
            .iter()
            .for_each(|it| collect(home, it, is_named, paths)),
        Value::Object(table) => {
            for (key, value) in table {
                let is_rule = key.starts_with("permission") || key == "sandbox";
                if !is_rule && (value.is_object() || !is_credential_name(key)) {
                    collect(
                        home,
                        value,
                        NAMING_KEYS.contains(&&**key) || is_named && key.parse::<usize>().is_ok(),
                        paths,
                    );
                }
            }
        }
        _ => {}
    }
}

/// `@path`, outside code. A relative one starts at the file.
fn imports(home: &Path, file: &Path, text: &str) -> Vec<PathBuf> {
    let prose = text
        .split("```")
        .step_by(2)
        .flat_map(|it| it.split('`').step_by(2));
    let words = prose.flat_map(str::split_whitespace);
    let import = |word: &str| {
        let written = word
            .strip_prefix('@')?
            .trim_end_matches([',', '.', ';', ':', ')']);
        let mut path = path_in_text(home, written).or_else(|| Some(file.parent()?.to_owned()))?;
        if !written.starts_with(['/', '~', '$']) {
            for name in Path::new(written).iter().filter(|name| *name != ".") {
                match name == ".." {
                    true => drop(path.pop()),
                    false => path.push(name),
                }
            }
        }
        Some(path)
    };
    words.filter_map(import).collect()
}

/// A script imports those of its kind beside it. That does not apply in HOME itself.
fn with_its_modules(view: &mut View, path: &Path) -> Vec<PathBuf> {
    let directory = path.parent().filter(|it| *it != view.dirs.home);
    let is_script = has_extension(path, &SCRIPTS) && view.showing(path).is_none();
    let Some(directory) = directory.filter(|_| is_script) else {
        return vec![path.to_owned()];
    };
    let beside = entries(directory).into_iter().map(|(path, _)| path);
    let modules = beside.filter(|it| it.extension() == path.extension() && it != path);
    let modules = modules.filter(|it| harmless_file(view, it).is_some());
    modules.take(MOST_FILES).chain([path.to_owned()]).collect()
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    (path.extension()).is_some_and(|it| extensions.iter().any(|known| it == *known))
}
