//! Giving a run what each toolchain needs: programs, caches, settings and variables.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::named::{anchored, bring_for_setting};
use super::programs::offer_executable;
use super::scrub::{self, Scrubbed};
use crate::common::dirs::Dirs;
use crate::common::error::Result;
use crate::policy::Origin;
use crate::policy::file::{Source, parse_toolchain};
use crate::policy::spelling::{first_known, path_in_text, well_known};
use crate::policy::toolchain::Toolchain;
use crate::policy::view::{View, entries, is_within};

const PART: &str = "toolchain";

/// What the toolchains add to a run, besides its view.
#[derive(Default)]
pub struct Tools {
    /// Names of variables, which may end in `*`.
    pub passed: Vec<&'static str>,
    /// Those among them that list directories to read.
    pub searched: Vec<&'static str>,
    pub variables: Vec<(&'static str, OsString)>,
    /// Go at the end of PATH.
    pub last_on_path: Vec<PathBuf>,
    pub scratch: Scratch,
}

/// How to judge what a run leaves in its scratch HOME.
#[derive(Clone, Debug, Default)]
pub struct Scratch {
    /// Caches and installations that the host lacks. The first run that fills one makes it a
    /// layer of the box, so that an unused one costs no mount.
    pub installs: Vec<PathBuf>,
    /// Paths that are not worth saving. The last component may hold `*`.
    pub incidental: Vec<&'static str>,
    /// Directories in which each one that the host lacks is like those of `installs`.
    pub of_installs: Vec<PathBuf>,
    agent: Option<String>,
}

impl Scratch {
    /// Whether a directory is a cache of no toolchain's that the run may keep. An agent may run
    /// what it finds in its own, so that one is never an earlier run's.
    pub fn is_other_cache(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.of_installs.iter().any(|it| path.parent() == Some(it))
            && !(self.agent.as_ref()).is_some_and(|agent| name.to_lowercase().contains(agent))
            && path.symlink_metadata().is_err()
    }
}

pub fn toolchain_files(dirs: &Dirs) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = entries(&dirs.config.join("toolchains")).into_iter();
    let is_toml = |path: &PathBuf| path.extension().is_some_and(|it| it == "toml");
    paths.map(|(path, _)| path).filter(is_toml)
}

/// The settings files of the built-in toolchains.
pub fn settings_files(home: &Path) -> impl Iterator<Item = PathBuf> {
    let written = Toolchain::BUILT_IN.iter().flat_map(|it| it.settings);
    let paths = written.filter_map(|written| first_known(home, written));
    let mut paths: Vec<_> = paths.filter(|path| path.is_absolute()).collect();
    paths.sort_unstable();
    paths.dedup();
    paths.into_iter()
}

/// `layered` are the places that earlier runs have filled.
pub fn offer_toolchains(
    view: &mut View,
    layered: &[PathBuf],
    agent: Option<&str>,
) -> Result<Tools> {
    let mut users = Vec::new();
    for path in toolchain_files(view.dirs) {
        if let Some(source) = Source::read(&path)? {
            users.push(parse_toolchain(&source)?);
        }
    }
    let mut offer = Offer {
        view,
        layered,
        tools: Tools::default(),
        values: Vec::new(),
    };
    offer.tools.scratch.agent = agent.map(str::to_lowercase);
    for toolchain in Toolchain::BUILT_IN.iter().chain(&users) {
        offer.values.clear();
        if toolchain.when.is_empty() || toolchain.when.iter().any(|sign| offer.finds(sign)) {
            offer.copy_settings(toolchain);
            offer.show_places(toolchain);
            offer.set_variables(toolchain);
        }
    }
    let others = layered
        .iter()
        .filter(|it| offer.tools.scratch.is_other_cache(it));
    others.for_each(|place| offer.view.offer_layer(place));
    Ok(offer.tools)
}

struct Offer<'v, 'a> {
    view: &'v mut View<'a>,
    layered: &'v [PathBuf],
    tools: Tools,
    /// Each key in the settings of the toolchain at hand, with its value unless a run could have
    /// chosen that.
    values: Vec<(String, Option<String>)>,
}

impl Offer<'_, '_> {
    /// A program on PATH, a file of the project, or a place.
    fn finds(&mut self, sign: &str) -> bool {
        let candidates = if sign.starts_with("./") {
            vec![self.view.project.join(sign)]
        } else if sign.contains(['/', '$']) {
            Vec::from_iter(self.place(sign))
        } else {
            let search_path = std::env::var_os("PATH").unwrap_or_default();
            let directories = std::env::split_paths(&search_path).filter(|it| it.is_absolute());
            directories.map(|directory| directory.join(sign)).collect()
        };
        (candidates.iter()).any(|path| self.view.resolver.find(path).is_some())
    }

