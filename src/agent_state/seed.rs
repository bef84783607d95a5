//! Making a state directory ready for a run.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::private::Private;
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::policy::agent_spec::EditSpec;
use crate::policy::profiles::plan::keys::is_denied;
use crate::policy::profiles::plan::{AgentPlan, Directory};
use crate::policy::secret_files::{has_secret_name, holds_secret, is_secret_in_tree};
use crate::policy::view::{LeftOut, Resolved, Resolver, entries, is_within};
use crate::policy::{Isolation, Origin, Policy, document};

/// Limits on what is copied from the host for one of a profile's `settings`.
const MOST_FILES: usize = 5000;
const MOST_BYTES: u64 = 64 << 20;
const MOST_DEPTH: usize = 16;
const LARGEST_EDITED: u64 = 32 << 20;

/// Takes out of a state directory all that the agent would obey, and puts the host's in its place.
struct Seeder<'a> {
    directory: &'a Directory,
    private: &'a Private,
    policy: &'a Policy,
    /// Where the run has the project.
    project_inside: &'a Path,
    resolver: Resolver,
    reporter: &'a dyn Reporter,
    guards_keys: bool,
    gave_key: bool,
    /// What may be a secret, and so was not copied.
    left_out: Vec<PathBuf>,
}

/// Returns whether the settings gave the run a key.
pub fn seed(
    plan: &AgentPlan,
    directory: &Directory,
    private: &Private,
    (policy, project_inside): (&Policy, &Path),
    reporter: &dyn Reporter,
) -> io::Result<bool> {
    let mut seeder = Seeder {
        directory,
        private,
        policy,
        project_inside,
        resolver: policy.resolver(),
        reporter,
        guards_keys: plan.guards_keys,
        gave_key: false,
        left_out: Vec::new(),
    };
    seeder.seed().map(|()| seeder.gave_key)
}

