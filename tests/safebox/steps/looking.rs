//! How steps are made, and `log`, `show`, `blame` and `bisect`.

use serde_json::json;

use super::{hook, repository, tool_call};
use crate::harness::{World, wait_until};

#[test]
fn each_run_that_changes_something_leaves_a_step() {
    let world = repository();
    world
        .sh("safebox run touch new; safebox run true; safebox run rm src/a f")
        .ok();
    assert_eq!(world.labels(), ["touch new", "rm src/a f"]);
    assert_eq!(world.steps()[1]["paths"], json!(["f", "src/a"]));
    world
        .sh("safebox show 2 --name-status")
        .ok()
        .prints("D\tf\nD\tsrc/a\n");
    world
        .sh("safebox diff --since 0 --name-status")
        .ok()
        .prints("D\tf\nA\tnew\nD\tsrc/a\n");
    world
        .safebox(&["show", "3"])
        .exits(1)
        .says("step 3 does not exist");
}

#[test]
fn a_pause_makes_a_step_under_the_command_that_wrote() {
    let world = repository();
    let mut run = world.start(&[]);
    run.begin("python3 -c 'import time; open(\"a\", \"w\").write(\"x\"); time.sleep(600)'");
    let audit = || world.safebox(&["audit"]).stdout;
    // Making the file and writing to it may be two steps.
    wait_until("there is a step", || audit().contains(": python3 -c"));
}

