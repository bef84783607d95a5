//! What cannot be read is not taken for absent, where that would cost work.

use crate::harness::{Outcome, World};

/// Runs a command of safebox's, for which opening the directories that match `glob` fails.
fn failing_to_open(world: &World, glob: &str, command: &str) -> Outcome {
    world.sh(&format!(
        "place=$(ls -d {glob})
        strace -f -o ~/trace -P $place -e inject=open,openat:error=EIO safebox {command} || true
        grep -q INJECTED ~/trace"
    ))
}

#[test]
fn gc_keeps_saved_work() {
    let world = World::new();
    world
        .run("echo work > ~/notes; mkdir -p ~/.cache/tool; touch f ~/.cache/tool/x")
        .ok();
    world.commit(&[]).ok();
    let kept = "~/.local/state/safebox/kept/*/work";
    failing_to_open(&world, kept, "gc --yes").ok();
    world.sh(&format!("cat {kept}/*/*/notes")).prints("work\n");
}

#[test]
fn gc_keeps_checkpoints_and_their_contents() {
    for place in ["steps", "steps/*/names"] {
        let world = World::new();
        let script = "safebox run sh -c 'echo one > f'; safebox checkpoint one
            safebox run sh -c 'echo two > f'";
        world.sh(script).ok();
        failing_to_open(&world, &format!("~/.local/state/safebox/{place}"), "gc").ok();
        world
            .sh("safebox rewind one; safebox cat f")
            .prints("one\n");
    }
}

#[test]
fn revert_leaves_a_box_that_may_be_live() {
    let world = World::new();
    let mut run = world.start(&[]);
    run.sh("echo work > f").ok();
    failing_to_open(&world, "$SAFEBOX_MEMORY_DIR/*/runs", "revert --yes").ok();
    run.finish().ok();
    assert_eq!(world.changes(), ["added f"]);
}
