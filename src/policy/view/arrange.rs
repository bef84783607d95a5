//! The last step: the fewest mounts that show what was granted, and nothing that is hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::explicit::kernel_directory;
use super::{COMMAND, Hidden, View, entries, is_within};
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::policy::pattern::Pattern;
use crate::policy::{Access, FileGrant, Origin};

/// Each entry of a split directory costs a mount.
const MOST_ENTRIES: usize = 2000;
/// Stay writable scratch space whatever is granted, as HOME does.
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

impl View<'_> {
    /// The grants, parents first, and the secrets that were looked for.
    pub fn finish(
        mut self,
        hidden: &[Hidden],
        patterns: &[(&Pattern, &Origin)],
    ) -> Result<(Vec<FileGrant>, super::Secrets)> {
        let whole = self.grants.values().filter(|grant| {
            matches!(&grant.access, Access::Read { host } if self.must_split(host).is_some())
        });
        for grant in whole.cloned().collect::<Vec<_>>() {
            self.grants.remove(&grant.inside);
            self.split(&grant.inside, &grant.origin)?;
        }
        self.drop_hidden(hidden);
        self.drop_redundant();
        self.hide_absent(patterns);
        let hidden = hidden.iter().map(|hidden| &hidden.path);
        let concealed: Vec<_> = self.secrets.present().iter().chain(hidden).collect();
        conceal(&mut self.grants, &concealed);
        Ok((self.grants.into_values().collect(), self.secrets))
    }

    /// What keeps a directory from being mounted whole: it holds one of the run's scratch
    /// directories, or one of safebox's own, which may come into being at any time.
    pub fn must_split(&self, directory: &Path) -> Option<&Path> {
        let scratch = SCRATCH
            .into_iter()
            .map(Path::new)
            .filter(|path| *path == directory);
        (self
            .dirs
            .own()
            .chain([self.dirs.home.as_path()])
            .chain(scratch))
        .find(|inner| is_within(inner, directory))
    }

    /// Grants a directory's entries one by one.
    fn split(&mut self, directory: &Path, origin: &Origin) -> Result<()> {
        let entries = entries(directory);
        if entries.len() > MOST_ENTRIES {
            return Err(Error::new(format!(
                "cannot grant all of {}: it has over {MOST_ENTRIES} entries, and each needs a mount",
                show(directory)
            ))
            .hint("grant the ones that the run needs"));
        }
        let is_default = matches!(origin, Origin::BuiltIn(_));
        for (host, kind) in entries {
            let is_left_out = self.is_own(&host)
                || self.secrets.include(&host)
                || kernel_directory(&host).is_some_and(|directory| directory != "/sys")
                || directory == "/" && (host.ends_with("run") || host.ends_with("tmp"))
                || is_default && host == self.dirs.home;
            if is_left_out {
                continue;
            }
            if kind.is_dir() && self.must_split(&host).is_some() {
                self.split(&host, origin)?;
            } else if kind.is_dir() || kind.is_file() {
                self.add(&host.clone(), Access::Read { host }, origin.clone());
            } else if let Ok(target) = host.read_link() {
                self.add(&host, Access::Symlink { target }, origin.clone());
            }
        }
        Ok(())
    }

    /// Hiding beats every grant.
    fn drop_hidden(&mut self, hidden: &[Hidden]) {
        let hidden: BTreeSet<_> = hidden.iter().map(|hidden| hidden.path.as_path()).collect();
        let is_hidden = |path: &Path| path.ancestors().any(|path| hidden.contains(path));
        if !hidden.is_empty() {
            self.grants
                .retain(|inside, grant| !is_hidden(inside) && !grant.host().is_some_and(is_hidden));
        }
    }

    fn drop_redundant(&mut self) {
        let mut kept: Vec<FileGrant> = Vec::with_capacity(self.grants.len());
        let mut around: Vec<usize> = Vec::new();
        for grant in std::mem::take(&mut self.grants).into_values() {
            around.retain(|&outer| is_within(&grant.inside, &kept[outer].inside));
            let outer = around.last().map(|&outer| &kept[outer]);
            if !outer.is_some_and(|outer| self.is_redundant(&grant, outer)) {
                around.push(kept.len());
                kept.push(grant);
            }
        }
        self.grants = kept
            .into_iter()
            .map(|grant| (grant.inside.clone(), grant))
            .collect();
    }

    fn is_redundant(&self, inner: &FileGrant, outer: &FileGrant) -> bool {
        let is_default = matches!(inner.origin, Origin::BuiltIn(_));
        let is_writable = matches!(outer.access, Access::Staged | Access::Write { .. });
        if matches!(outer.access, Access::Symlink { .. } | Access::File { .. }) {
            return true;
        }
        // A secret needs a grant of its own to stay visible, and so does the project.
        let needs_own = !is_default && self.secrets.include(&inner.inside);
        if needs_own && inner.mirrors_host() || inner.inside == self.project {
            return false;
        }
        if !outer.mirrors_host() || outer.hides(&inner.inside) {
            return is_default && is_writable && inner.host().is_none();
        }
        match (&inner.access, &outer.access) {
            (Access::Symlink { .. }, _) | (Access::Staged, Access::Staged) => true,
            (Access::Read { .. }, Access::Read { .. }) => true,
            (Access::Write { .. }, Access::Write { .. }) => inner.mirrors_host(),
            (Access::Cache { .. }, Access::Cache { .. }) => inner.mirrors_host(),
            (Access::Read { .. }, _) => is_default && inner.origin != Origin::BuiltIn(COMMAND),
            (Access::Cache { .. } | Access::File { .. } | Access::Directory, _) => {
                is_default && is_writable
            }
            _ => false,
        }
    }
}

/// Lists, in each grant, the concealed host paths that it would otherwise show.
fn conceal(grants: &mut BTreeMap<PathBuf, FileGrant>, concealed: &[&PathBuf]) {
    let mut lists = Vec::new();
    for grant in grants.values() {
        let Some(host) = grant.host() else { continue };
        let within = concealed
            .iter()
            .filter(|path| is_within(path, host) && **path != host);
        let mut pending: Vec<_> = within
            .filter_map(|path| path.strip_prefix(host).ok())
            .map(PathBuf::from)
            .collect();
        pending.extend_from_slice(&grant.hidden);
        let mut hidden = Vec::new();
        while let Some(relative) = pending.pop() {
            let inside = grant.inside.join(&relative);
            let mut on_the_way = inside.ancestors().take_while(|path| *path != grant.inside);
            if on_the_way.any(|path| grants.contains_key(path)) {
                continue;
            }
            let mut later = grants.range::<Path, _>((Bound::Excluded(&*inside), Bound::Unbounded));
            if later
                .next()
                .is_some_and(|(next, _)| is_within(next, &inside))
            {
                // Something in it was granted by name, so only the rest is hidden.
                let rest = entries(&host.join(&relative)).into_iter();
                pending.extend(rest.filter_map(|(path, _)| Some(relative.join(path.file_name()?))));
            } else {
                hidden.push(relative);
            }
        }
        hidden.sort_unstable();
        hidden.dedup_by(|inner, outer| is_within(inner, outer));
        lists.push(hidden);
    }
    let with_host = grants.values_mut().filter(|grant| grant.host().is_some());
    with_host
        .zip(lists)
        .for_each(|(grant, hidden)| grant.hidden = hidden);
}