#[test]
fn hooks_give_a_step_to_each_tool_call_under_its_prompt() {
    let world = repository();
    let prompt = hook("UserPromptSubmit", r#""prompt": "tidy up""#);
    let calls = ["touch a b", "ls", "rm a"].map(tool_call).join("; ");
    world.run(&format!("{prompt}; {calls}")).ok();
    assert_eq!(world.labels(), ["Bash: touch a b", "Bash: rm a"]);
    assert_eq!(world.steps()[1]["prompt"], "tidy up");
    world
        .sh("safebox log | grep -c 'prompt  tidy up'")
        .ok()
        .prints("1\n");
}

#[test]
fn labels_hold_no_secret_and_no_control_character() {
    let world = repository();
    let call = r#""tool_name": "Bash", "tool_input": {"command": "curl --token sesame-typed \u001b[2J sesame-variable"}"#;
    world.write(
        "../hook",
        format!(
            "touch a; {}",
            hook("PostToolUse", call).replace("echo", "printf %s")
        ),
    );
    world
        .sh(r#"MY_API_KEY=sesame-variable safebox run sh -c "$(cat ../hook)""#)
        .ok();
    let label = &world.labels()[0];
    assert!(
        label.starts_with("Bash: curl --token [redacted]") && !label.contains('\x1b'),
        "{label}"
    );
    world
        .sh("grep -rl sesame ~/.local/state/safebox/steps")
        .exits(1);
}

#[test]
fn ignored_output_is_in_no_step() {
    let world = repository();
    world.run("touch a").ok();
    world
        .run("mkdir out; head -c 3000000 /dev/urandom > out/big")
        .ok();
    assert_eq!(world.steps().len(), 1);
    let boxes = world.safebox(&["list", "--json"]).ok().json();
    assert!(boxes["boxes"][0]["step_bytes"].as_u64().unwrap() < 10_000);
}

#[test]
fn no_steps_records_nothing() {
    let world = repository();
    world
        .run_with(&["--no-steps"], "touch a; test ! -e /.safebox/socket")
        .ok();
    assert!(world.steps().is_empty());
}

#[test]
fn blame_names_the_step_behind_each_changed_line() {
    let world = repository();
    for edit in [
        "s/^3$/three/",
        "s/^20$/twenty/",
        "1i first",
        "s/^twenty/Twenty/",
    ] {
        world.safebox(&["run", "sed", "-i", edit, "f"]).ok();
    }
    let blame = || world.safebox(&["blame", "f"]).ok();
    blame().prints("3   1: first\n1   4: three\n4  21: Twenty\n");
    world.safebox(&["rewind", "2"]).ok();
    blame().prints("1   3: three\n2  20: twenty\n");
    world
        .safebox(&["blame", "src/a"])
        .exits(1)
        .says("no step has changed it");
}

#[test]
fn blame_follows_a_file_through_its_renames() {
    let world = repository();
    world.run("sed -i s/^3$/three/ f").ok();
    world.run("mv f g").ok();
    world.run("mv g h; sed -i s/^20$/twenty/ h").ok();
    (world.safebox(&["blame", "h"]).ok()).prints("1   3: three\n3  20: twenty\n");
    world.run("mv src/a src/c; echo more >> src/c").ok();
    (world.safebox(&["blame", "src/c"]).ok()).prints("4  31: more\n");
}

#[test]
fn bisect_finds_the_step_that_broke_a_command() {
    let world = World::with("echo good > state");
    for step in 1..=7 {
        let breakage = if step == 5 { "echo bad > state" } else { ":" };
        world.run(&format!("touch {step}; {breakage}")).ok();
    }
    let found = world.sh("safebox bisect -- grep good state").ok().stdout;
    assert!(
        found.starts_with("step 5 is the first that fails"),
        "{found}"
    );
    assert_eq!((world.steps().len(), world.changes().len()), (7, 8));
    world
        .sh("safebox list | grep -c bisect || true")
        .prints("0\n");
    world
        .sh("safebox bisect -- true")
        .exits(1)
        .says("passes at the last step");
    world
        .sh("safebox bisect -- false")
        .exits(1)
        .says("already fails at step 0");
}

#[test]
fn gc_keeps_the_last_step_and_the_named_ones() {
    let world = repository();
    world.run("echo 1 > f; touch kept").ok();
    world.safebox(&["checkpoint", "one"]).ok();
    world
        .sh("for n in 2 3 4; do safebox run sh -c \"echo $n > f\"; done")
        .ok();
    world.safebox(&["gc"]).ok().says("3 steps");
    world
        .safebox(&["rewind", "3"])
        .exits(1)
        .says("no longer kept");
    world
        .sh("safebox rewind one; safebox run cat f kept")
        .ok()
        .prints("1\n");
    world
        .sh("safebox rewind 5; safebox run cat f")
        .ok()
        .prints("4\n");
    world
        .sh("safebox revert -y; safebox gc; ls ~/.local/state/safebox/steps")
        .ok()
        .prints("");
}

#[test]
fn the_log_does_not_count_a_held_repository_as_committed() {
    let world = repository();
    world
        .run("echo 1 > one; git add one; git commit -qm box")
        .ok();
    world.sh("touch .git/index.lock").ok();
    world
        .safebox(&["commit"])
        .exits(4)
        .says("committed 1 change");
    world
        .sh("rm .git/index.lock; git commit -q --allow-empty -m host")
        .ok();
    world.run("echo 2 > two").ok();
    world
        .safebox(&["commit"])
        .exits(4)
        .says("committed 1 change");
    let log = world.safebox(&["log", "--json"]).ok().json();
    let commits = log["commits"].as_array().unwrap().iter();
    assert_eq!(commits.map(|it| &it["changes"]).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_step_is_never_put_down_to_another_run_of_the_box() {
    let world = repository();
    let (mut idle, mut busy) = (world.start(&[]), world.start(&[]));
    let runs = world.safebox(&["log", "--json"]).ok().json()["runs"].clone();
    busy.sh("echo 1 > one").ok();
    let audit = || world.safebox(&["audit"]).stdout;
    wait_until("there is a step", || audit().contains("1: "));
    busy.finish().ok();
    idle.sh("echo 2 > two").ok();
    idle.finish().ok();
    let steps = world.steps();
    assert_ne!(steps[0]["run"], runs[0]["id"]);
    assert_eq!(steps.last().unwrap()["run"], runs[0]["id"]);
    // Newest first, and each run where it began.
    let log = world.safebox(&["log"]).ok().stdout;
    assert!(log.lines().next().unwrap().ends_with("(two)"), "{log}");
    assert!(log.lines().last().unwrap().contains("ago  run "), "{log}");
}

#[test]
fn bisect_says_that_its_command_was_not_found() {
    let world = repository();
    world.run("touch a").ok();
    (world.safebox(&["bisect", "--", "no-such-program"]).exits(1))
        .says("no-such-program, or a program that it runs, was not found");
}
