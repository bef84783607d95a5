//! A box in the user's own programs, and editors that drive agents.

mod acp;
mod open;

use crate::harness::{Finish, World};

/// A box that has edited, added and deleted files, and also written what the host would run.
fn with_changes() -> World {
    let world = World::with(
        "mkdir d tools; echo old | tee a d/b gone .envrc tools/fsm > same; echo out > .gitignore; echo key > .env",
    );
    world.git_init();
    world.sh("git config core.fsmonitor tools/fsm").ok();
    let script = "echo new | tee a d/c out > tools/fsm; chmod +x a; rm gone; ln -s a link; ln -s /etc/passwd far
        echo evil > .envrc; mkdir .vscode; echo evil | tee .vscode/tasks.json > .git/hooks/pre-commit";
    world.run_with(&["--hide", ".env"], script).ok();
    world
}

#[test]
fn export_copies_the_box_s_tree_without_what_the_host_would_run() {
    let world = with_changes();
    let before = world.all_changes(&[]);
    let result = world
        .safebox(&["export", "../copy", "--json"])
        .ok()
        .says(".envrc")
        .json();
    assert_eq!(
        result["held"],
        serde_json::json!([".envrc", ".vscode/tasks.json", "far", "tools/fsm"])
    );
    (world.sh("cd ../copy; find . ! -type d -printf '%P\\n' | sort | xargs; cat link .envrc tools/fsm; test -x a"))
        .prints(".envrc .gitignore a d/b d/c link out same tools/fsm\nnew\nold\nold\n");
    world.sh("safebox export ../bare --no-ignored --accept .envrc; cat ../bare/.envrc; ! ls ../bare/out").prints("evil\n");

    world
        .safebox(&["export", "../copy"])
        .exits(1)
        .says("not empty");
    world
        .safebox(&["export", "d/inside"])
        .exits(1)
        .says("which the box stages");
    world
        .safebox(&["export", "--box", "typo", "../none"])
        .exits(1)
        .says("no pending changes");
    assert!(!world.exists("../none") && !world.exists("d/inside"));
    assert_eq!(world.all_changes(&[]), before);
}

#[test]
fn a_tool_gets_both_versions_of_each_file_or_two_directories() {
    let world = with_changes();
    world
        .safebox(&["diff", "a", "gone", "link", "--tool", "cat"])
        .prints("old\nnew\nold\na");
    let listing =
        "list() { cd $2; find . -type f -printf '%P %m\\n' | sort | xargs; pwd > ~/place; }; list";
    (world.safebox(&["diff", "--dir-diff", "--tool", listing])).prints(
        ".envrc.held 400 .git.held/hooks/pre-commit.held 400 .vscode/tasks.json.held 400 a 400 d/c 400 \
         far.held 400 link 400 out 400 tools/fsm.held 400\n",
    );
    assert!(!world.exists(world.read("../place").trim()));

    world
        .safebox(&["diff", "--tool"])
        .exits(2)
        .says("names no diff.tool");
    world
        .safebox(&["diff", "--tool", "absent"])
        .exits(1)
        .says("cannot start the tool");
    world
        .sh("git config diff.tool mine; git config difftool.mine.cmd 'cat $REMOTE $LOCAL; false'")
        .ok();
    world.safebox(&["diff", "a", "--tool"]).prints("new\nold\n");
}

#[test]
fn export_takes_no_file_that_a_live_run_changed_after_it_was_judged() {
    let world = World::with("echo safe > .envrc");
    let mut run = world.start(&[]);
    run.sh("touch .envrc other").ok();
    // It stops as it makes its directory, which is after the plan.
    let export = "strace -D -o /dev/null -P ~/out -e inject=mkdir,mkdirat:signal=STOP safebox export ~/out &
        while kill -0 $! 2>/dev/null; do test ! -e ~/go || kill -CONT $! || true; sleep .01; done; wait $!";
    std::thread::scope(|scope| {
        let exporting = scope.spawn(|| world.sh(export));
        crate::harness::wait_until("the plan is made", || world.exists("../out"));
        run.sh("echo evil > .envrc").ok();
        world.write_home("go", "");
        exporting
            .join()
            .unwrap()
            .exits(1)
            .says("the run has just changed it");
    });
    assert!(!world.exists("../out"));
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_what_the_user_cannot_read_is_left_out_of_a_copy() {
    let world = World::with("echo old > a");
    world.run("echo new > a").ok();
    let script =
        "mkdir -m 700 pgdata; mkdir -m 744 listed; touch key {pgdata,listed}/x; chmod 600 key";
    (world
        .command_as_caller("bash")
        .args(["-ec", script])
        .finish())
    .ok();
    let exported = world.safebox(&["export", "../out", "--json"]).ok();
    assert_eq!(
        exported.says("you cannot read").json()["unreadable"],
        serde_json::json!(["key", "listed", "pgdata"])
    );
    assert_eq!(world.read("../out/a"), "new\n");

    let open = |editor| world.safebox(&["open", "--copy", editor]).ok();
    open("true").says("pgdata").never_says("the copy stays");
    world.sh("ls -A ~/.local/state/safebox/open").prints("");
    open("e() { touch $1/pgdata/mine; }; e").says("the copy stays");
}

#[test]
fn a_tool_is_found_where_git_s_configuration_says() {
    let world = with_changes();
    world.write_script("tool", "echo $# $1; cat $3 $4");
    world
        .sh(r#"mkdir ~/"it's here"; mv ~/tool ~/"it's here""#)
        .ok();
    (world.sh(r#"git config difftool.vscode.path ~/"it's here/tool"; git config difftool.meld.path /bin/cat"#)).ok();
    let compare = |tool| world.safebox(&["diff", "a", "--tool", tool]);
    compare("vscode").prints("4 --wait\nold\nnew\n");
    compare("meld").prints("old\nnew\n");
}
