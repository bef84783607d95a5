//! Choosing how a run is isolated. The weaker way is used only with the user's consent.

use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};

use super::ui::Ui;
use super::{Invocation, doctor};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, Result};
use crate::common::report::Reporter;
use crate::common::text::{quote, show};
use crate::policy::{self, Isolation, Overrides, Policy};

const DIFFERENCES: &str = "\
safebox can run without them, behind Landlock and seccomp. The host is untouched until you commit,
and what you have not granted stays closed. What differs:
  - the run works in a private copy of the project, at another path
  - it can see the names and sizes of your files, and the command lines of your processes
  - it has no `sudo`, and gets no more files once it has started";

/// `has_init` is whether an init has just been started in new namespaces, if that was tried.
pub fn choose(policy: &mut Policy, has_init: Option<bool>, invocation: &Invocation) -> Result<()> {
    let is_in_doubt = !policy.names_isolation() && (has_init != Some(true) || is_proc_masked());
    if policy.isolation == Isolation::Landlock
        || (is_in_doubt && must_fall_back(has_init, invocation)?)
    {
        policy.give_up_namespaces();
    }
    Ok(())
}

/// The flag for the runs that a command starts by itself. They have no terminal, so any question
/// is asked here.
pub fn flag_for_runs(named: Option<Isolation>, invocation: &Invocation) -> Result<Option<String>> {
    if named.is_none() {
        let Invocation { dirs, cwd, .. } = invocation;
        let ((project, carried), command) = (invocation.next_run()?, vec!["/bin/sh".into()]);
        let quiet = Ui {
            silent: true,
            ..invocation.ui
        };
        let overrides = Overrides::default();
        let mut policy = policy::load(&overrides, command, &carried, &project, cwd, dirs, &quiet)?;
        choose(&mut policy, None, invocation)?;
    }
    Ok(named.map(|kind| format!("--isolation={}", <&str>::from(kind))))
}

/// What `choose` would come to, without a question.
pub fn recall(policy: &mut Policy, dirs: &Dirs) {
    let falls_back = || has_consent(dirs) && doctor::refusal_of_namespaces().is_some();
    if policy.isolation == Isolation::Landlock || (!policy.names_isolation() && falls_back()) {
        policy.give_up_namespaces();
    }
}

/// Fails if namespaces are refused, and the user has not agreed to go without.
fn must_fall_back(
    has_init: Option<bool>,
    Invocation { ui, dirs, .. }: &Invocation,
) -> Result<bool> {
    let has_agreed = has_consent(dirs);
    if has_agreed && has_init == Some(false) {
        return Ok(true);
    }
    let Some(mut refusal) = doctor::refusal_of_namespaces() else {
        return Ok(false);
    };
    let Some(other_way) = doctor::without_namespaces() else {
        return Ok(false);
    };
    if has_agreed {
        return Ok(true);
    }
    if ui.can_ask() {
        ui.note("this machine refuses the namespaces that a run uses");
        if ui.confirm(format!(
            "{DIFFERENCES}\nRun like that, now and whenever namespaces are refused?"
        )) {
            dirs::create_private(&dirs.state)?;
            let note = consent(dirs);
            std::fs::write(&note, "").with_context(|| format!("cannot write {}", show(&note)))?;
            ui.hint(format!(
                "`rm {}` undoes that choice; `safebox doctor` says how to allow namespaces",
                quote(&note)
            ));
            return Ok(true);
        }
    }
    refusal.message = format!("this machine refuses a run's namespaces: {refusal}");
    refusal.hints.insert(0, other_way);
    Err(refusal)
}

pub fn has_consent(dirs: &Dirs) -> bool {
    consent(dirs).exists()
}

fn consent(dirs: &Dirs) -> PathBuf {
    dirs.state.join("runs-without-namespaces")
}

/// As in a container, where no run can then mount a `/proc` of its own.
fn is_proc_masked() -> bool {
    let found = rustix::fs::statx(CWD, "/proc/sys", AtFlags::NO_AUTOMOUNT, StatxFlags::empty());
    found.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
