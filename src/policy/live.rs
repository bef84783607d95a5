//! Granting a path to a run that has already begun.

use std::path::Path;

use super::setting::{hide_patterns, is_hidden_by};
use super::view::{Mode, Resolver, View, is_within, kernel_directory};
use super::{FileGrant, Origin, Policy};
use crate::common::error::{Error, Result};
use crate::common::text::show;

impl Policy {
    /// A read-only or staged grant of an absolute path, under the same rules as the flags. Its
    /// `inside` is the path with symlinks resolved.
    pub fn grant_for(&self, path: &Path, write: bool) -> Result<FileGrant> {
        let refusal = |why: &str| Error::new(format!("cannot grant {}: {why}", show(path)));
        let mut view = View::new(&self.dirs, &self.project);
        view.resolver = self.resolver();
        let mode = if write { Mode::Stage } else { Mode::Read };
        let granted = view.grant(mode, path, &Origin::Live)?;
        let granted = granted.ok_or_else(|| refusal("it does not exist"))?;
        if let Some(inner) = view.must_split(&granted) {
            return Err(refusal(&format!(
                "a live run cannot be given a directory that holds {}",
                show(inner)
            ))
            .hint("grant the parts of it that the run needs"));
        }
        if granted == self.project {
            return Err(refusal("the run has the project already"));
        }
        let patterns = hide_patterns(&self.rules);
        let hidden = view.find_hidden(&patterns)?;
        let (grants, _) = view.finish(&hidden, &patterns)?;
        let grant = grants.into_iter().find(|grant| grant.inside == granted);
        grant.filter(|_| !self.is_hidden(path)).ok_or_else(|| {
            refusal("a rule hides it").hint("`safebox policy explain PATH` names the rule")
        })
    }

    /// Whether a run may learn that a resolved host path exists, and ask for it.
    pub fn may_offer(&self, path: &Path) -> bool {
        self.secrets.named_by(path).is_none()
            && kernel_directory(path).is_none()
            && !self.dirs.own().any(|own| is_within(path, own))
            && !self.is_hidden(path)
    }

    /// Follows no symlink that a run could have planted.
    pub fn resolver(&self) -> Resolver {
        let mut resolver = Resolver::new(&self.home);
        self.untrusted
            .iter()
            .for_each(|root| resolver.distrust(root));
        resolver
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        is_hidden_by(&self.rules, path)
            || self
                .hidden
                .iter()
                .any(|hidden| is_within(path, &hidden.path))
    }
}
