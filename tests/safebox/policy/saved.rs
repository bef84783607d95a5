//! Work that runs leave outside the project is never lost, and belongs to one box.

use crate::harness::World;

const KINDS: [&str; 2] = ["--isolation=namespaces", "--isolation=landlock"];

fn repository() -> World {
    let world = World::with("seq 9 > a; printf '[user]\\nname=T\\nemail=t@t\\n' > ~/.gitconfig");
    world.git_init();
    world
}

/// The contents of every saved file of this name, sorted.
fn saved(world: &World, name: &str) -> String {
    let find = format!("find ~/.local/state/safebox -path '*/work/*' -type f -name {name}");
    world
        .sh(&format!("{find} -exec cat {{}} + | sort"))
        .ok()
        .stdout
}

#[test]
fn a_later_run_replaces_no_saved_file() {
    for kind in KINDS {
        let world = repository();
        let write = |day: &str| {
            let script = format!("mkdir ~/.tool; echo {day} | tee -a ~/report ~/.tool/notes");
            world
                .safebox(&["run", kind, "--", "sh", "-c", &script])
                .ok()
        };
        write("monday").never_says("earlier");
        world.commit(&[]).ok();
        write("tuesday").says("earlier versions of ~/report");
        write("tuesday");
        world
            .safebox(&["status"])
            .says("earlier versions of ~/report");
        world.safebox(&["revert", "--yes"]).ok();
        for name in ["report", "notes"] {
            assert_eq!(saved(&world, name), "monday\ntuesday\n");
        }
    }
}

const WORK_TREE: &str = "git worktree add -q ../fix; echo precious > ../fix/u
    mkdir ../fix/closed; touch ../fix/closed/f; chmod 555 ../fix/closed";

#[test]
fn a_run_with_rm_changes_only_a_copy_of_saved_work() {
    for kind in KINDS {
        let world = repository();
        world.run_with(&[kind], WORK_TREE).ok();
        for _before_and_after_a_commit in 0..2 {
            let script =
                "git -C ../fix status >/dev/null; cat ../fix/u; rm ../fix/u; echo new > ../fix/a";
            world.run_with(&[kind, "--rm"], script).prints("precious\n");
            world
                .run_with(&[kind], "cat ../fix/u; head -n1 ../fix/a")
                .prints("precious\n1\n");
            world.commit(&[]);
        }
        world
            .sh("ls ~/.local/state/safebox/kept/*/work")
            .prints("default\n");
    }
}

#[test]
fn a_fork_and_a_bisect_have_their_own_copy_of_saved_work() {
    let world = repository();
    world.run(WORK_TREE).ok();
    world.run("touch bad").ok();
    world.safebox(&["fork", "f"]).ok();
    let script = "git -C ../fix status --short u; echo fork > ../fix/u";
    world.run_with(&["--box", "f"], script).prints("?? u\n");
    assert_eq!(saved(&world, "u"), "fork\nprecious\n");
    world.safebox(&["revert", "--yes", "--box", "f"]).ok();
    world
        .sh("safebox bisect -- sh -c 'echo bisect > ../fix/u && test ! -e bad'")
        .ok();
    assert_eq!(saved(&world, "u"), "precious\n");
}

#[test]
fn attempts_have_their_own_copy_of_saved_work_and_say_what_they_left() {
    let world = repository();
    world.run("mkdir ~/old; echo precious > ~/old/u").ok();
    let script = "cp ~/old/u n; [ $SAFEBOX_ATTEMPT = 1 ] || echo lost > ~/old/u; mkdir ~/out; echo $SAFEBOX_ATTEMPT > ~/out/res";
    let attempts = |script| {
        world
            .safebox(&["try", "-n", "2", "--", "sh", "-ec", script])
            .ok()
    };
    attempts(script)
        .says("try-1 left ~/out outside")
        .says("try-2 left ~/old, ~/out");
    world.commit(&["--box", "try-1", "--discard-others"]).ok();
    world.safebox(&["revert", "--yes"]).ok();
    assert_eq!(saved(&world, "u") + &saved(&world, "res"), "precious\n1\n");
    // The default box is gone by now, and the name of the winner is not free.
    attempts("test ! -e ~/out; cat ~/old/u").never_says("left");
}

