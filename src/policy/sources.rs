//! Gathering rules, weakest first: profile, user's config, project's files, `--policy`, flags.

use std::path::{Path, PathBuf};

use super::file::{self, Role, Source};
use super::spelling::Anchors;
use super::trust::{ProjectFile, Trust};
use super::view::View;
use super::{Rule, Setting};
use crate::common::dirs::Dirs;
use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{count, show};

pub fn config_file(dirs: &Dirs) -> PathBuf {
    dirs.config.join("config.toml")
}

/// What the command line says.
#[derive(Default)]
pub struct Overrides {
    pub profile: Option<String>,
    /// Further policy files.
    pub files: Vec<PathBuf>,
    pub rules: Vec<Rule>,
}

/// All but the profile's.
#[derive(Default)]
pub struct Gathered {
    pub rules: Vec<Rule>,
    /// What project files ask for, and are not trusted with.
    pub withheld: Vec<Rule>,
}

pub fn gather(
    overrides: &Overrides,
    cwd: &Path,
    view: &mut View,
    reporter: &dyn Reporter,
) -> Result<Gathered> {
    let dirs = view.dirs;
    let in_project = Anchors {
        home: &dirs.home,
        base: view.project,
    };
    let in_cwd = Anchors {
        base: cwd,
        ..in_project
    };
    let mut gathered = Gathered::default();
    if let Some(config) = Source::read(&config_file(dirs))? {
        gathered.rules = file::parse(&config, Role::Config, in_project)?.rules;
    }
    let mut named = Vec::new();
    for path in &overrides.files {
        named.push(in_cwd.expand(path).map_err(Error::usage)?);
    }
    for file in ProjectFile::all_of(view)? {
        if !named.contains(&file.path) {
            gathered.admit(file, dirs, reporter)?;
        }
    }
    for path in named {
        let found = view
            .resolver
            .resolve(&path)
            .map_err(|why| why.into_error(&path))?;
        let source = Source::read(&found.path)?.ok_or_else(|| {
            Error::new(format!("cannot read {}: it does not exist", show(&path)))
                .hint("check the path given to --policy")
        })?;
        gathered
            .rules
            .extend(file::parse(&source, Role::Rules, in_project)?.rules);
    }
    gathered.rules.extend(overrides.rules.iter().cloned());
    Ok(gathered)
}

impl Gathered {
    fn admit(&mut self, file: ProjectFile, dirs: &Dirs, reporter: &dyn Reporter) -> Result<()> {
        let needs_trust = |rule: &Rule| !restricts(&rule.setting, &self.rules);
        let trust = if file.rules.iter().any(needs_trust) {
            file.trust(dirs)?
        } else {
            Trust::Trusted
        };
        let (withheld, admitted): (Vec<_>, Vec<_>) =
            (file.rules.into_iter()).partition(|rule| trust != Trust::Trusted && needs_trust(rule));
        if !withheld.is_empty() {
            let why = match trust {
                Trust::Changed => "has changed since you trusted it",
                _ => "is not trusted",
            };
            let grants = count(withheld.len(), "grant");
            reporter.warn(format!(
                "{} {why}: its restrictions apply, but not its {grants}",
                show(&file.path)
            ));
            reporter.hint("read it, then run `safebox trust`");
        }
        self.rules.extend(admitted);
        self.withheld.extend(withheld);
        Ok(())
    }
}

/// Whether a setting, coming after `earlier`, gives a run nothing more.
pub fn restricts(setting: &Setting, earlier: &[Rule]) -> bool {
    let is_same_key =
        |rule: &&Rule| std::mem::discriminant(&rule.setting) == std::mem::discriminant(setting);
    let current = earlier
        .iter()
        .rfind(is_same_key)
        .and_then(|rule| rule.setting.limit());
    match setting.limit() {
        Some(limit) => current.is_none_or(|current| limit <= current),
        None => setting.only_restricts(),
    }
}
