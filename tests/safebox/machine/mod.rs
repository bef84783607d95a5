//! Limits, `doctor`, and kernels other than this one.

mod cgroups;
mod completions;
mod doctor;
mod fallbacks;
mod limits;

use std::io::Write;

use crate::harness::{Finish, Outcome, World};

/// Whether SAFEBOX_TEST_FEATURES names `feature`. Tests never probe for one, so a machine that
/// lacks what it declared fails them.
fn is_declared(feature: &str) -> bool {
    let declared = std::env::var("SAFEBOX_TEST_FEATURES").unwrap_or_default();
    let is_declared = declared.split(',').any(|it| it == feature);
    if !is_declared {
        let line = format!("skipped: needs {feature}, which scripts/test-in-guest has\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    is_declared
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
