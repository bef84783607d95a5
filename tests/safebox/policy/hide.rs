//! `--hide`.

use super::{CANARY, READ_EVERYTHING, assert_no_canary};
use crate::harness::World;

#[test]
fn hidden_paths_leave_no_placeholder() {
    let world = World::new();
    for path in [
        ".env",
        "a/.env",
        "a/id.key",
        "secrets/deep/x",
        "../notes/b.key",
    ] {
        world.write(path, CANARY);
    }
    for path in ["a/secrets/kept", ".env.example", "../notes/kept"] {
        world.write(path, "");
    }
    let flags = [
        "--hide",
        ".env",
        "--hide",
        "*.key",
        "--hide",
        "secrets/**",
        "--allow-read",
        "~/notes",
    ];
    world
        .run_with(&flags, "find . ../notes -mindepth 1 | sort")
        .ok()
        .prints("../notes/kept\n./.env.example\n./a\n./a/secrets\n./a/secrets/kept\n");
    assert_eq!(world.all_changes(&[]), [""; 0]);
}

#[test]
fn no_commit_deletes_or_overwrites_a_hidden_file() {
    let world = World::new();
    for path in [".env", "config/.env", "config/other"] {
        world.write(path, CANARY);
    }
    world
        .run_with(&["--hide", ".env"], "rm -r config; echo mine > .env")
        .ok();
    world.safebox(&["commit"]).exits(4);
    assert_eq!(world.read(".env"), CANARY);
    assert_eq!(world.read("config/.env"), CANARY);
    assert!(!world.exists("config/other"));
}

#[test]
fn hiding_a_link_hides_what_it_leads_to() {
    let world = World::new();
    world.write("config/production", CANARY);
    world.sh("ln -s config/production .env").ok();
    assert_no_canary(
        &world
            .run_with(&["--hide", ".env"], READ_EVERYTHING)
            .ok()
            .stdout,
    );
}

#[test]
fn hiding_beats_a_grant() {
    let world = World::new();
    world.write_home("notes/private/file", CANARY);
    for flag in ["--allow-read", "--allow-write"] {
        for granted in ["~/notes", "~/notes/private/file"] {
            for pattern in ["~/notes/private", "~/*/priv*"] {
                let flags = [flag, granted, "--hide", pattern];
                assert_no_canary(&world.run_with(&flags, READ_EVERYTHING).ok().stdout);
            }
        }
    }
}

#[test]
fn a_directory_that_cannot_be_searched_is_hidden_whole() {
    let world = World::new();
    world.write("closed/.env", CANARY);
    world.sh("chmod 100 closed").ok();
    world.run("cat closed/.env").ok().prints(CANARY);
    world
        .run_with(&["--hide", ".env"], "cat closed/.env")
        .exits(1);
}

#[test]
fn a_run_cannot_reach_a_hidden_file_by_changing_the_mode_of_its_directory() {
    let world = World::with("ln -s closed/deep/key link");
    world.write("closed/deep/key", CANARY);
    let script = "chmod 700 closed; cat closed/deep/key";
    for mode in ["000", "400"] {
        world.sh(&format!("chmod {mode} closed")).ok();
        for pattern in ["key", "closed/deep/key", "closed/deep/k*", "link"] {
            let flags = ["--rm", "--hide", pattern];
            world.run_with(&flags, script).exits(1).prints("");
        }
        // A work copy has nothing of a directory that cannot be read.
        if !crate::harness::is_without_namespaces() {
            world.run_with(&["--rm"], script).ok().prints(CANARY);
        }
    }
    world.sh(script).ok().prints(CANARY);
}

#[test]
fn hiding_a_tracked_path_warns_of_history() {
    let world = World::new();
    world.write("secrets/key", "");
    world.git_init();
    world.write(".env", "");
    world
        .run_with(&["--hide", "secrets"], "true")
        .ok()
        .says("secrets is hidden but tracked");
    assert_eq!(world.run_with(&["--hide", ".env"], "true").ok().stderr, "");
}

