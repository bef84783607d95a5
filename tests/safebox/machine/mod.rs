//! Limits, `doctor`, and kernels other than this one.

mod cgroups;
mod completions;
mod doctor;
mod fallbacks;
mod limits;

use crate::harness::{Finish, Outcome, World};

/// Keeps a test that changes the whole machine off any that SAFEBOX_TEST_FEATURES has not offered.
fn require(feature: &str) {
    let declared = std::env::var("SAFEBOX_TEST_FEATURES").unwrap_or_default();
    assert!(
        declared.split(',').any(|it| it == feature),
        "needs {feature}, which scripts/test-in-guest has"
    );
}

/// A script in user and mount namespaces of its own, where it can change how the machine looks.
fn in_namespace(world: &World, script: &str) -> Outcome {
    let arguments = ["--map-root-user", "--mount", "bash", "-ec", script];
    world.command("unshare").args(arguments).finish()
}

/// safebox with a system call's result forged, as strace's `inject=` describes it.
fn with_injection(world: &World, injection: &str, arguments: &[&str]) -> Outcome {
    let (call, _) = injection.split_once(':').unwrap();
    let mut strace = world.command("strace");
    strace.args(["-fqq", "-o", "/dev/null", "-e", &format!("trace={call}")]);
    strace.args(["-e", &format!("inject={injection}"), "safebox"]);
    strace.args(arguments).finish()
}

/// One entry of `doctor --json`.
#[track_caller]
fn check(report: &Outcome, name: &str) -> serde_json::Value {
    let report = report.json();
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == name).unwrap().clone()
}

/// Starts up to `$1` children that stay, and prints how many it could.
const COUNT_CHILDREN: &str = r#"
my $started = 0;
while ($started < $ARGV[0] && defined(my $pid = fork)) { $pid or exit sleep 600; $started++ }
print "$started\n";
exit($started < $ARGV[0] ? 1 : 0);
"#;
