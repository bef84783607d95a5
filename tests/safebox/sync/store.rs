//! The store of bases: what it costs, and what happens without it.

use super::{WORDS, play_in, repository};
use crate::harness::{Finish, World, binary};

const STORE: &str = "~/.local/state/safebox/contents";

#[test]
fn a_second_scan_of_an_unchanged_project_reads_no_file() {
    let world =
        World::with("mkdir src; for n in {1..50}; do echo $n > src/source$n; done; sleep 0.05");
    let opened = || {
        let log = world.root.join("strace.log");
        let mut strace = world.command("strace");
        strace
            .args(["-etrace=openat,openat2", "-o"])
            .arg(&log)
            .arg(binary());
        strace.args(["run", "--no-follow", "true"]).finish().ok();
        world.safebox(&["revert", "-y"]).ok();
        let log = std::fs::read_to_string(log).unwrap();
        log.lines()
            .filter(|line| line.contains("source") && !line.contains("O_PATH"))
            .count()
    };
    assert_eq!([opened(), opened()], [50, 0]);
    world.sh("echo changed > src/source7").ok();
    assert_eq!(opened(), 1);
    world
        .sh(&format!("stat -c %a {STORE} {STORE}/*"))
        .prints("700\n700\n");
}

#[test]
fn a_damaged_or_missing_store_holds_a_merge_and_says_why() {
    for damage in [
        "find . -path '*/v1/??/*' -type f -exec sed -i s/7/x/ {} +",
        "rm -r *",
    ] {
        let world = repository();
        world.run("sed -i 1s/.*/BOX/ f g").ok();
        world
            .sh(&format!("sed -i 20s/.*/HOST/ f; cd {STORE}; {damage}"))
            .ok();
        world
            .commit(&[])
            .exits(4)
            .says("f: conflict: the host changed it too, and the store");
        world.sh("grep -h '[A-Z]' f g").prints("HOST\nBOX\n");
    }
}

#[test]
fn a_file_past_the_limit_is_held_as_too_large() {
    let world = World::with("seq 1500000 > f");
    play_in(&world, &["in: sed -i 1s/.*/BOX/ f", "host: echo HOST >> f"])
        .finish()
        .ok();
    world.commit(&[]).exits(4).says("over 8 MiB");
    world.sh(WORDS).prints("HOST\n");
}

#[test]
fn a_lost_record_of_bases_holds_what_the_host_has_changed() {
    for damage in ["rm", "truncate -s 12"] {
        for later_run in ["true", "safebox run -- true"] {
            let world = World::with("seq 30 > f");
            world.run("sed -i 1s/.*/BOX/ f").ok();
            let records = format!("{}/*/records/*.ledger", world.memory.display());
            world
                .sh(&format!(
                    "sed -i 1s/.*/HOST/ f; safebox run -- true; {damage} {records}; {later_run}"
                ))
                .ok();
            world.commit(&[]).exits(4);
            world.sh(WORDS).prints("HOST\n");
        }
    }
}

#[test]
fn an_edit_that_leaves_the_times_alone_is_not_lost() {
    let world = World::with("seq 30 > f");
    let script = "import mmap, subprocess
f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[10:11] = b'A'
subprocess.run(['safebox', 'run', '--', 'sed', '-i', '$s/.*/BOX/', 'f'], check=True)
m[0:1] = b'B'";
    world.command("python3").args(["-c", script]).finish().ok();
    world.commit(&[]).ok();
    world.sh(WORDS).prints("B\nA\nBOX\n");
}

#[test]
fn gc_keeps_the_bases_that_a_box_needs_and_then_removes_the_store() {
    let world = repository();
    play_in(
        &world,
        &[
            "host: echo UNNEEDED > n",
            "host: rm n",
            "in: sed -i 1s/.*/BOX/ f",
        ],
    )
    .finish()
    .ok();
    let search = format!("grep -rlx UNNEEDED {STORE}");
    world.sh(&search).ok();
    world.sh("sed -i 20s/.*/HOST/ f; safebox gc").ok();
    world.sh(&search).exits(1);
    world.commit(&[]).ok();
    world
        .sh(&format!("{WORDS}; safebox gc; ls {STORE}"))
        .prints("BOX\nHOST\n");
}
