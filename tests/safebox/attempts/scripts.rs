//! `run --rm`, `diff --exit-code` and `--json`.

use serde_json::json;

use super::{boxes, repository};
use crate::harness::wait_until;

#[test]
fn a_run_with_rm_sees_the_pending_changes_and_leaves_none_of_its_own() {
    let world = repository();
    world.run_with(&["--rm"], "touch gone; exit 3").exits(3);
    assert_eq!(boxes(&world), [""; 0]);
    world.run("echo pending > p").ok();
    world
        .run_with(&["--rm"], "cat p; rm p a; touch gone")
        .prints("pending\n");
    world.safebox(&["run", "--rm", "--", "absent"]).exits(127);
    world
        .safebox(&["run", "--rm", "--detach", "--", "touch", "gone"])
        .ok();
    wait_until("its box is gone", || boxes(&world) == ["default"]);
    assert_eq!(
        (boxes(&world), world.changes()),
        (vec!["default".into()], vec!["added p".into()])
    );
}

#[test]
fn diff_says_in_its_exit_status_whether_there_are_changes() {
    let world = repository();
    world.safebox(&["diff", "--exit-code"]).ok();
    world.run("touch a; echo new > b").ok();
    assert!(
        world
            .safebox(&["diff", "--exit-code"])
            .exits(1)
            .stdout
            .contains("+new")
    );
    world.safebox(&["diff", "--exit-code", "a"]).ok();
    world.safebox(&["diff", "--exit-code", "--commits"]).ok();
    world.run("git add b; git commit -qm b").ok();
    world
        .safebox(&["diff", "--exit-code", "--commits"])
        .exits(1);
}

#[test]
fn results_are_json_on_request() {
    let world = repository();
    let json = |words: &str, status| {
        let outcome = world.sh(&format!("safebox {words} --json")).exits(status);
        assert!(!outcome.stdout.contains('\u{9b}'));
        let mut result = outcome.json();
        assert_eq!(
            result.as_object_mut().unwrap().remove("version"),
            Some(json!(1))
        );
        result
    };
    assert_eq!(json("commit", 0)["committed"], json!([]));
    world
        .run("echo new > $'b\\xc2\\x9b'; echo x > .envrc; echo c > c")
        .ok();
    assert_eq!(json("checkpoint first", 0)["checkpoints"], json!(["first"]));
    assert_eq!(json("checkpoint", 0)["checkpoints"], json!(["first"]));
    let stat = json("diff c", 0);
    assert_eq!(
        stat["changes"],
        json!([{"path": "c", "kind": "added", "held": null, "added": 1, "removed": 0}])
    );
    assert_eq!(json("revert --yes c", 0)["discarded"], json!(1));

    let expected = json!([{"path": "b\u{9b}", "kind": "added", "held": null}]);
    for (words, is_dry) in [("commit --dry-run", true), ("commit", false)] {
        let result = json(words, 4);
        assert_eq!(
            (&result["committed"], &result["dry_run"]),
            (&expected, &json!(is_dry))
        );
        assert_eq!(
            result["left"],
            json!([{"path": ".envrc", "kind": "added", "held": "runs-on-host"}])
        );
    }
    assert_eq!(
        json("undo", 0),
        json!({"box": "default", "changes": 1, "kept": []})
    );
    let result = json("commit --branch x", 4);
    assert_eq!(result["committed"], expected);
    assert_eq!(
        result["refs"],
        json!([{"name": "refs/heads/x", "id": world.sh("git rev-parse x").ok().stdout.trim()}])
    );
}
