//! What the last `diff` showed, so that a `commit` beside a run applies nothing newer.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ChangePlan;
use crate::changes::base::runs::Runs;
use crate::changes::change::Change;
use crate::changes::format;
use crate::common::error::Result;
use crate::common::tree::{Node, Time};
use crate::overlay::StagedBox;

#[derive(Default, Serialize, Deserialize)]
pub struct Shown {
    /// `Runs::since`, if runs were live at the time. It then binds after they have ended too.
    during: Option<Time>,
    /// Whether a `diff` showed everything, so that what is not listed came later.
    is_whole: bool,
    /// By absolute path: the box's file, or `None` for a deletion.
    files: BTreeMap<OsString, Option<Node>>,
}

fn path(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("shown")
}

pub fn forget(staged: &StagedBox) -> Result<()> {
    format::remove(&path(staged))
}

/// A file that was shown as `before` counts as shown once a sync has made it `after`.
pub fn carry_over(staged: &StagedBox, rewritten: &[(PathBuf, Node, Node)]) -> Result<()> {
    let read = (!rewritten.is_empty()).then(|| format::read::<Shown>(&path(staged)));
    let Some(mut shown) = read.transpose()?.flatten() else {
        return Ok(());
    };
    for (file, before, after) in rewritten {
        if let Some(node) = shown
            .files
            .get_mut(file.as_os_str())
            .filter(|it| **it == Some(*before))
        {
            *node = Some(*after);
        }
    }
    format::write(&path(staged), &shown)
}

impl Shown {
    /// What binds a commit of `plan`. After a run that no `diff` interrupted, nothing does.
    pub fn load(staged: &StagedBox, plan: &ChangePlan) -> Result<Self> {
        let shown: Self = format::read(&path(staged))?.unwrap_or_default();
        let binds = plan.live || shown.during == Some(Runs::load(staged)?.since);
        Ok(if binds { shown } else { Self::default() })
    }

    pub fn is_outdated(&self, plan: &ChangePlan, change: &Change) -> bool {
        if self.files.is_empty() && !self.is_whole || !is_shown_in_full(change) {
            return false;
        }
        let shown = self.files.get(change.absolute().as_os_str());
        shown.map_or(self.is_whole, |node| *node != own_node(plan, change))
    }
}

fn is_shown_in_full(change: &Change) -> bool {
    change.ignored.is_none() && change.repository.is_none() && !change.is_directory()
}

fn own_node(plan: &ChangePlan, change: &Change) -> Option<Node> {
    plan.scan_of(change).item(&change.path)?.boxed
}

impl ChangePlan {
    /// Notes that the user has seen this plan's changes within `paths`, or all if there are none.
    pub fn mark_shown(&self, staged: &StagedBox, paths: &[PathBuf]) -> Result<()> {
        let mut shown = match paths {
            [] => Shown {
                is_whole: true,
                ..Shown::default()
            },
            _ => format::read(&path(staged))?.unwrap_or_default(),
        };
        if self.live {
            shown.during = Some(Runs::load(staged)?.since);
        }
        for change in self
            .changes
            .iter()
            .filter(|change| is_shown_in_full(change))
        {
            if paths.is_empty() || paths.iter().any(|path| change.is_within(path)) {
                shown
                    .files
                    .insert(change.absolute().into(), own_node(self, change));
            }
        }
        format::write(&path(staged), &shown)
    }
}
