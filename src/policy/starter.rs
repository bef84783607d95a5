//! A first `.safebox.toml`, from what the project and the user's tools say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::credentials::without_passwords;
use super::spelling::abbreviate;
use super::tools;
use super::view::{View, entries};
use crate::common::dirs::Dirs;
use crate::common::error::OrLog;
use crate::common::text::show;
use crate::wire::rules::HostRule;

/// Lock files, and the project's own settings for the same tools.
const IN_THE_PROJECT: &[&str] = &[
    "Cargo.lock",
    ".cargo/config.toml",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "yarn.lock",
    "pnpm-lock.yaml",
    "bun.lock",
    "deno.lock",
    ".npmrc",
    ".yarnrc.yml",
    "uv.lock",
    "uv.toml",
    "poetry.lock",
    "pdm.lock",
    "pylock.toml",
    "Pipfile.lock",
    "requirements.txt",
    "pixi.lock",
    "Gemfile.lock",
    "composer.lock",
    "pubspec.lock",
    "gradle/wrapper/gradle-wrapper.properties",
];

const VARIABLES: [&str; 6] = [
    "GOPROXY",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
];

/// A URL on a line with one of these is for people, or is a name; nothing is fetched from it.
const NOT_FETCHED: [&str; 6] = [
    "\"deprecated\"",
    "deprecated:",
    "homepage",
    "\"registry+",
    "proxy=http",
    "proxy = ",
];
/// The same, for the JSON values of these keys.
const FOR_PEOPLE: [&str; 4] = ["funding", "support", "authors", "_readme"];

const LARGEST_LOCK_FILE: u64 = 64 << 20;
const MOST_HOSTS: usize = 50;

/// For each host, where it was found.
type Found = BTreeMap<String, BTreeSet<String>>;

pub struct Starter {
    pub text: String,
    pub hosts: usize,
}

pub fn propose(dirs: &Dirs, project: &Path) -> Starter {
    let mut view = View::new(dirs, project);
    let mut found = Found::new();
    let in_project = IN_THE_PROJECT
        .iter()
        .map(|name| (project.join(name), (*name).to_owned()));
    let of_user =
        tools::settings_files(&dirs.home).map(|path| (path.clone(), abbreviate(&path, &dirs.home)));
    for (path, name) in in_project.chain(of_user) {
        if let Some(file) = view.resolver.find(&path).filter(|file| file.is_file()) {
            let mut bytes = Vec::new();
            File::open(file.path)
                .and_then(|file| file.take(LARGEST_LOCK_FILE).read_to_end(&mut bytes))
                .or_log("a file is not searched for hosts");
            collect_hosts(
                &without_prose(&String::from_utf8_lossy(&bytes)),
                &name,
                &mut found,
            );
        }
    }
    if project.join("Cargo.lock").exists() {
        collect_cargo_registries(&mut view, &mut found);
    }
    for variable in VARIABLES {
        collect_hosts(
            &std::env::var(variable).unwrap_or_default(),
            variable,
            &mut found,
        );
    }
    Starter {
        text: render(&found, project),
        hosts: found.len().min(MOST_HOSTS),
    }
}

/// Cargo.lock names its default registry by an alias. Cargo's own directories have the hosts: one
/// in each index's name, and one in its settings.
fn collect_cargo_registries(view: &mut View, found: &mut Found) {
    let indexes = super::spelling::first_known(
        &view.dirs.home,
        "$CARGO_HOME/registry/index or ~/.cargo/registry/index",
    );
    for (index, _) in indexes.iter().flat_map(|directory| entries(directory)) {
        let name = index.file_name().unwrap_or_default().to_string_lossy();
        // Only an index that is read over HTTP keeps this file.
        if let (Some((host, _)), Some(settings)) = (
            name.rsplit_once('-'),
            view.read_settings(&index.join("config.json")),
        ) {
            let settings: serde_json::Value = serde_json::from_str(&settings).unwrap_or_default();
            let urls = format!(
                "https://{host} {}",
                settings["dl"].as_str().unwrap_or_default()
            );
            collect_hosts(&urls, "cargo's registries", found);
        }
    }
}

fn without_prose(text: &str) -> String {
    fn strip(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::Object(table) => {
                table.retain(|key, _| !FOR_PEOPLE.contains(&key.as_str()));
                table.values_mut().for_each(strip);
            }
            serde_json::Value::Array(list) => list.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let mut json = serde_json::from_str::<serde_json::Value>(text).ok();
    json.iter_mut().for_each(strip);
    let json = json.map(|json| format!("{json:#}"));
    let is_fetched = |line: &&str| {
        let is_proxy = line.contains("GOPROXY");
        !line.trim_start().starts_with(['#', ';'])
            && (is_proxy || !NOT_FETCHED.iter().any(|word| line.contains(word)))
    };
    json.as_deref()
        .unwrap_or(text)
        .lines()
        .filter(is_fetched)
        .collect::<Vec<_>>()
        .join("\n")
}

fn collect_hosts(text: &str, source: &str, found: &mut Found) {
    // Java's properties escape the colon.
    let text = without_passwords(&text.replace("\\://", "://")).into_owned();
    let ends = |c: char| !c.is_ascii_alphanumeric() && !".-_:".contains(c);
    for scheme in ["https://", "http://"] {
        for (start, _) in text.match_indices(scheme) {
            let authority = text[start + scheme.len()..]
                .split(ends)
                .next()
                .unwrap_or_default();
            // The host's loopback is the user's to grant, not a lock file's to propose.
            if let Some(rule) = authority
                .parse::<HostRule>()
                .ok()
                .filter(|rule| !rule.is_loopback())
            {
                found
                    .entry(rule.to_string())
                    .or_default()
                    .insert(source.to_owned());
            }
        }
    }
}

fn render(found: &Found, project: &Path) -> String {
    let mut text = String::from(
        "# What runs in this project may reach: see `man safebox.toml`.\n\
         # Restrictions apply at once. Grants apply once you have run `safebox trust`.\n\n[files]\n",
    );
    let is_private = |name: &&str| {
        let is_sample = [".example", ".sample", ".template"]
            .iter()
            .any(|end| name.ends_with(end));
        (*name == ".env" || name.starts_with(".env.")) && !is_sample
    };
    let entries = entries(project);
    let names = entries
        .iter()
        .filter(|(_, kind)| !kind.is_dir())
        .filter_map(|(path, _)| path.file_name()?.to_str());
    let hidden: Vec<_> = names
        .filter(is_private)
        .map(|name| format!("./{name}"))
        .collect();
    let _ = match &*hidden {
        [] => writeln!(text, "# hide = [\".env\", \"secrets/**\"]"),
        _ => writeln!(text, "hide = {}", toml_edit::Array::from_iter(hidden)),
    };
    text.push_str("# read = [\"~/notes\"]\n\n[network]\n");
    if found.is_empty() {
        text.push_str("# allow = [\"api.example.com\"]\n");
    } else {
        text.push_str("# A host that takes anyone's uploads is a way out for your source: keep only what you need.\nallow = [\n");
        for (host, sources) in found.iter().take(MOST_HOSTS) {
            let sources: Vec<_> = sources.iter().map(show).collect();
            let _ = writeln!(text, "    \"{host}\", # {}", sources.join(", "));
        }
        text.push_str("]\n");
    }
    text + "\n[exec]\n# deny = [\"terraform\"]\n# ask = [\"git push\"]\n"
}
