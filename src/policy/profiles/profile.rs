//! Finding a profile: the built-in one, then the user's file of the same name on top of it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::common::dirs::Dirs;
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::policy::Rule;
use crate::policy::agent_spec::Spec;
use crate::policy::file::{self, Role, Source};
use crate::policy::spelling::Anchors;
use crate::policy::view::entries;

macro_rules! built_in {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../../profiles/", $name, ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "agy" "aider" "amp" "claude" "cline" "codex" "continue" "copilot" "cursor" "gemini" "goose"
    "kilo" "mentat" "opencode" "pi" "plandex" "providers" "puku"
];

pub struct Profile {
    pub name: String,
    pub rules: Vec<Rule>,
    pub spec: Spec,
    /// The profiles that it extends come first.
    pub sources: Vec<Source>,
    /// The names that have been read, so that each is read once.
    seen: BTreeSet<String>,
}

impl Profile {
    pub fn names(dirs: &Dirs) -> BTreeSet<String> {
        let built_in = BUILT_IN.iter().map(|(name, _)| (*name).to_owned());
        built_in
            .chain(users_files(dirs).map(|(name, _)| name))
            .collect()
    }

    pub fn is_built_in(name: &str) -> bool {
        BUILT_IN.iter().any(|(known, _)| *known == name)
    }

    pub fn named(name: &str, dirs: &Dirs, project: &Path) -> Result<Self> {
        let mut profile = Self {
            name: name.to_owned(),
            rules: Vec::new(),
            spec: Spec::default(),
            sources: Vec::new(),
            seen: BTreeSet::new(),
        };
        profile.add(
            name,
            dirs,
            Anchors {
                home: &dirs.home,
                base: project,
            },
        )?;
        Ok(profile)
    }

    /// The profile that lists a command, or that the user has named after it. Only files that
    /// mention the command are parsed, since every run comes through here.
    pub fn for_command(command: &OsStr, dirs: &Dirs, project: &Path) -> Result<Option<Self>> {
        let Some(command) = Path::new(command).file_name().and_then(OsStr::to_str) else {
            return Ok(None);
        };
        let quoted = format!("\"{command}\"");
        let lists_it = |text: &str| {
            let line = text
                .split_once("\ncommands = ")
                .and_then(|(_, rest)| rest.lines().next());
            line.is_some_and(|line| line.contains(&quoted))
        };
        let built_in = BUILT_IN
            .iter()
            .find(|(_, text)| lists_it(text))
            .map(|(name, _)| *name);
        let mut users: Vec<_> = users_files(dirs).collect();
        users.sort_by_key(|(name, _)| name != command);
        for (name, path) in users {
            let mentions_it = |source: Source| {
                source.text().contains(&quoted) || source.text().contains(&format!("'{command}'"))
            };
            if name == command && built_in.is_none_or(|built_in| built_in == name) {
                return Self::named(&name, dirs, project).map(Some);
            }
            if Source::read(&path)?.is_some_and(mentions_it) {
                let profile = Self::named(&name, dirs, project)?;
                if profile.spec.commands.iter().any(|listed| listed == command) {
                    return Ok(Some(profile));
                }
            }
        }
        built_in
            .map(|name| Self::named(name, dirs, project))
            .transpose()
    }

    fn add(&mut self, name: &str, dirs: &Dirs, anchors: Anchors) -> Result<()> {
        if !self.seen.insert(name.to_owned()) {
            return Ok(());
        }
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name);
        let mut sources: Vec<_> = built_in
            .map(|(name, text)| Source::built_in(name, text))
            .into_iter()
            .collect();
        if is_valid(name) {
            sources.extend(Source::read(
                &dirs.config.join(format!("profiles/{name}.toml")),
            )?);
        }
        if sources.is_empty() {
            return Err(unknown(name, dirs));
        }
        for source in sources {
            let contents = file::parse(&source, Role::Profile, anchors)?;
            // What a profile extends does not lend it its commands, or the claim to be tested.
            let own = (self.spec.commands.clone(), self.spec.tested.clone());
            for parent in &contents.extends {
                self.add(parent, dirs, anchors)?;
            }
            (self.spec.commands, self.spec.tested) = own;
            self.rules.extend(contents.rules);
            self.spec.extend(contents.agent.unwrap_or_default());
            self.sources.push(source);
        }
        Ok(())
    }
}

/// The name is also that of a directory of state.
fn is_valid(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
}

fn users_files(dirs: &Dirs) -> impl Iterator<Item = (String, PathBuf)> {
    entries(&dirs.config.join("profiles"))
        .into_iter()
        .filter_map(|(path, _)| {
            let name = path
                .file_name()?
                .to_str()?
                .strip_suffix(".toml")?
                .to_owned();
            is_valid(&name).then_some((name, path))
        })
}

fn unknown(name: &str, dirs: &Dirs) -> Error {
    let error = Error::new(format!("there is no profile named {}", show(name)));
    let names = Profile::names(dirs);
    let edits = |known: &&String| strsim::damerau_levenshtein(name, known);
    // Two edits turn any short name into any other.
    let is_near =
        |known: &&String| edits(known) <= 2 && 2 * edits(known) < name.len().max(known.len());
    match names.iter().filter(is_near).min_by_key(edits) {
        Some(near) => error.hint(format!(
            "did you mean {near}? `safebox profile list` has them all"
        )),
        None => error.hint("`safebox profile list` has them all"),
    }
}
