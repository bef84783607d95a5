//! Reading a policy file. One format serves the user's config, profiles and a project's file.

mod keys;
mod source;
mod toolchain;
mod values;

use std::path::Path;

#[cfg(test)]
pub use keys::KEYS;
pub use source::Source;
use toml_edit::{Document, Item, Key, TableLike};
pub use toolchain::parse_toolchain;

use super::Rule;
use super::spelling::Anchors;
use super::view::is_within;
use crate::common::dirs::resolve_existing;
use crate::common::error::Result;
use crate::policy::agent_spec::Spec;

const FORMAT: i64 = 1;
const PROJECTS: &str = "projects";

/// What a file may hold besides rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Rules,
    /// Sections for single projects.
    Config,
    /// An `[agent]`, and the profiles that it extends.
    Profile,
}

#[derive(Default)]
pub struct Contents {
    pub rules: Vec<Rule>,
    pub extends: Vec<String>,
    pub agent: Option<Spec>,
}

/// Checks the whole file, and returns what applies to the project at `anchors.base`.
pub fn parse(source: &Source, role: Role, anchors: Anchors) -> Result<Contents> {
    let document = Document::parse(source.text()).map_err(|error| source.syntax_error(&error))?;
    let mut contents = Contents::default();
    let mut for_project = Vec::new();
    let mut has_agent = false;
    for (key, item) in entries(document.as_table()) {
        match (key.get(), role) {
            ("version", _) => check_version(source, item)?,
            (PROJECTS, Role::Config) => for_project = projects(source, key, item, anchors)?,
            ("extends", Role::Profile) => contents.extends = values::texts(source, item)?,
            ("agent", Role::Profile) => has_agent = true,
            (PROJECTS, _) => {
                return Err(source.error(key.span(), "`projects` belongs in your own config.toml"));
            }
            ("agent" | "extends", _) => {
                return Err(
                    source.error(key.span(), &format!("`{}` belongs in a profile", key.get()))
                );
            }
            _ => values::read_section(source, key, item, anchors, &mut contents.rules)?,
        }
    }
    contents.rules.append(&mut for_project);
    if has_agent {
        contents.agent = Some(agent(source, document)?);
    }
    Ok(contents)
}

fn check_version(source: &Source, item: &Item) -> Result<()> {
    match item.as_integer() {
        Some(FORMAT) => Ok(()),
        Some(newer) if newer > FORMAT => {
            let message = format!("this safebox reads version {FORMAT} of the format");
            Err(source
                .error(item.span(), &message)
                .hint("use a newer safebox"))
        }
        _ => {
            let error = source.error(item.span(), "version: expected a whole number from 1 up");
            Err(error.hint(format!("write `version = {FORMAT}`, with no quotes")))
        }
    }
}

fn projects(source: &Source, key: &Key, item: &Item, anchors: Anchors) -> Result<Vec<Rule>> {
    let mut sections = Vec::new();
    for (key, item) in entries(table(source, key, item)?) {
        let written = Path::new(key.get());
        if !written.is_absolute() && !key.get().starts_with(['~', '$']) {
            let error = source.error(key.span(), "expected a project's absolute path");
            return Err(error.hint("write it as in [projects.\"~/src/app\".files]"));
        }
        let base = anchors
            .expand(written)
            .map_err(|why| source.error(key.span(), &why))?;
        // Resolving costs system calls, and can hang on another project's lost mount.
        let may_be_ours = anchors
            .base
            .iter()
            .any(|name| Some(name) == base.file_name());
        let base = if may_be_ours {
            resolve_existing(&base)
        } else {
            base
        };
        let mut rules = Vec::new();
        for (key, item) in entries(table(source, key, item)?) {
            values::read_section(
                source,
                key,
                item,
                Anchors {
                    base: &base,
                    ..anchors
                },
                &mut rules,
            )?;
        }
        if is_within(anchors.base, &base) {
            sections.push((base, rules));
        }
    }
    sections.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(sections.into_iter().flat_map(|(_, rules)| rules).collect())
}

fn agent(source: &Source, document: Document<&str>) -> Result<Spec> {
    #[derive(serde::Deserialize)]
    struct Profile {
        agent: Spec,
    }

    let profile: Profile = serde::Deserialize::deserialize(toml_edit::de::Deserializer::from(
        document,
    ))
    .map_err(|error: toml_edit::de::Error| {
        // Serde's message quotes the unknown key, then each known one.
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        match quoted
            .next()
            .filter(|_| error.message().starts_with("unknown field"))
        {
            Some(key) => source.unknown_key(error.span(), key, quoted.map(str::to_owned)),
            None => source.error(error.span(), error.message()),
        }
    })?;
    Ok(profile.agent)
}

fn table<'a>(source: &Source, key: &Key, item: &'a Item) -> Result<&'a dyn TableLike> {
    item.as_table_like().ok_or_else(|| {
        source.error(
            key.span(),
            &format!("expected a section, as in [{}]", key.display_repr()),
        )
    })
}

fn entries(table: &dyn TableLike) -> impl Iterator<Item = (&Key, &Item)> {
    table
        .iter()
        .filter_map(|(name, _)| table.get_key_value(name))
}

#[cfg(test)]
mod tests;
