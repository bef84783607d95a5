//! What would surprise the user later, found out before a run starts.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::FileType;
use rustix::process::{getegid, geteuid};

use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{quote, show};
use crate::isolation::Abi;
use crate::overlay::{StagedBox, StoreKind, first_mount_beneath};
use crate::policy::{Access, Origin, Policy, Rule, Setting};
use crate::sys;

/// Enough to notice a shared checkout, with no walk of the tree.
const ENTRIES_SAMPLED: usize = 24;

/// Must precede the user namespace, in which other owners all look alike.
pub fn check(policy: &Policy, abi: Abi, reporter: &dyn Reporter) -> Result<()> {
    for stream in sys::standard_streams() {
        if rustix::fs::fstat(stream)
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
        {
            return Err(Error::new(
                "a standard stream is a directory, which would lead the run out of its view",
            )
            .hint("redirect from a file, or grant the directory with `--allow-read PATH`"));
        }
    }
    if !abi.allows_moves() {
        reporter.note(
            "this kernel's Landlock forbids hard links between directories; Linux 5.19 allows them",
        );
    }
    let staged = policy
        .files
        .iter()
        .filter(|grant| grant.access == Access::Staged);
    staged.for_each(|grant| warn_of_other_owners(&grant.inside, reporter));
    Ok(())
}

/// A box stays where it was made. A file's `memory` is only a default, which `save` overrides.
pub fn warn_of_other_store(policy: &Policy, staged: &StagedBox, reporter: &dyn Reporter) {
    let is_flag = |rule: &Rule| {
        matches!(
            (&rule.setting, &rule.origin),
            (Setting::Store(_), Origin::Flag(_))
        )
    };
    match (policy.store, staged.store_kind()) {
        (Some(StoreKind::Disk), StoreKind::Memory) => {
            reporter.warn("this box is in memory already, and stays there");
            let flag = staged.name().flag();
            reporter.hint(format!(
                "after this run, `safebox save{flag}` moves it to disk"
            ));
        }
        (Some(StoreKind::Memory), StoreKind::Disk) if policy.rules.iter().any(is_flag) => {
            reporter
                .warn("this box is on disk already, and stays there: `--store` is for a new box");
        }
        _ => {}
    }
}

/// A user namespace maps one user and one group, and the overlay cannot copy up any other's file.
fn warn_of_other_owners(root: &Path, reporter: &dyn Reporter) {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let is_foreign = |metadata: &Metadata| (metadata.uid(), metadata.gid()) != (uid, gid);
    let mut entries = root
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .take(ENTRIES_SAMPLED);
    let Some((path, metadata)) = entries.find_map(|entry| {
        entry
            .metadata()
            .ok()
            .filter(is_foreign)
            .map(|it| (entry.path(), it))
    }) else {
        return;
    };
    // The run is about to be refused for that, and `chown -R` would reach into the mount.
    if first_mount_beneath(root).is_some() {
        return;
    }
    let chown = format!("chown -R {uid}:{gid} {}", quote(root));
    if metadata.uid() == uid {
        let group = group_name(metadata.gid());
        reporter.warn(format!(
            "the run cannot change {}, or other files of the group {group}",
            show(path)
        ));
        reporter.hint(format!(
            "start it with that group, as in `sg {group} -c 'safebox run …'`, or `{chown}`"
        ));
    } else {
        reporter.warn(format!(
            "the run cannot change {}, or other files that you do not own",
            show(path)
        ));
        reporter.hint(format!(
            "run safebox as their owner; or, if all of them should be yours, `sudo {chown}`"
        ));
    }
}

fn group_name(gid: u32) -> String {
    let (groups, number) = (
        std::fs::read_to_string("/etc/group").unwrap_or_default(),
        gid.to_string(),
    );
    let entry = groups
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&number));
    entry
        .and_then(|line| line.split(':').next())
        .map_or(number.clone(), quote)
}
