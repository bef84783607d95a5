//! Every kind of change, whole or by path, against a bare run.

use std::os::unix::fs::MetadataExt;

use super::support::snapshot;
use crate::harness::World;

/// Commit leaves what a bare run leaves; undo restores the host; and it commits the same again.
#[track_caller]
fn acts_as_bare(setup: &str, script: &str) -> Vec<String> {
    let (bare, world) = (World::with(setup), World::with(setup));
    let before = world.snapshot();
    bare.sh(script).ok();
    world.run(script).ok();
    assert_eq!(world.snapshot(), before);
    let pending = world.changes();
    for _ in 0..2 {
        assert_eq!(world.changes(), pending, "{setup}; {script}");
        world.commit(&[]).ok();
        assert_eq!(world.snapshot(), bare.snapshot(), "{setup}; {script}");
        assert_eq!(world.changes(), [""; 0]);
        if !pending.is_empty() {
            world.safebox(&["undo"]).ok();
            assert_eq!(world.snapshot(), before, "{setup}; {script}");
        }
    }
    pending
}

#[test]
fn every_change_among_the_kinds_of_file() {
    let kinds = [
        "true",
        "echo TEXT > x",
        "mkdir x",
        "mkdir -p x/sub; echo TEXT > x/sub/TEXT; echo TEXT > x/both",
        "ln -s TEXT x",
        "mkfifo x",
    ];
    for old in kinds {
        for new in kinds {
            let script = format!("rm -rf x; {}", new.replace("TEXT", "new"));
            acts_as_bare(&old.replace("TEXT", "old"), &script);
        }
    }
}

#[test]
fn modes_links_and_empty_directories() {
    let pending = acts_as_bare(
        "echo a > a; echo t > target; ln -s target link; ln -s a other; mkdir d gone; printf '\\0\\1' > bin",
        "chmod +x a; echo more >> link; ln -sfn target other; chmod 700 d; mkdir -p e/empty; rmdir gone; printf '\\2' >> bin",
    );
    let expected = [
        "mode a",
        "modified bin",
        "mode d",
        "added e/empty",
        "deleted gone",
        "modified other",
        "modified target",
    ];
    assert_eq!(pending, expected);
}

#[test]
fn a_renamed_directory_is_shown_as_renames() {
    let pending = acts_as_bare(
        "mkdir -p src/deep; seq 50 > src/a; seq 100 150 > src/deep/b",
        "python3 -c 'import os; os.rename(\"src\", \"lib\")'; echo edit >> lib/a",
    );
    assert_eq!(
        pending,
        ["renamed src/a -> lib/a", "renamed src/deep/b -> lib/deep/b"]
    );
}

#[test]
fn enough_files_for_several_threads() {
    let pending = acts_as_bare(
        "for n in {1..300}; do echo $n > old$n; done",
        "rm old1*; for n in {1..400}; do echo new$n > new$n; done",
    );
    assert_eq!(pending.len(), 511);
}

#[test]
fn awkward_names() {
    let names = r"$'a\nb' a,b a:b ./-dash $'\e[2J' $'\xff\xfe' 'sp ace'";
    acts_as_bare(
        "true",
        &format!("for n in {names}; do mkdir \"$n\"; echo 1 > \"$n/$n\"; done"),
    );
    acts_as_bare(
        &format!("for n in {names}; do echo 1 > \"$n\"; done"),
        &format!("for n in {names}; do echo 2 >> \"$n\"; done"),
    );
}

#[test]
fn what_its_owner_cannot_read_still_commits() {
    let world = World::with("mkdir ro; echo old > ro/f; chmod 555 ro");
    world
        .run("echo new > ro/f; mkdir d; echo secret > d/f; chmod 000 d/f d")
        .ok();
    world.commit(&[]).ok();
    world
        .sh("stat -c %a d ro; chmod -R u+rwX d; cat d/f ro/f")
        .prints("0\n555\nsecret\nnew\n");
}