#[test]
fn git_work_in_a_temporary_directory_is_saved_and_throwaway_repositories_are_not() {
    for kind in KINDS {
        let world = repository();
        world.sh("git clone -q --bare . fixture.git").ok();
        let script = "app=$PWD; cd ${TMPDIR:-/tmp}
            edit() { echo $1 > $1/z; }; commit() { edit $1; git -C $1 add z; git -C $1 commit -qm z; }
            git -C $app worktree add -q $PWD/deep/linked; edit deep/linked
            git clone -q $app committed; commit committed
            git clone -q $app edited; edit edited
            cp -r $app copied; commit copied
            git clone -q $app untouched
            git init -q test; commit test; git -C test worktree add -q ../its-tree
            git clone -q test its-clone; commit its-clone
            git clone -q $app/fixture.git of-fixture; commit of-fixture";
        let said = world
            .safebox(&["run", kind, "--", "bash", "-ec", script])
            .ok();
        said.says("/tmp/committed is outside the project")
            .says("and 1 other in");
        assert_eq!(
            saved(&world, "z"),
            "committed\ncopied\ndeep/linked\nedited\n"
        );
    }
}

#[test]
fn a_later_run_can_remove_move_and_replace_saved_work() {
    for kind in KINDS {
        let world = repository();
        let run = |script: &str| world.run_with(&[kind], script);
        run("cd; for it in gone moved again; do mkdir $it; echo $it > $it/f; done").ok();
        run("cd; rm -r gone again; mv moved there; mkdir again; echo anew > again/f").ok();
        run("cd; ls; cat there/f again/f").prints("again\napp\nthere\nmoved\nanew\n");
    }
}

#[test]
fn a_saved_work_tree_can_be_removed_and_no_other_mount_can() {
    let world = repository();
    world.mkdir("../granted");
    let run = |script: &str| world.run_with(&[KINDS[0], "--allow-read=~/granted"], script);
    run("git worktree add -q ../fix").ok();
    run("rmdir ../fix").exits(1).says("not empty");
    run("rmdir ../granted").exits(1).says("busy");
    run("git worktree remove ../fix").ok();
    run("test ! -e ../fix").ok();
    world.safebox(&["status"]).ok().never_says("saved");
}

#[test]
fn a_clone_is_saved_for_any_change_that_git_would_show() {
    let world = repository();
    world.sh("mkdir vendor; echo v > vendor/f; echo vendor > .gitignore; git add -f .; git commit -qm v").ok();
    let script = "app=$PWD; cd /tmp; for it in ignored staged removed mode untouched; do git clone -q $app $it; done
        echo work >> ignored/vendor/f; rm removed/a; chmod +x mode/a
        cd staged; echo work >> a; git add a; git show HEAD:a > a";
    world.run(script).ok();
    world
        .run("ls /tmp | grep -x '[a-z]*'")
        .prints("ignored\nmode\nremoved\nstaged\n");
}

#[test]
fn holes_in_what_a_run_leaves_are_never_read() {
    let world = repository();
    let script =
        "truncate -s 1T ~/big; mkdir -p /tmp/$$/.git/logs; truncate -s 1T /tmp/$$/.git/logs/HEAD";
    for _ in 0..2 {
        world.run(script).ok();
    }
    let versions = "find ~/.local/state/safebox/kept -name big | wc -l";
    world.sh(versions).prints("2\n");
}

#[test]
fn a_revert_spares_committed_work_that_a_run_moved() {
    for kind in KINDS {
        let world = repository();
        world
            .run_with(&[kind], "mkdir ~/w; echo work > ~/w/f; echo 1 >> a")
            .ok();
        world.commit(&[]).ok();
        world.run_with(&[kind], "mv ~/w ~/v; echo 2 >> a").ok();
        world.safebox(&["revert", "--yes"]).ok();
        world.run_with(&[kind], "cat ~/v/f").prints("work\n");
    }
}

#[test]
fn a_saved_copy_of_a_hidden_file_stays_out() {
    let world = repository();
    world.run("mkdir ~/copy; echo secret > ~/copy/.env").ok();
    let hiding = world.safebox(&["run", "--hide", ".env", "--", "sh", "-c", "cat ~/copy/.env"]);
    hiding.exits(1).prints("").says("is not put back");
    world.run("cat ~/copy/.env").prints("secret\n");
}