#[test]
fn the_project_cannot_be_hidden() {
    World::new()
        .run_with(&["--hide", "~/app"], "true")
        .exits(125)
        .says("the project is in it");
}

#[test]
fn what_the_host_creates_during_the_run_is_hidden_too() {
    let world = World::new();
    world.mkdir("../.cargo");
    let flags = [
        "--hide",
        ".env",
        "--hide",
        "config/key",
        "--allow-read",
        "~/.cargo",
    ];
    let mut live = world.start(&flags);
    for path in [".env", "config/key", "../.cargo/credentials.toml"] {
        world.write(path, CANARY);
    }
    world.write("../.cargo/later", "visible");
    let seen = live.sh(READ_EVERYTHING).ok().stdout;
    assert!(seen.contains("visible"));
    assert_no_canary(&seen);
    live.finish().ok();
}

#[test]
fn a_hidden_name_that_the_host_lacks_can_be_created_and_committed() {
    let world = World::new();
    let flags = ["--hide", ".env", "--hide", "config/key"];
    world
        .run_with(&flags, "mkdir config; echo mine | tee .env config/other")
        .ok();
    world
        .run_with(&flags, "cat .env config/other")
        .ok()
        .prints("mine\nmine\n");
    world.safebox(&["commit"]).ok();
    assert_eq!(
        world.read(".env") + &world.read("config/other"),
        "mine\nmine\n"
    );
}

#[test]
fn hiding_where_writes_go_to_the_host_warns_of_its_limit() {
    let world = World::new();
    world.write_home("out/.env", "");
    world
        .run_with(&["--allow-write", "~/out", "--hide", ".env"], "true")
        .ok()
        .says("only until the host replaces it");
    world
        .run_with(&["--allow-write", "~/out", "--hide", "absent"], "true")
        .ok();
    assert!(!world.exists("../out/absent"));
}

#[test]
fn a_run_that_sees_what_an_earlier_one_hid_can_edit_it() {
    for follow in ["--follow", "--no-follow"] {
        let world = World::with("mkdir keys; echo 1 | tee .env keys/k a");
        let hiding = [follow, "--hide", ".env", "--hide", "keys"];
        world.run_with(&hiding, "echo 2 >> a").ok();
        world.run("echo 2 | tee -a .env keys/k").ok();
        world
            .run_with(&hiding, "true")
            .exits(125)
            .says("`safebox commit ");
        world.commit(&[]).ok();
        assert_eq!(world.read(".env") + &world.read("keys/k"), "1\n2\n1\n2\n");
    }
}

#[test]
fn what_was_done_blind_replaces_nothing_after_a_run_that_hides_nothing() {
    let world = World::with("mkdir config; touch config/other; echo secret | tee .env config/.env");
    world
        .run_with(
            &["--hide", ".env"],
            "touch a; echo mine > .env; rm -r config",
        )
        .ok();
    world
        .sh("safebox checkpoint blind; safebox revert --yes config")
        .ok();
    world
        .run("echo more >> .env; cat config/.env")
        .prints("secret\n");
    world.safebox(&["rewind", "blind"]);
    world.commit(&["--take", "box"]).exits(4);
    assert_eq!(
        world.read(".env") + &world.read("config/.env"),
        "secret\nsecret\n"
    );
}

#[test]
fn a_leading_slash_also_means_the_top_of_the_project() {
    let world = World::with(
        "mkdir -p a etc vault; touch .env a/.env id.key vault/x etc/only-here etc/passwd",
    );
    let list = "find . -type f ! -name '*.toml' | sort";
    let flags = [
        "--hide=/.env",
        "--hide=/*.key",
        "--hide=/vault/**",
        "--hide=/etc/only-here",
    ];
    world
        .run_with(&flags, list)
        .prints("./a/.env\n./etc/passwd\n");
    world.write(".safebox.toml", "[files]\nhide = [\"/.env\"]\n");
    world.run("test ! -e .env; test -e a/.env").ok();
}
