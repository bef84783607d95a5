//! Bringing what an agent's settings and instructions name: hooks' scripts, servers, imports.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::references::{Reader, References};
use crate::policy::agent_spec::{Name, StateSpec};
use crate::policy::document;
use crate::policy::tools::{bring_file, harmless_file};
use crate::policy::view::{LeftOut, View, entries, is_within};

const MOST_FILES: usize = 500;
const SCRIPTS: [&str; 8] = ["sh", "py", "js", "mjs", "cjs", "ts", "rb", "pl"];

#[derive(Default)]
pub struct Companions {
    /// Further files of the state directory to copy.
    pub copied: Vec<Name>,
    /// Symlinks in it that stay symlinks, since their file needs what lies beside its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The variables that the settings name.
    pub variables: Vec<String>,
}

/// Offers those that lie outside the state directory `host`.
pub fn bring_companions(view: &mut View, spec: &StateSpec, host: &Path) -> Companions {
    let names = spec.settings.iter().flat_map(|name| name.expand_in(host));
    let seeded: Vec<_> = names.map(|name| host.join(name)).collect();
    let edited = spec.edit.iter();
    let mut pending: Vec<_> = (edited.map(|it| it.source(&view.dirs.home, host))).collect();
    for path in &seeded {
        let depth = match path.file_name().and_then(|name| name.to_str()) {
            Some("rules" | "commands") => 4,
            Some("hooks") => 1,
            _ => 0,
        };
        let walk = walkdir::WalkDir::new(path).follow_links(true);
        let within = walk.max_depth(depth).into_iter().flatten();
        pending.extend(within.take(MOST_FILES).map(walkdir::DirEntry::into_path));
    }
    Search::new(view, Some(host), &seeded).follow(pending)
}

/// The same for a file that is in no state directory.
pub fn bring_companions_of(view: &mut View, file: PathBuf) -> Companions {
    Search::new(view, None, &[]).follow(vec![file])
}

struct Search<'s, 'a> {
    view: &'s mut View<'a>,
    state: Option<&'s Path>,
    /// What the profile copies anyway, and screens then.
    seeded: &'s [PathBuf],
    seen: BTreeSet<PathBuf>,
    found: Companions,
}

impl<'s, 'a> Search<'s, 'a> {
    fn new(view: &'s mut View<'a>, state: Option<&'s Path>, seeded: &'s [PathBuf]) -> Self {
        Self {
            view,
            state,
            seeded,
            seen: BTreeSet::new(),
            found: Companions::default(),
        }
    }

    fn follow(mut self, mut pending: Vec<PathBuf>) -> Companions {
        while let Some(file) = pending.pop().filter(|_| self.seen.len() < MOST_FILES) {
            let mut named = References::default();
            self.read(&file, &file, &mut named);
            if let Some(target) = self.target_of(&file) {
                let known = named.files.len();
                match has_extension(&file, &["md"]) {
                    true => self.read(&file, &target, &mut named),
                    false => named.files.extend(self.modules_of(&target)),
                }
                let (first, beside) = named.files.split_at(known);
                if (beside.iter()).any(|it| !first.contains(it) && it.is_file()) {
                    self.keep_link(&file, target);
                }
            }
            self.found.variables.extend(named.variables);
            for path in named.secrets {
                // One that the user has granted still needs its symlinks.
                let found = self.view.resolver.find(&path);
                match found.is_some_and(|it| self.view.showing(&it.path).is_some()) {
                    true => named.files.push(path),
                    false => self.leave_out(&path),
                }
            }
            for path in named.files {
                if self.bring(&path) {
                    for module in self.modules_of(&path) {
                        self.bring(&module);
                    }
                    if has_extension(&path, &["md", "toml"]) || has_extension(&path, &SCRIPTS) {
                        pending.push(path);
                    }
                }
            }
        }
        self.found
    }

    /// Reads a file as if it lay at `place`.
    fn read(&mut self, file: &Path, place: &Path, found: &mut References) {
        let view = &mut *self.view;
        let is_readable = has_extension(file, &["md", "json", "jsonc", "toml", "yaml", "yml"]);
        let is_followed = is_readable && view.is_trusted(file) && !view.is_hidden(file);
        let text = is_followed.then(|| view.read_settings(file)).flatten();
        let Some((text, directory)) = text.zip(place.parent()) else {
            return;
        };
        let mut reader = Reader {
            home: &view.dirs.home,
            project: view.project,
            directory,
            found,
        };
        match document::parse_hosts(file, &text) {
            Some(settings) => reader.settings("", &settings, None),
            None => reader.instructions(&text),
        }
    }

    /// Where a file that is a symlink leads, unless a run could have written that.
    fn target_of(&mut self, file: &Path) -> Option<PathBuf> {
        let found = self.view.resolver.find(file)?;
        let is_link = found.is_file() && !found.links.is_empty() && file.is_symlink();
        (is_link && self.view.is_trusted(file)).then_some(found.path)
    }

    fn keep_link(&mut self, file: &Path, target: PathBuf) {
        if let Some(state) = self.state
            && let Ok(name) = file.strip_prefix(state)
            && (self.view.resolver.find(state)).is_some_and(|it| !is_within(&target, &it.path))
            && harmless_file(self.view, file).is_some()
        {
            bring_file(self.view, &target);
            self.found.links.push((name.to_owned(), target));
        }
    }

    fn is_seeded(&self, path: &Path) -> bool {
        self.seeded.iter().any(|it| path.starts_with(it))
    }

    fn leave_out(&mut self, path: &Path) {
        if !self.is_seeded(path) && path.is_file() {
            self.view.leave_out(path, LeftOut::Secret);
        }
    }

    /// Returns whether the file is new, and comes.
    fn bring(&mut self, path: &Path) -> bool {
        let is_file = self.view.resolver.find(path).is_some_and(|it| it.is_file());
        if !is_file || !self.seen.insert(path.to_owned()) {
            return false;
        }
        if harmless_file(self.view, path).is_none() {
            self.leave_out(path);
            return false;
        }
        let within = (self.state).and_then(|state| path.strip_prefix(state).ok()?.to_str());
        match within.and_then(|name| Name::try_from(name.to_owned()).ok()) {
            Some(_) if self.is_seeded(path) => {}
            Some(name) => self.found.copied.push(name),
            None => bring_file(self.view, path),
        }
        true
    }

    /// A script imports those of its kind beside it. That does not apply in HOME itself.
    fn modules_of(&self, script: &Path) -> Vec<PathBuf> {
        let directory = script.parent().filter(|it| *it != self.view.dirs.home);
        let Some(directory) = directory
            .filter(|it| has_extension(script, &SCRIPTS) && self.view.showing(it).is_none())
        else {
            return Vec::new();
        };
        let beside = entries(directory).into_iter().map(|(path, _)| path);
        let modules = beside.filter(|it| it.extension() == script.extension() && it != script);
        modules.take(MOST_FILES).collect()
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    (path.extension()).is_some_and(|it| extensions.iter().any(|known| it == *known))
}
