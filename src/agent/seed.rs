//! Making a state directory ready for a run.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::document;
use super::plan::Directory;
use super::private::Private;
use super::spec::{EditSpec, Name};
use crate::policy::Policy;
use crate::policy::spelling::first_known;
use crate::policy::view::{Resolver, entries};
use crate::text::show;
use crate::ui::Ui;

/// Limits on what is copied from the host for one of a profile's `settings`.
const MOST_FILES: usize = 5000;
const MOST_BYTES: u64 = 64 << 20;
const MOST_DEPTH: usize = 16;

/// Takes out of a state directory all that the agent would obey, and puts the host's in its place.
struct Seeder<'a> {
    directory: &'a Directory,
    private: &'a Private,
    policy: &'a Policy,
    resolver: Resolver,
    ui: &'a Ui,
}

pub fn seed(directory: &Directory, private: &Private, policy: &Policy, ui: &Ui) -> io::Result<()> {
    let resolver = policy.resolver();
    Seeder {
        directory,
        private,
        policy,
        resolver,
        ui,
    }
    .seed()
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
            for path in expand(name, |directory| self.private.names_in(directory)) {
                if !is_special(&path) {
                    self.private.remove(&path)?;
                }
            }
        }
        let names_on_host = |directory: &Path| {
            let entries = entries(&host.join(directory)).into_iter();
            entries
                .filter_map(|(path, _)| Some(path.file_name()?.to_owned()))
                .collect()
        };
        for path in spec
            .settings
            .iter()
            .flat_map(|name| expand(name, names_on_host))
        {
            if !is_special(&path) {
                self.copy(path)?;
            }
        }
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

    /// Follows symlinks, since dotfile managers make them, but not to what the run may not see.
    fn copy(&mut self, top: PathBuf) -> io::Result<()> {
        let (mut files, mut bytes) = (0, 0);
        let mut pending = vec![top.clone()];
        while let Some(path) = pending.pop() {
            let found = self.resolver.find(&self.directory.host.join(&path));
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
                self.ui.warn(format!(
                    "the run gets only part of {top}: it has over {MOST_FILES} files or 64 MiB"
                ));
                break;
            }
            if metadata.is_dir() && path.iter().count() < MOST_DEPTH {
                let names = entries(&found.path)
                    .into_iter()
                    .filter_map(|(entry, _)| Some(path.join(entry.file_name()?)));
                pending.extend(names.filter(|entry| !entry.ends_with(".git")));
            } else if let Some(Ok(contents)) = metadata.is_file().then(|| fs::read(&found.path)) {
                self.private
                    .write(&path, &contents, metadata.permissions().mode() & 0o100 != 0)?;
            }
        }
        Ok(())
    }

    fn edit(&mut self, edit: &EditSpec) -> io::Result<()> {
        let (file, project): (&Path, _) = (edit.file.as_ref(), &self.policy.project);
        let from = edit
            .from
            .as_ref()
            .and_then(|place| first_known(&self.policy.home, &place.0));
        let from = from.unwrap_or_else(|| self.directory.host.join(file));
        let found = self.resolver.find(&from).filter(|found| found.is_file());
        let hosts = found.map(|found| fs::read(found.path)).transpose()?;
        let mut settings = match hosts.map(|bytes| document::parse(file, &bytes).ok_or(bytes)) {
            Some(Ok(settings)) => settings,
            // Some agents allow comments in JSON. Only what must be cut out needs parsing.
            Some(Err(bytes)) if edit.drop.is_empty() && edit.per_project.is_none() => {
                return self.private.write(file, &bytes, false);
            }
            Some(Err(_)) => {
                self.ui.warn(format!(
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
        let last = self
            .private
            .read(file)
            .and_then(|bytes| document::parse(file, &bytes))
            .unwrap_or_default();
        for (keys, value) in edit
            .keep
            .iter()
            .flat_map(|field| field.select(&last, project))
        {
            *document::entry(&mut settings, &keys) = value.clone();
        }
        for (field, value) in &edit.set {
            document::set(&mut settings, &field.keys(project), value);
        }
        self.private
            .write(file, &document::print(file, &settings), false)
    }
}

/// The paths that a name stands for, given a way to list a directory.
fn expand(name: &Name, list: impl Fn(&Path) -> Vec<std::ffi::OsString>) -> Vec<PathBuf> {
    let path: &Path = name.as_ref();
    let (Some((before, after)), Some(parent)) = (name.wildcard(), path.parent()) else {
        return vec![path.to_owned()];
    };
    let is_match = |name: &[u8]| {
        name.strip_prefix(before.as_bytes())
            .is_some_and(|rest| rest.ends_with(after.as_bytes()))
    };
    let names = list(parent)
        .into_iter()
        .filter(|name| is_match(name.as_encoded_bytes()));
    names.map(|name| parent.join(name)).collect()
}
