//! What would surprise the user later, found out before a run starts.

use rustix::fs::FileType;

use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::isolation::Abi;
use crate::overlay::{StagedBox, StoreKind};
use crate::policy::{Origin, Policy, Rule, Setting};
use crate::sys;

pub fn check(abi: Abi, reporter: &dyn Reporter) -> Result<()> {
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
