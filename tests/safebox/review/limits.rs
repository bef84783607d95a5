//! Boxes that are built to exhaust a reviewer get an answer within 500 MB.

use super::{assert_has, assert_lacks};
use crate::harness::{Outcome, World};

fn within_limit(world: &World, command: &str) -> Outcome {
    world.sh(&format!(
        "ulimit -v 500000; set -o pipefail; safebox {command}"
    ))
}

#[test]
fn a_huge_sparse_file_is_summarised_and_never_read() {
    let world = World::new();
    world.run("truncate -s 100G huge; echo small > small").ok();
    within_limit(&world, "status")
        .ok()
        .prints("added     huge\nadded     small\n");
    let patch = within_limit(&world, "diff").ok().stdout;
    assert_has(&patch, "b/huge (100.0 GiB) differ");
    assert_has(&patch, "+small");
    assert_has(
        &within_limit(&world, "diff --stat").ok().stdout,
        "Bin 0 -> 107374182400 bytes",
    );
    within_limit(&world, "diff --binary")
        .exits(1)
        .prints("")
        .says("over 1.0 GiB");
    within_limit(&world, "cat huge | head -c 3")
        .exits(141)
        .prints("\0\0\0");
}

#[test]
fn a_large_file_is_left_out_of_a_plain_patch_loudly_and_streamed_into_a_binary_one() {
    let world = World::new();
    let script = "head -c 9000000 /dev/zero | tr '\\0' x >";
    world.run(&format!("{script} large")).ok();
    assert_lacks(&within_limit(&world, "diff").ok().stdout, "xxx");
    world.sh("safebox diff | git apply").exits(1);
    within_limit(&world, "diff --binary | git apply").ok();
    world
        .sh(&format!("{script} ../expected; cmp large ../expected"))
        .ok();
}

#[test]
fn one_enormous_line_and_millions_of_tiny_ones_are_diffed() {
    let world = World::new();
    world
        .sh(r"yes 'word ' | head -n 1000000 | tr -d '\n' > line; yes '' | head -n 3000000 > tiny")
        .ok();
    world
        .run("echo end >> line; sed -i '1s/^/a/; $s/^/z/' tiny")
        .ok();
    within_limit(&world, "diff --color always line | tail -c 12")
        .ok()
        .prints("word end\x1b[m\n");
    assert_has(
        &within_limit(&world, "diff --stat").ok().stdout,
        "2 files changed",
    );
    let mut terminal = world.terminal("ulimit -v 500000; safebox review");
    terminal.wait_for("q quit");
    terminal.press("\rG");
    terminal.wait_for("`safebox diff` has the rest");
    terminal.press("q");
    assert_eq!(terminal.finish(), 0);
}