impl Seeder<'_> {
    fn seed(&mut self) -> io::Result<()> {
        let Directory {
            spec, host, inside, ..
        } = self.directory;
        let login = spec.login.as_ref().map(|login| login.file.as_ref());
        let is_special = |path: &Path| {
            Some(path) == login || spec.edit.iter().any(|edit| edit.file.as_ref() == path)
        };
        // A live run still needs what it has made for itself.
        let discard = spec.discard.iter().filter(|_| self.private.is_idle);
        let shared = spec.shared.iter().filter(|_| self.private.is_idle);
        for name in spec.settings.iter().chain(discard).chain(shared) {
            for path in name.expand(|directory| self.private.names_in(directory))? {
                if !is_special(&path) {
                    self.private.remove(&path)?;
                }
            }
        }
        for name in &spec.settings {
            for path in name.expand_in(host) {
                if !is_special(&path) {
                    self.copy(path, name.is_pattern())?;
                }
            }
        }
        for (path, target) in &self.directory.links {
            self.private.link(path, target)?;
        }
        self.left_out.sort_unstable();
        self.left_out.dedup();
        LeftOut::Secret.tell(&self.left_out, &self.policy.home, self.reporter);
        spec.edit.iter().try_for_each(|edit| self.edit(edit))?;
        for grant in &self.policy.files {
            if let (Ok(path), Some(host)) = (grant.inside.strip_prefix(inside), grant.host())
                && grant.inside != *inside
            {
                self.private.make_mount_point(path, host.is_dir())?;
            }
        }
        Ok(())
    }

    /// One of the host's files, unless a rule hides it.
    fn find(&mut self, path: &Path) -> Option<Resolved> {
        let found = self.resolver.find(path)?;
        (!self.policy.is_hidden(path) && !self.policy.is_hidden(&found.path)).then_some(found)
    }

    /// Follows symlinks, since dotfile managers make them, but not to what the run may not see.
    fn copy(&mut self, top: PathBuf, is_match: bool) -> io::Result<()> {
        let (mut files, mut bytes) = (0, 0);
        let mut pending = vec![top.clone()];
        while let Some(path) = pending.pop() {
            let found = self.find(&self.directory.host.join(&path));
            let Some(found) = found.filter(|found| {
                self.policy.may_offer(&found.path) && !self.policy.home.starts_with(&found.path)
            }) else {
                continue;
            };
            let Ok(metadata) = found.path.metadata() else {
                continue;
            };
            files += 1;
            bytes += metadata.len();
            if files > MOST_FILES || bytes > MOST_BYTES {
                let top = show(self.directory.host.join(top));
                self.reporter.warn(format!(
                    "the run gets only part of {top}: it has over {MOST_FILES} files or 64 MiB"
                ));
                break;
            }
            // The agent needs a file that its profile names, and the keys in its own settings.
            let is_screened = path != top || is_match;
            let is_own = path == top && is_settings(&path);
            let by_name = path != top && is_secret_in_tree(&path, metadata.is_dir())
                || metadata.is_file() && (has_secret_name(&path) || has_secret_name(&found.path));
            if is_screened && by_name && self.withholds(&path, &found.path) {
                continue;
            }
            if metadata.is_dir() && path.iter().count() < MOST_DEPTH {
                let names = entries(&found.path)
                    .into_iter()
                    .filter_map(|(entry, _)| Some(path.join(entry.file_name()?)));
                pending.extend(names.filter(|entry| !entry.ends_with(".git")));
            } else if let Some(Ok(contents)) = metadata.is_file().then(|| fs::read(&found.path)) {
                let is_secret = is_screened && !is_own && holds_secret(&path, &contents);
                if is_secret && self.withholds(&path, &found.path) {
                    continue;
                }
                self.private
                    .write(&path, &contents, metadata.permissions().mode() & 0o100 != 0)?;
            }
        }
        Ok(())
    }

    /// Whether to copy nothing for what may be a secret at `path`, which leads to `host`.
    fn withholds(&mut self, path: &Path, host: &Path) -> bool {
        let is_granted = self.policy.files.iter().any(|grant| {
            !matches!(grant.origin, Origin::BuiltIn(_))
                && grant.mirrors_host()
                && is_within(host, &grant.inside)
                && !grant.hides(host)
        });
        if !is_granted {
            self.left_out.push(host.to_owned());
        }
        // A grant of this very path shows it with no copy, which would outlast the run.
        let is_shown = |inside: &Path| inside == host && inside == self.directory.inside.join(path);
        !is_granted || self.policy.files.iter().any(|it| is_shown(&it.inside))
    }

    fn edit(&mut self, edit: &EditSpec) -> io::Result<()> {
        let (file, project): (&Path, _) = (edit.file.as_ref(), &self.policy.project);
        let inside = self.project_inside;
        let from = edit.source(&self.policy.home, &self.directory.host);
        let found = self.find(&from).filter(|found| found.is_file());
        let hosts = found.map(|found| fs::read(found.path)).transpose()?;
        let mut settings = match hosts.map(|bytes| document::parse(file, &bytes).ok_or(bytes)) {
            Some(Ok(settings)) => settings,
            // The agent will say what is wrong with it. Only what must be cut out needs parsing.
            Some(Err(bytes)) if !needs_cutting(edit, &bytes) => {
                return self.private.write(file, &bytes, false);
            }
            Some(Err(_)) => {
                self.reporter.warn(format!(
                    "{} cannot be parsed, so the run starts without it",
                    show(&from)
                ));
                serde_json::json!({})
            }
            None => serde_json::json!({}),
        };
        if let Some(table) = edit
            .per_project
            .as_ref()
            .and_then(|key| settings.get_mut(key)?.as_object_mut())
        {
            table.retain(|path, _| project.starts_with(path));
        }
        for field in &edit.drop {
            document::remove(&mut settings, &field.keys(project));
        }
        self.screen_keys(edit, &from, &mut settings);
        let last = self
            .private
            .read(file, LARGEST_EDITED)
            .and_then(|bytes| document::parse(file, &bytes))
            .unwrap_or_default();
        if let Some(table) = edit
            .per_project
            .as_ref()
            .and_then(|key| settings.get_mut(key)?.as_object_mut())
            && let Some((own, inside)) = project
                .to_str()
                .and_then(|it| table.get(it))
                .zip(inside.to_str())
        {
            table.insert(inside.into(), own.clone());
        }
        for (keys, value) in edit
            .keep
            .iter()
            .flat_map(|field| field.select(&last, inside))
        {
            *document::entry(&mut settings, &keys) = value.clone();
        }
        let has_namespaces = self.policy.isolation == Isolation::Namespaces;
        let more = edit
            .set_without_namespaces
            .iter()
            .filter(|_| !has_namespaces);
        for (field, value) in edit.set.iter().chain(more) {
            document::set(&mut settings, &field.keys(inside), value);
        }
        self.private
            .write(file, &document::print(file, &settings)?, false)
    }

    fn screen_keys(&mut self, edit: &EditSpec, from: &Path, settings: &mut serde_json::Value) {
        let found: Vec<_> = (edit.keys.iter())
            .flat_map(|field| field.select(settings, &self.policy.project))
            .filter(|(_, value)| value.as_str().is_some_and(|key| !key.is_empty()))
            .map(|(keys, _)| keys)
            .collect();
        for keys in found {
            let is_denied = |name: &String| is_denied(name, &self.policy.rules);
            if self.guards_keys || keys.last().is_some_and(is_denied) {
                document::remove(settings, &keys);
            } else {
                self.gave_key = true;
                let (field, file) = (show(keys.join(".")), show(from));
                self.reporter
                    .warn(format!("the run holds the real key in {field} of {file}"));
                self.reporter
                    .hint("set the key in your environment instead, and the run gets a fake value in its place");
            }
        }
    }
}

fn is_settings(file: &Path) -> bool {
    let kind = file.extension().and_then(|it| it.to_str());
    matches!(kind, Some("json" | "jsonc" | "toml" | "yaml" | "yml"))
}

/// Whether a file that cannot be parsed may hold something that the run is not to have.
fn needs_cutting(edit: &EditSpec, bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let mut names = (edit.keys.iter()).filter_map(|field| field.keys("".as_ref()).pop());
    !edit.drop.is_empty() || edit.per_project.is_some() || names.any(|name| text.contains(&name))
}