    fn copy_settings(&mut self, toolchain: &Toolchain) {
        for written in toolchain.settings {
            let path = match written.strip_prefix("./") {
                Some(name) => Some(self.view.project.join(name)),
                None => self.place(written),
            };
            let Some(path) = path else { continue };
            let appended = toolchain.append.iter().find(|(file, _)| file == written);
            let text = self.view.read_settings(&path);
            let Some(text) = text.or(appended.map(|_| String::new())) else {
                continue;
            };
            let Scrubbed { mut text, values } = scrub::settings(&path, &text);
            let is_trusted = self.view.is_trusted(&path);
            for (key, value) in values {
                if is_trusted {
                    let anchored = anchored(&path, &key, &value);
                    bring_for_setting(self.view, &key, anchored.as_ref().unwrap_or(&value));
                }
                self.values.push((key, is_trusted.then_some(value)));
            }
            for (key, value) in appended.iter().flat_map(|(_, lines)| *lines) {
                if let Some(value) = self.value(value).filter(|_| self.setting(key).is_none()) {
                    text += &format!("{key}={}\n", value.display());
                }
            }
            self.view.generate(&path, text, "tool settings");
        }
    }

    fn show_places(&mut self, toolchain: &Toolchain) {
        for path in self.places(toolchain.read) {
            if !self.keep_if_missing(&path) {
                self.view.offer_read(&path, PART);
            }
        }
        for path in self.places(toolchain.programs) {
            offer_executable(self.view, &path);
        }
        for path in self.places(toolchain.cache) {
            if !self.keep_if_missing(&path) {
                self.view.offer_cache(&path, "cache");
            }
        }
        for path in self.places(toolchain.keep) {
            match path.parent().filter(|_| path.ends_with("*")) {
                Some(parent) => {
                    let found = self.view.resolver.resolve(parent).ok();
                    let found = found.filter(|it| !self.view.resolver.is_untrusted(&it.path));
                    (self.tools.scratch.of_installs).extend(found.map(|it| it.path));
                }
                None => drop(self.keep_if_missing(&path)),
            }
        }
        for path in self.places(toolchain.temporary) {
            let is_layered = self.layered.iter().any(|place| is_within(&path, place));
            if !is_layered {
                self.view.offer_temporary(&path);
            }
        }
        self.tools.scratch.incidental.extend(toolchain.incidental);
        let last_on_path = self.places(toolchain.path);
        self.tools.last_on_path.extend(last_on_path);
    }

    /// Returns whether the host lacks the place.
    fn keep_if_missing(&mut self, path: &Path) -> bool {
        let found = self.view.resolver.resolve(path).ok();
        let Some(found) = found.filter(|found| found.kind.is_none()) else {
            return false;
        };
        let place = found.path;
        if is_within(&place, &self.view.dirs.home) && !self.view.resolver.is_untrusted(&place) {
            self.view.keep_links(&found.links, &Origin::BuiltIn(PART));
            if self.layered.contains(&place) {
                self.view.offer_layer(&place);
            } else {
                self.tools.scratch.installs.push(place);
            }
        }
        true
    }

    fn set_variables(&mut self, toolchain: &Toolchain) {
        (self.tools.passed).extend(toolchain.pass.iter().chain(toolchain.options));
        self.tools.passed.extend(toolchain.search);
        self.tools.searched.extend(toolchain.search);
        for name in toolchain.options {
            if let Ok(value) = std::env::var(name) {
                // PIP_FIND_LINKS is pip's `find-links`.
                let key = name.strip_prefix("PIP_").map(scrub::plain_key);
                bring_for_setting(self.view, &key.unwrap_or_default(), &value);
            }
        }
        let is_open = |(name, value): &&(&str, &str)| {
            let setting = value.strip_prefix('{').and_then(|it| it.split_once('}'));
            std::env::var_os(name).is_none()
                && setting.is_none_or(|(key, _)| self.setting(key).is_none())
        };
        let variables: Vec<_> = (toolchain.default.iter().filter(is_open))
            .chain(toolchain.set)
            .filter_map(|(name, value)| Some((*name, self.value(value)?)))
            .collect();
        self.tools.variables.extend(variables);
    }

    fn value(&self, written: &str) -> Option<OsString> {
        match written.starts_with(['~', '$', '{']) {
            true => self.place(written).map(OsString::from),
            false => Some(written.into()),
        }
    }

    /// A variable such as TERMINFO_DIRS may hold several.
    fn places(&self, list: &[&str]) -> Vec<PathBuf> {
        let mut places = Vec::with_capacity(list.len());
        for path in list.iter().filter_map(|written| self.place(written)) {
            match path.as_os_str().as_encoded_bytes().contains(&b':') && !path.exists() {
                true => places.extend(std::env::split_paths(&path).filter(|it| it.is_absolute())),
                false => places.push(path),
            }
        }
        places
    }

    /// The first alternative whose variable or setting is set.
    fn place(&self, written: &str) -> Option<PathBuf> {
        let home = &self.view.dirs.home;
        written.split(" or ").find_map(|written| {
            let Some((key, rest)) = written.strip_prefix('{').and_then(|it| it.split_once('}'))
            else {
                return well_known(home, written);
            };
            path_in_text(home, &format!("{}{rest}", self.setting(key)?.as_ref()?))
        })
    }

    /// `store-dir` and `storeDir` are one key.
    fn setting(&self, key: &str) -> Option<&Option<String>> {
        let key = scrub::plain_key(key);
        let mut matching = self.values.iter().filter(|(known, _)| *known == key);
        let last = matching.next_back()?;
        let trusted = [last].into_iter().chain(matching.rev());
        let mut values = trusted.map(|(_, value)| value);
        values.find(|value| value.is_some()).or(Some(&None))
    }
}
