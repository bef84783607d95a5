//! A step of so many files that their contents go to packs.

use crate::harness::World;

const PACKS: &str = "~/.local/state/safebox/contents/*/v1/packs";
const MAKE: &str = "mkdir d; for n in {1..250}; do echo text$n > d/$n; done";
const COUNT: &str = "grep -x 'text[0-9]*' d/* | grep -c '^d/\\([0-9]*\\):text\\1$'";

/// The files are all there as one step begins, since the run that made them recorded none.
fn with_large_step() -> World {
    let world = World::new();
    world.run_with(&["--no-steps"], MAKE).ok();
    world.safebox(&["checkpoint", "made"]).ok();
    world.sh(&format!("ls {PACKS} | wc -l")).prints("1\n");
    world
}

#[test]
fn packed_files_come_back_by_a_rewind_and_outlast_gc() {
    let world = with_large_step();
    world.run("rm -r d").ok();
    world.sh("safebox rewind made; safebox gc").ok();
    world.run("rm -r d").ok();
    world.safebox(&["rewind", "made"]).ok();
    world.run(COUNT).prints("250\n");
}

#[test]
fn gc_takes_out_of_a_pack_what_nothing_needs() {
    let world = with_large_step();
    let other = "mkdir d; for n in {1..200}; do echo text$n > d/$n; done";
    world.run_with(&["--box", "b", "--no-steps"], other).ok();
    world.safebox(&["checkpoint", "--box", "b", "made"]).ok();
    let packed = format!("cat {PACKS}/* | grep -ao 'text[0-9]*' | wc -l");
    world.sh(&packed).prints("150\n");
    world.sh("safebox revert --yes; safebox gc").ok();
    let left: usize = world.sh(&packed).stdout.trim().parse().unwrap();
    assert!((1..150).contains(&left), "{left}");
    world.run_with(&["--box", "b"], "rm -r d").ok();
    world.safebox(&["rewind", "--box", "b", "made"]).ok();
    world.run_with(&["--box", "b"], COUNT).prints("200\n");
}

#[test]
fn a_damaged_pack_never_gives_wrong_contents() {
    for damage in ["sed -i s/text/TEXT/", "truncate -s -100"] {
        let world = with_large_step();
        world.run("rm -r d").ok();
        world.sh(&format!("{damage} {PACKS}/*")).ok();
        world.safebox(&["rewind", "made"]).exits(4);
        world.run(COUNT).prints("100\n");
        world.run("cat d/* | wc -l").prints("100\n");
    }
}
