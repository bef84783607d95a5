//! What safebox does where the kernel lacks something.

use super::{check, require, with_injection};
use crate::harness::{World, ids};

/// Each process's first call asks for the version. A ruleset made for ABI 1 behaves on every
/// later kernel as it does on Linux 5.15.
const LANDLOCK_1: &str = "landlock_create_ruleset:retval=1:when=1";

#[test]
fn landlock_abi_1_still_moves_files_between_directories() {
    let world = World::new();
    world.write("old/file", "text\n");
    world.write("../secret", "key\n");
    let script = r#"mkdir new; perl -e 'rename "old/file", "new/file" or die $!'; cat new/file
        ln new/file old/link || echo no link; cat ~/secret || echo no secret"#;
    with_injection(&world, LANDLOCK_1, &["run", "--", "sh", "-ec", script])
        .ok()
        .prints("text\nno link\nno secret\n")
        .says("forbids hard links between directories");
    let report = with_injection(&world, LANDLOCK_1, &["doctor", "--json"]);
    assert_eq!(check(&report, "landlock")["status"], "limited");
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn boxes_go_to_disk_where_tmpfs_has_no_user_attributes() {
    require("linux-6.1");
    let mut world = World::new();
    let tmpfs = tempfile::tempdir_in("/run").unwrap();
    std::os::unix::fs::chown(&tmpfs, Some(ids().0), None).unwrap();
    world.memory = tmpfs.path().join("boxes");
    world.write("old/file", "text\n");
    let notice = "keeping boxes on disk";
    world
        .run("rm -r old; mkdir old; echo new > file")
        .ok()
        .says(notice);
    let second = world.run("ls old; cat file").ok().prints("new\n");
    assert!(!second.stderr.contains(notice));
    world.safebox(&["commit"]).ok();
    world.sh("ls old; cat file").prints("new\n");
    world
        .run_with(&["--store", "memory"], "echo ran")
        .exits(125)
        .says("--store disk");
    let report = world.safebox(&["doctor", "--json"]).ok();
    assert_eq!(check(&report, "memory-store")["status"], "limited");
    assert_eq!(check(&report, "landlock")["detail"], "ABI 2");
    assert_eq!(check(&report, "fuse")["status"], "ok");
}
