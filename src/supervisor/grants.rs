//! Giving a live run more: paths, hosts and ports.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::asking::release;
use super::session::{Session, has_ended};
use super::{follow, start};
use crate::audit::Event;
use crate::error::Result;
use crate::gate::Granted;
use crate::isolation::{Additions, Plan, Staging};
use crate::net::{HostRule, Publish};
use crate::policy::{Access, FileGrant};
use crate::questions::{Open, Outcome, Question, Subject};
use crate::sync::lock;
use crate::text::show;

impl Session {
    /// Grants reading `path`, or staged writing too, and returns it with symlinks resolved.
    /// `opened` gains the questions that this answers, and loses those that it has released.
    pub fn grant_path(
        self: &Arc<Self>,
        path: &Path,
        writable: bool,
        opened: &mut Vec<Open>,
    ) -> Result<PathBuf> {
        let resolved = crate::dirs::resolve_existing(path);
        if self.has_already(&resolved, writable) {
            return Ok(resolved);
        }
        let mut grant = self.policy.grant_for(path, writable)?;
        // Only a directory can be staged. For a file, no more than that file of it is shown.
        let only = (grant.inside != resolved).then_some(resolved.as_path());
        if only.is_some() {
            grant = self.policy.grant_for(&grant.inside, true)?;
        }
        let additions = self.add_to_box(&grant, only)?;
        let kept = self.mounts_to_keep(&resolved, writable);
        let granted = additions.mounts.iter().map(|(inside, mount)| Granted {
            inside: inside.clone(),
            mount: mount.clone(),
            writable,
        });
        lock(&self.granted).extend(granted);
        let access = if writable { "write" } else { "read" }.into();
        self.audit.record(Event::Grant {
            access,
            target: show(&resolved),
        });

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
        additions.attach(self.mount_namespace()?, &kept)?;
        Ok(resolved)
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

    fn has_already(&self, path: &Path, writable: bool) -> bool {
        let deepest = self
            .policy
            .files
            .iter()
            .rfind(|grant| path.starts_with(&grant.inside));
        let had_at_start = deepest.is_some_and(|grant| {
            !grant.hides(path)
                && match &grant.access {
                    Access::Staged => true,
                    Access::Write { host } => *host == grant.inside,
                    Access::Read { host } => *host == grant.inside && !writable,
                    _ => false,
                }
        });
        had_at_start
            || lock(&self.granted)
                .iter()
                .any(|granted| granted.shows(path) && (granted.writable || !writable))
    }

    /// Makes the mounts, and tells other runs of any new overlay.
    fn add_to_box(self: &Arc<Self>, grant: &FileGrant, only: Option<&Path>) -> Result<Additions> {
        let mut staged = self.lock_box()?;
        let plan = Plan::of_grant(grant, &start::roots_of(&staged), self.abi);
        let live = staged.live_runs()?;
        let (staging, exposures) = Staging::prepare(&plan, &mut staged, &live)?;
        let mut additions = Additions::make(&plan, staging, &self.runs_dir, only)?;
        let overlays = {
            let mut view = lock(&self.view);
            let view = view.as_mut().ok_or_else(has_ended)?;
            let added = view.add(
                exposures,
                std::mem::take(&mut additions.overlays),
                &additions.namespace,
            );
            view.claim.publish(&staged).map(|()| added)?
        };
        follow::start(self, overlays);
        Ok(additions)
    }

    /// What a mount at `path` would cover, and the run must go on seeing.
    fn mounts_to_keep(&self, path: &Path, writable: bool) -> Vec<PathBuf> {
        // A staged directory brings the roots inside it along.
        let is_lost = |grant: &&FileGrant| match grant.access {
            Access::Write { .. } | Access::Cache { .. } | Access::Socket { .. } => true,
            Access::Staged => !writable,
            _ => false,
        };
        let mut kept: Vec<_> = self
            .policy
            .files
            .iter()
            .filter(is_lost)
            .map(|grant| grant.inside.clone())
            .collect();
        let granted = lock(&self.granted);
        kept.extend(
            granted
                .iter()
                .filter(|granted| granted.writable && !writable)
                .map(|granted| granted.inside.clone()),
        );
        kept.retain(|inner| inner.starts_with(path));
        kept.sort();
        kept.dedup_by(|later, earlier| later.starts_with(earlier));
        kept
    }
}