#[test]
fn privileges_attributes_and_sockets_do_not_cross() {
    let world = World::with(
        "echo old > f; python3 -c 'import os; os.setxattr(\"f\", \"user.mine\", b\"1\")'",
    );
    world
        .run("echo new > f; cp f suid; chmod 6755 suid
              python3 -c 'import os, socket; os.setxattr(\"f\", \"user.run\", b\"1\"); socket.socket(socket.AF_UNIX).bind(\"sock\")'")
        .ok();
    world.commit(&[]).ok();
    let look = "stat -c %a suid; ls; python3 -c 'import os; print(os.listxattr(\"f\"), os.listxattr(\"suid\"))'";
    world.sh(look).prints("755\nf\nsuid\n['user.mine'] []\n");
}

#[test]
fn a_touched_file_is_no_change_and_follows_the_host() {
    let world = World::with("echo 1 > touched; echo 1 > rewritten");
    world
        .run("touch -d @1000 touched; echo 1 > rewritten; echo new > new")
        .ok();
    assert_eq!(world.changes(), ["added new"]);
    world.run("stat -c %Y touched").prints("1000\n");
    world.sh("echo host > touched; echo host > rewritten").ok();
    assert_eq!(world.changes(), ["added new"]);
    world.run("cat touched rewritten").prints("host\nhost\n");
    world.commit(&[]).ok();
    world
        .sh("cat touched rewritten new")
        .prints("host\nhost\nnew\n");
}

#[test]
fn a_replaced_source_is_newer_than_what_the_host_built_meanwhile() {
    let world = World::with("echo old > source");
    world
        .run("echo new > source; touch -d @1000 source; echo x > added; touch -d @2000 added")
        .ok();
    world.sh("touch -d '1 minute ago' built").ok();
    world.commit(&[]).ok();
    world
        .sh("test source -nt built; stat -c %Y added")
        .ok()
        .prints("2000\n");
}

#[test]
fn all_but_one_file_of_a_new_directory() {
    let world = World::with("true");
    world
        .run("mkdir -p new/sub; echo a > new/a; echo b > new/sub/b; echo c > new/c")
        .ok();
    world.commit(&["new/a", "new/sub"]).ok();
    assert_eq!(world.changes(), ["added new/c"]);
    world
        .sh("echo host > new/a; echo h > new/h; ls new")
        .prints("a\nh\nsub\n");
    world
        .run("cat new/a new/sub/b new/c new/h")
        .prints("host\nb\nc\nh\n");
}

#[test]
fn part_of_a_deleted_or_recreated_directory() {
    for script in ["rm -rf d", "rm -rf d; mkdir d"] {
        let world =
            World::with("mkdir -p d/sub; for f in a b c sub/x sub/y; do echo $f > d/$f; done");
        world.run(script).ok();
        world.commit(&["d/a"]).ok();
        world.safebox(&["revert", "-y", "d/b", "d/sub/x"]).ok();
        assert_eq!(world.changes(), ["deleted d/c", "deleted d/sub/y"]);
        world
            .run("find d | sort")
            .prints("d\nd/b\nd/sub\nd/sub/x\n");
        world.commit(&[]).ok();
        world.sh("find d | sort").prints("d\nd/b\nd/sub\nd/sub/x\n");
    }
}

#[test]
fn either_name_of_a_rename_stands_for_both() {
    let world = World::with("mkdir d; seq 50 > d/a; seq 100 150 > b");
    world.run("mv d/a a2; rmdir d; mkdir new; mv b new/b2").ok();
    world.commit(&["a2"]).ok();
    world.safebox(&["revert", "--yes", "b"]).ok();
    assert_eq!(world.changes(), [""; 0]);
    world.sh("ls").prints("a2\nb\n");
}

#[test]
fn paths_are_relative_to_where_the_command_starts() {
    let world = World::with("mkdir sub; echo 1 > sub/a; echo 1 > b; echo 1 > c");
    world.run("for f in sub/a b c; do echo 2 >> $f; done").ok();
    world.sh("cd sub; safebox commit . ../b").ok();
    assert_eq!(world.changes(), ["modified c"]);
    world
        .commit(&["typo"])
        .exits(1)
        .says("no change is pending in");
    world
        .safebox(&["revert", "-y", "typo"])
        .exits(1)
        .says("no change is pending in");
    world.sh("cd sub; safebox undo").ok();
    assert_eq!(
        world.changes(),
        ["modified b", "modified c", "modified sub/a"]
    );
}

#[test]
fn a_dry_run_changes_nothing() {
    let world = World::with("echo 1 > a");
    let before = world.snapshot();
    world.run("echo 2 > a; echo x > .envrc").ok();
    let preview = world
        .commit(&["--dry-run"])
        .exits(4)
        .says("would commit 1 change");
    assert!(preview.stdout.contains('a') && !preview.stdout.contains(".envrc"));
    assert_eq!((world.snapshot(), world.changes().len()), (before, 2));
}

#[test]
fn ignored_output_is_committed_unless_left_out_and_an_untouched_env_stays() {
    let world = World::with("printf 'target/\\n.env\\n' > .gitignore; echo KEY > .env; echo 1 > a");
    world.git_init();
    world
        .run("mkdir target; echo o > target/o; echo 2 > a")
        .ok();
    world.commit(&["--no-ignored"]).ok();
    assert_eq!(world.changes(), ["added target/o"]);
    world.commit(&[]).ok();
    assert!(world.exists("target/o"));
    world
        .sh("safebox undo; safebox undo; safebox revert --yes; cat .env a; ls")
        .ok()
        .prints("KEY\n1\na\n");
}

#[test]
fn revert_asks_and_leaves_nothing() {
    let world = World::with("echo 1 > a");
    world.run("echo 2 > a; mkdir d; touch d/f; chmod 0 d").ok();
    world.safebox(&["revert"]).exits(2).says("--yes");
    for (answer, left) in [("n\r", 2), ("y\r", 0)] {
        let mut terminal = world.terminal("safebox revert");
        terminal.wait_for("Discard 2 changes");
        terminal.press(answer);
        terminal.finish();
        assert_eq!(world.changes().len(), left);
    }
    crate::harness::wait_until("the store is empty", || {
        world.memory.read_dir().unwrap().count() == 0
    });
    assert_eq!(world.read("a"), "1\n");
}

#[test]
fn revert_takes_one_rename_however_much_there_is() {
    let world = World::with("true");
    world.run("mkdir d; touch d/{1..500}").ok();
    let calls = world
        .sh("strace -e trace=%file,getdents64 safebox revert --yes --trace")
        .ok();
    assert_eq!(
        calls
            .stderr
            .lines()
            .filter(|line| line.starts_with("rename"))
            .count(),
        1
    );
    // The one file that is deleted holds the names of checkpoints.
    assert_eq!(calls.stderr.matches("unlinkat").count(), 1);
    calls.says("trace: revert");
}

#[test]
fn a_second_root_on_another_file_system_commits_and_is_undone() {
    let world = World::with("echo 1 > a");
    let other = world.root.join("other");
    world.write(other.join("d/f"), "old\n");
    world.write(other.join("gone"), "gone\n");
    let (before, path) = (snapshot(&other), other.to_str().unwrap());
    let mtime = || other.join("d/f").metadata().unwrap().mtime_nsec();
    let then = mtime();
    world
        .run_with(
            &["--allow", path],
            &format!("echo 2 > a; cd {path}; echo new > d/f; rm gone"),
        )
        .ok();
    world.commit(&[]).ok();
    world
        .sh(&format!("cat a {path}/d/f; ls -A {path}"))
        .prints("2\nnew\nd\n");
    world.safebox(&["undo"]).ok();
    assert_eq!((snapshot(&other), mtime()), (before, then));
    assert_eq!(
        world.changes(),
        ["modified a", "modified d/f", "deleted gone"]
    );
}
