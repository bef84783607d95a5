//! `--json` on the commands that have no other tests of it, and the debug log.

use serde_json::{Value, json};

use crate::harness::World;

#[track_caller]
fn result(world: &World, command: &str) -> Value {
    let outcome = world.sh(&format!("safebox {command}")).ok();
    assert_eq!(outcome.stdout.lines().count(), 1);
    let mut fields = outcome.json();
    assert_eq!(
        fields.as_object_mut().unwrap().remove("version").unwrap(),
        1
    );
    fields
}

#[test]
fn the_commands_on_steps_print_json() {
    let world = World::new();
    world.run("printf 'one\\e[2J\\n' > f").ok();
    world.sh("safebox run -q touch broken").ok();
    let line = json!({"number": 1, "step": 1, "text": "one\x1b[2J"});
    assert_eq!(result(&world, "blame --json f"), json!({"lines": [line]}));
    assert_eq!(
        result(&world, "bisect --json -- test ! -e broken"),
        json!({"step": 2, "label": "touch broken", "good": 1})
    );
    assert_eq!(
        result(&world, "fork --json other --at 1"),
        json!({"box": "other", "step": 1, "files": 1, "git": false, "left": [], "unlisted": 0})
    );
    assert_eq!(
        result(&world, "rewind --json 0"),
        json!({"step": 0, "previous": 2, "files": 2, "git": false, "left": [], "unlisted": 0})
    );
}

#[test]
fn show_and_diff_of_commits_print_json() {
    let world = World::new();
    world.git_init();
    assert_eq!(
        result(&world, "diff --commits --json"),
        json!({"commits": []})
    );
    let script = r"seq 2 > f; git add f; git commit -qm $'add\e[2J' --date '@1000000000 +0100'";
    world.run_with(&["--no-steps"], script).ok();
    let commit = &result(&world, "diff --commits --json")["commits"][0];
    assert_eq!(
        [
            &commit["message"],
            &commit["author"],
            &commit["changes"][0]["path"]
        ],
        ["add\x1b[2J\n", "Test <test@example.com>", "f"]
    );
    assert_eq!(
        [&commit["time"], &commit["changes"][0]["added"]],
        [1_000_000_000, 2]
    );
    assert_eq!(
        result(&world, "diff --commits --json other"),
        json!({"commits": []})
    );
    world
        .sh("safebox diff --commits --json --exit-code")
        .exits(1);

    world.sh("safebox run -q --box b touch g").ok();
    let shown = result(&world, "show --box b --json 1");
    assert_eq!(
        [&shown["label"], &shown["changes"][0]["path"]],
        ["touch g", "g"]
    );
}

#[test]
fn save_kill_and_gc_print_json() {
    let world = World::new();
    assert_eq!(
        result(&world, "save --json"),
        json!({"box": null, "step": null})
    );
    let mut run = world.start(&[]);
    run.sh("touch f").ok();
    assert_eq!(
        result(&world, "save --json"),
        json!({"box": "default", "step": 1})
    );
    let id = &result(&world, "ps --json")["runs"][0]["id"];
    assert_eq!(
        result(&world, "kill --json"),
        json!({"runs": [{"id": id, "box": "default"}]})
    );
    run.finish();
    world.commit(&[]).ok();
    let removed = result(&world, "gc --json");
    assert_eq!([&removed["undo_records"], &removed["boxes"]], [1, 0]);
}

#[test]
fn policy_prints_json() {
    let world = World::new();
    let shown = result(&world, "policy show --json --deny-exec id");
    let has = |list: &str, key: &str, value: &str| {
        shown[list]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it[key] == value)
    };
    assert!(has("rules", "value", "id") && has("files", "path", world.project.to_str().unwrap()));
    let explained = result(&world, "policy explain --json example.com:443");
    let reason = "no rule grants it; `--allow-host example.com` would";
    let first = &explained["explanations"][0];
    assert_eq!(
        [&first["kind"], &first["verdict"], &first["reasons"][0]],
        ["host", "refused", reason]
    );
    world.write(".safebox.toml", "");
    let file = json!({"path": world.path(".safebox.toml"), "rules": 0, "trusted": false});
    assert_eq!(
        result(&world, "policy check --json"),
        json!({"files": [file]})
    );
    world.write(".safebox.toml", "[");
    world.sh("! safebox policy check --json").prints("");
}

#[test]
fn the_debug_log_says_why_a_path_is_held_and_a_fall_back_taken_and_holds_no_secret() {
    const SECRET: &str = "dummy-secret-of-the-log";
    let world = World::with(&format!("seq 30 > f; echo {SECRET} > .env"));
    let script = format!(
        "export SAFEBOX_LOG=debug TOKEN={SECRET}
        safebox run --secret TOKEN@api.test -- sed -i 1s/^/box/ f .env
        sed -i 1s/^/host/ .env; sed -i 30s/^/host/ f; rm -r ~/.local/state/safebox/contents
        safebox commit"
    );
    let logged = world.sh(&script).exits(4).never_says(SECRET);
    (logged.says(&format!(
        "debug: held {}: Conflict(BaseLost)",
        world.path("f").display()
    )))
    .says("debug: contents are missing from the store: ");
    world.commit(&[]).exits(4).never_says("debug:");
}
