//! What `--nested` and `--containers` need before a run starts, and what they give up.

use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::isolation::Abi;
use crate::policy::{Isolation, Policy};
use crate::system::{engine, subordinate};

const MORE_KERNEL: &str = "user namespaces and mounts expose more of the kernel";

/// Refuses what cannot work, and says what the rest costs.
pub fn check(policy: &Policy, reporter: &dyn Reporter) -> Result<()> {
    let features = policy.features;
    let is_root = features.give_up_landlock() && rustix::process::geteuid().is_root();
    if features.nested && (is_root || policy.as_root) {
        return Err(Error::new(
            "cannot use --nested as uid 0: with no capabilities, the kernel lets it map no id",
        )
        .hint("run safebox as an ordinary user, and without `--root`"));
    }
    if features.containers && is_root {
        return Err(Error::new(
            "cannot use --containers as uid 0: the engine would own the machine's files",
        )
        .hint("run safebox as an ordinary user"));
    }
    if features.containers {
        engine::require()?;
        reporter.note(format!(
            "--containers gives up Landlock for the engine and its containers, whose {MORE_KERNEL}"
        ));
    }
    if features.nested {
        reporter.note(format!(
            "--nested gives up Landlock for the whole run, whose {MORE_KERNEL}"
        ));
    }
    Ok(())
}

/// Enters a namespace with the user's subordinate ids, if the run needs them and there are some.
pub fn enter_with_subordinate_ids(policy: &Policy, reporter: &dyn Reporter) -> bool {
    let entered = policy
        .features
        .containers
        .then(subordinate::enter_namespace);
    entered.is_some_and(|entered| entered.map_err(|why| warn_of_one_id(why, reporter)).is_ok())
}

/// For a run that has joined another's namespace.
pub fn check_joined(policy: &Policy, reporter: &dyn Reporter) {
    if policy.features.containers && !subordinate::are_mapped() {
        let why = Error::new("the box's first run has no subordinate ids");
        warn_of_one_id(
            why.hint("give that run `--containers` too, or this one its own `--box NAME`"),
            reporter,
        );
    }
}

fn warn_of_one_id(mut why: Error, reporter: &dyn Reporter) {
    why.message = format!(
        "containers can have no user but root, so images that switch user, as most databases do, will fail: {why}"
    );
    reporter.warn_of(&why);
}

/// The Landlock that the view can count on.
pub fn abi_of_view(policy: &Policy, abi: Abi) -> Abi {
    if policy.features.give_up_landlock() {
        Abi::NONE
    } else {
        abi
    }
}

/// For the audit log.
pub fn walls(policy: &Policy, abi: Abi) -> Vec<String> {
    if policy.isolation == Isolation::Landlock {
        return vec![
            "no namespaces".into(),
            format!("Landlock ABI {}", abi.0),
            "seccomp".into(),
        ];
    }
    let landlock = match policy.features.nested {
        true => format!("nested: no Landlock, and {MORE_KERNEL}"),
        false => format!("Landlock ABI {}", abi.0),
    };
    let engine = (policy.features.containers)
        .then(|| format!("containers: no Landlock for them, and {MORE_KERNEL}"));
    ["namespaces".into(), landlock, "seccomp".into()]
        .into_iter()
        .chain(engine)
        .collect()
}
