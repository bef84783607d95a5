//! Giving a live run more: paths, hosts and ports.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::asking::release;
use super::session::{Session, has_ended};
use super::{follow, start};
use crate::audit::Event;
use crate::common::error::{Context, Error, Result};
use crate::common::sync::lock;
use crate::common::text::{quote, show};
use crate::isolation::{Additions, Granted, MountPlan, Staging, can_become_writable};
use crate::policy::{Access, FileGrant, Origin};
use crate::questions::{Open, Outcome, Question, Subject};
use crate::system::mirror::{self, Scope};
use crate::wire::rules::{HostRule, Publish};

impl Session {
    /// Grants reading `path`, or staged writing too, and returns it with symlinks resolved, and
    /// whether the run had it already.
    /// Adds to `opened` the questions that this answers, and removes those whose calls it has resumed.
    pub fn grant_path(
        self: &Arc<Self>,
        path: &Path,
        writable: bool,
        opened: &mut Vec<Open>,
    ) -> Result<(PathBuf, bool)> {
        let resolved = crate::common::dirs::resolve_existing(path);
        let Some((grant, additions)) = self.prepare_grant(path, &resolved, writable)? else {
            return Ok((resolved, true));
        };

        // A call that changes a directory holds its lock, which mounting there would wait for.
        // The gate completes such calls itself.
        opened.extend(self.take_covered(|question| {
            matches!(&question.subject, Subject::File { path, access }
                if access.needs(path).starts_with(&resolved) && (writable || !access.writes()))
        }));
        let holds_a_lock = |open: &mut Open| matches!(open.question.subject, Subject::File { access, .. } if access.writes());
        release(
            opened.extract_if(.., holds_a_lock).collect(),
            Outcome::Granted,
        );
        if let Err(error) = self
            .mount_namespace()
            .and_then(|namespace| additions.attach(namespace))
        {
            let is_new = |old: &Granted| {
                additions
                    .mounts
                    .iter()
                    .any(|new| Arc::ptr_eq(&old.mount, &new.mount))
            };
            lock(&self.live_mounts).retain(|mount| !is_new(mount));
            lock(&self.files).retain(|known| *known != grant);
            return Err(error);
        }
        let shared = (self.mount_namespace())
            .and_then(|namespace| self.siblings.grant(&additions, &namespace));
        shared.unwrap_or_else(|error| {
            self.reporter
                .warn(format!("`sudo` and containers may not see it: {error}"))
        });
        let access = if writable { "write" } else { "read" }.into();
        self.audit.record(Event::Grant {
            access,
            target: show(&resolved),
        });
        Ok((resolved, false))
    }

    pub fn grant_host(&self, rule: &HostRule) -> Result<()> {
        lock(&self.network)
            .as_ref()
            .ok_or_else(has_ended)?
            .allow(rule.clone())?;
        self.audit.record(Event::Grant {
            access: "connect".into(),
            target: rule.to_string(),
        });
        let is_covered = |question: &Question| matches!(&question.subject, Subject::Host(target) if rule.grants(target));
        release(self.take_covered(is_covered), Outcome::Granted);
        Ok(())
    }

    pub fn publish(&self, publish: Publish) -> Result<()> {
        lock(&self.network)
            .as_ref()
            .ok_or_else(has_ended)?
            .publish(publish)?;
        lock(&self.published).push(publish.port);
        self.audit.record(Event::Grant {
            access: "listen".into(),
            target: publish.to_string(),
        });
        Ok(())
    }

    /// `None` if the run has that access already.
    fn prepare_grant(
        self: &Arc<Self>,
        path: &Path,
        resolved: &Path,
        writable: bool,
    ) -> Result<Option<(FileGrant, Additions)>> {
        let mut files = lock(&self.files);
        if has_access(&files, resolved, writable) {
            return Ok(None);
        }
        let grant = self.policy.grant_for(path, writable)?;
        if self.copy.get().is_some() {
            let flag = if writable { "--allow" } else { "--allow-read" };
            return Err(Error::new(
                "a run with `--isolation landlock` can get no more files once it has started",
            )
            .hint(format!("start again with `{flag} {}`", quote(resolved))));
        }
        let is_read_only = |tree: &Path| {
            files
                .iter()
                .any(|known| known.inside == tree && matches!(known.access, Access::Read { .. }))
        };
        if writable && !can_become_writable(resolved, is_read_only) {
            return Err(
                Error::new(format!("cannot let a live run write to {}", show(resolved)))
                    .hint(format!("start again with `--allow {}`", quote(resolved))),
            );
        }
        // For a file, its whole directory is staged out of sight, so that a later grant can widen it.
        let only = resolved.parent().filter(|_| writable && !resolved.is_dir());
        let outer = only.map_or_else(
            || Ok(grant.clone()),
            |directory| self.policy.grant_for(directory, true),
        )?;
        // The new mount covers those beneath it, so they are made again, restrictions and all.
        let is_superseded = |inner: &FileGrant| {
            inner.origin == Origin::Live && (writable || inner.access != Access::Staged)
        };
        let beneath = files
            .iter()
            .filter(|inner| inner.inside.starts_with(&outer.inside) && !is_superseded(inner));
        let mut grants: Vec<FileGrant> = beneath
            .filter(|inner| inner.inside != grant.inside)
            .cloned()
            .collect();
        grants.push(outer);
        let additions = self.add_to_box(&grants, only.map(|_| resolved))?;

        lock(&self.live_mounts).extend(additions.mounts.iter().cloned());
        let grant = FileGrant {
            inside: resolved.to_owned(),
            ..grant
        };
        files.retain(|inner| !(inner.inside.starts_with(resolved) && is_superseded(inner)));
        files.push(grant.clone());
        Ok(Some((grant, additions)))
    }

    /// Makes the mounts, and tells other runs of any new overlay.
    fn add_to_box(
        self: &Arc<Self>,
        grants: &[FileGrant],
        only: Option<&Path>,
    ) -> Result<Additions> {
        let mut staged = self.lock_box()?;
        let plan = MountPlan::of_grants(
            grants,
            &start::roots_of(&staged),
            super::features::abi_of_view(&self.policy, self.abi),
        );
        let live = staged.live_runs()?;
        let (mut staging, exposures) = Staging::prepare(&plan, &mut staged, &live)?;
        staging.mirror_where(|directory| super::owners::need_mirror(&self.dirs, directory));
        let withheld = self.policy.withheld_paths();
        let mut additions = mirror::with_server(
            |host| mirror::mount(Scope::of(host, &withheld)),
            |mirrors| Additions::make(&plan, staging, &self.runs_dir, mirrors, only),
        )
        .context("cannot start a thread")??;
        {
            let mut view = lock(&self.view);
            let view = view.as_mut().ok_or_else(has_ended)?;
            view.add(
                exposures,
                std::mem::take(&mut additions.overlays),
                &additions.namespace,
                only,
            );
            view.claim.publish(&staged)?;
        }
        follow::start(self);
        Ok(additions)
    }
}

/// The deepest grant decides, and of two at one path the later.
fn has_access(files: &[FileGrant], path: &Path, writable: bool) -> bool {
    let holding = files.iter().filter(|grant| path.starts_with(&grant.inside));
    holding
        .max_by_key(|grant| grant.inside.as_os_str().len())
        .is_some_and(|grant| {
            !grant.hides(path)
                && match &grant.access {
                    Access::Staged => true,
                    Access::Write { host } => *host == grant.inside,
                    Access::Read { host } => *host == grant.inside && !writable,
                    _ => false,
                }
        })
}
